#include "session/paths.h"

#include "proto/plan.h"

#include <stdlib.h>
#include <string.h>

#define CACHED_FOR (2 * NF_SECOND)
#define TIMINGS 2
/* A late parent may echo a backlog of hellos over TCP, when those over UDP are long lost. So one
 * round with an echo proves nothing, and the backlog may straddle two. */
#define ROUNDS_TO_FALL_BACK 3

static struct nf_cached_path *entry_of(struct nf_path_cache *cache, const struct nf_path *path,
                                       uint16_t local_port)
{
    uint64_t hash = (uint64_t)local_port << 16 | path->pmtud.remote.port;

    for (size_t i = 0; i < sizeof path->pmtud.remote.ip; i++)
        hash = nf_mix(hash + path->pmtud.remote.ip[i]);
    return &cache->entries[hash % NF_LENGTH(cache->entries)];
}

void nf_path_cache_add(struct nf_path_cache *cache, const struct nf_path *path, uint16_t local_port,
                       nf_time now)
{
    *entry_of(cache, path, local_port) = (struct nf_cached_path){path->pmtud.remote,
                                                                 local_port,
                                                                 (uint16_t)path->route.transport,
                                                                 path->pmtud.found.block,
                                                                 path->rtt,
                                                                 now + CACHED_FOR,
                                                                 path->test};
}

bool nf_path_cache_settle(struct nf_path_cache *cache, struct nf_path *path, uint16_t local_port,
                          uint32_t block, nf_time now)
{
    const struct nf_cached_path *entry = entry_of(cache, path, local_port);
    struct nf_route route =
        entry->transport == NF_TRANSPORT_TCP ? path->fallback.route : path->route;

    path->is_cached = now < entry->expires_at && entry->local_port == local_port &&
                      entry->block >= block && entry->transport == route.transport &&
                      memcmp(&entry->remote, &path->pmtud.remote, sizeof entry->remote) == 0;
    if (path->is_cached) {
        path->route = route;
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

bool nf_path_needs_timing(const struct nf_path *path)
{
    return !path->is_cached && path->rtt != NF_NEVER && path->rtt >= NF_LONG_RTT &&
           path->timings < TIMINGS;
}

nf_time nf_paths_longest_rtt(const struct nf_paths *paths)
{
    nf_time longest = 0;

    for (uint32_t i = 0; i < paths->count; i++)
        longest = nf_max(longest, paths->at[i].rtt == NF_NEVER ? 0 : paths->at[i].rtt);
    return longest;
}

bool nf_paths_have_settled(const struct nf_paths *paths)
{
    for (uint32_t i = 0; i < paths->count; i++) {
        if (is_under_test(&paths->at[i]) || !nf_pmtud_has_settled(&paths->at[i].pmtud) ||
            nf_path_needs_timing(&paths->at[i]))
            return false;
    }
    return true;
}

static bool may_fall_back(const struct nf_path *path)
{
    return path->route.transport != path->fallback.route.transport && path->pmtud.ceiling > 0 &&
           path->pmtud.found.block == 0;
}

bool nf_path_tries_fallback(const struct nf_paths *paths, const struct nf_path *path)
{
    return may_fall_back(path) && paths->last_round_at >= paths->begun_at + paths->fallback_delay;
}

void nf_path_take_fallback(struct nf_path *path)
{
    path->route = path->fallback.route;
    path->test = nf_path_test_begin(&path->route);
}

/* Once TCP has echoed, the rounds keep a pace that fits a short timeout too. */
static void fall_back(struct nf_paths *paths)
{
    for (struct nf_path *path = paths->at; path < paths->at + paths->count; path++) {
        if (!may_fall_back(path) || !path->fallback.has_echoed)
            continue;
        path->fallback.has_echoed = false;
        paths->interval = nf_min(paths->interval, paths->fallback_delay / 2);
        if (++path->fallback.good_rounds == ROUNDS_TO_FALL_BACK) {
            nf_path_take_fallback(path);
            paths->interval = NF_PMTUD_FIRST_INTERVAL;
        }
    }
}

bool nf_paths_begin_round(struct nf_paths *paths, nf_time now)
{
    if (now < paths->round_at)
        return false;
    fall_back(paths);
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
