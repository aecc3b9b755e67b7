#include "controller/routes.h"

#include "controller/metrics.h"
#include "controller/view.h"
#include "daemon/token.h"
#include "util/embed.h"

static int append(const char *bytes, size_t size, void *page)
{
    return evbuffer_add(page, bytes, size);
}

static bool write_state(struct evbuffer *page, void *controller,
                        const struct nf_web_request *request)
{
    struct nf_status wanted = {0};

    nf_web_parameter(request, "job", wanted.job, sizeof wanted.job);
    json_t *state = nf_view_state(controller, nf_job_view_make(request->tenant, &wanted),
                                  !request->tenant[0] && !wanted.job[0]);
    bool ok = json_dump_callback(state, append, page,
                                 JSON_COMPACT | JSON_REAL_PRECISION(NF_STATE_DIGITS)) == 0;

    json_decref(state);
    return ok;
}

static bool write_health(struct evbuffer *page, void *controller,
                         const struct nf_web_request *request)
{
    (void)request;
    (void)controller;
    return evbuffer_add_printf(page, "ok\n") > 0;
}

/* Serves a file of src/controller/page. */
#define EMBED(name, file)                                             \
    NF_EMBED(name##_text, NF_PAGE_FOLDER "/" file);                   \
    static bool write_##name(struct evbuffer *page, void *controller, \
                             const struct nf_web_request *request)    \
    {                                                                 \
        (void)controller;                                             \
        (void)request;                                                \
        return evbuffer_add_printf(page, "%s", name##_text) > 0;      \
    }

EMBED(html, "index.html")
EMBED(style, "page.css")
EMBED(script, "page.js")
EMBED(graphs, "graphs.js")

const struct nf_web_route nf_controller_routes[] = {
    {"/", "text/html; charset=utf-8", write_html},
    {"/page.css", "text/css; charset=utf-8", write_style},
    {"/page.js", "text/javascript; charset=utf-8", write_script},
    {"/graphs.js", "text/javascript; charset=utf-8", write_graphs},
    {"/state.json", "application/json", write_state},
    {"/metrics", NF_WEB_METRICS, nf_controller_write_metrics},
    {"/healthz", NF_WEB_TEXT, write_health, .is_public = true},
    {0},
};

/* A controller without a key has no tenants, and gives its status to anyone who asks. */
bool nf_controller_authorize(void *context, const char *authorization,
                             struct nf_tenant_name *tenant, struct nf_error *error)
{
    const struct nf_controller *controller = context;
    const struct nf_keyring *ring = &controller->config.daemon.ring;
    char key[NF_KEY_NAME_MAX + 1] = "";

    if (ring->keys[0].name[0] && !nf_token_check(ring, authorization, key))
        return nf_fail(error, NETFOLD_ERR_KEY,
                       "give the output of 'netfold token' as the password, or as a bearer token");
    *tenant = nf_key_tenant(key);
    return nf_policy_allows(&controller->policy, key, error);
}
