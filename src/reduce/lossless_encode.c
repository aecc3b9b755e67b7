/* The lossless encoder. The build compiles this file once for each instruction set, with NF_KERNELS
 * naming the result. A function that writes returns the end of its output, and may overwrite a
 * group beyond that. */
#include "reduce/lossless_choice.h"
#include "reduce/lossless_sets.h"

/* With no more zeros than one in this many elements, a map costs more than it saves. */
#define ZERO_MAP_RARITY 128

/* A payload's elements, with byte i of each in plane i. */
struct planes {
    _Alignas(GROUP) uint8_t bytes[PLANES_BUFFER];
    uint8_t nonzero[BITMAP_BUFFER]; /* A bitmap of the elements that are not zero. */
    size_t nonzero_count;
    size_t stride; /* Bytes from one plane to the next. */
};

/* Splits one vector's worth of elements, of which the first has the index `at`. */
SPECIALIZED size_t split_vector(struct planes *planes, size_t stride, size_t at,
                                const uint8_t *elements, unsigned width)
{
    vector bytes[WIDTH_MAX];
    vector any = {0};

    for (size_t i = 0; i < width; i++)
        bytes[i] = load_lanes(elements + i * LANE, (size_t)width * LANE);
    for (unsigned round = 1; round < width; round *= 2) {
        vector next[WIDTH_MAX];

        for (size_t i = 0; i < width / 2; i++)
            unzip(bytes[2 * i], bytes[2 * i + 1], &next[i], &next[width / 2 + i]);
        for (size_t i = 0; i < width; i++)
            bytes[i] = next[i];
    }
    rotate(&bytes[width - 1], &bytes[width - 2], rotation(width));
    for (size_t i = 0; i < width; i++) {
        store(planes->bytes + i * stride + at, bytes[i]);
        any |= bytes[i];
    }
    uint64_t nonzero = ~to_mask((vector)(any == 0), 7);

    memcpy(planes->nonzero + at / 8, &nonzero, VECTOR / 8);
    return count_selected(nonzero);
}

SPECIALIZED void split_as(struct planes *planes, const uint8_t *elements, size_t count,
                          unsigned width)
{
    size_t stride = plane_stride(count);
    size_t whole = count - count % VECTOR;
    size_t nonzero = 0;
    vector last[WIDTH_MAX];

    for (size_t i = 0; i < width; i++)
        last[i] = splat(0);
    memcpy(last, elements + whole * width, (count - whole) * width);
    for (size_t at = 0; at < whole; at += VECTOR)
        nonzero += split_vector(planes, stride, at, elements + at * width, width);
    if (whole < count)
        nonzero += split_vector(planes, stride, whole, (const uint8_t *)last, width);
    planes->nonzero_count = nonzero;
    planes->stride = stride;
}

static void split(struct planes *planes, const uint8_t *elements, size_t count, unsigned width)
{
    if (width == 2)
        split_as(planes, elements, count, 2);
    else if (width == 4)
        split_as(planes, elements, count, 4);
    else
        split_as(planes, elements, count, 8);
}

static inline uint8_t *put_raw(uint8_t *out, const uint8_t *values, size_t count)
{
    size_t at = 0;

    do {
        for (size_t part = 0; part < GROUP; part += VECTOR)
            store(out + at + part, load(values + at + part));
        at += GROUP;
    } while (at < count);
    return out + count;
}

/* Writes the values that the bitmap selects. `out` may be `values`. */
static uint8_t *put_selected(uint8_t *out, const uint8_t *values, size_t count,
                             const uint8_t *bitmap)
{
    for (size_t at = 0; at < count; at += GROUP) {
        uint64_t selected = *(const u64 *)(bitmap + at / 8) & group_mask(count - at);

        for (size_t part = 0; part < GROUP; part += VECTOR) {
            vector bytes = load(values + at + part);

            if (selected == UINT64_MAX)
                store(out, bytes);
            else
                compress(out, bytes, selected >> part);
            out += count_selected(selected >> part);
        }
    }
    return out;
}

/* Writes a bitmap of the values that are not zero. */
static uint8_t *put_nonzero_bitmap(uint8_t *out, const uint8_t *values, size_t count)
{
    for (size_t at = 0; at < count; at += GROUP) {
        vector group[PARTS];

        for (size_t part = 0; part < PARTS; part++)
            group[part] = load(values + at + part * VECTOR);
        *(u64 *)(out + at / 8) = at_least(group, 1) & group_mask(count - at);
    }
    return out + nf_bits_size(count);
}

