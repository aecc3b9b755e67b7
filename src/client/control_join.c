#include "base/clock.h"
#include "base/process.h"
#include "base/utf8.h"
#include "client/control_private.h"
#include "client/torchrun.h"
#include "plan/limits.h"

#include <errno.h>
#include <string.h>

#define ATTEMPT_CHECK_INTERVAL (50 * NF_MILLISECOND)

static struct nf_process_notes notes;

/* What the controller calls the job: the user's name for it, or the launcher's. */
static void name_job(char *name, size_t size)
{
    static const char *const sources[] = {"NETFOLD_JOB", "SLURM_JOB_ID", "TORCHELASTIC_RUN_ID"};
    const char *found = NULL;

    for (size_t i = 0; !found && i < NF_LENGTH(sources); i++) {
        found = nf_variable(sources[i]);
        if (i > 0 && found && strcmp(found, "none") == 0) /* That is torchrun's default. */
            found = NULL;
    }
    nf_utf8_copy(name, size, found ? found : program_invocation_short_name);
}

static void name_host(char *name, size_t size)
{
    const char *node = nf_variable("NETFOLD_NODE");
    struct nf_host_name host = nf_host_name();

    nf_utf8_copy(name, size, node ? node : host.text);
    nf_utf8_make_printable(
        name); /* In JSON a control takes six bytes, and every rank has a name. */
}

static struct nf_session_config configure(struct nf_control *control)
{
    const struct nf_settings *settings = control->settings;

    name_job(control->name, sizeof control->name);
    name_host(control->host, sizeof control->host);
    return (struct nf_session_config){
        .rank = control->own.rank,
        .size = control->own.size,
        .timeout = settings->timeout,
        .join_timeout = settings->join_timeout,
        .flows = settings->flows,
        .port_count = control->port_count,
        .transport = settings->transport,
        .require = settings->require,
        .measures = settings->measures,
        .modes = settings->modes,
        .is_clear = !settings->encrypts,
        .key_pair = &control->attachment.key_pair,
        .catalog = &settings->catalog,
        .planned = settings->planned.plan ? &settings->planned : NULL,
        .controller = settings->controller.name[0] ? &settings->controller : NULL,
        .aggregators = settings->aggregators,
        .aggregator_count = settings->aggregator_count,
        .name = control->name,
        .host = control->host,
        .weight = settings->weight,
        .hints = control->hints,
        .notes = &notes,
    };
}

/* A torchrun worker whose attempt ends meanwhile leaves its place to its replacement. Returns when
 * to look again. */
static nf_time check_attempt(struct nf_control *control)
{
    struct nf_error error;

    if (!nf_attempt_check(&error)) {
        nf_session_abort(control->session, &error, nf_now());
        nf_runtime_step(&control->member);
    }
    return nf_session_state(control->session) == NF_SESSION_MEETING
               ? nf_now() + ATTEMPT_CHECK_INTERVAL
               : NF_NEVER;
}

/* With the lock. */
static bool run_session(struct nf_control *control, struct nf_session_config *config,
                        struct nf_error *error)
{
    nf_time check_at = !config->table && config->size > 1 && nf_attempt_read().known ? 0 : NF_NEVER;

    if (!nf_random_bytes(config->random_key, sizeof config->random_key, error))
        return false;
    control->session = nf_session_create(config, &control->driver, nf_now());
    explicit_bzero(config->random_key, sizeof config->random_key);
    if (!control->session)
        return nf_fail_memory(error);
    nf_control_deliver_early_events(control);
    nf_runtime_step(&control->member);
    while (!nf_control_has_joined(control)) {
        if (check_at <= nf_now())
            check_at = check_attempt(control);
        else if (!nf_control_wait(control, check_at, error))
            return false;
    }
    if (!nf_session_has_started(control->session)) {
        *error = *nf_session_error(control->session);
        return false;
    }
    nf_local_settle(&control->attachment);
    return true;
}

bool nf_control_open(struct nf_control *control, uint32_t size, const struct nf_route_hints *hints,
                     const struct nf_control *parent, bool succeeds, struct nf_peer_info *info,
                     struct nf_error *error)
{
    pthread_mutex_lock(&nf_runtime_lock);
    bool ok = nf_control_open_locked(control, size, hints, parent, succeeds, error);
    pthread_mutex_unlock(&nf_runtime_lock);
    *info = control->own;
    return ok;
}

bool nf_control_join(struct nf_control *control, const struct nf_peer_info *own,
                     struct nf_blob *table, struct nf_error *error)
{
    pthread_mutex_lock(&nf_runtime_lock);
    control->own = *own;
    struct nf_session_config config = configure(control);
    config.table = table;
    bool ok = run_session(control, &config, error);
    nf_blob_release(table);
    pthread_mutex_unlock(&nf_runtime_lock);
    return ok;
}

bool nf_control_meet(struct nf_control *control, const struct nf_identity *identity,
                     struct nf_error *error)
{
    struct nf_bootstrap bootstrap;
    bool ok = nf_bootstrap_init(&bootstrap, identity, control->settings, error);

    pthread_mutex_lock(&nf_runtime_lock);
    control->own.rank = identity->rank;
    control->own.size = identity->size;
    control->port_count = nf_plan_port_count(identity->size, control->settings->flows);
    control->dialer.ports = control->settings->ports;
    control->bootstrap = &bootstrap;
    struct nf_session_config config = configure(control);
    nf_bootstrap_configure(&bootstrap, &config);
    ok = nf_bootstrap_conclude(&bootstrap, ok && run_session(control, &config, error), error);
    control->bootstrap = NULL;
    pthread_mutex_unlock(&nf_runtime_lock);
    return ok;
}
