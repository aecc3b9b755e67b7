/* What a process can tell about the torchrun worker that it is, or descends from. */
#ifndef NF_CLIENT_TORCHRUN_H
#define NF_CLIENT_TORCHRUN_H

#include "base/error.h"
#include "session/attempt.h"

/* Which of torchrun's attempts this process belongs to. */
struct nf_attempt nf_attempt_read(void);

/* Fails if that attempt is over. A process that torchrun did not start passes. */
bool nf_attempt_check(struct nf_error *error);

#endif
