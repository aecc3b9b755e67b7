#include "hosts.h"

#include "base/numbers.h"
#include "base/units.h"
#include "base/variables.h"

#include <string.h>

/* The variables that count the job's ranks, the ranks of this host, and the hosts. */
static const struct launcher {
    const char *ranks;
    const char *local_ranks;
    const char *hosts; /* NULL where the launcher has none. */
} launchers[] = {
    {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE"},
    {"WORLD_SIZE", "LOCAL_SIZE", "CROSS_SIZE"}, /* DeepSpeed */
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_MCA_orte_num_nodes"},
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_MCA_num_nodes"},
    {"PMI_SIZE", "MPI_LOCALNRANKS", NULL},
};

/* Returns 0 unless the variable holds a count. */
static uint64_t read_count(const char *name)
{
    const char *text = name ? nf_variable(name) : NULL;
    struct nf_error ignored;
    uint64_t count;

    return text && nf_parse_count(name, text, 1, INT32_MAX, &count, &ignored) ? count : 0;
}

static bool has_equal_share(const struct launcher *launcher, struct nf_error *error)
{
    uint64_t ranks = read_count(launcher->ranks);
    uint64_t local = read_count(launcher->local_ranks);
    uint64_t hosts = read_count(launcher->hosts);

    if (!ranks || !local || (hosts ? local * hosts == ranks : ranks % local == 0))
        return true;
    return nf_fail(error, NETFOLD_ERR_INVALID,
                   "the hosts run unequal numbers of ranks (%s is %llu, and %s is %llu)",
                   launcher->ranks, (unsigned long long)ranks, launcher->local_ranks,
                   (unsigned long long)local);
}

bool nf_hosts_are_equal(struct nf_error *error)
{
    /* Slurm writes equal counts as one, such as 8(x4), and separates unequal ones by commas. */
    const char *tasks = nf_variable("SLURM_STEP_TASKS_PER_NODE");

    if (tasks && strchr(tasks, ','))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the hosts run unequal numbers of ranks (SLURM_STEP_TASKS_PER_NODE is %s)",
                       tasks);
    for (size_t i = 0; i < NF_LENGTH(launchers); i++)
        if (!has_equal_share(&launchers[i], error))
            return false;
    return true;
}
