#include "client/threads.h"

#include "client/data_shards.h"
#include "net/thread_count.h"

void nf_threads_limit(struct nf_thread_offer *offer, uint32_t count, const char *why)
{
    if (count >= offer->count)
        return;
    offer->count = count;
    nf_error_set(&offer->why, NETFOLD_ERR_SYSTEM, "%s", why);
}

/* Threads that outnumber the cores would only wait for each other. */
static void limit_to_cores(struct nf_thread_offer *offer)
{
    struct nf_cores cores = nf_cores_find();

    nf_threads_limit(offer, cores.own, "may run on no more cores");
    nf_threads_limit(offer, cores.quota, "has a CPU quota of no more cores");
}

struct nf_thread_offer nf_threads_expect(const struct nf_settings *settings, uint64_t link_rate)
{
    struct nf_thread_offer offer = {UINT32_MAX, settings->threads};

    if (settings->threads > 0)
        nf_threads_limit(&offer, settings->threads, "asks for no more");
    else
        nf_threads_limit(&offer, nf_threads_for_rate(link_rate),
                         "does not set it, and needs no more for its link");
    nf_threads_limit(&offer, NF_SHARDS_MAX, "can have no more, like any rank");
    if (settings->flows > 0)
        nf_threads_limit(&offer, settings->flows, "has no more lanes in NETFOLD_LANES");
    if (offer.count > 1)
        limit_to_cores(&offer);
    return offer;
}

/* Counts the ranks on its machine, itself included. */
static uint32_t count_neighbours(const struct nf_peer_table *peers, uint32_t rank)
{
    uint32_t count = 0;

    for (uint32_t other = 0; other < peers->size; other++)
        count += peers->machines[other] == peers->machines[rank];
    return count;
}

void nf_threads_start(struct nf_thread_offer *offer, const struct nf_settings *settings,
                      uint64_t link_rate, const struct nf_peer_table *peers,
                      struct nf_data_job *job)
{
    if (offer->count == 1)
        return;
    uint32_t ranks = count_neighbours(peers, nf_data_job_datapath(job)->rank);
    if (ranks == peers->size && (settings->threads == 0 || !nf_settings_daemon(settings, 0)))
        nf_threads_limit(offer, 1, "shares its host with all other ranks, and so uses no link");
    if (settings->threads == 0)
        nf_threads_limit(offer, nf_default_threads(link_rate, nf_cores_find(), ranks),
                         "does not set it, and shares its link and cores with other ranks");
    for (uint32_t started = 1; started < offer->count; started++) {
        struct nf_error error;

        if (nf_data_job_add_shard(job, ranks > 1, &error))
            continue;
        offer->asked = (uint32_t)nf_max(offer->asked, offer->count);
        nf_error_set(&error, error.status, "could start no more: %s", error.message);
        nf_threads_limit(offer, started, error.message);
    }
}
