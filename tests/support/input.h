/* A run of arbitrary bytes that a test consumes from the front. */
#ifndef NF_TESTS_SUPPORT_INPUT_H
#define NF_TESTS_SUPPORT_INPUT_H

#include "base/numbers.h"

#include <string.h>

struct input {
    const uint8_t *bytes;
    size_t size;
};

/* Zeros follow the input's end. */
static inline void take(struct input *input, void *to, size_t size)
{
    size_t given = nf_min(size, input->size);

    memset(mempcpy(to, input->bytes, given), 0, size - given);
    input->bytes += given;
    input->size -= given;
}

static inline uint8_t take_byte(struct input *input)
{
    uint8_t byte = 0;

    take(input, &byte, 1);
    return byte;
}

/* With its line end, if it has one. */
static inline struct input take_line(struct input *input)
{
    const uint8_t *end = memchr(input->bytes, '\n', input->size);
    struct input line = {input->bytes, end ? (size_t)(end - input->bytes) + 1 : input->size};

    *input = (struct input){input->bytes + line.size, input->size - line.size};
    return line;
}

#endif
