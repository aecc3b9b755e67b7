/* Tells GPU memory from the host's, without any vendor's library. */
#ifndef NF_MPI_DEVICE_H
#define NF_MPI_DEVICE_H

#include "group.h"

/* An MPI that takes GPU pointers has loaded the driver by the end of MPI_Init(). */
bool nf_device_driver_loaded(void);

/* Whether this rank passes memory that its processor cannot read. */
bool nf_device_memory_in(const struct nf_call *call, const struct nf_group *group);

#endif
