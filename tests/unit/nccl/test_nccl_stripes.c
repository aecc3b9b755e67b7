/* How the NCCL plugin's net cuts a message. */
#include "../../../nccl/net_stripes.h"
#include "test.h"

TEST(stripes_are_even_and_split_no_line)
{
    for (size_t size = 1 << 20; size < (1 << 20) + 4096; size += 97) {
        for (size_t count = 1; count <= 16; count++) {
            size_t start = 0;

            for (size_t left = count; left > 0; left--) {
                size_t stripe = nf_stripe_size(size - start, left);

                assert_int_equal(start % 128, 0);
                assert_in_range(stripe, size / count - 128, size / count + 128 * count);
                start += stripe;
            }
            assert_int_equal(start, size);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(stripes_are_even_and_split_no_line)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
