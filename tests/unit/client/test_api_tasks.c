/* Many-to-one tasks, and the reduce by key. */
#include "base/pairs.h"
#include "reduce/keyed.h"
#include "threads.h"

#define PIECE (UINT64_C(1) << 18) /* of int64 */
#define FIRST_PIECE (PIECE / 16)
#define KEYS 3000

/* ---- Tasks ---- */

static struct script {
    const char *roles; /* for each rank: s sends, r receives, b does both, and - neither */
    uint64_t length;
    netfold_op op;
    int64_t factor; /* of element i, in the result */
    int odd_rank;   /* whose stream is one longer, counted from 1 */
    const char *fails;
} script;

struct stream {
    netfold_comm *comm;
    int rank;
    uint64_t sent;
    uint64_t received;
    bool wrong;
};

/* It gives less than there is room for, in uneven portions. */
static int produce(void *context, void *elements, uint64_t *count)
{
    struct stream *stream = context;
    uint64_t length = script.length + (script.odd_rank == stream->rank + 1);

    *count = nf_min(nf_min(*count, 100003), length - stream->sent);
    for (uint64_t i = 0; i < *count; i++)
        ((int64_t *)elements)[i] = (int64_t)stream->sent++ * 2 * (stream->rank + 1);
    if (!script.fails || strcmp(script.fails, "source") != 0 || stream->sent < length)
        return 0;
    netfold_comm_abort(stream->comm, "the disk is gone");
    return 1;
}

static int consume(void *context, const void *elements, uint64_t count)
{
    struct stream *stream = context;

    for (uint64_t i = 0; i < count; i++)
        stream->wrong |=
            ((const int64_t *)elements)[i] != (int64_t)stream->received++ * script.factor;
    return script.fails && strcmp(script.fails, "sink") == 0 && stream->received == script.length;
}

static uint64_t counter(netfold_comm *comm, const char *name)
{
    uint64_t value = 0;

    netfold_comm_counter(comm, name, &value);
    return value;
}

static netfold_status follow_script(struct rank *rank, netfold_comm *comm)
{
    struct stream stream = {comm, rank->number};
    bool sends = strchr("sb", script.roles[rank->number]);
    bool receives = strchr("rb", script.roles[rank->number]);
    netfold_status status = netfold_task(comm, NETFOLD_INT64, script.op, sends ? produce : NULL,
                                         receives ? consume : NULL, &stream);

    if (status != NETFOLD_OK)
        return status;
    CHECK(!stream.wrong && stream.received == (receives ? script.length : 0));
    CHECK(sends || counter(comm, "contributed_bytes") < 1000);
    return NETFOLD_OK;
}

static void play(struct script next, netfold_status status, const char *words)
{
    script = next;
    run_job(follow_script, RANKS - 1);
    expect_all(status, words);
}

TEST(any_ranks_send_and_any_receive)
{
    play((struct script){"rss", 3 * PIECE + 5, NETFOLD_SUM, 10}, NETFOLD_OK, "");
    play((struct script){"brs", FIRST_PIECE, NETFOLD_AVG, 4}, NETFOLD_OK, "");
    play((struct script){"-sr", 1, NETFOLD_MIN, 4}, NETFOLD_OK, "");
    play((struct script){"bbb", 0, NETFOLD_MAX}, NETFOLD_OK, "");
}

TEST(a_task_that_cannot_end_well_fails_on_every_rank)
{
    play((struct script){"sss"}, NETFOLD_ERR_INVALID, "no rank of the task has a sink");
    play((struct script){"r--"}, NETFOLD_ERR_INVALID, "has a source");
    play((struct script){"rss", 9, NETFOLD_MINLOC}, NETFOLD_ERR_INVALID, "does not apply");
    play((struct script){"rss", PIECE, .odd_rank = 2}, NETFOLD_ERR_MISMATCH,
         "rank 2's stream ends after 262144 elements, but rank 1's goes on");
    play((struct script){"rs-", 2 * PIECE + 9, .fails = "source"}, NETFOLD_ERR_ABORTED,
         "rank 1 gave up: the disk is gone");
    play((struct script){"ssr", 9, .fails = "sink"}, NETFOLD_ERR_ABORTED,
         "rank 2 gave up: its sink failed");
}

/* ---- Keys ---- */

struct trial {
    uint64_t seed;
    netfold_type type;
    netfold_op op;
    int64_t expected[KEYS];
    bool present[KEYS];
    bool right;
};

/* Key k is k % 5 zero bytes, then k / 5 in digits, so that keys begin with others. */
static size_t spell(uint64_t key, uint8_t bytes[8])
{
    size_t size = key % 5;

    memset(bytes, 0, size);
    for (uint64_t rest = key / 5; rest > 0; rest /= 9)
        bytes[size++] = (uint8_t)(247 + rest % 9);
    return size;
}

static uint64_t number_of(const netfold_pair *pair)
{
    const uint8_t *bytes = pair->key;
    uint64_t zeros = 0;
    uint64_t number = 0;

    for (size_t i = pair->size; i-- > 0;) {
        zeros += bytes[i] == 0;
        number = bytes[i] == 0 ? number : 9 * number + bytes[i] - 247;
    }
    return 5 * number + zeros;
}

