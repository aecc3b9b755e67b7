/* Times float sums under the shim and by MPI's own call, in turns within one run, and hashes the
 * shim's results. Usage: mpi_beside SAMPLES BYTES...
 * With no sizes, it times one-sided calls to a rank that waits in a sum. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define SAMPLES_MAX 100
#define REPEATS_MAX 100
#define BYTES_A_SAMPLE (1 << 20)
#define DRAWS 500
#define WAITING_BYTES (4 << 20)

typedef __typeof__(MPI_Allreduce) allreduce_fn;
typedef double timer_fn(allreduce_fn *allreduce, const float *input, float *output, int count);

static int rank;
static MPI_Win window;

/* From the library that has the calls which the shim leaves alone. */
static allreduce_fn *find_mpis_own(void)
{
    Dl_info mpi;

    dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &mpi);
    return dlsym(dlopen(mpi.dli_fname, RTLD_LAZY), "PMPI_Allreduce");
}

static double time_sums(allreduce_fn *allreduce, const float *input, float *output, int count)
{
    int enough = (BYTES_A_SAMPLE / 4 - 1) / count + 1;
    int repeats = enough < REPEATS_MAX ? enough : REPEATS_MAX;
    double start = MPI_Wtime();

    for (int i = 0; i < repeats; i++)
        allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / repeats;
}

/* Rank 0 increments a counter of rank 1's, which has already gone on to the sum. */
static double time_draws(allreduce_fn *allreduce, const float *input, float *output, int count)
{
    double start = MPI_Wtime();

    for (int i = 0, one = 1, drawn = 0; rank == 0 && i < DRAWS; i++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        MPI_Fetch_and_op(&one, &drawn, MPI_INT, 1, 0, MPI_SUM, window);
        MPI_Win_unlock(1, window);
    }
    double seconds = (MPI_Wtime() - start) / DRAWS;
    allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return seconds;
}

static uint64_t scatter(uint64_t bits)
{
    bits *= UINT64_C(0x9e3779b97f4a7c15);
    return (bits ^ bits >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
}

static uint64_t hash_of(const void *vector, int count)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < (size_t)count * sizeof(float); i++)
        hash = hash * 1099511628211 + ((const uint8_t *)vector)[i];
    return hash;
}

/* Rank 0 prints the slowest rank's times, after the text that opens their JSON array. */
static void print_times(const char *key, double *times, int samples)
{
    MPI_Allreduce(MPI_IN_PLACE, times, samples, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < samples; i++)
        printf("%s%.9f%s", i == 0 ? key : "", times[i], i < samples - 1 ? ", " : "]");
}

static void compare(timer_fn *timer, int samples, int count)
{
    allreduce_fn *contenders[] = {find_mpis_own(), MPI_Allreduce};
    float *input = calloc(2 * (size_t)count, sizeof *input);
    double times[2][SAMPLES_MAX];

    for (int i = 0; i < count; i++)
        input[i] = (float)(int32_t)(scatter((uint64_t)i << 16 | (uint64_t)rank) >> 32);
    for (int i = -1; i < samples; i++) {
        for (int side = 0; side < 2; side++) {
            MPI_Barrier(MPI_COMM_WORLD);
            times[side][i < 0 ? 0 : i] = timer(contenders[side], input, input + count, count);
        }
        MPI_Barrier(MPI_COMM_WORLD); /* hashing must not take a core from ranks that are timed */
        if (rank == 0)
            printf("%s\"%llx\"", i < 0 ? "{\"hashes\": [" : ", ",
                   (unsigned long long)hash_of(input + count, count));
    }
    print_times("], \"plain\": [", times[0], samples);
    print_times(", \"shim\": [", times[1], samples);
    free(input);
}

int main(int argc, char **argv)
{
    int samples = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
    int counter = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (samples < 1 || samples > SAMPLES_MAX)
        return MPI_Abort(MPI_COMM_WORLD, 2);
    fputs(rank == 0 ? "{\"results\": [" : "", stdout);
    for (int i = 2; i < argc; i++) {
        compare(time_sums, samples, (int)strtol(argv[i], NULL, 10) / 4);
        fputs(rank == 0 && i < argc - 1 ? "}, " : "", stdout);
    }
    if (argc == 2) {
        MPI_Win_create(&counter, sizeof counter, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        compare(time_draws, samples, WAITING_BYTES / 4);
        MPI_Win_free(&window);
    }
    fputs(rank == 0 ? "}]}\n" : "", stdout);
    return MPI_Finalize();
}
