/* The shared-memory transport, for the edges between the ranks of one machine.
 *
 * It serves many jobs with one doorbell socket. Each plan of a job has a segment of memory, which
 * the machine's lowest rank makes and passes to the others. A job holds no descriptor once its
 * segment is mapped, and costs nothing while it is idle. A full ring drops packets, so this
 * transport is not lossless. */
#ifndef NF_TRANSPORT_SHM_H
#define NF_TRANSPORT_SHM_H

#include "proto/rank.h"
#include "transport/doorbell.h"
#include "transport/transport.h"

struct nf_shm;
struct nf_shm_job;

extern const struct nf_transport_ops nf_shm_ops;

/* Opens the doorbell unless it is open already, and gives its name. */
bool nf_shm_open_doorbell(struct nf_shm *shm, struct nf_doorbell_name *name,
                          struct nf_error *error);

/* Opens the doorbell of a rank's further shard, given the name of its first. */
bool nf_shm_open_shard_doorbell(struct nf_shm *shm, struct nf_doorbell_name first, uint32_t shard,
                                struct nf_error *error);

/* Attach a job before any of its ranks prepares a plan: a segment for an unknown token is dropped.
 * So is one without the `proof`, which only the job's ranks know. The token is not 0. Returns NULL
 * without memory, or if the token is in use. */
struct nf_shm_job *nf_shm_attach(struct nf_shm *shm, uint64_t token, uint64_t proof,
                                 struct nf_error *error);

/* Unmaps the job's segments and frees it. Flush first, or its last packets may wake nobody. Later
 * packets on its routes are dropped. NULL is allowed. */
void nf_shm_detach(struct nf_shm_job *job);

/* The doorbell of each rank of a job: that of rank r lies r * `stride` bytes after `first`. */
struct nf_doorbell_names {
    const struct nf_doorbell_name *first;
    size_t stride;
    uint32_t shard; /* Each shard of a rank shares memory with the same shard of the others. */
};

enum nf_shm_status {
    NF_SHM_READY,
    NF_SHM_PENDING,
    NF_SHM_FAILED,
};

/* Works towards having the segment of `plan` mapped, and never waits. The active segment is not
 * disturbed. A rank that is alone on its machine is ready at once, and needs no doorbell.
 *
 * On NF_SHM_PENDING, `error` says what is awaited, for a caller that gives up. Call again with the
 * same plan when nf_shm_next_arrival() names the job, or after NF_TRANSPORT_RETRY. The epoch
 * identifies the plan: it differs from the active plan's, and a call with yet another abandons the
 * plan that was being prepared. */
enum nf_shm_status nf_shm_prepare(struct nf_shm_job *job, const struct nf_plan *plan, uint32_t rank,
                                  struct nf_doorbell_names doorbells, struct nf_error *error);

/* Returns the token of a job whose segment has arrived in a poll, once for each. 0 means none. */
uint64_t nf_shm_next_arrival(struct nf_shm *shm);

/* After NF_SHM_READY for `config->plan`: replaces the active segment, which ends the job's earlier
 * routes, and sets `config->direct` and those of `config->uplinks` that stay on the machine. Flush
 * afterwards. */
void nf_shm_activate(struct nf_shm_job *job, struct nf_rank_config *config);

/* While a job is polled, nobody rings its doorbell, and its owner must look at its rings and cells
 * by itself. That includes one look after the polling ends. */
void nf_shm_set_polled(struct nf_shm_job *job, bool is_polled);
bool nf_shm_has_packets(const struct nf_shm_job *job);

/* As nf_transports_poll(), for one job's rings. */
void nf_shm_read(struct nf_shm_job *job, struct nf_receiver *receiver);

#endif
