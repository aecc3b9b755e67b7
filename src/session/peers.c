#include "session/peers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nf_peer_info nf_peer_blank(void)
{
    return (struct nf_peer_info){.magic = {'n', 'f', 'l', 'd'}, .version = NF_PROTOCOL_VERSION};
}

#define HEAD_SIZE offsetof(struct nf_peer_info, rank)
#define TAIL_SIZE (sizeof(struct nf_peer_info) - offsetof(struct nf_peer_info, status))

_Static_assert(HEAD_SIZE + TAIL_SIZE == NETFOLD_HANDLE_SIZE,
               "a handle has the rest of the peer info");

void nf_peer_to_handle(const struct nf_peer_info *info, void *handle)
{
    memcpy(handle, info, HEAD_SIZE);
    memcpy((char *)handle + HEAD_SIZE, (const char *)(info + 1) - TAIL_SIZE, TAIL_SIZE);
}

struct nf_peer_info nf_peer_from_handle(const void *handle, uint32_t rank, uint32_t size)
{
    struct nf_peer_info info = {.rank = rank, .size = size};

    memcpy(&info, handle, HEAD_SIZE);
    memcpy((char *)(&info + 1) - TAIL_SIZE, (const char *)handle + HEAD_SIZE, TAIL_SIZE);
    return info;
}

void nf_peer_set_failure(struct nf_peer_info *info, const struct nf_error *error)
{
    info->status = (uint8_t)error->status;
    snprintf(info->failure, sizeof info->failure, "%.107s", error->message);
}

struct nf_address nf_peer_address(const struct nf_peer_info *info, uint16_t port,
                                  const struct nf_route_hints *hints)
{
    const struct nf_address *hint = hints && info->hint < NF_HINTS ? &hints->of[info->hint] : NULL;
    struct nf_address address = {.port = port};

    memcpy(address.ip, info->ip, sizeof address.ip);
    if (hint && hint->port != 0 && nf_address_is_loopback(&address) &&
        !nf_address_is_loopback(hint))
        memcpy(address.ip, hint->ip, sizeof address.ip);
    return address;
}

static bool check_identity(const struct nf_peer_info *info, uint32_t place,
                           const struct nf_peer_info *own, struct nf_error *error)
{
    if (memcmp(info->magic, own->magic, sizeof own->magic) != 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the exchange brought nothing from rank %u",
                       place);
    if (info->version != own->version)
        return nf_fail(error, NETFOLD_ERR_VERSION,
                       "rank %u speaks protocol version %u, and rank %u version %u", place,
                       info->version, own->rank, own->version);
    if (info->status != NETFOLD_OK)
        return nf_fail(error, NETFOLD_ERR_PEER, "rank %u could not start: %.107s", place,
                       info->failure);
    if (info->size != own->size)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "rank %u gives the job's size as %u, and rank %u as %u", place, info->size,
                       own->rank, own->size);
    if (info->rank != place)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "two processes claim rank %u: the one in place %u does", info->rank, place);
    return true;
}

static bool check_mode(const struct nf_peer_info *info, const struct nf_peer_info *own,
                       const char *variable, const char *value, const char *own_value,
                       struct nf_error *error)
{
    return strcmp(value, own_value) == 0 ||
           nf_fail(error, NETFOLD_ERR_MISMATCH, "ranks %u and %u disagree on %s: %s and %s",
                   info->rank, own->rank, variable, value, own_value);
}

