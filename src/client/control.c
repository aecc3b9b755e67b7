#include "base/clock.h"
#include "base/log.h"
#include "client/control_private.h"
#include "client/data_shards.h"
#include "client/planned.h"
#include "client/threads.h"
#include "plan/limits.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(NF_INTERFACES_MAX <= NF_FLOWS_MAX, "peer info has a port for each interface");

static struct nf_control *control_of(struct nf_session_driver *driver)
{
    return NF_CONTAINER(driver, struct nf_control, driver);
}

/* ---- This rank's peer info ---- */

bool nf_control_open_locked(struct nf_control *control, uint32_t size,
                            const struct nf_route_hints *hints, const struct nf_control *parent,
                            bool succeeds, struct nf_error *error)
{
    const struct nf_settings *settings = control->settings;
    struct nf_peer_info *info = &control->own;
    const struct nf_endpoint *master = control->bootstrap ? &control->bootstrap->master : NULL;
    struct nf_own_address *own = &control->address;

    control->hints = *hints;
    control->port_count = nf_plan_port_count(size, settings->flows);
    if (parent)
        *own = parent->address;
    else if (!nf_own_address_find(own, settings, hints, master, error))
        return false;
    bool is_routed = own->choice.reason == NF_BY_ROUTE && nf_address_is_any(&settings->advertise);
    info->hint = is_routed ? (uint8_t)hints->used : NF_HINTS;
    info->timeout_ms = (uint32_t)nf_min(settings->timeout / NF_MILLISECOND, UINT32_MAX);
    info->flows = (uint8_t)settings->flows;
    info->modes = settings->modes;
    info->is_clear = !settings->encrypts;
    info->node = nf_planned_find_node(&settings->planned, &own->advertised);
    info->shares =
        (settings->planned.plan ? nf_stored_hash(&settings->planned) << 1 : 0) | settings->measures;
    if (settings->controller.name[0]) {
        info->controller = nf_variable("NETFOLD_NODE") ? NF_PEER_BY_NODE : NF_PEER_BY_HOSTNAME;
        info->name = nf_own_host_hash();
    }
    control->attachment.threads = nf_threads_expect(settings, own->link_rate);
    return nf_local_attach(&control->attachment, control->member.runtime, settings, own,
                           (uint32_t)nf_max(control->port_count, own->choice.count),
                           succeeds ? &parent->attachment : NULL, info, error);
}

/* ---- What the session does to the world ---- */

static struct nf_datapath *lock(struct nf_session_driver *driver)
{
    struct nf_data_job *job = control_of(driver)->attachment.job;
    struct nf_datapath *datapath = nf_data_job_lock(job);

    nf_data_job_read_clock(job);
    return datapath;
}

static void unlock(struct nf_session_driver *driver, bool changed)
{
    struct nf_data_job *job = control_of(driver)->attachment.job;

    if (changed)
        nf_data_job_refresh(job);
    nf_data_job_unlock(job);
}

static bool open_master(struct nf_session_driver *driver, struct nf_endpoint *master,
                        struct nf_error *error)
{
    struct nf_control *control = control_of(driver);

    return nf_bootstrap_open_master(control->bootstrap, control->dialer.loop, master, error);
}

static bool describe(struct nf_session_driver *driver, const struct nf_route_hints *hints,
                     enum nf_hint server, struct nf_meet *meet, struct nf_error *error)
{
    struct nf_control *control = control_of(driver);

    if (!control->attachment.endpoint &&
        !nf_control_open_locked(control, control->own.size, hints, NULL, false, error))
        return false;
    memcpy(meet->info, &control->own, sizeof control->own);
    return nf_bootstrap_describe(control->bootstrap, server == NF_HINT_MASTER, meet, error);
}

/* Rank 0's peer info is unique to the job, so the token is fresh. The proof for shared memory is in
 * no packet, and is secret if the key is, or that info. */
static const struct nf_peer_table *take_peers(struct nf_session_driver *driver,
                                              struct nf_blob *table, uint64_t *job,
                                              struct nf_error *error)
{
    struct nf_control *control = control_of(driver);
    uint64_t words[NF_SECRET_SIZE / sizeof(uint64_t)];

