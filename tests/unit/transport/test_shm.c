/* The table of transports, and many jobs on one shared-memory transport. Each set of transports
 * stands for a process. One thread steps them all, so nothing waits. */
#include "base/clock.h"
#include "test.h"
#include "transport/transports.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 4 /* The last is alone on its machine. */
#define LOCALS 3
#define BLOCK 1024
#define WINDOW 1024
#define RING_CAPACITY (WINDOW / 2)
#define MANY_JOBS 600 /* More than a doorbell holds, even where systemd has raised its limit. */

struct process {
    struct nf_transports set;
    struct nf_receiver receiver;
    struct nf_header last;
    struct nf_route from;
    uint32_t received;
    struct nf_doorbell_name doorbell;
};

/* A star with rank 0 at its root. */
struct job {
    struct nf_plan plan;
    struct nf_shm_job *of[RANKS];
    struct nf_route uplinks[RANKS];
};

static struct process processes[RANKS];
static struct nf_error error;

static enum nf_verdict collect(struct nf_receiver *receiver, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    struct process *process = NF_CONTAINER(receiver, struct process, receiver);

    assert_int_equal(packet->length, sizeof packet->header.token);
    assert_memory_equal(packet->payload, &packet->header.token, packet->length);
    process->received++;
    process->last = packet->header;
    process->from = *from;
    return NF_ACCEPTED;
}

static int open_processes(void **state)
{
    (void)state;
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        struct process *process = &processes[rank];

        *process = (struct process){.receiver.receive = collect};
        assert_true(nf_transports_open(&process->set, &error));
        if (rank < LOCALS)
            assert_true(nf_shm_open_doorbell(process->set.shm, &process->doorbell, &error));
    }
    return 0;
}

static int close_processes(void **state)
{
    (void)state;
    for (uint32_t rank = 0; rank < RANKS; rank++)
        nf_transports_close(&processes[rank].set);
    return 0;
}

static bool flush(uint32_t rank)
{
    return nf_transports_flush(&processes[rank].set);
}

/* Returns the number of packets that the rank receives before it would sleep. */
static uint32_t drain(uint32_t rank)
{
    struct process *process = &processes[rank];
    uint32_t before = process->received;

    for (uint64_t ready; (ready = nf_poller_wait(&process->set.poller, 0)); flush(rank))
        nf_transports_poll(&process->set, ready, &process->receiver);
    return process->received - before;
}

static void queue(uint32_t rank, const struct job *job, const struct nf_route *route)
{
    struct nf_sink *sink = &processes[rank].set.sink;
    struct nf_header header = {job->plan.token, .version = NF_PROTOCOL_VERSION};

    sink->send(sink, &(struct nf_send){route, &header, &job->plan.token, sizeof job->plan.token});
}

static void send_up(uint32_t rank, const struct job *job)
{
    queue(rank, job, &job->uplinks[rank]);
    assert_true(flush(rank));
}

static void attach(struct job *job, uint64_t token)
{
    static const uint32_t machines[RANKS] = {0, 0, 0, 1};
    static uint32_t parents[RANKS] = {NF_ROOT, 0, 0, 0};

    job->plan = (struct nf_plan){token, 1, RANKS, RANKS, machines, BLOCK, .lane_count = 1};
    job->plan.lanes[0] = (struct nf_plan_lane){parents, .window = WINDOW};
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        job->of[rank] = nf_shm_attach(processes[rank].set.shm, token, ~token, &error);
        assert_non_null(job->of[rank]);
    }
}

static enum nf_shm_status prepare(struct job *job, uint32_t rank)
{
    struct nf_doorbell_names doorbells = {&processes->doorbell, sizeof *processes};

    return nf_shm_prepare(job->of[rank], &job->plan, rank, doorbells, &error);
}

static void activate(struct job *job, uint32_t rank)
{
    struct nf_rank_config config = {&job->plan, rank};

    nf_shm_activate(job->of[rank], &config);
    job->uplinks[rank] = config.uplinks[0].route;
    flush(rank);
}

static void prepare_all(struct job *job)
{
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        drain(rank);
        assert_int_equal(prepare(job, rank), NF_SHM_READY);
    }
}

static void start(struct job *job, uint64_t token)
{
    attach(job, token);
    prepare_all(job);
    for (uint32_t rank = 0; rank < RANKS; rank++)
        activate(job, rank);
}

static unsigned count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    unsigned count = 0;

    assert_non_null(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static unsigned count_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    unsigned count = 0;

    assert_non_null(maps);
    while (fgets(line, sizeof line, maps))
        count += strstr(line, "memfd:netfold") != NULL;
    fclose(maps);
    return count;
}

/* ---- The table ---- */

