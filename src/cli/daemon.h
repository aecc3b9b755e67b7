/* The options that both daemons take. */
#ifndef NF_CLI_DAEMON_H
#define NF_CLI_DAEMON_H

#include "cli/cli.h"
#include "daemon/daemon.h"

struct nf_daemon_flags {
    uint16_t port; /* by default */
    uint16_t http_port;
    const char *http; /* NULL or "none" serves nothing */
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

/* Exits on failure. Starts the log. */
void nf_daemon_configure(const struct nf_command *command, struct nf_daemon_flags flags,
                         struct nf_daemon_config *config);

/* Exits on failure. */
struct nf_address nf_daemon_read_address(const struct nf_command *command, const char *flag,
                                         const char *text, uint16_t port);

/* Logs where it listens. Scripts wait for this line, so it is the last of a start. */
void nf_daemon_announce(const struct nf_command *command, const struct nf_daemon_config *config);

#endif
