"""Active resets of established connections. test_stale_flows.c covers which connections get one."""

import socket

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS, PROGRAM, Agent
from lab.connections import Connections, check_exchange, fill_window, get_backoff_count, is_reset
from lab.host_network import attach_pods_to_bridge
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.simulated_nodes import SimulatedNodes
from lab.topology import NODE_NAME, V4
from lab.traffic import Flow, Load

PORT = 9000
NODE_PORT_BASE = 30000
DRAIN = dict(zone="b", drainSeconds=0)

# The sum of the delays between the attempts of one reset, in seconds.
RETRY_DURATION = 3.2

TRACKING_FIREWALL = """table inet firewall {
    chain input { type filter hook input priority 0; ct state invalid drop; }
    chain output { type filter hook output priority 0; ct state invalid drop; }
}"""
DROPPING_FIREWALL = """table inet firewall {
    chain check {
        ct state established accept
        meta l4proto != tcp accept
        ct state new tcp dport { 9000, 10249 } accept
    }
    chain input { type filter hook input priority 0; policy drop; jump check; }
    chain forward { type filter hook forward priority 0; policy drop; jump check; }
    chain output { type filter hook output priority 0; policy drop; jump check; }
}"""


def make_service_objects(family, index, endpoint, **spec):
    name = f"service-{index}"
    return [
        make_service(
            name,
            [family.get_cluster_ip(index)],
            [make_port(80, nodePort=NODE_PORT_BASE + index)],
            type="NodePort",
            externalIPs=[family.get_external_ip(index)],
            **spec,
        ),
        make_endpoint_slice(name, [endpoint], [make_port(PORT)]),
    ]


def add_siblings(manifests, family, indexes):
    """Gives each Service a backend that a drain of zone b can move its connections to."""
    sibling = make_endpoint(family.get_remote_ip(100), "a")
    slices = [make_endpoint_slice(f"service-{index}", [sibling], [make_port(PORT)], "-sibling") for index in indexes]
    manifests.write_list("siblings.json", slices)


def wait_for_resets(ends):
    """`ends` maps names to sockets."""

    def check_ends():
        open_ends = [name for name, end in ends.items() if not is_reset(end)]
        assert not open_ends, f"not reset: {open_ends}"
        return True

    wait_until(check_ends, timeout=20)


def get_both_ends(connections):
    return {f"{name}: {role}": end for name, pair in connections.items() for role, end in pair._asdict().items()}


def open_every_path(topology, family, connections, index):
    node_port, external_ip = NODE_PORT_BASE + index, family.get_external_ip(index)
    paths = {
        "Pod to ClusterIP": (topology.pod, family.get_cluster_ip(index), 80),
        "Pod to NodePort": (topology.pod, family.node, node_port),
        "host to ClusterIP": (topology.node, family.get_cluster_ip(index), 80),
        "host to NodePort": (topology.node, family.node, node_port),
        "outside to ClusterIP": (topology.outside, family.get_cluster_ip(index), 80),
        "outside to NodePort": (topology.outside, family.node, node_port),
        "outside to externalIP": (topology.outside, external_ip, 80),
    }
    return {f"{name} of Service {index}": connections.open(*path) for name, path in paths.items()}


def add_strict_firewalls(topology):
    topology.node.run_nft(DROPPING_FIREWALL)
    for namespace in topology.pod, topology.local, topology.remote, topology.outside:
        namespace.run_nft(TRACKING_FIREWALL)
    topology.node.set_sysctls({"ipv4/conf/all/rp_filter": 1, "netfilter/nf_conntrack_tcp_loose": 0})


