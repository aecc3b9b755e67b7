/* One rank's CollNet group, driven as NCCL's proxy drives it. */
#ifndef COLLNET_PROXY_H
#define COLLNET_PROXY_H

#include "collnet_patterns.h"
#include "collnet_plugin.h"

#define STEPS 8 /* The calls that are outstanding at once. */
#define CHANNELS 2
#define SLOT_SIZE ((size_t)CHANNELS * 512 * 1024)

struct collnet_step {
    void *request;
    size_t size;          /* What test() must report. */
    struct span expected; /* The output. */
};

struct proxy {
    struct collnet collnet;
    const char *folder; /* Where the ranks swap their handles. */
    int rank;
    int ranks;
    void *group;
    char *buffer;                /* A slot for each step's input, then one for each output. */
    void *regions[2 * CHANNELS]; /* Each channel registers it to receive, and again to send. */
    struct collnet_step steps[STEPS];
    size_t started;
    size_t checked;
    nccl_result error; /* After the first, no collective is started or tested. */
};

/* These three are for the service thread. None waits for outstanding calls. */
void proxy_connect(struct proxy *proxy);
void proxy_free_buffer(struct proxy *proxy);
void proxy_close(struct proxy *proxy);

/* Starts a call in the next slot, once the oldest has left it and has been checked. Of `call`, it
 * needs the collective, the type, the operator and the window. An allreduce has only a size. */
void proxy_start(struct proxy *proxy, struct collnet_call call);

/* Tests the oldest call once, and checks its result if it is done. */
bool proxy_poll(struct proxy *proxy);

/* Waits for all calls. */
void proxy_drain(struct proxy *proxy);

#endif
