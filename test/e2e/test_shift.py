"""The effect of shifts on new and established connections."""

import re
import time

from lab import wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_port, make_service, make_shift
from lab.ruleset_monitor import RulesetMonitor
from lab.topology import NODE_NAME, V4
from lab.traffic import RESET, Flow, Load, probe_backends, send_request, wait_for_backends

A, B, C = (V4.get_remote_ip(i) for i in (1, 2, 3))
WEB = (V4.get_cluster_ip(), 80)
TCP_AND_UDP_PORTS = (
    [make_port(80, "TCP", "t"), make_port(80, "UDP", "u")],
    [make_port(8080, "TCP", "t"), make_port(8080, "UDP", "u")],
)


def make_three_zone_service(family=V4, **spec):
    endpoints = [make_endpoint(family.get_remote_ip(i + 1), zone, f"node-{zone}1") for i, zone in enumerate("abc")]
    return make_service("web", [family.get_cluster_ip()], TCP_AND_UDP_PORTS[0], **spec), make_endpoint_slice(
        "web", endpoints, TCP_AND_UDP_PORTS[1]
    )


def list_chain_targets(topology, family, chain):
    return re.findall(r"goto (\S+)", topology.node.run("nft", "list", "chain", family.table, "zoneproxy", chain))


def open_flow_to(namespace, backend, address, protocol="TCP"):
    for _ in range(200):
        flow = Flow(namespace, address, 80, protocol)
        if flow.query_backend() == backend:
            return flow
        flow.socket.close()
    raise AssertionError(f"none of 200 flows to {address} reached {backend}")


def apply_shift_and_wait_for_cleanup(agent, manifests, family, shift):
    """Returns after the conntrack cleanups that `shift` causes. `agent` must run with -v=4."""
    for protocol in "TCP", "UDP":
        agent.wait_for_log(f"stale {family.name} {protocol}")
    manifests.apply(shift)
    for protocol in "TCP", "UDP":
        agent.wait_for_log(f"(?s)shift shift applies.*stale {family.name} {protocol}")


def test_shift_and_cancel_fail_no_request(topology, source, start_agent, family):
    a, b, c = (family.get_remote_ip(i) for i in (1, 2, 3))
    source.apply(*make_three_zone_service(family))
    start_agent(source)
    with Load(topology.pod, family.get_cluster_ip(), 80, rate=1000) as load:
        source.apply(make_shift(zone="b"))
        wait_for_backends([a, c], topology.pod, family.get_cluster_ip(), 80)
        assert list_chain_targets(topology, family, "zones/a-1/b-1/c-1") == ["zone/a-1", "zone/c-1"]
        source.delete(make_shift())
        wait_for_backends([a, b, c], topology.pod, family.get_cluster_ip(), 80)
    assert set(load.count_outcomes()) == {a, b, c}


def test_a_zone_shift_rewrites_only_the_rules_of_shared_chains(topology, manifests, start_agent):
    def make_objects(name, index, hints=False, **spec):
        endpoints = [make_endpoint(ip, zone, for_zones=[zone] if hints else []) for ip, zone in zip((A, B, C), "abc")]
        return make_service(name, [V4.get_cluster_ip(index)], **spec), make_endpoint_slice(name, endpoints)

    manifests.write_list("plain.json", [item for index in range(10, 60) for item in make_objects(f"s{index}", index)])
    manifests.apply(
        *make_objects("hinted", 2, hints=True),
        *make_objects("exempt", 3, metadata={"annotations": {"zoneproxy.io/shift": "never"}}),
        *make_objects("affinity", 4, sessionAffinity="ClientIP"),
    )
    agent = start_agent(manifests)
    assert probe_backends(topology.pod, V4.get_cluster_ip(2), 80) == {A}
    monitor = RulesetMonitor(topology.node)
    with agent.wait_for_sync():
        manifests.apply(make_shift(zone="a"))
    [events] = monitor.list_transactions()
    assert {tuple(event.split()[1:5]) for event in events} == {
        ("rule", "ip", "zoneproxy", "zones/a-1/b-1/c-1"),
        ("rule", "ip", "zoneproxy", "zones/a-1-preferred/b-1/c-1"),
    }
    for index, expected in (10, {B, C}), (59, {B, C}), (2, {B, C}), (3, {A, B, C}):
        assert probe_backends(topology.pod, V4.get_cluster_ip(index), 80) == expected
    manifests.delete(make_shift())
    wait_for_backends(A, topology.pod, V4.get_cluster_ip(2), 80)


def test_expiry_needs_no_api_server(topology, create_control_plane, start_agent):
    api = create_control_plane()
    api.install_manifests()
    api.apply(*make_three_zone_service())
    start_agent(api)
    api.apply(make_shift(zone="b", seconds=3))
    wait_for_backends([A, C], topology.pod, *WEB)
    api.api_server.kill()
    wait_for_backends([A, B, C], topology.pod, *WEB)


