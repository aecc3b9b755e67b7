/* netfold's values as JSON, for control messages, logs and reports. Each function that makes a
 * value returns NULL without memory. */
#ifndef NF_SESSION_JSON_H
#define NF_SESSION_JSON_H

#include "base/address.h"

#include <jansson.h>

json_t *nf_json_count(uint64_t count);
json_t *nf_json_address(const struct nf_address *address);

/* A string, with '?' for the bytes of `text` that are not UTF-8. */
json_t *nf_json_text(const char *text);

/* Bytes are written in hexadecimal. Reading takes exactly `size` of them. */
json_t *nf_json_bytes(const void *bytes, size_t size);
bool nf_json_read_bytes(const json_t *json, void *bytes, size_t size);

#endif
