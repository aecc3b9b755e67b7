#include "tools/apps/tool.h"

#include "base/clock.h"

#include <stdio.h>
#include <string.h>

#define DESCRIPTION_SIZE 2048

static int keep_own(void *context, const void *mine, void *all, size_t size)
{
    (void)context;
    memcpy(all, mine, size);
    return 0;
}

static bool finish_joining(struct nf_tool *tool, netfold_status status)
{
    tool->rank = netfold_comm_rank(tool->comm);
    tool->size = netfold_comm_size(tool->comm);
    tool->joined_at = nf_now();
    return nf_tool_check(tool, status);
}

bool nf_tool_join(struct nf_tool *tool, bool alone)
{
    return finish_joining(tool, alone ? netfold_comm_create_with(0, 1, keep_own, NULL, &tool->comm)
                                      : netfold_comm_create(&tool->comm));
}

bool nf_tool_join_from(struct nf_tool *tool, const netfold_options *options)
{
    return finish_joining(tool, netfold_comm_create_from(options, 0, 0, NULL, NULL, &tool->comm));
}

bool nf_tool_leave(struct nf_tool *tool)
{
    bool own = tool->error.status != NETFOLD_OK && tool->error.status != NETFOLD_ERR_ABORTED;

    if (own && tool->comm)
        netfold_comm_abort(tool->comm, tool->error.message);
    netfold_comm_destroy(tool->comm);
    nf_arena_free(&tool->arena);
    return own || (tool->error.status != NETFOLD_OK && tool->rank <= 0);
}

bool nf_tool_check(struct nf_tool *tool, netfold_status status)
{
    if (status != NETFOLD_OK && tool->error.status == NETFOLD_OK)
        nf_error_set(&tool->error, status, "%s", netfold_last_error());
    return status == NETFOLD_OK;
}

int nf_tool_callback(const struct nf_tool *tool, bool ok)
{
    if (!ok)
        netfold_comm_abort(tool->comm, tool->error.message);
    return !ok;
}

bool nf_tool_agree(struct nf_tool *tool, const char *subject, const char *description)
{
    char first[DESCRIPTION_SIZE] = "";
    char odd[DESCRIPTION_SIZE] = "";

    snprintf(first, sizeof first, "%s", description);
    if (!nf_tool_check(tool, netfold_broadcast(tool->comm, first, sizeof first, 0)))
        return false;
    int32_t rank = strncmp(first, description, sizeof first - 1) == 0 ? tool->size : tool->rank;
    if (!nf_tool_check(tool,
                       netfold_allreduce(tool->comm, &rank, &rank, 1, NETFOLD_INT32, NETFOLD_MIN)))
        return false;
    if (rank == tool->size)
        return true;
    snprintf(odd, sizeof odd, "%s is %s", subject, description);
    return nf_tool_check(tool, netfold_broadcast(tool->comm, odd, sizeof odd, rank)) &&
           nf_tool_fail_together(tool, "on rank %d, %s, but rank 0 has %s", rank, odd, first);
}

const char *nf_tool_path(struct nf_tool *tool, const char *pattern)
{
    const char *mark = NULL;

    while ((mark = strstr(pattern, NF_RANK_MARK)))
        pattern = nf_arena_print(&tool->arena, "%.*s%d%s", (int)(mark - pattern), pattern,
                                 tool->rank, mark + strlen(NF_RANK_MARK));
    return pattern;
}

struct nf_meter nf_tool_meter(const struct nf_tool *tool, const char *what)
{
    return (struct nf_meter){tool->rank == 0 ? what : NULL, nf_now()};
}
