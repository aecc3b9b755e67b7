#include "support/lossless_reference.h"

#include <stdbool.h>
#include <string.h>

#define LENGTH_MAX 8928
#define VALUES_MAX (LENGTH_MAX / 2)

struct stream {
    const uint8_t *bytes;
    size_t left;
    bool is_malformed;
};

static uint8_t read_byte(struct stream *stream)
{
    if (stream->left == 0) {
        stream->is_malformed = true;
        return 0;
    }
    stream->left--;
    return *stream->bytes++;
}

/* Gives one byte, 0 or 1, for each bit. */
static void read_bitmap(struct stream *stream, uint8_t *flags, size_t count)
{
    uint8_t byte = 0;

    for (size_t i = 0; i < count; i++) {
        byte = i % 8 == 0 ? read_byte(stream) : byte;
        flags[i] = byte >> i % 8 & 1;
    }
}

static void read_sparse_bitmap(struct stream *stream, uint8_t *flags, size_t count)
{
    uint8_t is_stored[VALUES_MAX / 8] = {0};
    uint8_t byte = 0;

    read_bitmap(stream, is_stored, (count + 7) / 8);
    for (size_t i = 0; i < count; i++) {
        if (i % 8 == 0)
            byte = is_stored[i / 8] ? read_byte(stream) : 0;
        flags[i] = byte >> i % 8 & 1;
    }
}

static void read_slices(struct stream *stream, uint8_t *values, size_t count, unsigned mask)
{
    memset(values, 0, count);
    for (size_t first = 0; first < count; first += 64) {
        size_t size = count - first < 64 ? count - first : 64;

        for (unsigned bit = 0; bit < 8; bit++) {
            uint8_t flags[64] = {0};

            if (mask >> bit & 1)
                read_bitmap(stream, flags, size);
            for (size_t i = 0; i < size; i++)
                values[first + i] |= (uint8_t)(flags[i] << bit);
        }
    }
}

static void read_nibbles(struct stream *stream, uint8_t *values, size_t count)
{
    size_t half = (count + 1) / 2;

    for (size_t i = 0; i < half; i++) {
        uint8_t byte = read_byte(stream);

        values[i] = byte % 16;
        if (half + i < count)
            values[half + i] = byte / 16;
    }
}

static void read_split_nibbles(struct stream *stream, uint8_t *plane, size_t count)
{
    uint8_t is_stored[VALUES_MAX] = {0};
    uint8_t low[VALUES_MAX] = {0};
    size_t stored = 0;

    read_nibbles(stream, plane, count);
    read_bitmap(stream, is_stored, count);
    for (size_t i = 0; i < count; i++)
        stored += is_stored[i];
    read_nibbles(stream, low, stored);
    for (size_t i = 0, next = 0; i < count; i++)
        plane[i] = (uint8_t)(16 * plane[i] + (is_stored[i] ? low[next++] : 0));
}

/* `widths` has a digit for each tier. */
static void read_tiers(struct stream *stream, uint8_t *values, size_t count, const char *widths)
{
    size_t open[VALUES_MAX]; /* The values that have met only escapes so far. */
    uint8_t codes[VALUES_MAX];

    for (size_t i = 0; i < count; i++) {
        values[i] = 0;
        open[i] = i;
    }
    for (; *widths && count > 4; widths++) {
        unsigned escape = (1U << (*widths - '0')) - 1;
        size_t escaped = 0;

        read_slices(stream, codes, count, escape);
        for (size_t i = 0; i < count; i++) {
            values[open[i]] += codes[i];
            if (codes[i] == escape)
                open[escaped++] = open[i];
        }
        count = escaped;
    }
    for (size_t i = 0; i < count; i++)
        values[open[i]] += read_byte(stream);
}

static int difference_of(unsigned distance)
{
    static const int first[15] = {0, -1, 1, -2, -3, 2, -4, -5, 3, -6, -7, 4, 5, 6, 7};

    if (distance < 15)
        return first[distance];
    return distance % 2 == 0 ? (int)distance / 2 : -((int)distance + 1) / 2;
}

static uint8_t reversed(uint8_t byte)
{
    unsigned result = 0;

    for (unsigned bit = 0; bit < 8; bit++)
        result |= ((unsigned)byte >> bit & 1U) << (7 - bit);
    return (uint8_t)result;
}

