#include "client/options.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>

/* The size of the first release that had options. */
#define FIRST_SIZE (offsetof(netfold_options, shared_memory) + sizeof(netfold_switch))

#define SIZE_MAX_ALLOWED 4096
#define TIMEOUT_MIN 1e-3
#define TIMEOUT_MAX 1e7

#define TEXTS(options)                                                         \
    {                                                                          \
        &(options)->aggregators, &(options)->controller, &(options)->key_file, \
            &(options)->interface, &(options)->reproducible, &(options)->wire, \
            &(options)->compress                                               \
    }

/* A later release's options will do, as long as they ask for nothing new. */
static bool check_size(const netfold_options *given, struct nf_error *error)
{
    if (given->size < FIRST_SIZE || given->size > SIZE_MAX_ALLOWED)
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the options' size is %zu: start from NETFOLD_OPTIONS_INIT", given->size);
    for (size_t at = sizeof *given; at < given->size; at++) {
        if (((const char *)given)[at] != 0)
            return nf_fail(
                error, NETFOLD_ERR_INVALID,
                "the options have a setting that needs a later release than " NF_VERSION);
    }
    return true;
}

static bool check_values(const netfold_options *options, struct nf_error *error)
{
    if (options->timeout != 0 &&
        !(options->timeout >= TIMEOUT_MIN && options->timeout <= TIMEOUT_MAX))
        return nf_fail(error, NETFOLD_ERR_INVALID,
                       "the options' timeout of %g is not from 0.001 to 10000000 seconds",
                       options->timeout);
    return ((unsigned)options->require <= NETFOLD_ON &&
            (unsigned)options->shared_memory <= NETFOLD_ON) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "a switch in the options is no netfold_switch");
}

bool nf_options_copy(netfold_options *copy, const netfold_options *given, struct nf_error *error)
{
    const char **texts[] = TEXTS(copy);
    bool has_memory = true;

    *copy = (netfold_options){0};
    if (given && !check_size(given, error))
        return false;
    if (given)
        memcpy(copy, given, nf_min(given->size, sizeof *copy));
    copy->size = sizeof *copy;
    for (size_t i = 0; i < NF_LENGTH(texts); i++) {
        const char *text = *texts[i];

        *texts[i] = text ? strdup(text) : NULL;
        has_memory = has_memory && (!text || *texts[i]);
    }
    return has_memory ? check_values(copy, error) : nf_fail_memory(error);
}

void nf_options_free(netfold_options *copy)
{
    const char **texts[] = TEXTS(copy);

    for (size_t i = 0; i < NF_LENGTH(texts); i++)
        free((void *)*texts[i]);
    *copy = (netfold_options){0};
}
