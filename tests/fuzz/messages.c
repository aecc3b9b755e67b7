/* The decoder of control messages, and the framing around them. */
#include "fuzz.h"

#include "session/codec.h"
#include "support/control.h"

/* Takes the message. Whatever one side can hold must reach the other unchanged. */
static void check_round_trip(struct nf_message *message)
{
    struct nf_error error;
    struct nf_message *decoded = round_trip(message, &error);
    struct nf_message *copy = nf_message_copy(message);

    if (!decoded || !nf_message_equal(message, decoded) || decoded->sequence != message->sequence ||
        !nf_message_equal(message, copy))
        abort();
    nf_message_free(copy);
    nf_message_free(decoded);
    nf_message_free(message);
}

/* The first line is the message, and the rest is its blob. */
static void decode(struct input input)
{
    struct input line = take_line(&input);
    struct nf_blob *blob = input.size > 0 ? nf_blob_create(input.bytes, input.size) : NULL;
    struct nf_error error = {0};
    struct nf_message *message =
        nf_message_decode((const char *)line.bytes, line.size, blob, &error);

    passed(message != NULL, &error);
    if (message)
        check_round_trip(message);
    nf_blob_release(blob);
}

static void generate(struct input input)
{
    check_round_trip(generate_message(&input));
}

/* The input stands for what TLS has decrypted. There is no socket, so the connection ends there. */
static void read_frames(struct input input)
{
    static SSL_CTX *context;
    struct nf_connection connection;
    struct nf_error error = {0};
    struct nf_frame frame;

    context = context ? context : nf_tls_context(&error);
    nf_connection_init(&connection, -1, context, &(struct nf_keyring){0}, true);
    append_bytes(&connection.plain_in, input.bytes, input.size);
    while (passed(nf_connection_get(&connection, &frame, &error), &error)) {
        nf_connection_put(&connection, frame.channel, frame.message);
        nf_message_free(frame.message);
    }
    nf_connection_close(&connection);
}

const struct target message_targets[] = {
    {"decoder", decode}, {"schema", generate}, {"frames", read_frames}, {0}};
