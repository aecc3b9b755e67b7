/* Measures the rates of one rank's paths, by streams of full-size hellos and their echoes. So a
 * stream loads its path alike in both directions, as an edge of a tree does. The streams share one
 * congestion window, as a rank's lanes do. It blocks. */
#ifndef NF_TOOLS_DOCTOR_STREAMS_H
#define NF_TOOLS_DOCTOR_STREAMS_H

#include "proto/congestion.h"
#include "tools/doctor/path_mtu.h"

struct nf_stream {
    const struct nf_probed_path *path;
    uint32_t block;  /* The payload of its hellos. With 0, it never runs. */
    uint32_t window; /* The most hellos in flight. */
    double weight;   /* Its part of the next run. With 0, it sits that out. */

    /* The outcome of the last run. */
    double rate;    /* Of payload, in bits a second. */
    double loss;    /* The share of hellos that drew no echo. */
    bool is_silent; /* Its echoes have ceased. */

    nf_time least_rtt; /* Over all runs. It starts as the path's. */
};

struct nf_streams {
    struct nf_prober prober;
    struct nf_stream *at;
    uint32_t count;
    nf_time long_rtt; /* As in the job's plan. */
    bool batches;     /* Whether hellos and echoes may travel in GSO batches. */

    struct nf_congestion congestion;
    struct nf_counters counters;
    double busy; /* The share of the last run in which this thread was on a processor. */
};

/* Lets each stream take what it can for that long, from a new congestion window. Where ranks share
 * a link, the first to fill its queue gets the most. The rates are those of the second half. */
void nf_streams_explore(struct nf_streams *streams, nf_time duration);

/* The next two give each stream the window that its weight times `rate` needs, as far as congestion
 * allows. So ranks that pass the same rate share links fairly. */

/* The rates are those of the second half. */
void nf_streams_run_for(struct nf_streams *streams, double rate, nf_time duration);

/* Each stream delivers what it would carry at that rate in that time. They stop after a few times
 * as long. The rates are those of the whole run. */
void nf_streams_deliver(struct nf_streams *streams, double rate, nf_time duration);

#endif
