#include "crypto/crc32c.h"
#include "crypto/key_wrap.h"
#include "proto/replay_window.h"
#include "proto/sealer.h"
#include "test.h"
#include "tools/sim/nonces.h"

#include <errno.h>
#include <gcrypt.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#define PAYLOAD 48
#define LANE 3
#define SENDER 5
#define RECEIVER 9

struct datagram {
    size_t size;
    uint8_t bytes[NF_OVERHEAD + PAYLOAD];
};

static const uint8_t job_key[NF_JOB_KEY_SIZE] = "the key of the job in this test";
static const char payload[PAYLOAD] = "a gradient that nobody on the path may read";
static const struct nf_route to_receiver = {.participant = RECEIVER};

static struct nf_sealer sender, receiver;
static struct datagram sent, reserved;
static bool sent_repeats;
static unsigned delivered;

static void capture(struct nf_sink *sink, const struct nf_send *send)
{
    (void)sink;
    sent.size = NF_HEADER_SIZE + send->length;
    sent_repeats = send->repeats;
    memcpy(sent.bytes, send->header, NF_HEADER_SIZE);
    memcpy(sent.bytes + NF_HEADER_SIZE, send->payload, send->length);
}

static void *reserve(struct nf_sink *sink, const struct nf_route *route, uint32_t size)
{
    (void)sink;
    (void)route;
    assert_int_equal(size, sizeof reserved.bytes);
    return reserved.bytes;
}

static void open_sealer(struct nf_sealer *sealer, const uint8_t *key, uint32_t number)
{
    static struct nf_sink network = {capture};
    struct nf_error error;

    nf_sealer_free(sealer);
    nf_sealer_init(sealer, &network);
    assert_true(nf_sealer_open(sealer, key, number, &error));
    nf_sealer_begin_plan(sealer, number);
}

static void open_both(const uint8_t *key)
{
    open_sealer(&sender, key, SENDER);
    open_sealer(&receiver, key, RECEIVER);
    delivered = 0;
}

static struct datagram seal_as(enum nf_kind kind, const struct nf_route *route, bool repeats)
{
    struct nf_header header = {7, .lane = LANE, .version = NF_PROTOCOL_VERSION,
                               .kind = (uint8_t)kind};

    sent.size = 0;
    sender.sink.send(&sender.sink, &(struct nf_send){route, &header, payload, PAYLOAD, 1, repeats});
    return sent;
}

static struct datagram seal(void)
{
    return seal_as(NF_CONTRIBUTION, &to_receiver, false);
}

static enum nf_verdict deliver(void *context, const struct nf_packet *packet,
                               const struct nf_route *from)
{
    (void)context;
    (void)from;
    assert_int_equal(packet->length, PAYLOAD);
    assert_memory_equal(packet->payload, payload, PAYLOAD);
    delivered++;
    return NF_ACCEPTED;
}

static enum nf_verdict unseal(struct nf_sealer *sealer, struct datagram datagram)
{
    struct nf_packet packet;
    enum nf_verdict verdict = nf_packet_parse(&packet, datagram.bytes, datagram.size);

    packet.header.flags |= NF_CONGESTED; /* As a switch may mark any packet. */
    return verdict == NF_ACCEPTED ? nf_unseal(sealer, &packet, &(struct nf_route){0}, deliver, NULL)
                                  : verdict;
}

TEST(openssl_opens_a_packet_as_the_manual_says)
{
    const uint64_t counter = (UINT64_C(2) << 32) + 1;
    const uint64_t label[] = {SENDER * 256 + LANE, 2};
    const uint64_t nonce[] = {counter, RECEIVER};
    const uint64_t fields[] = {counter, SENDER | (uint64_t)RECEIVER << 48};
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    uint8_t key[32];
    uint8_t plain[PAYLOAD];
    int size = 0;

    open_both(job_key);
    sender.sent[LANE].counter = counter;
    struct datagram datagram = seal();
    uint8_t *trailer = datagram.bytes + 32 + PAYLOAD;
    assert_int_equal(datagram.size, 32 + PAYLOAD + 32);
    assert_memory_equal(trailer, fields, sizeof fields);
    assert_non_null(HMAC(EVP_sha256(), job_key, 32, (const void *)label, sizeof label, key, NULL));
    assert_true(EVP_DecryptInit(cipher, EVP_aes_128_ocb(), key, (const void *)nonce) &&
                EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, 16, trailer + 16) &&
                EVP_DecryptUpdate(cipher, NULL, &size, datagram.bytes, 32) &&
                EVP_DecryptUpdate(cipher, plain, &size, datagram.bytes + 32, PAYLOAD) &&
                EVP_DecryptFinal(cipher, plain + size, &size));
    assert_memory_equal(plain, payload, PAYLOAD);
    EVP_CIPHER_CTX_free(cipher);
}

