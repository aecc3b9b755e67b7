#include "session/paths.h"

#include <stdlib.h>
#include <string.h>

#define CACHED_FOR (2 * NF_SECOND)

static struct nf_cached_path *entry_of(struct nf_path_cache *cache, const struct nf_path *path,
                                       uint16_t local_port)
{
    uint64_t hash = (uint64_t)local_port << 16 | path->route.remote.port;

    for (size_t i = 0; i < sizeof path->route.remote.ip; i++)
        hash = nf_mix(hash + path->route.remote.ip[i]);
    return &cache->entries[hash % NF_LENGTH(cache->entries)];
}

void nf_path_cache_add(struct nf_path_cache *cache, const struct nf_path *path, uint16_t local_port,
                       nf_time now)
{
    *entry_of(cache, path, local_port) =
        (struct nf_cached_path){path->route.remote, local_port,       path->pmtud.found.block,
                                path->rtt,          now + CACHED_FOR, path->test};
}

bool nf_path_cache_settle(struct nf_path_cache *cache, struct nf_path *path, uint16_t local_port,
                          uint32_t block, nf_time now)
{
    const struct nf_cached_path *entry = entry_of(cache, path, local_port);

    path->is_cached = now < entry->expires_at && entry->local_port == local_port &&
                      entry->block >= block &&
                      memcmp(&entry->remote, &path->route.remote, sizeof entry->remote) == 0;
    if (path->is_cached) {
        path->pmtud.ceiling = path->pmtud.found.block = block;
        path->rtt = entry->rtt;
        path->test = entry->test;
    }
    return path->is_cached;
}

static bool is_under_test(const struct nf_path *path)
{
    return path->pmtud.found.block > 0 && !nf_path_test_has_settled(&path->test);
}

bool nf_paths_have_settled(const struct nf_paths *paths)
{
    for (uint32_t i = 0; i < paths->count; i++) {
        if (is_under_test(&paths->at[i]) || !nf_pmtud_has_settled(&paths->at[i].pmtud))
            return false;
    }
    return true;
}

bool nf_paths_begin_round(struct nf_paths *paths, nf_time now)
{
    if (now < paths->round_at)
        return false;
    paths->rounds++;
    paths->last_round_at = now;
    paths->round_at = now + paths->interval;
    paths->interval = nf_double_within(paths->interval, 0, NF_PMTUD_LAST_INTERVAL);
    return true;
}

/* On a slow link, quicker rounds would only fill its queue. */
void nf_paths_note_rtt(struct nf_paths *paths, struct nf_path *path, nf_time rtt)
{
    path->rtt = nf_min(path->rtt, rtt);
    paths->round_at = nf_max(paths->round_at, nf_min(paths->last_round_at + rtt, paths->deadline));
}

void nf_paths_free(struct nf_paths *paths)
{
    free(paths->at);
    *paths = (struct nf_paths){0};
}
