#include "support.h"

#include "dataplane/members.h"

constexpr int ADDRESS_COUNT = 60;

static void record_membership(void *context, const struct address *address, int32_t change) {
    bool *present = (bool *)context + address->bytes[15];
    assert_int_equal(*present, change < 0);
    *present = change > 0;
}

static void it_reports_each_first_and_last_reference(void **state) {
    struct members members = {};
    int32_t references[ADDRESS_COUNT] = {};
    bool present[ADDRESS_COUNT] = {};
    random_seed(1);
    for (int step = 0; step < 5000; step++) {
        for (unsigned count = random_under(step % 10 ? 5 : 200); count; count--) {
            uint8_t index = (uint8_t)random_under(ADDRESS_COUNT);
            int32_t change = references[index] && random_under(3) ? -1 : 1;
            struct address address = address_from_wire(IPV4, (uint8_t[]){10, 0, 0, index});
            references[index] += change;
            members_add_change(&members, &address, change);
        }
        members_apply_changes(&members, record_membership, present);
        size_t member_count = 0;
        for (size_t index = 0; index < ADDRESS_COUNT; index++) {
            assert_int_equal(present[index], references[index] > 0);
            if (present[index]) {
                assert_int_equal(members.sorted.items[member_count].address.bytes[15], index);
                member_count++;
            }
        }
        assert_int_equal(members.sorted.count, member_count);
    }
    members_release(&members);
}

int main() {
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_reports_each_first_and_last_reference)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
