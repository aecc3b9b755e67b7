/* The packets of a pcap or pcapng file, as keys in text. */
#ifndef NF_TOOLS_APPS_CAPTURE_H
#define NF_TOOLS_APPS_CAPTURE_H

#include "base/reader.h"
#include "tools/apps/packets.h"

/* A zeroed capture is closed. An open one must not move. */
struct nf_capture {
    struct pcap *pcap;
    struct nf_reader *reader;
    struct nf_error fault; /* Why the reader failed, which libpcap cannot pass on. */
    struct nf_link_layer link;
    uint64_t packets;
    char text[NF_PACKET_KEY_SIZE];
};

/* Recognises a capture file by its first bytes. */
bool nf_capture_is(const struct nf_reader *reader);

bool nf_capture_open(struct nf_capture *capture, struct nf_reader *reader, struct nf_error *error);
void nf_capture_close(struct nf_capture *capture);

/* The value is the packet's length on the wire. The key is empty if it has none. */
enum nf_read nf_capture_next(struct nf_capture *capture, enum nf_packet_key key, netfold_pair *item,
                             struct nf_error *error);

#endif
