#include "tools/apps/runs.h"

#include "base/file.h"
#include "base/pairs.h"

#include <stdio.h>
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

/* Folds what other runs have of the least key into the first run that has it, and returns that. */
static bool find_least(struct nf_run *first, const struct nf_run *end, struct nf_run **least,
                       struct nf_error *error)
{
    *least = NULL;
    for (struct nf_run *run = first; run < end; run++) {
        int order = run->ended ? 1 : *least ? nf_compare_keys(&run->first, &(*least)->first) : -1;

        if (order < 0)
            *least = run;
        if (order != 0)
            continue;
        (*least)->first.value.integer += run->first.value.integer;
        if (!advance(run, error))
            return false;
    }
    return true;
}

/* Merges the last `count` runs. */
static bool merge(struct nf_runs *runs, uint32_t count, nf_pair_fn take, void *context,
                  struct nf_error *error)
{
    struct nf_run *first = runs->list.at + runs->list.count - count;
    struct nf_run *least = NULL;
    bool ok = true;

    for (struct nf_run *run = first; ok && run < first + count; run++)
        ok = (fseek(run->stream, 0, SEEK_SET) == 0 || nf_file_fail(&run->file, "write", error)) &&
             advance(run, error);
    while (ok && (ok = find_least(first, first + count, &least, error)) && least)
        ok = take(context, &least->first, error) && advance(least, error);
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
