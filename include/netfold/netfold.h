/* netfold: allreduce and its kin, folded inside the network.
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
typedef struct netfold_listener netfold_listener;

typedef enum netfold_status {
    NETFOLD_OK = 0,
    NETFOLD_ERR_INVALID = 1,  /* a bad argument, variable or file */
    NETFOLD_ERR_SYSTEM = 2,   /* out of memory, descriptors or ports */
    NETFOLD_ERR_NETWORK = 3,  /* a peer cannot be reached */
    NETFOLD_ERR_KEY = 4,      /* a peer holds another key */
    NETFOLD_ERR_VERSION = 5,  /* a peer speaks another protocol version */
    NETFOLD_ERR_MISMATCH = 6, /* the ranks disagree */
    NETFOLD_ERR_PEER = 7,     /* a peer died, left or never came */
    NETFOLD_ERR_ABORTED = 8   /* a rank called netfold_comm_abort() */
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
    NETFOLD_FLOAT64 = 11,
    NETFOLD_COMPLEX64 = 12, /* sums and averages only */
    NETFOLD_COMPLEX128 = 13,
    /* For NETFOLD_MINLOC and NETFOLD_MAXLOC: a C struct of a value and an index. */
    NETFOLD_FLOAT32_INT32 = 14,
    NETFOLD_FLOAT64_INT32 = 15,
    NETFOLD_INT32_INT32 = 16,
    NETFOLD_INT64_INT32 = 17,
    NETFOLD_FLOAT64_INT64 = 18,
    NETFOLD_INT64_INT64 = 19,
    NETFOLD_STRING = 253, /* these two are only for queries to models */
    NETFOLD_BOOL = 254,
    NETFOLD_CUSTOM = 255 /* what a plugin's operator defines */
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
    NETFOLD_LXOR = 10,
    NETFOLD_MINLOC = 11, /* a NaN wins, and the lowest index wins a tie */
    NETFOLD_MAXLOC = 12,
    NETFOLD_FIRST_PLUGIN_OP = 256 /* see netfold_comm_operator() */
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

/* Joins a job whose ranks can already talk, through one call of `exchange` on this thread.
 * It is not called if the arguments are bad, if there is no memory for `all`, or if
 * netfold_attempt_check() fails. */
netfold_status netfold_comm_create_with(int rank, int size, netfold_exchange_fn exchange,
                                        void *context, netfold_comm **comm);

typedef enum netfold_switch {
    NETFOLD_UNSET = 0,
    NETFOLD_OFF = 1,
    NETFOLD_ON = 2
} netfold_switch;

/* Settings for one communicator. A field that is not zero takes the place of its variable, and has
 * the same form; empty text
 * unsets it. Sub-communicators inherit them. Start from NETFOLD_OPTIONS_INIT: later releases add
 * fields at the end. */
typedef struct netfold_options {
    size_t size;                  /* of this struct, as the caller was compiled */
    const char *aggregators;      /* NETFOLD_AGG */
    const char *controller;       /* NETFOLD_CONTROLLER */
    const char *key_file;         /* NETFOLD_KEY_FILE */
    const char *interface;        /* NETFOLD_IFACE */
    const char *reproducible;     /* NETFOLD_REPRODUCIBLE */
    const char *wire;             /* NETFOLD_WIRE */
    const char *compress;         /* NETFOLD_COMPRESS */
    double timeout;               /* NETFOLD_TIMEOUT, in seconds */
    netfold_switch require;       /* NETFOLD_REQUIRE */
    netfold_switch shared_memory; /* NETFOLD_SHM */
} netfold_options;

#define NETFOLD_OPTIONS_INIT                                                                 \
    {                                                                                        \
        sizeof(netfold_options), NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NETFOLD_UNSET, \
            NETFOLD_UNSET                                                                    \
    }

