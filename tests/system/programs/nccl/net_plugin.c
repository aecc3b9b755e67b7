#include "net_plugin.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static const struct nccl_net_v8 *v8;
static const struct nccl_net_v11 *v11;
static void *context;

/* A function that both versions have with the same arguments. */
#define EITHER(name) (v8 ? v8->name : v11->name)

nccl_result net_load(int version)
{
    if (version == 8) {
        v8 = load_symbol("ncclNetPlugin_v8");
        return v8->init(log_line);
    }
    EXPECT(version == 11);
    v11 = load_symbol("ncclNetPlugin_v11");
    return v11->init(&context, 1, NULL, log_line, NULL);
}

void net_print_devices(void)
{
    int count = 0;

    CALL(EITHER(devices)(&count));
    for (int i = 0; i < count; i++) {
        struct nccl_properties_v8 old = {0};
        struct nccl_properties_v11 new = {0};

        CALL(v8 ? v8->get_properties(i, &old) : v11->get_properties(i, &new));
        const char *path = v8 ? old.pci_path : new.pci_path;
        printf("%s %d %s\n", v8 ? old.name : new.name, v8 ? old.speed : new.speed,
               path ? path : "virtual");
    }
}

void *net_listen(void *handle)
{
    void *listener = NULL;

    CALL(v8 ? v8->listen(0, handle, &listener) : v11->listen(context, 0, handle, &listener));
    EXPECT(listener);
    return listener;
}

nccl_result net_connect(void *handle, void **sender)
{
    void *offload = NULL;

    return v8 ? v8->connect(0, handle, sender, &offload)
              : v11->connect(context, 0, handle, sender, &offload);
}

nccl_result net_try_accept(void *listener, void **receiver)
{
    void *offload = NULL;

    return EITHER(accept)(listener, receiver, &offload);
}

void *net_accept(void *listener)
{
    void *receiver = NULL;

    CALL(net_try_accept(listener, &receiver));
    return receiver;
}

void net_close_listener(void *listener)
{
    CALL(EITHER(close_listen)(listener));
}

void *net_register(const struct end *end, void *data, size_t size)
{
    void *region = NULL;

    CALL(EITHER(reg_mr)(end->connection, data, size, NCCL_HOST_MEMORY, &region));
    return region;
}

void net_deregister(const struct end *end, void *region)
{
    CALL(EITHER(dereg_mr)(end->connection, region));
}

void net_close(const struct end *end)
{
    CALL((end->sends ? EITHER(close_send) : EITHER(close_recv))(end->connection));
}

void *net_post(const struct end *end, void *data, size_t size)
{
    void *region = end->region;
    void *profile = NULL;
    void *request = NULL;
    int narrow = (int)size;
    int tag = 0;

    if (end->sends)
        CALL(v8 ? v8->isend(end->connection, data, narrow, tag, region, &request)
                : v11->isend(end->connection, data, size, tag, region, profile, &request));
    else
        CALL(v8 ? v8->irecv(end->connection, 1, &data, &narrow, &tag, &region, &request)
                : v11->irecv(end->connection, 1, &data, &size, &tag, &region, &profile, &request));
    return request;
}

/* NCCL's proxy yields too whenever it has made no progress. */
nccl_result net_test(void *request, int *done, int *size)
{
    nccl_result result = EITHER(test)(request, done, size);

    if (!*done)
        sched_yield();
    return result;
}

nccl_result net_wait(void *request, int *size)
{
    nccl_result result = NCCL_SUCCESS;

    EXPECT(request);
    for (int done = 0; !done && result == NCCL_SUCCESS;)
        result = net_test(request, &done, size);
    return result;
}

static struct end with_buffer(struct end end, size_t size)
{
    end.buffer = calloc(1, size);
    EXPECT(end.buffer);
    end.region = net_register(&end, end.buffer, size);
    return end;
}

struct end open_sender(void *handle, size_t buffer_size)
{
    struct end end = {.sends = true};

    while (!end.connection)
        CALL(net_connect(handle, &end.connection));
    return with_buffer(end, buffer_size);
}

struct end open_receiver(void *listener, size_t buffer_size)
{
    struct end end = {0};

    while (!(end.connection = net_accept(listener)))
        sched_yield();
    net_close_listener(listener);
    return with_buffer(end, buffer_size);
}

void close_end(struct end *end)
{
    net_deregister(end, end->region);
    free(end->buffer);
    net_close(end);
}

/* From 1 to 127, so that other values show what was never written, or written later. */
static char byte_at(size_t offset, unsigned message)
{
    return (char)(((uint32_t)offset + message * 7919U) * 2654435761U >> 25 | 1);
}

void fill(char *data, size_t size, size_t stride, unsigned message)
{
    for (size_t i = 0; i < size; i += stride)
        data[i] = byte_at(i, message);
}

void check(const char *data, size_t size, size_t stride, unsigned message)
{
    for (size_t i = 0; i < size; i += stride)
        if (data[i] != byte_at(i, message))
            fail("byte %zu of message %u is wrong", i, message);
}
