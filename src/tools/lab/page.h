/* Lets a browser outside the lab open the controller's page. A socket stays in the network
 * namespace in which it was made, so the controller inherits one from before the sandbox. */
#ifndef NF_TOOLS_LAB_PAGE_H
#define NF_TOOLS_LAB_PAGE_H

#include "channel/key.h"
#include "net/address.h"

struct nf_lab_page {
    bool is_open;
    int socket; /* It listens on a free port of this machine's loopback. */
    struct nf_address address;
};

/* The lab runs without it, so a failure is only a warning. */
void nf_lab_page_open(struct nf_lab_page *page);
void nf_lab_page_close(struct nf_lab_page *page);

/* Prints its address. Every user of the machine can reach that, so the page asks for the key's
 * token. That is printed only if the key `is_temporary`, since the output may go to a log. */
void nf_lab_page_announce(const struct nf_lab_page *page, const struct nf_key *key,
                          bool is_temporary);

#endif
