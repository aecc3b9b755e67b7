#include "session/rails.h"
#include "test.h"

static struct nf_address at(const char *text)
{
    struct nf_address address;

    assert_true(nf_address_parse(text, &address));
    return address;
}

static bool has(const char *subnet, uint32_t prefix, const char *text)
{
    struct nf_address address = at(text);

    return nf_subnet_has(&(struct nf_subnet){at(subnet), prefix}, &address);
}

TEST(a_subnet_may_end_within_a_byte)
{
    assert_true(has("192.0.2.1", 96 + 26, "192.0.2.63"));
    assert_false(has("192.0.2.1", 96 + 26, "192.0.2.64"));
    assert_true(has("2001:db8::1", 128, "2001:db8::1"));
    assert_false(has("2001:db8::1", 128, "2001:db8::"));
    assert_false(has("192.0.2.1", 96, "2001:db8::c000:201"));
}

TEST(rails_in_one_subnet_take_turns_at_an_aggregator)
{
    const struct nf_subnet subnets[] = {
        {at("192.0.2.8"), 96 + 24}, {at("198.51.100.8"), 96 + 24}, {at("192.0.2.9"), 96 + 24}};
    const char *const expected[] = {"192.0.2.8:7411", "192.0.2.9:7411", "192.0.2.8:7411"};
    struct nf_address own = at("192.0.2.1");

    for (uint32_t rail = 0; rail < NF_LENGTH(expected); rail++) {
        struct nf_route route = {at("198.51.100.8:7411")};

        assert_true(nf_rail_to_aggregator(subnets, NF_LENGTH(subnets), rail, &own, &route));
        assert_string_equal(nf_address_format(&route.remote).text, expected[rail]);
        assert_memory_equal(route.local, own.ip, sizeof own.ip);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_subnet_may_end_within_a_byte),
        cmocka_unit_test(rails_in_one_subnet_take_turns_at_an_aggregator),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
