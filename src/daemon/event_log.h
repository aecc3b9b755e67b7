/* The daemons' log: a line on standard error for each event, in logfmt or JSON. */
#ifndef NF_DAEMON_EVENT_LOG_H
#define NF_DAEMON_EVENT_LOG_H

#include "session/json.h"

enum nf_level {
    NF_INFO,
    NF_WARNING
};

/* Until this is called, only warnings are written. */
void nf_event_log_start(bool json);

/* The message is the same for every event of its kind. `fields` and what follows are json_pack()'s,
 * for an object. Texts must be UTF-8, and are escaped. */
void nf_log_event(enum nf_level level, const char *message, const char *fields, ...);

#endif
