#ifndef NET_CASES_H
#define NET_CASES_H

#include <stdbool.h>

/* Both return false if there is no such case. net.c describes the arguments. */
bool run_in_one_process(const char *name);
bool run_between_hosts(const char *name, int count, char **arguments);

#endif
