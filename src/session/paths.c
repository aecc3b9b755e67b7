#include "session/paths.h"

#include <stdlib.h>

bool nf_paths_have_settled(const struct nf_paths *paths)
{
    for (uint32_t i = 0; i < paths->count; i++) {
        if (!nf_pmtud_has_settled(&paths->at[i].pmtud))
            return false;
    }
    return true;
}

bool nf_paths_begin_round(struct nf_paths *paths, nf_time now)
{
    if (now < paths->round_at)
        return false;
    paths->rounds++;
    paths->round_at = now + paths->interval;
    paths->interval = nf_min(2 * paths->interval, NF_PMTUD_LAST_INTERVAL);
    return true;
}

void nf_paths_free(struct nf_paths *paths)
{
    free(paths->at);
    *paths = (struct nf_paths){0};
}
