/* A process inherits the variables of every launcher around it, so several may give it a rank.
 * The innermost counts, as the environments of the process's ancestors show it. Where those show
 * nothing, the order of nf_launcher_kind is assumed. Any other disagreement is an error. */
#include "client/launcher.h"

#include "base/units.h"
#include "base/variables.h"
#include "client/ancestors.h"
#include "proto/wire.h"
#include "session/attempt.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct launcher {
    enum nf_launcher_kind kind;
    const char *rank;
    const char *size; /* NULL if it gives none. */
    const char *mark; /* A variable that must be set too, or NULL. */
};

/* Of several that agree, the first counts, so those without a size come last. Of rows with the same
 * rank variable, only the first that applies is read. */
static const struct launcher launchers[] = {
    {NF_LAUNCHER_OWN, "NETFOLD_RANK", "NETFOLD_SIZE"},
    {NF_LAUNCHER_TORCHRUN, "RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
    {NF_LAUNCHER_BY_HAND, "RANK", "WORLD_SIZE", "WORLD_SIZE"},
    {NF_LAUNCHER_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {NF_LAUNCHER_MPI, "PMI_RANK", "PMI_SIZE"},
    {NF_LAUNCHER_FLUX, "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    {NF_LAUNCHER_SLURM, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS"},
    {NF_LAUNCHER_SLURM, "SLURM_PROCID", "SLURM_NTASKS"},
    {NF_LAUNCHER_MPI, "PALS_RANKID", "PMI_SIZE"},
    {NF_LAUNCHER_MPI, "PMIX_RANK"},
    {NF_LAUNCHER_MPI, "PMI_ID", NULL, "PMI_PORT"}, /* MPICH's mpiexec -pmi-port */
    {NF_LAUNCHER_KUBERNETES, "JOB_COMPLETION_INDEX"},
};

/* What one launcher says of this process. The numbers are only compared. */
struct claim {
    const struct launcher *launcher;
    uint64_t rank;
    uint64_t size; /* 0 if it gives none. */
    uint32_t
        generations; /* How many ancestors have the same values: fewer for an inner launcher. */
};

struct claims {
    struct claim at[NF_LENGTH(launchers)];
    size_t count;
};

static const char *size_text(const struct launcher *launcher)
{
    return launcher->size ? nf_variable(launcher->size) : NULL;
}

/* Slurm calls a batch script task 0 of all that the job may have, though it runs alone. */
static bool is_batch_script(const struct launcher *launcher)
{
    return launcher->kind == NF_LAUNCHER_SLURM && nf_variable("SLURMD_NODENAME") &&
           !nf_variable("SLURM_STEP_ID") && !nf_variable("SLURM_STEP_NUM_TASKS");
}

/* netfold's own launcher sets torchrun's mark too, and is no torchrun. */
static bool has_mark(const struct launcher *launcher)
{
    const char *mark = launcher->mark ? nf_variable(launcher->mark) : "";

    return mark && strcmp(mark, NF_OWN_RUN_ID) != 0;
}

static bool applies(const struct launcher *launcher)
{
    return nf_variable(launcher->rank) && has_mark(launcher) && !is_batch_script(launcher);
}

static struct claim read_claim(const struct launcher *launcher)
{
    const char *size = size_text(launcher);
    const char *variables[] = {launcher->rank, launcher->size, launcher->mark, NULL};

    return (struct claim){
        .launcher = launcher,
        .rank = strtoull(nf_variable(launcher->rank), NULL, 10),
        .size = size ? strtoull(size, NULL, 10) : 0,
        .generations = nf_ancestors_origin(variables).generations,
    };
}

/* mpirun, srun and Flux set PMIx's or PALS's rank too, beside their own rank and size. */
static bool is_repeated(const struct claims *claims, const struct claim *claim)
{
    for (const struct claim *other = claims->at; other < claims->at + claims->count; other++) {
        if (claim->size == 0 && nf_launcher_is_cluster_wide(other->launcher->kind) &&
            other->rank == claim->rank && other->generations == claim->generations)
            return true;
    }
    return false;
}

static struct claims read_claims(void)
{
    struct claims claims = {0};
    const char *last_rank = "";

    for (size_t i = 0; i < NF_LENGTH(launchers); i++) {
        if (strcmp(launchers[i].rank, last_rank) == 0 || !applies(&launchers[i]))
            continue;
        struct claim claim = read_claim(&launchers[i]);
        if (!is_repeated(&claims, &claim))
            claims.at[claims.count++] = claim;
        last_rank = launchers[i].rank;
    }
    return claims;
}

/* ---- Which launcher counts ---- */

/* An outer launcher may match an inner one by chance, in one rank. The inner one counts there too,
 * so that all ranks name the job alike. Where the other gives no size, its rank 0 would match any
 * inherited job of one rank. */
static bool agrees(const struct claim *claim, const struct claim *other)
{
    if (claim->rank != other->rank || claim->generations > other->generations)
        return false;
    if (other->size != 0 || claim->size == 0)
        return claim->size == other->size;
    return claim->size > 1 || claim->launcher->kind != NF_LAUNCHER_BY_HAND;
}

/* A process that wrongly runs alone leaves out the other ranks' data, and nothing notices. So a job
 * of one rank must come from a launcher that is seen to run inside the other. */
static bool may_run_alone(const struct claim *claim, const struct claim *other)
{
    enum nf_launcher_kind kind = claim->launcher->kind;

    if (kind == NF_LAUNCHER_BY_HAND)
        return false;
    if (other->launcher->kind == NF_LAUNCHER_KUBERNETES)
        return true;
    return claim->generations < other->generations &&
           (kind == NF_LAUNCHER_OWN || !nf_launcher_is_by_hand(other->launcher->kind));
}

static bool usually_runs_inside(enum nf_launcher_kind inner, enum nf_launcher_kind outer)
{
    return inner < outer; /* The kinds are declared in this order. */
}

/* Where the ancestors show nothing, the usual nesting is assumed. If that is wrong, several
 * processes claim one rank, which the rendezvous server refuses. */
static bool overrides(const struct claim *claim, const struct claim *other)
{
    enum nf_launcher_kind kind = claim->launcher->kind;
    enum nf_launcher_kind other_kind = other->launcher->kind;

    if (claim->size == 1)
        return may_run_alone(claim, other);
    if (kind == NF_LAUNCHER_OWN && (other->size == 1 || other_kind == NF_LAUNCHER_BY_HAND))
        return true;
    if (claim->generations != other->generations)
        return claim->generations < other->generations;
    if (kind == NF_LAUNCHER_BY_HAND)
        return other_kind == NF_LAUNCHER_KUBERNETES ||
               (other_kind == NF_LAUNCHER_SLURM && other->size == 1);
    return usually_runs_inside(kind, other_kind);
}

/* A claim that contradicts this one, or NULL. */
static const struct claim *find_conflict(const struct claims *claims, const struct claim *claim)
{
    for (const struct claim *other = claims->at; other < claims->at + claims->count; other++) {
        if (!agrees(claim, other) && !overrides(claim, other))
            return other;
    }
    return NULL;
}

struct claim_text {
    char text[128];
};

static struct claim_text describe(const struct claim *claim)
{
    const struct launcher *launcher = claim->launcher;
    struct claim_text out;
    int length = snprintf(out.text, sizeof out.text, "%s=%.16s", launcher->rank,
                          nf_variable(launcher->rank));

    if (size_text(launcher))
        snprintf(out.text + length, sizeof out.text - (size_t)length, " %s=%.16s", launcher->size,
                 size_text(launcher));
    return out;
}

static const struct claim *choose(const struct claims *claims, struct nf_error *error)
{
    for (const struct claim *claim = claims->at; claim < claims->at + claims->count; claim++) {
        if (!find_conflict(claims, claim))
            return claim;
    }
    const struct claim *other = find_conflict(claims, claims->at); /* NULL if there are none */
    if (other)
        nf_error_set(error, NETFOLD_ERR_INVALID,
                     "the launchers disagree: %s, but %s. Unset the variables that this process "
                     "has only inherited",
                     describe(claims->at).text, describe(other).text);
    else
        nf_error_set(error, NETFOLD_ERR_INVALID,
                     "this process has no rank: start it with netfold run, mpirun, srun or "
                     "torchrun, or set NETFOLD_RANK and NETFOLD_SIZE");
    return NULL;
}

/* ---- The identity ---- */

/* NETFOLD_SIZE without NETFOLD_RANK is for a launcher that gives no size. */
static bool read_size(const struct launcher *launcher, uint64_t *size, struct nf_error *error)
{
    const char *given = nf_variable("NETFOLD_RANK") ? NULL : nf_variable("NETFOLD_SIZE");
    uint64_t launched = 0;

    if (!given && !size_text(launcher))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "%s gives this process a rank, but nothing gives the job's size: set "
                       "NETFOLD_SIZE to the number of ranks%s",
                       launcher->rank,
                       nf_variable("NETFOLD_RANK") ? ", and unset NETFOLD_RANK" : "");
    if (size_text(launcher) &&
        !nf_parse_count(launcher->size, size_text(launcher), 1, NF_RANKS_MAX, &launched, error))
        return false;
    *size = launched;
    if (given && !nf_parse_count("NETFOLD_SIZE", given, 1, NF_RANKS_MAX, size, error))
        return false;
    return launched == 0 || launched == *size ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "NETFOLD_SIZE=%.16s disagrees with %s=%.16s: unset it, or set NETFOLD_RANK too",
                   given, launcher->size, size_text(launcher));
}

