#ifndef NF_BASE_MEMORY_H
#define NF_BASE_MEMORY_H

#include <stddef.h>

/* Like calloc(), but it clears nothing. Large arrays ask for huge pages, which spares most of the
 * faults when they are first written. */
void *nf_allocate_large(size_t count, size_t size);

/* Like free(), but its pages go back to the system. A hole in the heap would stay resident, and
 * a job leaves some at each change of plan. */
void nf_free_large(void *memory);

#endif
