#include "daemon/token.h"
#include "base/variables.h"
#include "cli/cli.h"

#include <stdio.h>

static int run(int argc, char **argv)
{
    const char *path = nf_variable("NETFOLD_KEY_FILE");
    const struct nf_option options[] = {{0}};
    struct nf_error error;
    struct nf_token token;
    struct nf_key key;

    nf_cli_parse(&nf_command_token, options, argc, argv, &(struct nf_arguments){0});
    if (!path)
        return nf_cli_misuse(&nf_command_token,
                             "set NETFOLD_KEY_FILE; a controller without a key asks for no token");
    if (!nf_key_load(&key, path, &error) || !nf_token_make(&key, &token, &error))
        return nf_cli_fail(error.message);
    printf("%s\n", token.text);
    return NF_EXIT_OK;
}

const struct nf_command nf_command_token = {
    .name = "token",
    .summary = "print the password for a controller's page and metrics",
    .usage = "[--help]",
    .about = "Derives it from the key in NETFOLD_KEY_FILE. Give it to a browser as the password of "
             "any user,\n"
             "or to Prometheus as a bearer token. It shows what 'netfold status' shows with that "
             "key, and\n"
             "allows nothing else.",
    .example = "netfold token > netfold.token",
    .run = run,
};
