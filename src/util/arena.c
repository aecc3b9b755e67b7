#include "util/arena.h"

#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct nf_arena_block {
    struct nf_arena_block *next;
    struct nf_arena_block *previous;
    max_align_t bytes[];
};

static size_t block_size(size_t count, size_t size)
{
    return size > 0 && count > PTRDIFF_MAX / 2 / size
               ? PTRDIFF_MAX
               : sizeof(struct nf_arena_block) + count * size;
}

void *nf_need(void *memory)
{
    if (!memory) {
        nf_log("out of memory");
        exit(1);
    }
    return memory;
}

/* Points the block's neighbours at it. */
static void *settle(struct nf_arena *arena, struct nf_arena_block *block)
{
    block = nf_need(block);
    *(block->previous ? &block->previous->next : &arena->blocks) = block;
    if (block->next)
        block->next->previous = block;
    return block->bytes;
}

void *nf_arena_take(struct nf_arena *arena, size_t count, size_t size)
{
    struct nf_arena_block *block = calloc(1, block_size(count, size));

    if (block)
        block->next = arena->blocks;
    return settle(arena, block);
}

void *nf_arena_copy(struct nf_arena *arena, const void *items, size_t count, size_t size)
{
    void *copy = nf_arena_take(arena, count, size);

    return count > 0 ? memcpy(copy, items, count * size) : copy;
}

void *nf_arena_extend(struct nf_arena *arena, void *items, uint32_t count, uint32_t *capacity,
                      size_t size)
{
    if (count < *capacity)
        return items;
    *capacity = 2 * count + 2;
    if (!items)
        return nf_arena_take(arena, *capacity, size);
    return settle(arena, realloc(NF_CONTAINER(items, struct nf_arena_block, bytes),
                                 block_size(*capacity, size)));
}

char *nf_arena_print(struct nf_arena *arena, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = nf_arena_take(arena, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void nf_arena_free(struct nf_arena *arena)
{
    while (arena->blocks) {
        struct nf_arena_block *block = arena->blocks;

        arena->blocks = block->next;
        free(block);
    }
}