def test_a_restart_keeps_the_shift(topology, source, start_agent):
    source.apply(*make_three_zone_service(), make_shift(zone="b"))
    start_agent(source).stop()
    with Load(topology.pod, *WEB) as load:
        for _ in range(3):
            start_agent(source).stop()
    assert set(load.count_outcomes()) == {A, C}


def test_a_port_is_never_emptied(topology, manifests, start_agent):
    draining = dict(ready=False, terminating=True)
    manifests.apply(make_service("web", [V4.get_cluster_ip()]), make_shift(zone="b"))
    agent = start_agent(manifests)
    for endpoints, expected, fallbacks in (
        ([make_endpoint(A, "a"), make_endpoint(B, "b")], [A], 0),
        ([make_endpoint(A, "a", **draining), make_endpoint(B, "b")], [B], 1),
        ([make_endpoint(A, "a", **draining), make_endpoint(B, "b", **draining)], [A], 0),
        ([make_endpoint(A, "a", ready=False), make_endpoint(B, "b", **draining)], [B], 1),
    ):
        manifests.apply(make_endpoint_slice("web", endpoints))
        wait_for_backends(expected, topology.pod, *WEB)
        assert agent.get_metric("zoneproxy_fallback_ports") == fallbacks


def test_a_port_below_min_remaining_percent_is_exempt(topology, manifests, start_agent):
    blue = [make_endpoint(V4.get_remote_ip(10 + i), node=f"blue-{i}") for i in range(3)]
    green = [make_endpoint(V4.get_remote_ip(20 + i), node=f"green-{i}") for i in range(2)]
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", blue + green[:1]),
        make_shift(nodes=["blue-0", "blue-1", "blue-2"]),
    )
    agent = start_agent(manifests)
    wait_for_backends([e["addresses"][0] for e in blue + green[:1]], topology.pod, *WEB)
    assert agent.get_metric("zoneproxy_skipped_ports") == 1
    manifests.apply(make_endpoint_slice("web", blue + green))
    wait_for_backends([e["addresses"][0] for e in green], topology.pod, *WEB)
    assert agent.get_metric("zoneproxy_skipped_ports") == 0
    assert agent.get_metric("zoneproxy_endpoints_left_out") == 3


def test_shift_type_precedence(topology, source, start_agent):
    source.apply(*make_three_zone_service())
    agent = start_agent(source)
    practice, automatic = (
        make_shift("practice", zone="a", type="Practice"),
        make_shift("auto", zone="b", type="Autoshift"),
    )
    manual, second = make_shift("manual", zone="c"), make_shift("second", zone="a")
    for change, item, expected in (
        (source.apply, practice, [B, C]),
        (source.apply, automatic, [A, C]),
        (source.apply, manual, [A, B]),
        (source.apply, second, [B]),
        (source.delete, manual, [B, C]),
        (source.delete, second, [A, C]),
        (source.delete, automatic, [B, C]),
    ):
        change(item)
        wait_for_backends(expected, topology.pod, *WEB)
    assert agent.get_metric("zoneproxy_shifts_in_force") == 1


def test_the_zone_comes_from_the_node_if_the_endpoint_has_none(topology, source, start_agent):
    late = V4.get_remote_ip(4)
    endpoints = [make_endpoint(A, "a", "node-b1"), make_endpoint(B, None, "node-b1"), make_endpoint(C, None, None)]
    source.apply(
        make_node("node-b1", "b"),
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", endpoints),
        make_shift(zone="b"),
    )
    start_agent(source)
    assert probe_backends(topology.pod, *WEB) == {A, C}
    source.apply(
        make_node("node-b2", "b"), make_endpoint_slice("web", endpoints[1:] + [make_endpoint(late, None, "node-b2")])
    )
    wait_for_backends([C], topology.pod, *WEB)
    source.delete(make_shift())
    wait_for_backends([B, C, late], topology.pod, *WEB)
    source.apply(make_node("node-b2", "c"))
    source.apply(make_shift(zone="b"))
    wait_for_backends([C, late], topology.pod, *WEB)


def test_a_service_can_opt_out(topology, manifests, start_agent):
    manifests.apply(
        *make_three_zone_service(metadata={"annotations": {"zoneproxy.io/shift": "never"}}), make_shift(zone="b")
    )
    start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {A, B, C}


def test_only_udp_flows_to_the_shifted_zone_move(topology, manifests, start_agent, family):
    a, b, c = (family.get_remote_ip(i) for i in (1, 2, 3))
    manifests.apply(*make_three_zone_service(family))
    agent = start_agent(manifests, "-v=4")
    with (
        open_flow_to(topology.pod, b, family.get_cluster_ip(), "UDP") as shifted_flow,
        open_flow_to(topology.pod, b, family.get_cluster_ip()) as tcp,
    ):
        unaffected = [open_flow_to(topology.pod, a, family.get_cluster_ip(), "UDP") for _ in range(10)]
        apply_shift_and_wait_for_cleanup(agent, manifests, family, make_shift(zone="b"))
        wait_until(lambda: shifted_flow.query_backend() in (a, c))
        assert {flow.query_backend() for flow in unaffected} == {a}
        assert tcp.query_backend() == b


