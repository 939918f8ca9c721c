"""Partial shifts and zone-aware routing on one node, with real packets. test_weights.c covers more shapes."""

import collections
import json
import math
import re

import pytest

from lab import wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_port, make_service, make_shift
from lab.topology import NODE_NAME, V4
from lab.traffic import Flow, fetch_url, get_backend, probe_backends, sample_connections, wait_for_backends

SAMPLE_SIZE = 2000
WEB = (V4.get_cluster_ip(), 80)
A, B = V4.get_remote_ip(1), V4.get_remote_ip(2)
ZONE_AWARE = {"annotations": {"zoneproxy.io/routing": "zone-aware"}}


def make_web(zones, family=V4, has_hints=False, name="web", index=1, **options):
    """Each character of `zones` is an endpoint in that zone: on the node "old", or with a capital on "new"."""
    endpoints = [
        make_endpoint(
            family.get_remote_ip(position),
            zone.lower(),
            "new" if zone.isupper() else "old",
            [zone.lower()] if has_hints else (),
        )
        for position, zone in enumerate(zones, 1)
    ]
    return make_service(name, [family.get_cluster_ip(index)], **options), make_endpoint_slice(name, endpoints)


def assert_shares(topology, expected_percents, family=V4, index=1):
    """Each count must be within 5 standard deviations, which is exact for 0 and 100."""
    # Source ports repeat after a few samples, and only connects without an earlier entry follow the rules.
    topology.node.run("conntrack", "--flush")
    outcomes = sample_connections(topology.pod, family.get_cluster_ip(index), 80, count=SAMPLE_SIZE)
    counts = collections.Counter(map(get_backend, outcomes))
    for position, percent in enumerate(expected_percents, 1):
        probability = percent / 100
        limit = 5 * math.sqrt(SAMPLE_SIZE * probability * (1 - probability))
        assert abs(counts[family.get_remote_ip(position)] - SAMPLE_SIZE * probability) <= limit, counts


def apply_and_sync(source, agent, *items):
    for item in items:
        with agent.wait_for_sync():
            source.apply(item)


def refuse_connects(topology, address):
    topology.remote.run_nft(
        f"table ip refuse {{ chain input {{ type filter hook input priority 0; "
        f"ip daddr {address} meta l4proto tcp reject with tcp reset; }}; }}"
    )


def explain_shares(run_zoneproxy, name="web"):
    (frontend,) = json.loads(run_zoneproxy("explain", name, "-o", "json").stdout)["frontends"]
    return [endpoint["sharePercent"] for endpoint in frontend["endpoints"]]


def test_a_partial_zone_shift_and_its_display(topology, manifests, start_agent, run_zoneproxy, family):
    manifests.apply(*make_web("abcd", family), make_shift(zone="b", percent=60))
    agent = start_agent(manifests)
    assert_shares(topology, [30, 10, 30, 30], family)
    assert explain_shares(run_zoneproxy) == [30, 10, 30, 30]
    assert re.search(r"b +in use, under partial shift shift +10%", run_zoneproxy("explain", "web").stdout)
    status = run_zoneproxy("status").stdout
    assert re.search(r"\nb .* 10% ", status) and re.search(r"\nshift +zone b .* 60%", status)
    for ruleset in topology.node.list_ruleset(), run_zoneproxy("render", "-f", manifests.directory).stdout:
        assert re.search(r'goto zone/b-1 comment "10%"', ruleset)

    apply_and_sync(manifests, agent, make_shift(zone="b", maxSharePercent=1))
    assert_shares(topology, [33, 1, 33, 33], family)
    apply_and_sync(manifests, agent, make_shift(zone="b", percent=100))
    assert_shares(topology, [33.3, 0, 33.3, 33.3], family)
    assert "%" not in topology.node.list_ruleset()
    assert agent.get_metric("zoneproxy_repairs_total") == 0


