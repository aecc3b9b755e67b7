#include "tools/apps/sketch_build.h"

#include "tools/apps/sketch_file.h"

#include <inttypes.h>
#include <string.h>

static const char *describe(const struct nf_sketch_shape *shape, struct nf_tool *tool)
{
    return nf_arena_print(&tool->arena,
                          "one of %u x %u counters, %u in a million heavy, precision %u, %u words, "
                          "%u hashes and seed %" PRIu64,
                          shape->depth, shape->width, shape->heavy, shape->precision, shape->words,
                          shape->hashes, shape->seed);
}

static bool compare_shapes(const struct nf_sketch_shape *shape, struct nf_tool *tool)
{
    return nf_tool_agree(tool, "the sketch", describe(shape, tool));
}

/* An array that is sent in pieces. On rank 0 the result overwrites it, behind the part that has
 * been sent. */
struct stream {
    char *sent;
    char *received;
    uint64_t left;
    size_t size; /* The bytes of an element. */
};

static int produce(void *context, void *elements, uint64_t *count)
{
    struct stream *stream = context;

    *count = nf_min(*count, stream->left);
    memcpy(elements, stream->sent, *count * stream->size);
    stream->sent += *count * stream->size;
    stream->left -= *count;
    return 0;
}

static int consume(void *context, const void *elements, uint64_t count)
{
    struct stream *stream = context;

    stream->received = mempcpy(stream->received, elements, count * stream->size);
    return 0;
}

static bool fold(struct nf_tool *tool, void *array, uint64_t count, netfold_type type,
                 netfold_op op)
{
    struct stream stream = {array, array, count, type == NETFOLD_UINT8 ? 1 : sizeof(uint64_t)};

    return nf_tool_check(tool, netfold_task(tool->comm, type, op, produce,
                                            tool->rank == 0 ? consume : NULL, &stream));
}

static int judge_candidates(void *context, const void *keys, uint64_t count)
{
    struct nf_sketch *sketch = context;

    nf_sketch_keep_heavy(sketch, keys, count, sketch->shape.heavy);
    return 0;
}

/* A key that is heavy in all the data is heavy on some rank. Candidates need only half as much, so
 * they include even the keys that the merged counters wrongly find heavy, however the data was
 * divided. */
static bool merge(struct nf_sketch *sketch, struct nf_tool *tool)
{
    const struct nf_sketch_shape *shape = &sketch->shape;
    const struct nf_keyset *candidates = &sketch->heavy;

    nf_sketch_keep_heavy(sketch, candidates->pairs.at, candidates->pairs.count,
                         nf_sketch_candidacy(shape));
    return fold(tool, &sketch->total, 1, NETFOLD_UINT64, NETFOLD_SUM) &&
           fold(tool, sketch->counters, nf_sketch_counters(shape), NETFOLD_UINT64, NETFOLD_SUM) &&
           fold(tool, sketch->registers, nf_sketch_registers(shape), NETFOLD_UINT8, NETFOLD_MAX) &&
           fold(tool, sketch->bits, shape->words, NETFOLD_UINT64, NETFOLD_BOR) &&
           nf_tool_check(tool, netfold_reduce_by_key(tool->comm, candidates->pairs.at,
                                                     candidates->pairs.count, NETFOLD_INT64,
                                                     NETFOLD_SUM, 0, judge_candidates, sketch));
}

bool nf_sketch_build(struct nf_sketch *sketch, struct nf_items *items)
{
    enum nf_read read = NF_READ_FAILED;
    netfold_pair item;

    if (!compare_shapes(&sketch->shape, items->tool))
        return false;
    while ((read = nf_items_next(items, &item)) == NF_READ_ONE)
        nf_sketch_add(sketch, &item);
    return read == NF_READ_END && merge(sketch, items->tool);
}

/* ---- Saved sketches ---- */

static bool check_total(uint64_t total, uint64_t more, const char *path, struct nf_tool *tool)
{
    return more <= INT64_MAX / (uint64_t)tool->size - total ||
           nf_tool_fail(tool, "%s: a rank's totals may add up to 2^63 divided by the ranks", path);
}

static bool absorb_file(struct nf_sketch *sketch, const char *first, const char *path,
                        struct nf_tool *tool)
{
    struct nf_sketch other = {0};
    bool ok =
        nf_sketch_load(&other, path, &tool->error) &&
        (memcmp(&other.shape, &sketch->shape, sizeof other.shape) == 0 ||
         nf_tool_fail(tool,
                      "sketches merge only if built with the same options: %s is %s, but %s is %s",
                      path, describe(&other.shape, tool), first, describe(&sketch->shape, tool))) &&
        check_total(sketch->total, other.total, path, tool);

    if (ok)
        nf_sketch_absorb(sketch, &other);
    nf_sketch_free(&other);
    return ok;
}

/* A key that is heavy in all the data is heavy in one of the files, which therefore names it. */
bool nf_sketch_merge(struct nf_sketch *sketch, char *const *paths, struct nf_tool *tool)
{
    const char *first = nf_tool_path(tool, *paths);
    bool ok =
        nf_sketch_load(sketch, first, &tool->error) && check_total(0, sketch->total, first, tool);

    while (ok && *++paths)
        ok = absorb_file(sketch, first, nf_tool_path(tool, *paths), tool);
    return ok && compare_shapes(&sketch->shape, tool) && merge(sketch, tool);
}