def test_pending_connects_move_to_another_backend(topology, manifests, start_agent, family):
    manifests.apply(*make_three_zone_service(family))
    start_agent(manifests)
    topology.remote.run_nft(
        f"""table inet outage {{ chain in {{ type filter hook prerouting priority raw;
        {family.table} daddr {family.get_remote_ip(2)} drop; }}; }}"""
    )
    with Load(topology.pod, family.get_cluster_ip(), 80, rate=200, timeout=4) as load:
        load.wait_for_requests(100)
        manifests.apply(make_shift(zone="b"))
        load.wait_for_requests(60)
    assert load.get_stalls() and not load.get_failures()


def test_drain_seconds_ends_established_connections(topology, manifests, start_agent, family):
    a, b = family.get_remote_ip(1), family.get_remote_ip(2)
    manifests.apply(*make_three_zone_service(family))
    start_agent(manifests)
    with (
        open_flow_to(topology.pod, b, family.get_cluster_ip()) as drained_flow,
        open_flow_to(topology.pod, a, family.get_cluster_ip()) as unaffected,
    ):
        start_time = time.monotonic()
        manifests.apply(make_shift(zone="b", drainSeconds=1))
        wait_until(lambda: drained_flow.query_backend() == RESET)
        assert time.monotonic() - start_time >= 0.9
        assert unaffected.query_backend() == a


def test_a_returning_shift_ends_with_its_window(topology, manifests, start_agent):
    manifests.apply(*make_three_zone_service(), make_shift(zone="b", seconds=-1, returnSeconds=250000))
    agent = start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {A, C}
    assert abs(agent.get_metric("zoneproxy_shift_end_timestamp_seconds") - time.time() - 250000) < 600


def test_hints_never_pin_a_client_to_a_shifted_zone(topology, manifests, start_agent):
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice(
            "web", [make_endpoint(address, zone, for_zones=[zone]) for address, zone in zip((A, B, C), "abc")]
        ),
    )
    start_agent(manifests)
    wait_for_backends([A], topology.pod, *WEB)
    manifests.apply(make_shift(zone="a"))
    wait_for_backends([B, C], topology.pod, *WEB)
    manifests.apply(make_shift(zone="b"))
    wait_for_backends([A], topology.pod, *WEB)


def test_local_traffic_policies_ignore_shifts(topology, manifests, start_agent):
    manifests.apply(
        make_service(
            "web",
            [V4.get_cluster_ip()],
            TCP_AND_UDP_PORTS[0],
            internalTrafficPolicy="Local",
            externalTrafficPolicy="Local",
            externalIPs=[V4.get_external_ip()],
        ),
        make_endpoint_slice(
            "web", [make_endpoint(V4.get_local_ip(1), "a", NODE_NAME), make_endpoint(B, "b")], TCP_AND_UDP_PORTS[1]
        ),
    )
    agent = start_agent(manifests, "-v=4")
    with Flow(topology.pod, *WEB) as flow:
        assert flow.query_backend() == V4.get_local_ip(1)
        apply_shift_and_wait_for_cleanup(agent, manifests, V4, make_shift(zone="a", drainSeconds=0))
        wait_for_backends([B], topology.pod, V4.get_external_ip(), 80)
        assert flow.query_backend() == V4.get_local_ip(1)
    assert (
        probe_backends(topology.pod, *WEB)
        == probe_backends(topology.outside, V4.get_external_ip(), 80)
        == {V4.get_local_ip(1)}
    )


def test_any_string_is_a_valid_zone_name(topology, manifests, start_agent):
    zones = ['a" } ; drop', "a__}___drop", "1", "_none", "ü\n\x1b[31m", "z" * 300, *(f"{i}" * 40 for i in range(6))]
    addresses = [V4.get_remote_ip(i + 1) for i in range(len(zones))]
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", list(map(make_endpoint, addresses, zones))),
    )
    agent = start_agent(manifests)
    wait_for_backends(addresses, topology.pod, *WEB)
    topology.outside.run_nft(topology.node.list_ruleset())
    manifests.apply(make_shift("one", zone=zones[0]), make_shift("two", zone=zones[4]))
    wait_for_backends(set(addresses) - {addresses[0], addresses[4]}, topology.pod, *WEB)
    assert "\x1b" not in agent.read_log() and r"ü\x0a\x1b[31m" in agent.read_log()
    assert send_request(topology.pod, *WEB).backend in addresses
