/* What the tools in this folder share. They are ordinary programs of the public API. */
#ifndef NF_TOOLS_APPS_TOOL_H
#define NF_TOOLS_APPS_TOOL_H

#include "util/arena.h"
#include "util/meter.h"

#define NF_RANK_MARK "{rank}"

/* A function that takes a tool and returns false has left the cause in `error`. */
struct nf_tool {
    netfold_comm *comm; /* This is NULL in a tool that needs no other rank. */
    int rank;
    int size;
    nf_time joined_at;
    struct nf_arena arena;
    struct nf_error error;
};

#define nf_tool_fail(tool, ...) nf_fail(&(tool)->error, NETFOLD_ERR_INVALID, __VA_ARGS__)

/* Fails with an error that every rank finds at the same point. */
#define nf_tool_fail_together(tool, ...) nf_fail(&(tool)->error, NETFOLD_ERR_ABORTED, __VA_ARGS__)

/* Joins the job that the environment describes, or makes one of this process `alone`. */
bool nf_tool_join(struct nf_tool *tool, bool alone);

/* Joins the job that the environment describes, with options in place of some variables. */
bool nf_tool_join_from(struct nf_tool *tool, const netfold_options *options);

/* Tells the other ranks if this one has failed, and leaves. Returns whether the error is this
 * rank's to print: one that they all share is rank 0's. */
bool nf_tool_leave(struct nf_tool *tool);

/* Returns whether a call's status is a success, and otherwise sets the error, unless one is set
 * already. */
bool nf_tool_check(struct nf_tool *tool, netfold_status status);

/* What a task's source or sink returns. On failure, the other ranks learn the error. */
int nf_tool_callback(const struct nf_tool *tool, bool ok);

/* Fails unless every rank has the same description, such as "float32 of shape (3, 4)". */
bool nf_tool_agree(struct nf_tool *tool, const char *subject, const char *description);

/* Returns the path, with this rank's number in place of each NF_RANK_MARK. */
const char *nf_tool_path(struct nf_tool *tool, const char *pattern);

/* Returns a meter that only rank 0 shows. */
struct nf_meter nf_tool_meter(const struct nf_tool *tool, const char *what);

#endif
