/* Where the bytes of a datatype's items lie. */
#ifndef NF_MPI_LAYOUT_H
#define NF_MPI_LAYOUT_H

#include "real.h"

/* Whether the items are their bytes in order, from the buffer's start and without a gap. */
bool nf_layout_is_plain(MPI_Datatype type);

/* Copy `count` items, which are `size` bytes, after skipping `skipped` items. Between hosts of one
 * kind, MPI packs an item as its bytes. Both return an MPI error code. */
int nf_layout_pack(const void *buffer, MPI_Count skipped, MPI_Count count, MPI_Datatype type,
                   void *bytes, size_t size);
int nf_layout_unpack(void *buffer, MPI_Count skipped, MPI_Count count, MPI_Datatype type,
                     const void *bytes, size_t size);

#endif
