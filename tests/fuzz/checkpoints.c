/* The readers of checkpoints. What they accept must be written, and then read as the same. */
#include "fuzz.h"

#include "tools/apps/checkpoint_writer.h"

#include <stdio.h>

#define TRIAL_BYTES_MAX 65536

static struct nf_error error;

static bool copy_tensor(struct nf_checkpoint_writer *writer, const struct nf_stored_tensor *tensor)
{
    static uint64_t elements[TRIAL_BYTES_MAX / sizeof(uint64_t)];
    size_t size = tensor->count * tensor->dtype->size;

    if (size > sizeof elements)
        return false;
    if (!nf_stored_tensor_load(tensor, elements, 0, tensor->count, &error))
        abort();
    return passed(nf_checkpoint_writer_begin(writer, tensor, tensor->dtype) &&
                      nf_checkpoint_writer_append(writer, elements, size),
                  &error);
}

static void write_and_read(const struct nf_checkpoint *checkpoint)
{
    struct nf_checkpoint_writer writer;
    struct nf_checkpoint again = {0};
    const char *path = checkpoint->format.kind == NF_FILE_NPZ ? "out.npz" : "out.safetensors";
    bool ok = passed(nf_checkpoint_writer_open(&writer, checkpoint, path, 0, &error), &error);

    for (uint32_t i = 0; ok && i < checkpoint->tensors.count; i++)
        ok = copy_tensor(&writer, &checkpoint->tensors.at[i]);
    if (ok && nf_checkpoint_writer_commit(&writer) &&
        (!nf_checkpoint_open(&again, path, (struct nf_raw_reading){0}, &error) ||
         again.tensors.count != checkpoint->tensors.count)) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
    nf_checkpoint_writer_close(&writer);
    nf_checkpoint_close(&again);
}

/* The first byte picks the file's name. An index can name one shard, which has a tensor "w". */
static void read_checkpoint(struct input input)
{
    static const char *const names[] = {"in.safetensors", "in.npz", "in.index.json"};
    static const char shard[] = "\x34\0\0\0\0\0\0\0"
                                "{\"w\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1]}}w";
    const char *name = names[take_byte(&input) % NF_LENGTH(names)];
    struct nf_checkpoint checkpoint;

    as_file("s.safetensors", (struct input){(const uint8_t *)shard, sizeof shard - 1});
    if (passed(nf_checkpoint_open(&checkpoint, as_file(name, input), (struct nf_raw_reading){0},
                                  &error),
               &error) &&
        !checkpoint.index && !nf_checkpoint_is_one_array(&checkpoint))
        write_and_read(&checkpoint);
    nf_checkpoint_close(&checkpoint);
}

const struct target checkpoint_targets[] = {{"checkpoint", read_checkpoint}, {0}};
