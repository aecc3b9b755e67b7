/* The adapter's start and end. */
#include "base/log.h"
#include "base/variables.h"
#include "choice.h"
#include "device.h"
#include "presence.h"
#include "reduce/modes.h"
#include "requests.h"
#include "stats.h"
#include "timing.h"
#include "world.h"

#include <stdlib.h>

/* This many of MPI_COMM_WORLD's children join as they are made, unless they are small. */
#define EARLY_CHILDREN 4
#define EARLY_PARTS 4 /* A child with less than 1/4 of the ranks is small. */

struct nf_mpi_table nf_real;

nf_mpi_attach_fn netfold_mpi_attach;

/* Some communicators join as they are made: those that programs use in place of MPI_COMM_WORLD, and
 * all where non-blocking calls are offloaded, since such a call cannot wait for the others to join.
 * Calls on MPI_COMM_WORLD come in one order, so all ranks count its children alike. */
static void adopt(uintptr_t parent, void *place)
{
    static unsigned children;
    struct nf_error ignored;
    struct nf_group *group = NULL;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    bool early = (MPI_Comm)parent == MPI_COMM_WORLD && children < EARLY_CHILDREN;
    bool eager = nf_world.require || nf_world.has_mode;

    if (!nf_world.active)
        return; /* This excludes the adapter's own copy of MPI_COMM_WORLD. */
    if (early)
        children++;
    if (!(early || eager) || nf_group_of(*(MPI_Comm *)place, &group) != NF_OFFLOADED)
        return;
    if (!eager && group->size * EARLY_PARTS < nf_world.size)
        return;
    nf_group_tree(group);
    if ((eager || !group->on_one_host) && nf_group_has_room(group))
        nf_group_join(group, &ignored);
}

nf_mpi_adopt_fn *netfold_mpi_attach(const void *real, void *taken)
{
    struct nf_mpi_table *table = taken;

    nf_real = *(const struct nf_mpi_table *)real;
#define X(name, count) table->name = nf_##name;
    NF_MPI_ADAPTED_CALLS
#undef X
    return adopt;
}

/* libnetfold leaves its jobs at exit, before any handler or destructor that is older than
 * MPI_Init(). */
static void deactivate(void)
{
    nf_world.active = false;
}

/* MPI_Finalize() first deletes the attributes of MPI_COMM_SELF, and the oldest last. */
static int stop(MPI_Comm comm, int key, void *attribute, void *extra)
{
    (void)comm;
    (void)key;
    (void)attribute;
    (void)extra;
    if (nf_world.stats)
        nf_stats_print();
    deactivate();
    nf_requests_close();
    nf_groups_close();
    free(nf_world.hosts);
    PMPI_Comm_free(&nf_world.self);
    return PMPI_Comm_free(&nf_world.all);
}

/* A bad value counts as a mode, so that joining reports it as an error. */
static void agree_on_settings(void)
{
    struct nf_modes modes;
    struct nf_error ignored;
    int level = MPI_THREAD_SINGLE;
    bool valid = nf_modes_read(&modes, &ignored);
    bool pins_bits = !valid || modes.reproducible == NF_REPRODUCIBLE_ORDERED ||
                     modes.reproducible == NF_REPRODUCIBLE_INVARIANT;

    PMPI_Query_thread(&level);
    const struct {
        bool *setting;
        bool own;
    } settings[] = {
        {&nf_world.require, nf_switch_is_on("NETFOLD_REQUIRE")},
        {&nf_world.keeps_order, !valid || modes.reproducible != NF_REPRODUCIBLE_OFF},
        {&nf_world.pins_bits, pins_bits},
        {&nf_world.has_mode, pins_bits || modes.wire != NF_WIRE_NATIVE},
        {&nf_world.has_plugins, nf_variable("NETFOLD_PLUGINS") != NULL},
        {&nf_world.has_plan, nf_variable("NETFOLD_PLAN") != NULL},
        {&nf_world.gpus, nf_device_driver_loaded()},
        {&nf_world.threads, level == MPI_THREAD_MULTIPLE},
    };
    unsigned bits = 0;

    for (size_t i = 0; i < NF_LENGTH(settings); i++)
        bits |= (unsigned)settings[i].own << i;
    nf_real.Allreduce(MPI_IN_PLACE, &bits, 1, MPI_UNSIGNED, MPI_BOR, MPI_COMM_WORLD);
    for (size_t i = 0; i < NF_LENGTH(settings); i++)
        *settings[i].setting = bits >> i & 1;
}

static int activate(struct nf_group *world)
{
    nf_world.size = world->size;
    nf_world.hosts = calloc((size_t)world->size, sizeof *nf_world.hosts);
    if (!nf_world.hosts)
        return nf_world_raise(MPI_COMM_WORLD, MPI_ERR_NO_MEM);
    for (int rank = 0; rank < world->size; rank++)
        nf_world.hosts[rank] = netfold_comm_host(world->netfold, rank);
    nf_group_tree(world);
    if (!nf_world.require)
        nf_timing_survey(world);
    nf_world.active = true;
    atexit(deactivate);
    if (world->rank == 0 && nf_switch_is_on("NETFOLD_EXEC"))
        nf_log("switched in for MPI's collectives, on %d ranks", world->size);
    return MPI_SUCCESS;
}

static int start(void)
{
    struct nf_group *world = NULL;
    int key = 0;

    nf_world.all = nf_presence_check();
    PMPI_Comm_set_errhandler(nf_world.all, MPI_ERRORS_RETURN);
    nf_real.Comm_dup(MPI_COMM_SELF, &nf_world.self);
    PMPI_Comm_set_errhandler(nf_world.self, MPI_ERRORS_RETURN);
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, stop, &key, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    PMPI_Comm_free_keyval(&key);
    agree_on_settings();
    nf_groups_open();
    enum nf_route_taken taken = nf_group_of(MPI_COMM_WORLD, &world);
    nf_world.stats = world && world->rank == 0 && nf_switch_is_on("NETFOLD_STATS");
    if (world)
        netfold_environment_check(world->rank);
    if (!world || taken != NF_OFFLOADED)
        return MPI_SUCCESS;
    int result =
        nf_choice_join(world, nf_world.require || nf_world.has_mode || nf_world.has_plugins);
    return world->netfold ? activate(world) : result;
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
