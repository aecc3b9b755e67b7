/* How waits show in the trace. tests/system/client/test_trace.py has the rest, under real jobs. */
#include "test.h"

#include "base/text.h"
#include "client/trace.h"
#include "client/track.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define TIMEOUTS 1000

static char path[32];

static int start_trace(void **state)
{
    (void)state;
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd_create("trace", 0));
    nf_trace_start(path, NF_MIB);
    return !nf_trace_is_on();
}

static unsigned count_events(char phase)
{
    struct nf_error error;
    char member[16];
    unsigned count = 0;

    snprintf(member, sizeof member, "\"ph\":\"%c\"", phase);
    nf_trace_flush();
    char *text = nf_text_load(path, NF_MIB, &error);
    assert_non_null(text);
    for (const char *at = text; (at = strstr(at, member)); at++)
        count++;
    free(text);
    return count;
}

static void wait_until_ended(struct nf_track *track, uint64_t ended)
{
    static struct nf_datapath datapath;

    nf_track_begin_wait(track);
    datapath.status.ended = ended;
    nf_track_end_wait(track, &datapath);
}

/* Each time that the test loses its processor for long, a new wait begins. */
TEST(a_loop_of_timeouts_is_one_wait)
{
    struct nf_track *track = nf_track_create(1, 0);

    for (int i = 0; i < TIMEOUTS; i++)
        wait_until_ended(track, 0);
    wait_until_ended(track, 1);
    assert_in_range(count_events('B'), 1, TIMEOUTS / 10);
    assert_int_equal(count_events('E'), count_events('B'));
    free(track);
}

TEST(work_between_two_waits_parts_them)
{
    struct nf_track *track = nf_track_create(2, 0);
    unsigned before = count_events('E');

    wait_until_ended(track, 0);
    usleep(2000);
    wait_until_ended(track, 1);
    wait_until_ended(track, 2);
    assert_int_equal(count_events('E'), before + 3);
    free(track);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loop_of_timeouts_is_one_wait),
        cmocka_unit_test(work_between_two_waits_parts_them),
    };

    return cmocka_run_group_tests(tests, start_trace, NULL);
}
