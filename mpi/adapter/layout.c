#include "layout.h"

#include "world.h"

static int combiner_of(MPI_Datatype type)
{
    int combiner = MPI_COMBINER_STRUCT;

#if MPI_VERSION >= 4 /* the older call refuses a type that was made with large counts */
    MPI_Count counts[4];
    PMPI_Type_get_envelope_c(type, &counts[0], &counts[1], &counts[2], &counts[3], &combiner);
#else
    int counts[3];
    PMPI_Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &combiner);
#endif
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
    return (void *)((uintptr_t)buffer +
                    (uintptr_t)(items * extent)); // NOLINT(performance-no-int-to-ptr)
}

int nf_layout_pack(const void *buffer, MPI_Count skipped, MPI_Count count, MPI_Datatype type,
                   void *bytes, size_t size)
{
    int position = 0;

    return PMPI_Pack(skip(buffer, skipped, type), (int)count, type, bytes, (int)size, &position,
                     nf_world.quiet);
}

int nf_layout_unpack(void *buffer, MPI_Count skipped, MPI_Count count, MPI_Datatype type,
                     const void *bytes, size_t size)
{
    int position = 0;

    return PMPI_Unpack(bytes, (int)size, &position, skip(buffer, skipped, type), (int)count, type,
                       nf_world.quiet);
}
