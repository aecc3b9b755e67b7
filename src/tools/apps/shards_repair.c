/* A lost shard is a sum of k others, each times a factor, and adding is XOR. So each helper scales
 * what it has, and the network adds. */
#include "base/log.h"
#include "tools/apps/erasure.h"
#include "util/output.h"

#include <string.h>
#include <unistd.h>

struct repair {
    struct nf_tool *tool;
    struct nf_shards *shards;
    struct nf_shard_list *lost;
    bool has_manifest;
    uint8_t *states; /* The states of each rank's shards, which all ranks share. */
    uint8_t *known;  /* The same states before the latest exchange. */

    struct nf_mixer mixer; /* Computes this rank's part of one lost shard. */
    uint64_t sent;
    uint64_t received;
    struct nf_output output;
    struct nf_meter meter;
};

/* ---- What the ranks have ---- */

/* A rank without a manifest, such as one with a new disk, gets the others'. */
static bool share_manifest(struct repair *repair)
{
    struct nf_tool *tool = repair->tool;
    struct nf_manifest *manifest = &repair->shards->manifest;
    const char *path = nf_manifest_path(tool, repair->shards->folder);
    struct nf_manifest own;
    struct nf_error fault;

    repair->has_manifest = nf_manifest_read(&own, path, &fault);
    int32_t first = repair->has_manifest ? tool->rank : tool->size;
    if (!repair->has_manifest && access(path, F_OK) == 0 && tool->rank == 0)
        return nf_tool_fail(tool, "%s; to repair into that folder, remove it first", fault.message);
    if (!repair->has_manifest && access(path, F_OK) == 0)
        nf_log("warning: rank %d: %s", tool->rank, fault.message);
    if (!nf_tool_check(
            tool, netfold_allreduce(tool->comm, &first, &first, 1, NETFOLD_INT32, NETFOLD_MIN)))
        return false;
    if (first == tool->size)
        return nf_tool_fail_together(tool, "no rank has a manifest: %s", fault.message);
    if (first == tool->rank)
        *manifest = own;
    return nf_tool_check(tool, netfold_broadcast(tool->comm, manifest, sizeof *manifest, first)) &&
           (!repair->has_manifest || memcmp(&own, manifest, sizeof own) == 0 ||
            nf_tool_fail(tool, "%s is of another file or code than rank %d's manifest", path,
                         first));
}

static bool check_lost(const struct repair *repair)
{
    const struct nf_manifest *manifest = &repair->shards->manifest;
    const char *list = "";

    for (uint32_t i = 0; i < repair->lost->count; i++)
        list = nf_arena_print(&repair->tool->arena, "%s%s%u", list, i > 0 ? "," : "",
                              repair->lost->at[i]);
    if (!nf_tool_agree(repair->tool, "--lost", *list ? list : "none"))
        return false;
    for (uint32_t i = 0; i < repair->lost->count; i++) {
        if (repair->lost->at[i] >= nf_shard_count(manifest))
            return nf_tool_fail_together(
                repair->tool, "there is no shard %u: a %u+%u code has 0 to %u", repair->lost->at[i],
                manifest->k, manifest->m, nf_shard_count(manifest) - 1);
    }
    return true;
}

static uint8_t *states_of(const struct repair *repair, uint8_t *table, int rank)
{
    return table + (size_t)rank * nf_shard_count(&repair->shards->manifest);
}

/* Ranks that share a folder would all name the same file. */
static void name_if_new(const struct repair *repair, uint32_t shard)
{
    int first = -1;
    int others = 0;

    for (int rank = 0; rank < repair->tool->size; rank++) {
        uint8_t state = states_of(repair, repair->states, rank)[shard];

        if (nf_shard_is_bad(state) && state != states_of(repair, repair->known, rank)[shard]) {
            others += first >= 0;
            first = first >= 0 ? first : rank;
        }
    }
    if (first >= 0)
        nf_log("warning: shard.%u is %s on rank %d%s", shard,
               nf_shard_state_name(states_of(repair, repair->states, first)[shard]), first,
               others > 0 ? nf_arena_print(&repair->tool->arena, " and %d more", others) : "");
}

static bool share_states(struct repair *repair)
{
    struct nf_tool *tool = repair->tool;

    return nf_tool_check(tool, netfold_allgather(tool->comm, repair->shards->states, repair->states,
                                                 nf_shard_count(&repair->shards->manifest)));
}

