#include "net_settings.h"

#include "base/units.h"
#include "base/variables.h"

#include <sched.h>

#define ACCEPT_TIMEOUT_DEFAULT (1800 * NF_SECOND) /* Three times PyTorch's limit for NCCL. */
#define VENDOR_AMAZON 0x1d0f
#define VENDOR_GOOGLE 0x1ae0

/* In seconds. Keepalive counts in whole ones, and needs time for more than one probe. */
#define TIMEOUT_DEFAULT 30
#define TIMEOUT_MIN 3
#define TIMEOUT_MAX 86400

unsigned nf_net_cores(void)
{
    cpu_set_t cores;

    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (unsigned)CPU_COUNT(&cores)
                                                           : NF_NET_THREADS_MAX;
}

/* Two clouds cap each flow, and get as many threads and sockets as NCCL gives them. Elsewhere
 * several sockets are of use only with workers. */
static unsigned default_threads(const struct nf_device *device)
{
    if (device->vendor == VENDOR_GOOGLE)
        return 4;
    return device->vendor == VENDOR_AMAZON || nf_net_cores() >= NF_NET_CORES_FOR_WORKERS ? 2 : 0;
}

static bool read_count(const char *name, uint64_t *count, struct nf_error *error)
{
    const char *text = nf_variable(name);

    return !text || nf_parse_count(name, text, 0, UINT32_MAX, count, error);
}

bool nf_net_settings_read(const struct nf_device *device, struct nf_net_settings *settings,
                          struct nf_error *error)
{
    uint64_t threads = default_threads(device);
    uint64_t per_thread = device->vendor == VENDOR_AMAZON ? 8 : 1;
    const char *text = nf_variable("NETFOLD_TIMEOUT");
    nf_time timeout = TIMEOUT_DEFAULT * NF_SECOND;

    if (!read_count("NCCL_SOCKET_NTHREADS", &threads, error) ||
        !read_count("NCCL_NSOCKS_PERTHREAD", &per_thread, error) ||
        (text && !nf_parse_duration("NETFOLD_TIMEOUT", text, &timeout, error)))
        return false;
    /* NCCL too cuts larger numbers down to these limits. */
    threads = per_thread ? nf_min(threads, NF_NET_THREADS_MAX) : 0;
    per_thread = threads ? nf_min(per_thread, NF_NET_STREAMS_MAX / threads) : 0;
    *settings = (struct nf_net_settings){
        .threads = (uint32_t)threads,
        .streams = (uint32_t)(threads * per_thread),
        .timeout = (uint32_t)nf_min(nf_max(timeout / NF_SECOND, TIMEOUT_MIN), TIMEOUT_MAX),
    };
    return true;
}

bool nf_net_accept_timeout_read(nf_time *timeout, struct nf_error *error)
{
    const char *text = nf_variable("NETFOLD_ACCEPT_TIMEOUT");

    *timeout = ACCEPT_TIMEOUT_DEFAULT;
    return !text || nf_parse_duration("NETFOLD_ACCEPT_TIMEOUT", text, timeout, error);
}

bool nf_net_settings_are_valid(const struct nf_net_settings *settings)
{
    return settings->threads <= NF_NET_THREADS_MAX && settings->streams <= NF_NET_STREAMS_MAX &&
           (settings->threads > 0 || settings->streams == 0) && settings->timeout >= TIMEOUT_MIN &&
           settings->timeout <= TIMEOUT_MAX;
}
