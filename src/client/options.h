/* A communicator's own copy of the caller's options, which its sub-communicators inherit. */
#ifndef NF_CLIENT_OPTIONS_H
#define NF_CLIENT_OPTIONS_H

#include "base/error.h"

#include <netfold/netfold.h>

/* `given` may be NULL, or of another release's size. Free the copy even if this fails. */
bool nf_options_copy(netfold_options *copy, const netfold_options *given, struct nf_error *error);
void nf_options_free(netfold_options *copy);

#endif
