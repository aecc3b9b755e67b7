/* What users type and save: quantities, addresses and key files. */
#include "base/units.h"
#include "channel/key.h"
#include "net/address.h"
#include "test.h"

#include <openssl/err.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define SECRET "000102030405060708090a0b0c0d0e0f101112131415161718191A1B1C1D1E1F"

struct reading {
    const char *text;
    uint64_t value; /* 0 if it must be refused */
};

static struct nf_error error;

static void check(const struct reading *reading, bool ok, uint64_t value)
{
    if (ok != (reading->value != 0) || (ok && value != reading->value))
        fail_msg("'%s' is misread", reading->text);
    if (!ok)
        assert_contains(error.message, "--flag");
}

TEST(reads_rates)
{
    static const struct reading readings[] = {
        {"500Mbit", 500000000},
        {"10G", 10000000000},
        {" 10 Gbps ", 10000000000},
        {"25gbit", 25000000000},
        {"1.25GB/s", 10000000000},
        {"1GBIT/S", 1000000000},
        {"1Gb/s", 1000000000},
        {"9600bps", 9600},
        {"500", 0},
        {"-1G", 0},
        {"0G", 0},
        {"1,5G", 0},
        {"G", 0},
        {"1e9bit", 1000000000},
        {"1e999bit", 0},
        {"", 0},
    };

    for (size_t i = 0; i < NF_LENGTH(readings); i++) {
        uint64_t value = 0;
        bool ok = nf_parse_rate("--flag", readings[i].text, &value, &error);

        check(&readings[i], ok, value);
    }
}

TEST(reads_sizes)
{
    static const struct reading readings[] = {
        {"8", 8},
        {"64k", 65536},
        {"208KiB", 212992},
        {"1.5 MiB", 1572864},
        {"2MB", 2000000},
        {"1G", 1073741824},
        {"2G", 0},
        {"-8", 0},
        {"8 bits", 0},
        {"1.2.3", 0},
        {"99999999999999999999999T", 0},
    };

    for (size_t i = 0; i < NF_LENGTH(readings); i++) {
        uint64_t value = 0;
        bool ok = nf_parse_size("--flag", readings[i].text, 1, 1 << 30, &value, &error);

        check(&readings[i], ok, value);
    }
}

TEST(reads_times_and_counts)
{
    static const struct reading times[] = {
        {"30", 30 * NF_SECOND},
        {"2.5s\r", 2500 * NF_MILLISECOND},
        {"250 MS", NF_SECOND / 4},
        {"0", 0},
        {"nan", 0},
        {"soon", 0},
    };
    static const struct reading counts[] = {
        {"7", 7}, {" 08 ", 8}, {"-1", 0}, {"7.0", 0}, {"100", 0}, {"18446744073709551617", 0},
    };

    for (size_t i = 0; i < NF_LENGTH(times); i++) {
        uint64_t value = 0;
        bool ok = nf_parse_duration("--flag", times[i].text, &value, &error);

        check(&times[i], ok, value);
        ok = nf_parse_count("--flag", counts[i].text, 0, 99, &value, &error);
        check(&counts[i], ok, value);
    }
}

TEST(reads_addresses)
{
    static const char *const good[][2] = {
        {"192.0.2.1:80", "192.0.2.1:80"},
        {" 192.0.2.1 ", "192.0.2.1:7411"},
        {"[::1]:80", "[::1]:80"},
        {"[2001:DB8::1]", "[2001:db8::1]:7411"},
        {"::1", "[::1]:7411"},
        {":80", "[::]:80"},
    };
    static const char *const bad[] = {"", "[::1", "[::1]80", "a:", "a:65536", "a b", "tcp://a:1"};
    struct nf_endpoint endpoint;

    for (size_t i = 0; i < NF_LENGTH(good); i++) {
        assert_true(nf_endpoint_parse("", good[i][0], NF_DEFAULT_PORT, &endpoint, &error));
        assert_string_equal(nf_address_format(endpoint.addresses).text, good[i][1]);
    }
    for (size_t i = 0; i < NF_LENGTH(bad); i++) {
        assert_false(nf_endpoint_parse("", bad[i], NF_DEFAULT_PORT, &endpoint, &error));
        assert_int_equal(error.status, NETFOLD_ERR_INVALID);
    }
}

static bool load(struct nf_key *key, const void *bytes, size_t size)
{
    char path[32];
    int fd = memfd_create("key", 0);

    assert_int_equal(write(fd, bytes, size), size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool ok = nf_key_load(key, path, &error);
    close(fd);
    return ok;
}

static void check_key(const void *bytes, size_t size)
{
    struct nf_key key;

    if (!load(&key, bytes, size))
        fail_msg("%s", error.message);
    assert_string_equal(key.name, "lab");
    for (unsigned i = 0; i < NF_SECRET_SIZE; i++)
        assert_int_equal(key.secret[i], i);
}

TEST(reads_keys_as_people_save_them)
{
    static const char *const forms[] = {
        "# A netfold cluster key. Keep it secret.\nversion: 1\nname: lab\nsecret: " SECRET "\n",
        "\xef\xbb\xbfversion: 1\r\n\r\nname:\xc2\xa0lab\r\nsecret: " SECRET,
        "SECRET = \"" SECRET "\"\r  Name\tlab # ours\rVersion=1  \r",
    };
    char wide[400] = "\xff\xfe";

    for (size_t i = 0; i < NF_LENGTH(forms); i++)
        check_key(forms[i], strlen(forms[i]));
    for (size_t i = 0; forms[0][i]; i++)
        wide[2 + 2 * i] = forms[0][i];
    check_key(wide, 2 + 2 * strlen(forms[0]));
}

TEST(names_what_is_wrong_with_a_key)
{
    static const char *const bad[][2] = {
        {"", "has no version"},
        {"version: 2\n", ", line 1: this netfold reads only version 1"},
        {"version: 1\r\nname: a b\r\n", ", line 2: a name is"},
        {"version: 1\nname: lab\nsecret: 0001\n", ", line 3: a secret is 64"},
        {"secret: 000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1eOf",
         ", line 1: a secret is 64"},
        {"version: 1\nname: lab\nname: lab\n", ", line 3: a second name"},
        {SECRET "\n", ", line 1: expected"},
    };
    struct nf_key key;

    for (size_t i = 0; i < NF_LENGTH(bad); i++) {
        assert_false(load(&key, bad[i][0], strlen(bad[i][0])));
        assert_contains(error.message, bad[i][1]);
        assert_null(strstr(error.message, "0001"));
        assert_int_equal(ERR_peek_error(), 0);
    }
    assert_false(nf_key_load(&key, "/dev/zero", &error));
    assert_contains(error.message, "larger than");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_rates),
        cmocka_unit_test(reads_sizes),
        cmocka_unit_test(reads_times_and_counts),
        cmocka_unit_test(reads_addresses),
        cmocka_unit_test(reads_keys_as_people_save_them),
        cmocka_unit_test(names_what_is_wrong_with_a_key),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
