/* Where net_connect.c hands its sockets to net.c. */
#ifndef NF_NCCL_NET_CONNECTION_H
#define NF_NCCL_NET_CONNECTION_H

#include "net/address.h"
#include "net_settings.h"
#include "net_tcp.h"

/* `sockets` has the control socket, and then one for each stream. It leaves them all marked as
 * closed, whether it succeeds or not. `secret` is NULL without encryption. */
nccl_result nf_net_connection_open(struct nf_tcp *sockets, const struct nf_net_settings *settings,
                                   const uint8_t *secret, const struct nf_address *peer,
                                   void **connection);

#endif
