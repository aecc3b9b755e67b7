/* What `netfold infer` and its sweep share. */
#ifndef NF_CLI_INFER_H
#define NF_CLI_INFER_H

#include "cli/serving.h"
#include "inference/model/engine.h"

extern const struct nf_command nf_command_infer_sweep;

/* The modelled costs of one sample, as JSON. */
json_t *nf_infer_describe_costs(const struct nf_photonic *photonic,
                                const struct nf_photonic_work *work);

#endif
