/* The daemons that this process has found missing. A program may make many communicators: it hears
 * of a missing daemon once, and waits for it at most once in a while. */
#ifndef NF_CLIENT_ABSENCES_H
#define NF_CLIENT_ABSENCES_H

#include <stdbool.h>

/* Returns whether that is news. */
bool nf_absence_note(const char *name, bool unreachable);

/* Whether it has been unreachable of late. */
bool nf_absence_is_recent(const char *name);

/* Returns whether it was missing. */
bool nf_absence_end(const char *name);

#endif