TEST(any_flipped_bit_or_lost_tail_loses_the_packet)
{
    for (int encrypts = 0; encrypts < 2; encrypts++) {
        open_both(encrypts ? job_key : NULL);
        struct datagram intact = seal();

        for (size_t bit = 0; bit < 8 * intact.size; bit++) {
            struct datagram flipped = intact;
            struct datagram cut = intact;

            flipped.bytes[bit / 8] ^= (uint8_t)(1U << bit % 8);
            cut.size = bit / 8;
            assert_int_not_equal(unseal(&receiver, flipped), NF_ACCEPTED);
            assert_int_not_equal(unseal(&receiver, cut), NF_ACCEPTED);
        }
        assert_true(delivered == 0 && receiver.received_count == 0);
        assert_int_equal(unseal(&receiver, intact), NF_ACCEPTED);
    }
}

TEST(a_clear_packet_or_another_key_does_not_pass)
{
    open_both(job_key);
    open_sealer(&sender, NULL, SENDER);
    assert_int_equal(unseal(&receiver, seal_as(NF_RESULT, &to_receiver, false)), NF_DAMAGED);
    open_sealer(&sender, (const uint8_t *)"the key of another job, not ours", SENDER);
    assert_int_equal(unseal(&receiver, seal()), NF_DAMAGED);
}

TEST(nothing_passes_before_the_key_has_come)
{
    open_both(job_key);
    struct datagram datagram = seal();
    struct nf_sink *network = sender.network;

    nf_sealer_free(&sender);
    nf_sealer_init(&sender, network);
    assert_int_equal(seal().size, 0);
    assert_int_equal(unseal(&sender, datagram), NF_STALE);
}

TEST(replayed_reflected_and_diverted_packets_are_dropped)
{
    open_both(job_key);
    struct datagram first = seal();

    assert_int_equal(unseal(&receiver, first), NF_ACCEPTED);
    assert_int_equal(unseal(&receiver, first), NF_DUPLICATE);
    assert_int_equal(unseal(&sender, seal_as(NF_HELLO, &to_receiver, false)), NF_STALE);
    assert_int_equal(unseal(&receiver, seal_as(NF_CONTRIBUTION, &(struct nf_route){0}, false)),
                     NF_STALE);
    assert_int_equal(delivered, 1);
}

TEST(packets_may_overtake_each_other_across_a_change_of_key)
{
    open_both(job_key);
    sender.sent[LANE].counter = UINT32_MAX - 1;
    struct datagram datagrams[] = {seal(), seal(), seal(), seal()};

    for (unsigned i = 0; i < 8; i++)
        assert_int_equal(unseal(&receiver, datagrams[(const int[]){0, 2, 1, 3}[i % 4]]),
                         i < 4 ? NF_ACCEPTED : NF_DUPLICATE);
}

TEST(a_result_is_sealed_once_for_all_children)
{
    open_both(job_key);
    struct datagram first = seal_as(NF_RESULT, &(struct nf_route){.handle = 1}, false);
    struct datagram second = seal_as(NF_RESULT, &(struct nf_route){.handle = 2}, true);

    assert_true(sent_repeats && sender.sent[LANE].counter == 1);
    assert_memory_equal(first.bytes, second.bytes, first.size);
    assert_int_equal(unseal(&receiver, second), NF_ACCEPTED);
}

