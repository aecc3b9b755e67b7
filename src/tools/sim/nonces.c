#include "tools/sim/nonces.h"

#include "proto/wire.h"
#include "util/arena.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct stream {
    uint64_t name[3]; /* The job's token, the sender and the lane. */
    struct nf_trailer last;
};

static int by_name(const void *a, const void *b)
{
    return memcmp(a, b, sizeof((struct stream *)0)->name);
}

bool nf_sim_nonces_add(struct nf_sim_nonces *nonces, const struct nf_datagram *datagram)
{
    struct nf_header header;
    struct nf_trailer trailer;

    memcpy(&header, datagram->bytes, sizeof header);
    memcpy(&trailer, datagram->bytes + datagram->size - sizeof trailer, sizeof trailer);
    struct stream sent = {{header.token, trailer.sender, header.lane}, trailer};
    struct stream **known = nf_need(tsearch(&sent, &nonces->streams, by_name));
    bool is_fresh = trailer.counter > (*known)->last.counter ||
                    memcmp(&trailer, &(*known)->last, sizeof trailer) == 0;

    if (*known == &sent)
        *known = nf_need(malloc(sizeof sent));
    **known = sent;
    return is_fresh;
}

void nf_sim_nonces_free(struct nf_sim_nonces *nonces)
{
    tdestroy(nonces->streams, free);
}
