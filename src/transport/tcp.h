/* The TCP transport, for edges that UDP does not pass. It carries the same packets, on a connection
 * for each job, parent and flow.
 *
 * The child dials, when it first sends and whenever the connection has broken. Its route has the
 * parent's TCP port, and the handle NF_TCP_DIALLED. The parent's owner accepts the connection and
 * passes it here, where it gets a handle of its own. Packets for a handle that is gone are dropped.
 *
 * A full socket loses nothing. Packets wait in a backlog, which the lanes' windows bound, and a
 * parent stops reading from a child that does not keep up with its results. What a broken
 * connection held is lost, and lanes repair that as they do any loss. */
#ifndef NF_TRANSPORT_TCP_H
#define NF_TRANSPORT_TCP_H

#include "net/socket.h"
#include "transport/transport.h"

/* A stranger is an accepted connection on which no packet has been accepted. So many may wait, for
 * so long. */
#define NF_TCP_STRANGERS_MAX 256
#define NF_TCP_STRANGER_TIMEOUT (2 * NF_SECOND)
/* A child with so long a backlog is not read from. */
#define NF_TCP_PAUSE_BACKLOG (256 * NF_KIB)
/* Beyond so many bytes in all of a job's backlogs, packets that would wait are dropped. */
#define NF_TCP_JOB_BACKLOG (64 * NF_MIB)

struct nf_tcp;

extern const struct nf_transport_ops nf_tcp_ops;

/* The connections that it dials get local ports from this range, and all get the DSCP. */
void nf_tcp_configure(struct nf_tcp *tcp, struct nf_ports ports, uint8_t dscp);

/* Takes an accepted socket, whose preface has named a job of this set. If it cannot, it closes the
 * socket. Not during a poll. */
void nf_tcp_adopt(struct nf_tcp *tcp, int fd, uint64_t token);

/* Closes the job's connections, if it has any. Not during a poll. */
void nf_tcp_remove_job(struct nf_tcp *tcp, uint64_t token);

#endif
