#include "planning/topo/hostlist.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define DIGITS_MAX 18

struct range {
    unsigned long long first;
    unsigned long long last;
    int width;      /* The number of digits, including leading zeros. */
    uint64_t start; /* How many numbers the earlier ranges hold. */
};

/* Some text, and the brackets that follow it. The last part of a name has no ranges. */
struct part {
    const char *text;
    NF_LIST(struct range) ranges;
    uint64_t size; /* How many numbers its ranges hold. */
};

typedef NF_LIST(struct part) parts;

static bool read_number(char **at, unsigned long long *number, int *width)
{
    *at += strspn(*at, " ");
    size_t digits = strspn(*at, DIGITS);

    *width = (int)digits;
    *number = strtoull(*at, NULL, 10);
    *at += digits + strspn(*at + digits, " ");
    return digits > 0 && digits <= DIGITS_MAX;
}

/* Reads from just after the opening bracket to just after the closing one. */
static bool read_ranges(char **at, struct part *part, struct nf_arena *arena)
{
    do {
        struct range range = {.start = part->size};
        int unused = 0;

        if (!read_number(at, &range.first, &range.width))
            return false;
        range.last = range.first;
        if (**at == '-' && (++*at, !read_number(at, &range.last, &unused)))
            return false;
        if (range.last < range.first || (**at != ',' && **at != ']'))
            return false;
        part->size = nf_min(part->size + range.last - range.first + 1, UINT32_MAX);
        NF_PUSH(arena, part->ranges, range);
    } while (*(*at)++ == ',');
    return true;
}

/* Cuts up the text to the next comma outside brackets. At the end, `*at` becomes NULL. */
static bool read_parts(char **at, parts *list, struct nf_arena *arena)
{
    for (char stop = '['; stop == '[';) {
        struct part part = {.text = *at};

        *at += strcspn(*at, "[],");
        stop = **at;
        **at = '\0';
        *at = stop ? *at + 1 : NULL;
        if (stop == ']' || (stop == '[' && !read_ranges(at, &part, arena)))
            return false;
        NF_PUSH(arena, *list, part);
    }
    return true;
}

static int compare_with_range(const void *key, const void *item)
{
    const struct range *range = item;
    uint64_t index = *(const uint64_t *)key;

    return index < range->start ? -1 : index - range->start > range->last - range->first;
}

static int print_number(const struct part *part, uint64_t index, char *to, size_t room)
{
    const struct range *range =
        bsearch(&index, part->ranges.at, part->ranges.count, sizeof *range, compare_with_range);

    return snprintf(to, room, "%s%0*llu", part->text, range->width,
                    range->first + index - range->start);
}

/* An overlong name is truncated, but stays too long to be a node's name. */
static const char *nth_name(const parts *list, uint64_t index, uint64_t total,
                            struct nf_arena *arena)
{
    char name[2 * NF_TOPO_NAME_MAX];
    size_t length = 0;

    for (uint32_t i = 0; i < list->count && length < sizeof name; i++) {
        const struct part *part = &list->at[i];

        if (part->size == 0) {
            snprintf(name + length, sizeof name - length, "%s", part->text);
            break;
        }
        total /= part->size;
        length += (size_t)print_number(part, index / total, name + length, sizeof name - length);
        index %= total;
    }
    return nf_arena_print(arena, "%s", nf_trim(name));
}

bool nf_hostlist_expand(const struct nf_topology *topology, uint32_t line, const char *text,
                        struct nf_arena *arena, nf_names *names, struct nf_error *error)
{
    parts list = {0};

    for (char *at = nf_arena_print(arena, "%s", text); at; list.count = 0) {
        uint64_t total = 1;

        if (!read_parts(&at, &list, arena))
            return nf_topo_fail(topology, line, error,
                                "'%.64s' has a bad range: write it as in n[1-8,12]", text);
        for (uint32_t i = 0; i + 1 < list.count; i++)
            total = nf_min(total * list.at[i].size, UINT32_MAX);
        if (names->count + total > NF_TOPO_NODES_MAX)
            return nf_topo_fail(topology, line, error,
                                "'%.64s' is too large a range: the limit is %d nodes", text,
                                NF_TOPO_NODES_MAX);
        for (uint64_t i = 0; i < total; i++) {
            const char *name = nth_name(&list, i, total, arena);

            if (*name)
                NF_PUSH(arena, *names, name);
        }
    }
    return true;
}

bool nf_hostlist_find(const struct nf_topology *topology, uint32_t line, const char *text,
                      struct nf_arena *arena, nf_numbers *nodes, struct nf_error *error)
{
    struct nf_arena scratch = {0};
    nf_names names = {0};
    bool ok = nf_hostlist_expand(topology, line, text, &scratch, &names, error);

    for (uint32_t i = 0; ok && i < names.count; i++) {
        uint32_t node = nf_topo_find(topology, names.at[i]);

        ok = node != NF_NONE ||
             nf_topo_fail(topology, line, error, "unknown node '%.64s'", names.at[i]);
        NF_PUSH(arena, *nodes, node);
    }
    nf_arena_free(&scratch);
    return ok;
}

/* The length of what comes before the number at a name's end. */
static int stem_length(const char *name)
{
    size_t length = strlen(name);

    while (length > 0 && isdigit((unsigned char)name[length - 1]))
        length--;
    return (int)length;
}

bool nf_hostlist_follows(const char *name, const char *next)
{
    char expected[2 * NF_TOPO_NAME_MAX];
    int stem = stem_length(name);
    int digits = (int)strlen(name + stem);

    if (digits == 0 || digits >= DIGITS_MAX)
        return false;
    snprintf(expected, sizeof expected, "%.*s%0*llu", stem, name, digits,
             strtoull(name + stem, NULL, 10) + 1);
    return strcmp(expected, next) == 0;
}

const char *nf_hostlist_join(const char *first, const char *last, struct nf_arena *arena)
{
    int stem = stem_length(first);

    if (strcmp(first, last) == 0)
        return first;
    return nf_arena_print(arena, "%.*s[%s-%s]", stem, first, first + stem, last + stem);
}
