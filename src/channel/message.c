#include "channel/message.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

bool nf_message_is(const json_t *message, const char *type)
{
    const char *actual = json_string_value(json_object_get(message, "type"));

    return actual && strcmp(actual, type) == 0;
}

bool nf_message_number(const json_t *message, const char *key, uint32_t low, uint32_t high,
                       uint32_t *value)
{
    const json_t *field = json_object_get(message, key);
    json_int_t number = json_integer_value(field);

    if (!json_is_integer(field) || number < low || number > high)
        return false;
    *value = (uint32_t)number;
    return true;
}

bool nf_message_bytes(const json_t *message, const char *key, void *bytes, size_t size)
{
    const char *hex = json_string_value(json_object_get(message, key));

    return hex && strlen(hex) == 2 * size && OPENSSL_hexstr2buf_ex(bytes, size, NULL, hex, '\0');
}

bool nf_message_attachment(const json_t *message, void *bytes, size_t size)
{
    const json_t *attachment = json_object_get(message, NF_ATTACHMENT);

    if (!json_is_string(attachment) || json_string_length(attachment) != size)
        return false;
    memcpy(bytes, json_string_value(attachment), size);
    return true;
}

uint64_t nf_message_count(const json_t *message, const char *key)
{
    json_int_t number = json_integer_value(json_object_get(message, key));

    return number > 0 ? (uint64_t)number : 0;
}

const char *nf_message_text(const json_t *message, const char *key)
{
    const char *text = json_string_value(json_object_get(message, key));

    return text ? text : "";
}

bool nf_message_address(const json_t *message, const char *key, struct nf_address *address)
{
    return nf_address_parse(nf_message_text(message, key), address);
}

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
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);

    if (!ascii)
        return string;
    for (char *at = ascii; *at; at++) {
        if ((unsigned char)*at >= 0x80)
            *at = '?';
    }
    string = json_string(ascii);
    free(ascii);
    return string;
}

json_t *nf_message_attaching(const char *type, const void *bytes, size_t size)
{
    return json_pack("{ss so}", "type", type, NF_ATTACHMENT, json_stringn_nocheck(bytes, size));
}

json_t *nf_message_from_error(const struct nf_error *error)
{
    return json_pack("{ss si so}", "type", "error", "status", (int)error->status, "message",
                     nf_json_text(error->message));
}

bool nf_message_to_error(const json_t *message, struct nf_error *error)
{
    const char *text = json_string_value(json_object_get(message, "message"));
    uint32_t status = NETFOLD_ERR_PEER;

    if (!nf_message_is(message, "error"))
        return false;
    nf_message_number(message, "status", NETFOLD_ERR_INVALID, NETFOLD_ERR_ABORTED, &status);
    nf_error_set(error, (netfold_status)status, "%s", text ? text : "an unnamed error");
    return true;
}
