/* Chooses between UDP and TCP for each edge between hosts.
 *
 * Path validation chooses for the edges that it tests (see paths.h). Edges between ranks are tested
 * only for some plans, and a stand-in's not at all, so a rank remembers what was found. */
#ifndef NF_SESSION_TRANSPORT_CHOICE_H
#define NF_SESSION_TRANSPORT_CHOICE_H

#include "session/state.h"

/* Sets the path's first route and its fallback, from its route over UDP. */
void nf_choose_for_path(const struct nf_session *session, struct nf_path *path);

/* The route for an edge that is not tested, from its route over UDP. */
struct nf_route nf_choose_untested(const struct nf_session *session, struct nf_route udp);

/* Takes what the paths of this rank or of an aggregator have chosen, and adds it to the answer. */
void nf_choice_conclude(struct nf_session *session, uint32_t child, const struct nf_paths *paths,
                        struct nf_answer *answer);

/* In the leader, from all the answers. It may raise the first plan's block. */
void nf_choice_agree(struct nf_session *session, const struct nf_answer *ranks,
                     const struct nf_answer *aggregators);

/* What has failed on a path that has not echoed, as in "UDP is blocked". */
const char *nf_choice_blocked(const struct nf_session *session);

#endif
