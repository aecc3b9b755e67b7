#include "session/isolation.h"

#include "session/relays.h"

#include <stdio.h>
#include <string.h>

/* A job that has not started waits only so long for daemons that are there, and turn it away. */
#define PATIENCE_WITH_REFUSALS (3 * NF_SECOND)

void nf_isolation_begin(struct nf_session *session, const char *why)
{
    char line[sizeof(struct nf_error) + 64];

    snprintf(line, sizeof line, "warning: the job cannot run without an aggregator, since %s", why);
    if (!session->config.notes->was_isolated)
        session->driver->log(session->driver, line);
    session->is_isolated = session->config.notes->was_isolated = true;
    nf_relays_open(session);
}

void nf_isolation_follow(struct nf_session *session, const struct nf_proposal *proposal)
{
    session->is_isolated = session->config.notes->was_isolated = true;
    nf_relays_follow(session, proposal);
}

static bool is_wanted(const struct nf_lease_client *lease)
{
    return lease->place != NF_ABSENT && !lease->unneeded;
}

static bool is_turned_away(const struct nf_session *session, const struct nf_leases *leases,
                           const struct nf_assignment *assignment)
{
    NF_EACH_LEASE (lease, leases) {
        if (is_wanted(lease) && (!lease->tried || nf_error_is_transient(&lease->reconnect.why)))
            return false;
    }
    return assignment ? strcmp(assignment->why, NF_STILL_PLANNING) != 0
                      : !session->config.controller;
}

nf_time nf_isolation_deadline(const struct nf_session *session, struct nf_isolation_wait *wait,
                              const struct nf_leases *leases,
                              const struct nf_assignment *assignment)
{
    nf_time deadline = wait->began_at + nf_session_timeout(session);

    if (session->running || !is_turned_away(session, leases, assignment)) {
        wait->refused_since = 0;
        return deadline;
    }
    if (wait->refused_since == 0)
        wait->refused_since = nf_session_now(session);
    return nf_min(deadline, wait->refused_since + PATIENCE_WITH_REFUSALS);
}

static const char *find_fault(const struct nf_lease_client *lease)
{
    if (lease->lacks_plugins)
        return "it lacks one of the job's plugins";
    return lease->reconnect.why.status != NETFOLD_OK ? lease->reconnect.why.message
                                                     : "it does not answer";
}

struct nf_error nf_isolation_explain(const struct nf_session *session, nf_time waited,
                                     const struct nf_leases *leases,
                                     const struct nf_assignment *assignment)
{
    const struct nf_lease_client *first = leases->first;
    struct nf_error error;

    if (first && first->place != NF_ABSENT)
        nf_error_set(&error, NETFOLD_ERR_NETWORK, "%s: %s", first->reconnect.name,
                     find_fault(first));
    else if (assignment)
        nf_error_set(&error, NETFOLD_ERR_NETWORK, "the controller gives it none%s%s",
                     assignment->why[0] ? ": " : "", assignment->why);
    else
        nf_error_set(&error, NETFOLD_ERR_NETWORK, "%s",
                     session->config.controller ? "the controller does not answer"
                                                : "NETFOLD_AGG is not set");
    nf_error_set(&error, error.status,
                 "the ranks cannot reach each other, and no aggregator has taken the job within "
                 "%.3g s: %s",
                 nf_seconds(waited), error.message);
    return error;
}
