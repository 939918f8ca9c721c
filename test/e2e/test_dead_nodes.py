"""Detection of unreachable nodes and zones, with real packets. test_detector_*.c cover the edge cases."""

import re
import signal
import time

import pytest

from lab import wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_port, make_service, make_shift
from lab.simulated_nodes import SimulatedNodes, count_health_transitions, wait_for_alive_peers
from lab.topology import V4
from lab.traffic import Load, fetch_url, probe_backends, send_request, wait_for_backends

SHORT_HOLD_DOWN = "--probe-hold-down-seconds=1"


def test_a_dead_node_is_excluded_and_no_connect_fails(topology, source, start_agent, family):
    peers = SimulatedNodes(topology, family, a=2, b=2, c=2)
    failed_node = peers.get_zone_members("b")[0]
    source.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(source, SHORT_HOLD_DOWN), 6)
    peers.set_unreachable([failed_node])  # before the load, because an established request would fail
    with peers.make_load() as load:
        agent.wait_for_log(r"node b-0 is dead: \d+ probes and \d+ connection attempts? went unanswered")
        wait_for_backends(peers.get_pod_ips([failed_node]), topology.pod, family.get_cluster_ip(), 80)
    assert load.get_stalls() and not load.get_failures()
    assert (
        agent.get_metric("zoneproxy_peer_nodes", state="dead") == agent.get_metric("zoneproxy_endpoints_left_out") == 1
    )
    assert fetch_url(topology.node, "127.0.0.1", 10256, "/healthz").status == 200
    peers.set_unreachable([])
    agent.wait_for_log("node b-0 is back")
    wait_for_backends(peers.get_pod_ips(), topology.pod, family.get_cluster_ip(), 80)
    assert count_health_transitions(agent) == 2


def test_an_unreachable_zone_with_most_nodes_is_excluded_without_the_api_server(topology, api, start_agent):
    peers = SimulatedNodes(topology, a=30, b=70)
    peers.add_delay(0.002, peers.get_zone_members("b"))
    api.run_in_parallel(api.apply, peers.make_objects())
    agent = wait_for_alive_peers(start_agent(api, SHORT_HOLD_DOWN), 100)
    api.api_server.send_signal(signal.SIGSTOP)
    try:
        peers.set_unreachable(peers.get_zone_members("b"))
        with peers.make_load() as load:
            agent.wait_for_log("zone b is unreachable")
            wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="dead") == 70)
        assert load.get_stalls() and not load.get_failures()
    finally:
        api.api_server.send_signal(signal.SIGCONT)
    peers.set_unreachable([])
    wait_for_backends(peers.get_pod_ips(), topology.pod, V4.get_cluster_ip(), 80, timeout=30, count=2000)

    def list_event_reasons():
        return [
            event["reason"]
            for event in api.call_api("GET", "/api/v1/namespaces/default/events")["items"]
            if event["source"].get("component") == "zoneproxy"
        ]

    wait_until(lambda: "ZoneShifted" in list_event_reasons() and "NodeUnreachable" in list_event_reasons(), 30)
    assert len(list_event_reasons()) <= 11


def test_health_transitions_are_posted_as_events(topology, api, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    api.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(api, SHORT_HOLD_DOWN), 4)
    with peers.make_load():
        peers.set_unreachable(peers.get_zone_members("b")[:1])
        agent.wait_for_log("is dead")
    peers.set_unreachable([])
    wait_until(lambda: agent.get_metric("zoneproxy_events_total", outcome="posted") == 2)
    described = api.run_kubectl("describe", "node", "b-0").stdout
    assert "NodeUnreachable" in described and "NodeReachable" in described and "Seen from node-a" in described


def test_resets_and_suppressed_detection_are_posted_as_events(topology, api, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    failed_node = peers.members[-1]
    api.apply(*peers.make_objects())
    wait_for_alive_peers(start_agent(api, "--reset-after-seconds=0.5"), 4)
    flows = peers.open_flows()

    def list_events():
        events = api.call_api("GET", "/api/v1/namespaces/default/events")["items"]
        return {(event["reason"], event["involvedObject"]["name"]) for event in events}

    peers.set_unreachable([failed_node])
    flows[failed_node].socket.send(b"?\n")
    wait_until(lambda: ("ConnectionsReset", failed_node.name) in list_events(), 20)
    peers.set_unreachable(peers.members)
    wait_until(lambda: ("DetectionSuppressed", "node-a") in list_events(), 20)


def test_a_zone_that_loses_packets_is_shifted_unless_a_manual_shift_applies(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=3, c=3)
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_HOLD_DOWN), 8)
    with peers.make_load():
        peers.set_packet_loss(30, peers.get_zone_members("c"))
        agent.wait_for_log("zone c is degraded", timeout=30)
    wait_for_backends(peers.get_pod_ips(peers.get_zone_members("c")), topology.pod, V4.get_cluster_ip(), 80)
    manifests.apply(make_shift(zone="b"))
    agent.wait_for_log("shift detected:autoshift no longer applies")
    manifests.delete(make_shift())
    peers.set_packet_loss(0, [])
    agent.wait_for_log("zone c is back", timeout=40)
    wait_for_backends(peers.get_pod_ips(), topology.pod, V4.get_cluster_ip(), 80, timeout=30)


