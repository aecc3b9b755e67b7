/* What a rank's environment adds to the rendezvous: its job's name, rank 0's address, and in rank 0
 * the server of last resort. All but the first function need the runtime's lock. */
#ifndef NF_CLIENT_BOOTSTRAP_H
#define NF_CLIENT_BOOTSTRAP_H

#include "channel/rendezvous.h"
#include "client/launcher.h"
#include "client/settings.h"
#include "session/session.h"

/* It must not move. */
struct nf_bootstrap {
    const struct nf_identity *identity;
    const struct nf_settings *settings;
    struct nf_endpoint master; /* It has no addresses if there is none. */
    /* If it is set, this rank registers only to fail the others with this error. */
    struct nf_error refusal;

    /* Only in a rank 0 that runs the server. */
    struct nf_acceptor acceptor;
    struct nf_rendezvous_service service;
    struct nf_listener *listener;
    struct nf_error listen_error;
    struct nf_error starvation; /* It cannot accept connections. */
    bool has_listened;
    bool has_answered;
};

/* Finds rank 0's address, and keeps its port out of those that the settings give to sockets. Fails
 * if the job has nowhere to meet, or no name. Conclude it even then. */
bool nf_bootstrap_init(struct nf_bootstrap *bootstrap, const struct nf_identity *identity,
                       struct nf_settings *settings, struct nf_error *error);

void nf_bootstrap_configure(const struct nf_bootstrap *bootstrap, struct nf_session_config *config);

/* For the functions of struct nf_session_driver with those names. */
bool nf_bootstrap_open_master(struct nf_bootstrap *bootstrap, struct nf_loop *loop,
                              struct nf_endpoint *master, struct nf_error *error);
bool nf_bootstrap_describe(const struct nf_bootstrap *bootstrap, bool at_master,
                           struct nf_meet *meet, struct nf_error *error);

static inline bool nf_bootstrap_is_serving(const struct nf_bootstrap *bootstrap)
{
    return bootstrap->listener != NULL;
}

/* Steps the server, and closes it once the session has no use for it. Returns the next deadline. */
nf_time nf_bootstrap_step(struct nf_bootstrap *bootstrap, struct nf_session *session);

/* Given whether the rank has joined, returns whether it may go on, and improves on the error. */
bool nf_bootstrap_conclude(const struct nf_bootstrap *bootstrap, bool has_joined,
                           struct nf_error *error);

#endif
