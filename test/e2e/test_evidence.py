"""Each sign that a node has failed, and each sign that it has not, with real packets."""

import contextlib
import resource
import select
import socket
import threading

import pytest

from lab import wait_until
from lab.connections import Connections, fill_window, is_reset
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_port, make_service
from lab.simulated_nodes import SimulatedNodes, count_health_transitions, wait_for_alive_peers
from lab.topology import V4
from lab.traffic import RESET, Flow, Load, send_request, wait_for_backends

SHORT_RESET_DELAY = "--reset-after-seconds=0.5"
NO_EJECTION = "--eject-endpoints=false"


def wait_for_reset(flow):
    """Sends nothing, like a client that is blocked in a read."""
    flow.socket.settimeout(20)
    with pytest.raises(ConnectionResetError):
        flow.socket.recv(1)


def assert_flows_work(flows, without=()):
    others = {member: flow for member, flow in flows.items() if member not in without}
    assert {member.pod: flow.query_backend(3) for member, flow in others.items()} == {
        member.pod: member.pod for member in others
    }


def make_slice(members, **conditions):
    endpoints = [make_endpoint(member.pod, member.zone, member.name, **conditions) for member in members]
    return make_endpoint_slice("web", endpoints, [make_port(8080)], "-0")


def make_unready_node(member):
    node = make_node(member.name, member.zone, [member.address])
    node["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    return node


def get_dead_nodes(agent):
    return {line.split("node ")[1].split()[0] for line in agent.read_log().splitlines() if " is dead: " in line}


def test_one_sending_connection_releases_all_clients_of_a_zone(topology, manifests, start_agent, family):
    peers = SimulatedNodes(topology, family, a=2, b=3, c=2)
    failed_nodes = peers.get_zone_members("b")
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_RESET_DELAY), 7)
    flows = peers.open_flows()
    peers.set_unreachable(failed_nodes)
    assert flows[failed_nodes[0]].query_backend(20) == RESET
    for member in failed_nodes[1:]:
        wait_for_reset(flows[member])
    assert_flows_work(flows, without=failed_nodes)
    agent.wait_for_log("node b-0 is dead: .*acknowledged")
    agent.wait_for_log("resetting the connections to node b-0: ")


