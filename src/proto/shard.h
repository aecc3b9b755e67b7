/* A rank with several data threads has a shard for each: a struct nf_rank that runs only some of
 * the lanes, with its own sink and lock.
 *
 * The first shard has the queue of operations. It gives each further one a part of a large
 * operation: a private copy, which ends once that shard's lanes have their results. So shards meet
 * only when an operation starts or ends, and take no lock for that.
 *
 * For anything rarer, whoever holds the first shard's lock may lock one further shard at a time. A
 * further shard never locks another. */
#ifndef NF_PROTO_SHARD_H
#define NF_PROTO_SHARD_H

#include "proto/operation.h"

#include <stdatomic.h>

struct nf_rank;
struct nf_shard;

struct nf_shard_driver {
    /* Returns the further shard's core, which is NULL before the first plan. */
    struct nf_rank *(*lock)(struct nf_shard *shard);
    void (*unlock)(struct nf_shard *shard); /* The shard is stepped soon afterwards. */
    /* Has any shard stepped soon. It takes no lock. */
    void (*wake)(struct nf_shard *shard);
};

/* What the other shards know of one. It outlasts the plans. */
struct nf_shard {
    const struct nf_shard_driver *driver; /* NULL if the rank has no other shard. */
    uint32_t index;
    struct nf_shard *first;
    struct nf_shard *next;                /* The first shard's lock guards it. */
    _Atomic(struct nf_operation *) inbox; /* Parts that it has yet to take, the newest first. */
    atomic_bool compresses;               /* The first shard decides that for all. */
};

#endif