/* netfold_comm_create_with(), with options, which may be NULL. If `exchange` is NULL, it is
 * netfold_comm_create(), and ignores `rank` and `size`. */
netfold_status netfold_comm_create_from(const netfold_options *options, int rank, int size,
                                        netfold_exchange_fn exchange, void *context,
                                        netfold_comm **comm);

#define NETFOLD_HANDLE_SIZE 120

/* The first of two steps to join a job, for a caller that does not yet know its rank or the size.
 * Opens this rank's sockets, and writes NETFOLD_HANDLE_SIZE bytes for every rank to get. `options`
 * may be NULL. A bad setting goes into the handle, so that every rank's second step reports it. */
netfold_status netfold_listen(const netfold_options *options, void *handle,
                              netfold_listener **listener);

/* The second step. `handles` points to each rank's, in the order of the ranks. Every rank must call
 * it. It uses up the listener, which must still be closed. */
netfold_status netfold_comm_connect(netfold_listener *listener, int rank, int size,
                                    const void *const *handles, netfold_comm **comm);

/* NULL is allowed. */
void netfold_listener_close(netfold_listener *listener);

/* Fails with NETFOLD_ERR_MISMATCH in a process that torchrun's last restart has left behind. Every
 * way to join checks this. An exchange function that waits should call it meanwhile. */
netfold_status netfold_attempt_check(void);

/* Warns on standard error of each NETFOLD_ variable that nothing reads, if `rank` is 0 and no
 * launcher gives this process another. Only a process's first call counts. Joining a job and
 * opening a model call it. */
void netfold_environment_check(int rank);

/* Makes a communicator of the ranks that pass the same `color`, ordered by `key` and then by their
 * rank in `comm`. Every rank must call it. One whose color is negative gets NULL. */
netfold_status netfold_comm_split(netfold_comm *comm, int color, int key, netfold_comm **part);

/* After a rank has died: makes a communicator of the ranks that still answer, in their old order.
 * Each of them must call it. It fails `comm`, if nothing else has; destroy that afterwards. They
 * must be a majority of the ranks that are not known to have ended, or half of them with the lowest
 * rank. Otherwise it gives NETFOLD_ERR_PEER, so only one side of a split network goes on. */
netfold_status netfold_comm_shrink(netfold_comm *comm, netfold_comm **survivors);

/* Fails the communicator's running and later operations on every rank, with `reason` in the
 * message. On return, no operation of this rank touches its buffers. Any thread may call it. */
void netfold_comm_abort(netfold_comm *comm, const char *reason);

/* Takes memory back: on return, no request of this rank touches it. If one still needed it, this
 * aborts the communicator and returns its error. The requests must still be ended, or destroyed
 * with it. Any thread may call it. */
netfold_status netfold_comm_reclaim(netfold_comm *comm, const void *memory, size_t size);

/* Returns the error with which the communicator has failed, or NETFOLD_OK. It waits for nothing. */
netfold_status netfold_comm_check(netfold_comm *comm);

/* Leaves the job, once the other ranks hold every result that this rank holds. Frees the
 * communicator and its requests; operations still in flight may fail on every rank. No other thread
 * may be using it. NULL is allowed. exit() leaves the job in the same way. */
void netfold_comm_destroy(netfold_comm *comm);

/* Both return -1 for NULL. */
int netfold_comm_rank(const netfold_comm *comm);
int netfold_comm_size(const netfold_comm *comm);

/* The host of a rank. Hosts count from 0, in the order of their first ranks. -1
 * for no such rank. */
int netfold_comm_host(const netfold_comm *comm, int rank);

/* The IP address by which the others reach this rank, for as long as the communicator lives. */
const char *netfold_comm_address(const netfold_comm *comm);

/* Reads one of this rank's counters, such as "offloaded_bytes" or "resent_bytes". */
netfold_status netfold_comm_counter(netfold_comm *comm, const char *name, uint64_t *value);

