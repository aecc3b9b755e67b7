#include "inference/server/registry.h"

#include "base/thread.h"
#include "daemon/event_log.h"
#include "session/json.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nf_model_version {
    struct nf_runner *runner;
    uint64_t fingerprint;
    struct nf_engine_counts reported;
    struct nf_model_version *older;
};

static void discard(struct nf_model_version *version)
{
    for (struct nf_model_version *older = NULL; version; version = older) {
        older = version->older;
        nf_runner_close(version->runner);
        free(version);
    }
}

/* ---- Loading ---- */

/* The fingerprint covers the model, its name, and the photonic engine's settings. The other engines
 * differ only in rounding, as processors do. */
static bool take_fingerprint(struct nf_model_version *version, const char *name,
                             const struct nf_serving *config, struct nf_error *error)
{
    const struct nf_photonic *optics = &config->engine.photonic;
    uint8_t digest[EVP_MAX_MD_SIZE];
    struct {
        uint8_t model[NF_MODEL_DIGEST_SIZE];
        char name[NF_MODEL_NAME_SIZE];
        char engine[256];
    } identity = {0};

    memcpy(identity.model, version->runner->digest, sizeof identity.model);
    snprintf(identity.name, sizeof identity.name, "%s", name);
    if (config->engine.kind == NF_ENGINE_PHOTONIC)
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
    const struct nf_serving *config = registry->config;
    struct nf_model_version *version = calloc(1, sizeof *version);

    if ((version || nf_fail_memory(error)) &&
        (version->runner = nf_runner_open(served->path, &config->engine, &registry->host, error)) &&
        take_fingerprint(version, served->name, config, error)) {
        version->reported = nf_runner_counts(version->runner);
        nf_log_event(NF_INFO, "model loaded", "{ss ss}", "model", served->name, "engine",
                     nf_engine_name(version->runner->engine));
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
        nf_log_event(NF_INFO, "model reloaded", "{ss}", "model", served->name);
    } else {
        served->failed_reloads++;
        nf_log_event(NF_WARNING, "model kept", "{ss so}", "model", served->name, "why",
                     nf_json_text(error.message));
    }
}

static void *run_loader(void *argument)
{
    struct nf_model_registry *registry = argument;

    while (!registry->host.stops) {
        if (sem_wait(&registry->reload_requests) != 0)
            continue;
        while (sem_trywait(&registry->reload_requests) == 0)
            continue;
        for (uint32_t i = 0; i < registry->count && !registry->host.stops; i++)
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
    registry->host.stops = true;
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

/* Frees the old versions that have finished. */
static void retire(struct nf_served *served)
{
    for (struct nf_model_version **link = &served->versions->older; *link;) {
        struct nf_model_version *version = *link;

        if (nf_runner_state(version->runner) == NF_RUNNER_IDLE) {
            *link = version->older;
            version->older = NULL;
            discard(version);
        } else {
            link = &version->older;
        }
    }
}

bool nf_served_submit(struct nf_served *served, uint64_t fingerprint,
                      struct nf_inference *inference)
{
    struct nf_model_version *fresh = served->fresh ? atomic_exchange(&served->fresh, NULL) : NULL;

    if (fresh) {
        fresh->older = served->versions;
        served->versions = fresh;
        retire(served);
    }
    if (fingerprint != 0 && fingerprint != served->versions->fingerprint)
        return nf_fail(&inference->query.error, NETFOLD_ERR_INVALID,
                       "the model '%s' has been replaced", served->name);
    if (!nf_runner_submit(served->versions->runner, inference))
        return false;
    served->queued++;
    served->queued_bytes += inference->message->size;
    return true;
}

static void report(const struct nf_photonic *photonic, struct nf_served *served,
                   struct nf_model_version *version)
{
    struct nf_engine_counts now = nf_runner_counts(version->runner);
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

/* Returns the oldest version in that state, of the first model in turn that has one. */
static struct nf_model_version *find_version(struct nf_model_registry *registry,
                                             enum nf_runner_state state, uint32_t *index)
{
    struct nf_model_version *found = NULL;

    for (uint32_t i = 0; !found && i < registry->count; i++) {
        *index = (registry->next + i) % registry->count;
        const struct nf_served *served = &registry->models[*index];

        if (served->queued == 0 || served->is_stepping)
            continue;
        for (struct nf_model_version *each = served->versions; each; each = each->older)
            found = nf_runner_state(each->runner) == state ? each : found;
    }
    return found;
}

bool nf_model_registry_has(struct nf_model_registry *registry, enum nf_runner_state state)
{
    uint32_t index = 0;

    return find_version(registry, state, &index) != NULL;
}

/* Answers that are ready go first. */
struct nf_inference *nf_model_registry_step(struct nf_model_registry *registry)
{
    uint32_t index = 0;
    struct nf_model_version *version = find_version(registry, NF_RUNNER_ENDED, &index);

    if (!version && (version = find_version(registry, NF_RUNNER_READY, &index)))
        registry->next = index;
    if (!version)
        return NULL;
    struct nf_served *served = &registry->models[index];
    uint32_t turn = registry->next;
    served->is_stepping = true;
    struct nf_inference *ended = nf_runner_step(version->runner);
    served->is_stepping = false;
    registry->next = turn; /* Other models may have had turns while it yielded. */
    if (!ended)
        return NULL;
    if (ended->query.error.status == NETFOLD_ERR_SYSTEM)
        nf_log_event(NF_WARNING, "model failed", "{ss so}", "model", served->name, "why",
                     nf_json_text(ended->query.error.message));
    served->queued--;
    served->queued_bytes -= ended->message->size;
    report(&registry->config->engine.photonic, served, version);
    retire(served);
    return ended;
}

void nf_model_registry_poll(struct nf_model_registry *registry)
{
    for (struct nf_served *served = registry->models; served < registry->models + registry->count;
         served++) {
        for (struct nf_model_version *each = served->versions; each; each = each->older)
            nf_runner_poll(each->runner);
    }
}

void nf_model_registry_pass_turn(struct nf_model_registry *registry)
{
    registry->next = (registry->next + 1) % registry->count;
}
