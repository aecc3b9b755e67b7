/* Requests that block, for a thread whose hub has nothing else to serve. Errors name the link. */
#ifndef NF_CHANNEL_CALL_H
#define NF_CHANNEL_CALL_H

#include "channel/link.h"

/* Tries the endpoint's addresses in turn. */
bool nf_call_dial(struct nf_hub *hub, struct nf_link *link, const struct nf_endpoint *endpoint,
                  const struct nf_key *key, nf_time patience, struct nf_error *error);

/* Takes the message. Returns the reply if its type is `answer`. */
json_t *nf_call(struct nf_hub *hub, struct nf_link *link, json_t *message, const char *answer,
                nf_time patience, struct nf_error *error);

/* The end of any request: takes the reply, or NULL if none came, and returns it if its type is
 * `answer`. */
json_t *nf_call_conclude(const struct nf_link *link, json_t *reply, const char *answer,
                         struct nf_error *error);

#endif