def test_node_shifts_split_a_zone_and_combine_with_others(topology, manifests, start_agent, family):
    service, endpoints = make_web("aAbBa", family)
    endpoints["endpoints"][4]["nodeName"] = "third"
    manifests.apply(service, endpoints, make_shift("canary", nodes=["new"], maxSharePercent=10))
    agent = start_agent(manifests)
    assert_shares(topology, [30, 5, 30, 5, 30], family)
    apply_and_sync(manifests, agent, make_shift("second", nodes=["third"], percent=50, minRemainingPercent=0))
    assert_shares(topology, [38, 5, 38, 5, 14], family)
    topology.local.run_nft(topology.node.list_ruleset())
    apply_and_sync(manifests, agent, make_shift("full", zone="b"))
    # The canary would leave the first endpoint with more than three times a fifth.
    assert_shares(topology, [42, 42, 0, 0, 16], family)
    apply_and_sync(manifests, agent, make_shift("canary", nodes=["new"], maxSharePercent=10, minRemainingPercent=0))
    assert_shares(topology, [64, 10, 0, 0, 26], family)


def test_hints_yield_only_the_shifted_part(topology, manifests, start_agent):
    manifests.apply(*make_web("abc", has_hints=True), make_shift(zone="b", percent=40))
    agent = start_agent(manifests)
    assert_shares(topology, [100, 0, 0])
    apply_and_sync(manifests, agent, make_shift(zone="a", percent=40))
    assert_shares(topology, [60, 20, 20])


def test_a_partial_shift_keeps_flows_affinity_and_health_checks(topology, manifests, start_agent):
    ports = [make_port(80, "TCP", "t"), make_port(80, "UDP", "u")]
    target_ports = [make_port(8080, "TCP", "t"), make_port(8080, "UDP", "u")]
    local = V4.get_local_ip(1)
    endpoints = [make_endpoint(local, "a", NODE_NAME), make_endpoint(B, "b")]
    balancer = {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 30999}
    specs = {"web": balancer, "affinity": {"sessionAffinity": "ClientIP"}, "local": {"internalTrafficPolicy": "Local"}}
    for index, (name, spec) in enumerate(specs.items(), 1):
        service = make_service(name, [V4.get_cluster_ip(index)], ports, **spec)
        manifests.apply(service, make_endpoint_slice(name, endpoints[:1], target_ports))
    agent = start_agent(manifests)
    with Flow(topology.pod, *WEB) as connection, Flow(topology.pod, *WEB, "UDP") as datagrams:
        assert connection.query_backend() == datagrams.query_backend() == local
        assert probe_backends(topology.pod, V4.get_cluster_ip(2), 80) == {local}
        apply_and_sync(manifests, agent, *(make_endpoint_slice(name, endpoints, target_ports) for name in specs))
        apply_and_sync(manifests, agent, make_shift(zone="a", maxSharePercent=0, drainSeconds=0))
        assert probe_backends(topology.pod, *WEB) == {B}
        agent.wait_for_timers(0.3)
        assert connection.query_backend() == datagrams.query_backend() == local
        for index in 2, 3:
            assert probe_backends(topology.pod, V4.get_cluster_ip(index), 80) == {local}
        for port in 10256, 30999:
            assert fetch_url(topology.outside, V4.node, port, "/healthz").status == 200

        apply_and_sync(manifests, agent, make_shift(zone="a", drainSeconds=0))
        wait_until(lambda: connection.query_backend() != local and datagrams.query_backend() == B)

        # For balancers, each node returns at its own step of the ramp.
        for elapsed, expected_status in (1, 503), (99_999, 200):
            apply_and_sync(manifests, agent, make_shift(zone="a", seconds=-elapsed, returnSeconds=100_000))
            for port in 10256, 30999:
                assert fetch_url(topology.outside, V4.node, port, "/healthz").status == expected_status


def test_a_partial_shift_yields_to_ejection_and_to_too_few_endpoints(topology, manifests, start_agent, run_zoneproxy):
    manifests.apply(*make_web("aB"), *make_web("aAAAA", name="few", index=2))
    manifests.apply(make_shift(nodes=["new"], maxSharePercent=20))
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    assert_shares(topology, [80, 20])
    assert_shares(topology, [20] * 5, index=2)
    assert json.loads(run_zoneproxy("status", "-o", "json").stdout)["skips"] == ["default/few"]
    refuse_connects(topology, A)
    wait_for_backends([B], topology.pod, *WEB, timeout=20)
    assert "eject" in agent.read_log()


