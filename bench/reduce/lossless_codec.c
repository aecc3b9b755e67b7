/* lossless_codec TYPE FILE [PAYLOAD]: compresses a file in payloads of that many bytes, and prints
 * as JSON the bytes that would be sent, and Gbit/s of input for each instruction set.
 *
 * Payloads are timed a batch at a time, just after the batch was read, because a node compresses
 * what it has just folded and decodes what it has just received. Every round passes over the whole
 * file, so that the processor cannot learn a batch's branches. The median round counts. */
#include "base/clock.h"
#include "base/file.h"
#include "reduce/lossless_sets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_PAYLOAD 1440 /* A block at MTU 1500. */
#define BATCH 64
#define ROUNDS 7

struct data {
    const uint8_t *bytes;
    size_t payload;
    size_t batches;
    unsigned type;
};

struct totals {
    nf_time encoding;
    nf_time decoding;
    size_t sent;    /* Bytes, with payloads that do not shrink as they are. */
    size_t decoded; /* The original bytes of the payloads that shrink. */
};

static void fail(const char *message)
{
    fprintf(stderr, "lossless_codec: %s\n", message);
    exit(1);
}

static void run_batch(const struct nf_lossless_set *set, const struct data *data, size_t batch,
                      struct totals *totals)
{
    static uint8_t input[BATCH * NF_LOSSLESS_MAX];
    static uint8_t encoded[BATCH * NF_LOSSLESS_MAX + NF_LOSSLESS_BUFFER];
    static _Alignas(NF_CACHE_LINE) uint8_t output[NF_LOSSLESS_BUFFER];
    size_t payload = data->payload;
    size_t sizes[BATCH];

    memcpy(input, data->bytes + batch * BATCH * payload, BATCH * payload);
    nf_time start = nf_now();
    for (size_t i = 0; i < BATCH; i++)
        sizes[i] = set->encode(encoded + i * payload, input + i * payload, payload, data->type);
    nf_time middle = nf_now();
    for (size_t i = 0; i < BATCH; i++)
        totals->decoded += sizes[i] > 0 ? set->decode(output, encoded + i * payload, sizes[i]) : 0;
    totals->decoding += nf_now() - middle;
    totals->encoding += middle - start;

    for (size_t i = 0; i < BATCH; i++) {
        totals->sent += sizes[i] > 0 ? sizes[i] : payload;
        if (sizes[i] > 0 && (set->decode(output, encoded + i * payload, sizes[i]) != payload ||
                             memcmp(output, input + i * payload, payload) != 0))
            fail("a payload did not survive");
    }
}

static void measure(const struct nf_lossless_set *set, const struct data *data)
{
    double size = (double)(data->batches * BATCH * data->payload);
    double encode[ROUNDS];
    double decode[ROUNDS];
    struct totals totals;

    for (unsigned round = 0; round < ROUNDS; round++) {
        totals = (struct totals){0};
        for (size_t batch = 0; batch < data->batches; batch++)
            run_batch(set, data, batch, &totals);
        encode[round] = 8 * size / (double)totals.encoding;
        decode[round] = 8 * (double)totals.decoded / (double)totals.decoding;
    }
    qsort(encode, ROUNDS, sizeof *encode, nf_compare_reals);
    qsort(decode, ROUNDS, sizeof *decode, nf_compare_reals);
    printf("\"%s\": {\"share\": %.5f, \"encode\": %.1f, \"decode\": %.1f}", set->name,
           (double)totals.sent / size, encode[ROUNDS / 2], decode[ROUNDS / 2]);
}

static unsigned find_type(const char *name)
{
    unsigned type = 0;

    while (strcmp(nf_type_name(type), name) != 0) {
        if (++type == NF_TYPE_COUNT)
            fail("no type has that name");
    }
    return type;
}

int main(int argc, char **argv)
{
    const struct nf_lossless_set *sets[NF_KERNEL_SETS_MAX];
    unsigned count = nf_lossless_available(sets);
    size_t payload = argc > 3 ? strtoul(argv[3], NULL, 10) : DEFAULT_PAYLOAD;
    struct nf_error error;
    struct nf_file file;

    if (argc < 3 || argc > 4 || payload == 0 || payload > NF_LOSSLESS_MAX)
        fail("the arguments are TYPE FILE [PAYLOAD], with a payload of 1 to 8928 bytes");
    if (!nf_file_open(&file, argv[2], &error))
        fail(error.message);
    if (file.size < BATCH * payload)
        fail("the file is shorter than a batch of payloads");
    uint8_t *bytes = malloc(file.size);
    struct data data = {bytes, payload, file.size / (BATCH * payload), find_type(argv[1])};

    if (!bytes || !nf_file_read(&file, bytes, file.size, 0, &error))
        fail(bytes ? error.message : "out of memory");
    for (unsigned i = 0; i < count; i++) {
        fputs(i == 0 ? "{" : ", ", stdout);
        measure(sets[i], &data);
    }
    puts("}");
    nf_file_close(&file);
    free(bytes);
    return 0;
}