/* What sets a job's pace. Later releases may add causes. */
typedef enum netfold_cause {
    NETFOLD_CAUSE_IDLE = 0,       /* it has made too few calls lately to be judged */
    NETFOLD_CAUSE_LINK_LIMIT = 1, /* its links are full, as they should be */
    NETFOLD_CAUSE_LATENCY = 2,    /* no link and no processor has a queue */
    NETFOLD_CAUSE_PROCESSOR = 3,  /* one rank's, or those of all */
    NETFOLD_CAUSE_AGGREGATOR = 4, /* an aggregator's processor */
    NETFOLD_CAUSE_SLOW_LINK = 5,
    NETFOLD_CAUSE_LOSS = 6,
    NETFOLD_CAUSE_LATE_RANK = 7,
    NETFOLD_CAUSE_STALL = 8 /* a call has waited for seconds */
} netfold_cause;

#define NETFOLD_VERDICT_SIZE 512

typedef struct netfold_verdict {
    netfold_cause cause;
    int rank;                        /* the one to blame, or -1 */
    char text[NETFOLD_VERDICT_SIZE]; /* such as "the uplink of rank 2 (node7) loses 10%" */
} netfold_verdict;

/* Reads the verdict on the job's last few seconds, which rank 0 renews once a second. It is no
 * collective, and waits for nothing. */
netfold_status netfold_comm_verdict(netfold_comm *comm, netfold_verdict *verdict);

/* For a collective call in which the ranks wait for each other outside netfold, as in the MPI shim.
 * Every rank passes the call's name and size as it begins, and NULL as it ends. The verdict and the
 * trace then count it, with any operations that it starts, as one call. */
netfold_status netfold_comm_expect(netfold_comm *comm, const char *call, uint64_t size);

/* Finds the operator that a plugin in NETFOLD_PLUGINS has for elements of `type` and `size` bytes.
 * It is valid on this communicator. <netfold/plugin.h> says how to write one. */
netfold_status netfold_comm_operator(netfold_comm *comm, const char *name, netfold_type type,
                                     size_t size, netfold_op *op);

/* Has the ranks compare `shape` along with the arguments of the next operation that this rank
 * starts, at no cost. It is a hash of what a count does not tell, such as an array's dimensions.
 * Every operation uses it up, and 0 means none. Ranks that differ get NETFOLD_ERR_MISMATCH. A
 * task's source may call it too: then the senders that did so for the same elements are compared.
 */
netfold_status netfold_comm_set_shape(netfold_comm *comm, uint64_t shape);

/* The collectives.
 *
 * Buffers are either in place or disjoint. They need no alignment, and may be NULL where they hold
 * nothing. After NETFOLD_ERR_INVALID they are untouched. After any other error, `output` is
 * undefined and every later operation on the communicator fails too. No rank's call ends before
 * every rank's has begun.
 *
 * Each has a twin that only starts the operation, which then advances in the background. The
 * buffers are netfold's until the request ends. Any number may be in flight, and they finish in
 * order. */

/* Folds `count` elements from every rank, and gives each rank the same bits. */
netfold_status netfold_allreduce(netfold_comm *comm, const void *input, void *output,
                                 uint64_t count, netfold_type type, netfold_op op);
netfold_status netfold_iallreduce(netfold_comm *comm, const void *input, void *output,
                                  uint64_t count, netfold_type type, netfold_op op,
                                  netfold_request **request);

/* Gives the result to `root` alone. The other ranks' `output` is ignored. */
netfold_status netfold_reduce(netfold_comm *comm, const void *input, void *output, uint64_t count,
                              netfold_type type, netfold_op op, int root);
netfold_status netfold_ireduce(netfold_comm *comm, const void *input, void *output, uint64_t count,
                               netfold_type type, netfold_op op, int root,
                               netfold_request **request);

/* Folds `count` elements for each rank, and gives rank r those from r * count on.
 * In place, `output` points at those elements of `input`. */