TEST(one_sink_sends_each_packet_by_the_transport_of_its_route)
{
    struct nf_transports *set = &processes[0].set;
    struct nf_address address;
    struct job job;

    start(&job, 7);
    assert_true(nf_address_parse("127.0.0.1", &address));
    for (uint32_t rank = 0; rank < RANKS; rank += LOCALS)
        assert_non_null(nf_udp_add_socket(processes[rank].set.udp, NF_UDP, address,
                                          (struct nf_ports){0},
                                          (struct nf_udp_options){NF_BUFFER_MIN}, &error));
    address.port = processes[3].set.udp->sockets[0].port;
    struct nf_route near = nf_transports_route(set, &(struct nf_neighbour){7, 0, 2, address});
    struct nf_route far = nf_transports_route(set, &(struct nf_neighbour){7, 0, 3, address});
    assert_int_equal(near.transport, NF_TRANSPORT_SHM);
    assert_int_equal(far.transport, NF_TRANSPORT_UDP);
    assert_int_equal(job.uplinks[3].transport, NF_TRANSPORT_UDP);

    queue(0, &job, &near);
    queue(0, &job, &far);
    assert_true(flush(0));
    assert_int_equal(drain(1), 0);
    assert_int_equal(drain(2), 1);
    assert_memory_equal(&processes[2].from, &job.uplinks[2], sizeof near);
    nf_poller_wait(&processes[3].set.poller, nf_now() + 30 * NF_SECOND);
    assert_int_equal(drain(3), 1);
    assert_int_equal(processes[3].from.transport, NF_TRANSPORT_UDP);
}

TEST(a_ring_carries_its_stated_capacity_and_drops_the_rest)
{
    struct job job;

    start(&job, 7);
    struct nf_capacity capacity =
        nf_transports_capacity(&processes[1].set, &job.uplinks[1], NF_BLOCK_MAX);
    assert_int_equal(capacity.block, BLOCK);
    assert_int_equal(capacity.packets, RING_CAPACITY);
    assert_false(capacity.lossless);
    for (uint32_t i = 0; i < RING_CAPACITY + 5; i++)
        send_up(1, &job);
    assert_int_equal(drain(0), RING_CAPACITY);
}

/* ---- Many jobs ---- */

/* The tokens share a bucket. */
TEST(jobs_are_kept_apart_and_leave_one_by_one)
{
    struct job jobs[3];

    for (uint64_t i = 0; i < NF_LENGTH(jobs); i++)
        start(&jobs[i], (i + 1) << 32);
    assert_null(nf_shm_attach(processes[0].set.shm, jobs[1].plan.token, 0, &error));

    /* Only the job that the doorbell names is read. */
    queue(2, &jobs[0], &jobs[0].uplinks[2]);
    send_up(1, &jobs[1]);
    assert_int_equal(drain(0), 1);
    assert_int_equal(processes[0].last.token, jobs[1].plan.token);

    /* A job leaves with a wake-up on its way to it, and with another that it has yet to send. */
    struct nf_route down = processes[0].from;
    send_up(1, &jobs[1]);
    queue(0, &jobs[1], &down);
    nf_shm_detach(jobs[1].of[0]);
    queue(0, &jobs[1], &down);
    assert_true(flush(0));
    assert_int_equal(drain(0), 0);
    assert_int_equal(nf_transports_capacity(&processes[0].set, &down, BLOCK).block, 0);

    assert_true(flush(2));
    send_up(1, &jobs[2]);
    assert_int_equal(drain(0), 2);
}

TEST(hundreds_of_jobs_hold_no_descriptor_and_lose_no_wake_up)
{
    static struct job jobs[MANY_JOBS];
    unsigned descriptors = count_descriptors();
    uint32_t received = 0;

    for (uint64_t i = 0; i < MANY_JOBS; i++)
        start(&jobs[i], nf_mix(i + 1));
    assert_int_equal(count_descriptors(), descriptors);
    assert_int_equal(count_mappings(), LOCALS * MANY_JOBS);

    for (uint32_t i = 0; i < MANY_JOBS; i++)
        queue(1, &jobs[i], &jobs[i].uplinks[1]);
    for (uint32_t i = 0; i < MANY_JOBS && !flush(1); i++)
        received += drain(0);
    assert_int_equal(received + drain(0), MANY_JOBS);

    for (uint32_t i = 0; i < MANY_JOBS * RANKS; i++)
        nf_shm_detach(jobs[i / RANKS].of[i % RANKS]);
    assert_int_equal(count_mappings(), 0);
}

/* ---- Setting up a segment ---- */

TEST(a_rank_is_pending_until_its_segment_arrives)
{
    struct nf_shm *shm = processes[1].set.shm;
    struct job job;

    attach(&job, 7);
    assert_int_equal(prepare(&job, 3), NF_SHM_READY);
    assert_int_equal(prepare(&job, 1), NF_SHM_PENDING);
    assert_contains(error.message, "rank 1 never got its shared memory");
    assert_int_equal(prepare(&job, 0), NF_SHM_READY);
    assert_int_equal(nf_shm_next_arrival(shm), 0);
    drain(1);
    assert_int_equal(nf_shm_next_arrival(shm), 7);
    assert_int_equal(nf_shm_next_arrival(shm), 0);
    assert_int_equal(prepare(&job, 1), NF_SHM_READY);
    assert_int_equal(prepare(&job, 1), NF_SHM_READY);
}