static bool is_bad_anywhere(const struct repair *repair, uint32_t shard)
{
    bool bad = false;

    for (int rank = 0; rank < repair->tool->size; rank++)
        bad |= nf_shard_is_bad(states_of(repair, repair->states, rank)[shard]);
    return bad;
}

static bool is_lost(const struct repair *repair, uint32_t shard)
{
    return memchr(repair->lost->at, (int)shard, repair->lost->count) != NULL;
}

/* Shares the shards' states. Once one copy of a shard is bad, all its copies are checked, so that
 * it spoils only one pass. */
static bool check_states(struct repair *repair)
{
    uint32_t count = nf_shard_count(&repair->shards->manifest);

    if (!share_states(repair))
        return false;
    for (uint32_t shard = 0; shard < count; shard++) {
        if (is_bad_anywhere(repair, shard))
            nf_shard_verify(repair->shards, shard);
    }
    if (!share_states(repair))
        return false;
    for (uint32_t shard = 0; repair->tool->rank == 0 && shard < count; shard++) {
        if (!is_lost(repair, shard))
            name_if_new(repair, shard);
    }
    memcpy(repair->known, repair->states, (size_t)repair->tool->size * count);
    return true;
}

/* ---- Which shards are lost ---- */

static bool is_good_anywhere(const struct repair *repair, uint32_t shard)
{
    bool good = false;

    for (int rank = 0; rank < repair->tool->size; rank++)
        good |= states_of(repair, repair->states, rank)[shard] == NF_SHARD_GOOD;
    return good;
}

/* Returns the least busy rank that has an unchecked copy, or -1. Rank 0 comes last, since its link
 * is the one that a repair spares. */
static int choose_checker(const struct repair *repair, const uint32_t *loads, uint32_t shard)
{
    int best = -1;

    for (int rank = 0; rank < repair->tool->size; rank++) {
        if (states_of(repair, repair->states, rank)[shard] == NF_SHARD_UNCHECKED &&
            (best <= 0 || loads[rank] < loads[best]))
            best = rank;
    }
    return best;
}

/* Has one copy of each shard checked, so that ranks that share a folder read it once between them.
 * If that copy is bad, check_states() checks the others. */
static bool check_each_shard(struct repair *repair)
{
    struct nf_tool *tool = repair->tool;
    uint32_t *loads = NF_NEW(&tool->arena, uint32_t, (size_t)tool->size);

    if (!share_states(repair))
        return false;
    for (uint32_t shard = 0; shard < nf_shard_count(&repair->shards->manifest); shard++) {
        int checker = choose_checker(repair, loads, shard);

        if (checker >= 0)
            loads[checker]++;
        if (checker == tool->rank)
            nf_shard_verify(repair->shards, shard);
    }
    return check_states(repair);
}

/* A shard is lost if no rank has a good copy, or if rank 0's is known to be bad. */
static bool find_lost(struct repair *repair)
{
    if (!check_each_shard(repair))
        return false;
    for (uint32_t shard = 0; shard < nf_shard_count(&repair->shards->manifest); shard++) {
        if (!is_good_anywhere(repair, shard) ||
            nf_shard_is_bad(states_of(repair, repair->states, 0)[shard]))
            nf_shard_list_add(repair->lost, shard);
    }
    return true;
}

/* ---- Who reads what ---- */

struct assignment {
    uint32_t target;
    struct nf_shard_list basis;
    int readers[NF_EC_SHARDS_MAX]; /* The rank that reads each shard of the basis. */
    uint32_t *loads;               /* How many shards each rank reads. */
};

/* The least busy rank gets the next shard, and among those the one with the fewest to choose from.
 * Rank 0 also writes, so it comes last. A helper's copy of the lost shard is used only as a last
 * resort. */
