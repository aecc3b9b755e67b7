/* The insides of struct nf_control. control.c connects the session to the world, control_join.c has
 * the calls that join a job, and control_leave.c those that end or shrink one. */
#ifndef NF_CLIENT_CONTROL_PRIVATE_H
#define NF_CLIENT_CONTROL_PRIVATE_H

#include "channel/dialer.h"
#include "client/bootstrap.h"
#include "client/control.h"
#include "client/local_endpoint.h"

/* An event of a child's channel that has come before this rank knows its place in the job. */
struct nf_early_event {
    STAILQ_ENTRY(nf_early_event) link;
    struct nf_channel_event event;
    struct nf_message *message; /* The event's. */
    bool is_first;
};

struct nf_control {
    struct nf_session_driver driver;
    struct nf_member member;
    struct nf_handler handler;
    struct nf_attachment attachment;
    struct nf_dialer dialer;

    struct nf_settings *settings;
    struct nf_peer_table *peers;
    struct nf_peer_info own;
    struct nf_own_address address;
    struct nf_route_hints hints;
    uint32_t port_count;
    char name[NF_JOB_LABEL_SIZE];
    char host[NF_HOST_NAME_SIZE];

    struct nf_session *session;
    struct nf_bootstrap *bootstrap; /* Only while it meets at a rendezvous server. */
    STAILQ_HEAD(, nf_early_event) early;
    const struct nf_shrink_outcome *shrink;
    bool has_shrunk;
    unsigned last_signalled;
};

/* These need the runtime's lock. The first is nf_control_open() without it. */
bool nf_control_open_locked(struct nf_control *control, uint32_t size,
                            const struct nf_route_hints *hints, const struct nf_control *parent,
                            bool succeeds, struct nf_error *error);
void nf_control_deliver_early_events(struct nf_control *control);

/* As nf_runtime_wait(), with an error if the runtime has halted. */
bool nf_control_wait(struct nf_control *control, nf_time until, struct nf_error *error);

/* Whether joining is over, for good or ill. */
bool nf_control_has_joined(const struct nf_control *control);

#endif
