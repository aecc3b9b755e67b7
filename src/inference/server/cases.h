/* The queries that a node remembers, in bounded memory. To forget one is always safe: its client
 * sends it again. */
#ifndef NF_INFERENCE_SERVER_CASES_H
#define NF_INFERENCE_SERVER_CASES_H

#include "inference/model/engine.h"
#include "inference/query/parcel.h"

#include <sys/queue.h>

#define NF_CASES_MAX 4096

/* Each has a list, with the case that was touched longest ago first. */
enum nf_urgency {
    NF_CASE_FREE,
    NF_CASE_SPENT,  /* kept in case its answer was lost */
    NF_CASE_OPEN,   /* pieces are on their way */
    NF_CASE_QUEUED, /* an engine has it */
    NF_URGENCY_COUNT
};

struct nf_case {
    uint64_t id;
    struct nf_post client;
    uint8_t hops;
    struct nf_served *served;
    uint64_t fingerprint;    /* of the only model that may answer; 0 for any of that name */
    struct nf_parcel parcel; /* the query, and then its answer */
    uint32_t serial;         /* 0 until it is answered */
    struct nf_tensor input;
    struct nf_tensor output;
    struct nf_query query;
    uint64_t upstream_id; /* 0 unless it is passed on */

    enum nf_urgency urgency;
    nf_time touched_at;
    uint32_t charge; /* bytes */
    TAILQ_ENTRY(nf_case) in_list;
    LIST_ENTRY(nf_case) in_bucket;
};

/* It must not move. */
struct nf_cases {
    TAILQ_HEAD(, nf_case) lists[NF_URGENCY_COUNT];
    LIST_HEAD(, nf_case) buckets[NF_CASES_MAX];
    uint64_t memory;
    uint32_t used; /* the others have never been touched */
    struct nf_case all[NF_CASES_MAX];
};

/* For zeroed memory. */
void nf_cases_start(struct nf_cases *cases);
void nf_cases_clear(struct nf_cases *cases);

struct nf_case *nf_cases_find(struct nf_cases *cases, uint64_t id, const struct nf_address *client);

/* Each forgets what it must, and fails if nothing more can go. */
bool nf_cases_make_room(struct nf_cases *cases, uint32_t size, nf_time now);
struct nf_case *nf_cases_open(struct nf_cases *cases, uint64_t id, const struct nf_post *client,
                              nf_time now);

/* Call it after a change to the case's parcel, too. */
void nf_cases_touch(struct nf_cases *cases, struct nf_case *one, enum nf_urgency urgency,
                    nf_time now);
void nf_cases_forget(struct nf_cases *cases, struct nf_case *one);

/* Forgets those that nobody asks about any more. Returns when to call again. */
nf_time nf_cases_expire(struct nf_cases *cases, nf_time now);

#endif
