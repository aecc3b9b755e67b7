/* An aggregator's channel to the controller. It reports its leases and its links' traffic, and
 * receives authorizations for tenants' jobs. The aggregator serves on while the controller is away.
 */
#ifndef NF_AGG_REGISTRATION_H
#define NF_AGG_REGISTRATION_H

#include "agg/admission.h"

enum nf_registration_state {
    NF_UNTRIED,
    NF_REGISTERED,
    NF_UNREGISTERED
};

/* It starts zeroed, and must not move. */
struct nf_registration {
    struct nf_handler handler;
    struct nf_dialer dialer;
    struct nf_reconnect controller;
    struct nf_admission *admission;
    enum nf_registration_state state;
    struct nf_arena arena; /* Holds `links`. */
    NF_LIST(struct nf_counted_link) links;
    nf_time report_at;
    uint64_t changes; /* The admission's count, as of the last report of leases. */
};

void nf_registration_start(struct nf_registration *registration, struct nf_loop *loop,
                           struct nf_admission *admission);
void nf_registration_stop(struct nf_registration *registration);

/* Dials and reports when that is due. Returns the next deadline. */
nf_time nf_registration_tick(struct nf_registration *registration);

#endif
