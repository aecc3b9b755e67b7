/* The aggregators that have registered. One is dropped when its channel ends or falls silent. */
#ifndef NF_CONTROLLER_REGISTRY_H
#define NF_CONTROLLER_REGISTRY_H

#include "controller/state.h"

/* Takes over a channel whose first message is "announce". */
void nf_registry_add(struct nf_controller *controller, struct nf_channel *channel,
                     const struct nf_announce *request);

/* Both return NULL if there is none. The second passes over those that are draining. */
struct nf_registered *nf_registry_find(const struct nf_controller *controller,
                                       const struct nf_address *address);
struct nf_registered *nf_registry_at(const struct nf_controller *controller, uint32_t node);

/* Whether the aggregator has reported a lease of that job, under that key. */
bool nf_registered_has_lease(const struct nf_registered *aggregator, uint64_t job, const char *key);

/* Its last report of leases, which is empty before the first. */
const struct nf_lease_report *nf_registered_leases(const struct nf_registered *aggregator);

static inline struct nf_address_text nf_registered_name(const struct nf_registered *aggregator)
{
    return nf_address_format(&aggregator->location.address);
}

/* Call it after the files have been read again. */
void nf_registry_refresh(struct nf_controller *controller);

/* Adds a point to the controller's `folding`, if one is due. */
void nf_registry_extend_history(struct nf_controller *controller, nf_time now);

void nf_registry_expire(struct nf_controller *controller, nf_time now);
void nf_registry_clear(struct nf_controller *controller);

#endif