static bool assign_one(const struct repair *repair, struct assignment *assignment, bool last_resort)
{
    uint32_t count = nf_shard_count(&repair->shards->manifest);
    struct nf_shard_list *basis = &assignment->basis;
    uint64_t best = UINT64_MAX;

    for (int rank = 0; rank < repair->tool->size; rank++) {
        struct nf_shard_list choices = {0};

        for (uint32_t shard = 0; shard < count; shard++) {
            if (nf_shard_is_usable(states_of(repair, repair->states, rank)[shard]) &&
                (shard != assignment->target || last_resort) &&
                !memchr(basis->at, (int)shard, basis->count))
                nf_shard_list_add(&choices, shard);
        }
        uint64_t cost =
            (uint64_t)(assignment->loads[rank] + (rank == 0 ? count : 0)) << 32 | choices.count;
        if (choices.count > 0 && cost < best) {
            best = cost;
            basis->at[basis->count] = choices.at[0];
            assignment->readers[basis->count] = rank;
        }
    }
    if (best != UINT64_MAX)
        assignment->loads[assignment->readers[basis->count++]]++;
    return best != UINT64_MAX;
}

static bool assign_readers(const struct repair *repair, uint32_t target,
                           struct assignment *assignment)
{
    struct nf_tool *tool = repair->tool;
    uint32_t k = repair->shards->manifest.k;

    *assignment =
        (struct assignment){target, .loads = NF_NEW(&tool->arena, uint32_t, (size_t)tool->size)};
    while (assignment->basis.count < k) {
        if (!assign_one(repair, assignment, false) && !assign_one(repair, assignment, true))
            return nf_tool_fail_together(
                tool, "too few shards: it takes %u, and the ranks have %u that may be good", k,
                assignment->basis.count);
    }
    return true;
}

/* ---- One shard ---- */

static int produce(void *context, void *elements, uint64_t *count)
{
    struct repair *repair = context;
    const struct nf_mixer *mixer = &repair->mixer;

    *count = nf_min(*count, nf_shards_chunk_size(repair->shards, repair->sent));
    for (uint32_t i = 0; i < mixer->sources.count; i++)
        nf_shard_read(repair->shards, mixer->sources.at[i], repair->sent, *count);
    nf_mixer_run(mixer, repair->shards, *count, (uint8_t *[]){elements});
    repair->sent += *count;
    return 0;
}

static int consume(void *context, const void *elements, uint64_t count)
{
    struct repair *repair = context;
    struct nf_shards *shards = repair->shards;
    bool ok =
        nf_output_write(&repair->output, elements, count, repair->received, &repair->tool->error);

    XXH3_128bits_update(shards->hashes[repair->mixer.targets.at[0]], elements, count);
    repair->received += count;
    nf_meter_count(&repair->meter, repair->received, nf_shard_size(&shards->manifest));
    return nf_tool_callback(repair->tool, ok);
}

/* The helpers check their shards as they send them. Sets whether all were good. */
static bool stream(struct repair *repair, const struct assignment *assignment, bool *good)
{
    uint32_t target = assignment->target;
    struct nf_tool *tool = repair->tool;
    struct nf_mixer *mixer = &repair->mixer;
    const struct nf_shard_list *basis = &assignment->basis;

    *mixer = (struct nf_mixer){.targets = {1, {(uint8_t)target}}};
    for (uint32_t i = 0; i < basis->count; i++) {
        if (assignment->readers[i] == tool->rank)
            nf_shard_list_add(&mixer->sources, basis->at[i]);
    }
    nf_mixer_prepare(mixer, repair->shards, basis);
    repair->sent = repair->received = 0;
    repair->meter = nf_tool_meter(tool, nf_arena_print(&tool->arena, "repair of shard %u", target));
    if (!nf_tool_check(tool, netfold_task(tool->comm, NETFOLD_UINT8, NETFOLD_BXOR,
                                          mixer->sources.count > 0 ? produce : NULL,
                                          tool->rank == 0 ? consume : NULL, repair)))
        return false;
    for (uint32_t i = 0; i < mixer->sources.count; i++)
        nf_shard_conclude_check(repair->shards, mixer->sources.at[i]);
    if (!check_states(repair))
        return false;
    *good = true;
    for (uint32_t i = 0; i < basis->count; i++)
        *good &= states_of(repair, repair->states, assignment->readers[i])[basis->at[i]] ==
                 NF_SHARD_GOOD;
    return true;
}

static bool open_output(struct repair *repair, const char *path, uint64_t size)
{
    struct nf_error *error = &repair->tool->error;

    nf_output_close(&repair->output);
    return nf_make_folder(repair->shards->folder, error) &&
           nf_output_open(&repair->output, path, size, error);
}

