/* Address validation without state, as in DTLS. A node's replies carry a cookie for the address
 * that they go to, so a client that returns it has shown that it receives there. */
#ifndef NF_INFERENCE_SERVER_COOKIES_H
#define NF_INFERENCE_SERVER_COOKIES_H

#include "inference/query/datagram.h"

struct nf_cookie_subject {
    struct nf_address address;
    uint64_t period;
};

/* The caller fills the key's secret with random bytes, and zeroes the rest. */
struct nf_cookies {
    struct nf_key key;
    /* The last cookie that was made, since a client's datagrams come in bursts. */
    uint64_t last;
    struct nf_cookie_subject last_subject;
};

/* Returns 0, which is never valid, only if OpenSSL fails. */
uint64_t nf_cookie_make(struct nf_cookies *cookies, const struct nf_address *address, nf_time now);

bool nf_cookie_is_valid(struct nf_cookies *cookies, uint64_t cookie,
                        const struct nf_address *address, nf_time now);

#endif
