#include "base/memory.h"

#include "base/numbers.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define HUGE_PAGE (2 * NF_MIB)
#define PAGES_WORTH_RETURNING 16

void *nf_allocate_large(size_t count, size_t size)
{
    size_t bytes = 0;

    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX)
        return NULL;
    char *memory = malloc(nf_max(bytes, 1));
    if (memory && bytes >= 2 * HUGE_PAGE) {
        size_t skipped = -(uintptr_t)memory % HUGE_PAGE;

        madvise(memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    }
    return memory;
}

void nf_free_large(void *memory)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = -(uintptr_t)memory % page;
    size_t bytes = malloc_usable_size(memory);

    if (bytes >= PAGES_WORTH_RETURNING * page)
        madvise((char *)memory + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
    free(memory);
}
