#include "layout.h"

#include "world.h"

#include <stdatomic.h>

#define TAGS 32768 /* Every MPI has at least this many tags. */

/* MPI 4's call. It is weak because one binary interface spans MPI 3 and MPI 4, so the program's MPI
 * may be older or newer than the header. */
__attribute__((weak)) int PMPI_Type_get_envelope_c(MPI_Datatype, MPI_Count *, MPI_Count *,
                                                   MPI_Count *, MPI_Count *, int *);

static int combiner_of(MPI_Datatype type)
{
    int combiner = MPI_COMBINER_STRUCT;
    MPI_Count large[4];
    int counts[3];

    /* The older call refuses a type that was made with large counts. */
    if (PMPI_Type_get_envelope_c)
        PMPI_Type_get_envelope_c(type, &large[0], &large[1], &large[2], &large[3], &combiner);
    else
        PMPI_Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &combiner);
    return combiner;
}

/* A derived type without gaps may still list its bytes in another order. */
bool nf_layout_is_plain(MPI_Datatype type)
{
    MPI_Count size = 0;
    MPI_Count lower = 0;
    MPI_Count extent = 0;

    PMPI_Type_size_x(type, &size);
    PMPI_Type_get_extent_x(type, &lower, &extent);
    return size == extent && lower == 0 && combiner_of(type) == MPI_COMBINER_NAMED;
}

/* The buffer may be MPI_BOTTOM, on which C allows no arithmetic. */
static void *skip(const void *buffer, MPI_Count items, MPI_Datatype type)
{
    MPI_Count lower = 0;
    MPI_Count extent = 0;

    PMPI_Type_get_extent_x(type, &lower, &extent);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (void *)((uintptr_t)buffer + (uintptr_t)(items * extent));
}

/* A message to oneself does what MPI_Pack() does, and unlike it takes MPI_BOTTOM in every MPI. */
static int convert(const void *from, MPI_Count from_count, MPI_Datatype from_type, void *to,
                   MPI_Count to_count, MPI_Datatype to_type)
{
    static atomic_uint messages;
    int tag = (int)(messages++ % TAGS); /* Other threads may be converting too. */

    return nf_real.Sendrecv(from, (int)from_count, from_type, 0, tag, to, (int)to_count, to_type, 0,
                            tag, nf_world.self, MPI_STATUS_IGNORE);
}

int nf_layout_pack(const void *buffer, MPI_Count skipped, MPI_Count count, MPI_Datatype type,
                   void *bytes, size_t size)
{
    return convert(skip(buffer, skipped, type), count, type, bytes, (MPI_Count)size, MPI_PACKED);
}

int nf_layout_unpack(void *buffer, MPI_Count skipped, MPI_Count count, MPI_Datatype type,
                     const void *bytes, size_t size)
{
    return convert(bytes, (MPI_Count)size, MPI_PACKED, skip(buffer, skipped, type), count, type);
}