netfold_status netfold_reduce_scatter(netfold_comm *comm, const void *input, void *output,
                                      uint64_t count, netfold_type type, netfold_op op);
netfold_status netfold_ireduce_scatter(netfold_comm *comm, const void *input, void *output,
                                       uint64_t count, netfold_type type, netfold_op op,
                                       netfold_request **request);

/* Copies `size` bytes from rank r's `input` to `output + r * size` on every rank.
 * In place, `input` points at this rank's bytes of `output`. */
netfold_status netfold_allgather(netfold_comm *comm, const void *input, void *output,
                                 uint64_t size);
netfold_status netfold_iallgather(netfold_comm *comm, const void *input, void *output,
                                  uint64_t size, netfold_request **request);

/* Copies `size` bytes from `root` to every rank. */
netfold_status netfold_broadcast(netfold_comm *comm, void *buffer, uint64_t size, int root);
netfold_status netfold_ibroadcast(netfold_comm *comm, void *buffer, uint64_t size, int root,
                                  netfold_request **request);

/* It ends once every rank has begun it, and has ended all its earlier operations. */
netfold_status netfold_barrier(netfold_comm *comm);
netfold_status netfold_ibarrier(netfold_comm *comm, netfold_request **request);

/* Error feedback for a lossy NETFOLD_WIRE. Adds `residual` to `values`, rounds `values` to the
 * nearest that the communicator's wire carries exactly, and leaves in `residual` what that lost.
 * Pass the same `count` values, unchanged, to a sum or an average. `type` is float32, bfloat16 or
 * float16, and `residual` starts as `count` zeros. An infinity or a NaN stays in `values`, and its
 * residual becomes 0. It is no collective: it sends nothing, and any thread may call it. */
netfold_status netfold_quantize(netfold_comm *comm, void *values, float *residual, uint64_t count,
                                netfold_type type);

/* The result of a sparse allreduce. Zero it before its first use. Later calls reuse its memory. */
typedef struct netfold_sparse {
    uint64_t count;
    uint64_t *indices; /* rising: every index that some rank passed */
    void *values;
    size_t indices_size; /* the bytes allocated */
    size_t values_size;
} netfold_sparse;

/* Sums or averages a vector of `length` rows, each of `width` elements. This rank has `count` of
 * them, in any order, and repeated ones are summed. An index of `length` or more gives every rank
 * NETFOLD_ERR_INVALID, and the communicator goes on. */
netfold_status netfold_sparse_allreduce(netfold_comm *comm, const uint64_t *indices,
                                        const void *values, uint64_t count, uint64_t length,
                                        uint64_t width, netfold_type type, netfold_op op,
                                        netfold_sparse *result);
netfold_status netfold_isparse_allreduce(netfold_comm *comm, const uint64_t *indices,
                                         const void *values, uint64_t count, uint64_t length,
                                         uint64_t width, netfold_type type, netfold_op op,
                                         netfold_sparse *result, netfold_request **request);

/* Frees the result's memory, and zeroes it. NULL is allowed. */
void netfold_sparse_free(netfold_sparse *result);

/* Many-to-one tasks. Their callbacks run on the caller's thread, and must start no operation on the
 * communicator. One that returns anything but 0 fails the communicator on every rank: to tell them
 * why, it calls netfold_comm_abort() first. */

/* Writes up to `*count` elements, and sets `*count` to how many. None means the end. */
typedef int (*netfold_source_fn)(void *context, void *elements, uint64_t *count);

/* Takes the next elements of a result. They last until it returns. */
typedef int (*netfold_sink_fn)(void *context, const void *elements, uint64_t count);

/* Folds streams of any length, in 6 MiB of memory. A rank with a `source` sends, and one with a
 * `sink` receives; it may have both or neither. The streams must be equally long, and NETFOLD_AVG
 * divides by their number. It ends once every sink has taken the whole result. */
