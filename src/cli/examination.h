/* The checks of `netfold doctor`, from this host and with a rank's settings. */
#ifndef NF_CLI_EXAMINATION_H
#define NF_CLI_EXAMINATION_H

#include <jansson.h>

/* Returns a list of findings. Each has "check", "result" (ok, warning or problem) and "finding",
 * and "advice" unless it is ok. */
json_t *nf_examine(void);

#endif
