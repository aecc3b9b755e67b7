/* What holds for the whole process, from MPI_Init() to MPI_Finalize(). */
#ifndef NF_MPI_WORLD_H
#define NF_MPI_WORLD_H

#include "real.h"

#include <stdint.h>

struct nf_world {
    bool active; /* MPI_COMM_WORLD has joined. Otherwise every call goes to MPI */
    int size;
    bool require;          /* these two: if any rank says so. NETFOLD_REQUIRE */
    bool has_mode;         /* NETFOLD_REPRODUCIBLE or NETFOLD_WIRE */
    MPI_Comm quiet;        /* a copy of MPI_COMM_WORLD, on which no message ever comes */
    MPI_Comm self;         /* the adapter's own copy of MPI_COMM_SELF */
    uint32_t faster_sizes; /* MPI_COMM_WORLD's size classes in which netfold's allreduce wins */
};

extern struct nf_world nf_world;

/* Lets MPI move its own messages. */
void nf_world_poke(void);

/* Waits for a request, and keeps poking. */
netfold_status nf_world_wait(netfold_request *request);

/* Prints the message, and returns an MPI error code whose string it is. */
int nf_world_error(const char *message);

/* Calls the communicator's error handler, and returns the code. */
int nf_world_raise(MPI_Comm comm, int code);

#endif
