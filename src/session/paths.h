/* Path validation: tests a participant's edges to its parents with full-size packets, before any
 * data depends on them. */
#ifndef NF_SESSION_PATHS_H
#define NF_SESSION_PATHS_H

#include "proto/path_test.h"
#include "session/pmtud.h"

struct nf_path {
    struct nf_pmtud pmtud;
    struct nf_path_test test;
    struct nf_route route;
    struct nf_header hello;
    uint32_t parent;
    nf_time rtt; /* The least that an echo has shown, or NF_NEVER. */
    bool is_cached;
    bool is_used; /* It is an edge of the next plan, and not only of a failover's. */
};

/* Zero is none. */
struct nf_paths {
    struct nf_path *at;
    uint32_t count;
    uint32_t rounds;
    nf_time last_round_at;
    nf_time round_at; /* Of the next. */
    nf_time interval;
    nf_time deadline;
};

/* The start of a hello's payload, which only its sender reads. */
struct nf_hello_note {
    nf_time sent_at;
    uint32_t index; /* Of the path, or in a keepalive of the link. */
};

/* The paths that a process has validated lately, so that its next communicator need not. Zero is
 * empty. */
struct nf_path_cache {
    struct nf_cached_path {
        struct nf_address remote;
        uint16_t local_port;
        uint32_t block;
        nf_time rtt;
        nf_time expires_at;
        struct nf_path_test test;
    } entries[2 * NF_LANES_MAX];
};

void nf_path_cache_add(struct nf_path_cache *cache, const struct nf_path *path, uint16_t local_port,
                       nf_time now);

/* Settles the path if it is known to carry that block. */
bool nf_path_cache_settle(struct nf_path_cache *cache, struct nf_path *path, uint16_t local_port,
                          uint32_t block, nf_time now);

bool nf_paths_have_settled(const struct nf_paths *paths);

/* Whether a round of hellos is due. If so, it counts that round as sent. */
bool nf_paths_begin_round(struct nf_paths *paths, nf_time now);

/* An echo has taken so long. The next round waits as long. */
void nf_paths_note_rtt(struct nf_paths *paths, struct nf_path *path, nf_time rtt);

void nf_paths_free(struct nf_paths *paths);

#endif
