/* The daemons, through real connections to their control ports.
 *
 * Each step of an input starts with a byte that picks a peer. If its top bit is clear, that peer
 * sends the rest of the line as it is. Otherwise it sends a message that is generated from the
 * following bytes. The byte DATAGRAM sends the daemon's UDP port a packet that is properly sealed.
 */
#include "fuzz.h"

#include "agg/aggregator.h"
#include "controller/state.h"
#include "support/control.h"

#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CHANNELS 4
#define HANDSHAKE_TURNS 4
#define DATAGRAM INT8_MAX

enum role {
    OPERATOR,
    TENANT,
    CONTROLLER, /* Only an aggregator has this peer. */
    ROLES
};

struct conversation {
    struct nf_daemon *daemon;
    struct nf_connection peers[ROLES];
    size_t count;
    struct nf_address address; /* The daemon's. */
    struct nf_sink network;
    int udp;
    struct nf_sealer sealers[2]; /* For clear jobs, and for those whose `open` names no key. */
};

static struct nf_keyring rings[ROLES];
static SSL_CTX *context;

/* A message can name any address to send to, so the fuzzer gets a network with loopback alone. */
static void isolate_network(void)
{
    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) {
        perror("this system gives no network namespace");
        exit(CANNOT_RUN);
    }
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP});
    close(fd);
}

static struct nf_daemon_config prepare(void)
{
    struct nf_daemon_config config = {0};
    struct nf_error error;

    if (!context) {
        isolate_network();
        context = nf_tls_context(&error);
        rings[OPERATOR].keys[0] = rings[CONTROLLER].keys[0] = (struct nf_key){"cluster"};
        rings[OPERATOR].tenants = true;
        nf_keyring_find(&rings[OPERATOR], "cluster/team/0", rings[TENANT].keys);
    }
    nf_address_parse("127.0.0.1", &config.listen);
    config.ring = rings[OPERATOR];
    return config;
}

/* Closing resets the connection, so that TIME_WAIT does not use up the ports. */
static void add_peer(struct conversation *conversation, int fd)
{
    size_t role = conversation->count++;

    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    if (!nf_connection_init(&conversation->peers[role], fd, context, &rings[role],
                            role == CONTROLLER))
        abort();
}

static void connect_peers(struct conversation *conversation, struct nf_address address)
{
    struct nf_error error;

    conversation->address = address;
    while (conversation->count < CONTROLLER)
        add_peer(conversation,
                 nf_socket_open(NF_TCP_CONNECT, &address, (struct nf_ports){0}, &error));
}

static void transmit(struct nf_sink *sink, const struct nf_send *send)
{
    struct conversation *conversation = NF_CONTAINER(sink, struct conversation, network);
    struct iovec parts[] = {{(void *)send->header, NF_HEADER_SIZE},
                            {(void *)send->payload, send->length}};
    union nf_sockaddr name;
    socklen_t size = nf_address_to_sockaddr(&conversation->address, AF_INET, &name);

    sendmsg(conversation->udp, &(struct msghdr){&name, size, parts, NF_LENGTH(parts)}, 0);
}

static void open_sealers(struct conversation *conversation)
{
    static const uint8_t key[NF_JOB_KEY_SIZE];
    struct nf_error error;

    conversation->network.send = transmit;
    conversation->udp = socket(AF_INET, SOCK_DGRAM, 0);
    for (size_t keyed = 0; keyed < NF_LENGTH(conversation->sealers); keyed++) {
        nf_sealer_init(&conversation->sealers[keyed], &conversation->network);
        if (!nf_sealer_open(&conversation->sealers[keyed], keyed ? key : NULL, 0, &error))
            abort();
    }
}

/* The input has a byte for the sealer and the recipient, one for the length, and then the packet.
 */
static void send_datagram(struct conversation *conversation, struct input *input)
{
    uint8_t choice = take_byte(input);
    uint8_t length = take_byte(input);
    struct nf_sink *sink = &conversation->sealers[choice % 2].sink;
    struct nf_route route = {.participant = choice / 2U};
    struct nf_header header;
    uint8_t payload[UINT8_MAX];

    take(input, &header, sizeof header);
    take(input, payload, length);
    header.version = NF_PROTOCOL_VERSION;
    header.lane %= NF_LANES_MAX;
    sink->send(sink, &(struct nf_send){&route, &header, payload, length});
}

