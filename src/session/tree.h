/* The control tree, led by rank 0. It carries the peer table, the job's key, the rounds in which
 * the ranks take a step together, the word that a rank is leaving, and failures. */
#ifndef NF_SESSION_TREE_H
#define NF_SESSION_TREE_H

#include "session/state.h"

void nf_tree_init(struct nf_session *session);
void nf_tree_free(struct nf_session *session);

/* Dials the parent, unless it is known already. */
void nf_tree_set_parent(struct nf_session *session, const struct nf_peer_info *parent);

/* Once the session has its peers: passes the table and any key on, and awaits the children. */
void nf_tree_start(struct nf_session *session);

/* Whether this rank has its place in the tree. */
bool nf_tree_is_placed(const struct nf_session *session);

/* Both take over the channel. */
void nf_tree_accept_join(struct nf_session *session, struct nf_channel *channel,
                         const struct nf_message *join);
void nf_tree_accept_ping(struct nf_session *session, struct nf_channel *channel,
                         const struct nf_ping *ping);

/* Returns whether the channel is one of the tree's. */
bool nf_tree_handle(struct nf_session *session, const struct nf_channel_event *event);

/* Keeps the links, and fails the job if a neighbour is dead. */
void nf_tree_step(struct nf_session *session);

/* The leader starts a round with a step. Every rank takes the step, and answers. The answer to an
 * earlier round is dropped. Round 0 has no step: its answer is the block that a route allows. */
void nf_tree_announce(struct nf_session *session, const struct nf_message *step);
void nf_tree_answer(struct nf_session *session, const struct nf_answer *answer);
bool nf_tree_has_gathered(const struct nf_session *session);

/* A survey goes down the tree, and readings and requests for one go up. All may be lost. */
void nf_tree_survey(struct nf_session *session, const struct nf_survey *survey);
void nf_tree_tell_parent(struct nf_session *session, const struct nf_message *message);

/* Tells the leader that lanes do not work. */
void nf_tree_report(struct nf_session *session, const struct nf_trouble *trouble);

/* These reach every rank. Only the first failure counts, and the first rank to leave. */
void nf_tree_fail(struct nf_session *session, const struct nf_error *error);
void nf_tree_fail_memory(struct nf_session *session);
void nf_tree_leave(struct nf_session *session, const struct nf_leave *leave);

/* This rank has the results that the leaver has. Once all have, the job closes. */
void nf_tree_confirm(struct nf_session *session);
bool nf_tree_awaits_only_own_confirmation(const struct nf_session *session);

#endif