static void read_tiered_plane(struct stream *stream, uint8_t *plane, size_t count, unsigned method)
{
    static const char *const widths[] = {"122", "223", "323", "43", "54", "6", "1", "35"};
    bool is_centered = method < 11;
    uint8_t center = is_centered ? read_byte(stream) : 0;

    read_tiers(stream, plane, count, widths[method - 5]);
    for (size_t i = 0; i < count; i++)
        plane[i] = is_centered ? (uint8_t)(center + difference_of(plane[i])) : reversed(plane[i]);
}

static void read_plane(struct stream *stream, uint8_t *plane, size_t count, unsigned method)
{
    if (method <= 1) {
        for (size_t i = 0; i < count; i++)
            plane[i] = method == 0 ? read_byte(stream) : 0;
    } else if (method == 2) {
        uint8_t mask = read_byte(stream);
        uint8_t constant = read_byte(stream);

        stream->is_malformed |= (mask & constant) != 0;
        read_slices(stream, plane, count, mask);
        for (size_t i = 0; i < count; i++)
            plane[i] |= constant;
    } else if (method == 3) {
        read_sparse_bitmap(stream, plane, count);
        for (size_t i = 0; i < count; i++)
            plane[i] = plane[i] ? read_byte(stream) : 0;
    } else if (method == 4) {
        read_split_nibbles(stream, plane, count);
    } else if (method < REFERENCE_METHODS) {
        read_tiered_plane(stream, plane, count, method);
    } else {
        stream->is_malformed = true;
    }
}

/* Returns the number of elements that the planes hold. */
static size_t read_zero_map(struct stream *stream, uint8_t *is_stored, size_t count)
{
    size_t stored = 0;

    read_sparse_bitmap(stream, is_stored, count);
    for (size_t i = 0; i < count; i++) {
        is_stored[i] ^= i > 0 ? is_stored[i - 1] : 0;
        stored += is_stored[i];
    }
    return stored;
}

static void rotate_back(uint8_t *element, size_t width)
{
    unsigned bits = width == 8 ? 4 : 1;
    unsigned top = element[width - 2] | (unsigned)element[width - 1] << 8;

    top = top >> bits | top << (16 - bits);
    element[width - 2] = (uint8_t)top;
    element[width - 1] = (uint8_t)(top >> 8);
}

static unsigned read_elements(struct stream *stream, uint8_t *out, size_t count, size_t width,
                              bool has_zero_map)
{
    uint8_t is_stored[VALUES_MAX];
    uint8_t plane[VALUES_MAX] = {0};
    uint8_t methods[4] = {0};
    unsigned used = 0;

    memset(is_stored, 1, count);
    size_t stored = has_zero_map ? read_zero_map(stream, is_stored, count) : count;

    for (size_t i = 0; i < width / 2; i++)
        methods[i] = read_byte(stream);
    for (size_t byte = 0; byte < width; byte++) {
        unsigned method = byte % 2 == 0 ? methods[byte / 2] % 16 : methods[byte / 2] / 16;

        read_plane(stream, plane, stored, method);
        for (size_t i = 0, next = 0; i < count; i++)
            out[i * width + byte] = is_stored[i] ? plane[next++] : 0;
        used |= 1U << method;
    }
    for (size_t i = 0; i < count; i++)
        rotate_back(out + i * width, width);
    return used;
}

size_t reference_decode(uint8_t *out, const uint8_t *in, size_t size, unsigned *methods)
{
    struct stream stream = {in, size, false};
    size_t length = read_byte(&stream);

    length += (size_t)read_byte(&stream) * 256;
    uint8_t layout = read_byte(&stream);
    size_t width = layout % 128;

    if (length <= size || length > LENGTH_MAX)
        return 0;
    if (layout == 0) {
        memset(out, 0, length);
    } else if (width == 2 || width == 4 || width == 8) {
        *methods |= read_elements(&stream, out, length / width, width, layout >= 128);
        for (size_t i = length - length % width; i < length; i++)
            out[i] = read_byte(&stream);
    } else {
        return 0;
    }
    return stream.is_malformed || stream.left > 0 ? 0 : length;
}
