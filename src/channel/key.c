#include "channel/key.h"

#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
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
#define SERIAL_DIGITS 8
#define CLUSTER_PREFIX "cluster-"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define HEX_DIGITS "0123456789abcdefABCDEF"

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

bool nf_key_generate(struct nf_key *key, struct nf_error *error)
{
    uint32_t id = 0;
    bool ok = nf_random_bytes(key->secret, sizeof key->secret, error) &&
              nf_random_bytes(&id, sizeof id, error);

    snprintf(key->name, sizeof key->name, CLUSTER_PREFIX "%08x", id);
    return ok;
}

bool nf_tenant_check(const char *tenant, struct nf_error *error)
{
    size_t length = strlen(tenant);

    return (length > 0 && length <= NF_TENANT_MAX && strspn(tenant, NAME_LETTERS) == length) ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "a tenant's name is 1 to %d letters, digits, dots, dashes or underscores",
                   NF_TENANT_MAX);
}

/* Given its name. The prefix keeps the secret apart from all else that is derived from a key. */
static bool derive_for_tenant(const struct nf_key *cluster, struct nf_key *key,
                              struct nf_error *error)
{
    char text[2 * NF_KEY_NAME_MAX];
    int length = snprintf(text, sizeof text, "netfold tenant key %s", key->name);

    return nf_key_derive(cluster, text, (size_t)length, key->secret, error);
}

bool nf_key_issue(const struct nf_key *cluster, const char *tenant, struct nf_key *key,
                  struct nf_error *error)
{
    uint32_t serial = 0;

    if (nf_key_is_tenants(cluster->name))
        return nf_fail(error, NETFOLD_ERR_KEY,
                       "'%s' is a tenant's key, and only the operator's can issue one",
                       cluster->name);
    if (!nf_tenant_check(tenant, error) || !nf_random_bytes(&serial, sizeof serial, error))
        return false;
    if (snprintf(key->name, sizeof key->name, "%s/%s/%0*x", cluster->name, tenant, SERIAL_DIGITS,
                 serial) > NF_KEY_NAME_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the operator's key has too long a name");
    for (char *at = key->name + strlen(cluster->name); *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return derive_for_tenant(cluster, key, error);
}

bool nf_key_is_tenants(const char *name)
{
    return strchr(name, '/') != NULL;
}

static bool is_serial(const char *text)
{
    return strlen(text) == SERIAL_DIGITS && strspn(text, HEX_DIGITS) == SERIAL_DIGITS;
}

bool nf_key_looks_generated(const char *name)
{
    size_t prefix = strlen(CLUSTER_PREFIX);

    return strncasecmp(name, CLUSTER_PREFIX, prefix) == 0 && is_serial(name + prefix);
}

bool nf_key_looks_issued(const char *name)
{
    struct nf_tenant_name tenant = nf_key_tenant(name);
    struct nf_error ignored;

    if (name[0] == '/' || !nf_tenant_check(tenant.text, &ignored))
        return false;
    const char *serial = strchr(name, '/') + 1 + strlen(tenant.text);
    return *serial == '/' && is_serial(serial + 1);
}

struct nf_tenant_name nf_key_tenant(const char *name)
{
    const char *slash = strchr(name, '/');
    struct nf_tenant_name tenant = {""};

    if (slash)
        snprintf(tenant.text, sizeof tenant.text, "%.*s", (int)strcspn(slash + 1, "/"), slash + 1);
    return tenant;
}

bool nf_keyring_find(const struct nf_keyring *ring, const char *name, struct nf_key *key)
{
    struct nf_error ignored;

    for (const struct nf_key *own = ring->keys; own < ring->keys + 1 + !!ring->keys[1].name[0];
         own++) {
        size_t length = strlen(own->name);

        if (strcmp(name, own->name) == 0) {
            *key = *own;
            return true;
        }
        if (ring->tenants && length > 0 && strncmp(name, own->name, length) == 0 &&
            name[length] == '/' && nf_tenant_check(nf_key_tenant(name).text, &ignored)) {
            snprintf(key->name, sizeof key->name, "%s", name);
            return derive_for_tenant(own, key, &ignored);
        }
    }
    return false;
}

bool nf_key_write(const struct nf_key *key, int fd, struct nf_error *error)
{
    char hex[2 * NF_SECRET_SIZE + 1];

    OPENSSL_buf2hexstr_ex(hex, sizeof hex, NULL, key->secret, sizeof key->secret, '\0');
    int written = dprintf(
        fd, "# A netfold %s key. Keep it secret.\nversion: %d\nname: %s\nsecret: %s\n",
        nf_key_is_tenants(key->name) ? "tenant" : "cluster", FORMAT_VERSION, key->name, hex);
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
        return (length > 0 && length <= NF_KEY_NAME_MAX &&
                strspn(value, NAME_LETTERS "/") == length) ||
               nf_fail(error, NETFOLD_ERR_INVALID,
                       "a name is 1 to %d letters, digits, dots, dashes, slashes or underscores",
                       NF_KEY_NAME_MAX);
    }
    /* OpenSSL would leave its complaint in the thread's error queue, which is the program's. */
    return (length == 2 * sizeof key->secret && strspn(value, HEX_DIGITS) == length &&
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
            return nf_fail_at(error, path, number, "%s", error->message);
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

bool nf_key_equal(const struct nf_key *a, const struct nf_key *b)
{
    return strcmp(a->name, b->name) == 0 &&
           CRYPTO_memcmp(a->secret, b->secret, NF_SECRET_SIZE) == 0;
}
