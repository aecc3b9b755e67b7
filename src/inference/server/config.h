/* What an aggregator is told about queries. */
#ifndef NF_INFERENCE_SERVER_CONFIG_H
#define NF_INFERENCE_SERVER_CONFIG_H

#include "channel/key.h"
#include "inference/model/photonic.h"
#include "net/address.h"

#define NF_MODELS_MAX 64
#define NF_BACKLOG_DEFAULT (10 * NF_MILLISECOND)

struct nf_serving {
    const char *models[NF_MODELS_MAX]; /* NAME=FILE, or NULL */
    bool is_photonic;
    struct nf_photonic photonic;
    struct nf_endpoint upstream; /* without a name for none */
    nf_time backlog;             /* a wait beyond which new queries are passed on */
    struct nf_key key;           /* one more that clients may hold, if it has a name */
};

#endif
