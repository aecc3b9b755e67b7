/* Path validation: tests a participant's edges to its parents with full-size packets, before any
 * data depends on them.
 *
 * A path on which UDP stays silent also tries its fallback, which is TCP. It changes to that only
 * when TCP has echoed in several rounds, and UDP in none. So an outage, a late parent or a busy
 * host, which holds up both, leaves the path with UDP. */
#ifndef NF_SESSION_PATHS_H
#define NF_SESSION_PATHS_H

#include "proto/path_test.h"
#include "session/pmtud.h"

/* NETFOLD_TRANSPORT */
enum nf_transport_setting {
    NF_ONLY_UDP,
    NF_ONLY_TCP,
    NF_UDP_OR_TCP,
};

struct nf_fallback {
    struct nf_route route; /* Zero if there is none. */
    bool has_echoed;       /* Since the last round began. */
    uint32_t good_rounds;  /* The earlier rounds in which it echoed. */
};

struct nf_path {
    struct nf_pmtud pmtud;
    struct nf_path_test test;
    struct nf_route route;
    struct nf_fallback fallback;
    uint32_t socket; /* This rank's for UDP, whichever route the path has. */
    struct nf_header hello;
    uint32_t parent;
    nf_time rtt;      /* The least that an echo has shown, or NF_NEVER. */
    uint32_t timings; /* The echoes of the smallest hellos. */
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
    nf_time begun_at;
    nf_time fallback_delay; /* How long UDP may be silent before TCP is tried. */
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
        uint16_t transport;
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

/* Whether the path seems long, and is yet to be timed with the smallest hellos. Full-size ones may
 * only have waited behind each other. */
bool nf_path_needs_timing(const struct nf_path *path);

/* Returns the longest round trip of the paths that have echoed, or 0. */
nf_time nf_paths_longest_rtt(const struct nf_paths *paths);

bool nf_paths_have_settled(const struct nf_paths *paths);

/* Whether the current round has a hello for the path's fallback too. */
bool nf_path_tries_fallback(const struct nf_paths *paths, const struct nf_path *path);
void nf_path_take_fallback(struct nf_path *path);

/* Whether a round of hellos is due. If so, it counts that round as sent. Paths change to their
 * fallbacks here. */
bool nf_paths_begin_round(struct nf_paths *paths, nf_time now);

/* An echo has taken so long. The next round waits as long. */
void nf_paths_note_rtt(struct nf_paths *paths, struct nf_path *path, nf_time rtt);

void nf_paths_free(struct nf_paths *paths);

#endif
