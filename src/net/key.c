#include "net/key.h"

#include "base/text.h"
#include "base/units.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define FILE_SIZE_MAX 65536
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum field {
    VERSION,
    NAME,
    SECRET,
    FIELD_COUNT
};

static const char *const field_names[FIELD_COUNT] = {"version", "name", "secret"};

bool nf_random_bytes(void *bytes, size_t size, struct nf_error *error)
{
    return getentropy(bytes, size) == 0 ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "no random bytes: %s", strerror(errno));
}

bool nf_key_derive(const struct nf_key *key, const void *data, size_t size,
                   uint8_t secret[NF_SECRET_SIZE], struct nf_error *error)
{
    return HMAC(EVP_sha256(), key->secret, sizeof key->secret, data, size, secret, NULL) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "OpenSSL cannot compute HMAC-SHA256");
}

bool nf_key_generate(int fd, struct nf_error *error)
{
    uint8_t secret[NF_SECRET_SIZE];
    char hex[2 * NF_SECRET_SIZE + 1];
    uint32_t id = 0;

    if (!nf_random_bytes(secret, sizeof secret, error) || !nf_random_bytes(&id, sizeof id, error))
        return false;
    OPENSSL_buf2hexstr_ex(hex, sizeof hex, NULL, secret, sizeof secret, '\0');
    int written = dprintf(fd,
                          "# A netfold cluster key. Keep it secret.\n"
                          "version: %d\nname: cluster-%08x\nsecret: %s\n",
                          FORMAT_VERSION, id, hex);
    return (written > 0 && fsync(fd) == 0) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot write the key: %s", strerror(errno));
}

static bool read_value(struct nf_key *key, enum field field, const char *value,
                       struct nf_error *error)
{
    size_t length = strlen(value);
    uint64_t version = 0;

    if (field == VERSION)
        return nf_parse_count("version", value, FORMAT_VERSION, FORMAT_VERSION, &version, error) ||
               nf_fail(error, NETFOLD_ERR_INVALID, "this netfold reads only version %d keys",
                       FORMAT_VERSION);
    if (field == NAME) {
        snprintf(key->name, sizeof key->name, "%s", value);
        return (length > 0 && length <= NF_KEY_NAME_MAX && strspn(value, NAME_LETTERS) == length) ||
               nf_fail(error, NETFOLD_ERR_INVALID,
                       "a name is 1 to %d letters, digits, dots, dashes or underscores",
                       NF_KEY_NAME_MAX);
    }
    return (length == 2 * sizeof key->secret &&
            OPENSSL_hexstr2buf_ex(key->secret, sizeof key->secret, NULL, value, '\0')) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "a secret is %d hexadecimal digits",
                   2 * NF_SECRET_SIZE);
}

/* Errors never quote the line: it may hold the secret. `seen` has a bit for each field. */
static bool read_line(struct nf_key *key, char *line, unsigned *seen, struct nf_error *error)
{
    line[strcspn(line, "#")] = '\0';
    line = nf_trim(line);
    if (*line == '\0' || strcmp(line, "---") == 0)
        return true;
    size_t length = strcspn(line, ":= \t");
    char *value = nf_unquote(line + length + strspn(line + length, ":= \t"));

    line[length] = '\0';
    for (unsigned field = 0; field < FIELD_COUNT; field++) {
        if (strcasecmp(line, field_names[field]) != 0)
            continue;
        if (*seen >> field & 1)
            return nf_fail(error, NETFOLD_ERR_INVALID, "a second %s", field_names[field]);
        *seen |= 1U << field;
        return read_value(key, (enum field)field, value, error);
    }
    return nf_fail(error, NETFOLD_ERR_INVALID, "expected version, name or secret");
}

static bool read_key(struct nf_key *key, const char *path, char *text, struct nf_error *error)
{
    unsigned seen = 0;

    for (unsigned number = 1; text; number++) {
        if (!read_line(key, nf_text_line(&text), &seen, error))
            return nf_fail(error, NETFOLD_ERR_INVALID, "%s:%u: %s", path, number, error->message);
    }
    for (unsigned field = 0; field < FIELD_COUNT; field++) {
        if (!(seen >> field & 1))
            return nf_fail(error, NETFOLD_ERR_INVALID,
                           "%s has no %s: make a key with 'netfold keygen'", path,
                           field_names[field]);
    }
    return true;
}

bool nf_key_load(struct nf_key *key, const char *path, struct nf_error *error)
{
    *key = (struct nf_key){0};
    if (!path)
        return true;
    char *text = nf_text_load(path, FILE_SIZE_MAX, error);
    bool ok = text && read_key(key, path, text, error);
    free(text);
    return ok;
}
