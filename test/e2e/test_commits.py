"""Commits, restarts and the ruleset as nft shows it."""

import random
import re
import signal
import time

import pytest

from lab import wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.ruleset_monitor import RulesetMonitor
from lab.topology import NODE_NAME, V4, V6
from lab.traffic import DROPPED, REFUSED, Load, probe_backends, send_request, wait_for_backends

WEB = (V4.get_cluster_ip(), 80)


def make_services(count, endpoints=2):
    for i in range(count):
        yield make_service(f"s{i}", [V4.get_cluster_ip(10 + i)])
        yield make_endpoint_slice(
            f"s{i}", [make_endpoint(V4.get_remote_ip(1000 + i * endpoints + j), "abc"[j % 3]) for j in range(endpoints)]
        )


@pytest.mark.parametrize("kind", ["ClusterIP", "NodePort"])
def test_no_connection_fails_during_thousands_of_changes(topology, manifests, start_agent, family, kind):
    rng = random.Random(7)
    endpoints = [make_endpoint(family.get_remote_ip(i + 1), "abc"[i % 3]) for i in range(12)]
    manifests.apply(
        make_service("web", [family.get_cluster_ip()], [make_port(80, nodePort=30080)], type="NodePort"),
        make_endpoint_slice("web", endpoints),
    )
    agent = start_agent(manifests)
    target = (
        (topology.pod, family.get_cluster_ip(), 80) if kind == "ClusterIP" else (topology.outside, family.node, 30080)
    )
    with Load(*target) as load:
        for _ in range(400):
            for _ in range(100):
                if rng.random() < 0.2:
                    manifests.apply(make_shift(zone=rng.choice("abcd")))
                else:
                    manifests.apply(make_endpoint_slice("web", rng.sample(endpoints, rng.randint(1, len(endpoints)))))
                time.sleep(0.0005)
            if agent.get_sync_count() >= 3000:
                break
    assert agent.get_sync_count() >= 3000 and len(load.requests) > 3000
    assert not load.get_failures() and not load.get_stalls()
    assert agent.get_metric("kubeproxy_sync_full_proxy_rules_duration_seconds_count", ip_family=family.name) == 1


def test_restarts_fail_no_connection(topology, manifests, start_agent):
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(i), "a") for i in (1, 2)]),
    )
    agent = start_agent(manifests)
    with Load(topology.pod, *WEB) as from_pod, Load(topology.outside, *WEB) as masqueraded:
        for iteration in range(30):
            if iteration % 2:
                agent.process.kill()
            else:
                agent.stop()
            agent = start_agent(manifests)
    for load in from_pod, masqueraded:
        assert set(load.count_outcomes()) == {V4.get_remote_ip(1), V4.get_remote_ip(2)} and not load.get_stalls()


def test_a_restart_waits_for_the_lists_and_replaces_the_rules_at_once(topology, api, start_agent):
    deleted_service = make_service("gone", [V4.get_cluster_ip(2)])
    api.apply(
        deleted_service,
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))]),
    )
    start_agent(api).stop()
    api.delete(deleted_service)
    api.apply(make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(2))]))
    monitor = RulesetMonitor(topology.node)
    api.api_server.send_signal(signal.SIGSTOP)
    try:
        agent = start_agent(api, wait=False)
        wait_until(lambda: topology.node.run("ss", "-Htn", "state", "established", "dport = 6443"))
        agent.wait_for_event_loop()
        assert probe_backends(topology.pod, *WEB) == {V4.get_remote_ip(1)}
        assert not monitor.list_transactions()
    finally:
        api.api_server.send_signal(signal.SIGCONT)
    agent.wait_until_serving()
    assert probe_backends(topology.pod, *WEB) == {V4.get_remote_ip(2)}
    assert "default/gone" not in topology.node.list_ruleset()
    assert len(monitor.list_transactions()) == 1


def test_only_what_changed_is_written(topology, manifests, start_agent):
    manifests.write_list("many.json", list(make_services(50)))
    endpoints = [make_endpoint(V4.get_remote_ip(i), "a") for i in range(1, 21)]
    manifests.apply(make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", endpoints))
    agent = start_agent(manifests)
    monitor = RulesetMonitor(topology.node)
    with agent.wait_for_sync():
        manifests.apply(make_endpoint_slice("web", endpoints[::-1]))
    assert not monitor.list_transactions()
    with agent.wait_for_sync():
        manifests.apply(make_endpoint_slice("web", endpoints[1:] + [make_endpoint(V4.get_remote_ip(99), "a")]))
    [events] = monitor.list_transactions()
    assert [event.split()[:2] for event in events] == [["delete", "element"], ["add", "element"]]


def test_maps_and_chains_do_not_grow_with_the_cluster(topology, manifests, start_agent):
    def count_ruleset_objects():
        listing = topology.node.run("nft", "--terse", "list", "ruleset")
        return [len(re.findall(rf"^\t{object_type} ", listing, re.M)) for object_type in ("map", "set", "chain")]

    manifests.write_list("many.json", list(make_services(2)))
    start_agent(manifests)
    small = count_ruleset_objects()
    assert all(small)
    manifests.write_list("many.json", list(make_services(500)))
    wait_for_backends([V4.get_remote_ip(1998), V4.get_remote_ip(1999)], topology.pod, V4.get_cluster_ip(509), 80)
    assert count_ruleset_objects() == small


def test_maps_grow_past_their_declared_size_under_traffic(topology, manifests, start_agent):
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))])
    )
    agent = start_agent(manifests)
    with Load(topology.outside, *WEB) as load:
        for count in 300, 1500:
            manifests.write_list("many.json", list(make_services(count, 20)))
            wait_until(lambda: agent.get_metric("zoneproxy_endpoints_in_use") == count * 20 + 1, 60)
    assert agent.get_metric("kubeproxy_sync_full_proxy_rules_duration_seconds_count", ip_family="IPv4") == 3
    assert set(load.count_outcomes()) == {V4.get_remote_ip(1)} and not load.get_stalls()
    assert len(probe_backends(topology.pod, V4.get_cluster_ip(1509), 80, count=600)) == 20