/* Whatever a daemon is told, it must send only well-formed messages. */
static void turn(struct conversation *conversation)
{
    for (size_t i = 0; i < conversation->count; i++) {
        struct nf_frame frame;
        struct nf_error error;

        while (nf_connection_get(&conversation->peers[i], &frame, &error) && frame.channel != 0) {
            if (frame.error.status != NETFOLD_OK)
                abort();
            nf_message_free(frame.message);
        }
        nf_connection_flush(&conversation->peers[i]);
    }
    nf_daemon_turn(conversation->daemon);
}

static void say(struct conversation *conversation, struct input *input)
{
    uint8_t choice = take_byte(input);
    struct nf_connection *peer = &conversation->peers[choice % 4 % conversation->count];

    if (choice == DATAGRAM) {
        send_datagram(conversation, input);
    } else if (choice <= INT8_MAX) {
        struct input line = take_line(input);

        append_bytes(&peer->plain_out, line.bytes, line.size);
    } else {
        struct nf_message *message = generate_message(input);

        nf_connection_put(peer, 1 + choice / 4 % CHANNELS, message);
        nf_message_free(message);
    }
}

static void converse(struct conversation *conversation, struct input input)
{
    for (int i = 0; i < HANDSHAKE_TURNS; i++)
        turn(conversation);
    for (size_t i = 0; i < conversation->count; i++) {
        if (!conversation->peers[i].greeted)
            abort();
    }
    open_sealers(conversation);
    while (input.size > 0) {
        say(conversation, &input);
        turn(conversation);
    }
    turn(conversation);
    for (size_t i = 0; i < conversation->count; i++)
        nf_connection_close(&conversation->peers[i]);
    for (size_t i = 0; i < NF_LENGTH(conversation->sealers); i++)
        nf_sealer_free(&conversation->sealers[i]);
    nf_close(&conversation->udp);
    nf_daemon_turn(conversation->daemon);
}

static void talk_to_aggregator(struct input input)
{
    struct nf_agg_config config = NF_AGG_CONFIG_DEFAULT;
    struct nf_error error;

    config.daemon = prepare();
    config.controller = (struct nf_endpoint){"controller", 1, {config.daemon.listen}};
    config.job_memory = NF_MIB;
    config.memory = 2 * NF_MIB;
    int listener =
        nf_socket_open(NF_TCP_LISTEN, config.controller.addresses, (struct nf_ports){0}, &error);
    struct nf_agg *agg = nf_agg_create(&config, &error);
    struct conversation conversation = {nf_agg_daemon(agg)};

    connect_peers(&conversation, config.daemon.listen);
    nf_daemon_turn(conversation.daemon); /* It dials its controller. */
    add_peer(&conversation, accept4(listener, NULL, NULL, SOCK_NONBLOCK));
    nf_close(&listener);
    converse(&conversation, input);
    nf_agg_destroy(agg);
}

/* The first byte says whether it has a topology. */
static void talk_to_controller(struct input input)
{
    static const char topology[] = "version: 1\n"
                                   "nodes:\n"
                                   "  h1: {role: host, address: 127.0.0.1}\n"
                                   "  h2: {role: host, address: 127.0.0.2}\n"
                                   "  s: {role: switch, address: 127.0.0.3, agg: {rate: 1Gbit}}\n"
                                   "links:\n"
                                   "  - {a: 'h[1-2]', b: s, rate: 1Gbit}\n";
    struct nf_controller_config config = {prepare()};
    struct nf_error error;

    if (take_byte(&input) % 2)
        config.topology = as_file("topology.yaml",
                                  (struct input){(const uint8_t *)topology, sizeof topology - 1});
    struct nf_controller *controller = nf_controller_create(&config, &error);
    if (!controller) {
        fprintf(stderr, "%s\n", error.message);
        exit(CANNOT_RUN);
    }
    struct conversation conversation = {&controller->daemon};

    connect_peers(&conversation, config.daemon.listen);
    converse(&conversation, input);
    nf_controller_destroy(controller);
}

const struct target daemon_targets[] = {
    {"aggregator", talk_to_aggregator}, {"controller", talk_to_controller}, {0}};
