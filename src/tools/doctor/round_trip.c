#include "tools/doctor/round_trip.h"

#include "base/units.h"
#include "plan/limits.h"

#define SLOW_RATE 100e6 /* In bits a second. */

/* Returns the bits that each rank of a job with one lane may have in flight. */
static double bits_in_flight(const struct nf_path_findings *path, const struct nf_opened *offer)
{
    struct nf_plan plan = {.long_rtt = path->rtt};
    uint64_t memory = nf_plan_stretch_memory(&plan, offer->memory, offer->loan);
    struct nf_node_config node = {.children = 2, .window = NF_WINDOW_MAX, .block = path->block};

    while (node.window > 1 && nf_node_memory(&node) > memory)
        node.window /= 2;
    return (double)node.window * path->block * NF_EIGHTHS_IN_FLIGHT;
}

void nf_doctor_judge_round_trip(struct nf_doctor *doctor, const char *name,
                                const struct nf_path_findings *path, const struct nf_opened *offer)
{
    if (path->rtt < NF_LONG_RTT)
        return;
    double rate = bits_in_flight(path, offer) / nf_seconds(path->rtt);
    bool is_slow = rate < SLOW_RATE;

    nf_doctor_report(doctor, "delay", is_slow ? NF_SEVERITY_WARNING : NF_SEVERITY_OK,
                     "a round trip to %s takes %s, at which its memory allows a job %s%s", name,
                     nf_show_time(nf_seconds(path->rtt)).text, nf_show_rate(rate).text,
                     is_slow ? "\nif the links are faster, raise its --job-memory" : "");
}