def test_the_ruleset_listing_has_comments_and_can_be_reloaded(topology, manifests, start_agent, run_zoneproxy):
    manifests.apply(
        make_service(
            "web",
            [V4.get_cluster_ip(), V6.get_cluster_ip()],
            [make_port(80, name="http", nodePort=30080)],
            type="LoadBalancer",
            externalTrafficPolicy="Local",
            loadBalancerSourceRanges=["198.18.0.0/24", "fd00:18::/120"],
            ingress=[{"ip": V4.get_external_ip()}, {"ip": V6.get_external_ip()}],
        ),
        make_service("sticky", [V4.get_cluster_ip(2)], sessionAffinity="ClientIP"),
        make_service("empty", [V4.get_cluster_ip(3)]),
        make_endpoint_slice("sticky", [make_endpoint(V4.get_remote_ip(1))]),
        make_shift(zone="b"),
    )
    for family in V4, V6:
        manifests.apply(
            make_endpoint_slice(
                "web",
                [
                    make_endpoint(family.get_local_ip(1), "a", NODE_NAME),
                    make_endpoint(family.get_remote_ip(2), "b"),
                    make_endpoint(family.get_remote_ip(3), "c"),
                ],
                [make_port(8080, name="http")],
            )
        )
    start_agent(manifests).stop()
    listing = topology.node.list_ruleset()
    for family in V4, V6:
        assert f'{family.get_cluster_ip()} . tcp . 80 comment "default/web:http" : goto zones/a-1/b-1/c-1' in listing
        assert re.search(rf"{family.get_cluster_ip()} . tcp . 80 . \d+ : {family.get_remote_ip(3)} . 8080", listing)

    assert run_zoneproxy("cleanup").returncode == 0
    topology.node.run_nft(listing)
    assert sorted(re.split(r"[\s,]+", topology.node.list_ruleset())) == sorted(re.split(r"[\s,]+", listing))
    for family in V4, V6:
        assert probe_backends(topology.pod, family.get_cluster_ip(), 80) == {
            family.get_local_ip(1),
            family.get_remote_ip(3),
        }
        assert probe_backends(topology.outside, family.node, 30080) == {family.get_local_ip(1)}
    manifests.delete(make_shift())
    start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {V4.get_local_ip(1), V4.get_remote_ip(2), V4.get_remote_ip(3)}


def test_a_table_with_another_schema_is_replaced(topology, manifests, start_agent):
    topology.node.run_nft(
        """table ip zoneproxy { set ties { type mark; }
        chain output { type filter hook output priority 7; ip daddr 10.96.0.0/12 drop; }; }"""
    )
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))])
    )
    start_agent(manifests)
    assert probe_backends(topology.node, *WEB) == {V4.get_remote_ip(1)}


def test_cleanup_removes_our_tables_and_nothing_else(topology, manifests, start_agent, run_zoneproxy):
    topology.node.run_nft(
        "table inet zoneproxy { chain c { }; }\ntable ip firewall { chain c { tcp dport 22 accept; }; }"
    )
    before = topology.node.list_ruleset()
    start_agent(manifests).stop()
    assert topology.node.list_ruleset() != before
    for _ in range(2):
        assert run_zoneproxy("cleanup").returncode == 0
        assert topology.node.list_ruleset() == before


def test_a_packet_is_dropped_after_two_failed_lookups_and_its_retransmission_succeeds(
    topology, manifests, start_agent, family
):
    web = make_service("web", [family.get_cluster_ip()], [make_port(80, nodePort=30080)], type="NodePort")
    manifests.apply(web, make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1))]))
    start_agent(manifests).stop()
    topology.node.run_nft(
        "\n".join(f"flush map {family.table} zoneproxy {name}" for name in ("backends", "node-port-backends"))
    )
    targets = [
        (topology.pod, family.get_cluster_ip(), 80),
        (topology.node, family.get_cluster_ip(), 80),
        (topology.outside, family.node, 30080),
    ]
    assert [send_request(*target, timeout=0.2) for target in targets] == [DROPPED] * 3
    assert send_request(topology.pod, family.get_cluster_ip(), 81) == REFUSED
    with Load(*targets[0], timeout=20) as load:
        load.wait_for_requests(1, include_earlier=True)
        start_agent(manifests)
    assert set(load.count_outcomes()) == {family.get_remote_ip(1)} and len(load.get_stalls()) == 1
