/* What a captured packet says of its flow. */
#ifndef NF_TOOLS_APPS_PACKETS_H
#define NF_TOOLS_APPS_PACKETS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum nf_packet_key {
    NF_BY_SOURCE,
    NF_BY_DESTINATION,
    NF_BY_PAIR,
    NF_BY_FLOW,
    NF_BY_SOURCE_PORT,
    NF_BY_DESTINATION_PORT,
    NF_PACKET_KEY_COUNT
};

#define NF_PACKET_KEY_SIZE 128

const char *nf_packet_key_name(unsigned key);

/* Where a link's header has the EtherType, and how long it is. */
struct nf_link_layer {
    int type_at; /* This is -1 if there is no EtherType, and IP follows directly. */
    size_t size;
};

/* Writes the key as text, and returns its length. 0 if the packet has none: it is not IP, or the
 * ports that are asked for are not in it. */
size_t nf_packet_key(struct nf_link_layer link, const uint8_t *packet, size_t size,
                     enum nf_packet_key key, char text[NF_PACKET_KEY_SIZE]);

#endif