@pytest.mark.parametrize("target", [{"zone": "b"}, {"nodes": ["new"]}], ids=["zone", "nodes"])
def test_traffic_returns_as_a_ramp(topology, manifests, start_agent, run_zoneproxy, target):
    manifests.apply(*make_web("aB"), make_shift(seconds=-40_000, returnSeconds=100_000, **target))
    agent = start_agent(manifests)
    assert_shares(topology, [80, 20])
    assert re.search(r"Returning .* 60% of 100%", run_zoneproxy("status").stdout)

    apply_and_sync(manifests, agent, make_shift(seconds=1, returnSeconds=3, **target))
    shares = []
    wait_until(lambda: shares.append(explain_shares(run_zoneproxy)[1]) or shares[-1] == 50, 20)
    assert shares == sorted(shares) and len(set(shares)) > 3
    assert_shares(topology, [50, 50])


def test_zone_aware_routing_follows_nodes_pods_and_shifts(topology, source, start_agent, run_zoneproxy):
    def wait_for_shares(expected_percents):
        def check_shares():
            assert explain_shares(run_zoneproxy) == expected_percents
            return True

        wait_until(check_shares)
        assert_shares(topology, expected_percents)

    extra_nodes = [make_node("a2", "a"), make_node("a3", "a")]
    source.apply(make_node("b1", "b"), make_node("c1", "c"), *make_web("abbcc", metadata=ZONE_AWARE))
    start_agent(source, "--detect-dead-nodes=false")
    wait_for_shares([60, 10, 10, 10, 10])
    assert "Its routing is zone-aware." in run_zoneproxy("explain", "web").stdout
    source.apply(*extra_nodes)
    wait_for_shares([33, 17, 17, 16.5, 16.5])
    source.apply(make_web("aaabc")[1])
    wait_for_shares([33.33, 33.33, 33.33, 0, 0])
    source.apply(make_shift(zone="a"))
    wait_for_shares([0, 0, 0, 50, 50])
    source.delete(make_shift(), *extra_nodes)
    source.apply(make_web("abbcc")[1])
    wait_for_shares([60, 10, 10, 10, 10])


def test_zone_aware_routing_yields_to_the_failure_of_all_local_pods(topology, manifests, start_agent):
    """No other endpoint gets a connect, and without its answer nothing would be ejected."""
    manifests.apply(make_node("b1", "b"), make_node("c1", "c"), *make_web("aabbcc", metadata=ZONE_AWARE))
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    assert_shares(topology, [50, 50])
    refuse_connects(topology, f"{{ {A}, {B} }}")
    wait_for_backends([V4.get_remote_ip(index) for index in range(3, 7)], topology.pod, *WEB)
    agent.wait_for_log("is ejected", 2)
    assert agent.get_metric("zoneproxy_ejected_endpoints") == 2
    topology.remote.run_nft("delete table ip refuse")
    wait_for_backends([A, B], topology.pod, *WEB, timeout=30)


def test_the_default_routing_exempts_hinted_and_annotated_services(topology, manifests, start_agent, run_zoneproxy):
    manifests.apply(
        make_node("b1", "b"),
        *make_web("abbb"),
        *make_web("abbb", has_hints=True, name="hinted", index=2),
        *make_web("abbb", name="random", index=3, metadata={"annotations": {"zoneproxy.io/routing": "random"}}),
        *make_web("abbb", name="mistyped", index=4, metadata={"annotations": {"zoneproxy.io/routing": "nearest"}}),
    )
    agent = start_agent(manifests, "--default-routing=zone-aware")
    for index, own_percent in enumerate([50, 100, 25, 50], 1):
        assert_shares(topology, [own_percent], index=index)
    assert 'default/mistyped: ignoring an annotation: zoneproxy.io/routing "nearest" is not one of' in agent.read_log()
    completed = run_zoneproxy("run", "--default-routing=nearest", *manifests.get_flags())
    assert completed.returncode == 2 and '"nearest" is neither random nor zone-aware' in completed.stderr


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"percent": 101}, "percent"),
        ({"maxSharePercent": -1}, "maxSharePercent"),
        ({"percent": 10, "maxSharePercent": 10}, "percent and maxSharePercent"),
    ],
)
def test_an_invalid_share_is_named_and_changes_nothing(topology, manifests, api, start_agent, fields, message):
    completed = api.run_kubectl("apply", "-f", "-", input=json.dumps(make_shift(zone="b", **fields)))
    assert completed.returncode == 1 and message in completed.stderr
    manifests.apply(*make_web("ab"), make_shift(zone="b", percent=60))
    agent = start_agent(manifests)
    manifests.apply(make_shift(zone="b", **fields))
    agent.wait_for_log(f"skipping ZoneShift shift: spec.*{message}")
    assert_shares(topology, [80, 20])
