/* Copying, comparing and queueing control messages. */
#ifndef NF_SESSION_MESSAGE_H
#define NF_SESSION_MESSAGE_H

#include "session/messages.h"

/* A message on the stack, such as NF_MESSAGE(GRANT, .grant = {credit}). It borrows its lists. */
#define NF_MESSAGE(kind, ...) (&(struct nf_message){.type = NF_MSG_##kind, __VA_ARGS__})

const char *nf_message_name(const struct nf_message *message);

/* A copy that owns its lists, and shares the blob. Returns NULL without memory. */
struct nf_message *nf_message_copy(const struct nf_message *message);

/* Frees a copy, or a decoded message. NULL is allowed. */
void nf_message_free(struct nf_message *message);

/* NULL equals only NULL. */
bool nf_message_equal(const struct nf_message *a, const struct nf_message *b);

/* Whether its sender repeats it by the clock, and not because something has happened. */
bool nf_message_is_periodic(const struct nf_message *message);

/* The session that the first message on a channel to a rank is for, or NULL if it names none. */
const struct nf_session_id *nf_message_addressee(const struct nf_message *message);

/* The reason to end a channel on which this message came out of turn. */
struct nf_error nf_message_unexpected(const struct nf_message *message);

/* Copies of messages, oldest first. Zero is empty. */
struct nf_message_queue {
    struct nf_message **at;
    uint32_t count;
    uint32_t capacity;
};

/* Returns the queue's copy, or NULL without memory. */
struct nf_message *nf_message_queue_push(struct nf_message_queue *queue,
                                         const struct nf_message *message);

/* Returns the oldest, for nf_message_free(), or NULL. */
struct nf_message *nf_message_queue_pop(struct nf_message_queue *queue);
void nf_message_queue_clear(struct nf_message_queue *queue);

/* The names of a catalog's operators, and a catalog without functions from such names. */
void nf_catalog_to_names(const struct nf_catalog *catalog, struct nf_operator_name *names);
void nf_catalog_from_names(struct nf_catalog *catalog, const struct nf_operator_name *names,
                           uint32_t count);

#endif
