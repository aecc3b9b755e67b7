/* IP addresses, and their text. Nothing here asks the resolver or the kernel. */
#ifndef NF_BASE_ADDRESS_H
#define NF_BASE_ADDRESS_H

#include <stdbool.h>
#include <stdint.h>

#define NF_ADDRESSES_MAX 64
#define NF_V4_OFFSET 12 /* Of an IPv4 address, in `ip`. */

struct in_addr;

/* An IP address and port. IPv4 is held IPv4-mapped. */
struct nf_address {
    uint8_t ip[16];
    uint32_t scope; /* The interface of a link-local address. */
    uint16_t port;
    uint16_t zero; /* It replaces padding, so that addresses compare with memcmp(). */
};

/* A host and port as a user wrote them, and the addresses that they stand for. */
struct nf_endpoint {
    char name[272];
    unsigned count;
    struct nf_address addresses[NF_ADDRESSES_MAX];
};

struct nf_address_text {
    char text[64];
};

/* Reads what nf_address_format() writes. NULL is allowed. */
bool nf_address_parse(const char *text, struct nf_address *address);

/* A hash of a host's name that ignores letter case. It is never 0. */
uint32_t nf_host_hash(const char *name);

/* "192.0.2.1:7411" or "[2001:db8::1]:7411"; without the port if that is 0. */
struct nf_address_text nf_address_format(const struct nf_address *address);

bool nf_address_is_v4(const struct nf_address *address);
bool nf_address_is_loopback(const struct nf_address *address);
bool nf_address_is_any(const struct nf_address *address);

void nf_ip_from_v4(uint8_t ip[16], struct in_addr v4);

/* Splits "host:port" in place. `port` is NULL if there is none. */
bool nf_endpoint_split(char *text, const char **host, const char **port);

/* An address as a daemon at `teller` has given it: its loopback is that daemon's host. */
struct nf_endpoint nf_endpoint_seen_by(struct nf_address address, const struct nf_address *teller);

#endif
