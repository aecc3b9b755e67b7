#ifndef NF_NET_HOST_ID_H
#define NF_NET_HOST_ID_H

#include <stdbool.h>

/* The same in all processes that share a loopback interface. */
struct nf_host_id {
    char text[96];
    bool exact; /* It names the running kernel and the network namespace, not just the host name. */
};

struct nf_host_id nf_host_id(void);

#endif
