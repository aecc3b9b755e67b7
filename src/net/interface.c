#include "net/interface.h"

#include "base/numbers.h"
#include "base/text.h"
#include "net/socket.h"

#include <linux/ethtool.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#define TABLE_MAX (4 * NF_MIB)
#define SENT_BYTES_COLUMN 8 /* Counted after the name. The received bytes come first. */

struct route_message {
    struct nlmsghdr header;
    struct rtmsg route;
    char attributes[1024];
};

/* Returns the interface's index, or 0. */
static unsigned read_route(const struct route_message *reply, size_t size)
{
    unsigned index = 0;

    if (size < offsetof(struct route_message, attributes) ||
        reply->header.nlmsg_type != RTM_NEWROUTE)
        return 0;
    size -= offsetof(struct route_message, attributes);
    for (size_t at = 0; at + RTA_LENGTH(sizeof index) <= size;) {
        struct rtattr attribute;

        memcpy(&attribute, reply->attributes + at, sizeof attribute);
        if (attribute.rta_type == RTA_OIF)
            memcpy(&index, reply->attributes + at + RTA_LENGTH(0), sizeof index);
        at += RTA_ALIGN(nf_max(attribute.rta_len, sizeof attribute));
    }
    return index;
}

/* Returns the address's length in bits. */
static uint8_t add_address(struct route_message *message, uint16_t type,
                           const struct nf_address *address)
{
    uint8_t size = nf_address_is_v4(address) ? sizeof(struct in_addr) : sizeof address->ip;
    struct rtattr attribute = {(uint16_t)RTA_LENGTH(size), type};
    char *end = (char *)message + message->header.nlmsg_len;

    memcpy(end, &attribute, sizeof attribute);
    memcpy(end + RTA_LENGTH(0), address->ip + sizeof address->ip - size, size);
    message->header.nlmsg_len += attribute.rta_len;
    return (uint8_t)(8 * size);
}

bool nf_interface_towards(const struct nf_address *remote, struct nf_interface *interface)
{
    return nf_interface_between(NULL, remote, interface);
}

bool nf_interface_between(const struct nf_address *local, const struct nf_address *remote,
                          struct nf_interface *interface)
{
    struct route_message message = {
        {offsetof(struct route_message, attributes), RTM_GETROUTE, NLM_F_REQUEST},
        {nf_address_is_v4(remote) ? AF_INET : AF_INET6},
    };
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);

    message.route.rtm_dst_len = add_address(&message, RTA_DST, remote);
    if (local)
        message.route.rtm_src_len = add_address(&message, RTA_SRC, local);
    /* The kernel has answered by the time that the request is sent. */
    ssize_t length = fd >= 0 && send(fd, &message, message.header.nlmsg_len, 0) > 0
                         ? recv(fd, &message, sizeof message, 0)
                         : 0;
    nf_close(&fd);
    return length > 0 && if_indextoname(read_route(&message, (size_t)length), interface->name);
}

static bool ask_driver(const struct nf_interface *interface, void *command)
{
    struct ifreq request = {.ifr_data = command};
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    memcpy(request.ifr_name, interface->name, sizeof interface->name);
    bool has_answered = fd >= 0 && ioctl(fd, SIOCETHTOOL, &request) == 0;
    nf_close(&fd);
    return has_answered;
}

bool nf_interface_lacks(const struct nf_interface *interface, enum nf_offload offload)
{
    static const uint32_t commands[NF_OFFLOAD_COUNT] = {ETHTOOL_GGRO, ETHTOOL_GGSO,
                                                        ETHTOOL_GTXCSUM};
    struct ethtool_value value = {commands[offload]};

    return ask_driver(interface, &value) && !value.data;
}

/* Unlike sysfs, the ioctl always sees the caller's network namespace. */
uint64_t nf_interface_rate(const struct nf_interface *interface)
{
    struct ethtool_cmd link = {ETHTOOL_GSET};
    uint32_t megabits =
        ask_driver(interface, &link) ? (uint32_t)link.speed_hi << 16 | link.speed : 0;

    return megabits == (uint32_t)SPEED_UNKNOWN ? 0 : megabits * UINT64_C(1000000);
}

char *nf_interface_table(void)
{
    struct nf_error ignored;

    return nf_text_load("/proc/self/net/dev", TABLE_MAX, &ignored);
}

bool nf_interface_traffic(const char *table, const struct nf_interface *interface, uint64_t *sent,
                          uint64_t *received)
{
    size_t length = strlen(interface->name);

    for (const char *line = table; line; line = strchr(line, '\n')) {
        line += strspn(line, " \n");
        if (strncmp(line, interface->name, length) != 0 || line[length] != ':')
            continue;
        char *rest = NULL;
        *received = strtoull(line + length + 1, &rest, 10);
        for (int column = 1; column <= SENT_BYTES_COLUMN; column++)
            *sent = strtoull(rest, &rest, 10);
        return true;
    }
    return false;
}
