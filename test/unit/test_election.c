#include "support.h"

#include "controller/election.h"

constexpr usec START = HOUR;
#define RENEWED "2030-01-01T00:00:00.000000Z"

static json_object *make_lease(const char *holder, const char *renew_time) {
    json_object *lease = check_allocation(json_object_new_object());
    document_set_string(lease, "metadata.resourceVersion", "7");
    document_set_string(lease, "spec.holderIdentity", holder);
    document_set_string(lease, "spec.acquireTime", "earlier");
    document_set_string(lease, "spec.renewTime", renew_time);
    document_set_number(lease, "spec.leaseDurationSeconds", 20);
    document_set_number(lease, "spec.leaseTransitions", 3);
    return lease;
}

static bool read_lease(struct election *election, const char *holder, const char *renew_time,
                       usec now) {
    AUTO_JSON json_object *lease = make_lease(holder, renew_time);
    return election_record_read(election, lease, now);
}

static struct election make_candidate() {
    return (struct election){.identity = copy_string("self")};
}

/* Its claim began at START and took 3 s. */
static struct election make_leader() {
    struct election election = make_candidate();
    AUTO_JSON json_object *lease = make_lease("self", RENEWED);
    election_record_claim(&election, lease, START, START + 3 * SECOND);
    return election;
}

static void test_missing_lease_is_created(void **state) {
    AUTO(election_release) struct election election = make_candidate();
    assert_true(election_record_read(&election, nullptr, START));
    assert_false(election_is_leader(&election, START));
    AUTO_JSON json_object *claim = election_build_claim(&election, 1500 * MILLISECOND);
    assert_string_equal(document_get_string(claim, "metadata.name"), LEASE_NAME);
    assert_string_equal(document_get_string(claim, "spec.holderIdentity"), "self");
    assert_string_equal(document_get_string(claim, "spec.renewTime"),
                        "1970-01-01T00:00:01.500000Z");
    assert_int_equal(document_get_number(claim, "spec.leaseTransitions"), 0);
}

static void test_released_lease_is_claimed_at_its_version(void **state) {
    AUTO(election_release) struct election election = make_candidate();
    assert_true(read_lease(&election, "", RENEWED, START));
    AUTO_JSON json_object *claim = election_build_claim(&election, 0);
    assert_string_equal(document_get_string(claim, "metadata.resourceVersion"), "7");
    assert_string_equal(document_get_string(claim, "spec.acquireTime"),
                        "1970-01-01T00:00:00.000000Z");
    assert_int_equal(document_get_number(claim, "spec.leaseTransitions"), 4);
}

static void test_expiry_follows_the_local_clock_and_the_stored_duration(void **state) {
    AUTO(election_release) struct election election = make_candidate();
    const char *past = "1970-01-01T00:00:00.000000Z";
    assert_false(read_lease(&election, "other", past, START));
    assert_false(read_lease(&election, "other", past, START + 20 * SECOND));
    assert_false(read_lease(&election, "other", RENEWED, START + 30 * SECOND));
    assert_false(read_lease(&election, "other", RENEWED, START + 50 * SECOND));
    assert_true(read_lease(&election, "other", RENEWED, START + 50 * SECOND + 1));
}

static void test_renewal_is_not_a_transition(void **state) {
    AUTO(election_release) struct election election = make_leader();
    assert_true(read_lease(&election, "self", RENEWED, START + 5 * SECOND));
    assert_true(election_is_leader(&election, START + 5 * SECOND));
    AUTO_JSON json_object *claim = election_build_claim(&election, 0);
    assert_string_equal(document_get_string(claim, "spec.acquireTime"), "earlier");
    assert_int_equal(document_get_number(claim, "spec.leaseTransitions"), 3);
}

static void test_deadline_counts_from_the_start_of_the_attempt(void **state) {
    static_assert(LEASE_RENEW_DEADLINE < LEASE_DURATION);
    AUTO(election_release) struct election election = make_leader();
    assert_true(election_is_leader(&election, START + LEASE_RENEW_DEADLINE - 1));
    assert_false(election_is_leader(&election, START + LEASE_RENEW_DEADLINE));
}

static void test_another_holder_ends_the_leadership(void **state) {
    AUTO(election_release) struct election election = make_leader();
    assert_false(read_lease(&election, "other", RENEWED, START + 5 * SECOND));
    assert_false(election_is_leader(&election, START + 5 * SECOND));
    assert_null(election_resign(&election, START + 5 * SECOND));
}

static void test_resignation_clears_the_holder(void **state) {
    AUTO(election_release) struct election election = make_leader();
    AUTO_JSON json_object *released = election_resign(&election, START + 5 * SECOND);
    assert_string_equal(document_get_string(released, "spec.holderIdentity"), "");
    assert_string_equal(document_get_string(released, "metadata.resourceVersion"), "7");
    assert_false(election_is_leader(&election, START + 5 * SECOND));
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_missing_lease_is_created),
        cmocka_unit_test(test_released_lease_is_claimed_at_its_version),
        cmocka_unit_test(test_expiry_follows_the_local_clock_and_the_stored_duration),
        cmocka_unit_test(test_renewal_is_not_a_transition),
        cmocka_unit_test(test_deadline_counts_from_the_start_of_the_attempt),
        cmocka_unit_test(test_another_holder_ends_the_leadership),
        cmocka_unit_test(test_resignation_clears_the_holder),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
