/* The adapter's start and end. */
#include "base/variables.h"
#include "choice.h"
#include "stats.h"
#include "world.h"

/* Under NETFOLD_REQUIRE, a new communicator joins at once while its ranks have fewer than this. */
#define JOINED_EARLY_MAX 32

struct nf_mpi_table nf_real;
static bool started;

nf_mpi_attach_fn netfold_mpi_attach;

/* A first call that is non-blocking could not wait for the other ranks to join. */
static void adopt(void *place)
{
    struct nf_error ignored;
    struct nf_group *group = NULL;

    if (!nf_world.active || !nf_world.require ||
        nf_group_of(*(MPI_Comm *)place, &group) != NF_OFFLOADED)
        return;
    int room = nf_groups_joined() < JOINED_EARLY_MAX;
    nf_real.Allreduce(MPI_IN_PLACE, &room, 1, MPI_INT, MPI_LAND, group->comm);
    if (room)
        nf_group_join(group, &ignored);
}

nf_mpi_adopt_fn *netfold_mpi_attach(const void *real, void *taken)
{
    struct nf_mpi_table *table = taken;

    nf_real = *(const struct nf_mpi_table *)real;
#define X(name, count) table->name = nf_##name;
    NF_MPI_CALLS(X)
#undef X
    return adopt;
}

static int start(void)
{
    struct nf_group *world = NULL;
    int require = nf_switch_is_on("NETFOLD_REQUIRE");

    started = true;
    PMPI_Comm_dup(MPI_COMM_WORLD, &nf_world.quiet);
    PMPI_Comm_dup(MPI_COMM_SELF, &nf_world.self);
    PMPI_Comm_set_errhandler(nf_world.self, MPI_ERRORS_RETURN);
    nf_groups_open();
    nf_real.Allreduce(MPI_IN_PLACE, &require, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    nf_world.require = require;
    if (nf_group_of(MPI_COMM_WORLD, &world) != NF_OFFLOADED)
        return MPI_SUCCESS;
    int result = nf_choice_join(world);
    if (world->netfold && !require)
        nf_world.faster_sizes = nf_choice_survey(world);
    nf_world.active = world->netfold != NULL;
    return result;
}

int nf_Init(int *argc, char ***argv)
{
    int result = nf_real.Init(argc, argv);

    return result == MPI_SUCCESS ? start() : result;
}

int nf_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int result = nf_real.Init_thread(argc, argv, required, provided);

    return result == MPI_SUCCESS ? start() : result;
}

int nf_Finalize(void)
{
    int rank = 0;

    if (started) {
        started = false;
        PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
        if (rank == 0 && nf_switch_is_on("NETFOLD_STATS"))
            nf_stats_print();
        nf_world.active = false;
        nf_groups_close();
        PMPI_Comm_free(&nf_world.self);
        PMPI_Comm_free(&nf_world.quiet);
    }
    return nf_real.Finalize();
}
