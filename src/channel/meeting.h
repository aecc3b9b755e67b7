/* The meeting point: it collects a card from each rank of a job, gives every rank all the cards,
 * and forgets the job. An aggregator runs one, and so does rank 0 of a job that has none. */
#ifndef NF_CHANNEL_MEETING_H
#define NF_CHANNEL_MEETING_H

#include "channel/attempt.h"
#include "channel/hub.h"

#define NF_TENANTS_MEET "a tenant's ranks meet at NETFOLD_CONTROLLER, or at MASTER_ADDR"
#define NF_CARD_SIZE 128
#define NF_JOB_NAME_MAX 1024
#define NF_JOB_LABEL_MAX 128 /* of the name that people see */
#define NF_JOB_PLACE_MAX 192

/* What tells a job from others of its tenant and size. All of it is printable ASCII. */
struct nf_job_name {
    char ids[NF_JOB_NAME_MAX + 1]; /* Words such as "SLURM_JOB_ID=7". Its ranks have the same. */
    /* The rank's host if MASTER_ADDR is a loopback address there, or else empty. Ranks that give
     * one must give the same. Others may know that host by the same name and another address. */
    char host[NF_JOB_PLACE_MAX + 1];
    /* Where rank 0 is said to be, and the user's name for the job, or empty. Ranks that agree on
     * this and not on their ids are probably one job, and are told so soon. */
    char master[NF_JOB_PLACE_MAX + 1];
    /* If another job may have this name: how long to wait for a duplicate once all ranks are here.
     */
    nf_time hold;
};

/* What a rank sends. */
struct nf_meeting_request {
    struct nf_job_name name;
    struct nf_attempt attempt;
    uint32_t rank;
    uint32_t size;
    nf_time patience;        /* How long it waits for the others. */
    nf_time age;             /* How long its process has run. */
    struct nf_error refusal; /* If set, the rank cannot join, and the job fails with this. */
    uint8_t card[NF_CARD_SIZE];
};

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

/* Tells the ranks that still wait that this meeting point has served another job. */
void nf_meeting_turn_away(struct nf_meeting *meeting);

json_t *nf_meeting_encode(const struct nf_meeting_request *request);

/* Follows a request, to free the seat without failing the job. */
json_t *nf_meeting_withdrawal(void);

/* Takes over a channel whose first message is such a request. */
void nf_meeting_admit(struct nf_meeting *meeting, struct nf_channel *channel,
                      const json_t *message);

/* Notes why a channel ended before its first message. */
void nf_meeting_note_refusal(struct nf_meeting *meeting, const struct nf_channel *channel,
                             const struct nf_error *why);

/* Whether ranks that have yet to come are to be told that their job has failed. */
bool nf_meeting_owes_errors(const struct nf_meeting *meeting);

/* Ends the waits that have run out. Returns the next deadline, by nf_now(). */
nf_time nf_meeting_tick(struct nf_meeting *meeting);

#endif
