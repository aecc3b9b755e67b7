#include "daemon/web.h"

#include "base/process.h"
#include "base/utf8.h"
#include "net/socket.h"

#include <event2/keyvalq_struct.h>
#include <event2/listener.h>
#include <string.h>
#include <time.h>

#define REQUEST_MAX 8192 /* In bytes. */
#define IDLE_SECONDS 10
#define STATUS_UNAUTHORIZED 401
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " \
    "frame-ancestors 'none'"

/* A page elsewhere could point a name of its own at loopback, and then read this server. */
static bool is_meant_for_us(const struct nf_web *web, struct evhttp_request *request)
{
    const char *host = evhttp_request_get_host(request);
    struct nf_address address;

    return !web->on_loopback || !host || strcasecmp(host, "localhost") == 0 ||
           nf_address_parse(host, &address);
}

static void reply(struct evhttp_request *request, int status, const char *type)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "Content-Security-Policy", POLICY);
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    if (status == STATUS_UNAUTHORIZED)
        evhttp_add_header(headers, "WWW-Authenticate", "Basic realm=\"netfold\"");
    evhttp_send_reply(request, status, NULL, NULL);
}

static void answer(struct evhttp_request *request, void *argument)
{
    const struct nf_web *web = argument;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    const char *authorization =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");
    const struct nf_web_route *route = web->routes;
    struct evbuffer *page = evhttp_request_get_output_buffer(request);
    struct nf_tenant_name tenant = {""};
    struct nf_error error;

    while (route->path && (!path || strcmp(route->path, path) != 0))
        route++;
    if (!is_meant_for_us(web, request) || !route->path) {
        evhttp_send_error(request, route->path ? HTTP_BADREQUEST : HTTP_NOTFOUND, NULL);
    } else if (!route->is_public && !web->authorize(web->context, authorization, &tenant, &error)) {
        evbuffer_add_printf(page, "%s\n", error.message);
        reply(request, STATUS_UNAUTHORIZED, NF_WEB_TEXT);
    } else {
        bool available = route->write(page, web->context,
                                      &(struct nf_web_request){tenant.text, query ? query : ""});

        reply(request, available ? HTTP_OK : HTTP_SERVUNAVAIL, route->type);
    }
}

static void resume(evutil_socket_t fd, short what, void *listener)
{
    (void)fd;
    (void)what;
    evconnlistener_enable(listener);
}

/* Without this, a listener that is out of descriptors would spin. */
static void rest(struct evconnlistener *listener, void *http)
{
    (void)http;
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume, listener,
                        &(struct timeval){0, 100000}) == 0)
        evconnlistener_disable(listener);
}

bool nf_web_adopt(struct nf_web *web, int fd, struct nf_error *error)
{
    struct evhttp_bound_socket *bound =
        web->http ? evhttp_accept_socket_with_handle(web->http, fd) : NULL;

    if (!bound) {
        nf_close(&fd);
        return nf_fail_memory(error);
    }
    evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(bound), rest);
    return true;
}

bool nf_web_start(struct nf_web *web, struct event_base *base, struct nf_address *address,
                  struct nf_error *error)
{
    int fd = nf_socket_open(NF_TCP_LISTEN, address, (struct nf_ports){0}, error);

    if (fd < 0)
        return false;
    web->on_loopback = nf_address_is_loopback(address);
    web->http = evhttp_new(base);
    if (!nf_web_adopt(web, fd, error))
        return false;
    evhttp_set_gencb(web->http, answer, web);
    evhttp_set_allowed_methods(web->http, EVHTTP_REQ_GET);
    evhttp_set_max_headers_size(web->http, REQUEST_MAX);
    evhttp_set_max_body_size(web->http, 0);
    evhttp_set_timeout(web->http, IDLE_SECONDS);
    return true;
}

void nf_web_stop(struct nf_web *web)
{
    if (web->http)
        evhttp_free(web->http);
    web->http = NULL;
}

void nf_web_parameter(const struct nf_web_request *request, const char *name, char *value,
                      size_t size)
{
    struct evkeyvalq parameters;
    bool parsed = evhttp_parse_query_str(request->query, &parameters) == 0;
    const char *found = parsed ? evhttp_find_header(&parameters, name) : NULL;

    nf_utf8_copy(value, size, found ? found : "");
    if (parsed)
        evhttp_clear_headers(&parameters);
}

/* ---- Metrics ---- */

void nf_metric_introduce(struct evbuffer *page, const char *name, const char *help)
{
    bool counts = strcmp(strrchr(name, '_'), "_total") == 0;

    evbuffer_add_printf(page, "# HELP %s %s.\n# TYPE %s %s\n", name, help, name,
                        counts ? "counter" : "gauge");
}

/* The format has no escape for control characters, and one byte that is not UTF-8 fails a scrape.
 */
static void put_label(struct evbuffer *page, const char *name, const char *value)
{
    evbuffer_add_printf(page, "%s=\"", name);
    while (*value) {
        struct nf_character next = nf_utf8_read(value, NF_UTF8_MAX);

        if (*value == '\\' || *value == '"')
            evbuffer_add(page, "\\", 1);
        evbuffer_add(page, next.is_printable ? value : "?", next.is_printable ? next.size : 1);
        value += next.size;
    }
    evbuffer_add(page, "\"", 1);
}

void nf_metric_sample(struct evbuffer *page, const char *name, const char *const *labels,
                      double value)
{
    evbuffer_add_printf(page, "%s", name);
    for (const char *const *label = labels; label && *label; label += 2) {
        evbuffer_add(page, label == labels ? "{" : ",", 1);
        put_label(page, label[0], label[1]);
    }
    evbuffer_add_printf(page, "%s %.16g\n", labels ? "}" : "", value);
}

void nf_metric(struct evbuffer *page, const char *name, const char *help, uint64_t value)
{
    nf_metric_introduce(page, name, help);
    nf_metric_sample(page, name, NULL, (double)value);
}

void nf_metrics_of_process(struct evbuffer *page)
{
    struct timespec cpu;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    nf_metric_introduce(page, "process_cpu_seconds_total", "User and system time");
    nf_metric_sample(page, "process_cpu_seconds_total", NULL,
                     (double)cpu.tv_sec + 1e-9 * (double)cpu.tv_nsec);
    nf_metric(page, "process_resident_memory_bytes", "Resident memory", nf_process_memory("VmRSS"));
}
