#include "client/job_name.h"

#include "base/variables.h"
#include "channel/key.h"
#include "client/ancestors.h"
#include "net/host_id.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIVEN_NAME_MAX 512
#define VALUE_MAX 48   /* A longer value is hashed, so that all the ids fit into one name. */
#define DIGEST_SIZE 16 /* In bytes. */
#define IDS_MAX 17
/* How long a job that may share its name waits for duplicates of its ranks. One that has not even
 * chosen a port is the likelier to have a twin. */
#define HOLD_WITH_PORT (250 * NF_MILLISECOND)
#define HOLD_WITHOUT_PORT NF_SECOND

/* The ids that a launcher makes for each launch. */
static const struct launch_id {
    const char *variable;
    enum nf_launcher_kind launcher;
    bool random; /* No other job anywhere has the same. */
} launch_ids[] = {
    {"OMPI_MCA_orte_precondition_transports", NF_LAUNCHER_MPI, .random = true},
    {"I_MPI_HYDRA_UUID", NF_LAUNCHER_MPI, .random = true},
    {"PMIX_NAMESPACE", NF_LAUNCHER_MPI},
    {"PMI_JOBID", NF_LAUNCHER_MPI},
    {"PALS_APID", NF_LAUNCHER_MPI},
    {"FLUX_JOB_ID", NF_LAUNCHER_FLUX},
    {"FLUX_JOB_ID_PATH", NF_LAUNCHER_FLUX},
    {"SLURM_STEP_ID", NF_LAUNCHER_SLURM},
};

struct ids {
    struct id {
        const char *label;
        const char *value;
    } at[IDS_MAX];
    size_t count;
    char mpiexec[288]; /* The address at which MPICH's mpiexec listens. */
    bool unique;       /* They tell the job from any other. */
    bool assumed;      /* That rests on the script that set the ranks, and on no launcher. */
    bool by_master;    /* MASTER_ADDR and MASTER_PORT have a part in that. */
};

static const char *purpose;

void nf_job_name_set_purpose(const char *text)
{
    purpose = text;
}

static bool add_value(struct ids *ids, const char *label, const char *value)
{
    if (value)
        ids->at[ids->count++] = (struct id){label, value};
    return value != NULL;
}

static bool add(struct ids *ids, const char *variable)
{
    return add_value(ids, variable, nf_variable(variable));
}

static bool is_under_hydra(void)
{
    return nf_variable("MPI_LOCALNRANKS");
}

static bool has_random_id(void)
{
    for (size_t i = 0; i < NF_LENGTH(launch_ids); i++) {
        if (launch_ids[i].random && nf_variable(launch_ids[i].variable))
            return true;
    }
    return false;
}

/* Returns whether there are any. mpirun starts its remote ranks in a step or job of their own, so
 * the ranks do not share a scheduler's ids for those. MPICH's mpiexec exports no id at all, but it
 * gives its address to the proxies that start the ranks. */
static bool add_launch_ids(struct ids *ids)
{
    bool under_mpirun = nf_variable("OMPI_COMM_WORLD_RANK") || has_random_id();
    size_t before = ids->count;

    if (is_under_hydra() && !has_random_id() &&
        nf_ancestors_argument("--control-port", ids->mpiexec, sizeof ids->mpiexec))
        under_mpirun = add_value(ids, "mpiexec", ids->mpiexec);
    for (const struct launch_id *id = launch_ids; id < launch_ids + NF_LENGTH(launch_ids); id++) {
        /* Slurm counts each job's steps from 0. */
        if (id->launcher == NF_LAUNCHER_SLURM && !nf_variable("SLURM_JOB_ID"))
            continue;
        if (id->launcher == NF_LAUNCHER_MPI || !under_mpirun)
            add(ids, id->variable);
    }
    return ids->count > before;
}

/* The ids of what may hold several launches. They add nothing to a random id, and ranks that mpirun
 * starts through ssh lack them. Returns whether they are enough by themselves. */
static bool add_outer_ids(struct ids *ids, const struct nf_identity *identity)
{
    const char *run = nf_variable("TORCHELASTIC_RUN_ID");
    bool under_torchrun = identity->launcher == NF_LAUNCHER_TORCHRUN;
    bool by_hand = nf_launcher_is_by_hand(identity->launcher);

    if (has_random_id() && !under_torchrun)
        return false;
    add(ids, "SLURM_CLUSTER_NAME");
    bool in_slurm_job = add(ids, "SLURM_JOB_ID");
    bool has_run = run && strcmp(run, "none") != 0 && add(ids, "TORCHELASTIC_RUN_ID");
    /* A batch script may start several jobs by hand, or run mpiexec several times at once. */
    return (has_run && under_torchrun) || (in_slurm_job && !by_hand && !is_under_hydra());
}

/* A script may divide one launch into several jobs, or start a job in each of its processes. */
static bool fills_launch(const struct nf_identity *identity)
{
    if (nf_launcher_is_by_hand(identity->launcher))
        return identity->launched == identity->size && identity->launched_rank == identity->rank;
    return identity->launched <= identity->size;
}

