/* The ranks of a job measure its paths together, and predict the rate of a large allreduce.
 *
 * They send hellos under the job's token and key to the job's own ports, where its ranks and
 * aggregators echo them. Nothing is folded. The model is that an allreduce runs at the least of
 * rate / share over the plan's edges. Edges share links that nobody has described, so their rates
 * are measured all at once, while each carries its share. */
#ifndef NF_TOOLS_DOCTOR_PATH_SURVEY_H
#define NF_TOOLS_DOCTOR_PATH_SURVEY_H

#include "tools/doctor/checks.h"
#include "tools/doctor/edges.h"

/* All of a rank's edges of one way that lead to one peer. Rates are of payload, in bits a second.
 */
struct nf_surveyed_path {
    uint32_t from;
    uint32_t to; /* A participant of the plan. */
    enum nf_way way;
    uint32_t mtu;       /* What gets through, or 0 over TCP. */
    uint32_t route_mtu; /* What the route claims, if that is more. Otherwise 0. */
    bool over_tcp;
    bool is_dead;
    nf_time rtt;
    /* In the ring, while its two hosts have no other traffic. Otherwise, while all paths of its way
     * take what they can. */
    double rate;
    double loss;
    double share;  /* The part of the vector that it carries at the predicted rate. */
    double allows; /* Its rate over that share, if it has one. */
};

struct nf_path_survey {
    uint32_t ranks;
    uint32_t hosts;
    const uint32_t *host_of; /* Each rank's. */
    uint32_t aggregator_count;
    const struct nf_aggregator_info *aggregators;
    const char *unaided; /* Why ranks fold, where they do. */
    bool is_isolated;
    bool was_cpu_bound; /* Some rank's thread could not have sent faster. */

    double rate;                            /* The prediction, or 0 if there is none. */
    double ring_rate;                       /* The same for a ring. */
    NF_LIST(struct nf_surveyed_path) paths; /* Only rank 0 has them. */
};

/* Every rank calls it. Each rate test takes about `duration`. After a failure, the communicator has
 * the error. */
bool nf_path_survey_take(struct nf_path_survey *survey, struct nf_doctor *doctor,
                         netfold_comm *comm, nf_time duration);

#endif
