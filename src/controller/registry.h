/* The aggregators that have registered. One stays as long as its channel does, and it is heard. */
#ifndef NF_CONTROLLER_REGISTRY_H
#define NF_CONTROLLER_REGISTRY_H

#include "controller/state.h"

/* Takes over a channel whose first message is "register". */
void nf_registry_add(struct nf_controller *controller, struct nf_channel *channel, json_t *request);

/* Both return NULL if there is none. The second gives only one that takes jobs. */
struct nf_registered *nf_registry_find(const struct nf_controller *controller, const char *address);
struct nf_registered *nf_registry_at(const struct nf_controller *controller, uint32_t node);

/* After the files were read again. */
void nf_registry_refresh(struct nf_controller *controller);

void nf_registry_expire(struct nf_controller *controller, nf_time now);
void nf_registry_clear(struct nf_controller *controller);

#endif
