/* The simulator's future, in order of time. */
#ifndef NF_TOOLS_SIM_EVENTS_H
#define NF_TOOLS_SIM_EVENTS_H

#include "base/numbers.h"

#include <stdbool.h>

/* The queues that a datagram passes. */
struct nf_sim_path {
    uint32_t first; /* In the network's `hops`. */
    uint32_t count;
    double loss;
    nf_time delay;
};

struct nf_datagram {
    uint32_t from;
    bool ect;
    bool marked; /* By ECN. */
    bool damaged;
    bool is_hello; /* Or an echo. These belong to the session, and no figure counts them. */
    uint32_t size;
    uint32_t hop; /* The queues of its path that it has passed. */
    struct nf_sim_path path;
    char bytes[];
};

enum nf_event_kind {
    NF_EVENT_HOP, /* A datagram for `host` has left a queue, and has more ahead. */
    NF_EVENT_ARRIVAL,
    NF_EVENT_WAKE_DATA,
    NF_EVENT_WAKE_CONTROL,
    NF_EVENT_SEGMENT, /* One may reach `channel`. */
    NF_EVENT_HANDSHAKE_TIMEOUT,
};

struct nf_event {
    nf_time at;
    uint64_t order; /* Breaks ties. A datagram keeps its own all the way. */
    enum nf_event_kind kind;
    uint32_t host;
    union {
        struct nf_datagram *datagram; /* The event owns it. */
        struct nf_channel *channel;
    };
};

struct nf_events {
    struct nf_event *heap;
    size_t count;
    size_t capacity;
    uint64_t pushed;
};

/* Gives the event an `order` if it has none. */
void nf_events_push(struct nf_events *events, struct nf_event event);
bool nf_events_pop(struct nf_events *events, struct nf_event *event);
void nf_events_free(struct nf_events *events);

#endif
