#include "tools/apps/capture.h"

#include "base/numbers.h"
#include "util/library.h"

#include <inttypes.h>
#include <string.h>

#define PCAP_MICROSECONDS 0xa1b2c3d4
#define PCAP_NANOSECONDS 0xa1b23c4d
#define PCAPNG_BLOCK 0x0a0d0d0a
#define PCAPNG_ORDER 0x1a2b3c4d

static bool is_either_way(uint32_t word, uint32_t magic)
{
    return word == magic || word == __builtin_bswap32(magic);
}

bool nf_capture_is(const struct nf_reader *reader)
{
    uint32_t words[3] = {0};

    memcpy(words, reader->at, nf_min(sizeof words, (size_t)(reader->end - reader->at)));
    return is_either_way(words[0], PCAP_MICROSECONDS) ||
           is_either_way(words[0], PCAP_NANOSECONDS) ||
           (words[0] == PCAPNG_BLOCK && is_either_way(words[2], PCAPNG_ORDER));
}

#ifdef NF_PCAP_LIBRARY
#include <pcap/pcap.h>

#define FUNCTIONS(X) \
    X(pcap_fopen_offline) X(pcap_datalink) X(pcap_next_ex) X(pcap_geterr) X(pcap_close)

static struct {
    FUNCTIONS(NF_LIBRARY_FIELD)
} library;

static const struct nf_packages packages = {.debian = "libpcap0.8", .rhel = "libpcap"};

/* The reader has the first bytes, and a pipe cannot be rewound. So libpcap reads through it. */
static ssize_t pass_on(void *cookie, char *bytes, size_t size)
{
    struct nf_capture *capture = cookie;
    struct nf_reader *reader = capture->reader;

    if (capture->fault.status != NETFOLD_OK || !nf_reader_refill(reader, &capture->fault))
        return -1;
    size = nf_min(size, (size_t)(reader->end - reader->at));
    memcpy(bytes, reader->at, size);
    reader->at += size;
    return (ssize_t)size;
}

static bool find_link(struct nf_capture *capture, struct nf_error *error)
{
    static const struct {
        int type;
        struct nf_link_layer layer;
    } links[] = {
        {DLT_EN10MB, {12, 14}}, {DLT_LINUX_SLL, {14, 16}}, {DLT_LINUX_SLL2, {0, 20}},
        {DLT_RAW, {-1, 0}},     {DLT_IPV4, {-1, 0}},       {DLT_IPV6, {-1, 0}},
        {DLT_NULL, {-1, 4}},    {DLT_LOOP, {-1, 4}},       {DLT_C_HDLC, {2, 4}},
    };
    int type = library.pcap_datalink(capture->pcap);

    for (size_t i = 0; i < NF_LENGTH(links); i++) {
        capture->link = links[i].layer;
        if (links[i].type == type)
            return true;
    }
    return nf_fail(error, NETFOLD_ERR_INVALID,
                   "%s has link type %d; netfold reads Ethernet, Linux's cooked captures, HDLC, "
                   "loopback and raw IP",
                   capture->reader->path, type);
}

bool nf_capture_open(struct nf_capture *capture, struct nf_reader *reader, struct nf_error *error)
{
    static const char *const names[] = {FUNCTIONS(NF_LIBRARY_NAME) NULL};
    char fault[PCAP_ERRBUF_SIZE];

    if (!nf_library_load(NF_PCAP_LIBRARY, packages, names, &library, error))
        return false;
    *capture = (struct nf_capture){.reader = reader};
    FILE *stream = fopencookie(capture, "r", (cookie_io_functions_t){.read = pass_on});
    if (!stream)
        return nf_fail_memory(error);
    capture->pcap = library.pcap_fopen_offline(stream, fault);
    if (capture->pcap)
        return find_link(capture, error);
    fclose(stream);
    return nf_fail(error, NETFOLD_ERR_INVALID, "%s: %s", reader->path, fault);
}

void nf_capture_close(struct nf_capture *capture)
{
    if (capture->pcap)
        library.pcap_close(capture->pcap);
    capture->pcap = NULL;
}

enum nf_read nf_capture_next(struct nf_capture *capture, enum nf_packet_key key, netfold_pair *item,
                             struct nf_error *error)
{
    struct pcap_pkthdr *header = NULL;
    const uint8_t *packet = NULL;
    int status = library.pcap_next_ex(capture->pcap, &header, &packet);

    capture->packets++;
    if (capture->fault.status != NETFOLD_OK) {
        *error = capture->fault;
        return NF_READ_FAILED;
    }
    if (status == PCAP_ERROR_BREAK)
        return NF_READ_END;
    if (status != 1) {
        nf_error_set(error, NETFOLD_ERR_INVALID, "%s: packet %" PRIu64 ": %s",
                     capture->reader->path, capture->packets, library.pcap_geterr(capture->pcap));
        return NF_READ_FAILED;
    }
    *item = (netfold_pair){capture->text,
                           nf_packet_key(capture->link, packet, header->caplen, key, capture->text),
                           {header->len}};
    return NF_READ_ONE;
}

#else
#pragma GCC diagnostic ignored "-Wunused-parameter"

bool nf_capture_open(struct nf_capture *capture, struct nf_reader *reader, struct nf_error *error)
{
    return nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "this netfold was built without libpcap, so it cannot read %s", reader->path);
}

void nf_capture_close(struct nf_capture *capture)
{
}

enum nf_read nf_capture_next(struct nf_capture *capture, enum nf_packet_key key, netfold_pair *item,
                             struct nf_error *error)
{
    __builtin_trap();
}

#endif
