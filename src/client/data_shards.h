/* A job's further data threads. Each is a data engine of its own, whose only job is one shard, and
 * which borrows some of the first engine's UDP sockets. The first engine has no other job
 * meanwhile.
 *
 * These take the engines' locks themselves, and need the runtime's. */
#ifndef NF_CLIENT_DATA_SHARDS_H
#define NF_CLIENT_DATA_SHARDS_H

#include "client/data_engine.h"

/* Adds a shard to a job that has been activated, and has no plan yet. */
bool nf_data_job_add_shard(struct nf_data_job *job, bool shares_memory, struct nf_error *error);

/* Ends all but `count` shards. If the job has a plan, it must be removed next. */
void nf_data_job_keep_shards(struct nf_data_job *job, uint32_t count);

/* Gives socket i to the shard i mod their number, and closes those from `ports` on. */
bool nf_data_job_deal_sockets(struct nf_data_job *job, uint32_t ports, struct nf_error *error);

/* Returns the job of a shard, or NULL if there is no such shard. */
struct nf_data_job *nf_data_job_shard(struct nf_data_job *job, uint32_t index);

/* Returns the engine of the next shard of the engine's job, or NULL. */
struct nf_data_engine *nf_data_engine_next_shard(const struct nf_data_engine *engine);

#endif