/* The claim of the innermost MPI launcher or scheduler, or an empty one. */
static struct claim find_launch(const struct claims *claims, const struct claim *chosen)
{
    if (nf_launcher_is_cluster_wide(chosen->launcher->kind))
        return *chosen;
    for (const struct claim *claim = claims->at; claim < claims->at + claims->count; claim++) {
        if (nf_launcher_is_cluster_wide(claim->launcher->kind))
            return *claim;
    }
    return (struct claim){0};
}

/* An inherited rank matches one process of a launch of the same size, which sees no conflict. */
static bool matches_elsewhere(const struct claims *claims)
{
    const struct claim *first = claims->at;

    if (claims->count == 0 || !nf_launcher_is_by_hand(first->launcher->kind))
        return false;
    struct claim launch = find_launch(claims, first);
    return first->size > 1 && launch.size == first->size && launch.rank != first->rank;
}

bool nf_identity_read(struct nf_identity *identity, struct nf_error *error)
{
    struct claims claims = read_claims();
    bool has_size = nf_variable("NETFOLD_SIZE");
    uint64_t rank = 0;
    uint64_t size = 0;

    if (has_size ? claims.count == 0 : nf_variable("NETFOLD_RANK") != NULL)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "set both NETFOLD_RANK and NETFOLD_SIZE, or neither");
    const struct claim *chosen = choose(&claims, error);
    struct nf_error conflict = {0};
    if (!chosen && matches_elsewhere(&claims)) {
        chosen = claims.at;
        conflict = *error;
    }
    if (!chosen || !read_size(chosen->launcher, &size, error) ||
        !nf_parse_count(chosen->launcher->rank, nf_variable(chosen->launcher->rank), 0, size - 1,
                        &rank, error))
        return false;
    struct claim launch = find_launch(&claims, chosen);
    *identity = (struct nf_identity){
        .rank = (uint32_t)rank,
        .size = (uint32_t)size,
        .launcher = chosen->launcher->kind,
        .launched = launch.size,
        .launched_rank = launch.rank,
        .conflict = conflict,
    };
    return true;
}

bool nf_identity_is_given(void)
{
    return read_claims().count > 0 || nf_variable("NETFOLD_SIZE");
}

bool nf_identity_is_first(void)
{
    for (size_t i = 0; i < NF_LENGTH(launchers); i++) {
        if (applies(&launchers[i]))
            return strtoull(nf_variable(launchers[i].rank), NULL, 10) == 0;
    }
    return true;
}
