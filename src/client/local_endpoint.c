#include "client/local_endpoint.h"

#include "base/log.h"
#include "channel/dialer.h"
#include "client/data_shards.h"
#include "client/threads.h"
#include "net/host_id.h"
#include "transport/shm_self_test.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* So many communicators can run side by side, each with its own sockets and thread. Further ones
 * share those. */
#define ENGINES_USUAL 4
/* One with several threads cannot share, and gets an engine while there are fewer than these. */
#define ENGINES_FOR_THREADS 12

struct nf_data_engine_slot {
    struct nf_data_engine *engine;
    struct nf_data_engine_slot *next;
    uint32_t jobs;
    bool is_joining; /* One of its jobs is. */
};

struct nf_local_endpoint {
    struct nf_acceptor acceptor;
    struct nf_key key;
    struct nf_data_engine_config config;
    struct nf_listener *listener;
    uint16_t port;
    struct nf_key_pair key_pair;
    uint8_t key_check[NF_SECRET_SIZE];
    uint32_t last_number;
    struct nf_data_engine_slot *slots;
    LIST_HEAD(, nf_attachment) attachments; /* The newest is first. */
    LIST_ENTRY(nf_local_endpoint) link;
};

static LIST_HEAD(, nf_local_endpoint) endpoints = LIST_HEAD_INITIALIZER(endpoints);

/* ---- The control port ---- */

/* A communicator that has been shrunk gives way to its successor. */
static void accept_channel(struct nf_acceptor *acceptor, struct nf_channel *channel,
                           const struct nf_message *message)
{
    struct nf_local_endpoint *endpoint = NF_CONTAINER(acceptor, struct nf_local_endpoint, acceptor);
    const struct nf_session_id *to = nf_message_addressee(message);
    struct nf_attachment *attachment = LIST_FIRST(&endpoint->attachments);

    if (!to) {
        struct nf_error why = nf_message_unexpected(message);

        nf_channel_refuse(channel, &why);
        return;
    }
    while (attachment && attachment->id.number != to->number)
        attachment = LIST_NEXT(attachment, link);
    if (attachment && attachment->id.generation == to->generation) {
        nf_channel_trust(channel);
        attachment->accept(attachment, channel, message);
        return;
    }
    nf_channel_send(channel, NF_MESSAGE(ABSENT, .absent = {attachment != NULL}));
    nf_channel_close(channel);
}

static void note_failure(struct nf_acceptor *acceptor, const struct nf_address *peer,
                         const struct nf_error *why)
{
    struct nf_local_endpoint *endpoint = NF_CONTAINER(acceptor, struct nf_local_endpoint, acceptor);

    for (struct nf_attachment *each = LIST_FIRST(&endpoint->attachments); each && !peer;
         each = LIST_NEXT(each, link))
        each->starve(each, why);
}

static bool adopt_data(struct nf_data_job *job, int fd, const struct nf_preface *preface)
{
    struct nf_data_job *shard = nf_data_job_shard(job, preface->shard);

    return shard && nf_data_job_adopt(shard, fd, preface);
}

static void take_data(struct nf_acceptor *acceptor, int fd, const struct nf_preface *preface)
{
    struct nf_local_endpoint *endpoint = NF_CONTAINER(acceptor, struct nf_local_endpoint, acceptor);
    struct nf_attachment *each = LIST_FIRST(&endpoint->attachments);

    while (each && !adopt_data(each->job, fd, preface))
        each = LIST_NEXT(each, link);
    if (!each)
        nf_close(&fd);
}

static void close_endpoint(struct nf_local_endpoint *endpoint)
{
    nf_listener_close(endpoint->listener);
    for (struct nf_data_engine_slot *slot = endpoint->slots, *next = NULL; slot; slot = next) {
        next = slot->next;
        nf_data_engine_destroy(slot->engine);
        free(slot);
    }
    LIST_REMOVE(endpoint, link);
    OPENSSL_cleanse(endpoint, sizeof *endpoint);
    free(endpoint);
}

static bool open_port(struct nf_local_endpoint *endpoint, struct nf_runtime *runtime,
                      struct nf_error *error)
{
    static const char label[] = "netfold key check";
    struct nf_address address = endpoint->config.local;
    struct nf_key_pair *pair = &endpoint->key_pair;
    struct nf_keyring ring = {0};

