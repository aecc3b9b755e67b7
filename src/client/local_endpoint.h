/* A process's endpoint on the network: a control port, and a few data engines. Communicators with
 * the same key and socket settings share one. Each function needs the runtime's lock. */
#ifndef NF_CLIENT_LOCAL_ENDPOINT_H
#define NF_CLIENT_LOCAL_ENDPOINT_H

#include "client/data_engine.h"
#include "client/own_address.h"
#include "client/runtime.h"

struct nf_local_endpoint;

/* A communicator's use of an endpoint. It starts zeroed, but for the two functions and the threads.
 */
struct nf_attachment {
    /* Gets a channel whose first message is for this communicator, and must adopt or close it. */
    void (*accept)(struct nf_attachment *attachment, struct nf_channel *channel,
                   const struct nf_message *message);
    /* The control port cannot accept connections. */
    void (*starve)(struct nf_attachment *attachment, const struct nf_error *why);

    struct nf_local_endpoint *endpoint; /* NULL until it is attached. */
    struct nf_data_engine_slot *slot;
    struct nf_data_job *job;
    struct nf_session_id id;
    struct nf_key_pair key_pair;    /* The endpoint's. */
    struct nf_thread_offer threads; /* Attaching may lower it. */
    bool is_joining;
    LIST_ENTRY(nf_attachment) link;
};

/* Gives the communicator a control port and a data engine, for the rank's own address, and names
 * them in its peer info. A communicator that is shrunk from `predecessor` takes over its place. */
bool nf_local_attach(struct nf_attachment *attachment, struct nf_runtime *runtime,
                     const struct nf_settings *settings, const struct nf_own_address *own,
                     uint32_t sockets, const struct nf_attachment *predecessor,
                     struct nf_peer_info *info, struct nf_error *error);

/* The communicator's job has started, so others may share its engine. */
void nf_local_settle(struct nf_attachment *attachment);

/* Removes its job from the engine. The last communicator closes the endpoint. */
void nf_local_detach(struct nf_attachment *attachment);

/* Calls `visit` for every engine of the process. */
void nf_local_visit_engines(void (*visit)(struct nf_data_engine *engine));

/* After a fork or at exit: later communicators get new endpoints. */
void nf_local_forget(void);

#endif
