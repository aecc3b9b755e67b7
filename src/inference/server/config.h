/* An aggregator's configuration for serving queries. */
#ifndef NF_INFERENCE_SERVER_CONFIG_H
#define NF_INFERENCE_SERVER_CONFIG_H

#include "channel/key.h"
#include "inference/runner/settings.h"
#include "net/address.h"

#define NF_MODELS_MAX 64
#define NF_BACKLOG_DEFAULT (10 * NF_MILLISECOND)

struct nf_serving {
    const char *models[NF_MODELS_MAX]; /* Each is NAME=FILE. NULL ends the list. */
    struct nf_engine_settings engine;
    struct nf_endpoint upstream; /* Its name is empty if there is no upstream. */
    nf_time backlog;   /* New queries are forwarded once the oldest has waited this long. */
    struct nf_key key; /* A further key that clients may use. It is unset if its name is empty. */
};

#endif
