#include "session/tree.h"

#include "session/job_key.h"
#include "session/peer_dialer.h"
#include "session/relays.h"

#include <string.h>

static uint32_t first_child(const struct nf_session *session)
{
    return session->config.rank * NF_TREE_FAN_OUT + 1;
}

/* NULL in the leader. */
static struct nf_link *parent_link(struct nf_tree *tree)
{
    return tree->link_count > tree->children ? &tree->links[tree->children] : NULL;
}

static uint32_t own_bit(const struct nf_tree *tree)
{
    return 1U << tree->children;
}

static bool has_all(const struct nf_tree *tree, uint32_t bits)
{
    return bits == 2 * own_bit(tree) - 1;
}

/* ---- The last word, which floods the tree and so needs no particular rank alive ---- */

static void say_last_word(struct nf_tree *tree)
{
    tree->context.last_word = &tree->last_word;
    for (uint32_t i = 0; i < tree->link_count; i++)
        nf_link_send_last_word(&tree->links[i]);
}

/* The other ranks of a job that has closed need not hear of it. */
static void spread_failure(struct nf_session *session, const struct nf_failure *failure)
{
    static const struct nf_message close = {NF_MSG_CLOSE};
    struct nf_tree *tree = &session->tree;

    if (nf_session_has_failed(session))
        return;
    tree->last_word = (struct nf_message){NF_MSG_FAILURE, .failure = *failure};
    if (tree->closed)
        tree->context.last_word = &close;
    else
        say_last_word(tree);
}

void nf_tree_fail(struct nf_session *session, const struct nf_error *error)
{
    spread_failure(session, &(struct nf_failure){*error, NF_NO_RANK});
}

void nf_tree_fail_memory(struct nf_session *session)
{
    struct nf_error error;

    (void)nf_fail_memory(&error);
    nf_tree_fail(session, &error);
}

static void close_job(struct nf_session *session)
{
    if (nf_session_is_over(session))
        return;
    session->tree.closed = true;
    session->tree.last_word.type = NF_MSG_CLOSE;
    say_last_word(&session->tree);
}

/* ---- Numbered messages ---- */

static void send_on(struct nf_session *session, struct nf_link *link,
                    const struct nf_message *message)
{
    if (!nf_link_send(link, message))
        nf_tree_fail_memory(session);
}

/* `source` is the link on which it came, or NULL. */
static void spread_leave(struct nf_session *session, const struct nf_leave *leave,
                         const struct nf_link *source)
{
    struct nf_tree *tree = &session->tree;

    if (tree->leaving)
        return;
    tree->leaving = true;
    tree->leave = *leave;
    for (struct nf_link *link = tree->links; link < tree->links + tree->link_count; link++) {
        if (link != source)
            send_on(session, link, NF_MESSAGE(LEAVE, .leave = *leave));
    }
}

void nf_tree_leave(struct nf_session *session, const struct nf_leave *leave)
{
    spread_leave(session, leave, NULL);
}

static void add_confirmation(struct nf_session *session, uint32_t bit)
{
    struct nf_tree *tree = &session->tree;

    if (tree->confirmed & bit)
        return;
    tree->confirmed |= bit;
    if (has_all(tree, tree->confirmed) && parent_link(tree))
        send_on(session, parent_link(tree), NF_MESSAGE(CONFIRM));
    else if (has_all(tree, tree->confirmed))
        close_job(session);
}

void nf_tree_confirm(struct nf_session *session)
{
    add_confirmation(session, own_bit(&session->tree));
}

bool nf_tree_awaits_only_own_confirmation(const struct nf_session *session)
{
    return session->tree.confirmed == own_bit(&session->tree) - 1;
}

void nf_tree_report(struct nf_session *session, const struct nf_trouble *trouble)
{
    struct nf_tree *tree = &session->tree;

    tree->has_outage |= trouble->outage;
    if (parent_link(tree)) {
        send_on(session, parent_link(tree), NF_MESSAGE(TROUBLE, .trouble = *trouble));
    } else if (trouble->epoch == tree->trouble.epoch) {
        tree->trouble.silent |= trouble->silent;
        tree->trouble.black_hole |= trouble->black_hole;
    }
}

/* ---- Surveys ---- */

void nf_tree_survey(struct nf_session *session, const struct nf_survey *survey)
{
    struct nf_tree *tree = &session->tree;

    tree->survey = *survey;
    for (uint32_t i = 0; i < tree->children; i++)
        nf_link_send_once(&tree->links[i], NF_MESSAGE(SURVEY, .survey = *survey));
}

