/* The data engine moves the packets of some communicators: one set of transports, one lock and one
 * thread. A blocked caller drives it on its own thread, and the engine's thread does so the rest of
 * the time. Its lock covers no TLS or JSON, and is taken after the runtime's. */
#ifndef NF_CLIENT_DATA_ENGINE_H
#define NF_CLIENT_DATA_ENGINE_H

#include "session/session.h"
#include "transport/udp.h"

#include <pthread.h>

struct nf_data_engine;
struct nf_data_job;

struct nf_data_engine_config {
    struct nf_address local;
    struct nf_ports ports;
    struct nf_udp_options udp;
    struct nf_poller *control; /* It is woken when a job has news for its session. */
};

/* ---- The engine. These take its lock themselves. ---- */

struct nf_data_engine *nf_data_engine_create(const struct nf_data_engine_config *config,
                                             struct nf_error *error);

/* It must have no jobs. */
void nf_data_engine_destroy(struct nf_data_engine *engine);

/* A thread that keeps the engine busy gives way to one that waits here. */
void nf_data_engine_lock(struct nf_data_engine *engine);

/* Around fork(), and at exit. */
pthread_mutex_t *nf_data_engine_mutex(struct nf_data_engine *engine);

/* In a forked child: closes its copies of the descriptors. */
void nf_data_engine_disown(struct nf_data_engine *engine);

/* Opens sockets until there are so many, and the doorbell if asked to. Names them in `info`. */
bool nf_data_engine_offer(struct nf_data_engine *engine, uint32_t sockets, bool doorbell,
                          struct nf_peer_info *info, struct nf_error *error);

/* Returns NULL without memory. */
struct nf_data_job *nf_data_engine_add_job(struct nf_data_engine *engine);

/* From now on the job gets the packets with its token, and shared memory that comes with its
 * proof. It borrows the peers. */
bool nf_data_job_activate(struct nf_data_job *job, uint64_t token, uint64_t proof, uint32_t rank,
                          const struct nf_peer_table *peers, struct nf_error *error);

/* Gives an active job its title in the trace, if there is one. */
void nf_data_job_name(const struct nf_data_job *job, const char *name);

/* Takes an accepted data connection, and returns true, if its preface names this job and rank. */
bool nf_data_job_adopt(struct nf_data_job *job, int fd, const struct nf_preface *preface);

/* No other thread may be in a call for the job. NULL is allowed. */
void nf_data_job_remove(struct nf_data_job *job);

/* Whether the job's session is to be stepped. It clears that, and takes no lock. */
bool nf_data_job_take_news(struct nf_data_job *job);

/* As route_block() of struct nf_session_driver. */
uint32_t nf_data_job_route_block(struct nf_data_job *job, const struct nf_address *remote);

/* ---- One job. All but the first need the lock. ---- */

struct nf_datapath *nf_data_job_lock(struct nf_data_job *job);
void nf_data_job_unlock(struct nf_data_job *job);
struct nf_datapath *nf_data_job_datapath(struct nf_data_job *job);

/* Brings the datapath's time up to date. */
void nf_data_job_read_clock(struct nf_data_job *job);

/* After a change to the datapath: lets it send. */
void nf_data_job_refresh(struct nf_data_job *job);

/* As connect_local() of struct nf_session_driver, with shared memory. */
enum nf_readiness nf_data_job_connect_local(struct nf_data_job *job, struct nf_rank_config *config,
                                            struct nf_error *error);

/* Starts an operation. If the job has failed, the operation fails at once. */
void nf_data_job_start(struct nf_data_job *job, struct nf_operation *operation);

/* As netfold_comm_expect(). */
void nf_data_job_expect(struct nf_data_job *job, const char *call, uint64_t bytes);

/* Starts an operation and waits for it, without waking the engine's thread. */
void nf_data_job_run(struct nf_data_job *job, struct nf_operation *operation);

/* Waits until the operation ends, or nf_now() reaches `until`. With 0, it handles what has come. */
void nf_data_job_wait(struct nf_data_job *job, const struct nf_operation *operation, nf_time until);

#endif
