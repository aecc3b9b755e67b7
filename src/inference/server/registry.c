#include "inference/server/registry.h"

#include "base/thread.h"
#include "channel/message.h"
#include "daemon/journal.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nf_model_version {
    struct nf_model model;
    uint64_t fingerprint;
    struct nf_engine *engine;
    struct nf_engine_counts reported;
    struct nf_model_version *older;
};

static void discard(struct nf_model_version *version)
{
    for (struct nf_model_version *older = NULL; version; version = older) {
        older = version->older;
        nf_engine_destroy(version->engine);
        nf_model_free(&version->model);
        free(version);
    }
}

/* ---- Loading ---- */

static bool run_on(struct nf_model_version *version, struct nf_tensor *input, int value,
                   struct nf_error *error)
{
    struct nf_tensor output = {0};
    struct nf_query query = {input, &output};

    for (int64_t i = 0; i < input->count; i++)
        nf_tensor_set(input, i, value);
    bool ok = nf_engine_run(version->engine, &query, &(struct nf_meter){0});
    *error = query.error;
    nf_engine_reset(version->engine);
    nf_tensor_free(&output);
    return ok;
}

/* A warm-up run packs the weights, and finds shapes that do not fit before a query does. Dynamic
 * lengths are guessed to be 1, so a failure counts only if no length but the number of rows was
 * guessed. */
static bool warm_up(struct nf_model_version *version, struct nf_error *error)
{
    const struct nf_input *input = version->model.inputs.at;
    struct nf_dims shape = input->shape;
    struct nf_tensor tensor = {0};
    bool guessed = !input->shaped;

    for (uint32_t axis = 0; axis < shape.axes; axis++) {
        guessed |= (axis > 0 || shape.axes == 1) && shape.lengths[axis] < 0;
        shape.lengths[axis] = shape.lengths[axis] < 0 ? 1 : shape.lengths[axis];
    }
    bool ok = nf_tensor_make(&tensor, input->type, shape, error) &&
              (run_on(version, &tensor, 0, error) || guessed || run_on(version, &tensor, 1, error));
    nf_tensor_free(&tensor);
    return ok;
}

static bool prepare(struct nf_model_version *version, const struct nf_serving *config,
                    struct nf_error *error)
{
    const struct nf_model *model = &version->model;

    if (model->inputs.count != 1 || model->outputs.count != 1)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "a served model has one input and one output, and this has %u and %u",
                       model->inputs.count, model->outputs.count);
    version->engine = nf_engine_create(model, config->is_photonic ? &config->photonic : NULL);
    return version->engine ? warm_up(version, error) : nf_fail_memory(error);
}

/* The fingerprint covers the model, its name, and the engine's settings that affect an answer. */
static bool take_fingerprint(struct nf_model_version *version, const char *name,
                             const struct nf_serving *config, struct nf_error *error)
{
    const struct nf_photonic *optics = &config->photonic;
    uint8_t digest[EVP_MAX_MD_SIZE];
    struct {
        uint8_t model[NF_MODEL_DIGEST_SIZE];
        char name[NF_MODEL_NAME_SIZE];
        char engine[256];
    } identity = {0};

    memcpy(identity.model, version->model.digest, sizeof identity.model);
    snprintf(identity.name, sizeof identity.name, "%s", name);
    if (config->is_photonic)
        snprintf(identity.engine, sizeof identity.engine,
                 "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d %a %a %a %" PRIu64, optics->dac_bits,
                 optics->adc_bits, optics->table_bits, optics->calibrated, optics->photons,
                 optics->capacitance, optics->temperature, optics->seed);
    if (!EVP_Digest(&identity, sizeof identity, digest, NULL, EVP_sha256(), NULL))
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "OpenSSL cannot compute SHA-256");
    memcpy(&version->fingerprint, digest, sizeof version->fingerprint);
    version->fingerprint |= 1; /* 0 means that there is no fingerprint. */
    return true;
}

static struct nf_model_version *load(const struct nf_model_registry *registry,
                                     const struct nf_served *served, struct nf_error *error)
{
    const char *path = served->path;
    struct nf_model_version *version = calloc(1, sizeof *version);

    if ((version || nf_fail_memory(error)) && nf_model_load(&version->model, path, error) &&
        take_fingerprint(version, served->name, registry->config, error) &&
        (prepare(version, registry->config, error) ||
         nf_fail(error, error->status, "%s: %s", path, error->message))) {
        nf_engine_set_yield_hook(version->engine, registry->yield_hook);
        return version;
    }
    discard(version);
    return NULL;
}

static void reload(const struct nf_model_registry *registry, struct nf_served *served)
{
    struct nf_error error;
    struct nf_model_version *version = load(registry, served, &error);

    if (version) {
        served->fingerprint = version->fingerprint;
        discard(atomic_exchange(&served->fresh, version));
        served->reloads++;
        nf_journal(NF_INFO, "model reloaded", "{ss}", "model", served->name);
    } else {
        served->failed_reloads++;
        nf_journal(NF_WARNING, "model kept", "{ss so}", "model", served->name, "why",
                   nf_json_text(error.message));
    }
}

static void *run_loader(void *argument)
{
    struct nf_model_registry *registry = argument;

    while (!registry->stops) {
        if (sem_wait(&registry->reload_requests) != 0)
            continue;
        while (sem_trywait(&registry->reload_requests) == 0)
            continue;
        for (uint32_t i = 0; i < registry->count && !registry->stops; i++)
            reload(registry, &registry->models[i]);
    }
    return NULL;
}

