"""Coexistence with other programs' rules: hostPorts, a bridge, Calico, and readers of a large ruleset."""

import socket
import time

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS, get_runtime_directory
from lab.host_network import BRIDGE, add_foreign_rules, add_host_ports, attach_pods_to_bridge
from lab.kube_proxy import apply_web_service
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.topology import FAMILIES, NODE_NAME, V4, V6
from lab.traffic import DROPPED, REFUSED, probe_backends, send_request, start_backend, wait_for_backends


@pytest.mark.parametrize("host_port_first", [True, False])
def test_a_service_takes_precedence_over_a_host_port(topology, manifests, start_agent, host_port_first):
    attach_pods_to_bridge(topology)
    start_backend(topology.pod, 8080)
    manifests.apply(
        make_service(
            "web",
            [V4.get_cluster_ip(), V6.get_cluster_ip()],
            [make_port(80, name="", nodePort=30080), make_port(81, name="unused")],
            ingress=[{"ip": family.node} for family in FAMILIES],
            type="LoadBalancer",
            loadBalancerSourceRanges=[f"{V4.outside}/32", f"{V6.outside}/128"],
        ),
        *(make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1))]) for family in FAMILIES),
    )
    steps = [lambda: add_host_ports(topology, [80, 81, 82, 30080]), lambda: start_agent(manifests)]
    for step in steps if host_port_first else reversed(steps):
        step()
    for family in FAMILIES:
        wait_for_backends(family.pod, topology.outside, family.node, 82)
        assert (
            probe_backends(topology.outside, family.node, 80)
            == probe_backends(topology.node, family.node, 30080)
            == {family.get_remote_ip(1)}
        )
        assert send_request(topology.outside, family.node, 80, source=family.get_client_ip(1), timeout=0.2) == DROPPED
        assert send_request(topology.outside, family.node, 81) == REFUSED


def test_the_aws_egress_mark_stays_off_service_connections(topology, manifests, start_agent):
    """Rules modelled on the AWS VPC CNI, which marks at priority -100 what leaves the VPC."""
    apply_web_service(manifests, 1)
    agent = start_agent(manifests)
    topology.node.run_nft(
        """table ip aws {
        chain connmark { type nat hook prerouting priority dstnat;
            iifname "pod*" ip daddr != 10.128.0.0/9 ct mark set ct mark | 0x80 meta mark set ct mark; }
        chain source-check { type filter hook forward priority 0; meta mark & 0x80 != 0 drop; ct mark 0x80 drop; }
        }"""
    )
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}
    agent.stop()
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}
    assert send_request(topology.pod, V4.get_peer_ip(1), 8080, timeout=0.2) == DROPPED


def test_a_bridge_that_bypasses_netfilter_is_reported(topology, manifests, start_agent, run_zoneproxy):
    def check_host():
        return run_zoneproxy("check", *DEFAULT_FLAGS, *manifests.get_flags())

    manifests.apply(
        make_service("web", [V6.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(V6.get_local_ip(1), node=NODE_NAME)]),
    )
    topology.node.set_sysctls({"bridge/bridge-nf-call-iptables": 0, "bridge/bridge-nf-call-ip6tables": 0})
    assert check_host().returncode == 0
    attach_pods_to_bridge(topology)
    assert check_host().returncode == 0

    topology.node.set_sysctls({"bridge/bridge-nf-call-ip6tables": 0})
    expected_message = (
        f"the bridge {BRIDGE} cannot reach each other through Services; set net.bridge.bridge-nf-call-ip6tables=1"
    )
    start_agent(manifests).wait_for_log(expected_message)
    assert send_request(topology.pod, V6.get_cluster_ip(), 80) == DROPPED
    assert check_host().returncode == 1 and expected_message in check_host().stdout
    topology.node.run_ip(f"link set {BRIDGE} type bridge nf_call_ip6tables 1")
    wait_for_backends(V6.get_local_ip(1), topology.pod, V6.get_cluster_ip(), 80)
    assert check_host().returncode == 0


def test_calico_s_automatic_mode_is_reported_before_the_takeover(topology, manifests, start_agent, run_zoneproxy):
    for table, is_named in ("calico", False), ("kube-proxy", True):
        topology.node.run_nft(f"add table ip {table}")
        assert (
            "nftablesMode: Enabled" in run_zoneproxy("check", *DEFAULT_FLAGS, *manifests.get_flags()).stdout
        ) == is_named
    start_agent(manifests).wait_for_log("nftablesMode: Enabled")


def change_endpoints_until(manifests, condition, limit=3000):
    """Makes about 100 changes a second. Returns how many it made."""
    for count in range(1, limit):
        manifests.apply(make_endpoint_slice("busy", [make_endpoint(V4.get_remote_ip(100 + count))]))
        if condition():
            return count
        time.sleep(0.01)
    raise AssertionError(f"the condition is still false after {limit} changes")


def test_iptables_save_finishes_under_sustained_change(topology, manifests, start_agent):
    add_foreign_rules(topology.node, 20000)
    manifests.apply(make_service("busy", [V4.get_cluster_ip(2)]))
    agent = start_agent(manifests, "-v=4")
    change_endpoints_until(manifests, lambda: agent.read_log().count("synced 1 changed") > 20)
    reader = topology.node.spawn("iptables-save")
    count = change_endpoints_until(manifests, lambda: not reader.is_running())
    assert reader.read_output().count("\n-A ") == 20000
    wait_for_backends(V4.get_remote_ip(100 + count), topology.pod, V4.get_cluster_ip(2), 80)


def test_a_shift_is_never_deferred(topology, manifests, start_agent):
    """With this many rules ordinary changes are deferred by 3 s, even while `top` polls."""
    add_foreign_rules(topology.node, 120000)
    manifests.apply(make_service("busy", [V4.get_cluster_ip(2)]), make_service("web", [V4.get_cluster_ip()]))
    manifests.apply(
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1), "a"), make_endpoint(V4.get_remote_ip(2), "b")])
    )
    agent = start_agent(manifests, "-v=4")

    def is_deferred_across_top_request():
        log = agent.read_log()
        if log.rfind("deferring") <= log.rfind("synced"):
            return False
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"{get_runtime_directory(topology.node)}/control.sock")
            client.sendall(b"GET /top/new HTTP/1.0\r\n\r\n")
            assert b" 200 " in client.recv(4096)
        return agent.read_log().count("synced") == log.count("synced")

    change_endpoints_until(manifests, is_deferred_across_top_request)
    manifests.apply(make_shift(zone="b"))
    agent.wait_for_log("shift shift applies")
    agent.wait_for_event_loop()
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}


def test_no_change_is_deferred_without_foreign_rules(topology, manifests, start_agent):
    manifests.apply(make_service("busy", [V4.get_cluster_ip(2)]))
    agent = start_agent(manifests, "-v=4")
    deadline = time.monotonic() + 2.5
    change_endpoints_until(manifests, lambda: time.monotonic() > deadline)
    assert "deferring" not in agent.read_log()
    add_foreign_rules(topology.node, 20000)
    change_endpoints_until(manifests, lambda: "deferring" in agent.read_log())
    wait_until(lambda: "synced" in agent.read_log().rsplit("deferring", 1)[1])
