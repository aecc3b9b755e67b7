/* The runner of ONNX Runtime. A model gets a confined process of its own, the worker, so that its
 * crashes, its endless loops and its time are not the caller's. One that has ended is started again
 * for the next query. */
#ifndef NF_INFERENCE_RUNNER_WORKER_H
#define NF_INFERENCE_RUNNER_WORKER_H

#include "inference/runner/runner.h"

#include <limits.h>

struct nf_runner *nf_model_worker_open(const char *path, const char *library,
                                       const struct nf_engine_settings *settings,
                                       const struct nf_runner_host *host, uint64_t data_max,
                                       struct nf_error *error);

/* A worker is this program with this one argument, for which main() must call
 * nf_model_worker_main(). */
#define NF_MODEL_WORKER_ARGUMENT "--model-worker"

_Noreturn void nf_model_worker_main(void);

/* Its standard output is a file in memory, with room for a query, room for an answer, and the
 * model. Its standard input is a socket, which carries the set-up and then requests. To each it
 * replies with the size of an answer. The first answer has the names of the model's inputs. */
struct nf_model_worker_setup {
    uint64_t data_max;
    uint64_t model_size;
    int threads;
    int niceness; /* It is added to that of the parent's main thread. */
    char library[PATH_MAX];
};

struct nf_model_worker_request {
    uint64_t size;
    uint64_t rows;
};

static inline uint64_t nf_model_worker_room(const struct nf_model_worker_setup *setup)
{
    return setup->data_max + NF_VALUES_OVERHEAD_MAX;
}

#endif
