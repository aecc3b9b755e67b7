/* The aggregator's state as JSON, for `netfold status`. It has the form of the controller's. */
#ifndef NF_AGG_VIEW_H
#define NF_AGG_VIEW_H

#include "agg/admission.h"

/* Answers a channel whose first message is "status", and closes it. */
void nf_agg_send_state(struct nf_admission *admission, struct nf_channel *channel,
                       const struct nf_status *request, nf_time started_at);

#endif
