/* Work that a forked child does. It sees a snapshot of the controller, and its time, memory and
 * faults are its own. */
#ifndef NF_CONTROLLER_ERRAND_H
#define NF_CONTROLLER_ERRAND_H

#include "daemon/daemon.h"

struct nf_controller;

/* The owner sets the first three fields, and zeroes the rest. */
struct nf_errand {
    const char *name;
    json_t *(*work)(struct nf_controller *controller); /* in the child */
    /* With NULL if the child died or ran out of time. */
    void (*done)(struct nf_controller *controller, const json_t *result);

    struct nf_controller *controller;
    pid_t child; /* or 0 */
    struct event *readable;
    struct evbuffer *output;
};

/* On failure, errno says why. */
bool nf_errand_start(struct nf_errand *errand, struct nf_controller *controller);
void nf_errand_cancel(struct nf_errand *errand);

#endif
