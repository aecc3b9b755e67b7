/* The models that a node serves. A thread of its own loads them again, and each query is answered
 * by the edition that took it, so a reload drops none. */
#ifndef NF_INFERENCE_SERVER_SHELF_H
#define NF_INFERENCE_SERVER_SHELF_H

#include "inference/model/engine.h"
#include "inference/query/datagram.h"
#include "inference/server/config.h"

#include <pthread.h>
#include <semaphore.h>

struct nf_edition;

struct nf_served {
    char name[NF_MODEL_NAME_SIZE];
    const char *path;
    struct nf_edition *editions; /* the newest first; older ones are finishing their queries */
    _Atomic(struct nf_edition *) fresh;
    /* Any thread may read these. */
    _Atomic uint64_t fingerprint; /* of the edition that was loaded last */
    _Atomic uint64_t queries;
    _Atomic uint64_t batches;
    _Atomic uint64_t reloads;
    _Atomic uint64_t failed_reloads;
    _Atomic double modelled_seconds;
    _Atomic double modelled_joules;
    nf_time kept_until; /* upstream has turned one of its queries down */
};

/* Zero is an empty one. */
struct nf_shelf {
    const struct nf_serving *config;
    struct nf_bystander *bystander; /* of its steps; the caller may set it before opening */
    struct nf_served models[NF_MODELS_MAX];
    uint32_t count;
    uint32_t next; /* to get a step */
    pthread_t loader;
    bool has_loader;
    _Atomic bool stops;
    sem_t orders;
};

/* Whether each model is NAME=FILE, with a name of its own. It reads no file. */
bool nf_shelf_check_names(const struct nf_serving *config, struct nf_error *error);

/* Loads them all, and keeps the configuration, which must pass that check. Close it even if this
 * fails. */
bool nf_shelf_open(struct nf_shelf *shelf, const struct nf_serving *config, struct nf_error *error);
void nf_shelf_close(struct nf_shelf *shelf);

/* From any thread. A file that does not load is logged, and its model stays as it was. */
void nf_shelf_reload(struct nf_shelf *shelf);

/* The rest is for the thread that serves. */

/* NULL if it has none of that name, or with the fingerprint that stands in its place. */
struct nf_served *nf_shelf_find(struct nf_shelf *shelf, const char *name);

/* As an engine's, for a query with one input and one output. Models take turns at their steps.
 * Unless the fingerprint is 0, a model that has another one refuses the query. */
bool nf_served_submit(struct nf_served *served, uint64_t fingerprint, struct nf_query *query);
struct nf_query *nf_shelf_step(struct nf_shelf *shelf);
bool nf_shelf_has_ended(const struct nf_shelf *shelf);

#endif
