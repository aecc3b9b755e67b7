/* The options that both daemons take. */
#ifndef NF_CLI_DAEMON_H
#define NF_CLI_DAEMON_H

#include "cli/cli.h"
#include "daemon/daemon.h"

struct nf_daemon_flags {
    uint16_t port; /* The default port. */
    uint16_t http_port;
    const char *http; /* With NULL or "none", no HTTP is served. */
    const char *listen;
    const char *also_key;
    const char *log_format;
    bool insecure;
};

// clang-format off
#define NF_DAEMON_OPTIONS(flags)                                                                   \
    {"also-key", 0, "FILE", "accept this cluster key too, during a rotation",                      \
     .text = &(flags).also_key},                                                                   \
    {"log-format", 0, "NAME", "logfmt or json (logfmt)", .text = &(flags).log_format},             \
    {"insecure", 0, NULL, "listen beyond loopback without a key", .flag = &(flags).insecure}
// clang-format on

/* Fills in the configuration and starts the log. Exits on failure. */
void nf_daemon_configure(const struct nf_command *command, struct nf_daemon_flags flags,
                         struct nf_daemon_config *config);

/* Reads --advertise, in which the host's own name stands for the address of its default route.
 * Exits on failure. */
struct nf_address nf_daemon_read_advertised(const struct nf_command *command, const char *text);

/* Logs where the daemon listens. Scripts wait for this line, so it must be the last step of
 * starting. */
void nf_daemon_announce(const struct nf_command *command, const struct nf_daemon_config *config);

#endif
