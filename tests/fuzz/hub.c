/* Takes the hub's place, so that no TLS stands between an input and the code that reads it. */
#include "hub.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define CHANNELS 8

struct nf_hub {
    int fd;
};

struct nf_channel {
    struct nf_handler *handler; /* NULL while it is closed */
};

static struct nf_channel peers[CHANNELS];
static struct nf_handler *reception;
static struct nf_hub only_hub;
static struct input script;
static atomic_bool playing;

/* ---- The peers ---- */

static void say(struct nf_channel *channel, json_t *message)
{
    struct nf_handler *handler = channel->handler ? channel->handler : reception;

    channel->handler = handler;
    if (handler && json_is_object(message)) {
        handler->message(handler, channel, message);
    } else if (handler) {
        handler->closed(handler, channel, &(struct nf_error){NETFOLD_ERR_PEER, "it has gone"});
        channel->handler = NULL;
    }
    json_decref(message);
}

void say_line(struct input *input)
{
    struct nf_channel *channel = &peers[take_byte(input) % CHANNELS];
    struct input line = take_line(input);

    say(channel, json_loadb((const char *)line.bytes, line.size, 0, NULL));
}

struct nf_handler *hub_reception(void)
{
    return reception;
}

void play(struct input input)
{
    script = input;
    playing = true;
}

bool is_playing(void)
{
    return playing;
}

/* ---- The hub ---- */

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

static void must_be_open(const struct nf_channel *channel)
{
    if (!channel->handler)
        abort();
}

struct nf_hub *nf_hub_create(struct nf_ports ports, struct nf_error *error)
{
    only_hub.fd = eventfd(0, 0);
    return &only_hub;
}

void nf_hub_destroy(struct nf_hub *hub)
{
    close(hub->fd);
    memset(peers, 0, sizeof peers);
    reception = NULL;
    playing = false;
}

int nf_hub_fd(const struct nf_hub *hub)
{
    return hub->fd;
}

void nf_hub_run(struct nf_hub *hub)
{
    if (playing && script.size > 0) {
        say_line(&script);
    } else if (playing) {
        for (size_t i = 0; i < CHANNELS; i++)
            say(&peers[i], NULL);
        playing = false;
    }
}

nf_time nf_hub_deadline(const struct nf_hub *hub)
{
    return playing ? 0 : NF_NEVER;
}

struct nf_listener *nf_hub_listen(struct nf_hub *hub, struct nf_address *address,
                                  struct nf_error *error)
{
    address->port = 7411;
    return (struct nf_listener *)hub;
}

void nf_listener_serve(struct nf_listener *listener, const struct nf_keyring *ring,
                       struct nf_handler *handler)
{
    reception = handler;
}

struct nf_listener *nf_hub_share_listener(struct nf_hub *hub, const struct nf_listener *original,
                                          struct nf_error *error)
{
    return (struct nf_listener *)hub;
}

void nf_listener_pause(struct nf_listener *listener)
{
}

void nf_listener_resume(struct nf_listener *listener)
{
}

void nf_listener_close(struct nf_listener *listener)
{
}

void nf_hub_disown(struct nf_hub *hub)
{
}

struct nf_channel *nf_hub_connect(struct nf_hub *hub, struct nf_address address,
                                  const struct nf_key *key, nf_time patience,
                                  struct nf_handler *handler, struct nf_error *error)
{
    for (struct nf_channel *channel = peers; playing && channel < peers + CHANNELS; channel++) {
        if (!channel->handler) {
            channel->handler = handler;
            return channel;
        }
    }
    nf_error_set(error, NETFOLD_ERR_NETWORK, "nobody answers");
    return NULL;
}

void nf_channel_adopt(struct nf_channel *channel, struct nf_handler *handler)
{
    must_be_open(channel);
    channel->handler = handler;
}

void nf_channel_trust(struct nf_channel *channel)
{
    must_be_open(channel);
}

void nf_channel_send(struct nf_channel *channel, json_t *message)
{
    must_be_open(channel);
    json_decref(message);
}

void nf_channel_close(struct nf_channel *channel)
{
    if (channel) {
        must_be_open(channel);
        channel->handler = NULL;
    }
}

void nf_channels_dismiss(struct nf_channel **channels, size_t count, json_t *message)
{
    for (size_t i = 0; i < count; i++) {
        nf_channel_close(channels[i]);
        channels[i] = NULL;
    }
    json_decref(message);
}

void nf_channel_refuse(struct nf_channel *channel, const struct nf_error *error)
{
    passed(false, error);
    nf_channel_close(channel);
}

bool nf_channel_ready(const struct nf_channel *channel)
{
    return true;
}

bool nf_channel_has_input(const struct nf_channel *channel)
{
    return false;
}

const struct nf_address *nf_channel_peer(const struct nf_channel *channel)
{
    static const struct nf_address peer = {{[10] = 0xff, 0xff, 127, 0, 0, 1}, .port = 1};

    return &peer;
}

const char *nf_channel_key(const struct nf_channel *channel)
{
    return channel < peers + CHANNELS / 2 ? "cluster" : "cluster/team/1";
}

// NOLINTEND(misc-unused-parameters)
