/* Gives the ranks of one machine the segment of a job's next plan. The lowest of them makes a memfd
 * and passes it to the others through their doorbells. Nothing here waits. */
#ifndef NF_TRANSPORT_SHM_SETUP_H
#define NF_TRANSPORT_SHM_SETUP_H

#include "transport/shm_segment.h"

struct nf_shm_setup {
    struct nf_shm_segment *segment;      /* NULL until it is mapped. */
    int memfd;                           /* Held while some rank has yet to be sent it, or -1. */
    uint32_t next_rank;                  /* All lower ranks of the machine have been sent it. */
    struct nf_doorbell_message received; /* The last memfd that arrived, until it is mapped. */
    uint64_t proof;                      /* A memfd travels with this. */
};

#define NF_SHM_SETUP_EMPTY ((struct nf_shm_setup){.memfd = -1, .received.fd = -1})

/* Does the work of nf_shm_prepare(). `doorbell` is this process's own. */
enum nf_shm_status nf_shm_setup_advance(struct nf_shm_setup *setup, int doorbell,
                                        const struct nf_plan *plan, uint32_t rank,
                                        struct nf_doorbell_names doorbells, struct nf_error *error);

/* Takes over the descriptor of a message. */
void nf_shm_setup_receive(struct nf_shm_setup *setup, const struct nf_doorbell_message *message);

void nf_shm_setup_close(struct nf_shm_setup *setup, bool forked);

#endif
