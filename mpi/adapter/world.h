/* What holds for the whole process, from MPI_Init() to MPI_Finalize(). */
#ifndef NF_MPI_WORLD_H
#define NF_MPI_WORLD_H

#include "real.h"

#include <stdint.h>

struct nf_world {
    bool active; /* MPI_COMM_WORLD has joined. Otherwise every call goes to MPI. */
    bool stats;  /* This rank is to print the statistics. */
    int size;
    int *hosts; /* Each rank's host, as netfold numbers them. */

    /* Each of these is true if it is so on any rank. */
    bool require;     /* NETFOLD_REQUIRE is on. */
    bool keeps_order; /* NETFOLD_REPRODUCIBLE is not "off". */
    bool pins_bits;   /* It is "ordered" or "invariant", which only netfold can provide. */
    bool has_mode;    /* `pins_bits` is true, or NETFOLD_WIRE is set. */
    bool has_plugins; /* NETFOLD_PLUGINS is set. */
    bool has_plan;    /* NETFOLD_PLAN is set, whose trees have an order of their own. */
    bool gpus;        /* A GPU's driver is loaded. */
    bool threads;     /* The thread level is MPI_THREAD_MULTIPLE. */

    /* The adapter's own copies of MPI_COMM_WORLD and MPI_COMM_SELF, which return their errors. */
    MPI_Comm all;
    MPI_Comm self;

    /* Bit i is set if recursive halving beats recursive doubling on MPI_COMM_WORLD at 2^i bytes. It
     * stands for the sizes down to half of that. */
    uint64_t halving_sizes;
    uint32_t faster_sizes; /* The size classes in which netfold wins on MPI_COMM_WORLD. */
};

extern struct nf_world nf_world;

/* No message on nf_world.all has this tag. Every MPI allows the tags up to it. */
#define NF_UNUSED_TAG 32767

/* Runs MPI's progress engine, so that it moves its own messages. */
void nf_world_progress(void);

/* Waits for a request, and keeps running MPI's progress engine meanwhile. */
netfold_status nf_world_wait(netfold_request *request);

/* Prints the message, and returns an MPI error code whose string it is. */
int nf_world_error(const char *message);

/* Calls the communicator's error handler, unless the code is MPI_SUCCESS. Returns the code. */
int nf_world_raise(MPI_Comm comm, int code);

#endif
