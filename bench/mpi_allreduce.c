/* Times MPI_Allreduce in place, as `netfold bench` times netfold, and prints the median in seconds.
 * Usage: mpi_allreduce BYTES WARM_UPS SAMPLES REPEATS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define SAMPLES_MAX 1000

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int number(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static double time_sample(float *vector, int count, int repeats)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < repeats; i++)
        MPI_Allreduce(MPI_IN_PLACE, vector, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return (MPI_Wtime() - start) / repeats;
}

static double median(float *vector, int count, char **argv)
{
    double times[SAMPLES_MAX];
    int samples = number(argv[3]);

    for (int i = -number(argv[2]); i < samples; i++)
        times[i < 0 ? 0 : i] = time_sample(vector, count, number(argv[4]));
    MPI_Allreduce(MPI_IN_PLACE, times, samples, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(times, (size_t)samples, sizeof *times, compare);
    return (times[(samples - 1) / 2] + times[samples / 2]) / 2;
}

int main(int argc, char **argv)
{
    int rank = 0;
    int size = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc != 5 || number(argv[1]) < 4 || number(argv[3]) < 1 || number(argv[3]) > SAMPLES_MAX)
        return MPI_Abort(MPI_COMM_WORLD, 2);
    int count = number(argv[1]) / 4;
    float *vector = malloc((size_t)count * sizeof *vector);
    if (!vector)
        return MPI_Abort(MPI_COMM_WORLD, 1);

    for (int i = 0; i < count; i++)
        vector[i] = (float)(i % 1000);
    time_sample(vector, count, 1);
    for (int i = 0; i < count; i++) {
        if (vector[i] != (float)(i % 1000 * size))
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    double seconds = median(vector, count, argv);
    if (rank == 0)
        printf("{\"seconds\": %.9f}\n", seconds);
    free(vector);
    return MPI_Finalize();
}
