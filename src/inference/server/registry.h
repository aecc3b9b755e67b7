/* The registry of the models that a node serves. A loader thread reloads them. Each query is
 * answered by the version that accepted it, so a reload drops no query. */
#ifndef NF_INFERENCE_SERVER_REGISTRY_H
#define NF_INFERENCE_SERVER_REGISTRY_H

#include "inference/runner/runner.h"
#include "inference/server/config.h"

#include <pthread.h>
#include <semaphore.h>

struct nf_model_version;

struct nf_served {
    char name[NF_MODEL_NAME_SIZE];
    const char *path;
    /* The newest is first. Older ones are finishing their queries. */
    struct nf_model_version *versions;
    _Atomic(struct nf_model_version *) fresh;
    /* Any thread may read these. */
    _Atomic uint64_t fingerprint; /* Identifies the version that was loaded last. */
    _Atomic uint64_t queries;
    _Atomic uint64_t batches;
    _Atomic uint64_t reloads;
    _Atomic uint64_t failed_reloads;
    _Atomic double modelled_seconds;
    _Atomic double modelled_joules;
    uint32_t queued;
    uint64_t queued_bytes;
    bool is_stepping;      /* One of its steps is under way, and has yielded. */
    nf_time forward_after; /* Queries are not forwarded before this, since upstream refused one. */
};

/* A zeroed registry is empty. */
struct nf_model_registry {
    const struct nf_serving *config;
    struct nf_runner_host host; /* The caller sets its hook and its poller before opening. */
    struct nf_served models[NF_MODELS_MAX];
    uint32_t count;
    uint32_t next; /* The model whose turn it is. */
    pthread_t loader;
    bool has_loader;
    sem_t reload_requests;
};

/* Checks that each model is given as NAME=FILE, and that the names differ. It reads no file. */
bool nf_model_registry_check_names(const struct nf_serving *config, struct nf_error *error);

/* Loads all models, and keeps a pointer to the configuration, whose names must have been checked.
 * Close the registry even if this fails. */
bool nf_model_registry_open(struct nf_model_registry *registry, const struct nf_serving *config,
                            struct nf_error *error);
void nf_model_registry_close(struct nf_model_registry *registry);

/* Any thread may ask for a reload. If a file does not load, that is logged and its model stays as
 * it was. */
void nf_model_registry_reload(struct nf_model_registry *registry);

/* Only the serving thread may call the functions below. */

/* Finds a model by its name, or by a fingerprint in place of the name. Returns NULL if there is
 * none. */
struct nf_served *nf_model_registry_find(struct nf_model_registry *registry, const char *name);

/* These work as a runner's functions do. A query with a fingerprint other than 0 is refused by a
 * model with a different one. A step may be taken inside another's yield, and is then another
 * model's. */
bool nf_served_submit(struct nf_served *served, uint64_t fingerprint,
                      struct nf_inference *inference);
struct nf_inference *nf_model_registry_step(struct nf_model_registry *registry);
void nf_model_registry_poll(struct nf_model_registry *registry);
bool nf_model_registry_has(struct nf_model_registry *registry, enum nf_runner_state state);

/* A model takes the steps until it has no more work, or until this is called. */
void nf_model_registry_pass_turn(struct nf_model_registry *registry);

#endif
