/* An ordinary MPI program. It times MPI_Allreduce in place, as `netfold bench` times netfold, and
 * prints each size's median. Usage: mpi_allreduce WARM_UPS SAMPLES REPEATS BYTES...
 * A sample is REPEATS calls, or as many as make up BYTES_A_SAMPLE. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define SAMPLES_MAX 1000
#define BYTES_A_SAMPLE (4 << 20)
#define FIRST_SIZE 4 /* among the arguments */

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
    int samples = number(argv[2]);
    int enough = (BYTES_A_SAMPLE / 4 - 1) / count + 1;
    int repeats = number(argv[3]) < enough ? number(argv[3]) : enough;

    for (int i = -number(argv[1]); i < samples; i++)
        times[i < 0 ? 0 : i] = time_sample(vector, count, repeats);
    MPI_Allreduce(MPI_IN_PLACE, times, samples, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    qsort(times, (size_t)samples, sizeof *times, compare);
    return (times[(samples - 1) / 2] + times[samples / 2]) / 2;
}

static double check_and_time(int count, char **argv)
{
    float *vector = count > 0 ? malloc((size_t)count * sizeof *vector) : NULL;
    int size = 0;

    if (!vector)
        return MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < count; i++)
        vector[i] = (float)(i % 1000);
    time_sample(vector, count, 1);
    for (int i = 0; i < count; i++) {
        if (vector[i] != (float)(i % 1000 * size))
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    double seconds = median(vector, count, argv);
    free(vector);
    return seconds;
}

int main(int argc, char **argv)
{
    int rank = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc <= FIRST_SIZE || number(argv[2]) < 1 || number(argv[2]) > SAMPLES_MAX)
        return MPI_Abort(MPI_COMM_WORLD, 2);
    for (int i = FIRST_SIZE; i < argc; i++) {
        double seconds = check_and_time(number(argv[i]) / 4, argv);

        if (rank == 0)
            printf("%s%.9f%s", i == FIRST_SIZE ? "{\"seconds\": [" : "", seconds,
                   i < argc - 1 ? ", " : "]}\n");
    }
    return MPI_Finalize();
}
