#include "proto/sparse_table.h"

#include "base/numbers.h"

#define SPILL_BATCH 256 /* This many pairs are merged into the spill buffer at a time. */
#define PAIR_MAX 16

#define ADD(type, total, value)      \
    do {                             \
        type a;                      \
        type b;                      \
        memcpy(&a, total, sizeof a); \
        memcpy(&b, value, sizeof b); \
        a += b;                      \
        memcpy(total, &a, sizeof a); \
    } while (0)

static inline void add_value(const struct nf_table *table, char *total, const char *value)
{
    if (table->geometry.value_size == 0)
        return;
    if (table->type == NETFOLD_FLOAT32)
        ADD(float, total, value);
    else if (table->type == NETFOLD_FLOAT64)
        ADD(double, total, value);
    else if (table->geometry.value_size == sizeof(uint32_t))
        ADD(uint32_t, total, value);
    else
        ADD(uint64_t, total, value);
}

static inline void copy_pair(const struct nf_geometry *geometry, char *to, const char *from)
{
    nf_pair_write(geometry, to, nf_pair_key(geometry, from), from + geometry->key_size);
}

/* ---- Writing the result as pairs ---- */

struct writer {
    char *const *bodies;
    uint32_t *lengths;
    uint32_t pairs; /* How many pairs have been written. */
    uint32_t room;  /* How many more pairs the current body takes. */
    char *last;
};

/* Returns the place for the next pair. */
static inline char *advance(struct writer *writer, const struct nf_geometry *geometry)
{
    if (writer->room == 0) {
        writer->last = writer->bodies[writer->pairs / geometry->pairs];
        writer->room = geometry->pairs;
    } else {
        writer->last += geometry->pair_size;
    }
    writer->room--;
    writer->pairs++;
    return writer->last;
}

static void set_lengths(const struct writer *writer, const struct nf_geometry *geometry)
{
    for (uint32_t i = 0; i * geometry->pairs < writer->pairs; i++)
        writer->lengths[i] =
            (uint32_t)nf_min(writer->pairs - i * geometry->pairs, geometry->pairs) *
            geometry->pair_size;
}

/* ---- The array: a part for each fragment, laid out as that fragment's body ---- */

struct part {
    char *bits;
    char *values;
    uint32_t places;
};

static struct part part_of(const struct nf_table *table, uint32_t index)
{
    char *bits = table->memory + (size_t)index * table->block;
    uint32_t places = nf_geometry_places(&table->geometry, index);

    return (struct part){bits, bits + nf_bits_size(places), places};
}

static uint32_t part_count(const struct nf_table *table)
{
    return (uint32_t)nf_divide_up(table->geometry.span, table->geometry.places);
}

static void add_array(const struct nf_table *table, const struct nf_body *body)
{
    struct part part = part_of(table, body->fragment.index);
    const char *values = body->bytes;

    if (body->fragment.form == NF_FULL) {
        memset(part.bits, UINT8_MAX, nf_bits_size(part.places));
    } else {
        table->kernels->of[NETFOLD_UINT8].fold[NETFOLD_BOR](part.bits, body->bytes,
                                                            nf_bits_size(part.places));
        values += nf_bits_size(part.places);
    }
    if (table->geometry.value_size > 0)
        table->kernels->of[table->type].fold[NETFOLD_SUM](part.values, values, part.places);
}

static void scatter(struct nf_table table, const char *pair, uint32_t pairs)
{
    struct part part = {0};
    uint64_t first = 0; /* The first key of the current part. */

    for (; pairs > 0; pairs--, pair += table.geometry.pair_size) {
        uint64_t key = nf_pair_key(&table.geometry, pair);

        if (key - first >= part.places) {
            part = part_of(&table, (uint32_t)key / table.geometry.places);
            first = key - (uint32_t)key % table.geometry.places;
        }
        nf_bits_set(part.bits, key - first);
        add_value(&table, part.values + (key - first) * table.geometry.value_size,
                  pair + table.geometry.key_size);
    }
}

static uint64_t count_present(const struct nf_table *table)
{
    uint64_t present = 0;

    for (uint32_t i = 0; i < part_count(table); i++) {
        struct part part = part_of(table, i);

        for (uint32_t first = 0; first < part.places; first += 64)
            present += nf_count_bits(nf_bits_word(part.bits, part.places, first));
    }
    return present;
}

static void gather(struct nf_table table, struct writer writer)
{
    const struct nf_geometry *geometry = &table.geometry;

    for (uint32_t i = 0; i < part_count(&table); i++) {
        struct part part = part_of(&table, i);

        for (uint32_t first = 0; first < part.places; first += 64) {
            for (uint64_t word = nf_bits_word(part.bits, part.places, first); word;
                 word &= word - 1) {
                uint64_t place = first + (uint64_t)__builtin_ctzll(word);

                nf_pair_write(geometry, advance(&writer, geometry),
                              (uint64_t)i * geometry->places + place,
                              part.values + place * geometry->value_size);
            }
        }
    }
    set_lengths(&writer, geometry);
}

static struct nf_filling finish_array(const struct nf_table *table, struct writer writer)
{
    struct nf_filling filling =
        nf_fragment_choose(&table->geometry, table->slots, count_present(table));

    if (filling.form == NF_PAIRS)
        gather(*table, writer);
    for (uint32_t i = 0; filling.form != NF_PAIRS && i < filling.fragments; i++) {
        struct part part = part_of(table, i);
        const char *start = filling.form == NF_FULL ? part.values : part.bits;

        writer.lengths[i] =
            (uint32_t)(part.values - start) + part.places * table->geometry.value_size;
        memcpy(writer.bodies[i], start, writer.lengths[i]);
    }
    return filling;
}