void nf_model_registry_reload(struct nf_model_registry *registry)
{
    if (registry->has_loader)
        sem_post(&registry->reload_requests);
}

bool nf_model_registry_check_names(const struct nf_serving *config, struct nf_error *error)
{
    for (uint32_t i = 0; i < NF_MODELS_MAX && config->models[i]; i++) {
        const char *given = config->models[i];
        size_t length = strcspn(given, "=");
        char name[2 * NF_MODEL_NAME_SIZE];

        snprintf(name, sizeof name, "%.*s", (int)length, given);
        if (!given[length] || !given[length + 1])
            return nf_fail(error, NETFOLD_ERR_INVALID, "--model: '%.200s' is not NAME=FILE", given);
        if (!nf_model_name_check(name, error))
            return false;
        for (uint32_t earlier = 0; earlier < i; earlier++) {
            if (strncmp(config->models[earlier], given, length + 1) == 0)
                return nf_fail(error, NETFOLD_ERR_INVALID, "two models are named '%s'", name);
        }
    }
    return true;
}

static bool add_model(struct nf_model_registry *registry, const char *given, struct nf_error *error)
{
    struct nf_served *served = &registry->models[registry->count];
    size_t length = strcspn(given, "=");

    snprintf(served->name, sizeof served->name, "%.*s", (int)length, given);
    served->path = given + length + 1;
    served->versions = load(registry, served, error);
    if (!served->versions)
        return false;
    served->fingerprint = served->versions->fingerprint;
    registry->count++;
    return true;
}

bool nf_model_registry_open(struct nf_model_registry *registry, const struct nf_serving *config,
                            struct nf_error *error)
{
    registry->config = config;
    sem_init(&registry->reload_requests, 0, 0);
    for (uint32_t i = 0; i < NF_MODELS_MAX && config->models[i]; i++) {
        if (!add_model(registry, config->models[i], error))
            return false;
    }
    registry->has_loader = registry->count > 0 && nf_thread_start(&registry->loader, "netfold-load",
                                                                  run_loader, registry, error);
    return registry->has_loader || registry->count == 0;
}

void nf_model_registry_close(struct nf_model_registry *registry)
{
    registry->stops = true;
    nf_model_registry_reload(registry);
    if (registry->has_loader)
        pthread_join(registry->loader, NULL);
    for (uint32_t i = 0; i < registry->count; i++) {
        discard(registry->models[i].versions);
        discard(registry->models[i].fresh);
    }
}

/* ---- Serving ---- */

struct nf_served *nf_model_registry_find(struct nf_model_registry *registry, const char *name)
{
    uint64_t fingerprint = nf_fingerprint_read(name);

    for (uint32_t i = 0; i < registry->count; i++) {
        if (registry->models[i].fingerprint == fingerprint ||
            strcmp(registry->models[i].name, name) == 0)
            return &registry->models[i];
    }
    return NULL;
}

/* Returns the oldest version that still has work, and frees the old ones that have finished. */
static struct nf_model_version *oldest_of(struct nf_served *served)
{
    struct nf_model_version *oldest = served->versions;

    for (struct nf_model_version **link = &oldest->older; *link;) {
        struct nf_model_version *version = *link;

        if (nf_engine_is_idle(version->engine)) {
            *link = version->older;
            version->older = NULL;
            discard(version);
        } else {
            oldest = version;
            link = &version->older;
        }
    }
    return oldest;
}

bool nf_served_submit(struct nf_served *served, uint64_t fingerprint, struct nf_query *query)
{
    struct nf_model_version *fresh = served->fresh ? atomic_exchange(&served->fresh, NULL) : NULL;

    if (fresh) {
        fresh->older = served->versions;
        served->versions = fresh;
    }
    if (fingerprint != 0 && fingerprint != served->versions->fingerprint)
        return nf_fail(&query->error, NETFOLD_ERR_INVALID, "the model '%s' has been replaced",
                       served->name);
    return nf_engine_submit(served->versions->engine, query);
}

static void report(const struct nf_photonic *photonic, struct nf_served *served,
                   struct nf_model_version *version)
{
    struct nf_engine_counts now = nf_engine_counts(version->engine);
    const struct nf_engine_counts *before = &version->reported;

    served->queries++;
    served->batches += now.batches - before->batches;
    if (now.work.macs > before->work.macs) {
        served->modelled_seconds = served->modelled_seconds +
                                   nf_photonic_seconds(photonic, &now.work) -
                                   nf_photonic_seconds(photonic, &before->work);
        served->modelled_joules = served->modelled_joules +
                                  nf_photonic_joules(photonic, &now.work).total -
                                  nf_photonic_joules(photonic, &before->work).total;
    }
    version->reported = now;
}

/* A model keeps its turn until a batch's answers have all been taken. */
struct nf_query *nf_model_registry_step(struct nf_model_registry *registry)
{
    for (uint32_t tries = 0; tries < registry->count; tries++) {
        struct nf_served *served = &registry->models[registry->next];
        struct nf_model_version *version = oldest_of(served);
        bool idle = nf_engine_is_idle(version->engine);
        struct nf_query *ended = nf_engine_step(version->engine);

        if (ended)
            report(&registry->config->photonic, served, version);
        if (!nf_engine_has_ended(version->engine))
            registry->next = (registry->next + 1) % registry->count;
        if (!idle)
            return ended;
    }
    return NULL;
}

bool nf_model_registry_has_ended(const struct nf_model_registry *registry)
{
    return nf_engine_has_ended(registry->models[registry->next].versions->engine);
}
