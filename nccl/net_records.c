#include "net_records.h"

#include "crypto/aead.h"
#include "crypto/crc32c.h"
#include "net_stripes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A message's header and its first record fit together, and so leave in one call. */
#define BUFFER_SIZE (NF_RECORD_SIZE + NF_CACHE_LINE)
#define RECORDS_PER_KEY (UINT64_C(1) << 24) /* Up to 2 TiB, far below OCB's limit. */
#define ROUNDS_MAX 8 /* Buffers for each call, so that no socket holds its thread for long. */

_Static_assert(NF_RECORD_SIZE % NF_LINE_SIZE == 0, "no record splits a line");

struct nf_records {
    struct nf_aead *aead; /* NULL in clear. */
    uint8_t secret[NF_AEAD_SECRET_SIZE];
    uint64_t index;
    uint64_t count;      /* Records so far. */
    struct iovec unsent; /* At a sender: what the socket has yet to take of the buffer. */
    size_t received;     /* At a receiver: what the buffer holds of the next record. */
    _Alignas(NF_CACHE_LINE) uint8_t buffer[BUFFER_SIZE];
};

struct nf_records *nf_records_create(const uint8_t *secret, unsigned index, struct nf_error *error)
{
    struct nf_records *records = aligned_alloc(NF_CACHE_LINE, sizeof *records);

    if (!records) {
        (void)nf_fail_memory(error);
        return NULL;
    }
    memset(records, 0, offsetof(struct nf_records, buffer)); /* Its pages stay untouched. */
    if (!secret)
        return records;
    memcpy(records->secret, secret, sizeof records->secret);
    records->index = index;
    records->aead = nf_aead_create(error);
    if (records->aead)
        return records;
    nf_records_destroy(records);
    return NULL;
}

void nf_records_destroy(struct nf_records *records)
{
    if (!records)
        return;
    nf_aead_destroy(records->aead);
    explicit_bzero(records->secret, sizeof records->secret);
    free(records);
}

static size_t trailer_size(const struct nf_records *records)
{
    return records->aead ? NF_AEAD_TAG_SIZE : sizeof(uint32_t);
}

/* Gives the next record its nonce, and the cipher that record's key. */
static bool number(struct nf_records *records, struct nf_aead_message *message)
{
    uint64_t label[] = {records->index, records->count / RECORDS_PER_KEY};

    message->nonce.counter = records->count++;
    return message->nonce.counter % RECORDS_PER_KEY != 0 ||
           nf_aead_derive_key(records->aead, records->secret, label, sizeof label);
}

static void shorten(struct iovec *part, size_t size)
{
    *part = (struct iovec){(char *)part->iov_base + size, part->iov_len - size};
}

/* ---- Sending ---- */

static bool seal(struct nf_records *records, const void *data, size_t size, uint8_t *record)
{
    struct nf_aead_message message = {.input = data, .output = record, .size = size};

    if (records->aead)
        return number(records, &message) && nf_aead_seal(records->aead, &message, record + size);
    uint32_t checksum = nf_crc32c(memcpy(record, data, size), size);
    memcpy(record + size, &checksum, sizeof checksum);
    return true;
}

/* Seals as many records as fit into the buffer, which is empty. */
static bool fill_buffer(struct nf_records *records, struct iovec *parts, size_t count)
{
    struct iovec *filled = &records->unsent;

    filled->iov_base = records->buffer;
    for (struct iovec *part = parts; part < parts + count; part++) {
        while (part->iov_len > 0) {
            size_t size = nf_min(part->iov_len, NF_RECORD_SIZE);

            if (filled->iov_len + size + trailer_size(records) > BUFFER_SIZE)
                return true;
            if (!seal(records, part->iov_base, size, records->buffer + filled->iov_len))
                return false;
            filled->iov_len += size + trailer_size(records);
            shorten(part, size);
        }
    }
    return true;
}

static int send_buffer(struct nf_records *records, const struct nf_tcp *tcp, struct iovec *parts,
                       size_t count)
{
    if (records->unsent.iov_len == 0 && !fill_buffer(records, parts, count))
        return EIO;
    return nf_tcp_transfer(tcp, &records->unsent, 1);
}

/* ---- Receiving ---- */

/* Decrypts the record in the buffer where it lies, since NCCL must not see it before its check. */
static bool verify(struct nf_records *records, size_t size)
{
    uint8_t *record = records->buffer;
    struct nf_aead_message message = {.input = record, .output = record, .size = size};

    if (records->aead)
        return number(records, &message) && nf_aead_open(records->aead, &message, record + size);
    uint32_t checksum = nf_crc32c(record, size);
    return memcmp(record + size, &checksum, sizeof checksum) == 0;
}

/* The GPU may be polling the destination. So a line's last word, which is LL128's flag, is stored
 * after the rest. memcpy() alone keeps no order. NCCL's buffers for LL and LL128 are aligned. */
static void deliver(char *to, const uint8_t *from, size_t size)
{
    const size_t flag_at = NF_LINE_SIZE - sizeof(uint64_t);
    size_t lines_end = (uintptr_t)to % sizeof(uint64_t) == 0 ? size - size % NF_LINE_SIZE : 0;

    for (size_t line = 0; line < lines_end; line += NF_LINE_SIZE) {
        uint64_t flag = 0;

        memcpy(to + line, from + line, flag_at);
        memcpy(&flag, from + line + flag_at, sizeof flag);
        __atomic_store_n((uint64_t *)(void *)(to + line + flag_at), flag, __ATOMIC_RELEASE);
    }
    memcpy(to + lines_end, from + lines_end, size - lines_end);
}

static int receive_record(struct nf_records *records, const struct nf_tcp *tcp, struct iovec *part)
{
    size_t size = nf_min(part->iov_len, NF_RECORD_SIZE);
    struct iovec rest = {records->buffer, size + trailer_size(records)};

    shorten(&rest, records->received);
    int status = nf_tcp_transfer(tcp, &rest, 1);
    records->received = status ? size + trailer_size(records) - rest.iov_len : 0;
    if (status)
        return status;
    if (!verify(records, size))
        return EBADMSG;
    deliver(part->iov_base, records->buffer, size);
    shorten(part, size);
    return 0;
}

size_t nf_records_awaited(const struct nf_records *records, size_t size)
{
    return size + nf_divide_up(size, NF_RECORD_SIZE) * trailer_size(records) - records->received;
}

/* ---- Both ---- */

int nf_records_transfer(struct nf_records *records, const struct nf_tcp *tcp, struct iovec *parts,
                        size_t count)
{
    for (unsigned round = 0;; round++) {
        for (; count > 0 && parts->iov_len == 0; count--)
            parts++;
        if (count == 0 && records->unsent.iov_len == 0)
            return 0;
        if (round == ROUNDS_MAX)
            return EAGAIN;
        int status = tcp->sends ? send_buffer(records, tcp, parts, count)
                                : receive_record(records, tcp, parts);
        if (status)
            return status;
    }
}