/* Writes a bitmap of `count` bits in which few are set, without its bytes that are zero. */
static uint8_t *put_sparse_bitmap(uint8_t *out, const uint8_t *bitmap, size_t count)
{
    size_t size = nf_bits_size(count);
    uint8_t nonzero[BITMAP_BUFFER / 8 + 8] = {0};
    size_t nonzero_size = (size_t)(put_nonzero_bitmap(nonzero, bitmap, size) - nonzero);

    return put_selected(mempcpy(out, nonzero, nonzero_size), bitmap, size, nonzero);
}

/* Writes where the runs of zeros start and end, and removes them from the planes. */
static uint8_t *put_zero_map(uint8_t *out, struct planes *planes, size_t count, unsigned width)
{
    uint8_t changes[BITMAP_BUFFER];
    uint64_t previous = 0;

    for (size_t at = 0; at < count; at += GROUP) {
        uint64_t nonzero = *(const u64 *)(planes->nonzero + at / 8);

        *(u64 *)(changes + at / 8) = (nonzero ^ (nonzero << 1 | previous)) & group_mask(count - at);
        previous = nonzero >> 63;
    }
    for (size_t i = 0; i < width; i++) {
        uint8_t *plane = planes->bytes + i * planes->stride;

        put_selected(plane, plane, count, planes->nonzero);
    }
    return put_sparse_bitmap(out, changes, count);
}

/* Writes a group's bitmap for each of the bits in `bits`, when `left` values remain. Returns the
 * mask of the values in which all those bits are set. */
SPECIALIZED uint64_t put_group(uint8_t **out, const vector group[PARTS], unsigned bits, size_t left)
{
    uint64_t all_set = group_mask(left);

    for (; bits != 0; bits &= bits - 1) {
        uint64_t bitmap = 0;

        for (unsigned part = 0; part < PARTS; part++)
            bitmap |= to_mask(group[part], (unsigned)__builtin_ctz(bits)) << part * VECTOR;
        *(u64 *)*out = bitmap & group_mask(left);
        *out += group_bitmap_size(left);
        all_set &= bitmap;
    }
    return all_set;
}

static uint8_t *put_varying_bits(uint8_t *out, const uint8_t *plane, size_t count, unsigned bits)
{
    *out++ = (uint8_t)bits;
    *out++ = (uint8_t)(plane[0] & ~bits);
    for (size_t at = 0; at < count; at += GROUP) {
        vector group[PARTS];

        for (size_t part = 0; part < PARTS; part++)
            group[part] = load(plane + at + part * VECTOR);
        put_group(&out, group, bits, count - at);
    }
    return out;
}

/* Writes a code for each value. The largest code is the escape: what remains of each value that
 * reaches it moves to the front of `values`. Returns the number of those. */
SPECIALIZED size_t put_tier(uint8_t *out, uint8_t *values, size_t count, unsigned escape)
{
    size_t escaped = 0;

    for (size_t at = 0; at < count; at += GROUP) {
        vector codes[PARTS];
        vector rests[PARTS];

        for (size_t part = 0; part < PARTS; part++) {
            vector bytes = load(values + at + part * VECTOR);

            codes[part] = minimum(bytes, splat(escape));
            rests[part] = bytes - codes[part];
        }
        uint64_t escapes = put_group(&out, codes, escape, count - at);

        for (unsigned part = 0; part < PARTS; part++) {
            compress(values + escaped, rests[part], escapes >> part * VECTOR);
            escaped += count_selected(escapes >> part * VECTOR);
        }
    }
    return escaped;
}

/* Overwrites the values. Returns NULL if the output would reach `limit`. */
static uint8_t *put_tiers(uint8_t *out, const uint8_t *limit, uint8_t *values, size_t count,
                          const uint8_t *bits)
{
    for (; *bits != 0 && count > UNTIERED_MAX; bits++) {
        size_t size = (size_t)*bits * nf_bits_size(count);

        if (size >= (size_t)(limit - out))
            return NULL;
        if (*bits == 2)
            count = put_tier(out, values, count, 3);
        else if (*bits == 3)
            count = put_tier(out, values, count, 7);
        else
            count = put_tier(out, values, count, (1U << *bits) - 1);
        out += size;
    }
    return count < (size_t)(limit - out) ? put_raw(out, values, count) : NULL;
}

static uint8_t *put_sparse(uint8_t *out, const uint8_t *plane, size_t count)
{
    uint8_t nonzero[BITMAP_BUFFER];

    put_nonzero_bitmap(nonzero, plane, count);
    return put_selected(put_sparse_bitmap(out, nonzero, count), plane, count, nonzero);
}

