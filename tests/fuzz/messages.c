/* Control messages, to the daemons and to ranks. */
#include "hub.h"

#include "agg/aggregator.h"
#include "channel/stream.h"
#include "client/card.h"
#include "controller/controller.h"

#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* A message can name any address to send to, so the fuzzer gets a network with loopback alone. */
static void cut_off(void)
{
    static bool done;

    if (done)
        return;
    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
        perror("this system gives no network namespace");
        exit(CANNOT_RUN);
    }
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP});
    close(fd);
    done = true;
}

/* The input stands for what TLS has decrypted. The stream has no socket, so it ends after that. */
static void read_stream(struct input input)
{
    static SSL_CTX *context;
    struct nf_stream stream;
    struct nf_error error = {0};
    json_t *message = NULL;

    context = context ? context : nf_tls_context(&error);
    nf_stream_open(&stream, -1, context, &(struct nf_keyring){0}, true);
    stream.plain_in = (struct nf_bytes){malloc(nf_max(input.size, 1)), input.size, input.size};
    memcpy(stream.plain_in.data, input.bytes, input.size);
    while (passed(nf_stream_get(&stream, &message, &error), &error)) {
        nf_stream_put(&stream, message);
        json_decref(message);
    }
    nf_stream_close(&stream);
}

/* ---- Daemons ---- */

static void converse(struct input input)
{
    while (input.size > 0) {
        say_line(&input);
        nf_daemon_turn(NF_CONTAINER(hub_reception(), struct nf_daemon, reception));
    }
}

static void talk_to_aggregator(struct input input)
{
    struct nf_agg_config config = NF_AGG_CONFIG_DEFAULT;
    struct nf_error error;

    cut_off();
    config.job_memory = NF_MIB;
    config.memory = 2 * NF_MIB;
    struct nf_agg *agg = nf_agg_create(&config, &error);
    converse(input);
    nf_agg_destroy(agg);
}

static void talk_to_controller(struct input input)
{
    struct nf_error error;
    struct nf_controller *controller =
        nf_controller_create(&(struct nf_controller_config){0}, &error);

    converse(input);
    nf_controller_destroy(controller);
}

/* ---- Ranks ---- */

/* The other rank has the same ports, so that each hello is echoed. */
static int meet_twin(void *context, const void *mine, void *all, size_t size)
{
    struct nf_card *cards = all;

    (void)context;
    memcpy(&cards[0], mine, size);
    memcpy(&cards[1], mine, size);
    struct nf_card *twin = &cards[!cards->rank];
    twin->rank = !twin->rank;
    twin->machine[0]++;
    return 0;
}

/* The first byte says whether it has a controller. */
static void talk_to_rank(int rank, struct input input)
{
    bool directed = take_byte(&input) % 2;
    netfold_comm *comm = NULL;

    cut_off();
    setenv("NETFOLD_CONTROLLER", directed ? "127.0.0.1" : "", true);
    setenv("NETFOLD_AGG", directed ? "" : "127.0.0.1", true);
    setenv("NETFOLD_IFACE", "lo", true);
    setenv("NETFOLD_SHM", "off", true);
    setenv("NETFOLD_TIMEOUT", "0.02", true);
    play(input);
    netfold_comm_create_with(rank, 2, meet_twin, NULL, &comm);
    while (is_playing())
        sched_yield();
    netfold_comm_destroy(comm);
}

static void talk_to_leader(struct input input)
{
    talk_to_rank(0, input);
}

static void talk_to_follower(struct input input)
{
    talk_to_rank(1, input);
}

const struct target message_targets[] = {{"stream", read_stream},
                                         {"aggregator", talk_to_aggregator},
                                         {"controller", talk_to_controller},
                                         {"leader", talk_to_leader},
                                         {"follower", talk_to_follower},
                                         {0}};