static bool check_settings(const struct nf_peer_info *info, const struct nf_peer_info *own,
                           struct nf_error *error)
{
    if (memcmp(info->key_check, own->key_check, sizeof own->key_check) != 0)
        return nf_fail(error, NETFOLD_ERR_KEY, "wrong key: ranks %u and %u hold different ones",
                       info->rank, own->rank);
    if (!check_mode(info, own, "NETFOLD_REPRODUCIBLE",
                    nf_reproducible_name(info->modes.reproducible),
                    nf_reproducible_name(own->modes.reproducible), error) ||
        !check_mode(info, own, "NETFOLD_WIRE", nf_wire_name(info->modes.wire),
                    nf_wire_name(own->modes.wire), error) ||
        !check_mode(info, own, "NETFOLD_COMPRESS", nf_compress_name(info->modes.compress),
                    nf_compress_name(own->modes.compress), error) ||
        !check_mode(info, own, "NETFOLD_ENCRYPT", info->is_clear ? "off" : "on",
                    own->is_clear ? "off" : "on", error))
        return false;
    if (info->flows != own->flows)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "ranks %u and %u disagree on NETFOLD_LANES: %u and %u (0 is unset)",
                       info->rank, own->rank, info->flows, own->flows);
    if (!info->controller != !own->controller)
        return nf_fail(error, NETFOLD_ERR_MISMATCH,
                       "ranks %u and %u disagree on whether NETFOLD_CONTROLLER is set", info->rank,
                       own->rank);
    if (!own->controller && info->shares != own->shares)
        return nf_fail(error, NETFOLD_ERR_MISMATCH, "ranks %u and %u disagree on %s", info->rank,
                       own->rank,
                       (info->shares | own->shares) > 1 ? "NETFOLD_PLAN" : "NETFOLD_SPLIT");
    return true;
}

bool nf_peer_check(const struct nf_peer_info *info, uint32_t place, const struct nf_peer_info *own,
                   struct nf_error *error)
{
    return check_identity(info, place, own, error) && check_settings(info, own, error);
}

/* Finds the machines through a hash table, which holds each one's first rank plus one. */
static bool number_machines(struct nf_peer_table *peers)
{
    uint64_t cells = nf_power_above(2 * (uint64_t)peers->size);
    uint32_t *firsts = calloc(cells, sizeof *firsts);

    for (uint32_t rank = 0; firsts && rank < peers->size; rank++) {
        const uint8_t *machine = peers->of[rank].machine;
        uint64_t cell = 0;

        memcpy(&cell, machine, sizeof cell);
        for (cell = nf_mix(cell) % cells;
             firsts[cell] &&
             memcmp(peers->of[firsts[cell] - 1].machine, machine, sizeof cell) != 0;)
            cell = (cell + 1) % cells;
        peers->machines[rank] =
            firsts[cell] ? peers->machines[firsts[cell] - 1] : peers->machine_count++;
        firsts[cell] = firsts[cell] ? firsts[cell] : rank + 1;
    }
    bool ok = firsts != NULL;
    free(firsts);
    return ok;
}

bool nf_peer_table_init(struct nf_peer_table *peers, struct nf_blob *table,
                        const struct nf_peer_info *own, struct nf_error *error)
{
    *peers = (struct nf_peer_table){.size = own->size, .timeout = NF_NEVER, .buffer = UINT32_MAX};
    if (own->size == 0 || !table || table->size != own->size * sizeof *own)
        return nf_fail(error, NETFOLD_ERR_INVALID, "the peer table is not one of %u ranks",
                       own->size);
    peers->table = nf_blob_retain(table);
    peers->of = (const void *)table->data;
    for (uint32_t rank = 0; rank < own->size; rank++) {
        const struct nf_peer_info *info = &peers->of[rank];

        if (!nf_peer_check(info, rank, own, error))
            return false;
        peers->timeout = nf_min(peers->timeout, nf_max(info->timeout_ms, 1) * NF_MILLISECOND);
        peers->buffer = (uint32_t)nf_min(peers->buffer, info->buffer);
    }
    if (memcmp(&peers->of[own->rank], own, sizeof *own) != 0)
        return nf_fail(error, NETFOLD_ERR_MISMATCH, "two processes claim rank %u", own->rank);
    peers->machines = calloc(own->size, sizeof *peers->machines);
    return (peers->machines && number_machines(peers)) || nf_fail_memory(error);
}

void nf_peer_table_free(struct nf_peer_table *peers)
{
    nf_blob_release(peers->table);
    free(peers->machines);
    *peers = (struct nf_peer_table){0};
}
