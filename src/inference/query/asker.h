/* A client's side of a query. It owns every timer, does no I/O and reads no clock. */
#ifndef NF_INFERENCE_QUERY_ASKER_H
#define NF_INFERENCE_QUERY_ASKER_H

#include "inference/query/parcel.h"
#include "proto/rtt.h"

/* The caller sets the first five fields, and zeroes the rest. */
struct nf_asker {
    struct nf_post post;
    char name[NF_MODEL_NAME_SIZE];
    uint64_t id; /* random at first */
    nf_time timeout;
    struct nf_parcel query; /* before each start */

    struct nf_parcel answer; /* the query has ended once this is whole */
    uint8_t hops;
    struct nf_error excuse; /* the last reason for a wait */
    bool heard;             /* since the start */
    uint64_t resent;        /* pieces, of all queries */

    struct nf_rtt rtt;
    uint32_t serial;
    uint32_t turn;
    uint32_t burst_turn; /* in which pieces last left */
    uint32_t sent;       /* the pieces before this have left once */
    uint32_t delivered;  /* the most that the server has held */
    uint32_t asked;      /* the first piece of the answer's current burst */
    unsigned silences;
    bool timed; /* the next reply tells the round trip */
    nf_time spoke_at;
    nf_time progress_at;
};

void nf_asker_start(struct nf_asker *asker, nf_time now);
void nf_asker_receive(struct nf_asker *asker, const struct nf_datagram *datagram, nf_time now);

/* Call it at the deadline. False once nothing has advanced for the timeout. */
bool nf_asker_tick(struct nf_asker *asker, nf_time now);
nf_time nf_asker_deadline(const struct nf_asker *asker);

#endif
