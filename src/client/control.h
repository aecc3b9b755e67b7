/* Drives a communicator's session in the real world: on the runtime's thread and channels, and with
 * a data engine. Each function takes the runtime's lock itself. */
#ifndef NF_CLIENT_CONTROL_H
#define NF_CLIENT_CONTROL_H

#include "client/data_engine.h"
#include "client/launcher.h"
#include "client/settings.h"

struct nf_control;

/* It borrows the settings, and the place for the peers, which it fills in while joining. */
struct nf_control *nf_control_create(struct nf_settings *settings, struct nf_peer_table *peers,
                                     struct nf_error *error);

/* Also takes its job off the engine. NULL is allowed. */
void nf_control_destroy(struct nf_control *control);

/* For ranks that exchange their peer info themselves: opens the sockets for a job of up to `size`
 * ranks, and fills in all of `info` but the rank and the size. It has the address of any `parent`,
 * and if it `succeeds` that, its place at the control port. */
bool nf_control_open(struct nf_control *control, uint32_t size, const struct nf_route_hints *hints,
                     const struct nf_control *parent, bool succeeds, struct nf_peer_info *info,
                     struct nf_error *error);

/* Both wait until the job's first plan has started. The first follows nf_control_open(), and takes
 * the reference to the table. The second goes to a rendezvous server. */
bool nf_control_join(struct nf_control *control, const struct nf_peer_info *own,
                     struct nf_blob *table, struct nf_error *error);
bool nf_control_meet(struct nf_control *control, const struct nf_identity *identity,
                     struct nf_error *error);

/* These do not change once it has joined, and need no lock. */
struct nf_data_job *nf_control_job(const struct nf_control *control);
const struct nf_session *nf_control_session(const struct nf_control *control);

/* Fails the job, and this rank's operations at once. */
void nf_control_abort(struct nf_control *control, const struct nf_error *error);

/* Leaving takes two calls, so that many communicators can leave together. The second waits until no
 * other rank needs this one, for a bounded time. Later operations fail. */
void nf_control_leave(struct nf_control *control);
void nf_control_await_end(struct nf_control *control);

/* The steps of shrinking. The first two wait, and the third must follow whatever they return. */
bool nf_control_find_survivors(struct nf_control *control, struct nf_identity *identity,
                               struct nf_error *error);
bool nf_control_exchange_with_survivors(struct nf_control *control, const struct nf_peer_info *own,
                                        void *table, struct nf_error *error);
void nf_control_end_shrinking(struct nf_control *control, bool succeeded);

#endif
