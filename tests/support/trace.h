/* Steps a simulated job, and compares the control messages that it sends with a trace.
 *
 * A line such as "r0 > a1 install" is one message. Ranks are r0, r1 and so on by their first
 * numbers, aggregators a0, a1, and the controller is c. Periodic messages are left out. Some
 * messages have details after their name, of which a line need only give the first. */
#ifndef NF_TESTS_TRACE_H
#define NF_TESTS_TRACE_H

#include "tools/sim/rank.h"
#include "tools/sim/sim.h"

struct trace_line {
    char text[320];
    struct nf_channel *channel; /* The sender's end. */
};

struct trace {
    struct nf_scenario scenario;
    struct nf_sim sim;
    struct nf_arena arena;
    NF_LIST(struct trace_line) lines;
    uint32_t read;
    struct nf_channel *channel; /* Of the last line that has matched. */
};

/* A job on a clean network with a timeout of 30 s. It runs sums for about a second. */
struct nf_scenario small_job(uint32_t ranks, uint32_t aggregators);

/* Returns the one trace, which replaces any earlier one. */
struct trace *start(struct nf_scenario scenario);

/* These are the next messages between the pairs of hosts that they name, and in this order. It
 * returns once the last has been sent, and before that arrives. */
#define expect(trace, ...) expect_lines(trace, (const char *const[]){__VA_ARGS__, NULL})
void expect_lines(struct trace *trace, const char *const *lines);

/* Runs until this message is sent, whatever comes before it. */
void skip_to(struct trace *trace, const char *line);

/* Both pass over the messages that are sent meanwhile. The first runs until an operation is
 * under way. */
void run_into_operation(struct trace *trace);
void run_for(struct trace *trace, nf_time duration);

/* Runs the job to its end, which must keep all of the simulator's rules. */
const struct nf_sim_report *finish(struct trace *trace);

struct nf_sim_host *host(struct trace *trace, const char *name);

/* The seconds since the first process could start. */
double elapsed(const struct trace *trace);

#endif