    if (!nf_random_bytes(pair->private_key, sizeof pair->private_key, error) ||
        !nf_key_pair_complete(pair, error) ||
        !nf_key_derive(&endpoint->key, label, sizeof label - 1, endpoint->key_check, error) ||
        !nf_port_key(&endpoint->key, pair->fingerprint, ring.keys, error))
        return false;
    endpoint->listener = nf_loop_listen(nf_runtime_loop(runtime), &address, endpoint->config.ports,
                                        &ring, &endpoint->acceptor, error);
    endpoint->port = address.port;
    return endpoint->listener != NULL;
}

static bool fits(const struct nf_local_endpoint *endpoint, const struct nf_key *key,
                 const struct nf_data_engine_config *config)
{
    const struct nf_data_engine_config *own = &endpoint->config;

    return nf_key_equal(&endpoint->key, key) &&
           memcmp(&own->local, &config->local, sizeof own->local) == 0 &&
           own->ports.first == config->ports.first && own->ports.last == config->ports.last &&
           own->udp.buffer == config->udp.buffer && own->udp.batching == config->udp.batching &&
           own->udp.dscp == config->udp.dscp;
}

static struct nf_local_endpoint *find_endpoint(struct nf_runtime *runtime,
                                               const struct nf_settings *settings,
                                               const struct nf_own_address *own,
                                               struct nf_error *error)
{
    static const struct nf_address any;
    struct nf_data_engine_config config = {own->is_confined ? own->choice.addresses[0] : any,
                                           settings->ports, settings->udp,
                                           nf_runtime_poller(runtime)};
    struct nf_local_endpoint *endpoint = LIST_FIRST(&endpoints);

    while (endpoint && !fits(endpoint, &settings->key, &config))
        endpoint = LIST_NEXT(endpoint, link);
    if (endpoint)
        return endpoint;
    endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    *endpoint = (struct nf_local_endpoint){
        {accept_channel, note_failure, take_data}, settings->key, config};
    LIST_INSERT_HEAD(&endpoints, endpoint, link);
    if (open_port(endpoint, runtime, error))
        return endpoint;
    close_endpoint(endpoint);
    return NULL;
}

/* ---- Engines ---- */

static struct nf_data_engine_slot *add_engine(struct nf_local_endpoint *endpoint,
                                              struct nf_error *error)
{
    struct nf_data_engine_slot *slot = calloc(1, sizeof *slot);

    if (slot ? !(slot->engine = nf_data_engine_create(&endpoint->config, error))
             : !nf_fail_memory(error)) {
        free(slot);
        return NULL;
    }
    slot->next = endpoint->slots;
    return endpoint->slots = slot;
}

/* A range of ports has room for the usual engines, of which one must stay for the rest to share. */
static uint32_t engines_for_threads(const struct nf_local_endpoint *endpoint,
                                    const struct nf_thread_offer *threads)
{
    return endpoint->config.ports.first > 0 && threads->asked == 0 ? ENGINES_USUAL - 1
                                                                   : ENGINES_FOR_THREADS;
}

/* An engine tells jobs apart by their tokens, so two ranks of one job cannot share it. Threads of
 * one process may be such ranks, but only while both are joining. */
static struct nf_data_engine_slot *pick_engine(struct nf_local_endpoint *endpoint,
                                               struct nf_thread_offer *threads,
                                               struct nf_error *error)
{
    struct nf_data_engine_slot *best = NULL;
    uint32_t count = 0;

    for (struct nf_data_engine_slot *slot = endpoint->slots; slot; slot = slot->next, count++) {
        if (!slot->is_joining && !nf_data_engine_next_shard(slot->engine) &&
            (!best || slot->jobs < best->jobs))
            best = slot;
    }
    if (best && best->jobs == 0)
        return best;
    if (count >= engines_for_threads(endpoint, threads))
        nf_threads_limit(threads, 1, "has too many other communicators");
    return best && count >= ENGINES_USUAL && threads->count == 1 ? best
                                                                 : add_engine(endpoint, error);
}

/* One idle engine stays, for a program that makes and frees communicators in turn. */
static void free_idle_engines(struct nf_local_endpoint *endpoint)
{
    bool has_spare = false;

    for (struct nf_data_engine_slot **link = &endpoint->slots; *link;) {
        struct nf_data_engine_slot *slot = *link;

        if (slot->jobs == 0 && has_spare) {
            *link = slot->next;
            nf_data_engine_destroy(slot->engine);
            free(slot);
        } else {
            has_spare |= slot->jobs == 0;
            link = &slot->next;
        }
    }
}

/* ---- Communicators ---- */

