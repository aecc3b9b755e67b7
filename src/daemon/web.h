/* The daemons' read-only HTTP server, and Prometheus's text format. */
#ifndef NF_DAEMON_WEB_H
#define NF_DAEMON_WEB_H

#include "channel/key.h"
#include "net/address.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>

#define NF_WEB_TEXT "text/plain; charset=utf-8"
#define NF_WEB_METRICS "text/plain; version=0.0.4; charset=utf-8"

struct nf_web_request {
    const char *tenant; /* The client sees only what this tenant may, unless it is empty. */
    const char *query;  /* What follows the question mark, still encoded. It may be empty. */
};

struct nf_web_route {
    const char *path;
    const char *type;
    /* Returns false to say that the service is unavailable. */
    bool (*write)(struct evbuffer *page, void *context, const struct nf_web_request *request);
    bool is_public; /* Any other route is only for clients that `authorize` accepts. */
};

/* The owner sets the first three fields. `routes` ends with one that has no path. */
struct nf_web {
    const struct nf_web_route *routes;
    void *context;
    /* Takes the value of the Authorization header, or NULL, and says whose view the client gets.
     * It may be NULL if all routes are public. */
    bool (*authorize)(void *context, const char *authorization, struct nf_tenant_name *tenant,
                      struct nf_error *error);
    struct evhttp *http;
    bool on_loopback;
};

/* Listens, and fills in the port. */
bool nf_web_start(struct nf_web *web, struct event_base *base, struct nf_address *address,
                  struct nf_error *error);
void nf_web_stop(struct nf_web *web);

/* Once it has started, it also serves on this listening socket, which it then owns. */
bool nf_web_adopt(struct nf_web *web, int fd, struct nf_error *error);

/* Copies the value of one of the query's parameters, or as much of it as fits. It is empty if there
 * is no such parameter. */
void nf_web_parameter(const struct nf_web_request *request, const char *name, char *value,
                      size_t size);

/* A name that ends in "_total" is a counter, and any other a gauge. */
void nf_metric_introduce(struct evbuffer *page, const char *name, const char *help);

/* `labels` has names and values in turn, and ends with NULL. It may be NULL. */
void nf_metric_sample(struct evbuffer *page, const char *name, const char *const *labels,
                      double value);

/* Both of those, without labels. */
void nf_metric(struct evbuffer *page, const char *name, const char *help, uint64_t value);

void nf_metrics_of_process(struct evbuffer *page);

#endif
