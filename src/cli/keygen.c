#include "cli/cli.h"
#include "net/key.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static bool write_key(const char *path, struct nf_error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "cannot create %s: %s", path, strerror(errno));
    bool ok = nf_key_generate(fd, error);
    close(fd);
    if (!ok)
        unlink(path);
    return ok;
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1};
    struct nf_error error;

    nf_cli_parse(&nf_command_keygen, &(struct nf_option){0}, argc, argv, &arguments);
    return write_key(arguments.operands[0], &error) ? NF_EXIT_OK : nf_cli_fail(error.message);
}

const struct nf_command nf_command_keygen = {
    .name = "keygen",
    .summary = "write a cluster key",
    .usage = "FILE",
    .about = "Writes a new cluster key that only you can read. It never replaces a file.\n"
             "Copy the key to each host, and name it in NETFOLD_KEY_FILE.",
    .example = "netfold keygen cluster.key",
    .run = run,
};
