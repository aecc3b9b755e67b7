/* An aggregator's link to the controller. It reports its leases and its links' traffic, and takes
 * the rulings on tenants' jobs. The aggregator serves on while the controller is away. */
#ifndef NF_AGG_REGISTRATION_H
#define NF_AGG_REGISTRATION_H

#include "agg/admission.h"
#include "channel/tether.h"

enum nf_standing {
    NF_UNTRIED,
    NF_REGISTERED,
    NF_UNREGISTERED
};

/* It starts zeroed. */
struct nf_registration {
    struct nf_tether tether;
    struct nf_admission *admission;
    enum nf_standing standing;
    json_t *interfaces; /* towards each of the node's neighbours that has one to itself */
    nf_time report_at;
    uint64_t changes; /* the admission's, as last reported */
};

void nf_registration_start(struct nf_registration *registration, struct nf_hub *hub,
                           struct nf_admission *admission);
void nf_registration_stop(struct nf_registration *registration);

/* Acts on what the hub has brought, and on the time. Returns the next deadline. */
nf_time nf_registration_tick(struct nf_registration *registration);

#endif
