#include "controller/policy.h"

#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define FILE_SIZE_MAX NF_MIB
#define ENTRIES_MAX 10000
#define SEPARATORS " \t,;:=\"'"
#define UNIT_MAX 3 /* The most letters in a unit. Every limit has a longer name. */
#define OTHERS "*"

#define invalid(error, ...) nf_fail(error, NETFOLD_ERR_INVALID, __VA_ARGS__)

static const struct nf_quota unlimited = {OTHERS, UINT64_MAX, UINT64_MAX, 1};

static int by_tenant(const void *a, const void *b)
{
    return strcasecmp(((const struct nf_quota *)a)->tenant, ((const struct nf_quota *)b)->tenant);
}

static const struct nf_quota *find(const struct nf_policy *policy, const char *tenant)
{
    if (policy->quotas.count == 0)
        return NULL;
    return bsearch(&(struct nf_quota){tenant}, policy->quotas.at, policy->quotas.count,
                   sizeof *policy->quotas.at, by_tenant);
}

struct nf_quota nf_policy_quota(const struct nf_policy *policy, const char *tenant)
{
    const struct nf_quota *quota = find(policy, tenant);

    if (!quota && tenant[0])
        quota = find(policy, OTHERS);
    return quota ? *quota : unlimited;
}

bool nf_policy_allows(const struct nf_policy *policy, const char *key, struct nf_error *error)
{
    struct nf_tenant_name tenant = nf_key_tenant(key);

    for (uint32_t i = 0; tenant.text[0] && i < policy->revoked.count; i++) {
        if (strcasecmp(policy->revoked.at[i], key) == 0 ||
            strcasecmp(policy->revoked.at[i], strrchr(key, '/') + 1) == 0 ||
            strcasecmp(policy->revoked.at[i], tenant.text) == 0)
            return nf_fail(error, NETFOLD_ERR_KEY, "the key %s is revoked", key);
    }
    return true;
}

/* ---- Reading ---- */

static char *next_word(char **rest)
{
    return strtok_r(NULL, SEPARATORS, rest);
}

static bool read_limit(struct nf_quota *quota, const char *name, const char *value,
                       struct nf_error *error)
{
    if (strcasecmp(name, "memory") == 0)
        return nf_parse_size("memory", value, 0, INT64_MAX, &quota->memory, error);
    if (strcasecmp(name, "jobs") == 0)
        return nf_parse_count("jobs", value, 0, UINT32_MAX, &quota->jobs, error);
    if (strcasecmp(name, "weight") == 0)
        return nf_parse_weight("weight", value, &quota->weight, error);
    return invalid(error, "'%.64s' is not one of: memory jobs weight", name);
}

static bool read_tenant(struct nf_policy *policy, uint32_t line, const char *name, char **rest,
                        struct nf_error *error)
{
    struct nf_quota quota = unlimited;

    if (strcmp(name, OTHERS) != 0 && !nf_tenant_check(name, error))
        return false;
    for (const char *limit = next_word(rest); limit;) {
        const char *value = next_word(rest);
        const char *after = value ? next_word(rest) : NULL;
        bool is_unit = after && isalpha((unsigned char)*after) &&
                       strlen(after) <= UNIT_MAX; /* As in "16 MiB". */

        if (!read_limit(
                &quota, limit,
                nf_arena_print(&policy->arena, "%s%s", value ? value : "", is_unit ? after : ""),
                error))
            return false;
        limit = is_unit ? next_word(rest) : after;
    }
    quota.tenant = nf_arena_print(&policy->arena, "%s", name);
    quota.line = line;
    NF_PUSH(&policy->arena, policy->quotas, quota);
    return true;
}

static bool read_revoked(struct nf_policy *policy, const char *name, char **rest,
                         struct nf_error *error)
{
    for (; name && policy->revoked.count <= ENTRIES_MAX; name = next_word(rest)) {
        if (!nf_key_looks_issued(name) && !nf_tenant_check(name, error))
            return invalid(
                error, "'%.128s' is neither a tenant nor a key's whole name, CLUSTER/TENANT/SERIAL",
                name);
        if (nf_key_looks_generated(name))
            return invalid(error, "'%s' is a cluster key, which cannot be revoked: rotate it",
                           name);
        NF_PUSH(&policy->arena, policy->revoked, nf_arena_print(&policy->arena, "%s", name));
    }
    return true;
}

static bool read_line(struct nf_policy *policy, char *line, uint32_t number, bool *versioned,
                      struct nf_error *error)
{
    char *rest = NULL;
    uint64_t version = 0;

    line[strcspn(line, "#")] = '\0';
    const char *keyword = strtok_r(line, SEPARATORS, &rest);
    const char *name = keyword ? next_word(&rest) : NULL;
    if (!keyword)
        return true;
    if (!*versioned) {
        if (strcasecmp(keyword, "version") != 0 || !name || next_word(&rest) ||
            !nf_parse_count("", name, 1, UINT32_MAX, &version, error))
            return invalid(error, "the file must start with 'version %d'", NF_POLICY_VERSION);
        *versioned = true;
        return version == NF_POLICY_VERSION ||
               nf_fail(error, NETFOLD_ERR_VERSION,
                       "it has version %s, and this netfold reads version %d", name,
                       NF_POLICY_VERSION);
    }
    if (name && strcasecmp(keyword, "tenant") == 0)
        return read_tenant(policy, number, name, &rest, error);
    if (name && strcasecmp(keyword, "revoke") == 0)
        return read_revoked(policy, name, &rest, error);
    return invalid(error, "a line is 'tenant NAME LIMIT=VALUE...' or 'revoke NAME...'");
}

static bool sort_quotas(struct nf_policy *policy, const char *path, struct nf_error *error)
{
    struct nf_quota *all = policy->quotas.at;

    if (policy->quotas.count > 0)
        qsort(all, policy->quotas.count, sizeof *all, by_tenant);
    for (uint32_t i = 1; i < policy->quotas.count; i++) {
        const struct nf_quota *later = all[i].line > all[i - 1].line ? &all[i] : &all[i - 1];

        if (by_tenant(&all[i - 1], &all[i]) == 0)
            return nf_fail_at(error, path, later->line, "tenant '%s' comes twice", later->tenant);
    }
    return true;
}

bool nf_policy_load(struct nf_policy *policy, const char *path, struct nf_error *error)
{
    char *text = nf_text_load(path, FILE_SIZE_MAX, error);
    bool ok = text != NULL;
    bool versioned = false;
    uint32_t line = 0;

    for (char *rest = text; ok && rest;) {
        line++;
        ok = read_line(policy, nf_text_line(&rest), line, &versioned, error) &&
             (policy->quotas.count + policy->revoked.count <= ENTRIES_MAX ||
              invalid(error, "it has more than %d entries", ENTRIES_MAX));
        if (!ok)
            nf_error_locate(error, path, line);
    }
    free(text);
    /* A file that was cut short while it was being written must not lift every limit. */
    return ok && (versioned || invalid(error, "%s: it is empty", path)) &&
           sort_quotas(policy, path, error);
}
