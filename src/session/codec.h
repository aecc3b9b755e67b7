/* A control message travels as one line of JSON. Its blob, if it has one, follows as raw bytes. */
#ifndef NF_SESSION_CODEC_H
#define NF_SESSION_CODEC_H

#include "session/message.h"

/* Returns the line, without its end, for free(), or NULL without memory. The blob is borrowed. */
char *nf_message_encode(const struct nf_message *message, struct nf_blob **blob);

/* Returns a message whose fields are within their limits, for nf_message_free(), or NULL. A
 * malformed one is NETFOLD_ERR_INVALID. The message shares the blob, which may be NULL. */
struct nf_message *nf_message_decode(const char *line, size_t length, struct nf_blob *blob,
                                     struct nf_error *error);

#endif
