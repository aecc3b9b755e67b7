/* The plugin's net in either version, and the steps that NCCL's proxy takes with it. */
#ifndef NET_PLUGIN_H
#define NET_PLUGIN_H

#include "loader.h"

#include <stdbool.h>

/* One end of a connection, with a registered buffer. */
struct end {
    void *connection;
    bool sends;
    char *buffer;
    void *region;
};

/* Returns what init() returned. */
nccl_result net_load(int version);

void net_print_devices(void);
void *net_listen(void *handle);
nccl_result net_connect(void *handle, void **sender);
nccl_result net_try_accept(void *listener, void **receiver);
void *net_accept(void *listener); /* Gives NULL until the sender is there. */
void net_close_listener(void *listener);
void *net_register(const struct end *end, void *data, size_t size);
void net_deregister(const struct end *end, void *region);
void net_close(const struct end *end);

/* Sends or receives. Gives NULL if there is no room. */
void *net_post(const struct end *end, void *data, size_t size);
nccl_result net_test(void *request, int *done, int *size);
nccl_result net_wait(void *request, int *size);

/* These two wait for the connection. The second closes the listener. */
struct end open_sender(void *handle, size_t buffer_size);
struct end open_receiver(void *listener, size_t buffer_size);

/* Deregisters the buffer, frees it, and only then closes the connection. */
void close_end(struct end *end);

/* Writes or checks every `stride`th byte of a message. */
void fill(char *data, size_t size, size_t stride, unsigned message);
void check(const char *data, size_t size, size_t stride, unsigned message);

#endif
