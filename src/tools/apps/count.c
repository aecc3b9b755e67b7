#include "tools/apps/count.h"

#include "tools/apps/keyset.h"
#include "tools/apps/radix_sort.h"

#define BYTES_A_SLOT 64 /* The average bytes of a key that are allowed for. */

struct counter {
    struct nf_tool *tool;
    struct nf_runs *runs;
};

static int keep_run(void *context, const void *pairs, uint64_t count)
{
    const struct counter *counter = context;

    return nf_tool_callback(counter->tool,
                            nf_runs_add(counter->runs, pairs, count, &counter->tool->error));
}

/* Returns NF_READ_ONE if it stopped because the slots are full. */
static enum nf_read fill(struct nf_keyset *set, struct nf_items *items, uint64_t slots)
{
    enum nf_read read = NF_READ_ONE;
    netfold_pair item;

    while (set->pairs.count < slots && set->key_bytes < slots * BYTES_A_SLOT &&
           (read = nf_items_next(items, &item)) == NF_READ_ONE)
        nf_keyset_find(set, item.key, item.size)->value.integer += item.value.integer;
    return read;
}

/* A rank that is alone has only to sort its pairs. The set cannot find its keys afterwards. */
static bool reduce(struct nf_keyset *set, struct counter *counter)
{
    struct nf_tool *tool = counter->tool;

    if (tool->size > 1)
        return nf_tool_check(tool, netfold_reduce_by_key(tool->comm, set->pairs.at,
                                                         set->pairs.count, NETFOLD_INT64,
                                                         NETFOLD_SUM, 0, keep_run, counter));
    nf_radix_sort(set->pairs.at, set->pairs.count);
    return nf_runs_add(counter->runs, set->pairs.at, set->pairs.count, &tool->error);
}

bool nf_count_items(struct nf_items *items, uint64_t slots, struct nf_runs *runs)
{
    struct nf_tool *tool = items->tool;
    struct counter counter = {tool, runs};
    bool ok = true;

    for (uint8_t goes_on = 1; ok && goes_on;) {
        struct nf_keyset set = {0};
        enum nf_read read = fill(&set, items, slots);

        goes_on = read == NF_READ_ONE;
        ok = read != NF_READ_FAILED && reduce(&set, &counter) &&
             nf_tool_check(tool, netfold_allreduce(tool->comm, &goes_on, &goes_on, 1, NETFOLD_UINT8,
                                                   NETFOLD_LOR));
        nf_keyset_free(&set);
    }
    return ok;
}
