"""A host firewall accepts exactly the traffic that it accepts with kube-proxy's iptables mode."""

import json
import socket
import struct

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS
from lab.host_network import drop_input, run_iptables
from lab.kube_proxy import apply_web_service, start_kube_proxy
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service
from lab.topology import CLUSTER_CIDRS, FAMILIES, NODE_NAME, V4, V6
from lab.traffic import (
    DROPPED,
    REFUSED,
    Flow,
    Load,
    fetch_url,
    probe_backends,
    send_request,
    start_backend,
    wait_for_backends,
)

IPTABLES_MODE = "--proxy-mode=iptables"
FORWARD_RULES = [
    "-A ZONEPROXY-FORWARD -m conntrack --ctstate INVALID -j DROP",
    "-A ZONEPROXY-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT",
    "-A ZONEPROXY-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
]


def list_rules(topology, program="iptables"):
    """iptables-save warns of a table that it cannot decode, but still succeeds."""
    saved = topology.node.try_run(f"{program}-save", "-t", "filter")
    assert saved.returncode == 0 and not saved.stderr and "incompatible" not in saved.stdout
    return [line for line in saved.stdout.splitlines() if line.startswith("-A")]


def make_balancer(address, health_check_port):
    return make_service(
        "balanced", [address], type="LoadBalancer", externalTrafficPolicy="Local", healthCheckNodePort=health_check_port
    )


def get_findings(run_zoneproxy, manifests, *flags):
    report = json.loads(run_zoneproxy("check", *DEFAULT_FLAGS, *manifests.get_flags(), *flags, "-o", "json").stdout)
    return [(item["result"], item["text"]) for item in report["checks"] if item["topic"] == "firewall"]


def test_a_takeover_behind_a_final_reject(topology, api, start_agent, run_zoneproxy):
    run_iptables(topology.node, "-A FORWARD -j REJECT")
    apply_web_service(api, 1)
    proxy = start_kube_proxy(topology, api, "iptables", 1)
    with Load(topology.outside, V4.node, 30080) as ipv4_load, Load(topology.outside, V6.node, 30080) as ipv6_load:
        proxy.stop()
        agent = start_agent(api, IPTABLES_MODE)
        agent.wait_for_log("removed .*kube-proxy")
        api.apply(make_service("new", [V4.get_cluster_ip(2)], [make_port(80, nodePort=30081)], type="NodePort"))
        api.apply(make_endpoint_slice("new", [make_endpoint(V4.get_remote_ip(2))]))
        wait_for_backends(V4.get_remote_ip(2), topology.outside, V4.node, 30081)
    for load in ipv4_load, ipv6_load:
        assert load.requests and not load.get_failures() and not load.get_stalls()
    assert (
        send_request(topology.outside, V4.get_remote_ip(1), 8080)
        == send_request(topology.pod, V4.get_cluster_ip(), 80)
        == REFUSED
    )
    assert [rule for rule in list_rules(topology, "ip6tables") if "FORWARD" in rule] == [
        "-A FORWARD -j ZONEPROXY-FORWARD",
        "-A FORWARD -j REJECT --reject-with icmp6-port-unreachable",
        *FORWARD_RULES,
    ]

    agent.stop()
    assert probe_backends(topology.outside, V4.node, 30080) == {V4.get_remote_ip(1)}
    assert "chains from iptables" in run_zoneproxy("cleanup").stdout
    assert "ZONEPROXY" not in topology.node.list_ruleset() and "-A FORWARD -j REJECT" in "".join(list_rules(topology))


