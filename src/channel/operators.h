/* A catalog in a control message. It names operators; their code never travels. */
#ifndef NF_CHANNEL_OPERATORS_H
#define NF_CHANNEL_OPERATORS_H

#include "channel/message.h"
#include "reduce/catalog.h"

json_t *nf_json_operators(const struct nf_catalog *catalog);

/* Reads the message's "operators", without functions. Where it has none, the catalog is empty. */
bool nf_message_operators(const json_t *message, struct nf_catalog *catalog);

#endif
