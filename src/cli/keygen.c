#include "base/variables.h"
#include "channel/key.h"
#include "cli/cli.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static bool make_key(const char *tenant, struct nf_key *key, struct nf_error *error)
{
    struct nf_key cluster;

    if (!tenant)
        return nf_key_generate(key, error);
    return nf_key_load(&cluster, nf_variable("NETFOLD_KEY_FILE"), error) &&
           nf_key_issue(&cluster, tenant, key, error);
}

static bool write_key(const struct nf_key *key, const char *path, struct nf_error *error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return nf_fail(error, NETFOLD_ERR_INVALID, "cannot create %s: %s", path, strerror(errno));
    bool ok = nf_key_write(key, fd, error);
    close(fd);
    if (!ok)
        unlink(path);
    return ok;
}

static int run(int argc, char **argv)
{
    struct nf_arguments arguments = {.wanted = 1};
    const char *tenant = NULL;
    struct nf_error error;
    struct nf_key key;
    const struct nf_option options[] = {
        {"tenant", 0, "NAME", "derive this tenant's key from the cluster key in NETFOLD_KEY_FILE",
         .text = &tenant},
        {0},
    };

    nf_cli_parse(&nf_command_keygen, options, argc, argv, &arguments);
    if (tenant && !nf_tenant_check(tenant, &error))
        return nf_cli_misuse(&nf_command_keygen, error.message);
    if (tenant && !nf_variable("NETFOLD_KEY_FILE"))
        return nf_cli_misuse(&nf_command_keygen,
                             "--tenant needs the cluster key in NETFOLD_KEY_FILE");
    if (!make_key(tenant, &key, &error) || !write_key(&key, arguments.operands[0], &error))
        return nf_cli_fail(error.message);
    if (tenant)
        printf("%s\n", key.name);
    return NF_EXIT_OK;
}

const struct nf_command nf_command_keygen = {
    .name = "keygen",
    .summary = "write a cluster key, or a tenant's",
    .usage = "[--tenant NAME] FILE",
    .about = "Writes a new key that only you can read. It never replaces a file.\n"
             "Copy the key to each host, and name it in NETFOLD_KEY_FILE.\n\n"
             "A tenant's key starts and shows only that tenant's jobs, through a controller. Its "
             "name is\n"
             "printed: the controller's --tenants file revokes it by that.",
    .example = "netfold keygen cluster.key",
    .run = run,
};
