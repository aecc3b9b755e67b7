/* Control messages and frames for the unit tests and the fuzzers. */
#ifndef NF_TESTS_SUPPORT_CONTROL_H
#define NF_TESTS_SUPPORT_CONTROL_H

#include "channel/connection.h"
#include "support/input.h"

/* Makes a message that is within the schema's limits, for nf_message_free(). The input's first byte
 * picks the type, and the rest fill its fields. */
struct nf_message *generate_message(struct input *input);

/* Encodes the message and decodes it again. Returns NULL if either fails. */
struct nf_message *round_trip(const struct nf_message *message, struct nf_error *error);

/* Adds to a connection's plaintext, whether or not the bytes are frames. */
void append_bytes(struct nf_bytes *plaintext, const void *bytes, size_t size);

#endif
