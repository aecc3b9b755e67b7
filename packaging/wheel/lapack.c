/* The two LAPACK routines that Clp calls. A shared LAPACK and its Fortran runtime would be two
 * fifths of the portable wheel, so these two are linked from CLAPACK. Its integers are longs, and
 * scripts/wheel.sh has renamed its routines. */

int clapack_dgetrf(const long *rows, const long *columns, double *matrix, const long *stride,
                   long *pivots, long *status);
int clapack_dgetrs(const char *transpose, const long *order, const long *sides,
                   const double *factors, const long *stride, const long *pivots, double *vectors,
                   const long *vector_stride, long *status);

void dgetrf_(const int *rows, const int *columns, double *matrix, const int *stride, int *pivots,
             int *status);
void dgetrs_(const char *transpose, const int *order, const int *sides, const double *factors,
             const int *stride, const int *pivots, double *vectors, const int *vector_stride,
             int *status);

void dgetrf_(const int *rows, const int *columns, double *matrix, const int *stride, int *pivots,
             int *status)
{
    int count = *rows < *columns ? *rows : *columns;
    long wide_pivots[count + 1]; /* An array cannot be empty. */
    long wide_status = 0;

    clapack_dgetrf(&(long){*rows}, &(long){*columns}, matrix, &(long){*stride}, wide_pivots,
                   &wide_status);
    for (int i = 0; i < count; i++)
        pivots[i] = (int)wide_pivots[i];
    *status = (int)wide_status;
}

void dgetrs_(const char *transpose, const int *order, const int *sides, const double *factors,
             const int *stride, const int *pivots, double *vectors, const int *vector_stride,
             int *status)
{
    long wide_pivots[*order + 1];
    long wide_status = 0;

    for (int i = 0; i < *order; i++)
        wide_pivots[i] = pivots[i];
    clapack_dgetrs(transpose, &(long){*order}, &(long){*sides}, factors, &(long){*stride},
                   wide_pivots, vectors, &(long){*vector_stride}, &wide_status);
    *status = (int)wide_status;
}