@pytest.mark.parametrize("extra_count", [0, 4000])
def test_a_stalled_connection_is_found_among_many(topology, manifests, start_agent, extra_count):
    """The agent polls up to 4,000 connections, and probes their nodes instead if there are more."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    peers = SimulatedNodes(topology, a=200, b=200)
    failed_node = peers.members[123]
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_RESET_DELAY), 400)
    flows = peers.open_flows()
    extra_flows = [Flow(topology.pod, peers.members[0].pod, 8080) for _ in range(extra_count)]
    assert all(flow.query_backend(3) == peers.members[0].pod for flow in extra_flows)
    if extra_flows:
        probe_count = agent.get_metric("zoneproxy_probes_total")
        wait_until(lambda: agent.get_metric("zoneproxy_probes_total") > probe_count + 1000, 20)
    peers.set_unreachable([failed_node])
    assert flows[failed_node].query_backend(20) == RESET
    assert_flows_work(flows, without=[failed_node])
    assert get_dead_nodes(agent) == {failed_node.name}


def test_direct_connections_are_evidence_and_are_reset(topology, manifests, start_agent, family):
    peers = SimulatedNodes(topology, family, a=2, b=3)
    pooled_node, connected_node = peers.get_zone_members("b")[:2]
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_RESET_DELAY), 5)
    flows = {member: Flow(topology.pod, member.pod, 8080) for member in peers.members if member != connected_node}
    assert_flows_work(flows)
    mesh_flow = Flow(topology.pod, pooled_node.pod, 8082)  # no slice lists this port
    assert mesh_flow.query_backend() == pooled_node.pod
    peers.set_unreachable([pooled_node, connected_node])
    with Load(topology.node, connected_node.pod, 8080, rate=5, timeout=1):
        assert flows[pooled_node].query_backend(20) == RESET
        agent.wait_for_log("node b-1 is dead: .*connection attempt")
    wait_for_reset(mesh_flow)
    assert_flows_work(flows, without=[pooled_node])


def test_connections_are_reset_after_their_endpoint_and_node_are_deleted(topology, source, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    failed_node = peers.members[-1]
    source.apply(*peers.make_objects())
    wait_for_alive_peers(start_agent(source, SHORT_RESET_DELAY), 4)
    flows = peers.open_flows()
    direct_flow = Flow(topology.pod, failed_node.pod, 8080)
    assert direct_flow.query_backend() == failed_node.pod
    peers.set_unreachable([failed_node])
    source.apply(make_slice(peers.members[:-1]))
    source.delete(make_node(failed_node.name))
    wait_for_reset(flows[failed_node])
    wait_for_reset(direct_flow)
    assert_flows_work(flows, without=[failed_node])


def test_connections_to_the_only_backend_are_reset_once_it_is_replaced(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    failed_node, live_node = peers.members[-2:]
    manifests.apply(*peers.make_objects(), make_service("single", [V4.get_cluster_ip(2)]))

    def set_members(*members):
        endpoints = [make_endpoint(member.pod, member.zone, member.name) for member in members]
        manifests.apply(make_endpoint_slice("single", endpoints))

    set_members(failed_node)
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_RESET_DELAY), 4)
    flows = peers.open_flows()
    single_flow = Flow(topology.pod, V4.get_cluster_ip(2), 80)
    assert single_flow.query_backend() == failed_node.pod
    peers.set_unreachable([failed_node])
    assert flows[failed_node].query_backend(20) == RESET
    with agent.wait_for_sync():
        set_members()
    agent.wait_for_timers(0.7)
    assert not is_reset(single_flow.socket)
    set_members(live_node)
    wait_for_reset(single_flow)


def test_waiting_clients_are_reset_once_the_node_or_its_endpoints_turn_unready(topology, source, start_agent):
    peers = SimulatedNodes(topology, a=3, b=3)
    first_node, second_node = peers.get_zone_members("b")[:2]
    source.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(source, SHORT_RESET_DELAY), 6)
    flows = peers.open_flows()
    peers.set_unreachable([first_node, second_node])
    wait_until(lambda: agent.get_metric("zoneproxy_probes_lost_total") >= 12, 20)
    assert not count_health_transitions(agent)

    source.apply(make_unready_node(first_node))
    wait_for_reset(flows[first_node])
    assert get_dead_nodes(agent) == {first_node.name}

    endpoint_slice = make_slice([member for member in peers.members if member != second_node])
    endpoint_slice["endpoints"] += make_slice([second_node], ready=False, serving=False)["endpoints"]
    source.apply(endpoint_slice)
    wait_for_reset(flows[second_node])
    assert_flows_work(flows, without=[first_node, second_node])


def test_waiting_clients_are_reset_if_the_node_turned_unready_before_it_failed(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    failed_node = peers.members[-1]
    manifests.apply(*peers.make_objects(), make_unready_node(failed_node))
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_RESET_DELAY), 4)
    flows = peers.open_flows()
    probe_count = agent.get_metric("zoneproxy_probes_total")
    wait_until(lambda: agent.get_metric("zoneproxy_probes_total") >= probe_count + 2 * len(peers.members))
    assert not count_health_transitions(agent)
    peers.set_unreachable([failed_node])
    wait_for_reset(flows[failed_node])


def test_a_withdrawn_pod_route_is_evidence(topology, manifests, start_agent, family):
    peers = SimulatedNodes(topology, family, a=100, b=100)
    failed_node, live_node = peers.members[-2:]
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests), 200)
    peers.set_unreachable([failed_node])
    topology.node.run_ip(f"route add unreachable {failed_node.pod}", f"route add blackhole {live_node.pod}")
    agent.wait_for_log(f"node {failed_node.name} is dead: .*route")
    assert get_dead_nodes(agent) == {failed_node.name}


def test_a_reset_delay_of_zero_keeps_connections(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    failed_node = peers.members[-1]
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests, "--reset-after-seconds=0"), 4)
    flow = peers.open_flows()[failed_node]
    peers.set_unreachable([failed_node])
    flow.socket.send(b"?\n")
    agent.wait_for_log("is dead")
    assert not select.select([flow.socket], [], [], 6)[0]  # longer than the default delay
    peers.set_unreachable([])
    flow.socket.settimeout(20)
    assert flow.socket.recv(512).startswith(failed_node.pod.encode())


def test_a_single_connect_is_moved_although_it_marks_no_node_with_connections(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=4, b=4)
    failed_node = peers.members[-1]
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests, NO_EJECTION), 8)
    flows = peers.open_flows()
    peers.set_unreachable([failed_node])
    for _ in range(200):
        with Flow(topology.pod, V4.get_cluster_ip(), 80) as flow:
            assert flow.query_backend(15) in peers.get_pod_ips([failed_node])
            retransmission_count = flow.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)[100]
        if retransmission_count:
            break
    assert retransmission_count and not count_health_transitions(agent)
    peers.set_unreachable([])
    assert_flows_work(flows)


@contextlib.contextmanager
def repeat_in_thread(action):
    stopped = threading.Event()

    def repeat():
        while not stopped.wait(0.002):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@pytest.fixture
def connections(topology):
    with Connections(9000, topology.remote, topology.pod) as connections:
        yield connections


def test_established_connections_prove_life_when_all_new_connects_are_dropped(
    topology, manifests, start_agent, connections
):
    """Each node of zone b drops the SYNs of probes and of clients, and has one other kind of traffic."""
    peers = SimulatedNodes(topology, a=6, b=5)
    uploading, inbound, full_window, deleted_pod, single_connect = peers.get_zone_members("b")
    deleted_pod_ip = V4.get_remote_ip(99)
    old_slice = make_endpoint_slice("old", [make_endpoint(deleted_pod_ip, "b", deleted_pod.name)])
    manifests.apply(*peers.make_objects(), make_service("old", [V4.get_cluster_ip(2)]), old_slice)
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_RESET_DELAY, NO_EJECTION), 11)
    flows = peers.open_flows()
    upload = connections.open(topology.pod, uploading.pod, 9000)
    download = connections.open(topology.remote, V4.pod, 9000, source=(inbound.pod, 0))
    blocked = connections.open(topology.pod, full_window.pod, 9000)
    fill_window(blocked.client)

    # The stalled connection to a deleted Pod is older than its node's last answer.
    stale_flow = Flow(topology.pod, V4.get_cluster_ip(2), 80)
    assert stale_flow.query_backend() == deleted_pod_ip
    peers.set_blocked([deleted_pod_ip])
    stale_flow.socket.send(b"?\n")
    stale_flow.socket.setsockopt(socket.IPPROTO_TCP, 19, 1)  # TCP_REPAIR, so that close() sends nothing
    stale_flow.socket.close()
    manifests.delete(old_slice)
    agent.wait_for_timers(3)

    # The delay keeps the upload's data unacknowledged at all times.
    peers.add_delay(0.02, [uploading])
    addresses = ", ".join(f"{member.address}, {member.pod}" for member in peers.get_zone_members("b"))
    topology.remote.run_nft(f"add rule inet faults ingress ip daddr {{ {addresses} }} tcp flags syn drop")

    def transfer_data():
        for sender, receiver in upload, download:
            sender.send(b"x")
            if select.select([receiver], [], [], 0)[0]:
                receiver.recv(4096)

    upload.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with (
        repeat_in_thread(transfer_data),
        Load(topology.pod, uploading.pod, 8080, rate=5, timeout=1),
        Load(topology.pod, inbound.pod, 8080, rate=5, timeout=1),
    ):
        send_request(topology.pod, single_connect.pod, 8080, timeout=7)
    assert not count_health_transitions(agent)
    assert_flows_work(flows)
    assert not any(is_reset(end) for end in (*upload, *download, *blocked))


def test_an_answering_pod_proves_life_when_its_node_drops_probes(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    blocked_node, denied_pod_ip = peers.members[-1], V4.get_remote_ip(99)
    manifests.apply(
        *peers.make_objects(),
        make_service("denied", [V4.get_cluster_ip(2)]),
        make_endpoint_slice("denied", [make_endpoint(denied_pod_ip, "b", blocked_node.name)]),
    )
    agent = wait_for_alive_peers(start_agent(manifests, SHORT_RESET_DELAY), 4)
    flows = peers.open_flows()
    peers.set_blocked([blocked_node.address, denied_pod_ip])
    with Load(topology.pod, V4.get_cluster_ip(2), 80, rate=10, timeout=1):
        wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="alive") == 3, 30)
    assert not count_health_transitions(agent)
    assert_flows_work(flows)


def test_the_only_other_node_is_detected(topology, manifests, start_agent, family):
    peers = SimulatedNodes(topology, family, a=1)
    local_ip = family.get_local_ip(1)
    manifests.apply(*peers.make_objects(), make_endpoint_slice("web", [make_endpoint(local_ip, "a", "node-a")]))
    agent = wait_for_alive_peers(start_agent(manifests, NO_EJECTION), 1)
    topology.remote.run_nft("add rule inet faults ingress tcp dport 10250 drop")  # as a cloud gateway does
    peers.set_unreachable(peers.members)
    with peers.make_load() as load:
        agent.wait_for_log("node a-0 is dead")
        wait_for_backends(local_ip, topology.pod, family.get_cluster_ip(), 80)
    assert load.get_stalls() and not load.get_failures()


def test_half_of_all_nodes_fail_in_all_zones(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=100, b=100, c=100)
    failed_nodes, used_nodes = peers.members[::2], peers.members[::29]
    endpoints = [make_endpoint(member.pod, member.zone, member.name) for member in used_nodes]
    manifests.apply(
        *peers.make_objects(), make_service("used", [V4.get_cluster_ip(2)]), make_endpoint_slice("used", endpoints)
    )
    agent = wait_for_alive_peers(start_agent(manifests, NO_EJECTION), 300)
    peers.set_unreachable(failed_nodes)
    with Load(topology.pod, V4.get_cluster_ip(2), 80, rate=100, timeout=8) as load:
        wait_until(lambda: get_dead_nodes(agent) >= {member.name for member in used_nodes if member in failed_nodes})
    assert load.get_stalls() and not load.get_failures()
    assert get_dead_nodes(agent) <= {member.name for member in failed_nodes}


def test_one_dead_node_does_not_shift_a_zone_whose_other_nodes_drop_probes(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=3, b=10)
    failed_node, *unprobed_nodes = peers.get_zone_members("b")
    peers.set_blocked(member.address for member in unprobed_nodes)
    manifests.apply(*peers.make_objects())
    agent = wait_for_alive_peers(start_agent(manifests, NO_EJECTION), 4)
    peers.set_unreachable([failed_node])
    with Load(topology.pod, failed_node.pod, 8080, rate=10, timeout=1) as load:
        agent.wait_for_log("node b-0 is dead")
        load.wait_for_requests(20)
    wait_for_backends(peers.get_pod_ips([failed_node]), topology.pod, V4.get_cluster_ip(), 80)
    assert count_health_transitions(agent) == 1
