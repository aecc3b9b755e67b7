#include "lab/star.h"

#include "base/text.h"
#include "base/units.h"

#include <stdio.h>
#include <string.h>

#define TEXT_MAX 1024
#define MTU_MIN 576
#define MTU_MIN_IPV6 1280
#define MTU_MAX 9216

enum key {
    HOSTS,
    RATE,
    MTU,
    LOSS,
    QUEUE,
    FLOW,
    GSO,
    IPV6,
    KEY_COUNT
};

static const char *const key_names[KEY_COUNT] = {
    "hosts", "rate", "mtu", "loss", "queue", "flow", "gso", "ipv6",
};

static bool read_count(const char *name, const char *text, uint32_t low, uint32_t high,
                       uint32_t *value, struct nf_error *error)
{
    uint64_t wide = 0;
    bool ok = nf_parse_count(name, text, low, high, &wide, error);

    *value = (uint32_t)wide;
    return ok;
}

static bool read_value(struct nf_star *star, enum key key, const char *text, struct nf_error *error)
{
    const char *name = key_names[key];

    switch (key) {
    case HOSTS:
        return read_count(name, text, 1, NF_STAR_HOSTS_MAX, &star->hosts, error);
    case RATE:
        return nf_parse_rate(name, text, &star->rate, error);
    case MTU:
        return read_count(name, text, MTU_MIN, MTU_MAX, &star->mtu, error);
    case LOSS:
        return nf_parse_fraction(name, text, &star->loss, error);
    case QUEUE:
        return nf_parse_size(name, text, 10 * NF_KIB, 1024 * NF_MIB, &star->queue, error);
    case FLOW:
        return nf_parse_rate(name, text, &star->flow_rate, error);
    case GSO:
        return nf_parse_switch(name, text, &star->gso, error);
    default:
        return nf_parse_switch(name, text, &star->ipv6, error);
    }
}

/* `seen` has a bit for each key. */
static bool read_setting(struct nf_star *star, char *setting, unsigned *seen,
                         struct nf_error *error)
{
    const char *name = nf_trim(strsep(&setting, "="));

    if (*name == '\0' && !setting)
        return true;
    for (unsigned key = 0; setting && key < KEY_COUNT; key++) {
        if (strcasecmp(name, key_names[key]) != 0)
            continue;
        if (*seen >> key & 1)
            return nf_fail(error, NETFOLD_ERR_INVALID, "%s is given twice", key_names[key]);
        *seen |= 1U << key;
        return read_value(star, (enum key)key, setting, error);
    }
    return nf_fail(
        error, NETFOLD_ERR_INVALID,
        "'%.32s' is not one of hosts=, rate=, mtu=, loss=, queue=, flow=, gso=, ipv6=", name);
}

static bool check(const struct nf_star *star, unsigned seen, struct nf_error *error)
{
    if (star->hosts == 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "a star needs hosts=, as in star:hosts=8");
    if (star->rate == 0 && seen & (1U << QUEUE | 1U << FLOW))
        return nf_fail(error, NETFOLD_ERR_INVALID, "queue= and flow= need a rate=");
    if (seen >> QUEUE & 1 && seen >> FLOW & 1)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "with flow= each flow has a queue of its own, "
                       "so queue= does not apply");
    if (star->ipv6 && star->mtu < MTU_MIN_IPV6)
        return nf_fail(error, NETFOLD_ERR_INVALID, "IPv6 needs an mtu of %d", MTU_MIN_IPV6);
    return true;
}

bool nf_star_parse(const char *text, struct nf_star *star, struct nf_error *error)
{
    char copy[TEXT_MAX];
    char *rest = copy;
    unsigned seen = 0;

    *star = (struct nf_star){.mtu = 1500, .queue = 4 * NF_MIB, .gso = true};
    if (snprintf(copy, sizeof copy, "%s", text) >= TEXT_MAX ||
        strcasecmp(nf_trim(strsep(&rest, ":")), "star") != 0)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "'%.64s' is not a topology such as star:hosts=8,rate=500Mbit", text);
    while (rest) {
        if (!read_setting(star, strsep(&rest, ",;"), &seen, error))
            return false;
    }
    return check(star, seen, error);
}
