#include "inference/server/shelf.h"

#include "base/thread.h"
#include "daemon/journal.h"
#include "session/json.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nf_edition {
    struct nf_model model;
    uint64_t fingerprint;
    struct nf_engine *engine;
    struct nf_engine_counts reported;
    struct nf_edition *older;
};

static void discard(struct nf_edition *edition)
{
    for (struct nf_edition *older = NULL; edition; edition = older) {
        older = edition->older;
        nf_engine_destroy(edition->engine);
        nf_model_free(&edition->model);
        free(edition);
    }
}

/* ---- Loading ---- */

static bool run_on(struct nf_edition *edition, struct nf_tensor *input, int value,
                   struct nf_error *error)
{
    struct nf_tensor output = {0};
    struct nf_query query = {input, &output};

    for (int64_t i = 0; i < input->count; i++)
        nf_tensor_set(input, i, value);
    bool ok = nf_engine_run(edition->engine, &query, &(struct nf_meter){0});
    *error = query.error;
    nf_engine_reset(edition->engine);
    nf_tensor_free(&output);
    return ok;
}

/* A run packs the weights, and finds what does not fit before a query does. Free lengths are
 * guessed as 1, so a failure counts only if none but the number of rows had to be. */
static bool try_out(struct nf_edition *edition, struct nf_error *error)
{
    const struct nf_input *input = edition->model.inputs.at;
    struct nf_dims shape = input->shape;
    struct nf_tensor tensor = {0};
    bool guessed = !input->shaped;

    for (uint32_t axis = 0; axis < shape.axes; axis++) {
        guessed |= (axis > 0 || shape.axes == 1) && shape.lengths[axis] < 0;
        shape.lengths[axis] = shape.lengths[axis] < 0 ? 1 : shape.lengths[axis];
    }
    bool ok = nf_tensor_make(&tensor, input->type, shape, error) &&
              (run_on(edition, &tensor, 0, error) || guessed || run_on(edition, &tensor, 1, error));
    nf_tensor_free(&tensor);
    return ok;
}

static bool prepare(struct nf_edition *edition, const struct nf_serving *config,
                    struct nf_error *error)
{
    const struct nf_model *model = &edition->model;

    if (model->inputs.count != 1 || model->outputs.count != 1)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "a served model has one input and one output, and this has %u and %u",
                       model->inputs.count, model->outputs.count);
    edition->engine = nf_engine_create(model, config->is_photonic ? &config->photonic : NULL);
    return edition->engine ? try_out(edition, error) : nf_fail_memory(error);
}

/* Covers the model, its name, and those of the engine's settings that shape an answer. */
static bool take_fingerprint(struct nf_edition *edition, const char *name,
                             const struct nf_serving *config, struct nf_error *error)
{
    const struct nf_photonic *optics = &config->photonic;
    uint8_t digest[EVP_MAX_MD_SIZE];
    struct {
        uint8_t model[NF_MODEL_DIGEST_SIZE];
        char name[NF_MODEL_NAME_SIZE];
        char engine[256];
    } identity = {0};

    memcpy(identity.model, edition->model.digest, sizeof identity.model);
    snprintf(identity.name, sizeof identity.name, "%s", name);
    if (config->is_photonic)
        snprintf(identity.engine, sizeof identity.engine,
                 "%" PRIu64 " %" PRIu64 " %" PRIu64 " %d %a %a %a %" PRIu64, optics->dac_bits,
                 optics->adc_bits, optics->table_bits, optics->calibrated, optics->photons,
                 optics->capacitance, optics->temperature, optics->seed);
    if (!EVP_Digest(&identity, sizeof identity, digest, NULL, EVP_sha256(), NULL))
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "OpenSSL cannot compute SHA-256");
    memcpy(&edition->fingerprint, digest, sizeof edition->fingerprint);
    edition->fingerprint |= 1; /* 0 stands for none */
    return true;
}

static struct nf_edition *load(const struct nf_shelf *shelf, const struct nf_served *served,
                               struct nf_error *error)
{
    const char *path = served->path;
    struct nf_edition *edition = calloc(1, sizeof *edition);

    if ((edition || nf_fail_memory(error)) && nf_model_load(&edition->model, path, error) &&
        take_fingerprint(edition, served->name, shelf->config, error) &&
        (prepare(edition, shelf->config, error) ||
         nf_fail(error, error->status, "%s: %s", path, error->message))) {
        nf_engine_heed(edition->engine, shelf->bystander);
        return edition;
    }
    discard(edition);
    return NULL;
}

static void reload(const struct nf_shelf *shelf, struct nf_served *served)
{
    struct nf_error error;
    struct nf_edition *edition = load(shelf, served, &error);

    if (edition) {
        served->fingerprint = edition->fingerprint;
        discard(atomic_exchange(&served->fresh, edition));
        served->reloads++;
        nf_journal(NF_INFO, "model reloaded", "{ss}", "model", served->name);
    } else {
        served->failed_reloads++;
        nf_journal(NF_WARNING, "model kept", "{ss so}", "model", served->name, "why",
                   nf_json_text(error.message));
    }
}

