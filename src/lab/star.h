/* The lab's topology: hosts on one switch, which also aggregates. */
#ifndef NF_LAB_STAR_H
#define NF_LAB_STAR_H

#include "base/error.h"

#define NF_STAR_HOSTS_MAX 256

struct nf_star {
    uint32_t hosts;
    uint32_t mtu;
    uint64_t rate;      /* bits a second, each way on each link; 0 leaves links unshaped */
    uint64_t queue;     /* bytes that may wait for a shaped link */
    uint64_t flow_rate; /* the cap on one UDP flow; 0 is none */
    double loss;        /* each way on each link */
    bool gso;           /* links carry whole batches, and lose them whole */
    bool ipv6;
};

/* Reads "star:hosts=8,rate=500Mbit". */
bool nf_star_parse(const char *text, struct nf_star *star, struct nf_error *error);

#endif
