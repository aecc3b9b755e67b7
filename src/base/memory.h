#ifndef NF_BASE_MEMORY_H
#define NF_BASE_MEMORY_H

#include <stddef.h>

/* Like calloc(), but it clears nothing. Large arrays ask for huge pages, which spares most of the
 * faults when they are first written. */
void *nf_allocate_large(size_t count, size_t size);

#endif
