/* Streams: sockets that worker threads serve, if there are cores for them. All connections of a
 * process share one bounded pool of workers. Only one thread at a time may call these functions for
 * a stream. */
#ifndef NF_NCCL_NET_STREAM_H
#define NF_NCCL_NET_STREAM_H

#include "base/error.h"
#include "net_tcp.h"

#include <stdatomic.h>

/* How far the chunks of one message have come. */
struct nf_completion {
    atomic_uint pending; /* A chunk that fails stays pending. */
    atomic_int failure;  /* An errno, or 0. */
};

struct nf_net_stream;

/* Reserves `count` workers for a connection. They have the returned number and those after it.
 * There are no more workers than cores, so several numbers may stand for the same one. */
unsigned nf_workers_choose(unsigned count);

/* Takes the socket over, unless it fails and returns NULL. `secret` and `index` are for its
 * records. */
struct nf_net_stream *nf_net_stream_open(struct nf_tcp *tcp, const uint8_t *secret, unsigned index,
                                         unsigned worker, struct nf_error *error);

/* Chunks move in order. At most NCCL_REQUESTS_MAX may be pending. */
void nf_net_stream_push(struct nf_net_stream *stream, struct iovec chunk,
                        struct nf_completion *completion);

/* Moves what it can on the caller's thread, unless the worker is doing so. */
void nf_net_stream_help(struct nf_net_stream *stream);

/* As nf_tcp_check(). */
int nf_net_stream_check(struct nf_net_stream *stream, nf_time now, uint32_t timeout);

/* From its return on, no chunk or completion is touched. NULL is allowed. */
void nf_net_stream_close(struct nf_net_stream *stream);

#endif