static int compare(void *context, const void *elements, uint64_t count)
{
    struct trial *trial = context;
    const netfold_pair *pairs = elements;

    trial->right = true;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t key = number_of(&pairs[i]);
        bool real = trial->type == NETFOLD_FLOAT64;

        trial->right &=
            trial->present[key] && (i == 0 || nf_compare_keys(&pairs[i - 1], &pairs[i]) < 0) &&
            (real ? (int64_t)pairs[i].value.real : pairs[i].value.integer) == trial->expected[key];
        trial->present[key] = false;
    }
    trial->right &= !memchr(trial->present, true, KEYS);
    return 0;
}

/* Works out the result, and returns the number of one rank's pairs. */
static uint64_t draw(struct trial *trial, int own, netfold_pair *pairs, uint8_t (*keys)[8])
{
    uint64_t random = trial->seed;
    uint64_t vocabulary = 1 + nf_draw_below(&random, KEYS);
    int64_t scale = INT64_C(1) << nf_draw_below(&random, 40);
    uint64_t count = 0;

    for (uint64_t i = nf_draw_below(&random, 4) ? nf_draw_below(&random, KEYS) : 0; i > 0; i--) {
        uint64_t key = nf_draw_below(&random, vocabulary);
        int64_t value = ((int64_t)nf_draw_below(&random, 7) - 3) * scale;
        int64_t *total = &trial->expected[key];
        bool wins = trial->op == NETFOLD_MIN ? value < *total : value > *total;

        if (trial->op == NETFOLD_SUM)
            *total += value;
        else if (!trial->present[key] || wins)
            *total = value;
        trial->present[key] = true;
        if ((trial->seed % 4 ? nf_draw_below(&random, RANKS) : key % RANKS) != (uint64_t)own)
            continue;
        pairs[count] = (netfold_pair){keys[count], spell(key, keys[count]), {value}};
        if (trial->type == NETFOLD_FLOAT64)
            pairs[count].value.real = (double)value;
        count++;
    }
    return count;
}

static netfold_status fold_keys(struct rank *rank, netfold_comm *comm)
{
    static const netfold_op ops[] = {NETFOLD_SUM, NETFOLD_MIN, NETFOLD_SUM, NETFOLD_MAX,
                                     NETFOLD_SUM};
    netfold_pair pairs[KEYS];
    uint8_t keys[KEYS][8];

    for (uint64_t seed = 0; seed < 60; seed++) {
        struct trial trial = {seed, seed % 7 < 5 ? NETFOLD_INT64 : NETFOLD_FLOAT64, ops[seed % 5]};
        uint64_t count = draw(&trial, rank->number, pairs, keys);
        int root = (int)(seed % RANKS);

        CHECK(!netfold_reduce_by_key(comm, pairs, count, trial.type, trial.op, root, compare,
                                     &trial));
        CHECK(trial.right == (root == rank->number));
    }
    return NETFOLD_OK;
}

TEST(equal_keys_are_folded_and_no_others)
{
    run_job(fold_keys, RANKS - 1);
    expect_all(NETFOLD_OK, "");
}

static netfold_status misuse_keys(struct rank *rank, netfold_comm *comm)
{
    struct trial trial = {0};
    const netfold_pair keyless = {NULL, 1};

    CHECK(netfold_reduce_by_key(comm, NULL, 0, NETFOLD_INT32, NETFOLD_SUM, 0, compare, &trial) ==
          NETFOLD_ERR_INVALID);
    CHECK(netfold_reduce_by_key(comm, &keyless, 1, NETFOLD_INT64, NETFOLD_SUM, 0, compare,
                                &trial) == NETFOLD_ERR_INVALID);
    CHECK(netfold_reduce_by_key(comm, NULL, 0, NETFOLD_INT64, NETFOLD_SUM, RANKS, compare,
                                &trial) == NETFOLD_ERR_INVALID);
    return netfold_reduce_by_key(comm, NULL, 0, NETFOLD_INT64, NETFOLD_SUM, rank->number / 2,
                                 compare, &trial);
}

TEST(a_reduce_by_key_checks_its_arguments)
{
    run_job(misuse_keys, RANKS - 1);
    expect_all(NETFOLD_ERR_MISMATCH, "disagree on the root");
}

TEST(a_list_that_is_cut_inside_a_record_is_refused)
{
    const netfold_pair pairs[] = {{"net", 3, {-300}}, {"netfold", 7, {INT64_MIN}}};
    const uint8_t first[] = {0, 3, 'n', 'e', 't', 0xd7, 4, 3, 4, 'f'};
    uint8_t bytes[64];
    uint64_t size = nf_pairs_pack(pairs, 2, NF_WITH_INTEGERS, bytes);

    assert_memory_equal(bytes, first, sizeof first);
    for (uint64_t cut = 1; cut <= size; cut++)
        assert_int_equal(nf_pairs_measure(&(struct nf_packed){bytes, cut, NF_WITH_INTEGERS}),
                         cut == 7 || cut == size);
    assert_false(nf_pairs_measure(&(struct nf_packed){bytes + 7, size - 7, NF_WITH_INTEGERS}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_ranks_send_and_any_receive),
        cmocka_unit_test(a_task_that_cannot_end_well_fails_on_every_rank),
        cmocka_unit_test(equal_keys_are_folded_and_no_others),
        cmocka_unit_test(a_reduce_by_key_checks_its_arguments),
        cmocka_unit_test(a_list_that_is_cut_inside_a_record_is_refused),
    };

    prepare_threads();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