/* A machine is a running kernel and a network namespace. The address tells apart virtual machines
 * that were cloned while they ran, and ranks that were given a link each. A rank that shares no
 * memory is a machine of its own. */
static bool name_machine(const struct nf_local_endpoint *endpoint, const struct nf_host_id *host,
                         const struct nf_address *address, struct nf_peer_info *info,
                         struct nf_error *error)
{
    uint8_t hash[NF_SECRET_SIZE];
    char text[256];

    if (!host)
        return nf_random_bytes(info->machine, sizeof info->machine, error);
    snprintf(text, sizeof text, "%s %s", host->text, nf_address_format(address).text);
    if (!nf_key_derive(&endpoint->key, text, strlen(text), hash, error))
        return false;
    memcpy(info->machine, hash, sizeof info->machine);
    return true;
}

/* It warns once, however many communicators the program makes. */
static bool can_share_memory(void)
{
    static bool is_refused;
    struct nf_error why;

    if (!is_refused && !nf_shm_works(&why)) {
        is_refused = true;
        nf_log_or_drop("warning: %s, so this rank uses sockets in place of shared memory",
                       why.message);
    }
    return !is_refused;
}

bool nf_local_attach(struct nf_attachment *attachment, struct nf_runtime *runtime,
                     const struct nf_settings *settings, const struct nf_own_address *own,
                     uint32_t sockets, const struct nf_attachment *predecessor,
                     struct nf_peer_info *info, struct nf_error *error)
{
    struct nf_local_endpoint *endpoint =
        predecessor ? predecessor->endpoint : find_endpoint(runtime, settings, own, error);

    if (!endpoint)
        return false;
    attachment->endpoint = endpoint;
    attachment->key_pair = endpoint->key_pair;
    attachment->id = predecessor
                         ? (struct nf_session_id){predecessor->id.number,
                                                  (uint16_t)(predecessor->id.generation + 1)}
                         : (struct nf_session_id){++endpoint->last_number};
    LIST_INSERT_HEAD(&endpoint->attachments, attachment, link);
    attachment->slot = pick_engine(endpoint, &attachment->threads, error);
    if (!attachment->slot)
        return false;
    attachment->slot->jobs++;
    attachment->is_joining = attachment->slot->is_joining = true;
    attachment->job = nf_data_engine_add_job(attachment->slot->engine);

    memcpy(info->secret, endpoint->key_pair.fingerprint, sizeof info->secret);
    memcpy(info->key_check, endpoint->key_check, sizeof info->key_check);
    memcpy(info->ip, own->advertised.ip, sizeof info->ip);
    info->number = attachment->id.number;
    info->generation = (uint16_t)attachment->id.generation;
    info->control_port = endpoint->port;
    struct nf_host_id host = nf_host_id();
    bool shares_memory = settings->shared_memory && host.exact && can_share_memory();
    return (attachment->job || nf_fail_memory(error)) &&
           name_machine(endpoint, shares_memory ? &host : NULL, own->choice.addresses, info,
                        error) &&
           nf_data_engine_offer(attachment->slot->engine,
                                (uint32_t)nf_max(sockets, attachment->threads.count), shares_memory,
                                info, error);
}

void nf_local_settle(struct nf_attachment *attachment)
{
    if (attachment->is_joining)
        attachment->is_joining = attachment->slot->is_joining = false;
}

void nf_local_detach(struct nf_attachment *attachment)
{
    if (!attachment->endpoint)
        return;
    nf_local_settle(attachment);
    nf_data_job_keep_shards(attachment->job, 1);
    nf_data_job_remove(attachment->job);
    if (attachment->slot)
        attachment->slot->jobs--;
    LIST_REMOVE(attachment, link);
    if (LIST_EMPTY(&attachment->endpoint->attachments))
        close_endpoint(attachment->endpoint);
    else
        free_idle_engines(attachment->endpoint);
    attachment->endpoint = NULL;
    OPENSSL_cleanse(&attachment->key_pair, sizeof attachment->key_pair);
}

void nf_local_visit_engines(void (*visit)(struct nf_data_engine *engine))
{
    for (struct nf_local_endpoint *each = LIST_FIRST(&endpoints); each;
         each = LIST_NEXT(each, link)) {
        for (const struct nf_data_engine_slot *slot = each->slots; slot; slot = slot->next) {
            for (struct nf_data_engine *engine = slot->engine; engine;
                 engine = nf_data_engine_next_shard(engine))
                visit(engine);
        }
    }
}

void nf_local_forget(void)
{
    LIST_INIT(&endpoints);
}
