#include "inference/runner/settings.h"

#include "base/keywords.h"
#include "base/text.h"
#include "base/units.h"

#include <stdio.h>
#include <string.h>

#define THREADS_MAX 256

const char *nf_engine_name(unsigned kind)
{
    static const char *const names[] = {"digital", "photonic", "onnxruntime", "auto"};

    return names[kind];
}

static bool read_limits(char *list, struct nf_engine_settings *settings, struct nf_error *error)
{
    static const char *const keys[] = {"threads", "limit", NULL};
    const char *texts[NF_LENGTH(keys)] = {0};

    return nf_read_keywords(nf_engine_name(settings->kind), list, keys, texts, error) &&
           (!texts[0] ||
            nf_parse_count(keys[0], texts[0], 1, THREADS_MAX, &settings->threads, error)) &&
           (!texts[1] || nf_parse_duration(keys[1], texts[1], &settings->limit, error));
}

bool nf_engine_parse(const char *text, struct nf_engine_settings *settings, struct nf_error *error)
{
    char copy[1024];
    char *list = copy;
    unsigned kind = 0;

    if (snprintf(copy, sizeof copy, "%s", text) >= (int)sizeof copy)
        return nf_fail(error, NETFOLD_ERR_INVALID, "--engine has over %zu bytes", sizeof copy - 1);
    if (!nf_parse_choice("--engine", strsep(&list, ":"), nf_engine_name, NF_ENGINE_AUTO + 1, &kind,
                         error))
        return false;
    *settings = (struct nf_engine_settings){kind, .threads = 1};
    if (kind == NF_ENGINE_PHOTONIC)
        return nf_photonic_parse(list, &settings->photonic, error);
    if (kind != NF_ENGINE_DIGITAL)
        return read_limits(list, settings, error);
    return !list || !*nf_trim(list) ||
           nf_fail(error, NETFOLD_ERR_INVALID, "the digital engine has no settings");
}
