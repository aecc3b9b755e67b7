/* The simulator's future, in order of time. */
#ifndef NF_TOOLS_SIM_EVENTS_H
#define NF_TOOLS_SIM_EVENTS_H

#include "base/numbers.h"

#include <stdbool.h>

struct nf_datagram {
    uint32_t from;
    bool marked; /* by ECN */
    uint32_t size;
    uint32_t hop; /* the queues of its path that it has passed */
    const struct nf_sim_path *path;
    char bytes[];
};

enum nf_event_kind {
    NF_EVENT_HOP, /* a datagram for `host` has left a queue, and has more ahead */
    NF_EVENT_ARRIVAL,
    NF_EVENT_WAKE,
    NF_EVENT_STEP, /* the leader's latest announcement reaches a rank */
};

struct nf_event {
    nf_time at;
    uint64_t order; /* breaks ties: a datagram keeps its own all the way */
    enum nf_event_kind kind;
    uint32_t host;
    struct nf_datagram *datagram; /* owned by the event */
};

struct nf_events {
    struct nf_event *heap;
    size_t count;
    size_t capacity;
    uint64_t pushed;
    bool out_of_memory; /* an event was lost */
};

/* Gives the event an `order` if it has none. */
void nf_events_push(struct nf_events *events, struct nf_event event);
bool nf_events_pop(struct nf_events *events, struct nf_event *event);
void nf_events_free(struct nf_events *events);

#endif
