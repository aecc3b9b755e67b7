/* What --engine says. */
#ifndef NF_INFERENCE_RUNNER_SETTINGS_H
#define NF_INFERENCE_RUNNER_SETTINGS_H

#include "inference/model/photonic.h"
#include "inference/query/message.h"

/* Zeroed settings choose the digital engine. */
struct nf_engine_settings {
    enum nf_engine_kind kind;
    struct nf_photonic photonic;
    uint64_t threads; /* For each model on ONNX Runtime. */
    nf_time limit;    /* The longest that a query may take there, or 0 for the default. */
};

const char *nf_engine_name(unsigned kind);

/* Reads an engine's name, with any settings after a colon. */
bool nf_engine_parse(const char *text, struct nf_engine_settings *settings, struct nf_error *error);

#endif
