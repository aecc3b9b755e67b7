/* Child processes that cannot outlive their parent. */
#ifndef NF_TOOLS_LAB_CHILDREN_H
#define NF_TOOLS_LAB_CHILDREN_H

#include "base/error.h"
#include "base/numbers.h"

#include <sys/types.h>

/* Works like fork(). From the first call on, the parent gets signals only from
 * nf_children_wait(). */
pid_t nf_child_fork(struct nf_error *error);

/* Executes the command. On failure it prints why, and exits as a shell does: with 127 if there is
 * no such command, and otherwise with 126. */
_Noreturn void nf_child_exec(char *const *command);

struct nf_child_event {
    pid_t pid;  /* A child that has ended, or 0. */
    int status; /* Its status, as from waitpid(). */
    int signal; /* SIGINT, SIGTERM or SIGHUP. If this and `pid` are 0, the deadline has passed. */
};

struct nf_child_event nf_children_wait(nf_time deadline);

#endif