void nf_tree_tell_parent(struct nf_session *session, const struct nf_message *message)
{
    nf_link_send_once(parent_link(&session->tree), message);
}

static void keep_readings(struct nf_message **kept, const struct nf_message *readings)
{
    nf_message_free(*kept);
    *kept = nf_message_copy(readings);
}

/* ---- Rounds ---- */

void nf_tree_announce(struct nf_session *session, const struct nf_message *step)
{
    struct nf_tree *tree = &session->tree;

    if (!nf_message_queue_push(&tree->steps, step)) {
        nf_tree_fail_memory(session);
        return;
    }
    for (uint32_t i = 0; i < tree->children; i++)
        send_on(session, &tree->links[i], step);
    nf_blob_release(tree->gathered.bits);
    tree->gathered = (struct nf_answer){.round = ++tree->round};
    tree->answered = 0;
    tree->has_outage = false;
}

static bool merge_bits(struct nf_blob **all, const struct nf_blob *bits)
{
    size_t size = nf_blob_size(bits);

    if (size > nf_blob_size(*all)) {
        struct nf_blob *grown = nf_blob_create(NULL, size);

        if (!grown)
            return false;
        if (*all)
            memcpy(grown->data, (*all)->data, (*all)->size);
        nf_blob_release(*all);
        *all = grown;
    }
    for (size_t i = 0; i < size; i++)
        (*all)->data[i] |= bits->data[i];
    return true;
}

static void add_answer(struct nf_session *session, const struct nf_answer *answer, uint32_t bit)
{
    struct nf_tree *tree = &session->tree;
    struct nf_answer *all = &tree->gathered;

    if (answer->round != tree->round || tree->answered & bit)
        return;
    if (!merge_bits(&all->bits, answer->bits)) {
        nf_tree_fail_memory(session);
        return;
    }
    all->block = tree->answered ? (uint32_t)nf_min(all->block, answer->block) : answer->block;
    all->operations = nf_max(all->operations, answer->operations);
    all->rtt_us = (uint32_t)nf_max(all->rtt_us, answer->rtt_us);
    if (all->fault.status == NETFOLD_OK || answer->fatal > all->fatal)
        all->fault = answer->fault;
    if (!tree->answered || answer->threads < all->threads) {
        all->threads = answer->threads;
        all->fault = answer->fault;
    }
    all->threads_asked = (uint32_t)nf_max(all->threads_asked, answer->threads_asked);
    all->fatal |= answer->fatal;
    all->relayed |= answer->relayed || tree->has_relayed_link;
    all->path_faults |= answer->path_faults;
    all->transports |= answer->transports;
    all->tcp_edges += answer->tcp_edges;
    tree->answered |= bit;
    if (has_all(tree, tree->answered) && parent_link(tree))
        send_on(session, parent_link(tree), NF_MESSAGE(ANSWER, .answer = *all));
}

void nf_tree_answer(struct nf_session *session, const struct nf_answer *answer)
{
    add_answer(session, answer, own_bit(&session->tree));
}

bool nf_tree_has_gathered(const struct nf_session *session)
{
    return has_all(&session->tree, session->tree.answered);
}

/* ---- The peer table and the job's key, which each child gets once ---- */

static void give_key(struct nf_session *session, struct nf_link *child)
{
    struct nf_message message = {NF_MSG_JOB_KEY};
    struct nf_error error;

    if (nf_job_key_wrap(session, child, &message.job_key, &error))
        send_on(session, child, &message);
    else
        nf_tree_fail(session, &error);
}

/* A child answers round 0 only after it has joined, so it has both before the first step. */
static void brief_children(struct nf_session *session)
{
    struct nf_tree *tree = &session->tree;
    uint32_t table_due = session->peers ? tree->wants_peers & ~tree->given_peers : 0;
    uint32_t key_due = session->has_job_key ? tree->joined & ~tree->given_key : 0;

    tree->given_peers |= table_due;
    tree->given_key |= key_due;
    for (uint32_t i = 0; i < tree->children; i++) {
        if (table_due >> i & 1)
            send_on(session, &tree->links[i], NF_MESSAGE(PEERS, .peers = {session->peers->table}));
        if (key_due >> i & 1)
            give_key(session, &tree->links[i]);
    }
}

static bool take_key(struct nf_session *session, const struct nf_job_key *message)
{
    struct nf_error error;

    if (!session->peers || session->has_job_key || session->config.is_clear)
        return false;
    if (nf_job_key_take(session, parent_link(&session->tree), message, &error))
        brief_children(session);
    else
        nf_tree_fail(session, &error);
    return true;
}

