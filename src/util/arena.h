/* Memory that is freed all at once. Running out of it ends the process, so it is for the netfold
 * program alone, and never for the library. */
#ifndef NF_UTIL_ARENA_H
#define NF_UTIL_ARENA_H

#include "base/error.h"
#include "base/numbers.h"

/* A zeroed arena is empty. */
struct nf_arena {
    struct nf_arena_block *blocks;
};

/* Returns `memory`, the result of another allocator. If that is NULL, it ends the process as an
 * arena would. */
void *nf_need(void *memory);

/* Returns zeroed memory. */
void *nf_arena_take(struct nf_arena *arena, size_t count, size_t size);
void *nf_arena_copy(struct nf_arena *arena, const void *items, size_t count, size_t size);
char *nf_arena_print(struct nf_arena *arena, const char *format, ...) NF_PRINTF(2, 3);
void nf_arena_free(struct nf_arena *arena);

/* Returns `items`, or a larger place for them, with room for one more than `count`. */
void *nf_arena_extend(struct nf_arena *arena, void *items, uint32_t count, uint32_t *capacity,
                      size_t size);

#define NF_NEW(arena, type, count) ((type *)nf_arena_take(arena, count, sizeof(type)))

/* A list that grows. A zeroed one is empty. */
#define NF_LIST(type)      \
    struct {               \
        type *at;          \
        uint32_t count;    \
        uint32_t capacity; \
    }
#define NF_PUSH(arena, list, ...)                                                  \
    ((list).at = nf_arena_extend(arena, (list).at, (list).count, &(list).capacity, \
                                 sizeof(__typeof__(*(list).at))),                  \
     (list).at[(list).count] = (__VA_ARGS__), (void)(list).count++)

typedef NF_LIST(uint32_t) nf_numbers;

#endif
