/* A data connection's frames. The first byte says in what pieces the others arrive. */
#include "fuzz.h"

#include "transport/tcp_stream.h"

#include <sys/socket.h>
#include <unistd.h>

/* However the stream is cut, each frame must be the next of the input. */
static bool check_frame(void *context, const char *datagram, size_t size)
{
    struct input *unread = context;
    size_t whole = NF_FRAME_PREFIX + size;

    if (size < NF_HEADER_SIZE || whole > nf_min(unread->size, NF_FRAME_MAX) ||
        memcmp(datagram, unread->bytes + NF_FRAME_PREFIX, size) != 0)
        abort();
    *unread = (struct input){unread->bytes + whole, unread->size - whole};
    return true;
}

static void fuzz_stream(struct input input)
{
    static struct nf_tcp_stream stream;
    int ends[2];

    if (input.size == 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return;
    struct nf_tcp_buffers *buffers = nf_tcp_buffers_create();
    struct input unread = {input.bytes + 1, input.size - 1};
    size_t piece = 1 + (size_t)input.bytes[0] * input.bytes[0];
    enum nf_stream_state state = NF_STREAM_OPEN;

    nf_tcp_stream_open(&stream, ends[0], buffers);
    for (size_t at = 1; at < input.size && state == NF_STREAM_OPEN; at += piece) {
        if (write(ends[1], input.bytes + at, nf_min(piece, input.size - at)) < 0)
            abort();
        state = nf_tcp_stream_read(&stream, check_frame, &unread);
    }
    if (state == NF_STREAM_OPEN && stream.partial_size != unread.size)
        abort();
    nf_tcp_stream_close(&stream);
    nf_tcp_buffers_destroy(buffers);
    close(ends[1]);
}

const struct target stream_targets[] = {{"stream", fuzz_stream}, {0}};
