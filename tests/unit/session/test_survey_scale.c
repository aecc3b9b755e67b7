/* Surveys in the largest job. */
#include "channel/connection.h"
#include "session/codec.h"
#include "session/stall.h"
#include "test.h"

#include <stdlib.h>

#define LARGEST_SUBTREE (1 + 16 + 256 + 4096) /* That of rank 1. */
#define MOST ((uint64_t)INT64_MAX)
#define MANY_DIGITS (-1e-100 / 3)

static struct nf_reading readings[NF_RANKS_MAX];

/* Of printable characters, a quote takes the most room in JSON. */
#define FILL(text) memset(text, '"', sizeof(text) - 1)

static size_t size_of(const struct nf_message *message)
{
    struct nf_blob *blob = NULL;
    char *line = nf_message_encode(message, &blob);

    assert_non_null(line);
    size_t size = strlen(line);
    free(line);
    return size;
}

TEST(the_largest_subtrees_readings_fit_in_a_message)
{
    struct nf_reading *reading = readings;

    memset(reading, 0x7f, sizeof *reading); /* Each counter has 19 digits. */
    reading->host[sizeof reading->host - 1] = reading->call[sizeof reading->call - 1] = '\0';
    FILL(reading->host);
    FILL(reading->call);
    reading->waited_squared = MANY_DIGITS;
    assert_in_range(LARGEST_SUBTREE * size_of(NF_MESSAGE(READINGS, .readings = {MOST, reading, 1})),
                    NF_MIB, NF_MESSAGE_MAX);
}

TEST(a_diagnosis_fits_in_a_message_to_either_daemon)
{
    struct nf_rank_summary summary = {NF_RANKS_MAX - 1, "",          MOST, MOST, MOST,
                                      MANY_DIGITS,      MANY_DIGITS, MOST};
    struct nf_message message = {NF_MSG_DIAGNOSIS, .diagnosis = {.ranks = &summary}};
    size_t rest = 4 * NF_KIB; /* The job's name, its totals and the verdict. */
    size_t empty = size_of(&message);

    FILL(summary.host);
    message.diagnosis.ranks_count = 1;
    size_t each = size_of(&message) - empty;
    assert_in_range(rest + NF_RANKS_MAX * each, NF_MIB, NF_MESSAGE_MAX);
    assert_in_range(rest + NF_AGGREGATOR_SUMMARIES_MAX * each, rest, NF_REQUEST_MAX);
}

/* Each rank above the frozen one waits for the next survey before it answers. */
TEST(a_frozen_rank_of_the_fourth_level_is_blamed_and_not_its_parent)
{
    struct nf_evidence evidence = {NF_RANKS_MAX, NULL, NF_RANKS_MAX, NULL, 20, readings};
    struct nf_job_verdict verdict;
    uint32_t frozen = NF_RANKS_MAX - 1;
    uint64_t lag = 3;

    for (uint32_t rank = 0; rank < NF_RANKS_MAX; rank++)
        readings[rank] = (struct nf_reading){
            .rank = rank, .survey = evidence.survey, .started = 1, .waiting = 10 * NF_SECOND};
    readings[frozen].survey = 10;
    for (uint32_t rank = nf_tree_parent(frozen); rank != NF_LEADER; rank = nf_tree_parent(rank))
        readings[rank].survey -= lag--;
    nf_stall_explain(&evidence, nf_stall_find(&evidence), &verdict);
    assert_int_equal(verdict.rank, frozen);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_subtrees_readings_fit_in_a_message),
        cmocka_unit_test(a_diagnosis_fits_in_a_message_to_either_daemon),
        cmocka_unit_test(a_frozen_rank_of_the_fourth_level_is_blamed_and_not_its_parent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
