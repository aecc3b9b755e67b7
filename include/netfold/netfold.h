/* netfold: allreduce, folded inside the network.
 *
 * Every call that can fail returns a status and leaves a message for netfold_last_error().
 * No call exits, aborts, or waits for a dead peer. Calls are thread-safe, but all ranks must
 * start the operations of one communicator in the same order.
 */
#ifndef NETFOLD_NETFOLD_H
#define NETFOLD_NETFOLD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct netfold_comm netfold_comm;
typedef struct netfold_request netfold_request;

typedef enum netfold_status {
    NETFOLD_OK = 0,
    NETFOLD_ERR_INVALID = 1,  /* a bad argument, variable or file */
    NETFOLD_ERR_SYSTEM = 2,   /* out of memory, descriptors or ports */
    NETFOLD_ERR_NETWORK = 3,  /* a peer cannot be reached */
    NETFOLD_ERR_KEY = 4,      /* a peer holds another key */
    NETFOLD_ERR_VERSION = 5,  /* a peer speaks another protocol version */
    NETFOLD_ERR_MISMATCH = 6, /* the ranks disagree */
    NETFOLD_ERR_PEER = 7      /* a peer died, left or never came */
} netfold_status;

typedef enum netfold_type {
    NETFOLD_INT8 = 0,
    NETFOLD_UINT8 = 1,
    NETFOLD_INT16 = 2,
    NETFOLD_UINT16 = 3,
    NETFOLD_INT32 = 4,
    NETFOLD_UINT32 = 5,
    NETFOLD_INT64 = 6,
    NETFOLD_UINT64 = 7,
    NETFOLD_FLOAT16 = 8,
    NETFOLD_BFLOAT16 = 9,
    NETFOLD_FLOAT32 = 10,
    NETFOLD_FLOAT64 = 11
} netfold_type;

typedef enum netfold_op {
    NETFOLD_SUM = 0, /* integers wrap */
    NETFOLD_PROD = 1,
    NETFOLD_AVG = 2, /* the sum divided by the number of ranks; integers round towards zero */
    NETFOLD_MIN = 3, /* a NaN wins */
    NETFOLD_MAX = 4,
    NETFOLD_BAND = 5, /* bitwise, integers only */
    NETFOLD_BOR = 6,
    NETFOLD_BXOR = 7,
    NETFOLD_LAND = 8, /* logical, integers only: the result is 0 or 1 */
    NETFOLD_LOR = 9,
    NETFOLD_LXOR = 10
} netfold_op;

/* The library's release, such as "0.1.0". */
const char *netfold_version(void);

/* Why this thread's last failed call failed. Valid until its next failed call. */
const char *netfold_last_error(void);

/* Joins the job that the environment describes. Every rank must call it. */
netfold_status netfold_comm_create(netfold_comm **comm);

/* An allgather: copies each rank's `size` bytes from `mine` to `all + rank * size` on every rank.
 * Returns 0 on success. */
typedef int (*netfold_exchange_fn)(void *context, const void *mine, void *all, size_t size);

/* Joins a job whose ranks can already talk, through one call of `exchange` on this thread. */
netfold_status netfold_comm_create_with(int rank, int size, netfold_exchange_fn exchange,
                                        void *context, netfold_comm **comm);

/* Leaves the job, once the other ranks hold every result that this rank holds. Frees the
 * communicator and its requests; operations still in flight may fail on every rank. No other thread
 * may be using it. NULL is allowed. exit() leaves the job in the same way. */
void netfold_comm_destroy(netfold_comm *comm);

/* Both return -1 for NULL. */
int netfold_comm_rank(const netfold_comm *comm);
int netfold_comm_size(const netfold_comm *comm);

/* Reads one of this rank's counters, such as "offloaded_bytes" or "resent_bytes". */
netfold_status netfold_comm_counter(netfold_comm *comm, const char *name, uint64_t *value);

/* Folds `count` elements from every rank, and gives each rank the same bits.
 *
 * `input` and `output` are either equal or disjoint. They need no alignment, and may be NULL when
 * `count` is 0. After NETFOLD_ERR_INVALID the buffers are untouched. After any other error,
 * `output` is undefined and every later operation on the communicator fails too. */
netfold_status netfold_allreduce(netfold_comm *comm, const void *input, void *output,
                                 uint64_t count, netfold_type type, netfold_op op);

/* Starts an allreduce, which advances in the background. The buffers are netfold's until the
 * request ends. Any number may be in flight; they finish in the order in which they started. */
netfold_status netfold_iallreduce(netfold_comm *comm, const void *input, void *output,
                                  uint64_t count, netfold_type type, netfold_op op,
                                  netfold_request **request);

/* Waits for the operation, frees the request, and returns the operation's status. */
netfold_status netfold_wait(netfold_request *request);

/* Like netfold_wait() with `*done` set to 1 if the operation has ended. Otherwise sets it to 0. */
netfold_status netfold_test(netfold_request *request, int *done);

#ifdef __cplusplus
}
#endif

#endif
