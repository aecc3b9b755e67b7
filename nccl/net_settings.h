/* The settings of a connection of the net. The listener reads them, and they hold for both ends. */
#ifndef NF_NCCL_NET_SETTINGS_H
#define NF_NCCL_NET_SETTINGS_H

#include "base/error.h"
#include "base/numbers.h"
#include "devices.h"

/* Workers need spare cores, since NCCL's proxy and the program's own thread both spin. */
#define NF_NET_CORES_FOR_WORKERS 4

#define NF_NET_THREADS_MAX 16
#define NF_NET_STREAMS_MAX 64

struct nf_net_settings {
    uint32_t threads; /* With 0, the caller's thread moves every message. */
    uint32_t streams; /* The sockets that those threads serve, in all. */
    uint32_t timeout; /* A host that is silent for this many seconds is dead. */
};

/* Returns how many cores the calling thread may run on. Workers that it starts inherit them. */
unsigned nf_net_cores(void);

bool nf_net_settings_read(const struct nf_device *device, struct nf_net_settings *settings,
                          struct nf_error *error);

/* How long a listener waits for its sender. */
bool nf_net_accept_timeout_read(nf_time *timeout, struct nf_error *error);

/* Checks settings that a peer sent. */
bool nf_net_settings_are_valid(const struct nf_net_settings *settings);

#endif
