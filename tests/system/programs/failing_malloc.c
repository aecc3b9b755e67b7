/* For LD_PRELOAD: fails allocation number FAIL of those that libnetfold and Jansson make, and says
 * so. With 0, it prints at exit how many there were. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// NOLINTBEGIN(*-reserved-identifier,*-inconsistent-declaration-parameter-name): glibc's own
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static atomic_long made;

static long victim(void)
{
    const char *text = getenv("FAIL");

    return text ? strtol(text, NULL, 10) : 0;
}

static bool fails(const void *caller)
{
    struct dl_find_object place;

    if (_dl_find_object((void *)caller, &place) != 0)
        return false;
    const char *name = place.dlfo_link_map->l_name;
    if (!(strstr(name, "libnetfold.so") || strstr(name, "libjansson")) || ++made != victim())
        return false;
    dprintf(STDERR_FILENO, "denied to %s+%#tx\n", name,
            (const char *)caller - (const char *)place.dlfo_map_start);
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return fails(__builtin_return_address(0)) ? NULL : __libc_memalign(alignment, size);
}
// NOLINTEND(*-reserved-identifier,*-inconsistent-declaration-parameter-name)

__attribute__((destructor)) static void report(void)
{
    if (victim() == 0)
        printf("allocations=%ld\n", (long)made);
}
