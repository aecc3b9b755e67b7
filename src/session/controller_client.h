/* The leader's channel to the controller, which says what aggregators and trees the job should
 * have. While the controller is away, its last word holds. */
#ifndef NF_SESSION_CONTROLLER_CLIENT_H
#define NF_SESSION_CONTROLLER_CLIENT_H

#include "session/reconnect.h"
#include "session/state.h"

struct nf_controller_client {
    struct nf_reconnect reconnect;
    nf_time started_at;
    bool tried;              /* It has assigned or failed at least once. */
    struct nf_error refusal; /* What keeps the job from starting. */

    struct nf_message *assignment; /* The latest "assign", or NULL. */
    uint32_t revision;             /* Counts the assignments. */
    uint32_t applied;              /* The revision that the running plan follows. */
    uint32_t weight;               /* Of NF_WEIGHT_FULL, or 0. */

    /* Before circuits change, the controller has the job move, or hold its operations back. */
    uint64_t clear_asked; /* The number of its latest "clear". */
    uint64_t clear_met;   /* The number of the last one that the job has met. */
    nf_time hold_until;   /* Or 0. A controller that goes away must not stop the job for good. */
    uint64_t told;        /* As in nf_diagnosis_tell(). */
    nf_time report_at;
};

void nf_controller_client_start(struct nf_session *session, struct nf_controller_client *client);
void nf_controller_client_stop(struct nf_controller_client *client);

/* Returns whether the channel is the controller's. */
bool nf_controller_client_handle(struct nf_session *session, struct nf_controller_client *client,
                                 const struct nf_channel_event *event);
void nf_controller_client_step(struct nf_session *session, struct nf_controller_client *client);

/* Whether the first plan should wait for an assignment. Otherwise it sets `refusal`, if the job may
 * not start as things are. */
bool nf_controller_client_is_awaited(struct nf_session *session,
                                     struct nf_controller_client *client);

#endif
