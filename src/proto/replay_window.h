/* Remembers which of a sender's recent packets have come, as in RFC 6479. */
#ifndef NF_PROTO_REPLAY_WINDOW_H
#define NF_PROTO_REPLAY_WINDOW_H

#include "base/numbers.h"

#define NF_REPLAY_WORDS 32
/* A packet that has been overtaken by more than this many counts as lost. */
#define NF_REPLAY_REACH ((uint64_t)(NF_REPLAY_WORDS - 1) * 64)

/* Zero is empty. */
struct nf_replay_window {
    uint64_t newest;
    uint64_t seen[NF_REPLAY_WORDS]; /* A ring of bits, one for each counter. */
};

static inline bool nf_replay_is_new(const struct nf_replay_window *window, uint64_t counter)
{
    return counter > window->newest ||
           (window->newest - counter <= NF_REPLAY_REACH &&
            !(window->seen[counter / 64 % NF_REPLAY_WORDS] >> counter % 64 & 1));
}

/* For a packet that is new and authentic. */
static inline void nf_replay_note(struct nf_replay_window *window, uint64_t counter)
{
    uint64_t word = window->newest / 64;
    uint64_t last = nf_min(counter / 64, word + NF_REPLAY_WORDS);

    while (word < last)
        window->seen[++word % NF_REPLAY_WORDS] = 0;
    window->newest = nf_max(window->newest, counter);
    window->seen[counter / 64 % NF_REPLAY_WORDS] |= UINT64_C(1) << counter % 64;
}

#endif
