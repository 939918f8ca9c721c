"""Coexistence with the marks, SNAT and routing rules of a network plugin. The rules are modelled, not real."""

import re
import socket
import struct

import pytest

from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service
from lab.topology import NODE_NAME, V4
from lab.traffic import Flow, probe_backends, send_request

SNAT_ADDRESS = "192.168.1.7"
COUNTER_RULES = """table ip watch { chain last { type filter hook postrouting priority 300;
    meta mark & 0x4000 != 0 counter comment "ours"
    tcp flags syn iifname "ext0" meta mark != 0x10000 counter comment "theirs"; }; }"""
CALICO = """table ip calico {
    chain mangle { type filter hook prerouting priority mangle; meta mark set meta mark | 0x10000; }
    chain outgoing { type nat hook postrouting priority %s; ip daddr 10.192.0.0/10 snat to %s; }
}"""
# Replies leave through the interface that received the connection. Connections from Pods use another routing table.
VPC = (
    """table ip aws {
    chain mangle { type filter hook prerouting priority mangle;
        iifname "ext0" fib daddr type local ct mark set ct mark | 0x80
        iifname "pod*" meta mark set ct mark & 0x80; }
    chain snat-chain { type nat hook postrouting priority srcnat;
        ip daddr != 10.0.0.0/8 fib daddr type != local oifname "eth0" snat to %s fully-random; }
}"""
    % SNAT_ADDRESS
)


def get_packet_count(topology, comment):
    return int(re.search(rf'packets (\d+) bytes \d+ comment "{comment}"', topology.node.list_ruleset())[1])


@pytest.fixture(params=["plugin-first", "agent-first"])
def start_with_plugin_rules(request, topology, manifests, start_agent):
    def load_rules(rules):
        topology.node.run_ip(f"address add {SNAT_ADDRESS}/24 dev eth0")
        steps = [lambda: topology.node.run_nft(rules + "\n" + COUNTER_RULES), lambda: start_agent(manifests)]
        for step in steps if request.param == "plugin-first" else steps[::-1]:
            step()

    return load_rules


@pytest.mark.parametrize("priority", ["srcnat", "srcnat - 50"])
def test_an_earlier_snat_skips_none_of_our_postrouting_work(topology, manifests, start_with_plugin_rules, priority):
    manifests.apply(
        make_service(
            "web", [V4.get_cluster_ip()], [make_port(80, nodePort=30080)], type="NodePort", sessionAffinity="ClientIP"
        ),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(i)) for i in range(1, 9)]),
    )
    start_with_plugin_rules(CALICO % (priority, SNAT_ADDRESS))
    assert (
        len(probe_backends(topology.outside, V4.node, 30080))
        == len(probe_backends(topology.pod, V4.get_cluster_ip(), 80))
        == 1
    )
    assert send_request(topology.outside, V4.node, 30080).client == V4.node
    assert send_request(topology.pod, V4.get_cluster_ip(), 80).client == SNAT_ADDRESS
    assert get_packet_count(topology, "ours") == get_packet_count(topology, "theirs") == 0


def test_policy_routing_by_connection_mark(topology, manifests, start_with_plugin_rules):
    manifests.apply(
        make_service(
            "web",
            [V4.get_cluster_ip()],
            [make_port(80, nodePort=30080)],
            type="NodePort",
            externalTrafficPolicy="Local",
        ),
        make_endpoint_slice(
            "web", [make_endpoint(V4.get_local_ip(1), node=NODE_NAME), make_endpoint(V4.get_remote_ip(1))]
        ),
    )
    topology.node.run_ip(
        "route add default via 192.168.1.254 table 2",
        "rule add pref 512 to 10.128.1.0/24 lookup main",
        "rule add pref 1024 fwmark 0x80/0x80 lookup main",
        "rule add pref 1536 from 10.128.1.0/24 lookup 2",
    )
    start_with_plugin_rules(VPC)
    assert send_request(topology.outside, V4.node, 30080) == (V4.get_local_ip(1), 8080, V4.outside)
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_local_ip(1), V4.get_remote_ip(1)}
    assert send_request(topology.pod, V4.get_cluster_ip(), 80).client == V4.pod
    assert send_request(topology.pod, V4.get_peer_ip(1), 8080).client == SNAT_ADDRESS


def test_a_tunnel_s_outer_packet_is_not_masqueraded(topology, manifests, start_agent):
    for namespace, local_address, remote_address, overlay_index in (
        (topology.node, V4.node, "192.168.1.254", 1),
        (topology.remote, "192.168.1.254", V4.node, 2),
    ):
        namespace.run_ip(
            f"link add name overlay type vxlan id 1 local {local_address} remote {remote_address} dstport 4789",
            f"address add 10.130.0.{overlay_index}/30 dev overlay",
            "link set overlay up",
        )
    topology.node.run_ip("route add 10.192.0.0/10 via 10.130.0.2")
    topology.node.run_nft(
        COUNTER_RULES
        + """\ntable ip outer { chain c { type filter hook postrouting priority 300;
        udp dport 4789 counter comment "sent"; udp dport 4789 ct status snat counter comment "translated"; }; }"""
    )
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))])
    )
    start_agent(manifests)
    assert send_request(topology.node, V4.get_cluster_ip(), 80) == (V4.get_remote_ip(1), 8080, "10.130.0.1")
    assert (
        get_packet_count(topology, "sent") > 0
        and get_packet_count(topology, "translated") == get_packet_count(topology, "ours") == 0
    )


def compute_checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return ~(total % 0xFFFF or 0xFFFF) & 0xFFFF


def test_a_segment_outside_the_window_does_not_end_a_connection(topology, manifests, start_agent):
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))])
    )
    start_agent(manifests, "--conntrack-tcp-be-liberal").wait_for_event_loop()
    with (
        topology.remote.create_socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP) as raw_socket,
        Flow(topology.pod, V4.get_cluster_ip(), 80) as flow,
    ):
        raw_socket.bind((V4.get_remote_ip(1), 0))
        assert flow.query_backend() == V4.get_remote_ip(1)
        client_port, _, first = struct.unpack("!HHI", raw_socket.recv(100)[20:28])
        acknowledged = struct.unpack("!I", raw_socket.recv(100)[28:32])[0]
        segment = (
            struct.pack(
                "!HHIIBBHHH",
                8080,
                client_port,
                (acknowledged + (1 << 29)) % 2**32,
                (first + 3) % 2**32,
                5 << 4,
                0x18,
                500,
                0,
                0,
            )
            + b"data"
        )
        pseudo_header = (
            socket.inet_aton(V4.get_remote_ip(1)) + socket.inet_aton(V4.pod) + struct.pack("!HH", 6, len(segment))
        )
        raw_socket.sendto(
            segment[:16] + struct.pack("!H", compute_checksum(pseudo_header + segment)) + segment[18:], (V4.pod, 0)
        )
        assert [flow.query_backend() for _ in range(20)] == [V4.get_remote_ip(1)] * 20