@pytest.mark.parametrize("mode", ["", "iptables", "ipvs"])
def test_a_fresh_boot_with_drop_policies(topology, manifests, start_agent, tmp_path, mode):
    run_iptables(topology.node, "-P FORWARD DROP")
    drop_input(topology.node)
    start_backend(topology.pod, 8080)
    apply_web_service(manifests, 1)
    manifests.apply(make_service("self", [V4.get_cluster_ip(2), V6.get_cluster_ip(2)]))
    manifests.apply(*(make_endpoint_slice("self", [make_endpoint(family.pod, node=NODE_NAME)]) for family in FAMILIES))
    config = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": mode,
        "clusterCIDR": CLUSTER_CIDRS,
        "conntrack": {"maxPerCore": 0},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    start_agent(manifests, "--config", tmp_path / "config.json")
    for family in FAMILIES:
        wait_for_backends(family.get_remote_ip(1), topology.outside, family.node, 30080)
        assert send_request(topology.pod, family.get_cluster_ip(2), 80) == (family.pod, 8080, family.pod_gateway)
        assert send_request(topology.outside, family.get_remote_ip(1), 8080, timeout=0.2) == DROPPED

    for health_check_port in 31000, 31001:
        manifests.apply(make_balancer(V4.get_cluster_ip(3), health_check_port))
        rule = f"-A ZONEPROXY-NODEPORTS -p tcp -m tcp --dport {health_check_port} -j ACCEPT"
        wait_until(lambda: [line for line in list_rules(topology) if "--dport" in line] == [rule])
        assert fetch_url(topology.outside, V4.node, health_check_port, "/healthz").status == 503
    for address, closed_port in (V4.node, 31000), (V6.node, 31001), (V4.node, 10256):
        assert send_request(topology.outside, address, closed_port, timeout=0.2) == DROPPED


def test_a_firewall_reload_is_repaired(topology, manifests, start_agent):
    apply_web_service(manifests, 1)
    manifests.apply(make_balancer(V4.get_cluster_ip(3), 31000))
    agent = start_agent(manifests, IPTABLES_MODE)
    run_iptables(topology.node, "-P FORWARD DROP")
    expected = wait_until(lambda: list_rules(topology))
    dropping_table = "*filter\n:FORWARD DROP\nCOMMIT\n"
    for command, script in (
        ("iptables -F", None),
        ("iptables -D FORWARD -j ZONEPROXY-FORWARD", None),
        ("iptables -F ZONEPROXY-NODEPORTS", None),
        ("iptables -I ZONEPROXY-FORWARD -j DROP", None),
        ("iptables-restore", dropping_table),
        ("nft flush ruleset", None),
    ):
        topology.node.run(*command.split(), input=script)
        wait_until(lambda: list_rules(topology) == expected)
        wait_for_backends(V4.get_remote_ip(1), topology.outside, V4.node, 30080)
    assert agent.get_metric("zoneproxy_repairs_total") >= 4


def add_policy_chain(topology, name):
    """Denies one client, as a NetworkPolicy does."""
    topology.node.run("iptables", "-N", name)
    topology.node.run("iptables", "-A", name, "-s", V4.get_client_ip(1), "-j", "DROP")
    topology.node.run("iptables", "-I", "FORWARD", "-j", name)


def assert_policy_applies(topology):
    wait_for_backends(V4.get_remote_ip(1), topology.outside, V4.node, 30080)
    assert send_request(topology.outside, V4.node, 30080, source=V4.get_client_ip(1), timeout=0.3) == DROPPED


@pytest.mark.parametrize("chain", ["cali-FORWARD", "KUBE-ROUTER-FORWARD"])
def test_a_network_policy_that_was_installed_first_still_applies(topology, manifests, start_agent, chain):
    topology.node.run("iptables", "-A", "FORWARD", "-j", "REJECT")
    add_policy_chain(topology, chain)
    apply_web_service(manifests, 1)
    start_agent(manifests, IPTABLES_MODE)
    assert_policy_applies(topology)


def test_rules_that_preceded_kube_proxy_s_jump_precede_ours(topology, api, start_agent):
    topology.node.run("iptables", "-P", "FORWARD", "DROP")
    apply_web_service(api, 1)
    start_agent(api, IPTABLES_MODE).stop()
    proxy = start_kube_proxy(topology, api, "iptables", 1)
    topology.node.run("iptables", "-D", "FORWARD", "-j", "ZONEPROXY-FORWARD")
    add_policy_chain(topology, "UNKNOWN-POLICY")
    assert_policy_applies(topology)
    proxy.stop()
    topology.node.run("iptables", "-I", "FORWARD", "-j", "ZONEPROXY-FORWARD")

    agent = start_agent(api, IPTABLES_MODE)
    agent.wait_for_log("removed .*kube-proxy")
    assert_policy_applies(topology)
    agent.stop()
    start_agent(api, IPTABLES_MODE).wait_for_event_loop()
    assert_policy_applies(topology)
    topology.node.run("iptables", "-D", "FORWARD", "-j", "ZONEPROXY-FORWARD")
    assert_policy_applies(topology)


