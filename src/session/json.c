#include "session/json.h"

#include "base/utf8.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

json_t *nf_json_count(uint64_t count)
{
    return json_integer(count > INT64_MAX ? INT64_MAX : (json_int_t)count);
}

json_t *nf_json_address(const struct nf_address *address)
{
    return json_string(nf_address_format(address).text);
}

json_t *nf_json_bytes(const void *bytes, size_t size)
{
    char *hex = malloc(2 * size + 1);
    bool ok = hex && OPENSSL_buf2hexstr_ex(hex, 2 * size + 1, NULL, bytes, size, '\0');
    json_t *string = ok ? json_string_nocheck(hex) : NULL;

    free(hex);
    return string;
}

json_t *nf_json_text(const char *text)
{
    char *copy = strdup(text);

    if (!copy)
        return NULL;
    nf_utf8_repair(copy);
    json_t *string = json_string(copy);
    free(copy);
    return string;
}

bool nf_json_read_bytes(const json_t *json, void *bytes, size_t size)
{
    const char *hex = json_string_value(json);
    size_t read = 0;

    return hex && OPENSSL_hexstr2buf_ex(bytes, size, &read, hex, '\0') && read == size;
}
