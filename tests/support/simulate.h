/* For the tests that run whole simulations. */
#ifndef NF_TESTS_SUPPORT_SIMULATE_H
#define NF_TESTS_SUPPORT_SIMULATE_H

#include "test.h"
#include "tools/sim/sim.h"

#include <inttypes.h>

/* Fails the test if the simulation breaks one of its rules. */
static inline struct nf_sim_report simulate(const struct nf_scenario *scenario)
{
    struct nf_sim_report report;
    struct nf_error error;

    if (!nf_sim_run(scenario, &report, &error))
        fail_msg("seed %" PRIu64 ": %s", scenario->seed, error.message);
    return report;
}

#endif
