/* Links with a delay. Many kernels lack netem, so a process holds the frames back. Each such port
 * leads to a device in the lab's own namespace, where that process listens. */
#ifndef NF_TOOLS_LAB_DELAY_H
#define NF_TOOLS_LAB_DELAY_H

#include "tools/lab/layout.h"

bool nf_delay_applies(const struct nf_lab *lab, const struct nf_lab_port *port);

/* The name of the device that a namespace's port leads to. */
struct nf_wire_name {
    char text[16];
};
struct nf_wire_name nf_delay_device(uint32_t netns, uint32_t port);

/* Starts the process, if the lab has a delay. It ends with the lab. */
bool nf_delay_start(const struct nf_lab *lab, struct nf_error *error);

#endif
