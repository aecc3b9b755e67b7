/* What the doctor works out from measured rates, without any I/O. */
#ifndef NF_TOOLS_DOCTOR_MODEL_H
#define NF_TOOLS_DOCTOR_MODEL_H

#include "tools/doctor/path_survey.h"

/* Turns the rates of the aggregators' lanes into their shares, as calibration would. Returns false
 * if none has a rate. */
bool nf_model_balance(double *lanes, uint32_t count);

/* Takes the rates of the aggregators' trees alone, and of the ranks' alone. Returns the rate at
 * which both together would fill the hosts' links, or 0 if a job would not try that. */
double nf_model_mix(double aggregators, double ranks, uint32_t hosts);

struct nf_host_link {
    uint32_t rank; /* The host's first. */
    double rate;   /* The most that it was seen to carry, or 0. */
    double copies; /* Of the vector, each way, at the predicted rate. */
    bool is_slow;  /* It is far below the median. */
};

enum nf_bottleneck {
    NF_BOTTLENECK_UNKNOWN,
    NF_BOTTLENECK_HOST,   /* One host's link is slow, and full. */
    NF_BOTTLENECK_HOSTS,  /* The hosts' links are alike, and full. */
    NF_BOTTLENECK_SHARED, /* They have room: an aggregator, or a link between switches, has not. */
};

struct nf_analysis {
    struct nf_host_link *links; /* Each host's. */
    double median_link;
    enum nf_bottleneck bottleneck;
    const struct nf_host_link *fullest;
    const struct nf_surveyed_path *slowest; /* For its share. It may be NULL. */
};

struct nf_analysis nf_model_analyse(const struct nf_path_survey *survey, struct nf_arena *arena);

/* Sorts the values, of which there must be some. */
double nf_median(double *values, uint32_t count);

#endif
