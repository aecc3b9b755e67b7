/* A daemon's state as tables, for `netfold status`. */
#ifndef NF_CLI_STATUS_TEXT_H
#define NF_CLI_STATUS_TEXT_H

#include <jansson.h>

void nf_status_print(const json_t *state);

#endif
