/* The peers of the fuzzer's hub. Each line of an input is a channel's digit, and a message or else
 * the channel's end. Dialling takes the lowest free channel. */
#ifndef NF_TESTS_FUZZ_HUB_H
#define NF_TESTS_FUZZ_HUB_H

#include "channel/hub.h"
#include "fuzz.h"

void say_line(struct input *input);
struct nf_handler *hub_reception(void);

/* Each run of the hub then says a line, and the one after the last ends all channels. */
void play(struct input input);
bool is_playing(void);

#endif
