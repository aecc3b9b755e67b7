/* A job whose ranks are registering with a rendezvous server. rendezvous_server.c keeps them, and
 * gathering.c explains why one does not complete. */
#ifndef NF_SESSION_GATHERING_H
#define NF_SESSION_GATHERING_H

#include "session/attempt.h"
#include "session/rendezvous_server.h"

#define NF_TENANT_TEXT_SIZE 64

struct nf_registration_entry {
    bool taken;
    struct nf_channel *channel; /* NULL if it has broken. The rank may then register again. */
    struct nf_address address;
};

/* Jobs are told apart by tenant, name and size. A gathering is gone as soon as its ranks have their
 * answers, so the name is free for the next job while this one runs. */
struct nf_gathering {
    struct nf_rendezvous_server *server;
    struct nf_gathering *next;
    char tenant[NF_TENANT_TEXT_SIZE];
    struct nf_job_name name;
    uint32_t size;
    uint32_t arrived;
    bool offered; /* Rank 0 has been sent the table. */
    nf_time opened_at;
    nf_time deadline;
    nf_time check_at; /* When to offer the table, or to look for the missing ranks. */
    nf_time hold;     /* The longest that any of its ranks asked for. */

    struct nf_error loss; /* What the ranks are told if a broken channel is not replaced. */
    uint32_t broken;      /* The entries that have such a channel. */
    nf_time broken_until;

    struct nf_error hint;    /* Where the missing ranks may be, once that has been seen. */
    struct nf_error failure; /* Once it is set, each further rank is told this. */
    nf_time failed_at;

    struct nf_blob *table;
    struct nf_arrival *arrivals; /* One for each rank, like the entries. */
    struct nf_registration_entry entries[];
};

static inline bool nf_gathering_has_failed(const struct nf_gathering *gathering)
{
    return gathering->failure.status != NETFOLD_OK;
}

/* If this gathering and others together hold every rank of one job, ends their wait now. */
void nf_gathering_detect_division(struct nf_gathering *gathering, nf_time now);

/* The error for one whose wait has run out. */
struct nf_error nf_gathering_explain(struct nf_gathering *gathering, nf_time now);

#endif
