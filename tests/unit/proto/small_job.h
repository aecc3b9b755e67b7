/* The ranks of one job on their own trees, with a network and a clock that the test moves. */
#ifndef NF_TESTS_SMALL_JOB_H
#define NF_TESTS_SMALL_JOB_H

#include "plan/trees.h"
#include "proto/rank.h"
#include "test.h"

#define JOB_RANKS_MAX 17
#define JOB_BLOCK 1408
#define JOB_PACKETS_MAX 4096

struct member {
    struct nf_sink sink;
    struct nf_direct_memory memory;
    struct nf_rank *rank;
    struct nf_operation operation;
};

static struct job {
    struct nf_plan plan;
    uint32_t machines[JOB_RANKS_MAX];
    struct member members[JOB_RANKS_MAX];
    nf_time now;
    unsigned notices; /* Of the direct path. */
    uint32_t sent;    /* Packets. */
    uint32_t carried;
    struct flight {
        uint32_t from, to, length;
        struct nf_header header;
        char payload[JOB_BLOCK];
    } flights[JOB_PACKETS_MAX];
} job;

static inline struct nf_route route_between(uint32_t from, uint32_t to)
{
    bool is_local = nf_plan_is_local(&job.plan, from, to);

    return (struct nf_route){.transport = is_local ? NF_TRANSPORT_SHM : NF_TRANSPORT_UDP,
                             .handle = to};
}

static inline void launch(struct nf_sink *sink, const struct nf_send *send)
{
    struct flight *flight = &job.flights[job.sent++ % JOB_PACKETS_MAX];

    assert_true(job.sent - job.carried <= JOB_PACKETS_MAX);
    flight->from = (uint32_t)(NF_CONTAINER(sink, struct member, sink) - job.members);
    flight->to = send->route->handle;
    flight->length = send->length;
    flight->header = *send->header;
    if (send->length > 0)
        memcpy(flight->payload, send->payload, send->length);
}

static inline void count_notice(struct nf_direct_memory *memory)
{
    (void)memory;
    job.notices++;
}

/* Each machine has `per_machine` consecutive ranks. The catalog may be NULL. */
static inline void open_job(uint32_t ranks, uint32_t per_machine, bool is_direct,
                            const struct nf_catalog *catalog)
{
    struct nf_error error;

    memset(&job, 0, offsetof(struct job, flights));
    job.now = NF_SECOND;
    job.plan = (struct nf_plan){1, 1, ranks, ranks, job.machines, JOB_BLOCK, .catalog = catalog};
    for (uint32_t rank = 0; rank < ranks; rank++)
        job.machines[rank] = rank / per_machine;
    assert_true(nf_plan_make_trees(&job.plan, &(struct nf_tree_options){.flows = 1}, &error));
    for (uint32_t lane = 0; lane < job.plan.lane_count; lane++)
        job.plan.lanes[lane].window = job.plan.lanes[lane].credit = job.plan.lanes[lane].pool = 16;

    char *cells = is_direct ? calloc(1, nf_direct_size(&job.plan)) : NULL;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        struct member *member = &job.members[rank];
        struct nf_rank_config config = {&job.plan, rank, &member->sink, 30 * NF_SECOND,
                                        .direct = is_direct ? &member->memory : NULL};

        member->sink.send = launch;
        member->memory = (struct nf_direct_memory){cells, count_notice};
        for (uint32_t lane = 0; lane < job.plan.lane_count; lane++)
            config.uplinks[lane].route = route_between(rank, job.plan.lanes[lane].parents[rank]);
        member->rank = nf_rank_create(&config);
        assert_non_null(member->rank);
    }
}

static inline void close_job(void)
{
    for (uint32_t rank = 0; rank < job.plan.ranks; rank++)
        nf_rank_destroy(job.members[rank].rank);
    free(job.members->memory.cells);
    nf_plan_free(&job.plan);
}

static inline void start_call(uint32_t rank, struct nf_operation operation)
{
    struct member *member = &job.members[rank];

    member->operation = operation;
    nf_operation_lay_out(&member->operation, &job.plan, rank);
    nf_rank_start(member->rank, &member->operation);
    nf_rank_step(member->rank, job.now);
}

/* Returns how many ranks' calls are still running. */
static inline unsigned step_all(void)
{
    unsigned running = 0;

    for (uint32_t rank = 0; rank < job.plan.ranks; rank++) {
        nf_rank_step(job.members[rank].rank, job.now);
        running += job.members[rank].operation.state == NF_RUNNING;
    }
    return running;
}

/* Delivers the packets that are under way, but for those with a bit in `lost`. Returns as
 * step_all() does. */
static inline unsigned cross(uint64_t lost)
{
    for (uint32_t end = job.sent; job.carried != end; job.carried++, lost >>= 1) {
        const struct flight *flight = &job.flights[job.carried % JOB_PACKETS_MAX];
        struct nf_packet packet = {flight->header, flight->payload, flight->length};
        struct nf_route from = route_between(flight->to, flight->from);

        if (!(lost & 1))
            assert_int_not_equal(
                nf_rank_receive(job.members[flight->to].rank, &packet, &from, job.now),
                NF_MALFORMED);
    }
    return step_all();
}

static inline void finish_calls(void)
{
    for (unsigned crossings = 0; cross(0) > 0; crossings++) {
        assert_true(crossings < 10000);
        job.now += 100 * NF_MICROSECOND;
    }
}

static inline const struct nf_counters *counters_of(uint32_t rank)
{
    return nf_rank_counters(job.members[rank].rank);
}

#endif