static void *await_orders(void *argument)
{
    struct nf_shelf *shelf = argument;

    while (!shelf->stops) {
        if (sem_wait(&shelf->orders) != 0)
            continue;
        while (sem_trywait(&shelf->orders) == 0)
            continue;
        for (uint32_t i = 0; i < shelf->count && !shelf->stops; i++)
            reload(shelf, &shelf->models[i]);
    }
    return NULL;
}

void nf_shelf_reload(struct nf_shelf *shelf)
{
    if (shelf->has_loader)
        sem_post(&shelf->orders);
}

bool nf_shelf_check_names(const struct nf_serving *config, struct nf_error *error)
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

static bool add_model(struct nf_shelf *shelf, const char *given, struct nf_error *error)
{
    struct nf_served *served = &shelf->models[shelf->count];
    size_t length = strcspn(given, "=");

    snprintf(served->name, sizeof served->name, "%.*s", (int)length, given);
    served->path = given + length + 1;
    served->editions = load(shelf, served, error);
    if (!served->editions)
        return false;
    served->fingerprint = served->editions->fingerprint;
    shelf->count++;
    return true;
}

bool nf_shelf_open(struct nf_shelf *shelf, const struct nf_serving *config, struct nf_error *error)
{
    shelf->config = config;
    sem_init(&shelf->orders, 0, 0);
    for (uint32_t i = 0; i < NF_MODELS_MAX && config->models[i]; i++) {
        if (!add_model(shelf, config->models[i], error))
            return false;
    }
    shelf->has_loader = shelf->count > 0 &&
                        nf_thread_start(&shelf->loader, "netfold-load", await_orders, shelf, error);
    return shelf->has_loader || shelf->count == 0;
}

void nf_shelf_close(struct nf_shelf *shelf)
{
    shelf->stops = true;
    nf_shelf_reload(shelf);
    if (shelf->has_loader)
        pthread_join(shelf->loader, NULL);
    for (uint32_t i = 0; i < shelf->count; i++) {
        discard(shelf->models[i].editions);
        discard(shelf->models[i].fresh);
    }
}

/* ---- Serving ---- */

struct nf_served *nf_shelf_find(struct nf_shelf *shelf, const char *name)
{
    uint64_t fingerprint = nf_fingerprint_read(name);

    for (uint32_t i = 0; i < shelf->count; i++) {
        if (shelf->models[i].fingerprint == fingerprint || strcmp(shelf->models[i].name, name) == 0)
            return &shelf->models[i];
    }
    return NULL;
}

/* Discards the older editions that have finished. */
static struct nf_edition *oldest_of(struct nf_served *served)
{
    struct nf_edition *oldest = served->editions;

    for (struct nf_edition **link = &oldest->older; *link;) {
        struct nf_edition *edition = *link;

        if (nf_engine_is_idle(edition->engine)) {
            *link = edition->older;
            edition->older = NULL;
            discard(edition);
        } else {
            oldest = edition;
            link = &edition->older;
        }
    }
    return oldest;
}

bool nf_served_submit(struct nf_served *served, uint64_t fingerprint, struct nf_query *query)
{
    struct nf_edition *fresh = served->fresh ? atomic_exchange(&served->fresh, NULL) : NULL;

    if (fresh) {
        fresh->older = served->editions;
        served->editions = fresh;
    }
    if (fingerprint != 0 && fingerprint != served->editions->fingerprint)
        return nf_fail(&query->error, NETFOLD_ERR_INVALID, "the model '%s' has been replaced",
                       served->name);
    return nf_engine_submit(served->editions->engine, query);
}

static void report(const struct nf_photonic *photonic, struct nf_served *served,
                   struct nf_edition *edition)
{
    struct nf_engine_counts now = nf_engine_counts(edition->engine);
    const struct nf_engine_counts *before = &edition->reported;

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
    edition->reported = now;
}

/* A model keeps its turn until a batch's answers have all been taken. */
struct nf_query *nf_shelf_step(struct nf_shelf *shelf)
{
    for (uint32_t tries = 0; tries < shelf->count; tries++) {
        struct nf_served *served = &shelf->models[shelf->next];
        struct nf_edition *edition = oldest_of(served);
        bool idle = nf_engine_is_idle(edition->engine);
        struct nf_query *ended = nf_engine_step(edition->engine);

        if (ended)
            report(&shelf->config->photonic, served, edition);
        if (!nf_engine_has_ended(edition->engine))
            shelf->next = (shelf->next + 1) % shelf->count;
        if (!idle)
            return ended;
    }
    return NULL;
}

bool nf_shelf_has_ended(const struct nf_shelf *shelf)
{
    return nf_engine_has_ended(shelf->models[shelf->next].editions->engine);
}
