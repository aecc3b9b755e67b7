#include "base/address.h"

#include "base/units.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const uint8_t v4_prefix[NF_V4_OFFSET] = {[10] = 0xff, [11] = 0xff};

bool nf_address_is_v4(const struct nf_address *address)
{
    return memcmp(address->ip, v4_prefix, NF_V4_OFFSET) == 0;
}

bool nf_address_is_loopback(const struct nf_address *address)
{
    if (nf_address_is_v4(address))
        return address->ip[NF_V4_OFFSET] == IN_LOOPBACKNET;
    return memcmp(address->ip, &in6addr_loopback, sizeof address->ip) == 0;
}

bool nf_address_is_any(const struct nf_address *address)
{
    size_t start = nf_address_is_v4(address) ? NF_V4_OFFSET : 0;

    return memcmp(address->ip + start, &in6addr_any, sizeof address->ip - start) == 0;
}

void nf_ip_from_v4(uint8_t ip[16], struct in_addr v4)
{
    memcpy(ip, v4_prefix, NF_V4_OFFSET);
    memcpy(ip + NF_V4_OFFSET, &v4, sizeof v4);
}

struct nf_address_text nf_address_format(const struct nf_address *address)
{
    struct nf_address_text out;
    char ip[INET6_ADDRSTRLEN];
    bool v4 = nf_address_is_v4(address);

    inet_ntop(v4 ? AF_INET : AF_INET6, address->ip + (v4 ? NF_V4_OFFSET : 0), ip, sizeof ip);
    if (address->port == 0)
        snprintf(out.text, sizeof out.text, "%s", ip);
    else
        snprintf(out.text, sizeof out.text, v4 ? "%s:%u" : "[%s]:%u", ip, address->port);
    return out;
}

bool nf_endpoint_split(char *text, const char **host, const char **port)
{
    char *colon = strrchr(text, ':');

    *host = text;
    *port = NULL;
    if (text[0] == '[') {
        char *close = strchr(text, ']');

        if (!close || (close[1] != '\0' && close[1] != ':'))
            return false;
        *host = text + 1;
        *port = close[1] ? close + 2 : NULL;
        *close = '\0';
    } else if (colon && colon == strchr(text, ':')) {
        *colon = '\0';
        *port = colon + 1;
    }
    return (**host || *port) && !strpbrk(*host, " \t/");
}

bool nf_address_parse(const char *text, struct nf_address *address)
{
    struct nf_address_text copy;
    struct nf_error ignored;
    struct in_addr v4;
    const char *host = NULL;
    const char *port_text = NULL;
    uint64_t port = 0;

    if (!text || snprintf(copy.text, sizeof copy.text, "%s", text) >= (int)sizeof copy.text ||
        !nf_endpoint_split(copy.text, &host, &port_text) ||
        (port_text && !nf_parse_count("", port_text, 0, UINT16_MAX, &port, &ignored)))
        return false;
    *address = (struct nf_address){.port = (uint16_t)port};
    if (inet_pton(AF_INET, host, &v4) != 1)
        return inet_pton(AF_INET6, host, address->ip) == 1;
    nf_ip_from_v4(address->ip, v4);
    return true;
}

uint32_t nf_host_hash(const char *name)
{
    uint64_t hash = 0;

    for (; *name; name++)
        hash = nf_mix(hash + (uint64_t)tolower((unsigned char)*name));
    return (uint32_t)hash | (hash << 32 == 0);
}

struct nf_endpoint nf_endpoint_seen_by(struct nf_address address, const struct nf_address *teller)
{
    struct nf_endpoint endpoint = {.count = 1, .addresses = {address}};

    if (nf_address_is_loopback(&address) && !nf_address_is_loopback(teller))
        memcpy(endpoint.addresses->ip, teller->ip, sizeof teller->ip);
    snprintf(endpoint.name, sizeof endpoint.name, "%s", nf_address_format(endpoint.addresses).text);
    return endpoint;
}
