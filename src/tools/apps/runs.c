#include "tools/apps/runs.h"

#include "base/file.h"
#include "base/pairs.h"

#include <stdio_ext.h>
#include <stdlib.h>

/* This many runs of one level are merged into one of the next, which keeps few files open. */
#define FAN_IN 16

struct nf_run {
    struct nf_file file;
    FILE *stream; /* Each record is a `struct head` and a key. */
    unsigned level;
    bool ended;
    netfold_pair first; /* The first pair that has not been merged. */
    char *key;
};

struct head {
    uint64_t size;
    int64_t value;
};

static bool open_run(struct nf_run *run, struct nf_error *error)
{
    if (!nf_file_open_scratch(&run->file, error))
        return false;
    run->stream = nf_need(fdopen(run->file.fd, "w+"));
    __fsetlocking(run->stream, FSETLOCKING_BYCALLER); /* Only one thread uses it. */
    return true;
}

static void close_run(struct nf_run *run)
{
    fclose(run->stream);
    free(run->key);
}

static bool write_pair(void *context, const netfold_pair *pair, struct nf_error *error)
{
    const struct nf_run *run = context;
    struct head head = {pair->size, pair->value.integer};

    return (fwrite(&head, sizeof head, 1, run->stream) == 1 &&
            fwrite(pair->key, 1, pair->size, run->stream) == pair->size) ||
           nf_file_fail(&run->file, "write", error);
}

static bool advance(struct nf_run *run, struct nf_error *error)
{
    struct head head;

    run->ended = fread(&head, sizeof head, 1, run->stream) != 1;
    if (run->ended)
        return !ferror(run->stream) || nf_file_fail(&run->file, "read", error);
    run->key = nf_need(realloc(run->key, head.size + 1));
    run->first = (netfold_pair){run->key, head.size, {head.value}};
    return fread(run->key, 1, head.size, run->stream) == head.size ||
           nf_file_fail(&run->file, "read", error);
}

/* The runs that have not ended, with the least first key on top. Those that have lie after them. */
struct heap {
    struct nf_run *runs;
    uint32_t count;
};

static bool precedes(const struct heap *heap, uint32_t a, uint32_t b)
{
    return a < heap->count && nf_compare_keys(&heap->runs[a].first, &heap->runs[b].first) < 0;
}

static void swap(struct heap *heap, uint32_t a, uint32_t b)
{
    struct nf_run kept = heap->runs[a];

    heap->runs[a] = heap->runs[b];
    heap->runs[b] = kept;
}

/* Moves a run on to its next pair, and sinks it to its place. */
static bool step(struct heap *heap, uint32_t place, struct nf_error *error)
{
    if (!advance(&heap->runs[place], error))
        return false;
    if (heap->runs[place].ended)
        swap(heap, place, --heap->count);
    for (;;) {
        uint32_t child = 2 * place + 1 + precedes(heap, 2 * place + 2, 2 * place + 1);

        if (!precedes(heap, child, place))
            return true;
        swap(heap, place, child);
        place = child;
    }
}

/* Takes the least key from all the runs that have it. `*key` is a buffer that the pair gets in
 * exchange for the run's. */
static bool take_least(struct heap *heap, netfold_pair *pair, char **key, struct nf_error *error)
{
    struct nf_run *top = heap->runs;
    char *spare = *key;

    *pair = top->first;
    *key = top->key;
    top->key = spare;
    while (step(heap, 0, error)) {
        if (heap->count == 0 || nf_compare_keys(&top->first, pair) != 0)
            return true;
        pair->value.integer += top->first.value.integer;
    }
    return false;
}

/* Merges the last `count` runs. */
static bool merge(struct nf_runs *runs, uint32_t count, nf_pair_fn take, void *context,
                  struct nf_error *error)
{
    struct heap heap = {runs->list.at + runs->list.count - count, count};
    netfold_pair pair;
    char *key = NULL;
    bool ok = true;

    for (uint32_t place = count; ok && place-- > 0;)
        ok = (fseek(heap.runs[place].stream, 0, SEEK_SET) == 0 ||
              nf_file_fail(&heap.runs[place].file, "write", error)) &&
             step(&heap, place, error);
    while (ok && heap.count > 0)
        ok = take_least(&heap, &pair, &key, error) && take(context, &pair, error);
    free(key);
    for (; count > 0; count--)
        close_run(&runs->list.at[--runs->list.count]);
    return ok;
}

bool nf_runs_add(struct nf_runs *runs, const netfold_pair *pairs, uint64_t count,
                 struct nf_error *error)
{
    struct nf_run run = {0};
    bool ok = open_run(&run, error);

    for (uint64_t i = 0; ok && i < count; i++)
        ok = write_pair(&run, &pairs[i], error);
    while (run.stream) {
        NF_PUSH(&runs->arena, runs->list, run);
        if (!ok || runs->list.count < FAN_IN ||
            runs->list.at[runs->list.count - FAN_IN].level != run.level)
            break;
        run = (struct nf_run){.level = run.level + 1};
        ok = open_run(&run, error) && merge(runs, FAN_IN, write_pair, &run, error);
    }
    return ok;
}

bool nf_runs_merge(struct nf_runs *runs, nf_pair_fn take, void *context, struct nf_error *error)
{
    return runs->list.count == 0 || merge(runs, runs->list.count, take, context, error);
}

void nf_runs_free(struct nf_runs *runs)
{
    for (uint32_t i = 0; i < runs->list.count; i++)
        close_run(&runs->list.at[i]);
    nf_arena_free(&runs->arena);
    *runs = (struct nf_runs){0};
}