/* ---- Receiving. Both return whether the message has come in its turn. ---- */

static bool take_from_parent(struct nf_session *session, const struct nf_message *message)
{
    struct nf_tree *tree = &session->tree;

    switch (message->type) {
    case NF_MSG_PEERS:
        if (!session->peers && !session->offered_table)
            session->offered_table = nf_blob_retain(message->peers.table);
        nf_link_acknowledge(parent_link(tree)); /* So that it is not sent again. */
        return message->peers.table != NULL;
    case NF_MSG_JOB_KEY:
        return take_key(session, &message->job_key);
    case NF_MSG_RAILS:
    case NF_MSG_PROPOSAL:
    case NF_MSG_HOLD:
    case NF_MSG_FINISH:
    case NF_MSG_BUILD:
    case NF_MSG_START:
    case NF_MSG_FENCE:
    case NF_MSG_REPLAY:
        if (session->peers)
            nf_tree_announce(session, message);
        return session->peers != NULL;
    case NF_MSG_SURVEY:
        nf_tree_survey(session, &message->survey);
        return true;
    case NF_MSG_CLOSE:
        if (tree->leaving)
            close_job(session);
        return tree->leaving;
    default:
        return false;
    }
}

static bool take_from_child(struct nf_session *session, const struct nf_message *message,
                            uint32_t bit)
{
    switch (message->type) {
    case NF_MSG_ANSWER:
        add_answer(session, &message->answer, bit);
        return message->answer.round <= session->tree.round;
    case NF_MSG_TROUBLE:
        nf_tree_report(session, &message->trouble);
        return true;
    case NF_MSG_READINGS:
        keep_readings(&session->tree.readings[__builtin_ctz(bit)], message);
        return true;
    case NF_MSG_WAITING:
        session->tree.has_waiter = true;
        return true;
    case NF_MSG_CONFIRM:
        if (session->tree.leaving)
            add_confirmation(session, bit);
        return session->tree.leaving;
    default:
        return false;
    }
}

static void take_message(struct nf_session *session, struct nf_link *link,
                         const struct nf_message *message)
{
    uint32_t bit = 1U << (link - session->tree.links);

    if (message->type == NF_MSG_FAILURE) {
        spread_failure(session, &message->failure);
    } else if (message->type == NF_MSG_LEAVE) {
        spread_leave(session, &message->leave, link);
    } else if (!(link->to_parent ? take_from_parent(session, message)
                                 : take_from_child(session, message, bit)) &&
               !nf_session_has_failed(session)) {
        struct nf_error why = nf_message_unexpected(message);

        nf_link_reject(link, &why);
    }
}

bool nf_tree_handle(struct nf_session *session, const struct nf_channel_event *event)
{
    struct nf_tree *tree = &session->tree;

    for (struct nf_link *link = tree->links; link < tree->links + tree->link_count; link++) {
        if (!nf_link_owns(link, event->channel))
            continue;
        const struct nf_message *message = nf_link_handle(link, event);
        if (message)
            take_message(session, link, message);
        return true;
    }
    return false;
}

/* ---- Building the tree ---- */

void nf_tree_init(struct nf_session *session)
{
    const struct nf_session_config *config = &session->config;
    struct nf_tree *tree = &session->tree;

    tree->context = (struct nf_link_context){&session->peer_dialer.io,
                                             {.rank = config->rank},
                                             config->timeout,
                                             nf_session_now(session),
                                             true,
                                             config->key_pair};
    while (tree->children < NF_TREE_FAN_OUT &&
           first_child(session) + tree->children < config->size) {
        tree->links[tree->children] =
            (struct nf_link){&tree->context, first_child(session) + tree->children};
        tree->children++;
    }
    tree->link_count = tree->children;
    if (config->rank != NF_LEADER)
        tree->links[tree->link_count++] =
            (struct nf_link){&tree->context, nf_tree_parent(config->rank), .to_parent = true};
}

void nf_tree_free(struct nf_session *session)
{
    struct nf_tree *tree = &session->tree;

    for (uint32_t i = 0; i < tree->link_count; i++)
        nf_link_free(&tree->links[i]);
    for (uint32_t i = 0; i < tree->children; i++)
        nf_message_free(tree->readings[i]);
    nf_message_queue_clear(&tree->steps);
    nf_blob_release(tree->gathered.bits);
}

static void locate(struct nf_session *session, struct nf_link *link,
                   const struct nf_peer_info *peer)
{
    if (!link->located)
        nf_link_locate(link, peer, nf_session_address(session, peer, peer->control_port));
}

