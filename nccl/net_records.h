/* The record layer of one socket. A record is up to NF_RECORD_SIZE bytes, encrypted and followed by
 * their tag, or in clear and followed by their CRC32C. It has no header: both ends cut the same
 * parts in the same way, and count the records for their nonces. */
#ifndef NF_NCCL_NET_RECORDS_H
#define NF_NCCL_NET_RECORDS_H

#include "base/error.h"
#include "net_tcp.h"

/* Large enough for the system calls to cost little, and small enough to stay in the cache. */
#define NF_RECORD_SIZE (128 * NF_KIB)

struct nf_records;

/* `index` is the socket's in its connection. A NULL secret means clear. Returns NULL on failure. */
struct nf_records *nf_records_create(const uint8_t *secret, unsigned index, struct nf_error *error);

/* NULL is allowed. */
void nf_records_destroy(struct nf_records *records);

/* As nf_tcp_transfer(), but call it with the same parts until it returns 0, even once they are
 * empty. A receiver's parts get only records that are whole and verified. One that fails its check
 * gives EBADMSG. It may return EAGAIN while the socket is still ready. */
int nf_records_transfer(struct nf_records *records, const struct nf_tcp *tcp, struct iovec *parts,
                        size_t count);

/* The bytes that a receiver has yet to read, for a part of which `size` are left. */
size_t nf_records_awaited(const struct nf_records *records, size_t size);

#endif
