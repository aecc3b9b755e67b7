#include "inference/server/request_table.h"

#include <string.h>

/* A client that still waits polls more often than this. */
#define ABANDONED_AFTER (2 * NF_SECOND)
#define ENTRY_LIFETIME (10 * NF_SECOND)

void nf_request_table_init(struct nf_request_table *table)
{
    for (int state = 0; state < NF_ENTRY_STATE_COUNT; state++)
        TAILQ_INIT(&table->lists[state]);
}

void nf_request_table_clear(struct nf_request_table *table)
{
    for (struct nf_request_entry *entry = table->all; entry < table->all + table->used; entry++) {
        nf_query_message_free(&entry->message);
        nf_inference_free(&entry->inference);
    }
}

static bool is_same_client(const struct nf_query_peer *a, const struct nf_query_peer *b)
{
    return a->cipher == b->cipher &&
           memcmp(&a->route.remote, &b->route.remote, sizeof a->route.remote) == 0;
}

struct nf_request_entry *nf_request_table_find(struct nf_request_table *table, nf_uint128 id,
                                               const struct nf_query_peer *client)
{
    struct nf_request_entry *entry = LIST_FIRST(&table->buckets[id % NF_REQUEST_ENTRIES_MAX]);

    while (entry && (entry->id != id || !is_same_client(&entry->client, client)))
        entry = LIST_NEXT(entry, in_bucket);
    return entry;
}

void nf_request_table_touch(struct nf_request_table *table, struct nf_request_entry *entry,
                            enum nf_entry_state state, nf_time now)
{
    TAILQ_REMOVE(&table->lists[entry->state], entry, in_list);
    TAILQ_INSERT_TAIL(&table->lists[state], entry, in_list);
    table->memory = table->memory - entry->charge + entry->message.size;
    entry->charge = entry->message.size;
    entry->state = state;
    entry->touched_at = now;
}

void nf_request_table_evict(struct nf_request_table *table, struct nf_request_entry *entry)
{
    nf_query_message_free(&entry->message);
    entry->upstream_id = 0;
    LIST_REMOVE(entry, in_bucket);
    nf_request_table_touch(table, entry, NF_ENTRY_FREE, 0);
}

static bool evict_one(struct nf_request_table *table, nf_time now)
{
    struct nf_request_entry *entry = TAILQ_FIRST(&table->lists[NF_ENTRY_ACTIVE]);

    if (!entry || now < entry->touched_at + ABANDONED_AFTER)
        entry = TAILQ_FIRST(&table->lists[NF_ENTRY_ANSWERED]);
    if (entry)
        nf_request_table_evict(table, entry);
    return entry != NULL;
}

bool nf_request_table_make_room(struct nf_request_table *table, uint32_t size, nf_time now)
{
    while (table->memory + size > NF_REQUEST_MEMORY_MAX) {
        if (!evict_one(table, now))
            return false;
    }
    return true;
}

struct nf_request_entry *nf_request_table_add(struct nf_request_table *table, nf_uint128 id,
                                              const struct nf_query_peer *client, nf_time now)
{
    if (TAILQ_EMPTY(&table->lists[NF_ENTRY_FREE]) && table->used < NF_REQUEST_ENTRIES_MAX) {
        struct nf_request_entry *unused = &table->all[table->used++];

        TAILQ_INSERT_TAIL(&table->lists[NF_ENTRY_FREE], unused, in_list);
    }
    if (TAILQ_EMPTY(&table->lists[NF_ENTRY_FREE]) && !evict_one(table, now))
        return NULL;
    struct nf_request_entry *entry = TAILQ_FIRST(&table->lists[NF_ENTRY_FREE]);
    *entry = (struct nf_request_entry){id, *client, .in_list = entry->in_list};
    LIST_INSERT_HEAD(&table->buckets[id % NF_REQUEST_ENTRIES_MAX], entry, in_bucket);
    nf_request_table_touch(table, entry, NF_ENTRY_ACTIVE, now);
    return entry;
}

nf_time nf_request_table_expire(struct nf_request_table *table, nf_time now)
{
    nf_time deadline = NF_NEVER;

    for (int state = NF_ENTRY_ANSWERED; state <= NF_ENTRY_ACTIVE; state++) {
        struct nf_request_entry *entry = NULL;

        while ((entry = TAILQ_FIRST(&table->lists[state])) &&
               now >= entry->touched_at + ENTRY_LIFETIME)
            nf_request_table_evict(table, entry);
        if (entry)
            deadline = nf_min(deadline, entry->touched_at + ENTRY_LIFETIME + NF_SECOND);
    }
    return deadline;
}
