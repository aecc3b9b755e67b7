/* The only rank of a job sums vectors through an aggregator, and prints its Gbit/s as JSON: by the
 * clock, and by the processor time of its busiest thread. Usage: thread_rates [mirror]
 *
 * With "mirror", a stand-in takes the aggregator's place once the job has started, and costs almost
 * nothing. The sum of one rank is its own contribution. So the stand-in relabels each contribution
 * as a result, and has the kernel deliver it to the socket that sent it. The rank's threads do all
 * their usual work, system calls included. The job must be clear, since the stand-in has no key. */
#include "base/clock.h"
#include "crypto/crc32c.h"
#include "net/address.h"
#include "proto/wire.h"

#include <dirent.h>
#include <netfold/netfold.h>
#include <netinet/udp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define COUNT (8 * NF_MIB) /* Of float32. */
#define WARM_UPS 3
#define SAMPLES 21
#define THREADS_MAX 64

static atomic_bool mirrors;
static struct nf_address own_host;

static void must(bool ok, const char *why)
{
    if (ok)
        return;
    fprintf(stderr, "%s\n", why);
    exit(1);
}

/* ---- The stand-in ---- */

/* A checksum is linear, so relabelling changes it by what depends only on the packet's size. */
static uint32_t checksum_change(size_t size)
{
    static _Thread_local size_t last_size;
    static _Thread_local uint32_t change;

    if (size != last_size) {
        char zeros[NF_HEADER_SIZE + NF_BLOCK_MAX] = {0};

        change = nf_crc32c(zeros, size);
        zeros[offsetof(struct nf_header, kind)] = NF_CONTRIBUTION ^ NF_RESULT;
        change ^= nf_crc32c(zeros, size);
        last_size = size;
    }
    return change;
}

static void relabel(char *datagram, size_t size)
{
    uint32_t checksum = 0;

    size -= sizeof checksum;
    memcpy(&checksum, datagram + size, sizeof checksum);
    checksum ^= checksum_change(size);
    memcpy(datagram + size, &checksum, sizeof checksum);
    datagram[offsetof(struct nf_header, kind)] = NF_RESULT;
}

static size_t segment_size(struct msghdr *message)
{
    for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
        if (at->cmsg_level == SOL_UDP && at->cmsg_type == UDP_SEGMENT)
            return *(const uint16_t *)(const void *)CMSG_DATA(at);
    }
    return SIZE_MAX;
}

/* Each part of a message holds whole datagrams. */
static void mirror(int fd, struct msghdr *message)
{
    size_t segment = segment_size(message);
    struct nf_address own = own_host;
    union nf_sockaddr name = {0};
    bool is_data = false;

    for (struct iovec *part = message->msg_iov; part < message->msg_iov + message->msg_iovlen;
         part++) {
        for (size_t at = 0, size = 0; at < part->iov_len; at += size) {
            char *datagram = (char *)part->iov_base + at;

            size = nf_min(segment, part->iov_len - at);
            if (datagram[offsetof(struct nf_header, kind)] != NF_CONTRIBUTION)
                continue;
            relabel(datagram, size);
            is_data = true;
        }
    }
    if (!is_data || getsockname(fd, &name.any, &(socklen_t){sizeof name}) != 0)
        return;
    own.port = nf_address_from_sockaddr(&name.any).port;
    nf_address_to_sockaddr(&own, name.any.sa_family, message->msg_name);
}

/* The library's calls come here in place of libc. */
// NOLINTNEXTLINE(*-inconsistent-declaration-parameter-name): glibc's own
__attribute__((visibility("default"))) int sendmmsg(int fd, struct mmsghdr *messages,
                                                    unsigned count, int flags)
{
    for (unsigned i = 0; mirrors && i < count; i++)
        mirror(fd, &messages[i].msg_hdr);
    return (int)syscall(SYS_sendmmsg, fd, messages, count, flags);
}

static void start_mirror(const netfold_comm *comm)
{
    struct nf_endpoint endpoint;
    struct nf_error error;

    must(nf_endpoint_parse("", netfold_comm_address(comm), 1, &endpoint, &error), error.message);
    own_host = endpoint.addresses[0];
    mirrors = true;
}

/* ---- The rank ---- */

/* Each thread's processor time so far, in the order of their numbers. */
static void read_thread_times(nf_time times[THREADS_MAX])
{
    DIR *tasks = opendir("/proc/self/task");
    unsigned count = 0;

    must(tasks, "The threads cannot be listed");
    for (const struct dirent *task; (task = readdir(tasks)) && count < THREADS_MAX;) {
        char path[sizeof task->d_name + 32];
        char line[64] = "";

        snprintf(path, sizeof path, "/proc/self/task/%s/schedstat", task->d_name);
        FILE *file = fopen(path, "re");
        if (file && fgets(line, sizeof line, file))
            times[count++] = strtoull(line, NULL, 10);
        if (file)
            fclose(file);
    }
    closedir(tasks);
}

static nf_time busiest_since(const nf_time before[THREADS_MAX])
{
    nf_time after[THREADS_MAX] = {0};
    nf_time most = 0;

    read_thread_times(after);
    for (unsigned i = 0; i < THREADS_MAX; i++)
        most = nf_max(most, after[i] - before[i]);
    return most;
}

static nf_time time_sum(netfold_comm *comm, const float *input, float *output)
{
    nf_time start = nf_now();

    must(netfold_allreduce(comm, input, output, COUNT, NETFOLD_FLOAT32, NETFOLD_SUM) == NETFOLD_OK,
         netfold_last_error());
    return nf_now() - start;
}

static uint64_t counter(netfold_comm *comm, const char *name)
{
    uint64_t value = 0;

    must(netfold_comm_counter(comm, name, &value) == NETFOLD_OK, netfold_last_error());
    return value;
}

int main(int argc, char **argv)
{
    static float input[COUNT];
    static float output[COUNT];
    nf_time before[THREADS_MAX] = {0};
    nf_time times[SAMPLES];
    netfold_comm *comm = NULL;

    must(netfold_comm_create(&comm) == NETFOLD_OK, netfold_last_error());
    if (argc > 1 && strcmp(argv[1], "mirror") == 0)
        start_mirror(comm);
    for (size_t i = 0; i < COUNT; i++)
        input[i] = (float)i;
    for (unsigned i = 0; i < WARM_UPS; i++)
        time_sum(comm, input, output);
    memset(output, 0, sizeof output);
    read_thread_times(before);
    for (unsigned i = 0; i < SAMPLES; i++)
        times[i] = time_sum(comm, input, output);
    nf_time busiest = busiest_since(before);
    for (size_t i = 0; i < COUNT; i++)
        must(output[i] == input[i], "The sum is wrong");
    must(counter(comm, "offloaded_bytes") == (WARM_UPS + SAMPLES) * sizeof input,
         "Some data has not gone to the aggregator");
    qsort(times, SAMPLES, sizeof *times, nf_compare_numbers);
    nf_time median = times[SAMPLES / 2];
    printf("{\"clock\": %.2f, \"busiest_thread\": %.2f}\n", 8.0 * sizeof input / (double)median,
           8.0 * SAMPLES * sizeof input / (double)busiest);
    netfold_comm_destroy(comm);
    return 0;
}