TEST(a_packet_is_sealed_where_the_network_has_room_for_it)
{
    for (int clear = 0; clear < 2; clear++) {
        open_both(clear ? NULL : job_key);
        sender.network = &(struct nf_sink){capture, reserve};
        struct datagram datagram = seal();

        assert_memory_equal(reserved.bytes, datagram.bytes, datagram.size);
        assert_int_equal(unseal(&receiver, datagram), NF_ACCEPTED);
    }
}

TEST(a_full_table_takes_only_hellos_until_the_next_plan)
{
    open_both(job_key);
    receiver.received_max = 1;
    assert_int_equal(unseal(&receiver, seal()), NF_ACCEPTED);
    open_sealer(&sender, job_key, SENDER + 1);
    assert_int_equal(unseal(&receiver, seal_as(NF_HELLO, &to_receiver, false)), NF_ACCEPTED);
    assert_int_equal(unseal(&receiver, seal()), NF_STALE);
    assert_int_equal(receiver.received_count, 1);
    nf_sealer_begin_plan(&receiver, RECEIVER);
    for (uint32_t number = 0; number < 2; number++) {
        open_sealer(&sender, job_key, number);
        assert_int_equal(unseal(&receiver, seal()), NF_ACCEPTED);
    }
}

static uint64_t allocations_left;

static void *allocate_while_allowed(size_t size)
{
    errno = ENOMEM;
    return allocations_left-- == 0 ? NULL : malloc(size);
}

TEST(an_allocation_that_fails_in_libgcrypt_at_most_loses_the_packet)
{
    unsigned lost = 0;

    for (uint64_t allowed = 0; allowed < 10; allowed++) {
        open_both(job_key);
        allocations_left = allowed;
        gcry_set_allocation_handler(allocate_while_allowed, NULL, NULL, NULL, NULL);
        lost += unseal(&receiver, seal()) != NF_ACCEPTED;
        gcry_set_allocation_handler(NULL, NULL, NULL, NULL, NULL);
        assert_int_equal(unseal(&receiver, seal()), NF_ACCEPTED);
    }
    assert_in_range(lost, 1, 9);
}

TEST(the_replay_window_agrees_with_a_full_record)
{
    static bool seen[200000];
    struct nf_replay_window window = {0};
    uint64_t random = 1;

    while (window.newest < NF_LENGTH(seen) - 5000) {
        uint64_t ahead = nf_draw_below(&random, 300) == 0 ? nf_draw_below(&random, 5000) : 10;
        uint64_t behind = nf_draw_below(&random, nf_min(window.newest, 2500) + 1);
        uint64_t counter = window.newest + ahead - behind;
        bool is_new = !seen[counter] && counter + NF_REPLAY_REACH >= window.newest;

        assert_int_equal(nf_replay_is_new(&window, counter), is_new);
        if (is_new)
            nf_replay_note(&window, counter);
        seen[counter] |= is_new;
    }
}

static bool is_fresh(struct nf_sim_nonces *nonces, struct datagram datagram)
{
    struct nf_datagram *copy = test_calloc(1, sizeof *copy + datagram.size);

    copy->size = (uint32_t)datagram.size;
    memcpy(copy->bytes, datagram.bytes, datagram.size);
    bool fresh = nf_sim_nonces_add(nonces, copy);
    test_free(copy);
    return fresh;
}

TEST(the_simulator_sees_a_sender_that_starts_again_under_its_old_number)
{
    struct nf_sim_nonces nonces = {0};

    open_both(job_key);
    assert_true(is_fresh(&nonces, seal()) && is_fresh(&nonces, sent));
    open_both(job_key);
    assert_false(is_fresh(&nonces, seal_as(NF_PROBE, &to_receiver, false)));
    nf_sim_nonces_free(&nonces);
}

