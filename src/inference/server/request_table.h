/* The table of the queries that a node is handling, in bounded memory. Evicting an entry is always
 * safe, because its client sends the query again. */
#ifndef NF_INFERENCE_SERVER_REQUEST_TABLE_H
#define NF_INFERENCE_SERVER_REQUEST_TABLE_H

#include "inference/runner/runner.h"

#include <sys/queue.h>

#define NF_REQUEST_ENTRIES_MAX 4096
#define NF_REQUEST_MEMORY_MAX (256 * NF_MIB)

/* Each state has a list of its entries, with the least recently used first. */
enum nf_entry_state {
    NF_ENTRY_FREE,
    NF_ENTRY_ANSWERED, /* The answer was sent, and is kept in case it was lost. */
    NF_ENTRY_ACTIVE,   /* Pieces of the query or the answer are in transit. */
    NF_ENTRY_QUEUED,   /* A runner holds the query. */
    NF_ENTRY_STATE_COUNT
};

struct nf_request_entry {
    nf_uint128 id;
    struct nf_query_peer client;
    uint32_t turn;  /* The client's latest. */
    bool validated; /* The client has shown that it receives at its address. */
    uint8_t hops;
    uint64_t received; /* The bytes that have come from that address for this query. */
    struct nf_served *served;
    uint64_t fingerprint;            /* Only this model may answer. With 0, any of that name may. */
    struct nf_query_message message; /* Holds the query, and later its answer. */
    struct nf_inference inference;
    nf_uint128 upstream_id; /* This is 0 unless the query was forwarded. */

    uint32_t serial; /* This is 0 until the query is answered. */
    enum nf_entry_state state;
    nf_time touched_at;
    uint32_t charge; /* The bytes that the table's `memory` counts for this entry. */
    TAILQ_ENTRY(nf_request_entry) in_list;
    LIST_ENTRY(nf_request_entry) in_bucket;
};

/* The lists point into the table, so it must not move. */
struct nf_request_table {
    TAILQ_HEAD(, nf_request_entry) lists[NF_ENTRY_STATE_COUNT];
    LIST_HEAD(, nf_request_entry) buckets[NF_REQUEST_ENTRIES_MAX];
    uint64_t memory;
    uint32_t used; /* Entries from this index on have never been used. */
    struct nf_request_entry all[NF_REQUEST_ENTRIES_MAX];
};

/* The table must be zeroed beforehand. */
void nf_request_table_init(struct nf_request_table *table);
void nf_request_table_clear(struct nf_request_table *table);

/* A client is an address and a key, so the holder of one key cannot touch another's queries. */
struct nf_request_entry *nf_request_table_find(struct nf_request_table *table, nf_uint128 id,
                                               const struct nf_query_peer *client);

/* These two evict entries as needed, and fail if no more can be evicted. */
bool nf_request_table_make_room(struct nf_request_table *table, uint32_t size, nf_time now);
struct nf_request_entry *nf_request_table_add(struct nf_request_table *table, nf_uint128 id,
                                              const struct nf_query_peer *client, nf_time now);

/* Marks the entry as just used, and sets its state. Call it also when the message's size
 * changes. */
void nf_request_table_touch(struct nf_request_table *table, struct nf_request_entry *entry,
                            enum nf_entry_state state, nf_time now);
void nf_request_table_evict(struct nf_request_table *table, struct nf_request_entry *entry);

/* Evicts the entries that no client asks about any more. Returns when to call it again. */
nf_time nf_request_table_expire(struct nf_request_table *table, nf_time now);

#endif
