/* What each rank tells the others when they meet, and the table of it that a job's ranks share. */
#ifndef NF_SESSION_PEERS_H
#define NF_SESSION_PEERS_H

#include "reduce/modes.h"
#include "session/io.h"

#define NF_LEADER 0
#define NF_NO_RANK UINT32_MAX
#define NF_TREE_FAN_OUT 16
#define NF_NO_NODE UINT16_MAX
#define NF_PEER_DOORBELL_SIZE 6

enum nf_peer_controller {
    NF_PEER_UNCONTROLLED,
    NF_PEER_BY_HOSTNAME,
    NF_PEER_BY_NODE, /* NETFOLD_NODE names it. */
};

/* A rank's address is the one from which it reaches one of these. */
enum nf_hint {
    NF_HINT_DAEMON,
    NF_HINT_MASTER,
    NF_HINTS,
};

/* This rank's way to each. One that it lacks has port 0. */
struct nf_route_hints {
    struct nf_address of[NF_HINTS];
    enum nf_hint used;
};

/* The size and the first two fields stay the same in every protocol version. */
struct nf_peer_info {
    char magic[4];
    uint32_t version;
    uint32_t rank;
    uint32_t size;
    uint8_t status;   /* A rank that could not start still comes, so that nobody waits for it. */
    uint8_t hint;     /* The enum nf_hint by whose route it chose `ip`, or else NF_HINTS. */
    uint8_t flows;    /* NETFOLD_LANES */
    uint8_t is_clear; /* NETFOLD_ENCRYPT is off. */
    union {
        char failure[108];
        struct {
            /* The fingerprint of its control port's key pair, whose public key travels only in TLS.
             */
            uint8_t secret[NF_PEER_SECRET_SIZE];
            uint8_t key_check[4]; /* Shows that two ranks hold one key, and not what it is. */
            uint8_t ip[16];
            uint32_t number; /* This and `generation` are its struct nf_session_id. */
            uint16_t generation;
            uint16_t control_port;
            uint32_t buffer;     /* The bytes that each UDP socket holds. */
            uint32_t timeout_ms; /* NETFOLD_TIMEOUT */
            uint16_t ports[NF_FLOWS_MAX];
            uint8_t machine[8]; /* The same in ranks that can share memory. */
            uint8_t doorbell[NF_PEER_DOORBELL_SIZE];
            uint8_t controller; /* An enum nf_peer_controller. */
            struct nf_modes modes;
            uint16_t node; /* Its worker in NETFOLD_PLAN, or NF_NO_NODE. */
            union {
                uint32_t shares; /* A hash of that plan, or else 1 if the split is measured. */
                uint32_t name;   /* Under a controller, a hash of its node's or host's name. */
            };
        };
    };
};

_Static_assert(sizeof(struct nf_peer_info) == NF_PEER_INFO_SIZE, "peer info has a fixed size");

/* It does not change once it is made. */
struct nf_peer_table {
    struct nf_blob *table;
    const struct nf_peer_info *of; /* Each rank's, in the table. */
    uint32_t size;
    uint32_t *machines; /* Each rank's, numbered in the order of their first ranks. */
    uint32_t machine_count;
    nf_time timeout; /* The shortest, so that every rank's heartbeat is quick enough for all. */
    uint32_t buffer; /* The smallest. */
};

/* A rank's parent in the control tree. */
static inline uint32_t nf_tree_parent(uint32_t rank)
{
    return (rank - 1) / NF_TREE_FAN_OUT;
}

/* Peer info with only the magic and the version. */
struct nf_peer_info nf_peer_blank(void);
void nf_peer_set_failure(struct nf_peer_info *info, const struct nf_error *error);

/* A handle is peer info without the rank and the size, which are not known when it is made. */
void nf_peer_to_handle(const struct nf_peer_info *info, void *handle);
struct nf_peer_info nf_peer_from_handle(const void *handle, uint32_t rank, uint32_t size);

static inline struct nf_session_id nf_peer_id(const struct nf_peer_info *info)
{
    return (struct nf_session_id){info->number, info->generation};
}

/* A peer with a loopback address lives on the host of its hint. `hints` may be NULL. */
struct nf_address nf_peer_address(const struct nf_peer_info *info, uint16_t port,
                                  const struct nf_route_hints *hints);

/* Whether the peer info in that place fits this rank's own. */
bool nf_peer_check(const struct nf_peer_info *info, uint32_t place, const struct nf_peer_info *own,
                   struct nf_error *error);

/* Checks every entry of the table, and shares it. Free the peers even if this fails. */
bool nf_peer_table_init(struct nf_peer_table *peers, struct nf_blob *table,
                        const struct nf_peer_info *own, struct nf_error *error);
void nf_peer_table_free(struct nf_peer_table *peers);

#endif