TEST(crc32c_has_its_check_value_at_every_length)
{
    uint8_t bytes[2200];
    uint8_t copy[sizeof bytes] = {0};
    uint64_t random = 1;

    assert_int_equal(nf_crc32c("123456789", 9), 0xe3069283);
    for (size_t size = 0; size < sizeof bytes - 1; size++) {
        bytes[size] = (uint8_t)nf_random(&random);
        size_t skipped = size % 2;

        assert_int_equal(nf_crc32c(bytes + skipped, size),
                         nf_crc32c_portable(bytes + skipped, size));
        copy[size] = 0;
        assert_int_equal(nf_crc32c_copy(nf_crc32c(bytes, skipped), copy, bytes + skipped, size),
                         nf_crc32c_portable(bytes, skipped + size));
        assert_true(memcmp(copy, bytes + skipped, size) == 0 && copy[size] == 0);
    }
}

TEST(only_the_announced_key_pair_unwraps_a_secret)
{
    struct nf_key_pair parent = {"parent"};
    struct nf_key_pair child = {"child"};
    struct nf_key_pair stranger = {"stranger"};
    struct nf_key_wrap to_child = {&parent, child.public_key, child.fingerprint, 7};
    struct nf_key_wrap to_stranger = {&parent, stranger.public_key, child.fingerprint, 7};
    struct nf_key_wrap from_parent = {&stranger, parent.public_key, parent.fingerprint, 7};
    uint8_t wrapped[NF_WRAPPED_SIZE];
    uint8_t secret[NF_JOB_KEY_SIZE];
    struct nf_error error;

    assert_true(nf_key_pair_complete(&parent, &error) && nf_key_pair_complete(&child, &error) &&
                nf_key_pair_complete(&stranger, &error));
    assert_false(nf_wrap_secret(&to_stranger, job_key, wrapped, &error));
    assert_int_equal(error.status, NETFOLD_ERR_KEY);
    assert_true(nf_wrap_secret(&to_child, job_key, wrapped, &error));
    assert_false(nf_unwrap_secret(&from_parent, wrapped, secret, &error));
    from_parent.own = &child;
    assert_true(nf_unwrap_secret(&from_parent, wrapped, secret, &error));
    assert_memory_equal(secret, job_key, sizeof secret);
}

/* Under one key and nonce, OCB would give equal blocks the same ciphertext. */
TEST(two_secrets_in_one_context_are_wrapped_under_different_keys)
{
    const uint8_t secrets[2][NF_JOB_KEY_SIZE] = {"the same 16 bytes, then one",
                                                 "the same 16 bytes, then another"};
    struct nf_key_pair pair = {"both sides"};
    struct nf_key_wrap wrap = {&pair, pair.public_key, pair.fingerprint, 7};
    uint8_t wrapped[2][NF_WRAPPED_SIZE];
    struct nf_error error;

    assert_true(nf_key_pair_complete(&pair, &error));
    for (size_t i = 0; i < 2; i++)
        assert_true(nf_wrap_secret(&wrap, secrets[i], wrapped[i], &error));
    for (size_t at = 0; at < NF_WRAPPED_SIZE; at += 16)
        assert_memory_not_equal(wrapped[0] + at, wrapped[1] + at, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(openssl_opens_a_packet_as_the_manual_says),
        cmocka_unit_test(any_flipped_bit_or_lost_tail_loses_the_packet),
        cmocka_unit_test(a_clear_packet_or_another_key_does_not_pass),
        cmocka_unit_test(nothing_passes_before_the_key_has_come),
        cmocka_unit_test(replayed_reflected_and_diverted_packets_are_dropped),
        cmocka_unit_test(packets_may_overtake_each_other_across_a_change_of_key),
        cmocka_unit_test(a_result_is_sealed_once_for_all_children),
        cmocka_unit_test(a_packet_is_sealed_where_the_network_has_room_for_it),
        cmocka_unit_test(a_full_table_takes_only_hellos_until_the_next_plan),
        cmocka_unit_test(an_allocation_that_fails_in_libgcrypt_at_most_loses_the_packet),
        cmocka_unit_test(the_replay_window_agrees_with_a_full_record),
        cmocka_unit_test(the_simulator_sees_a_sender_that_starts_again_under_its_old_number),
        cmocka_unit_test(crc32c_has_its_check_value_at_every_length),
        cmocka_unit_test(only_the_announced_key_pair_unwraps_a_secret),
        cmocka_unit_test(two_secrets_in_one_context_are_wrapped_under_different_keys),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
