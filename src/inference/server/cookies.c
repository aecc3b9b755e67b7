#include "inference/server/cookies.h"

#include <string.h>

static uint64_t compute(const struct nf_cookies *cookies, const struct nf_cookie_subject *subject)
{
    uint8_t digest[NF_SECRET_SIZE];
    struct nf_error ignored;
    uint64_t cookie = 0;

    if (!nf_key_derive(&cookies->key, subject, sizeof *subject, digest, &ignored))
        return 0;
    memcpy(&cookie, digest, sizeof cookie);
    return cookie | 1;
}

uint64_t nf_cookie_make(struct nf_cookies *cookies, const struct nf_address *address, nf_time now)
{
    struct nf_cookie_subject subject = {*address, now / NF_COOKIE_PERIOD};

    if (cookies->last == 0 || memcmp(&subject, &cookies->last_subject, sizeof subject) != 0) {
        cookies->last = compute(cookies, &subject);
        cookies->last_subject = subject;
    }
    return cookies->last;
}

bool nf_cookie_is_valid(struct nf_cookies *cookies, uint64_t cookie,
                        const struct nf_address *address, nf_time now)
{
    struct nf_cookie_subject earlier = {*address, now / NF_COOKIE_PERIOD - 1};

    return cookie != 0 && (cookie == nf_cookie_make(cookies, address, now) ||
                           cookie == compute(cookies, &earlier));
}
