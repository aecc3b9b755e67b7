#include "tools/apps/weights.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_SIZE_MAX NF_MIB

struct weights {
    struct nf_tool *tool;
    bool is_own;  /* They are given for this rank alone, so that "1,200" is not a list of all. */
    size_t count; /* This rank's inputs. */
    size_t total_count;
    double *all;
    double *own; /* This rank's part of `all`. */
};

static bool parse(const struct weights *weights, const char *text)
{
    static const char between[] = ",; \t\r\n";
    size_t count = 0;

    for (text += strspn(text, between); *text; count++) {
        char *end = NULL;
        double value = strtod(text, &end);

        if (end == text || !strchr(between, *end) || !isfinite(value) || value < 0 ||
            count == weights->total_count)
            return false;
        weights->all[count] = value;
        text = end + strspn(end, between);
    }
    if (count == weights->count)
        memmove(weights->own, weights->all, count * sizeof(double));
    return count == weights->count || (count == weights->total_count && !weights->is_own);
}

static bool read_weights(const struct weights *weights, const char *given)
{
    struct nf_tool *tool = weights->tool;

    if (parse(weights, given))
        return true;
    if (access(given, F_OK) != 0)
        return nf_tool_fail(tool,
                            "--weight: '%s' is not a number from 0 up for each input, a list of "
                            "%zu, or a file",
                            given, weights->total_count);
    char *text = nf_text_load(given, FILE_SIZE_MAX, &tool->error);
    bool ok = text && (parse(weights, text) ||
                       nf_tool_fail(tool, "%s must hold a number from 0 up for each input%s", given,
                                    weights->is_own ? " of this rank" : ""));
    free(text);
    return ok;
}

/* Scaling by shares, and not by the weights, keeps every sum within the largest element. */
bool nf_weights_share(struct nf_tool *tool, const char *given, uint32_t count, double *shares)
{
    size_t total_count = (size_t)tool->size * count;
    double *all = NF_NEW(&tool->arena, double, total_count);
    double *own = all + (size_t)tool->rank * count;
    const struct weights weights = {tool, strstr(given, NF_RANK_MARK), count, total_count, all,
                                    own};
    double total = 0;

    if (!read_weights(&weights, nf_tool_path(tool, given)) ||
        !nf_tool_check(tool, netfold_allgather(tool->comm, own, all, count * sizeof *own)))
        return false;
    for (size_t i = 0; i < total_count; i++)
        total += all[i];
    if (total == 0 || !isfinite(total))
        return nf_tool_fail_together(tool, "the weights add up to %g", total);
    for (uint32_t i = 0; i < count; i++)
        shares[i] = own[i] / total;
    return true;
}
