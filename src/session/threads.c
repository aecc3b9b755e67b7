#include "session/threads.h"

#include "plan/shards.h"

#include <stdio.h>

void nf_threads_offer(struct nf_session *session, struct nf_answer *answer)
{
    struct nf_thread_offer offer = {1};

    if (session->driver->start_threads)
        session->driver->start_threads(session->driver, &offer);
    answer->threads = session->threads_offered = offer.count;
    answer->threads_asked = offer.asked;
    if (offer.why.status != NETFOLD_OK)
        nf_error_set(&answer->fault, offer.why.status, "rank %u %s", session->config.rank,
                     offer.why.message);
}

/* It warns once, however many communicators the program makes. */
uint32_t nf_threads_agree(struct nf_session *session, const struct nf_answer *gathered)
{
    bool *warned = &session->config.notes->warned_of_fewer_threads;
    char line[sizeof gathered->fault.message + 80];

    if (gathered->threads < gathered->threads_asked && !*warned) {
        *warned = true;
        snprintf(line, sizeof line, "warning: NETFOLD_THREADS is lowered from %u to %u, because %s",
                 gathered->threads_asked, gathered->threads, gathered->fault.message);
        session->driver->log(session->driver, line);
    }
    return gathered->threads;
}

/* Every rank has opened a port for each thread that it offered. */
bool nf_threads_take(struct nf_session *session, uint32_t threads, struct nf_error *error)
{
    struct nf_session_config *config = &session->config;
    struct nf_plan *template = &session->template;

    threads = (uint32_t)nf_max(threads, 1);
    if (threads == template->threads)
        return true;
    if (template->threads > 0 || threads > session->threads_offered)
        return nf_fail(error, NETFOLD_ERR_INVALID, "rank %u cannot have the plan's %u threads",
                       config->rank, threads);
    template->threads = threads;
    template->unshared_max = NF_UNSHARED_MAX;
    config->port_count = (uint32_t)nf_max(config->port_count, threads);
    return !session->driver->keep_threads ||
           session->driver->keep_threads(session->driver, threads, config->port_count, error);
}