/* Packs one nibble of each value: the low one if `shift` is 0, and the high one if it is 4. */
SPECIALIZED uint8_t *put_nibbles(uint8_t *out, const uint8_t *values, size_t count, unsigned shift)
{
    size_t half = (count + 1) / 2;

    for (size_t at = 0; at < half; at += VECTOR)
        store(out + at, (load(values + at) >> shift & 15) | load(values + half + at) >> shift << 4);
    if (count % 2 != 0)
        out[half - 1] &= 15;
    return out + half;
}

static uint8_t *put_split_nibbles(uint8_t *out, const uint8_t *plane, size_t count,
                                  uint8_t *scratch)
{
    uint8_t *nonzero = put_nibbles(out, plane, count, 4);

    for (size_t at = 0; at < count; at += VECTOR)
        store(scratch + at, load(plane + at) & 15);
    out = put_nonzero_bitmap(nonzero, scratch, count);
    count = (size_t)(put_selected(scratch, scratch, count, nonzero) - scratch);
    return put_nibbles(out, scratch, count, 0);
}

/* May return NULL if the choice turns out no smaller than the plane. */
static uint8_t *put_plane_as(uint8_t *out, const uint8_t *plane, size_t count, struct choice choice)
{
    _Alignas(GROUP) uint8_t values[PLANE_BUFFER];
    const uint8_t *limit = out + count;

    if (choice.method == METHOD_ZERO)
        return out;
    if (choice.method == METHOD_BITS)
        return put_varying_bits(out, plane, count, choice.argument);
    if (choice.method == METHOD_SPARSE)
        return put_sparse(out, plane, count);
    if (choice.method == METHOD_NIBBLES)
        return put_split_nibbles(out, plane, count, values);
    if (choice.method < METHOD_REVERSED) {
        *out++ = (uint8_t)choice.argument;
        for (size_t at = 0; at < count; at += VECTOR)
            store(values + at, to_distance(load(plane + at), splat(choice.argument)));
    } else {
        for (size_t at = 0; at < count; at += VECTOR)
            store(values + at, reverse_bits(load(plane + at)));
    }
    return put_tiers(out, limit, values, count, tier_bits[choice.method]);
}

/* Writes the methods, and then the planes. None takes more than its raw size. */
static uint8_t *put_planes(uint8_t *out, struct planes *planes, size_t count, unsigned width)
{
    uint8_t *methods_out = out;
    uint32_t methods = 0;

    out += width / 2;
    for (unsigned i = 0; i < width; i++) {
        uint8_t *plane = planes->bytes + i * planes->stride;
        struct choice choice = choose_method(plane, count, i == width - 1);
        uint8_t *end = choice.method == METHOD_RAW ? NULL : put_plane_as(out, plane, count, choice);

        if (end && end < out + count) {
            methods |= choice.method << 4 * i;
            out = end;
        } else {
            out = put_raw(out, plane, count);
        }
    }
    for (unsigned i = 0; i < width / 2; i++)
        methods_out[i] = (uint8_t)(methods >> 8 * i);
    return out;
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
    static const uint8_t zeros[WIDTH_MAX];

    return size == 0 || memcmp(bytes, zeros, size) == 0;
}

size_t NF_KERNELS(void *out, const void *in, size_t length, unsigned type)
{
    if (length <= HEADER_SIZE || length > NF_LOSSLESS_MAX)
        return 0;
    unsigned width = choose_width(in, length, type);
    size_t count = length >> __builtin_ctz(width);
    size_t tail_size = length - count * width;
    const uint8_t *tail = (const uint8_t *)in + count * width;
    uint8_t *header = out;
    uint8_t *end = header + HEADER_SIZE;
    struct planes planes;

    split(&planes, in, count, width);
    *(u16 *)header = (uint16_t)length;
    header[2] = ALL_ZEROS;
    if (planes.nonzero_count == 0 && is_zero(tail, tail_size))
        return HEADER_SIZE;
    header[2] = (uint8_t)width;
    if (count - planes.nonzero_count > count / ZERO_MAP_RARITY) {
        header[2] |= HAS_ZERO_MAP;
        end = put_zero_map(end, &planes, count, width);
        count = planes.nonzero_count;
    }
    end = mempcpy(put_planes(end, &planes, count, width), tail, tail_size);
    return end < header + length ? (size_t)(end - header) : 0;
}