netfold_status netfold_task(netfold_comm *comm, netfold_type type, netfold_op op,
                            netfold_source_fn source, netfold_sink_fn sink, void *context);

typedef struct netfold_pair {
    const void *key; /* any bytes */
    size_t size;     /* of the key: at most 1 GiB */
    union {
        int64_t integer; /* NETFOLD_INT64 */
        double real;     /* NETFOLD_FLOAT64 */
    } value;
} netfold_pair;

/* Folds the values of equal keys, by NETFOLD_SUM, NETFOLD_MIN or NETFOLD_MAX. This rank has `count`
 * pairs, in any order, and keys may repeat. On `root`, `sink` is called once, with a netfold_pair
 * for each key, in the order of their bytes. The other ranks' `sink` is ignored. */
netfold_status netfold_reduce_by_key(netfold_comm *comm, const netfold_pair *pairs, uint64_t count,
                                     netfold_type type, netfold_op op, int root,
                                     netfold_sink_fn sink, void *context);

/* Waits for the operation, frees the request, and returns the operation's status. */
netfold_status netfold_wait(netfold_request *request);

/* Like netfold_wait(), with `*done` set to 1, if the operation ends within `seconds`. Otherwise
 * sets it to 0. netfold_test() waits for no time. */
netfold_status netfold_wait_for(netfold_request *request, double seconds, int *done);
netfold_status netfold_test(netfold_request *request, int *done);

/* Inference: queries to a model that an aggregator serves. They need no communicator. */

typedef struct netfold_model netfold_model;

#define NETFOLD_AXES_MAX 8

/* Dense, in C's order. The type is one from NETFOLD_INT8 to NETFOLD_FLOAT64, or NETFOLD_BOOL, with
 * a byte for each element, or NETFOLD_STRING: UTF-8 strings in a row, each of which ends in NUL. */
typedef struct netfold_tensor {
    const void *data;
    netfold_type type;
    uint32_t axes;
    uint64_t shape[NETFOLD_AXES_MAX];
} netfold_tensor;

/* An input or an output of a model. A map has `keys`, with one for each place along the tensor's
 * last axis, and a sequence of maps has a row for each. Any other value's `keys` has no axes. */
typedef struct netfold_value {
    const char *name; /* an input without one is known by its place */
    netfold_tensor tensor;
    netfold_tensor keys;
} netfold_value;

/* `via` is "host:port", or NULL for the first of NETFOLD_AGG. The key is NETFOLD_KEY_FILE. A query
 * fails once it has not advanced for `timeout` seconds; 0 means 5. This call sends nothing. */
netfold_status netfold_model_open(const char *via, const char *name, double timeout,
                                  netfold_model **model);

/* Waits for the outputs, which last until the handle's next query or its end. So a handle is for
 * one thread at a time. The inputs have up to 64 MiB, and so do the outputs. The handle outlives
 * any error. */
netfold_status netfold_model_run(netfold_model *model, const netfold_value *inputs,
                                 size_t input_count, const netfold_value **outputs,
                                 size_t *output_count);

/* A query for the names of the model's inputs, which come as strings along one axis. */
netfold_status netfold_model_input_names(netfold_model *model, netfold_tensor *names);

/* Runs a model with one input, and gives its first output. Booleans come as NETFOLD_UINT8. */
netfold_status netfold_model_query(netfold_model *model, const netfold_tensor *input,
                                   netfold_tensor *output);

/* Reads a count over all its queries: "answers", those of them that were "passed_on", "modelled" by
 * the photonic engine or run by "onnxruntime", "resent_datagrams", or "dropped_datagrams", which
 * failed their check. */
netfold_status netfold_model_counter(const netfold_model *model, const char *name, uint64_t *value);

/* NULL is allowed. */
void netfold_model_close(netfold_model *model);

#ifdef __cplusplus
}
#endif

#endif
