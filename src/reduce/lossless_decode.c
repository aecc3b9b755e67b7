/* The lossless decoder. The build compiles this file once for each instruction set, with NF_KERNELS
 * naming the result. A function that decodes returns its result, or NULL if the input is malformed.
 * It may read and write a group beyond the end of each buffer's contents. */
#include "reduce/lossless_sets.h"
#include "reduce/lossless_vector.h"

struct reader {
    const uint8_t *next;
    size_t left;
};

static inline const uint8_t *take(struct reader *reader, size_t size)
{
    const uint8_t *taken = reader->next;

    if (size > reader->left)
        return NULL;
    reader->next += size;
    reader->left -= size;
    return taken;
}

/* Counts the values whose bit is set in each of `bitmaps` interleaved bitmaps. */
SPECIALIZED size_t count_all_set(const uint8_t *in, size_t count, unsigned bitmaps)
{
    size_t total = 0;

    for (size_t at = 0; at < count; at += GROUP) {
        uint64_t all_set = group_mask(count - at);

        for (unsigned i = 0; i < bitmaps; i++) {
            all_set &= *(const u64 *)in;
            in += group_bitmap_size(count - at);
        }
        total += count_bits(all_set);
    }
    return total;
}

/* Spreads `from` over the places that the bitmap selects, and fills the others with zeros. */
static void spread(uint8_t *values, const uint8_t *from, size_t count, const uint8_t *bitmap)
{
    for (size_t at = 0; at < count; at += GROUP) {
        uint64_t selected = *(const u64 *)(bitmap + at / 8) & group_mask(count - at);

        for (size_t part = 0; part < GROUP; part += VECTOR) {
            if (selected == UINT64_MAX)
                store(values + at + part, load(from));
            else
                store(values + at + part, expand(from, selected >> part));
            from += count_selected(selected >> part);
        }
    }
}

/* Reads the values that the bitmap selects. The others are zero. */
static const uint8_t *get_selected(struct reader *reader, uint8_t *values, size_t count,
                                   const uint8_t *bitmap)
{
    const uint8_t *selected = bitmap ? take(reader, count_all_set(bitmap, count, 1)) : NULL;

    if (!selected)
        return NULL;
    spread(values, selected, count, bitmap);
    return values;
}

static const uint8_t *get_sparse_bitmap(struct reader *reader, uint8_t *bitmap, size_t count)
{
    size_t size = nf_bits_size(count);

    return get_selected(reader, bitmap, size, take(reader, nf_bits_size(size)));
}

/* Gives a bitmap of the elements that are not zero. */
static const uint8_t *get_zero_map(struct reader *reader, uint8_t *bitmap, size_t count)
{
    uint64_t previous = 0;

    if (!get_sparse_bitmap(reader, bitmap, count))
        return NULL;
    for (size_t at = 0; at < count; at += GROUP) {
        uint64_t word = 0;

        memcpy(&word, bitmap + at / 8, sizeof word);
        for (unsigned shift = 1; shift < GROUP; shift *= 2)
            word ^= word << shift;
        word ^= -previous;
        *(u64 *)(bitmap + at / 8) = word;
        previous = word >> 63;
    }
    return bitmap;
}

/* Adds a group's bitmap to `group` for each of the bits in `bits`, when `left` values remain.
 * Returns the mask of the values in which all those bits are set. */
SPECIALIZED uint64_t get_group(const uint8_t **in, vector group[PARTS], unsigned bits, size_t left)
{
    uint64_t all_set = group_mask(left);

    for (; bits != 0; bits &= bits - 1) {
        uint64_t bitmap = *(const u64 *)*in;

        for (unsigned part = 0; part < PARTS; part++)
            group[part] |= from_mask(bitmap >> part * VECTOR) & splat(bits & -bits);
        *in += group_bitmap_size(left);
        all_set &= bitmap;
    }
    return all_set;
}

static const uint8_t *get_varying_bits(struct reader *reader, uint8_t *plane, size_t count)
{
    const uint8_t *arguments = take(reader, 2);

    if (!arguments || (arguments[0] & arguments[1]) != 0)
        return NULL;
    unsigned bits = arguments[0];
    vector constant = splat(arguments[1]);
    const uint8_t *in = take(reader, count_bits(bits) * nf_bits_size(count));

    if (!in)
        return NULL;
    for (size_t at = 0; at < count; at += GROUP) {
        vector group[PARTS];

        for (size_t part = 0; part < PARTS; part++)
            group[part] = constant;
        get_group(&in, group, bits, count - at);
        for (size_t part = 0; part < PARTS; part++)
            store(plane + at + part * VECTOR, group[part]);
    }
    return plane;
}

