/* A communicator's insides, shared by the files of this folder. */
#ifndef NF_CLIENT_COMM_H
#define NF_CLIENT_COMM_H

#include "client/card.h"
#include "client/control.h"
#include "client/epoch.h"
#include "client/settings.h"
#include "proto/rank.h"
#include "proto/sparse.h"
#include "transport/transports.h"

#include <pthread.h>

struct nf_edges;
struct nf_leader;

struct netfold_request {
    struct nf_operation operation;
    struct nf_sparse sparse; /* zero, but in a sparse allreduce */
    netfold_comm *comm;
    netfold_request *previous; /* among the requests that the program holds */
    netfold_request *next;
};

struct netfold_comm {
    /* Fixed once the job has formed. */
    uint32_t rank;
    uint32_t size;
    struct nf_settings settings;
    struct nf_card *cards;
    uint32_t *machines; /* of each rank */
    uint32_t machine_count;
    struct nf_address landmark;     /* a peer whose route picks this rank's address; else port 0 */
    struct nf_address_text address; /* this rank's */
    struct nf_plan blank;           /* what all the job's plans share: it has no trees */
    char name[NF_JOB_LABEL_MAX + 1];

    /* Only while joining. */
    struct nf_meeting *meeting; /* if this rank is the meeting point */
    nf_time meeting_deadline;

    /* The lock guards all that follows. It is released only to wait. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct nf_hub *hub;
    struct nf_control control;
    struct nf_transports transport;
    struct nf_shm_job *shm_job; /* NULL before the first draft */
    struct nf_receiver receiver;
    struct nf_leader *leader; /* NULL in other ranks */
    struct nf_epoch running;
    struct nf_epoch draft;  /* that is to follow it */
    struct nf_edges *edges; /* while the draft is being tested */
    nf_time rtt;            /* the longest that a test has seen, for edges that get none */
    struct nf_rank *core;
    uint64_t finish_round; /* to answer once `finish_at` operations have ended; or 0 */
    uint64_t finish_at;
    uint64_t reported; /* silent lanes that the leader has been told of */
    netfold_request *requests;
    uint64_t next_shape;     /* from netfold_comm_set_shape(), for the next operation; or 0 */
    uint64_t started;        /* operations */
    uint64_t started_at_nap; /* as the progress thread last saw it */

    struct nf_poller poller; /* the progress thread's: the hub, and the data if no caller has it */
    pthread_t thread;
    bool stopping;
    bool confirmed; /* that it has a leaver's last result */
    bool failed_on_waking;
    bool running_free;     /* the first plan has started */
    bool driven;           /* a blocked caller drives the data sockets */
    nf_time core_deadline; /* as the last step left it */
    nf_time control_deadline;
    nf_time sleeps_until; /* the progress thread */
    nf_time now;          /* see nf_comm_now() */
    nf_time suspended;    /* how far that lags behind nf_now() */
    nf_time woke_at;      /* from a suspension longer than the timeout; or 0 */
    nf_time give_up_at;   /* after a failure: when running operations fail too */

    /* In the process's list of communicators, which has its own lock. */
    netfold_comm *next;
    bool inherited; /* through fork() */
};

/* The time, less any long stretch in which this process did not run. A job that is suspended as a
 * whole must not take its ranks for dead when it resumes. */
nf_time nf_comm_now(netfold_comm *comm);

/* Makes the lock, the pollers and the transport. Free the communicator even if this fails. */
bool nf_comm_init(netfold_comm *comm, struct nf_error *error);
void nf_comm_free(netfold_comm *comm);

/* Only its shared memory, UDP sockets and pollers. */
void nf_comm_close_data(netfold_comm *comm);

/* For a request that is in no list. NULL is allowed. */
void nf_comm_free_request(netfold_request *request);

#endif
