/* Merges the means and variances of samples, as synchronised batch normalisation needs. It keeps
 * its precision where the mean is far larger than the spread, and a sum of squares would not. */
#include <netfold/plugin.h>

struct moments {
    double count; /* may be 0 */
    double mean;
    double variance; /* the mean squared distance from the mean */
};

static struct moments merge(struct moments a, struct moments b)
{
    if (a.count == 0 || b.count == 0)
        return a.count == 0 ? b : a;
    double count = a.count + b.count;
    double share_a = a.count / count;
    double share_b = b.count / count;
    double step = b.mean - a.mean;

    return (struct moments){
        count,
        a.mean + share_b * step,
        share_a * a.variance + share_b * b.variance + share_a * share_b * step * step,
    };
}

static void fold(void *left, const void *right, size_t count)
{
    struct moments *totals = left;

    for (size_t i = 0; i < count; i++)
        totals[i] = merge(totals[i], ((const struct moments *)right)[i]);
}

static const netfold_operator operators[] = {
    {"meanvar", NETFOLD_CUSTOM, sizeof(struct moments), .commutative = 1, .fold = fold},
};

NETFOLD_PLUGIN(1, operators);