@pytest.mark.parametrize("liberal", [False, True])
def test_an_invalid_segment_is_dropped_unless_conntrack_is_liberal(topology, manifests, start_agent, liberal):
    apply_web_service(manifests, 1)
    start_agent(manifests, IPTABLES_MODE, f"--conntrack-tcp-be-liberal={liberal}").wait_for_event_loop()
    raw_socket = (socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
    with Flow(topology.pod, V4.get_cluster_ip(), 80) as flow, topology.remote.create_socket(*raw_socket) as sender:
        assert flow.query_backend() == V4.get_remote_ip(1)
        with topology.pod.create_socket(*raw_socket) as receiver:
            sender.bind((V4.get_remote_ip(1), 0))
            # SYN with FIN is invalid on every kernel. One outside the window is only before Linux 6.1.
            segment = struct.pack("!HHIIBBHHH", 8080, flow.socket.getsockname()[1], 1, 1, 5 << 4, 0x03, 500, 0, 0)
            sender.sendto(segment, (V4.pod, 0))
            assert flow.query_backend() == V4.get_remote_ip(1)
            first_source = socket.inet_ntoa(receiver.recv(100)[12:16])
    assert first_source == (V4.get_remote_ip(1) if liberal else V4.get_cluster_ip())


def test_nftables_mode_reports_the_dropping_chain_and_adds_no_rule(topology, manifests, start_agent, run_zoneproxy):
    assert [result for result, _ in get_findings(run_zoneproxy, manifests)] == ["ok"]
    for command in "-N final", "-A final -m comment --comment last -j REJECT", "-A FORWARD -j final":
        topology.node.run("iptables", *command.split())
    ((_, text),) = get_findings(run_zoneproxy, manifests)
    assert "the chain FORWARD of the table ip filter" in text and "set mode: iptables" in text
    assert [result for result, _ in get_findings(run_zoneproxy, manifests, IPTABLES_MODE)] == ["ok"]
    start_agent(manifests, IPTABLES_MODE).stop()
    agent = start_agent(manifests)
    agent.wait_for_log("the chain FORWARD of the table ip filter drops")
    assert "ZONEPROXY" not in topology.node.list_ruleset()

    topology.node.run("iptables", "-I", "final", "-j", "RETURN")
    assert [result for result, _ in get_findings(run_zoneproxy, manifests)] == ["ok"]
    topology.node.run("iptables", "-F", "FORWARD")
    topology.node.run("iptables", "-P", "FORWARD", "DROP")
    assert [result for result, _ in get_findings(run_zoneproxy, manifests)] == ["problem"]


def test_a_takeover_in_nftables_mode_keeps_kube_proxy_s_chain_behind_a_final_reject(topology, api, start_agent):
    run_iptables(topology.node, "-A FORWARD -j REJECT")
    apply_web_service(api, 1)
    start_kube_proxy(topology, api, "iptables", 1).stop()
    start_agent(api).wait_for_log("removed .*kube-proxy")
    assert probe_backends(topology.outside, V4.node, 30080) == {V4.get_remote_ip(1)}


@pytest.mark.parametrize(
    "command, expected",
    [
        ("nft table inet host { chain f { type filter hook forward priority 0; policy drop; }; }", "table inet host"),
        ("iptables-legacy -P FORWARD DROP", "IPv4 chain FORWARD of iptables-legacy"),
        ("ip6tables-legacy -A FORWARD -j REJECT", "IPv6 chain FORWARD of iptables-legacy"),
        ("iptables-legacy -A FORWARD -j ACCEPT", "no chain drops"),
    ],
)
def test_check_reports_firewalls_that_no_mode_opens(topology, manifests, run_zoneproxy, command, expected):
    topology.node.run(*command.split())
    ((_, text),) = get_findings(run_zoneproxy, manifests, IPTABLES_MODE)
    assert expected in text