/* Gives each nibble a byte. */
static const uint8_t *get_nibbles(struct reader *reader, uint8_t *values, size_t count)
{
    size_t half = (count + 1) / 2;
    const uint8_t *in = take(reader, half);

    if (!in)
        return NULL;
    for (size_t at = 0; at < half; at += VECTOR)
        store(values + at, load(in + at) & 15);
    for (size_t at = 0; at < half; at += VECTOR)
        store(values + half + at, load(in + at) >> 4);
    return values;
}

static const uint8_t *get_split_nibbles(struct reader *reader, uint8_t *plane, size_t count)
{
    _Alignas(GROUP) uint8_t high[PLANE_BUFFER];
    _Alignas(GROUP) uint8_t low[PLANE_BUFFER];
    const uint8_t *nonzero =
        get_nibbles(reader, high, count) ? take(reader, nf_bits_size(count)) : NULL;

    if (!nonzero || !get_nibbles(reader, low, count_all_set(nonzero, count, 1)))
        return NULL;
    spread(plane, low, count, nonzero);
    for (size_t at = 0; at < count; at += VECTOR)
        store(plane + at, load(plane + at) | load(high + at) << 4);
    return plane;
}

/* Each value is its code, plus the next of `rests` if the code is the escape. */
SPECIALIZED void decode_tier(uint8_t *values, const uint8_t *in, size_t count, unsigned escape,
                             const uint8_t *rests)
{
    for (size_t at = 0; at < count; at += GROUP) {
        vector codes[PARTS] = {0};
        uint64_t escapes = get_group(&in, codes, escape, count - at);

        for (size_t part = 0; part < PARTS; part++) {
            uint64_t selected = escapes >> part * VECTOR;

            store(values + at + part * VECTOR, codes[part] + expand(rests, selected));
            rests += count_selected(selected);
        }
    }
}

/* Finds the tiers from the first to the last, and decodes them from the last to the first. They
 * alternate between the two buffers. */
static const uint8_t *get_tiers(struct reader *reader, uint8_t *const buffers[2], size_t count,
                                const uint8_t *bits)
{
    const uint8_t *codes[TIERS_MAX];
    size_t counts[TIERS_MAX];
    unsigned tier = 0;

    for (; bits[tier] != 0 && count > UNTIERED_MAX; tier++) {
        codes[tier] = take(reader, (size_t)bits[tier] * nf_bits_size(count));
        if (!codes[tier])
            return NULL;
        counts[tier] = count;
        count = bits[tier] == 2 ? count_all_set(codes[tier], count, 2)
                                : count_all_set(codes[tier], count, bits[tier]);
    }
    const uint8_t *rests = take(reader, count);

    while (rests && tier-- > 0) {
        uint8_t *values = buffers[tier % 2];

        if (bits[tier] == 2)
            decode_tier(values, codes[tier], counts[tier], 3, rests);
        else
            decode_tier(values, codes[tier], counts[tier], (1U << bits[tier]) - 1, rests);
        rests = values;
    }
    return rests;
}

static const uint8_t *get_tiered(struct reader *reader, uint8_t *plane, size_t count,
                                 unsigned method)
{
    _Alignas(GROUP) uint8_t scratch[PLANE_BUFFER];
    uint8_t *const buffers[2] = {plane, scratch};
    const uint8_t *center = take(reader, method < METHOD_REVERSED);
    const uint8_t *values = center ? get_tiers(reader, buffers, count, tier_bits[method]) : NULL;

    if (!values)
        return NULL;
    if (method < METHOD_REVERSED) {
        vector centers = splat(*center);

        for (size_t at = 0; at < count; at += VECTOR)
            store(plane + at, from_distance(load(values + at), centers));
    } else {
        for (size_t at = 0; at < count; at += VECTOR)
            store(plane + at, reverse_bits(load(values + at)));
    }
    return plane;
}

/* The result is in `plane`, unless it exists elsewhere already. */
static const uint8_t *get_plane(struct reader *reader, uint8_t *plane, size_t count,
                                unsigned method)
{
    uint8_t nonzero[BITMAP_BUFFER];

    switch (method) {
    case METHOD_RAW:
        return take(reader, count);
    case METHOD_ZERO:
        return memset(plane, 0, count);
    case METHOD_BITS:
        return get_varying_bits(reader, plane, count);
    case METHOD_SPARSE:
        return get_selected(reader, plane, count, get_sparse_bitmap(reader, nonzero, count));
    case METHOD_NIBBLES:
        return get_split_nibbles(reader, plane, count);
    default:
        return method < METHOD_COUNT ? get_tiered(reader, plane, count, method) : NULL;
    }
}