/* The manifest goes first, so that a repair that is killed between the two can be run again. */
static bool keep(struct repair *repair, uint32_t target)
{
    struct nf_tool *tool = repair->tool;
    struct nf_shards *shards = repair->shards;
    const char *text = nf_manifest_print(&shards->manifest, &tool->arena);
    struct nf_output manifest = {0};

    if (!nf_shard_matches(shards, target))
        return nf_tool_fail(tool, "shard %u, made from good ones, does not match the manifest",
                            target);
    repair->has_manifest =
        repair->has_manifest ||
        (nf_output_open(&manifest, nf_manifest_path(tool, shards->folder), 0, &tool->error) &&
         nf_output_append(&manifest, text, strlen(text), &tool->error) &&
         nf_output_commit(&manifest, NF_AS_NEW, &tool->error));
    nf_output_close(&manifest);
    return repair->has_manifest &&
           nf_output_commit(&repair->output,
                            shards->states[target] == NF_SHARD_MISSING ? NF_AS_NEW : NF_REPLACING,
                            &tool->error);
}

static bool rebuild(struct repair *repair, uint32_t target)
{
    struct nf_shards *shards = repair->shards;
    bool receives = repair->tool->rank == 0;
    struct assignment assignment;

    for (bool good = false; !good;) {
        if (!assign_readers(repair, target, &assignment) ||
            (receives &&
             !open_output(repair, shards->files[target].path, nf_shard_size(&shards->manifest))) ||
            !stream(repair, &assignment, &good))
            return false;
    }
    return !receives || keep(repair, target);
}

/* ---- All of them ---- */

/* Runs on rank 0. A file is replaced only if it is proven to be a bad shard of this same file. */
static bool check_targets(const struct repair *repair)
{
    struct nf_shards *shards = repair->shards;

    for (uint32_t i = 0; i < repair->lost->count; i++) {
        uint32_t shard = repair->lost->at[i];

        if (nf_shard_verify(shards, shard) || shards->states[shard] == NF_SHARD_MISSING)
            continue;
        for (uint32_t other = 0; other < nf_shard_count(&shards->manifest); other++) {
            if (other != shard &&
                nf_same_file(shards->files[shard].path, shards->files[other].path))
                return nf_tool_fail(repair->tool, "%s is a link to shard %u; remove it first",
                                    shards->files[shard].path, other);
        }
        if (shards->states[shard] == NF_SHARD_UNREADABLE)
            return nf_tool_fail(repair->tool,
                                "%s cannot be read, and may yet be good; remove it first",
                                shards->files[shard].path);
    }
    /* The manifest that this folder is about to get would claim all the shards in it. */
    for (uint32_t shard = 0; !repair->has_manifest && shard < nf_shard_count(&shards->manifest);
         shard++) {
        if (!nf_shard_verify(shards, shard) && shards->states[shard] != NF_SHARD_MISSING)
            return nf_tool_fail(
                repair->tool,
                "%s has no manifest beside it, and may be of another file; remove it first",
                shards->files[shard].path);
    }
    return true;
}

static bool repair_all(struct repair *repair)
{
    struct nf_tool *tool = repair->tool;

    if (!share_manifest(repair) || !check_lost(repair))
        return false;
    size_t table_size = (size_t)tool->size * nf_shard_count(&repair->shards->manifest);
    repair->states = NF_NEW(&tool->arena, uint8_t, table_size);
    repair->known = NF_NEW(&tool->arena, uint8_t, table_size);
    nf_shards_open(repair->shards);
    if (repair->lost->count == 0 && !find_lost(repair))
        return false;
    if ((tool->rank == 0 && !check_targets(repair)) || !check_states(repair))
        return false;
    for (uint32_t i = 0; i < repair->lost->count; i++) {
        uint32_t shard = repair->lost->at[i];

        if (states_of(repair, repair->states, 0)[shard] != NF_SHARD_GOOD && !rebuild(repair, shard))
            return false;
    }
    return true;
}

bool nf_erasure_repair(struct nf_shards *shards, struct nf_shard_list *lost)
{
    struct repair repair = {shards->tool, shards, lost};
    bool ok = repair_all(&repair);

    nf_output_close(&repair.output);
    return ok;
}
