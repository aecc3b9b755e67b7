#include "planning/check/replay.h"

#define STEPS_MAX 20000000

static nf_uint128 whole_of(const struct nf_training *job)
{
    return (nf_uint128)job->bits * NF_SECOND;
}

struct nf_course nf_course_start(const struct nf_training *job)
{
    nf_uint128 end = job->arrival + (nf_uint128)job->compute * job->iterations;

    if (nf_training_sends(job))
        return (struct nf_course){job->iterations, job->arrival + job->compute, whole_of(job)};
    return (struct nf_course){end >= NF_HORIZON, end < NF_HORIZON ? (nf_time)end : NF_HORIZON};
}

static void run_steadily(struct nf_course *course, const struct nf_training *job, nf_time from,
                         nf_time until, uint64_t rate)
{
    while (course->iterations > 0 && (from = nf_max(from, course->ready)) < until) {
        nf_time end = from + nf_time_to_send(course->left, rate);

        if (course->watch)
            course->watch(course->context, from, nf_min(end, until));
        if (end > until) {
            course->left -= (nf_uint128)(until - from) * rate;
            return;
        }
        nf_time period = job->compute + nf_time_to_send(whole_of(job), rate);
        uint64_t skipped =
            course->watch ? 0 : nf_min(course->iterations - 1, (until - end) / period);

        course->iterations -= 1 + skipped;
        course->ready = end + skipped * period + (course->iterations > 0 ? job->compute : 0);
        course->left = whole_of(job);
    }
}

/* Passes over the periods in which the job only computes, or only sends. */
static nf_time skip_alike(struct nf_course *course, struct nf_window when, nf_time start,
                          uint64_t rate)
{
    nf_uint128 each = (nf_uint128)when.length * rate;

    if (course->ready > start)
        return start + (course->ready - start) / when.every * when.every;
    nf_uint128 filled = course->watch ? 0 : (course->left - 1) / each;
    uint64_t periods = filled < (when.until - start) / when.every
                           ? (uint64_t)filled
                           : (when.until - start) / when.every;
    course->left -= periods * each;
    return start + periods * when.every;
}

/* Once the job meets a period as it met an earlier one, what lay between only repeats. */
static bool run_periodically(struct nf_course *course, const struct nf_training *job,
                             struct nf_window when, uint64_t rate)
{
    struct nf_course mark = {0};
    nf_time marked_at = 0;
    nf_time start = when.from;

    for (uint64_t step = 1; course->iterations > 0 && start < when.until;
         step++, start += when.every) {
        start = skip_alike(course, when, start, rate);
        nf_time wait = nf_max(course->ready, start) - start;

        if (!course->watch && start < when.until && mark.iterations > course->iterations &&
            mark.left == course->left && mark.ready == wait) {
            uint64_t gain = mark.iterations - course->iterations;
            uint64_t laps =
                nf_min((course->iterations - 1) / gain, (when.until - start) / (start - marked_at));

            course->iterations -= laps * gain;
            start += laps * (start - marked_at);
            course->ready = start + wait;
            mark.iterations = 0;
        } else if ((step & (step - 1)) == 0) {
            mark = (struct nf_course){course->iterations, wait, course->left};
            marked_at = start;
        }
        if (step > STEPS_MAX)
            return false;
        run_steadily(course, job, start, nf_min(start + when.length, when.until), rate);
    }
    return true;
}

bool nf_course_run(struct nf_course *course, const struct nf_training *job, struct nf_window when,
                   uint64_t rate)
{
    if (rate == 0 || !nf_training_sends(job))
        return true;
    if (when.length < when.every)
        return run_periodically(course, job, when, rate);
    run_steadily(course, job, when.from, when.until, rate);
    return true;
}
