/* libnetfold-mpi.so itself. It is built against no MPI, so it loads into any program.
 *
 * MPIs disagree on what a handle is, but every argument is an integer or a pointer, and travels in
 * one machine word. So these functions pass words on: to the adapter for the MPI that the program
 * turns out to use, or else to that MPI. Each has both names, MPI_ and PMPI_, because the Fortran
 * bindings of Open MPI call the second. */
#include "base/variables.h"
#include "calls.h"
#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define FAILURE 1 /* Anything but MPI_SUCCESS, which is 0 in every MPI. */

#define WORDS_1(T) T a1
#define WORDS_2(T) WORDS_1(T), T a2
#define WORDS_3(T) WORDS_2(T), T a3
#define WORDS_4(T) WORDS_3(T), T a4
#define WORDS_5(T) WORDS_4(T), T a5
#define WORDS_6(T) WORDS_5(T), T a6
#define WORDS_7(T) WORDS_6(T), T a7
#define WORDS_8(T) WORDS_7(T), T a8
#define WORDS_9(T) WORDS_8(T), T a9
#define WORDS_10(T) WORDS_9(T), T a10
#define WORDS_12(T) WORDS_10(T), T a11, T a12

struct table {
#define X(name, count) int (*name)(WORDS_##count(uintptr_t));
#define LARGE(name, count, counts) X(name##_c, count)
    NF_MPI_CALLS(X)
    NF_MPI_LARGE_COUNT_CALLS(LARGE)
    NF_MPI_CONSTRUCTORS(X)
#undef X
};

static struct table table;
static nf_mpi_adopt_fn *adopt;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static int refuse(void)
{
    fputs("netfold: MPI is not started, because NETFOLD_REQUIRE is on\n", stderr);
    return FAILURE;
}

/* A program that ignores the result is stopped by MPI, at its next call. */
static void refuse_to_start(void)
{
    void *function = refuse;

    table.Init = function;
    table.Init_thread = function;
}

static void fill_table(void)
{
    void *library = nf_mpi_find_library();

#define X(name, count) table.name = nf_mpi_find_call(library, "PMPI_" #name);
    NF_MPI_CALLS(X)
    NF_MPI_LARGE_COUNT_CALLS(LARGE)
    NF_MPI_CONSTRUCTORS(X)
#undef X
    if (!dlsym(library, "PMPI_Init"))
        return; /* This is a serial program's stub library for MPI. */
    struct table real = table;
    nf_mpi_attach_fn *attach = nf_mpi_load_adapter(library);
    if (attach)
        adopt = attach(&real, &table);
    else if (nf_switch_is_on("NETFOLD_REQUIRE"))
        refuse_to_start();
}

static int missing(const char *name)
{
    fprintf(stderr, "netfold: the program calls MPI_%s, which no loaded library has\n", name);
    return FAILURE;
}

/* NOLINTBEGIN(performance-no-int-to-ptr) */
static int constructed(const char *name, int result, uintptr_t parent, uintptr_t place)
{
    if (result == 0 && adopt)
        adopt(strcmp(name, "Comm_create_group") != 0 ? parent : 0, (void *)place);
    return result;
}
/* NOLINTEND(performance-no-int-to-ptr) */

#define DEFINE(name, count, possible, outcome)          \
    int PMPI_##name(WORDS_##count(uintptr_t));          \
    int PMPI_##name(WORDS_##count(uintptr_t))           \
    {                                                   \
        pthread_once(&once, fill_table);                \
        return (possible) ? (outcome) : missing(#name); \
    }                                                   \
    int MPI_##name(WORDS_##count(uintptr_t)) __attribute__((alias("PMPI_" #name)));

#define CALL(name, count) DEFINE(name, count, table.name, table.name(WORDS_##count()))
#define CONSTRUCTOR(name, count) \
    DEFINE(name, count, table.name, constructed(#name, table.name(WORDS_##count()), a1, a##count))

/* A portable program, such as mpi4py, uses every call that it finds. So these must work on an MPI
 * that lacks them, even without an adapter. */
#define LARGE_COUNT_CALL(name, count, counts)                                      \
    DEFINE(name##_c, count, table.name##_c || (table.name && (counts) <= INT_MAX), \
           (table.name##_c ? table.name##_c : table.name)(WORDS_##count()))

NF_MPI_CALLS(CALL)
NF_MPI_LARGE_COUNT_CALLS(LARGE_COUNT_CALL)
NF_MPI_CONSTRUCTORS(CONSTRUCTOR)