def test_unanswered_datagrams_count_only_for_backends_that_have_replied(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    manifests.apply(
        *peers.make_objects("UDP"),
        make_service("one-way", [V4.get_cluster_ip(2)], [make_port(80, "UDP")]),
        make_endpoint_slice("one-way", [make_endpoint(V4.get_remote_ip(99), "b", "b-1")], [make_port(8080, "UDP")]),
    )
    agent = wait_for_alive_peers(start_agent(manifests), 4)
    peers.set_blocked([V4.get_remote_ip(99), peers.get_zone_members("b")[1].address])
    for _ in range(60):
        send_request(topology.pod, V4.get_cluster_ip(2), 80, "UDP", timeout=0.05)
    assert not count_health_transitions(agent)
    peers.set_blocked([])
    peers.set_unreachable(peers.get_zone_members("b")[:1])
    wait_until(
        lambda: (
            send_request(topology.pod, V4.get_cluster_ip(), 80, "UDP", timeout=0.05) and count_health_transitions(agent)
        ),
        20,
    )
    wait_for_backends(peers.get_pod_ips(peers.get_zone_members("b")[:1]), topology.pod, V4.get_cluster_ip(), 80, "UDP")


@pytest.mark.parametrize("fault", ["firewall", "idle firewall", "policy", "delay", "isolated", "paused"])
def test_faults_that_must_not_mark_a_node_unreachable(topology, manifests, start_agent, fault):
    peers = SimulatedNodes(topology, a=2, b=3, c=3)
    manifests.apply(*peers.make_objects())
    if fault == "idle firewall":
        manifests.apply(make_shift(zone="b"))
    agent = wait_for_alive_peers(start_agent(manifests), 8)
    with peers.make_load() as load:
        if "firewall" in fault:
            peers.set_blocked(member.address for member in peers.get_zone_members("b"))
        elif fault == "policy":
            peers.set_blocked(member.pod for member in peers.get_zone_members("b"))
        elif fault == "delay":
            peers.add_delay(0.6, peers.get_zone_members("b"))
            time.sleep(4)  # this fault lasts longer than the others
        else:
            peers.set_unreachable(peers.members)
        if fault == "paused":
            time.sleep(0.6)  # the agent stops with lost probes recorded, but before the detection time
            agent.process.send_signal(signal.SIGSTOP)
        time.sleep(3.5)  # the duration of the fault, several times the detection time
        peers.set_unreachable([])
        peers.set_blocked([])
        agent.process.send_signal(signal.SIGCONT)
        probe_count = agent.get_metric("zoneproxy_probes_total")
        load.wait_for_requests(150)
        wait_until(lambda: agent.get_metric("zoneproxy_probes_total") >= probe_count + len(peers.members))
    assert not count_health_transitions(agent)


def test_a_probe_is_never_accepted_and_a_reset_counts_as_a_reply(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, b=2)
    with topology.remote.create_socket() as kubelet:
        kubelet.bind((peers.members[0].address, 10250))
        kubelet.listen()
        kubelet.settimeout(2.5)
        manifests.apply(*peers.make_objects())
        wait_for_alive_peers(start_agent(manifests), 2)
        with pytest.raises(TimeoutError):
            kubelet.accept()


def test_a_node_that_never_answered_is_unmonitored_and_not_dead(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    peers.set_unreachable(peers.get_zone_members("b")[:1])
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests), 3)
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=20, timeout=1.5):
        agent.wait_for_log("1 of the nodes with endpoints, such as b-0, is unmonitored")
    assert agent.get_metric("zoneproxy_peer_nodes", state="unprotected") == 1 and not count_health_transitions(agent)


def test_a_dead_node_never_empties_a_port_and_a_new_address_clears_it(topology, source, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    failed_node = peers.get_zone_members("b")[0]
    source.apply(
        *peers.make_objects(),
        make_service("lonely", [V4.get_cluster_ip(2)]),
        make_endpoint_slice("lonely", [make_endpoint(V4.get_remote_ip(99), "b", failed_node.name)]),
    )
    agent = wait_for_alive_peers(start_agent(source), 4)
    with peers.make_load():
        peers.set_blocked([V4.get_remote_ip(99)])
        peers.set_unreachable([failed_node])
        agent.wait_for_log("is dead")
    peers.set_blocked([])
    assert probe_backends(topology.pod, V4.get_cluster_ip(2), 80) == {V4.get_remote_ip(99)}
    assert agent.get_metric("zoneproxy_fallback_ports") == 1
    peers.set_blocked([failed_node.address])
    peers.set_unreachable([])
    source.apply(make_node(failed_node.name, "b", [V4.get_peer_ip(77)]))
    wait_for_backends(peers.get_pod_ips(), topology.pod, V4.get_cluster_ip(), 80, timeout=30)


def test_no_probe_is_sent_with_detection_disabled(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    manifests.apply(*peers.make_objects())
    topology.remote.run_nft(
        "table inet probes { chain c { type filter hook prerouting priority raw - 1; tcp dport 10250 counter; }; }"
    )

    def count_probes():
        listing = topology.remote.run("nft", "list", "table", "inet", "probes")
        return int(re.search(r"packets (\d+)", listing)[1])

    agent = start_agent(manifests, "--detect-dead-nodes=false")
    peers.set_unreachable(peers.get_zone_members("b")[:1])
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100, timeout=1.5) as load:
        load.wait_for_requests(100)
    assert load.get_failures()
    assert count_probes() == 0

    agent.stop()
    start_agent(manifests)
    wait_until(count_probes)


def test_a_restart_without_detection_uses_a_dead_node_again(topology, api, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2, c=2)
    api.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(api), 6)
    peers.set_unreachable(peers.get_zone_members("b")[:1])
    with peers.make_load():
        agent.wait_for_log("node b-0 is dead")
    wait_until(lambda: agent.get_metric("zoneproxy_endpoints_left_out") == 1)
    agent.stop()
    peers.set_unreachable([])
    agent = start_agent(api, "--detect-dead-nodes=false")
    wait_for_backends(peers.get_pod_ips(), topology.pod, V4.get_cluster_ip(), 80)
    assert agent.get_metric("zoneproxy_endpoints_left_out") == 0
