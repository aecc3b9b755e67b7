/* Links with a delay or a policer. Many kernels lack netem and tc's police action, so a process
 * does their work. Each such port leads to a device in the lab's own namespace, its wire, where
 * that process listens. */
#ifndef NF_TOOLS_LAB_DELAY_H
#define NF_TOOLS_LAB_DELAY_H

#include "tools/lab/layout.h"

/* Whether the port's frames pass through the process. */
bool nf_delay_applies(const struct nf_lab *lab, const struct nf_lab_port *port);

/* Whether the process can take GSO batches. If not, the ports must segment them. */
bool nf_delay_carries_batches(const struct nf_lab *lab);

/* The name of the device that a namespace's port leads to. */
struct nf_wire_name {
    char text[16];
};
struct nf_wire_name nf_delay_device(uint32_t netns, uint32_t port);

/* Starts the process, if any port needs it. It ends with the lab. */
bool nf_delay_start(const struct nf_lab *lab, struct nf_error *error);

#endif
