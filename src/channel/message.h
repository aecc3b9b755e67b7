/* Control messages: JSON objects with a "type". Unknown keys are ignored. */
#ifndef NF_CHANNEL_MESSAGE_H
#define NF_CHANNEL_MESSAGE_H

#include "net/address.h"

#include <jansson.h>

/* The key of a long run of bytes, which travels raw, after the message's line. */
#define NF_ATTACHMENT "attachment"

bool nf_message_is(const json_t *message, const char *type);

/* Reads a whole number from `low` to `high`. */
bool nf_message_number(const json_t *message, const char *key, uint32_t low, uint32_t high,
                       uint32_t *value);

/* Reads exactly `size` bytes, written in hexadecimal. */
bool nf_message_bytes(const json_t *message, const char *key, void *bytes, size_t size);

/* Reads an attachment of exactly `size` bytes. */
bool nf_message_attachment(const json_t *message, void *bytes, size_t size);

/* These two give 0 and "" for what is missing or of another kind. */
uint64_t nf_message_count(const json_t *message, const char *key);
const char *nf_message_text(const json_t *message, const char *key);

/* Reads numbers only, and looks no name up. */
bool nf_message_address(const json_t *message, const char *key, struct nf_address *address);

json_t *nf_json_count(uint64_t count);
json_t *nf_json_address(const struct nf_address *address);
json_t *nf_json_bytes(const void *bytes, size_t size);

/* A string, with '?' for each byte past ASCII if `text` is not UTF-8. */
json_t *nf_json_text(const char *text);

json_t *nf_message_attaching(const char *type, const void *bytes, size_t size);
json_t *nf_message_from_error(const struct nf_error *error);

/* If the message is an error, copies it and returns true. */
bool nf_message_to_error(const json_t *message, struct nf_error *error);

#define nf_fail_message(error) \
    nf_fail(error, NETFOLD_ERR_NETWORK, "it sent a malformed or unexpected control message")

#endif