    if (!nf_peer_table_init(control->peers, table, &control->own, error) ||
        !nf_key_derive(&control->settings->key, control->peers->of, sizeof control->own,
                       (uint8_t *)words, error) ||
        !nf_data_job_activate(control->attachment.job, nf_max(words[0], 1), words[2],
                              control->own.rank, control->peers, error))
        return NULL;
    nf_data_job_name(control->attachment.job, control->name);
    *job = words[1];
    return control->peers;
}

static uint32_t route_block(struct nf_session_driver *driver, const struct nf_address *remote)
{
    return nf_data_job_route_block(control_of(driver)->attachment.job, remote);
}

static enum nf_readiness connect_local(struct nf_session_driver *driver,
                                       struct nf_rank_config *config, struct nf_error *error)
{
    struct nf_data_job *job = control_of(driver)->attachment.job;

    return nf_data_job_connect_local(nf_data_job_shard(job, config->shard->index), config, error);
}

static void log_line(struct nf_session_driver *driver, const char *line)
{
    (void)driver;
    nf_log_or_drop("%s", line);
}

static uint32_t list_interfaces(struct nf_session_driver *driver, const struct nf_address **own)
{
    const struct nf_interface_choice *choice = &control_of(driver)->address.choice;

    *own = choice->addresses;
    return choice->count;
}

static void start_threads(struct nf_session_driver *driver, struct nf_thread_offer *offer)
{
    struct nf_control *control = control_of(driver);

    *offer = control->attachment.threads;
    nf_threads_start(offer, control->settings, control->address.link_rate, control->peers,
                     control->attachment.job);
}

/* A rank that never expected several threads may share its sockets with other jobs. */
static bool keep_threads(struct nf_session_driver *driver, uint32_t count, uint32_t ports,
                         struct nf_error *error)
{
    const struct nf_attachment *attachment = &control_of(driver)->attachment;

    nf_data_job_keep_shards(attachment->job, count);
    return attachment->threads.count == 1 ||
           nf_data_job_deal_sockets(attachment->job, ports, error);
}

/* ---- What the world does to the session ---- */

static void deliver(struct nf_control *control, const struct nf_channel_event *event, bool is_first)
{
    if (is_first)
        nf_session_accept(control->session, event->channel, event->message, nf_now());
    else
        nf_session_handle(control->session, event, nf_now());
    control->member.deadline = 0;
}

static void free_early_event(struct nf_control *control, struct nf_early_event *early)
{
    STAILQ_REMOVE(&control->early, early, nf_early_event, link);
    nf_message_free(early->message);
    free(early);
}

void nf_control_deliver_early_events(struct nf_control *control)
{
    for (struct nf_early_event *early; (early = STAILQ_FIRST(&control->early));) {
        deliver(control, &early->event, early->is_first);
        free_early_event(control, early);
    }
}

static void forget_channel(struct nf_control *control, const struct nf_channel *channel)
{
    for (struct nf_early_event *each = STAILQ_FIRST(&control->early), *next = NULL; each;
         each = next) {
        next = STAILQ_NEXT(each, link);
        if (each->event.channel == channel)
            free_early_event(control, each);
    }
}

/* A child whose channel ends comes again, and repeats its messages. */
static void take_event(struct nf_control *control, const struct nf_channel_event *event,
                       bool is_first)
{
    if (control->session) {
        deliver(control, event, is_first);
        return;
    }
    struct nf_early_event *early = event->message ? malloc(sizeof *early) : NULL;
    struct nf_message *copy = early ? nf_message_copy(event->message) : NULL;
    if (copy) {
        *early = (struct nf_early_event){{0}, {event->kind, event->channel, copy}, copy, is_first};
        STAILQ_INSERT_TAIL(&control->early, early, link);
        return;
    }
    free(early);
    forget_channel(control, event->channel);
    if (event->message)
        nf_channel_close(event->channel);
}

static void handle(struct nf_handler *handler, const struct nf_channel_event *event)
{
    take_event(NF_CONTAINER(handler, struct nf_control, handler), event, false);
}

static void accept_channel(struct nf_attachment *attachment, struct nf_channel *channel,
                           const struct nf_message *message)
{
    struct nf_control *control = NF_CONTAINER(attachment, struct nf_control, attachment);

    nf_channel_adopt(channel, &control->handler);
    take_event(control, &(struct nf_channel_event){NF_CHANNEL_MESSAGE, channel, message}, true);
}

