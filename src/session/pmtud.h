/* Path MTU discovery: finds the largest payload that reaches a peer in a hello packet, and comes
 * back in its echo. The caller sends the packets, and keeps the time. */
#ifndef NF_SESSION_PMTUD_H
#define NF_SESSION_PMTUD_H

#include "session/messages.h"

/* The wait after a round of hellos starts at the first, and doubles up to the last. */
#define NF_PMTUD_FIRST_INTERVAL (5 * NF_MILLISECOND)
#define NF_PMTUD_LAST_INTERVAL (100 * NF_MILLISECOND)

struct nf_pmtud {
    struct nf_address remote;
    uint32_t ceiling; /* The largest payload to try. 0 if there is no route. */
    struct nf_path_result found;
};

/* The payload sizes of one round. Returns how many there are: none once the search has settled. */
uint32_t nf_pmtud_sizes(const struct nf_pmtud *pmtud, bool is_first_round,
                        uint32_t sizes[NF_PROBE_SIZES_MAX]);

void nf_pmtud_add_echo(struct nf_pmtud *pmtud, uint32_t size);
bool nf_pmtud_has_settled(const struct nf_pmtud *pmtud);

#endif
