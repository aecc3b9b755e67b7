#include "client/directions.h"

#include "base/log.h"
#include "client/absences.h"
#include "client/progress.h"
#include "proto/congestion.h"

#include <stdio.h>

#define REPORT_INTERVAL (500 * NF_MILLISECOND)
#define HOLD_MAX (60 * NF_SECOND)

void nf_directions_start(netfold_comm *comm, struct nf_directions *directions, uint64_t job)
{
    struct nf_tether *tether = &directions->tether;

    *tether = (struct nf_tether){comm->hub, &comm->settings.key, comm->settings.controller,
                                 comm->settings.timeout};
    snprintf(tether->link.name, sizeof tether->link.name, "controller %s", tether->endpoint.name);
    directions->job = job;
    comm->control_deadline = 0;
}

void nf_directions_stop(struct nf_directions *directions)
{
    nf_tether_release(&directions->tether, NF_NEVER);
    json_decref(directions->assignment);
    directions->assignment = NULL;
}

/* All that a controller needs, also one that has restarted and knows nothing of the job. The second
 * message may be longer than a stranger's first is allowed to be. */
static void introduce(const netfold_comm *comm, struct nf_directions *directions)
{
    json_t *ranks = json_array();

    for (const struct nf_card *card = comm->cards; card < comm->cards + comm->size; card++) {
        struct nf_address address = nf_card_address(card, 0);

        json_array_append_new(ranks, json_pack("{so sI sb}", "address", nf_json_address(&address),
                                               "name", (json_int_t)card->name, "named",
                                               card->directed == NF_CARD_NAMED));
    }
    nf_link_send(&directions->tether.link,
                 json_pack("{ss so so si si sf sb sb sb}", "type", "admit", "job",
                           nf_json_bytes(&directions->job, sizeof directions->job), "name",
                           nf_json_text(comm->name), "size", (int)comm->size, "hosts",
                           (int)comm->machine_count, "weight", comm->settings.weight, "ordered",
                           comm->blank.modes.reproducible == NF_REPRODUCIBLE_ORDERED, "require",
                           comm->settings.require, "running", comm->running_free));
    nf_link_send(&directions->tether.link, json_pack("{ss so sO*}", "type", "ranks", "ranks", ranks,
                                                     "assignment", directions->assignment));
}

static void report(const netfold_comm *comm, struct nf_directions *directions)
{
    const struct nf_counters *counters = nf_rank_counters(comm->core);
    json_t *message = json_pack(
        "{ss sb si so}", "type", "report", "moving", directions->applied != directions->revision,
        "epoch", comm->running.plan.epoch, "cleared", nf_json_count(directions->cleared));

#define X(name, help) json_object_set_new(message, #name, nf_json_count(counters->name));
    NF_NODE_COUNTERS(X)
    NF_RANK_COUNTERS(X)
#undef X
    nf_link_send(&directions->tether.link, message);
}

static void take_message(const netfold_comm *comm, struct nf_directions *directions,
                         json_t *message)
{
    if (nf_message_is(message, "clear")) {
        directions->clearing = nf_message_count(message, "number");
        directions->hold_until =
            json_is_true(json_object_get(message, "hold")) ? comm->now + HOLD_MAX : 0;
    }
    if (nf_message_is(message, "weight"))
        nf_message_number(message, "weight", 0, NF_WEIGHT_FULL, &directions->weight);
    if (nf_message_is(message, "assign") && !json_equal(message, directions->assignment)) {
        json_decref(directions->assignment);
        directions->assignment = json_incref(message);
        directions->revision++;
    }
    directions->tried |= nf_message_is(message, "assign");
    if (nf_absence_end(directions->tether.link.name))
        nf_log_or_drop("%s is back", directions->tether.link.name);
    json_decref(message);
}

static void lose(netfold_comm *comm, struct nf_directions *directions)
{
    const struct nf_error *why = &directions->tether.why;
    const char *name = directions->tether.link.name;
    bool away = why->status == NETFOLD_ERR_NETWORK || why->status == NETFOLD_ERR_PEER;
    struct nf_error error;

    directions->tried = true;
    directions->clearing = directions->cleared = directions->hold_until = 0;
    if (!comm->running_free && (comm->settings.require || !away)) {
        nf_error_set(&error, why->status, "%s: %s", name, why->message);
        nf_control_fail(&comm->control, &error);
    } else if (nf_absence_note(name, true)) {
        nf_log_or_drop("warning: running without %s: %s", name, why->message);
    }
}

nf_time nf_directions_tick(netfold_comm *comm, struct nf_directions *directions)
{
    json_t *message = NULL;

    for (enum nf_tether_event event;
         (event = nf_tether_poll(&directions->tether, comm->now, &message));) {
        if (event == NF_TETHER_DIALLED)
            introduce(comm, directions);
        else if (event == NF_TETHER_MESSAGE)
            take_message(comm, directions, message);
        else
            lose(comm, directions);
    }
    if (comm->now >= directions->hold_until)
        directions->hold_until = 0;
    if (comm->now >= directions->report_at) {
        directions->report_at = comm->now + REPORT_INTERVAL;
        if (comm->core && nf_link_ready(&directions->tether.link))
            report(comm, directions);
    }
    return nf_min(directions->report_at, nf_tether_deadline(&directions->tether));
}

/* A controller that answers heartbeats and still takes long is planning. The job starts meanwhile.
 */
bool nf_directions_settle(netfold_comm *comm, struct nf_directions *directions,
                          struct nf_error *error)
{
    nf_time deadline = nf_comm_now(comm) + comm->settings.timeout;
    bool awaited = comm->settings.require || !nf_absence_is_recent(directions->tether.link.name);

    while (awaited && !directions->tried && comm->now < deadline) {
        if (!nf_progress_pause(comm, deadline, error))
            return false;
    }
    return !comm->settings.require ||
           (directions->assignment && !json_object_get(directions->assignment, "why")) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM,
                   "NETFOLD_REQUIRE is on, and %s has no aggregator for the job: %s",
                   directions->tether.link.name,
                   directions->assignment ? nf_message_text(directions->assignment, "why")
                                          : "it does not answer");
}