/* ---- The hash table: a bit for each cell, the cells, and the spill buffer ---- */

struct hash {
    char *taken;
    char *cells;
    char *spill;    /* It has room for every pair that the block can bring. */
    uint32_t size;  /* The number of cells. */
    uint64_t scale; /* The factor from a key to its cell, in units of 2^-64. */
};

static struct hash hash_of(const struct nf_table *table)
{
    const struct nf_geometry *geometry = &table->geometry;
    uint64_t room = (uint64_t)table->slots * table->block;
    uint64_t size = nf_min(8 * room / (8 * geometry->pair_size + 1), geometry->span - 1);

    return (struct hash){table->memory, table->memory + nf_bits_size(size), table->memory + room,
                         (uint32_t)size, UINT64_MAX / geometry->span * size};
}

/* Merges sorted pairs into the spill buffer, from the back. */
static void spill(struct nf_table table, char *buffer, const char *batch, uint32_t pairs)
{
    const struct nf_geometry *geometry = &table.geometry;
    size_t size = geometry->pair_size;
    size_t old = table.counts->spilled;

    table.counts->spilled += pairs;
    for (; pairs > 0; pairs--) {
        const char *pair = batch + (pairs - 1) * size;
        uint64_t key = nf_pair_key(geometry, pair);

        for (; old > 0 && nf_pair_key(geometry, buffer + (old - 1) * size) > key; old--)
            copy_pair(geometry, buffer + (old + pairs - 1) * size, buffer + (old - 1) * size);
        copy_pair(geometry, buffer + (old + pairs - 1) * size, pair);
    }
}

static void insert(struct nf_table table, const char *pair, uint32_t pairs)
{
    const struct nf_geometry *geometry = &table.geometry;
    struct hash hash = hash_of(&table);
    char batch[SPILL_BATCH * PAIR_MAX];
    uint32_t batched = 0;

    for (; pairs > 0; pairs--, pair += geometry->pair_size) {
        uint64_t key = nf_pair_key(geometry, pair);
        uint64_t place = (uint64_t)((nf_uint128)key * hash.scale >> 64);
        char *cell = hash.cells + place * geometry->pair_size;

        if (!(hash.taken[place / 8] >> place % 8 & 1)) {
            nf_bits_set(hash.taken, place);
            copy_pair(geometry, cell, pair);
        } else if (nf_pair_key(geometry, cell) == key) {
            add_value(&table, cell + geometry->key_size, pair + geometry->key_size);
        } else {
            copy_pair(geometry, batch + (size_t)batched++ * geometry->pair_size, pair);
        }
        if (batched == SPILL_BATCH || pairs == 1) {
            spill(table, hash.spill, batch, batched);
            batched = 0;
        }
    }
}

static inline void emit(const struct nf_table *table, struct writer *writer, const char *pair)
{
    const struct nf_geometry *geometry = &table->geometry;

    if (writer->last && nf_pair_key(geometry, writer->last) == nf_pair_key(geometry, pair))
        add_value(table, writer->last + geometry->key_size, pair + geometry->key_size);
    /* This always holds, unless a sender left its window. */
    else if (writer->pairs < table->counts->received)
        copy_pair(geometry, advance(writer, geometry), pair);
}

static struct nf_filling finish_hash(struct nf_table table, struct writer writer)
{
    const struct nf_geometry *geometry = &table.geometry;
    struct hash hash = hash_of(&table);
    const char *spilled = hash.spill;
    const char *end = spilled + (size_t)table.counts->spilled * geometry->pair_size;

    for (uint32_t first = 0; first < hash.size; first += 64) {
        for (uint64_t word = nf_bits_word(hash.taken, hash.size, first); word; word &= word - 1) {
            const char *cell =
                hash.cells + (first + (size_t)__builtin_ctzll(word)) * geometry->pair_size;

            for (; spilled < end && nf_pair_key(geometry, spilled) < nf_pair_key(geometry, cell);
                 spilled += geometry->pair_size)
                emit(&table, &writer, spilled);
            emit(&table, &writer, cell);
        }
    }
    for (; spilled < end; spilled += geometry->pair_size)
        emit(&table, &writer, spilled);
    set_lengths(&writer, geometry);
    return nf_fragment_choose(geometry, table.slots, writer.pairs);
}

/* ---- Either ---- */

static bool is_array(const struct nf_table *table)
{
    return nf_geometry_is_dense(&table->geometry, table->slots);
}

void nf_table_clear(const struct nf_table *table)
{
    *table->counts = (struct nf_table_counts){0};
    memset(table->memory, 0,
           is_array(table) ? (size_t)part_count(table) * table->block
                           : nf_bits_size(hash_of(table).size));
}

bool nf_table_add(const struct nf_table *table, const struct nf_body *body)
{
    if (body->entries == 0)
        return true;
    if (body->fragment.form != NF_PAIRS) {
        add_array(table, body);
    } else if (is_array(table)) {
        scatter(*table, body->bytes, body->entries);
    } else {
        if (table->counts->received + body->entries > table->slots * table->geometry.pairs)
            return false;
        table->counts->received += body->entries;
        insert(*table, body->bytes, body->entries);
    }
    return true;
}

struct nf_filling nf_table_finish(const struct nf_table *table, char *const bodies[],
                                  uint32_t lengths[])
{
    struct writer writer = {bodies, lengths};

    memset(lengths, 0, table->slots * sizeof *lengths);
    return is_array(table) ? finish_array(table, writer) : finish_hash(*table, writer);
}
