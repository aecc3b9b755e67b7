#include "inference/server/cases.h"

#include <string.h>

#define MEMORY_MAX (256 * NF_MIB)
#define ABANDONED (2 * NF_SECOND) /* a client that still waits polls more often than this */
#define KEPT (10 * NF_SECOND)

void nf_cases_start(struct nf_cases *cases)
{
    for (int urgency = 0; urgency < NF_URGENCY_COUNT; urgency++)
        TAILQ_INIT(&cases->lists[urgency]);
}

void nf_cases_clear(struct nf_cases *cases)
{
    for (struct nf_case *one = cases->all; one < cases->all + cases->used; one++) {
        nf_parcel_free(&one->parcel);
        nf_tensor_free(&one->output);
    }
}

struct nf_case *nf_cases_find(struct nf_cases *cases, uint64_t id, const struct nf_address *client)
{
    struct nf_case *one = LIST_FIRST(&cases->buckets[id % NF_CASES_MAX]);

    while (one && (one->id != id || memcmp(&one->client.route.remote, client, sizeof *client) != 0))
        one = LIST_NEXT(one, in_bucket);
    return one;
}

void nf_cases_touch(struct nf_cases *cases, struct nf_case *one, enum nf_urgency urgency,
                    nf_time now)
{
    TAILQ_REMOVE(&cases->lists[one->urgency], one, in_list);
    TAILQ_INSERT_TAIL(&cases->lists[urgency], one, in_list);
    cases->memory = cases->memory - one->charge + one->parcel.size;
    one->charge = one->parcel.size;
    one->urgency = urgency;
    one->touched_at = now;
}

void nf_cases_forget(struct nf_cases *cases, struct nf_case *one)
{
    nf_parcel_free(&one->parcel);
    one->upstream_id = 0;
    LIST_REMOVE(one, in_bucket);
    nf_cases_touch(cases, one, NF_CASE_FREE, 0);
}

static bool forget_one(struct nf_cases *cases, nf_time now)
{
    struct nf_case *one = TAILQ_FIRST(&cases->lists[NF_CASE_OPEN]);

    if (!one || now < one->touched_at + ABANDONED)
        one = TAILQ_FIRST(&cases->lists[NF_CASE_SPENT]);
    if (one)
        nf_cases_forget(cases, one);
    return one != NULL;
}

bool nf_cases_make_room(struct nf_cases *cases, uint32_t size, nf_time now)
{
    while (cases->memory + size > MEMORY_MAX) {
        if (!forget_one(cases, now))
            return false;
    }
    return true;
}

struct nf_case *nf_cases_open(struct nf_cases *cases, uint64_t id, const struct nf_post *client,
                              nf_time now)
{
    if (TAILQ_EMPTY(&cases->lists[NF_CASE_FREE]) && cases->used < NF_CASES_MAX) {
        struct nf_case *unused = &cases->all[cases->used++];

        TAILQ_INSERT_TAIL(&cases->lists[NF_CASE_FREE], unused, in_list);
    }
    if (TAILQ_EMPTY(&cases->lists[NF_CASE_FREE]) && !forget_one(cases, now))
        return NULL;
    struct nf_case *one = TAILQ_FIRST(&cases->lists[NF_CASE_FREE]);
    *one = (struct nf_case){id, *client, .in_list = one->in_list};
    LIST_INSERT_HEAD(&cases->buckets[id % NF_CASES_MAX], one, in_bucket);
    nf_cases_touch(cases, one, NF_CASE_OPEN, now);
    return one;
}

nf_time nf_cases_expire(struct nf_cases *cases, nf_time now)
{
    nf_time deadline = NF_NEVER;

    for (int urgency = NF_CASE_SPENT; urgency <= NF_CASE_OPEN; urgency++) {
        struct nf_case *one = NULL;

        while ((one = TAILQ_FIRST(&cases->lists[urgency])) && now >= one->touched_at + KEPT)
            nf_cases_forget(cases, one);
        if (one)
            deadline = nf_min(deadline, one->touched_at + KEPT + NF_SECOND);
    }
    return deadline;
}
