/* The division of the sample budget, and the socket filter that enforces it. */
#include "support.h"

#include "health/event_filters.h"

#include <libnetfilter_conntrack/libnetfilter_conntrack.h>
#include <unistd.h>

constexpr usec TICK = 100 * MILLISECOND;
constexpr int SAMPLES_PER_TICK = SAMPLES_PER_SECOND / 10;
constexpr sample_key QUIET_KEY = 1'000'000;

/* Returns the number of samples. */
static unsigned simulate_tick(struct sample_limits *limits, unsigned key_count,
                              unsigned flow_count) {
    sample_key_vector keys = {};
    for (unsigned flow = 0; flow <= flow_count; flow++) {
        sample_key key = flow == flow_count ? QUIET_KEY : random_under(key_count);
        if (random_under(1U << sample_limits_get_shift(limits, key)) == 0)
            PUSH(keys, key);
    }
    unsigned sample_count = keys.count;
    *limits = sample_limits_compute(limits, &keys, TICK);
    RELEASE(keys);
    return sample_count;
}

static void busy_frontends_share_the_budget_and_a_quiet_one_is_sampled_whole(void **state) {
    for (unsigned seed = 0; seed < 60; seed++) {
        random_seed(seed);
        unsigned key_count = 1 + random_under(seed % 2 ? 40 : 3000);
        unsigned flow_count = 500 + random_under(5000);
        struct sample_limits limits = {};
        simulate_tick(&limits, key_count, flow_count);
        unsigned sample_count = 0;
        for (int tick = 0; tick < 20; tick++) {
            sample_count += simulate_tick(&limits, key_count, flow_count);
            if (key_count < MAX_LIMITED_KEYS)
                assert_int_equal(sample_limits_get_shift(&limits, QUIET_KEY), 0);
        }
        assert_in_range(sample_count / 20, SAMPLES_PER_TICK / 3, SAMPLES_PER_TICK * 3 / 2);

        sample_limits_exempt_key(&limits, 0);
        assert_int_equal(sample_limits_get_shift(&limits, 0), 0);
        simulate_tick(&limits, key_count, 0);
        simulate_tick(&limits, key_count, 0);
        assert_memory_equal(&limits, &(struct sample_limits){}, sizeof(limits));
    }
}

static void build_event(struct request *event, const char *destination, uint16_t port,
                        uint32_t status) {
    struct address address;
    assert_int_equal(address_parse(destination, &address), 0);
    enum family family = address_get_family(&address);
    struct nf_conntrack *entry = nfct_new();
    nfct_set_attr_u8(entry, ATTR_L3PROTO, family_get_number(family));
    nfct_set_attr(entry, family == IPV4 ? ATTR_IPV4_SRC : ATTR_IPV6_SRC, &(struct address){});
    nfct_set_attr(entry, family == IPV4 ? ATTR_IPV4_DST : ATTR_IPV6_DST,
                  address_get_wire_bytes(&address, family));
    nfct_set_attr_u8(entry, ATTR_L4PROTO, IPPROTO_TCP);
    nfct_set_attr_u16(entry, ATTR_PORT_SRC, htons(40000));
    nfct_set_attr_u16(entry, ATTR_PORT_DST, htons(port));
    nfct_setobjopt(entry, NFCT_SOPT_SETUP_REPLY);
    nfct_set_attr_u32(entry, ATTR_STATUS, status);
    nfct_nlmsg_build(
        netlink_put_header(event, NFNL_SUBSYS_CTNETLINK, 0, family_get_number(family), 0), entry);
    nfct_destroy(entry);
}

static unsigned count_passed(const int fds[static 2], const struct request *event, unsigned count) {
    unsigned passed_count = 0;
    for (unsigned index = 0; index < count; index++) {
        send(fds[0], event, ((const struct nlmsghdr *)event->bytes)->nlmsg_len, 0);
        if (recv(fds[1], &(struct request){}, sizeof(struct request), MSG_DONTWAIT) > 0)
            passed_count++;
    }
    return passed_count;
}

static void the_kernel_applies_each_limit_to_its_frontend_only(void **state) {
    static const char *const addresses[][2] = {{"10.96.0.1", "10.96.0.2"}, {"fd00::1", "fd00::2"}};
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds), 0);
    FOR_EACH_FAMILY(family) {
        struct request event;
        struct flow flow;
        build_event(&event, addresses[family][0], 80, IPS_DST_NAT);
        assert_true(conntrack_parse((const struct nlmsghdr *)event.bytes, &flow));
        struct sample_limits limits = {
            .keys = {{.key = 0, .shift = 1}, {.key = flow_get_sample_key(&flow), .shift = 3}},
            .key_count = 2};
        assert_int_equal(event_filter_attach_sampling(fds[1], &limits), 0);
        assert_in_range(count_passed(fds, &event, 1600), 100, 300);
        build_event(&event, addresses[family][0], 80, 0);
        assert_in_range(count_passed(fds, &event, 1600), 600, 1000);
        build_event(&event, addresses[family][0], 81, IPS_DST_NAT);
        assert_int_equal(count_passed(fds, &event, 50), 50);
        build_event(&event, addresses[family][1], 80, IPS_DST_NAT);
        assert_int_equal(count_passed(fds, &event, 50), 50);
    }
    close(fds[0]);
    close(fds[1]);
}

static void only_the_kernels_deletions_of_unanswered_translated_entries_pass(void **state) {
    int fds[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM, 0, fds), 0);
    assert_int_equal(event_filter_attach_unanswered(fds[1]), 0);
    struct request event;
    build_event(&event, "10.96.0.1", 80, IPS_DST_NAT | IPS_SEEN_REPLY);
    assert_int_equal(count_passed(fds, &event, 1), 0);
    build_event(&event, "10.96.0.1", 80, 0);
    assert_int_equal(count_passed(fds, &event, 1), 0);
    build_event(&event, "10.96.0.1", 80, IPS_DST_NAT);
    assert_int_equal(count_passed(fds, &event, 1), 1);
    ((struct nlmsghdr *)event.bytes)->nlmsg_pid = 1;
    assert_int_equal(count_passed(fds, &event, 1), 0);
    close(fds[0]);
    close(fds[1]);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(busy_frontends_share_the_budget_and_a_quiet_one_is_sampled_whole),
        cmocka_unit_test(the_kernel_applies_each_limit_to_its_frontend_only),
        cmocka_unit_test(only_the_kernels_deletions_of_unanswered_translated_entries_pass),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
