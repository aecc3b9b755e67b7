/* Each target feeds any bytes to one of netfold's parsers, and then uses what that accepted. */
#ifndef NF_TESTS_FUZZ_H
#define NF_TESTS_FUZZ_H

#include "base/error.h"
#include "proto/sink.h"
#include "support/input.h"

#include <stdlib.h>
#include <string.h>

#define CANNOT_RUN 77 /* The exit status if a target cannot run on this system. */

struct target {
    const char *name;
    void (*run)(struct input input);
};

/* Each ends with one that has no name. */
extern const struct target file_targets[];
extern const struct target checkpoint_targets[];
extern const struct target packet_targets[];
extern const struct target log_targets[];
extern const struct target query_targets[];
extern const struct target message_targets[];
extern const struct target daemon_targets[];
extern const struct target session_targets[];
extern const struct target lossless_targets[];
extern const struct target stream_targets[];
extern const struct target sealer_targets[];

extern struct nf_sink nowhere;

/* Returns the path of a file that holds it until the next call with that name. */
const char *as_file(const char *name, struct input input);

/* For a function's outcome. A failure must say why. */
bool passed(bool ok, const struct nf_error *error);

#endif