TEST(a_token_from_a_captured_packet_brings_no_segment)
{
    struct nf_doorbell_name name;
    struct job job;
    int stranger = nf_doorbell_open(&name, &error);

    attach(&job, 7);
    assert_int_equal(nf_doorbell_send(stranger, &processes[1].doorbell,
                                      &(struct nf_doorbell_message){7, stranger, job.plan.epoch}),
                     0);
    close(stranger);
    drain(1);
    assert_int_equal(nf_shm_next_arrival(processes[1].set.shm), 0);
    assert_int_equal(prepare(&job, 1), NF_SHM_PENDING);
}

TEST(the_owner_is_pending_while_a_doorbell_is_full)
{
    struct nf_doorbell_name name;
    int sender = -1;
    struct job job;

    /* One sender may run out of its own buffer first, so go on until a fresh one is refused. */
    for (unsigned sent = 1; sent > 0; nf_close(&sender)) {
        sender = nf_doorbell_open(&name, &error);
        for (sent = 0; nf_doorbell_send(sender, &processes[2].doorbell,
                                        &(struct nf_doorbell_message){.fd = -1}) == 0;)
            sent++;
    }
    attach(&job, 7);
    assert_int_equal(prepare(&job, 0), NF_SHM_PENDING);
    assert_contains(error.message, "rank 0 cannot share memory with rank 2");
    drain(1);
    assert_int_equal(prepare(&job, 1), NF_SHM_READY);

    unsigned descriptors = count_descriptors();
    drain(2);
    prepare_all(&job);
    assert_int_equal(count_descriptors(), descriptors - 1); /* Rank 1 was not sent a second. */
}

TEST(the_old_plan_runs_until_the_switch_and_early_packets_wait_for_it)
{
    struct job job;

    start(&job, 7);
    assert_int_equal(prepare(&job, 0), NF_SHM_FAILED);
    job.plan.epoch = 3; /* This plan is abandoned. */
    assert_int_equal(prepare(&job, 0), NF_SHM_READY);
    drain(1);
    job.plan.epoch = 5;
    job.plan.block = BLOCK / 2;
    assert_int_equal(prepare(&job, 1), NF_SHM_PENDING);
    prepare_all(&job);
    send_up(1, &job);
    assert_int_equal(drain(0), 1);

    activate(&job, 1);
    send_up(1, &job);
    assert_int_equal(drain(0), 0);
    activate(&job, 0);
    assert_int_equal(drain(0), 1);
    activate(&job, 2);
    assert_int_equal(count_mappings(), LOCALS);
}

TEST(a_rank_that_is_gone_or_has_another_plan_fails_the_set_up)
{
    struct job job;

    attach(&job, 7);
    nf_transports_close(&processes[2].set);
    unsigned descriptors = count_descriptors();
    assert_int_equal(prepare(&job, 0), NF_SHM_FAILED);
    assert_int_equal(error.status, NETFOLD_ERR_PEER);

    drain(1);
    job.plan.block = 2 * BLOCK;
    assert_int_equal(prepare(&job, 1), NF_SHM_FAILED);
    assert_contains(error.message, "its plan needs");
    assert_int_equal(count_descriptors(), descriptors);
    assert_int_equal(count_mappings(), 0);
}

TEST(running_out_of_descriptors_is_reported_at_once)
{
    struct rlimit usual;
    struct job job;

    attach(&job, 7);
    assert_int_equal(prepare(&job, 0), NF_SHM_READY);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max}), 0);
    drain(1);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(prepare(&job, 1), NF_SHM_FAILED);
    assert_contains(error.message, "ulimit -n");
}

TEST(a_forked_child_disowns_the_set_and_the_parent_goes_on)
{
    unsigned descriptors = count_descriptors();
    struct job job;
    int status = 0;

    start(&job, 7);
    pid_t child = fork();
    if (child == 0) {
        for (uint32_t rank = 0; rank < RANKS; rank++)
            nf_transports_disown(&processes[rank].set);
        /* Each poller has two descriptors. */
        _exit(count_descriptors() != descriptors - 2 * RANKS - LOCALS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    send_up(1, &job);
    assert_int_equal(drain(0), 1);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, open_processes, close_processes)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(one_sink_sends_each_packet_by_the_transport_of_its_route),
        CASE(a_ring_carries_its_stated_capacity_and_drops_the_rest),
        CASE(jobs_are_kept_apart_and_leave_one_by_one),
        CASE(hundreds_of_jobs_hold_no_descriptor_and_lose_no_wake_up),
        CASE(a_rank_is_pending_until_its_segment_arrives),
        CASE(a_token_from_a_captured_packet_brings_no_segment),
        CASE(the_owner_is_pending_while_a_doorbell_is_full),
        CASE(the_old_plan_runs_until_the_switch_and_early_packets_wait_for_it),
        CASE(a_rank_that_is_gone_or_has_another_plan_fails_the_set_up),
        CASE(running_out_of_descriptors_is_reported_at_once),
        CASE(a_forked_child_disowns_the_set_and_the_parent_goes_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
