/* Work that a forked child does. The child sees a snapshot of the controller, and its time, memory
 * and crashes do not affect the controller. */
#ifndef NF_CONTROLLER_SUBPROCESS_H
#define NF_CONTROLLER_SUBPROCESS_H

#include "daemon/daemon.h"
#include "util/arena.h"

struct nf_controller;

/* Carries a result through the pipe. Both ends run the same program, so structs travel as bytes. */
struct nf_transfer;

/* In the child, sends the items. In the parent, returns their copy. */
void *nf_transfer_array(struct nf_transfer *transfer, void *items, size_t count, size_t size);

#define NF_TRANSFER_LIST(transfer, list) \
    ((list).at = nf_transfer_array(transfer, (list).at, (list).count, sizeof *(list).at))

struct nf_subprocess_kind {
    const char *name;
    size_t result_size;
    /* Runs in the child, and fills in a zeroed result. */
    void (*work)(struct nf_controller *controller, void *result);
    /* Runs at both ends, and transfers whatever the result points to. */
    void (*transfer)(struct nf_transfer *transfer, void *result);
    /* Borrows the result, which is NULL if the child died or ran out of time. */
    void (*done)(struct nf_controller *controller, const void *result);
};

/* Zero is one that does not run. */
struct nf_subprocess {
    const struct nf_subprocess_kind *kind;
    struct nf_controller *controller;
    pid_t child; /* 0 unless it runs. */
    struct event *readable;
    struct evbuffer *output;
};

/* On failure, errno says why. */
bool nf_subprocess_start(struct nf_subprocess *subprocess, const struct nf_subprocess_kind *kind,
                         struct nf_controller *controller);
void nf_subprocess_cancel(struct nf_subprocess *subprocess);

#endif