SPECIALIZED void merge_as(uint8_t *restrict elements, const uint8_t *const planes[WIDTH_MAX],
                          size_t count, unsigned width)
{
    for (size_t at = 0; at < count; at += VECTOR) {
        vector bytes[WIDTH_MAX];

        for (size_t i = 0; i < width; i++)
            bytes[i] = load(planes[i] + at);
        /* Swapping the bytes rotates them by 8 bits, and the rest of a full turn follows. */
        vector high = bytes[width - 2];
        vector low = bytes[width - 1];

        rotate(&high, &low, 8 - rotation(width));
        bytes[width - 1] = high;
        bytes[width - 2] = low;
        for (unsigned round = 1; round < width; round *= 2) {
            vector next[WIDTH_MAX];

            for (size_t i = 0; i < width / 2; i++)
                zip(bytes[i], bytes[width / 2 + i], &next[2 * i], &next[2 * i + 1]);
            for (size_t i = 0; i < width; i++)
                bytes[i] = next[i];
        }
        for (size_t i = 0; i < width; i++)
            store_lanes(elements + at * width + i * LANE, (size_t)width * LANE, bytes[i]);
    }
}

static void merge(uint8_t *elements, const uint8_t *const planes[WIDTH_MAX], size_t count,
                  unsigned width)
{
    if (width == 2)
        merge_as(elements, planes, count, 2);
    else if (width == 4)
        merge_as(elements, planes, count, 4);
    else
        merge_as(elements, planes, count, 8);
}

/* `nonzero` is a bitmap of the elements that the planes hold, or NULL if they hold all. */
static bool get_elements(struct reader *reader, uint8_t *elements, size_t count, unsigned width,
                         const uint8_t *nonzero)
{
    _Alignas(GROUP) uint8_t buffers[PLANES_BUFFER];
    const uint8_t *planes[WIDTH_MAX];
    const uint8_t *methods = take(reader, width / 2);
    size_t stored = nonzero ? count_all_set(nonzero, count, 1) : count;

    if (!methods)
        return false;
    for (unsigned i = 0; i < width; i++) {
        uint8_t *buffer = buffers + i * plane_stride(count);
        unsigned method = (unsigned)methods[i / 2] >> i % 2 * 4 & 15U;

        /* A plane that has yet to get its zeros back waits in the output, which is still unused. */
        planes[i] = get_plane(reader, nonzero ? elements : buffer, stored, method);
        if (!planes[i])
            return false;
        if (nonzero) {
            spread(buffer, planes[i], count, nonzero);
            planes[i] = buffer;
        }
    }
    merge(elements, planes, count, width);
    return true;
}

/* Decodes what follows the header. */
static bool get_payload(struct reader *reader, uint8_t *out, size_t length, unsigned layout)
{
    uint8_t nonzero[BITMAP_BUFFER];
    unsigned width = layout & ~(unsigned)HAS_ZERO_MAP;
    bool has_zero_map = layout != width;

    if (width != 2 && width != 4 && width != 8)
        return false;
    size_t count = length >> __builtin_ctz(width);

    if (has_zero_map && !get_zero_map(reader, nonzero, count))
        return false;
    if (!get_elements(reader, out, count, width, has_zero_map ? nonzero : NULL) ||
        reader->left != length - count * width)
        return false;
    memcpy(out + count * width, reader->next, reader->left);
    return true;
}

size_t NF_KERNELS(void *out, const void *in, size_t size)
{
    /* Vectors are loaded from a copy, so that none reaches beyond the input. */
    _Alignas(GROUP) uint8_t padded[NF_LOSSLESS_MAX + GROUP];
    const uint8_t *header = in;
    size_t length = size >= HEADER_SIZE ? *(const u16 *)header : 0;

    if (length <= size || length > NF_LOSSLESS_MAX)
        return 0;
    if (header[2] == ALL_ZEROS && size == HEADER_SIZE) {
        memset(out, 0, length);
        return length;
    }
    struct reader reader = {padded + HEADER_SIZE, size - HEADER_SIZE};

    memset(mempcpy(padded, in, size), 0, GROUP);
    return get_payload(&reader, out, length, header[2]) ? length : 0;
}