void nf_tree_set_parent(struct nf_session *session, const struct nf_peer_info *parent)
{
    struct nf_link *link = parent_link(&session->tree);
    struct nf_error error;

    if (link->located)
        return;
    if (nf_peer_check(parent, link->rank, &session->tree.context.own, &error))
        locate(session, link, parent);
    else
        nf_tree_fail(session, &error);
}

bool nf_tree_is_placed(const struct nf_session *session)
{
    const struct nf_tree *tree = &session->tree;

    return session->peers ||
           (tree->link_count > tree->children && tree->links[tree->children].located);
}

void nf_tree_start(struct nf_session *session)
{
    struct nf_tree *tree = &session->tree;

    tree->context.own = session->peers->of[session->config.rank];
    tree->context.timeout = session->peers->timeout;
    tree->context.needs_peers = false;
    for (struct nf_link *link = tree->links; link < tree->links + tree->link_count; link++) {
        link->beat_at = nf_session_now(session) + tree->context.timeout / NF_BEATS_IN_TIMEOUT;
        locate(session, link, &session->peers->of[link->rank]);
    }
    brief_children(session);
}

void nf_tree_accept_join(struct nf_session *session, struct nf_channel *channel,
                         const struct nf_message *join)
{
    struct nf_tree *tree = &session->tree;
    uint32_t index = join->join.rank - first_child(session);

    if (index >= tree->children) {
        struct nf_error why = nf_message_unexpected(join);

        nf_io_refuse(tree->context.io, channel, &why);
        return;
    }
    nf_link_attach(&tree->links[index], channel);
    memcpy(tree->links[index].public_key, join->join.public_key, sizeof join->join.public_key);
    tree->joined |= 1U << index;
    tree->wants_peers |= (uint32_t)join->join.needs_peers << index;
    brief_children(session);
}

void nf_tree_accept_ping(struct nf_session *session, struct nf_channel *channel,
                         const struct nf_ping *ping)
{
    struct nf_channel_io *io = session->driver->io;
    struct nf_link *link = parent_link(&session->tree);
    struct nf_peer_info parent;

    io->send(io, channel, NF_MESSAGE(HEARTBEAT));
    io->close(io, channel, false);
    if (!link || ping->rank != link->rank || nf_session_is_over(session))
        return;
    memcpy(&parent, ping->info, sizeof parent);
    nf_tree_set_parent(session, &parent);
    nf_link_note_ping(link);
}

/* ---- Liveness ---- */

/* Any packet from a neighbour counts as life, so a silent channel is backed up over UDP. */
static void send_keepalive(struct nf_session *session, uint32_t index)
{
    const struct nf_peer_info *peer = &session->tree.links[index].peer;
    struct nf_route route = {.remote = nf_session_address(session, peer, peer->ports[0])};

    nf_datapath_send_keepalive(nf_session_lock(session), &route, index);
    nf_session_unlock(session, true);
}

/* A silence says nothing of a peer if no relay could have carried its messages. */
static void fail_for_link(struct nf_session *session, const struct nf_link *link)
{
    struct nf_failure failure = {link->death, link->rank, link->died_silent};
    struct nf_error why;

    if (session->is_isolated && link->died_silent && nf_relays_are_down(session, &why)) {
        nf_error_set(&failure.error, why.status,
                     "rank %u reaches the others only through a daemon, and none has come back "
                     "within %.3g s: %s",
                     session->config.rank, nf_seconds(nf_session_timeout(session)), why.message);
        failure.dead = NF_NO_RANK;
    } else if (link->death.status == NETFOLD_ERR_SYSTEM) {
        failure.dead = NF_NO_RANK;
    }
    spread_failure(session, &failure);
}

void nf_tree_step(struct nf_session *session)
{
    struct nf_tree *tree = &session->tree;

    for (uint32_t i = 0; i < tree->link_count && !tree->closed; i++) {
        struct nf_link *link = &tree->links[i];

        if (session->data.echoed >> i & 1)
            nf_link_note_echo(link);
        if (nf_link_wants_keepalive(link) && session->peers && !session->is_isolated)
            send_keepalive(session, i);
        if (nf_link_is_silent(link) && session->peers && !session->running && !tree->has_outage)
            nf_tree_report(session, &(struct nf_trouble){.epoch = 1, .outage = true});
        if (!link->to_parent && link->located && !link->was_up)
            nf_peer_dialer_expect(session, &link->peer, link->heard_at);
        nf_session_wake_by(session, nf_link_step(link));
        if (nf_link_is_dead(link))
            fail_for_link(session, link);
    }
    session->data.echoed = 0;
}