/* A job that runs has its connections already, and can wait for descriptors to come free. */
static void starve(struct nf_attachment *attachment, const struct nf_error *why)
{
    struct nf_control *control = NF_CONTAINER(attachment, struct nf_control, attachment);
    struct nf_error error;

    if (!control->session || nf_session_has_started(control->session))
        return;
    nf_error_set(&error, why->status, "rank %u %s", control->own.rank, why->message);
    nf_session_abort(control->session, &error, nf_now());
    control->member.deadline = 0;
}

bool nf_control_has_joined(const struct nf_control *control)
{
    return (nf_session_has_started(control->session) || nf_session_error(control->session)) &&
           !(control->bootstrap && nf_bootstrap_is_serving(control->bootstrap));
}

bool nf_control_wait(struct nf_control *control, nf_time until, struct nf_error *error)
{
    return nf_runtime_wait(&control->member, until) ||
           nf_fail(error, NETFOLD_ERR_ABORTED, "the process is exiting");
}

/* All that a caller may be waiting for, as one number. */
static unsigned progress_of(const struct nf_control *control)
{
    return (unsigned)nf_control_has_joined(control) |
           (unsigned)(nf_session_state(control->session) == NF_SESSION_ENDED) << 1 |
           (control->shrink ? control->shrink->state << 2 : 0);
}

static nf_time step(struct nf_member *member, bool is_due)
{
    struct nf_control *control = NF_CONTAINER(member, struct nf_control, member);
    bool has_news = control->attachment.job && nf_data_job_take_news(control->attachment.job);
    bool is_serving = control->bootstrap && nf_bootstrap_is_serving(control->bootstrap);

    if (!control->session || !(is_due || has_news || is_serving))
        return member->deadline;
    if (has_news)
        nf_session_note_news(control->session);
    nf_time deadline = nf_session_step(control->session, nf_now());
    if (control->bootstrap)
        deadline = nf_min(deadline, nf_bootstrap_step(control->bootstrap, control->session));
    if (progress_of(control) != control->last_signalled)
        nf_runtime_signal(member);
    control->last_signalled = progress_of(control);
    return deadline;
}

/* ---- The whole ---- */

struct nf_control *nf_control_create(struct nf_settings *settings, struct nf_peer_table *peers,
                                     struct nf_error *error)
{
    struct nf_control *control = malloc(sizeof *control);

    if (!control) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    *control = (struct nf_control){
        .driver = {&control->dialer.io, &nf_standard_trees, lock, unlock, open_master, describe,
                   take_peers, route_block, connect_local, log_line, list_interfaces, start_threads,
                   keep_threads},
        .member = {step},
        .handler = {handle},
        .attachment = {accept_channel, starve},
        .settings = settings,
        .peers = peers,
        .own = nf_peer_blank(),
        .early = STAILQ_HEAD_INITIALIZER(control->early),
    };
    pthread_mutex_lock(&nf_runtime_lock);
    bool ok = nf_runtime_add(&control->member, error);
    if (ok)
        control->dialer = nf_dialer_make(nf_runtime_loop(control->member.runtime), &settings->key,
                                         settings->ports, &control->handler);
    pthread_mutex_unlock(&nf_runtime_lock);
    if (ok)
        return control;
    free(control);
    return NULL;
}

void nf_control_destroy(struct nf_control *control)
{
    if (!control)
        return;
    pthread_mutex_lock(&nf_runtime_lock);
    while (!STAILQ_EMPTY(&control->early)) {
        struct nf_channel *channel = STAILQ_FIRST(&control->early)->event.channel;

        forget_channel(control, channel);
        nf_channel_close(channel);
    }
    nf_local_detach(&control->attachment);
    nf_session_destroy(control->session);
    nf_peer_table_free(control->peers);
    nf_runtime_remove(&control->member);
    pthread_mutex_unlock(&nf_runtime_lock);
    free(control);
}

struct nf_data_job *nf_control_job(const struct nf_control *control)
{
    return control->attachment.job;
}

const struct nf_session *nf_control_session(const struct nf_control *control)
{
    return control->session;
}