static void collect(struct ids *ids, const struct nf_identity *identity, bool at_master)
{
    bool named = add(ids, "NETFOLD_JOB");
    bool outer_ids_suffice = add_outer_ids(ids, identity);
    /* In a loop over `srun -n 1 torchrun`, each host's ranks are in a launch of their own. */
    bool started_singly = identity->launched == 1 && identity->size > 1;
    bool launched = !started_singly && add_launch_ids(ids);
    bool by_launch = launched && fills_launch(identity);
    bool by_launcher = identity->launcher == NF_LAUNCHER_TORCHRUN || /* It holds MASTER_PORT. */
                       (by_launch && !nf_launcher_is_by_hand(identity->launcher));

    /* A launcher with ids of its own does not set MASTER_ADDR: it is only inherited there. */
    ids->by_master = !launched || !nf_launcher_is_cluster_wide(identity->launcher);
    ids->unique = named || outer_ids_suffice || by_launch || nf_variable("MASTER_ADDR");
    ids->assumed = !named && !outer_ids_suffice && !by_launcher && identity->size > 1;
    if (!ids->by_master || at_master)
        return;
    add(ids, "MASTER_PORT");
    if (!named)
        add(ids, "MASTER_ADDR");
}

bool nf_job_name_check(const struct nf_identity *identity, struct nf_error *error)
{
    const char *given = nf_variable("NETFOLD_JOB");
    struct ids ids = {0};

    if (given && strlen(given) > GIVEN_NAME_MAX)
        return nf_fail(error, NETFOLD_ERR_INVALID, "NETFOLD_JOB is longer than %d bytes",
                       GIVEN_NAME_MAX);
    collect(&ids, identity, false);
    return ids.unique || identity->size == 1 ||
           nf_fail(error, NETFOLD_ERR_INVALID,
                   "this job has no unique id, so it could mix with another that starts beside it: "
                   "set NETFOLD_JOB to a name that only its ranks have");
}

/* ---- The name as text ---- */

static bool is_plain(const char *value)
{
    for (const char *at = value; *at; at++) {
        if (*at <= ' ' || *at > '~' || *at == '#')
            return false;
    }
    return strlen(value) <= VALUE_MAX;
}

/* Any other value becomes '#' and its hash, so that different bytes never give the same text. */
static bool append(char *text, size_t size, struct id id, struct nf_error *error)
{
    static const struct nf_key no_key;
    uint8_t digest[NF_SECRET_SIZE];
    char hash[2 * DIGEST_SIZE + 2] = "#";
    size_t length = strlen(text);

    if (!is_plain(id.value)) {
        if (!nf_key_derive(&no_key, id.value, strlen(id.value), digest, error))
            return false;
        OPENSSL_buf2hexstr_ex(hash + 1, sizeof hash - 1, NULL, digest, DIGEST_SIZE, '\0');
        id.value = hash;
    }
    snprintf(text + length, size - length, "%s%s=%s", length > 0 ? " " : "", id.label, id.value);
    return true;
}

static bool is_this_host(const struct nf_endpoint *master)
{
    return master->count > 0 &&
           (nf_address_is_loopback(master->addresses) || nf_address_is_any(master->addresses));
}

/* The same however MASTER_ADDR is spelled. Jobs with different NETFOLD_JOB are meant to differ. */
static bool describe_master(struct nf_job_name *name, const struct nf_endpoint *master,
                            struct nf_error *error)
{
    const char *given = nf_variable("NETFOLD_JOB");
    struct nf_host_id host = nf_host_id();

    if (is_this_host(master))
        snprintf(name->master, sizeof name->master, "%s:%u", host.text, master->addresses->port);
    else
        snprintf(name->master, sizeof name->master, "%s",
                 nf_address_format(master->addresses).text);
    if (given)
        return append(name->master, sizeof name->master, (struct id){"NETFOLD_JOB", given}, error);
    if (is_this_host(master))
        snprintf(name->host, sizeof name->host, "%s", host.text);
    return true;
}

bool nf_job_name_read(struct nf_job_name *name, const struct nf_identity *identity,
                      const struct nf_endpoint *master, bool at_master, struct nf_error *error)
{
    const char *given = nf_variable("NETFOLD_JOB");
    struct ids ids = {0};

    *name = (struct nf_job_name){0};
    add_value(&ids, "program", purpose);
    collect(&ids, identity, at_master);
    for (size_t i = 0; i < ids.count; i++) {
        if (!append(name->ids, sizeof name->ids, ids.at[i], error))
            return false;
    }
    if (at_master)
        snprintf(name->master, sizeof name->master, "here");
    if (ids.assumed)
        name->hold = nf_variable("MASTER_PORT") ? HOLD_WITH_PORT : HOLD_WITHOUT_PORT;
    if (at_master)
        return true;
    if (ids.by_master && master->count > 0)
        return describe_master(name, master, error);
    /* Ranks that a script starts through ssh lack the ids of the launchers around the script. */
    return !given || !nf_launcher_is_by_hand(identity->launcher) ||
           append(name->master, sizeof name->master, (struct id){"NETFOLD_JOB", given}, error);
}
