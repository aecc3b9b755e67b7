/* The meeting point: it collects a card from each rank of a job, gives every rank all the cards,
 * and forgets the job. An aggregator runs one, and so does rank 0 of a job that has none. */
#ifndef NF_NET_MEETING_H
#define NF_NET_MEETING_H

#include "net/hub.h"

#define NF_TENANTS_MEET "a tenant's ranks meet at NETFOLD_CONTROLLER, or at MASTER_ADDR"
#define NF_CARD_SIZE 128
#define NF_JOB_NAME_MAX 1024
#define NF_JOB_LABEL_MAX 128 /* of the name that people see */

struct nf_room;

/* Zero is empty. */
struct nf_meeting {
    struct nf_room *rooms;
    /* The last peer that failed the handshake. It may be the rank that a room is missing. */
    struct nf_error refusal;
    nf_time refused_at;
};

/* Frees the rooms, and closes their channels. */
void nf_meeting_clear(struct nf_meeting *meeting);

/* What a rank sends. It waits `patience` for the others, and its process has run for `age`. */
json_t *nf_meeting_request(const char *job, uint32_t rank, uint32_t size, const void *card,
                           nf_time patience, nf_time age);

/* Takes over a channel whose first message is such a request. */
void nf_meeting_admit(struct nf_meeting *meeting, struct nf_channel *channel,
                      const json_t *request);

/* Notes why a channel ended before its first message. */
void nf_meeting_note_refusal(struct nf_meeting *meeting, const struct nf_channel *channel,
                             const struct nf_error *why);

/* Whether ranks that have yet to come are to be told that their job has failed. */
bool nf_meeting_owes_errors(const struct nf_meeting *meeting);

/* Ends the waits that have run out. Returns the next deadline, by nf_now(). */
nf_time nf_meeting_tick(struct nf_meeting *meeting);

#endif
