#include "session/pmtud.h"

/* So many echoes of one size, and none of a larger, rule out plain loss as the reason. */
#define ECHOES_TO_SETTLE 12

/* The MTUs to try below the route's own. A switch or the far host may have a smaller one, and may
 * drop larger packets without a word. */
static const uint32_t common_mtus[] = {8000, 4000, 1500, 1450, 1400, 1280, 576};

_Static_assert(NF_LENGTH(common_mtus) < NF_PROBE_SIZES_MAX, "a round has room for every size");

bool nf_pmtud_has_settled(const struct nf_pmtud *pmtud)
{
    return pmtud->found.block >= pmtud->ceiling || pmtud->found.count >= ECHOES_TO_SETTLE;
}

/* The first round tries only the full size, which is nearly always enough. */
uint32_t nf_pmtud_sizes(const struct nf_pmtud *pmtud, bool is_first_round,
                        uint32_t sizes[NF_PROBE_SIZES_MAX])
{
    uint32_t count = 0;

    if (nf_pmtud_has_settled(pmtud))
        return 0;
    sizes[count++] = pmtud->ceiling;
    for (size_t i = 0; !is_first_round && i < NF_LENGTH(common_mtus); i++) {
        uint32_t size = nf_block_for_mtu(common_mtus[i], &pmtud->remote);

        if (size < pmtud->ceiling && size >= pmtud->found.block)
            sizes[count++] = size;
    }
    return count;
}

void nf_pmtud_add_echo(struct nf_pmtud *pmtud, uint32_t size)
{
    if (size > pmtud->found.block && size <= pmtud->ceiling)
        pmtud->found = (struct nf_path_result){size};
    pmtud->found.count += size == pmtud->found.block;
}