@pytest.mark.parametrize("configure_network", [None, add_strict_firewalls, attach_pods_to_bridge])
def test_a_drain_resets_both_ends_on_every_path(topology, manifests, start_agent, family, configure_network):
    if configure_network:
        configure_network(topology)
    remote_ip, local_ip = family.get_remote_ip(1), family.get_local_ip(1)
    remote, local = make_endpoint(remote_ip, "b"), make_endpoint(local_ip, "b", NODE_NAME)
    hairpin, host_network = make_endpoint(family.pod, "b", NODE_NAME), make_endpoint(family.node, "b", NODE_NAME)
    for index, endpoint in enumerate([remote, local, hairpin, host_network], 1):
        manifests.apply(*make_service_objects(family, index, endpoint))
    manifests.apply(
        *make_service_objects(family, 5, remote, externalTrafficPolicy="Local"),
        *make_service_objects(family, 6, local, externalTrafficPolicy="Local"),
        *make_service_objects(family, 7, make_endpoint(family.get_remote_ip(2), "c")),
    )
    agent = start_agent(manifests)

    with Connections(PORT, topology.remote, topology.local, topology.pod, topology.node) as connections:
        drained = {}
        for index in 1, 2, 3, 4:
            drained |= open_every_path(topology, family, connections, index)
        drained["Pod to Local externalIP"] = connections.open(topology.pod, family.get_external_ip(5), 80)
        retained = [
            connections.open(topology.outside, family.node, NODE_PORT_BASE + 6),
            connections.open(topology.pod, remote_ip, PORT),
            *open_every_path(topology, family, connections, 7).values(),
        ]
        add_siblings(manifests, family, range(1, 7))
        manifests.apply(make_shift(**DRAIN))
        wait_for_resets(get_both_ends(drained))
        agent.wait_for_log(rf"reset {len(drained)} connections to backends past a drain deadline: .* and others")
        assert agent.get_metric("zoneproxy_connections_reset_total", cause="drain") == len(drained)
        for connection in retained:
            check_exchange(connection)
        assert not connections.has_unaccepted_connection()


def test_a_drain_resets_connections_in_every_state(topology, manifests, start_agent, family):
    manifests.apply(*make_service_objects(family, 1, make_endpoint(family.get_remote_ip(1), "b")))
    agent = start_agent(manifests)
    with Connections(PORT, topology.remote) as connections:
        names = "download", "upload", "full client", "full server", "back-off", "client FIN", "server FIN", "closed"
        drained = {name: connections.open(topology.pod, family.get_cluster_ip(), 80) for name in names}
        fill_window(drained["full client"].server)
        fill_window(drained["full server"].client)
        client_port = drained["back-off"].client.getsockname()[1]
        topology.node.run_nft(
            f"""table inet loss {{ chain forward {{
                type filter hook forward priority 0
                tcp sport {client_port} tcp flags psh drop
                tcp dport {client_port} tcp flags psh drop
            }}; }}"""
        )
        for end in drained["back-off"]:
            end.send(b"?")
        wait_until(lambda: all(get_backoff_count(end) for end in drained["back-off"]))
        drained["client FIN"].client.shutdown(socket.SHUT_WR)
        drained["server FIN"].server.shutdown(socket.SHUT_WR)
        for end in drained.pop("closed"):
            end.shutdown(socket.SHUT_WR)
        connections.start_stream(drained["download"].server, drained["download"].client)
        connections.start_stream(drained["upload"].client, drained["upload"].server)

        add_siblings(manifests, family, [1])
        manifests.apply(make_shift(**DRAIN))
        wait_for_resets(get_both_ends(drained))
        agent.wait_for_log(rf"reset {len(drained)} connections to backends past a drain deadline: \S+:{PORT}\n")
    assert "ESTABLISHED" not in topology.node.run("conntrack", "-L", "-f", family.name.lower())


