/* The records of the NCCL plugin's net, with the test as the path between two sockets. */
#include "../../../nccl/net_records.h"
#include "crypto/aead.h"
#include "test.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#define SIZE 1000
#define UNTOUCHED 0xee

static const uint8_t secret[NF_AEAD_SECRET_SIZE] = {1, 2, 3};

struct wire {
    uint8_t bytes[2 * (SIZE + NF_AEAD_TAG_SIZE)];
    size_t record; /* The size of each of its two. */
};

static uint8_t message[SIZE];

/* Moves the first two parts that a socket ever carries. */
static int transfer(const uint8_t *key, unsigned index, struct nf_tcp tcp, void *first,
                    void *second)
{
    struct iovec parts[] = {{first, SIZE}, {second, SIZE}};
    struct nf_error error;
    struct nf_records *records = nf_records_create(key, index, &error);

    assert_non_null(records);
    int status = nf_records_transfer(records, &tcp, parts, 2);
    nf_records_destroy(records);
    return status;
}

/* What a sender makes of two copies of the message. */
static struct wire send_twice(const uint8_t *key)
{
    struct wire wire;
    int fds[2];

    for (size_t i = 0; i < SIZE; i++)
        message[i] = (uint8_t)(i % 101);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    assert_int_equal(transfer(key, 0, (struct nf_tcp){fds[0], .sends = true}, message, message), 0);
    wire.record = (size_t)read(fds[1], wire.bytes, sizeof wire.bytes) / 2;
    close(fds[0]);
    close(fds[1]);
    return wire;
}

/* Checks that the first `whole` records are delivered, and not one byte more. */
static void expect(const uint8_t *key, unsigned index, const uint8_t *bytes, size_t size,
                   int status, unsigned whole)
{
    uint8_t parts[2][SIZE];
    uint8_t untouched[SIZE];
    int fds[2];

    memset(parts, UNTOUCHED, sizeof parts);
    memset(untouched, UNTOUCHED, sizeof untouched);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    assert_int_equal(write(fds[1], bytes, size), size);
    assert_int_equal(transfer(key, index, (struct nf_tcp){fds[0]}, parts[0], parts[1]), status);
    for (unsigned i = 0; i < 2; i++)
        assert_memory_equal(parts[i], i < whole ? message : untouched, SIZE);
    close(fds[0]);
    close(fds[1]);
}

TEST(no_byte_of_a_damaged_or_partial_record_is_delivered)
{
    const uint8_t *keys[] = {secret, NULL};

    for (size_t k = 0; k < NF_LENGTH(keys); k++) {
        struct wire wire = send_twice(keys[k]);

        expect(keys[k], 0, wire.bytes, 2 * wire.record, 0, 2);
        for (size_t i = 0; i < 2 * wire.record; i++) {
            expect(keys[k], 0, wire.bytes, i, EAGAIN, i >= wire.record);
            wire.bytes[i] ^= 1;
            expect(keys[k], 0, wire.bytes, 2 * wire.record, EBADMSG, i >= wire.record);
            wire.bytes[i] ^= 1;
        }
    }
}

TEST(a_record_fits_only_its_own_place_socket_and_connection)
{
    struct wire wire = send_twice(secret);

    expect(secret, 0, wire.bytes + wire.record, wire.record, EBADMSG, 0);
    expect(secret, 1, wire.bytes, wire.record, EBADMSG, 0);
    expect((const uint8_t[NF_AEAD_SECRET_SIZE]){4}, 0, wire.bytes, wire.record, EBADMSG, 0);
    memcpy(wire.bytes + wire.record, wire.bytes, wire.record);
    expect(secret, 0, wire.bytes, 2 * wire.record, EBADMSG, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_byte_of_a_damaged_or_partial_record_is_delivered),
        cmocka_unit_test(a_record_fits_only_its_own_place_socket_and_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
