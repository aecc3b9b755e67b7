/* The edges between the ranks of one machine: a ring in shared memory for each way. */
#ifndef NF_CLIENT_MACHINE_H
#define NF_CLIENT_MACHINE_H

#include "client/card.h"
#include "proto/rank.h"
#include "transport/transport.h"

#define NF_BELL_SLOT NF_SOCKET_SLOTS /* in the transport's poller */

struct nf_machine {
    struct nf_sink sink; /* takes the packets for this machine, and passes on the others */
    struct nf_sink *network;
    int bell; /* -1 in a rank that shares no memory */
    struct nf_doorbell_name bell_name;
    int parcel; /* the next plan's memory, once it has come by the bell; or -1 */
    uint16_t parcel_epoch;
    char *memory; /* NULL until it is mapped */
    size_t size;
    struct nf_doorstep *doorstep;
    struct nf_way *ways;
    uint32_t way_count;
};

/* The bytes that the ranks of `rank`'s machine share. 0 if it is alone. */
size_t nf_machine_size(const struct nf_plan *plan, uint32_t rank);

/* Maps that memory in place of the last plan's, and points the uplinks that stay on the machine at
 * it. From then on the core must send through the machine's sink. */
bool nf_machine_map(struct nf_machine *machine, int fd, const struct nf_card *cards,
                    struct nf_rank_config *core, struct nf_error *error);

/* When the bell has rung: hands over what has come. Memory comes with the token plus the epoch. */
void nf_machine_read(struct nf_machine *machine, uint64_t token, struct nf_receiver *receiver);

/* Wakes the ranks that have been sent something. */
void nf_machine_flush(struct nf_machine *machine);

/* In a forked child, which does not get the mapping. */
void nf_machine_disown(struct nf_machine *machine);

void nf_machine_close(struct nf_machine *machine);

#endif
