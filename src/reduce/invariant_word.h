/* The arithmetic of invariant.c on one element. That file includes this one twice, with WORD an
 * unsigned type that holds a field, and NAMED() telling the two copies apart. */

static ALWAYS_INLINE WORD NAMED(to_field)(struct format format, struct grid grid, uint64_t bits,
                                          uint32_t top)
{
    uint32_t exponent = exponent_of(format, bits);
    uint64_t fraction = bits & ((UINT64_C(1) << format.fraction_bits) - 1);
    bool negative = bits >> (8 * format.size - 1);

    if (top >= not_finite(format)) {
        bool counts = exponent == not_finite(format);

        return (counts && (fraction || !negative)) | (WORD)(counts && (fraction || negative))
                                                         << COUNT_BITS;
    }
    WORD significand = fraction | (uint64_t)(exponent > 0) << format.fraction_bits;
    uint32_t below = (uint32_t)nf_min(top - (uint32_t)nf_max(exponent, 1), 8 * sizeof(WORD) - 1);
    WORD magnitude = significand << (grid.bits - format.fraction_bits - 1) >> below;
    WORD flip = -(WORD)negative;

    return ((WORD)1 << grid.bits) + ((magnitude ^ flip) - flip);
}

/* The bits of the float nearest to magnitude * 2^(exponent - bias), where the magnitude's highest
 * bit but one counts as 1. */
static ALWAYS_INLINE uint64_t NAMED(round)(struct format format, WORD magnitude, int exponent)
{
    const int word_bits = 8 * sizeof(WORD);
    int excess = NAMED(leading_zeros)(magnitude) - 1;

    magnitude <<= excess;
    exponent -= excess;
    int dropped = word_bits - 2 - (int)format.fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped >= word_bits)
        return 0;
    WORD half = (WORD)1 << (dropped - 1);
    uint64_t kept = (uint64_t)((magnitude + half - 1 + (magnitude >> dropped & 1)) >> dropped);

    /* The leading 1 adds to the exponent, and so does a carry out of the rounding. */
    kept += (uint64_t)(exponent < 1 ? 0 : exponent - 1) << format.fraction_bits;
    return nf_min(kept, infinity(format));
}

static ALWAYS_INLINE uint64_t NAMED(from_field)(struct format format, struct grid grid, WORD field,
                                                uint32_t top)
{
    const int word_bits = 8 * sizeof(WORD);
    uint64_t sign = UINT64_C(1) << (8 * format.size - 1);

    if (top >= not_finite(format))
        return from_counts(format, (uint64_t)field);
    field -= (WORD)grid.ranks << grid.bits;
    WORD flip = -(field >> (word_bits - 1));
    WORD magnitude = (field ^ flip) - flip;
    int exponent = (int)top + word_bits - 1 - (int)grid.bits;

    if (magnitude == 0)
        return top == ONLY_MINUS_ZERO ? sign : 0;
    if (grid.divisor > 1) {
        int excess = NAMED(leading_zeros)(magnitude) - 1;

        magnitude <<= excess;
        exponent -= excess;
        magnitude = magnitude / grid.divisor | (magnitude % grid.divisor != 0);
    }
    return ((uint64_t)flip & sign) | NAMED(round)(format, magnitude, exponent);
}

static ALWAYS_INLINE void NAMED(encode)(struct format format, char *wire, const char *values,
                                        const struct nf_coding *coding)
{
    struct grid grid = grid_of(format, coding);
    const char *scales = coding->scales;

    for (size_t i = 0, count = coding->count; i < count; i++) {
        WORD field = NAMED(to_field)(format, grid, item(values, i, format.size),
                                     (uint32_t)item(scales, i, format.scale_size));

        if (i + 1 < count)
            memcpy(wire + i * format.field_size, &field, sizeof field);
        else
            memcpy(wire + i * format.field_size, &field, format.field_size);
    }
}

static ALWAYS_INLINE void NAMED(decode)(struct format format, char *values, const char *wire,
                                        const struct nf_coding *coding)
{
    struct grid grid = grid_of(format, coding);
    const char *scales = coding->scales;

    for (size_t i = 0, count = coding->count; i < count; i++) {
        WORD field = 0;

        /* One load of a whole word, except where that would pass the end. */
        if (i + 1 < count)
            memcpy(&field, wire + i * format.field_size, sizeof field);
        else
            memcpy(&field, wire + i * format.field_size, format.field_size);
        field &= ((WORD)1 << 8 * format.field_size) - 1;
        uint64_t bits =
            NAMED(from_field)(format, grid, field, (uint32_t)item(scales, i, format.scale_size));
        memcpy(values + i * format.size, &bits, format.size);
    }
}
