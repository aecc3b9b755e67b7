/* The thread that serves queries, beside an aggregator's fold threads and at a lower priority. */
#ifndef NF_INFERENCE_SERVER_SERVER_H
#define NF_INFERENCE_SERVER_SERVER_H

#include "daemon/web.h"
#include "inference/server/config.h"
#include "transport/udp_socket.h"

struct nf_server;

/* Loads the models, and keeps a pointer to the configuration. */
struct nf_server *nf_server_create(const struct nf_serving *config, const struct nf_keyring *ring,
                                   struct nf_error *error);

/* Takes over the socket on which clients' queries arrive, even if this fails. */
bool nf_server_start(struct nf_server *server, struct nf_udp_socket clients,
                     struct nf_udp_options options, struct nf_error *error);
void nf_server_destroy(struct nf_server *server);

/* Makes the server read its models' files again. */
void nf_server_reload(struct nf_server *server);

void nf_server_put_metrics(const struct nf_server *server, struct evbuffer *page);

#endif
