/* What the commands that run the tools of src/tools/apps share. */
#ifndef NF_CLI_TOOL_H
#define NF_CLI_TOOL_H

#include "cli/cli.h"
#include "tools/apps/tool.h"

/* Without a launcher the process works alone, unless one of the paths asks for its rank. */
bool nf_cli_join(struct nf_tool *tool, char *const *paths);

/* Every rank calls it last, so that none succeeds unless all do. Returns the exit status. */
int nf_cli_leave(struct nf_tool *tool, bool ok);

/* Adds the job's size, the time since it formed and this rank's traffic to a report, and returns
 * that. */
json_t *nf_cli_add_traffic(json_t *report, const struct nf_tool *tool);

#endif