def test_a_dead_node_s_clients_are_reset(topology, manifests, start_agent, family):
    add_strict_firewalls(topology)
    topology.node.run_nft("add rule inet firewall check ct state new tcp dport { 8080, 10250 } accept")
    peers = SimulatedNodes(topology, family, a=2, b=2)
    dead_node, live_node = peers.get_zone_members("b")
    dead_endpoint = make_endpoint(dead_node.pod, "b", dead_node.name)
    listed, removed, last = 2, 3, 4
    manifests.apply(*peers.make_objects(), *make_service_objects(family, listed, dead_endpoint))
    removed_service, removed_slice = make_service_objects(family, removed, dead_endpoint)
    manifests.apply(removed_service, removed_slice)
    last_service, last_slice = make_service_objects(family, last, dead_endpoint)
    last_slice["ports"] = [make_port(8080)]
    manifests.apply(last_service, last_slice)
    agent = start_agent(manifests, "--reset-after-seconds=1")
    wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="alive") == len(peers.members), 30)

    with Connections(PORT, topology.remote) as connections, Flow(topology.pod, dead_node.pod, 8080) as fallback:
        broken = open_every_path(topology, family, connections, listed)
        broken |= open_every_path(topology, family, connections, removed)
        broken["Pod to endpoint"] = connections.open(topology.pod, dead_node.pod, PORT)
        broken["host to endpoint"] = connections.open(topology.node, dead_node.pod, PORT)
        broken["sender"] = connections.open(topology.pod, family.get_cluster_ip(listed), 80)
        retained = connections.open(topology.pod, live_node.pod, PORT)
        assert fallback.query_backend(10) == dead_node.pod
        add_siblings(manifests, family, [listed, removed])

        peers.set_unreachable([dead_node])
        broken["sender"].client.send(b"?")
        with Load(topology.pod, family.get_cluster_ip(), 80, rate=100, timeout=0.5):
            agent.wait_for_log(f"node {dead_node.name} is dead")
            manifests.delete(removed_slice)
        wait_for_resets({name: connection.client for name, connection in broken.items()})
        agent.wait_for_log(r"reset \d+ connections to backends on an unreachable node")
        assert agent.get_metric("zoneproxy_connections_reset_total", cause="dead_node") == len(broken)
        check_exchange(retained)
        assert not is_reset(fallback.socket)


def drop_first_segment(namespace, flags):
    """Drops the first incoming segment with `flags` of each connection."""
    namespace.run_nft(
        f"""table inet loss {{
            set seen {{ type inet_service . inet_service; flags dynamic; }}
            chain input {{
                type filter hook input priority 0;
                tcp flags {flags} th sport . th dport != @seen add @seen {{ th sport . th dport }} counter drop
            }}
        }}"""
    )


def test_resets_survive_loss_and_leave_a_reused_port_alone(topology, manifests, start_agent, family):
    manifests.apply(*make_service_objects(family, 1, make_endpoint(family.get_remote_ip(1), "b")))
    agent = start_agent(manifests)
    frontend = family.get_cluster_ip(), 80
    with Connections(PORT, topology.remote) as connections:
        lossy = connections.open(topology.outside, *frontend)
        first = connections.open(topology.pod, *frontend)
        client_address = first.client.getsockname()
        drop_first_segment(topology.outside, "syn")
        drop_first_segment(topology.remote, "rst")

        add_siblings(manifests, family, [1])
        manifests.apply(make_shift(**DRAIN))
        wait_for_resets({"first": first.client})
        first.client.close()
        successor = connections.open(topology.pod, *frontend, source=client_address)
        assert successor.server.getsockname()[0].endswith(family.get_remote_ip(100))

        wait_for_resets(get_both_ends({"lossy": lossy}) | {"first": first.server})
        assert "packets 1 " in topology.outside.list_ruleset() and "packets 2 " in topology.remote.list_ruleset()
        agent.wait_for_timers(RETRY_DURATION)
        check_exchange(successor)
        assert not connections.has_unaccepted_connection()


def test_without_cap_net_raw_the_entry_is_only_deleted(topology, manifests):
    manifests.apply(*make_service_objects(V4, 1, make_endpoint(V4.get_remote_ip(1), "b")))
    command = "setpriv", "--bounding-set=-net_raw", PROGRAM
    agent = Agent(topology.node, *command, "run", *DEFAULT_FLAGS, *manifests.get_flags()).wait_until_serving()
    with Connections(PORT, topology.remote) as connections:
        client, _ = connections.open(topology.pod, V4.get_cluster_ip(), 80)
        add_siblings(manifests, V4, [1])
        manifests.apply(make_shift(**DRAIN))
        wait_until(lambda: f"sport={PORT}" not in topology.node.run("conntrack", "-L"))
        assert not is_reset(client)
        client.send(b"?")
        wait_for_resets({"client": client})
    agent.stop()
    assert agent.read_log().count("grant CAP_NET_RAW") == 1
    assert "grant CAP_NET_RAW" in topology.node.try_run(*command, "check", "--hostname-override", NODE_NAME).stdout
