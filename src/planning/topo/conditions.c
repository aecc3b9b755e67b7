#include "planning/topo/conditions.h"

#include "base/units.h"

#include <inttypes.h>

#define MTU_MIN 576
#define MTU_MIN_IPV6 1280
#define MTU_MAX 9216

enum key {
    MTU,
    LOSS,
    QUEUE,
    FLOW,
    GSO,
    IPV6,
    POLICE,
    BURST
};

const struct nf_conditions nf_conditions_default = {
    .mtu = 1500, .queue = 4 * NF_MIB, .police_burst = 128 * NF_KIB, .gso = true};

static bool read_values(struct nf_conditions *to, const char *const *texts, struct nf_error *error)
{
    return (!texts[MTU] || nf_parse_count("mtu", texts[MTU], MTU_MIN, MTU_MAX, &to->mtu, error)) &&
           (!texts[LOSS] || nf_parse_fraction("loss", texts[LOSS], &to->loss, error)) &&
           (!texts[QUEUE] ||
            nf_parse_size("queue", texts[QUEUE], 10 * NF_KIB, 1024 * NF_MIB, &to->queue, error)) &&
           (!texts[FLOW] || nf_parse_rate("flow", texts[FLOW], &to->flow_rate, error)) &&
           (!texts[GSO] || nf_parse_switch("gso", texts[GSO], &to->gso, error)) &&
           (!texts[IPV6] || nf_parse_switch("ipv6", texts[IPV6], &to->ipv6, error)) &&
           (!texts[POLICE] || nf_parse_rate("police", texts[POLICE], &to->police_rate, error)) &&
           (!texts[BURST] || nf_parse_size("burst", texts[BURST], 10 * NF_KIB, 1024 * NF_MIB,
                                           &to->police_burst, error));
}

bool nf_conditions_read(struct nf_conditions *conditions, const char *const *texts, bool shaped,
                        struct nf_error *error)
{
    if (!read_values(conditions, texts, error))
        return false;
    if (!shaped && (texts[QUEUE] || texts[FLOW]))
        return nf_fail(error, NETFOLD_ERR_INVALID, "queue= and flow= need a rate=");
    if (texts[BURST] && !texts[POLICE])
        return nf_fail(error, NETFOLD_ERR_INVALID, "burst= is a policer's, so it needs police=");
    if (texts[QUEUE] && texts[FLOW])
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "with flow= each flow has a queue of its own, so queue= does not apply");
    return !conditions->ipv6 || conditions->mtu >= MTU_MIN_IPV6 ||
           nf_fail(error, NETFOLD_ERR_INVALID, "IPv6 needs an mtu of %d", MTU_MIN_IPV6);
}

void nf_conditions_write(const struct nf_conditions *conditions, FILE *file)
{
    const struct nf_conditions *usual = &nf_conditions_default;

    if (conditions->mtu == usual->mtu && conditions->loss == 0 && conditions->flow_rate == 0 &&
        conditions->queue == usual->queue && conditions->gso && !conditions->ipv6 &&
        conditions->police_rate == 0 && conditions->delay == 0)
        return;
    fprintf(file, "lab: {mtu: %" PRIu64, conditions->mtu);
    if (conditions->loss > 0)
        fprintf(file, ", loss: %.6f", conditions->loss);
    if (conditions->queue != usual->queue)
        fprintf(file, ", queue: %s", nf_spell_size(conditions->queue).text);
    if (conditions->flow_rate > 0)
        fprintf(file, ", flow: %s", nf_spell_rate(conditions->flow_rate).text);
    if (conditions->police_rate > 0)
        fprintf(file, ", police: %s, burst: %s", nf_spell_rate(conditions->police_rate).text,
                nf_spell_size(conditions->police_burst).text);
    if (conditions->delay > 0)
        fprintf(file, ", delay: %s", nf_spell_delay(conditions->delay).text);
    fprintf(file, "%s%s}\n", conditions->gso ? "" : ", gso: off",
            conditions->ipv6 ? ", ipv6: on" : "");
}
