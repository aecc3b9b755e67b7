/* A runner is a model that is loaded on an engine. It turns queries into answers, in their order.
 * The built-in engines compute in the caller's steps, and ONNX Runtime in a process of its own. */
#ifndef NF_INFERENCE_RUNNER_RUNNER_H
#define NF_INFERENCE_RUNNER_RUNNER_H

#include "inference/model/engine.h"
#include "inference/runner/settings.h"
#include "net/poller.h"

#define NF_SERVING_NICENESS 10 /* A flood of queries must take little time from fold threads. */
#define NF_LOCAL_DATA_MAX (4000 * NF_MIB) /* For inputs or outputs that cross no network. */

/* One query, on its way through a runner. The caller sets `message`, and zeroes the rest. */
struct nf_inference {
    const struct nf_query_message *message;
    struct nf_query query;          /* It has the error. The caller may set its `rows`. */
    struct nf_query_message answer; /* It is empty unless the query has succeeded. */
    struct nf_tensor *tensors;      /* A built-in engine's inputs, and then its outputs. */
    uint32_t tensor_count;
};

void nf_inference_free(struct nf_inference *inference);

/* What a server lends to its runners. */
struct nf_runner_host {
    struct nf_yield_hook *yield_hook; /* It is called during long steps. */
    struct nf_poller *poller;         /* It is woken when nf_runner_poll() has something to find. */
    _Atomic bool stops;               /* Loading then fails soon. */
};

enum nf_runner_state {
    NF_RUNNER_IDLE,     /* It has no query. */
    NF_RUNNER_WAITING,  /* Its process is at work. */
    NF_RUNNER_IMMINENT, /* The same, but the answer is likely to come in microseconds. */
    NF_RUNNER_READY,    /* A step would advance a query. */
    NF_RUNNER_ENDED     /* A step would only return a query. */
};

struct nf_runner {
    const struct nf_runner_operations *operations;
    enum nf_engine_kind engine;
    uint64_t data_max;          /* The limit for a query, and for an answer. */
    netfold_tensor input_names; /* Strings, along one axis. */
    uint8_t digest[NF_MODEL_DIGEST_SIZE];
};

struct nf_runner_operations {
    bool (*submit)(struct nf_runner *runner, struct nf_inference *inference);
    struct nf_inference *(*step)(struct nf_runner *runner);
    enum nf_runner_state (*state)(const struct nf_runner *runner);
    void (*poll)(struct nf_runner *runner); /* NULL if it never waits. */
    void (*run)(struct nf_runner *runner, struct nf_inference *inference, struct nf_meter *meter);
    struct nf_engine_counts (*counts)(const struct nf_runner *runner);
    void (*close)(struct nf_runner *runner);
};

/* Loads an ONNX file, which errors name. `host` is NULL outside a server. It and the settings must
 * outlive the runner, and so must the calling thread. */
struct nf_runner *nf_runner_open(const char *path, const struct nf_engine_settings *settings,
                                 const struct nf_runner_host *host, struct nf_error *error);
void nf_runner_close(struct nf_runner *runner);

/* Queues the inference, which must stay valid until a step returns it. Returns false if it has
 * ended at once, with an error or an answer. */
bool nf_runner_submit(struct nf_runner *runner, struct nf_inference *inference);

/* Does a little work, without waiting. Returns the oldest inference if that has ended. */
struct nf_inference *nf_runner_step(struct nf_runner *runner);

/* Takes any news of its process, and ends one that is past its time. */
void nf_runner_poll(struct nf_runner *runner);
enum nf_runner_state nf_runner_state(const struct nf_runner *runner);

/* Runs one inference to its end on an idle runner, with the photonic engine's noise and counts
 * reset. Returns whether it succeeded. */
bool nf_runner_run(struct nf_runner *runner, struct nf_inference *inference,
                   struct nf_meter *meter);
struct nf_engine_counts nf_runner_counts(const struct nf_runner *runner);

#endif
