"""kube-proxy's flags and config file, and the sysctls."""

import json
import os
import re
import subprocess

import pytest
import yaml

from lab import wait_until
from lab.agent import PROGRAM, Agent, get_runtime_directory
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service
from lab.relay import Interceptor, Response
from lab.topology import CLUSTER_CIDRS, NODE_NAME, V4, V6
from lab.traffic import REFUSED, Load, fetch_url, probe_backends, send_request

WEB = (
    make_service("web", [V4.get_cluster_ip()], [make_port(80, nodePort=30080)], type="NodePort"),
    make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))]),
)
HEADER = {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}
NO_EXTERNAL_IPS = "AllowServiceExternalIPs=false"
SYSCTL = "/proc/sys/net/netfilter/nf_conntrack_"


def write_config(tmp_path, **fields):
    path = tmp_path / "config.conf"
    path.write_text(yaml.safe_dump({**HEADER, "conntrack": {"maxPerCore": 0}, **fields}))
    return path


def read_sysctl(topology, name):
    return int(topology.node.run("cat", SYSCTL + name))


def test_kubeadm_default_config_with_the_program_name_kube_proxy(topology, api, tmp_path):
    config_text = subprocess.check_output(
        ["kubeadm", "config", "print", "init-defaults", "--component-configs", "KubeProxyConfiguration"], text=True
    ).split("---\n")[-1]
    config_text = config_text.replace("/var/lib/kube-proxy/kubeconfig.conf", str(api.write_kubeconfig()))
    (tmp_path / "config.conf").write_text(config_text.replace("maxPerCore: null", "maxPerCore: 0"))
    (tmp_path / "kube-proxy").symlink_to(PROGRAM)
    api.apply(*WEB)
    agent = Agent(
        topology.node,
        tmp_path / "kube-proxy",
        "--v=2",
        f"--config={tmp_path}/config.conf",
        f"--hostname-override= {NODE_NAME.upper()}",
    ).wait_until_serving()
    # Its empty mode is iptables, where NodePorts answer on every address.
    assert probe_backends(topology.outside, V4.node_secondary, 30080) == {V4.get_remote_ip(1)}
    assert fetch_url(topology.outside, V4.node, 10256, "/healthz").status == 200
    assert (read_sysctl(topology, "tcp_timeout_established"), read_sysctl(topology, "tcp_timeout_close_wait")) == (
        86400,
        3600,
    )
    assert "no effect" not in agent.read_log() and "unknown key" not in agent.read_log()
    agent.stop()


def test_every_flag_of_kube_proxy_is_accepted(kubernetes, run_zoneproxy, tmp_path):
    usage = subprocess.check_output(["kube-proxy", "--help"], text=True)
    for name, operand in re.findall(r"^ +(?:-., )?--([\w-]+)( \w+)?", usage, re.M):
        if name not in ("help", "version", "cleanup"):
            completed = run_zoneproxy("run", f"--{name}={'?' if operand else 'true'}", "--help")
            assert completed.returncode == 0, completed.stderr


@pytest.mark.parametrize("mode, section", [("nftables", "nftables"), ("iptables", "iptables"), ("ipvs", "iptables")])
def test_the_mode_selects_the_section_and_the_file_overrides_the_flags(
    topology, manifests, start_agent, tmp_path, mode, section
):
    manifests.apply(*WEB)
    other = "iptables" if section == "nftables" else "nftables"
    config = write_config(
        tmp_path,
        mode=mode,
        ipvs={"scheduler": "lc"},
        colour="red",
        featureGates={"Something": True},
        metricsBindAddress="127.0.0.1:9999",
        **{section: {"masqueradeAll": True, "masqueradeBit": 0}, other: {"masqueradeBit": 5}},
    )
    agent = start_agent(manifests, "--config", config, "--metrics-bind-address=127.0.0.1:8888")
    assert send_request(topology.pod, V4.get_cluster_ip(), 80).client == V4.node
    assert "meta mark | 0x00000001" in topology.node.list_ruleset()
    assert (probe_backends(topology.outside, V4.node_secondary, 30080) == {REFUSED}) == (mode == "nftables")
    assert fetch_url(topology.node, "127.0.0.1", 9999, "/proxyMode").text == "nftables"
    for name in "ipvs.scheduler", "featureGates", f"{other}.masqueradeBit", "colour", "--metrics-bind-address":
        assert agent.read_log().count(name) == 1, name


@pytest.mark.parametrize(
    "keyword, served", [("all", (True, True)), ("primary", (True, False)), ("localhost", (False, False))]
)
def test_node_port_address_keywords(topology, manifests, start_agent, keyword, served):
    manifests.apply(
        make_service(
            "web", [V4.get_cluster_ip(), V6.get_cluster_ip()], [make_port(80, nodePort=30080)], type="NodePort"
        ),
        *(make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1))]) for family in (V4, V6)),
    )
    start_agent(manifests, f"--nodeport-addresses={keyword}")
    for family in V4, V6:
        for address, is_served in zip((family.node, family.node_secondary), served):
            assert probe_backends(topology.outside, address, 30080, count=1) == {
                family.get_remote_ip(1) if is_served else REFUSED
            }
        assert probe_backends(topology.node, family.loopback, 30080, count=1) == {REFUSED}


def test_the_loopback_notice_appears_only_where_kube_proxy_serves_loopback(manifests, start_agent):
    gate = "--feature-gates=KubeProxyNFTablesLocalhostNodePorts=true"
    for mode, addresses, flags, expected in (
        ("iptables", "", [], True),
        ("iptables", "all", [], True),
        ("iptables", "primary,127.0.0.1/32", [], True),
        ("iptables", "fd00::/8", [], True),
        ("iptables", "primary,::1/128", [], False),
        ("iptables", "10.0.0.0/8", [], False),
        ("iptables", "localhost", ["--iptables-localhost-nodeports=false"], False),
        ("ipvs", "localhost", [gate], False),
        ("nftables", "primary,localhost", [], False),
        ("nftables", "all", [gate], False),
        ("nftables", "all,localhost,primary,10.0.0.0/8", [gate], True),
        ("nftables", "::1/128", ["--feature-gates=AllAlpha=true"], True),
        ("nftables", "localhost", [gate.replace("true", "false,AllAlpha=true")], False),
    ):
        agent = start_agent(manifests, f"--proxy-mode={mode}", f"--nodeport-addresses={addresses}", *flags)
        agent.stop()
        assert ("NodePorts do not answer on 127.0.0.1" in agent.read_log()) == expected, (mode, addresses, flags)


def test_feature_gate_syntax_and_precedence_in_render(manifests, run_zoneproxy, tmp_path):
    manifests.apply(make_service("web", [V4.get_cluster_ip()], externalIPs=[V4.get_external_ip()]), WEB[1])
    for flag_values, fields, served in (
        ([], None, True),
        ([NO_EXTERNAL_IPS], None, False),
        (["AllBeta=true,, AllowServiceExternalIPs = 0", "Unknown=true"], None, False),
        ([NO_EXTERNAL_IPS, "AllowServiceExternalIPs=True"], None, True),
        (["AllAlpha=false,AllBeta=false"], None, True),
        ([NO_EXTERNAL_IPS], {"featureGates": {}}, True),
        (["AllowServiceExternalIPs=true"], {"featureGates": {"AllowServiceExternalIPs": False}}, False),
        ([], {"featureGates": {"AllowServiceExternalIPs": None}}, False),
    ):
        flags = [f"--feature-gates={value}" for value in flag_values]
        config = ["--config", write_config(tmp_path, **fields)] if fields else []
        completed = run_zoneproxy("render", "-f", manifests.directory, *flags, *config)
        assert V4.get_cluster_ip() in completed.stdout, completed.stderr
        assert (V4.get_external_ip() in completed.stdout) == served, (flags, fields)


def test_the_external_ip_gate_applies_to_watches_and_to_the_snapshot(topology, api, start_agent):
    def get_backends(index):
        return probe_backends(topology.outside, V4.get_external_ip(index), 80, count=1)

    addresses = {"externalIPs": [V4.get_external_ip(1)], "ingress": [{"ip": V4.get_external_ip(2)}]}
    api.apply(make_service("web", [V4.get_cluster_ip()], type="LoadBalancer", **addresses), WEB[1])
    with Interceptor(api) as server:
        agent = start_agent(server, f"--feature-gates={NO_EXTERNAL_IPS}")
        assert V4.get_external_ip(1) not in topology.node.list_ruleset() and get_backends(2) == {V4.get_remote_ip(1)}
        wait_until((get_runtime_directory(topology.node) / "snapshot").exists)
        agent.stop()
        assert "no effect" not in agent.read_log()
        server.intercept = lambda call: Response(500)
        agent = start_agent(server)
        assert get_backends(1) == {V4.get_remote_ip(1)}
        agent.stop()
        start_agent(server, f"--feature-gates={NO_EXTERNAL_IPS}").wait_for_log("come from the snapshot")
        assert V4.get_external_ip(1) not in topology.node.list_ruleset() and get_backends(2) == {V4.get_remote_ip(1)}


def test_go_flag_syntax(topology, manifests, start_agent):
    manifests.apply(*WEB)
    agent = start_agent(
        manifests,
        "--masquerade-all=false",
        "--conntrack_udp_timeout",
        "7s",
        "-v",
        "2",
        "--healthz-bind-address=",
        "--metrics-bind-address",
        V6.node,
        "--logging-format=json",
        "--kube-api-qps=2.5",
        "--conntrack-tcp-be-liberal",
        "--conntrack-tcp-timeout-established=0",
    )
    assert send_request(topology.pod, V4.get_cluster_ip(), 80).client == V4.pod
    assert fetch_url(topology.node, "127.0.0.1", 10256, "/livez").status == 0
    assert fetch_url(topology.outside, V6.node, 10249, "/healthz").status == 200
    wait_until(lambda: (read_sysctl(topology, "udp_timeout"), read_sysctl(topology, "tcp_be_liberal")) == (7, 1))
    assert read_sysctl(topology, "tcp_timeout_established") == 432000
    assert any("--kube-api-qps" in json.loads(line)["msg"] for line in agent.read_log().splitlines())


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"kind": "Pod"}, "must have kind: KubeProxyConfiguration"),
        ({"mode": "kernelspace"}, "mode"),
        ({"clusterCIDR": "10.0.0.0"}, 'clusterCIDR: "10.0.0.0" is not a CIDR'),
        ({"conntrack": "big"}, "conntrack: expected"),
        ({"iptables": {"syncPeriod": 30}}, 'iptables.syncPeriod: "30" is not a duration'),
        ({"nodePortAddresses": {"a": "b"}}, "nodePortAddresses: expected a list"),
        ({"featureGates": ["AllAlpha=true"]}, "featureGates: expected a mapping"),
        ({"featureGates": {"AllAlpha": "maybe"}}, "featureGates: AllAlpha must be true or false"),
        ({"oomScoreAdj": 5000}, "oomScoreAdj"),
        ({"detectLocalMode": "BridgeInterface"}, "detectLocal.bridgeInterface"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_an_invalid_field_stops_start_up(topology, manifests, run_zoneproxy, tmp_path, fields, cause):
    completed = run_zoneproxy("run", *manifests.get_flags(), "--config", write_config(tmp_path, **fields))
    assert completed.returncode == 2 and cause in completed.stderr and len(completed.stderr.splitlines()) == 1
    assert not topology.node.list_ruleset()


def test_a_changed_config_is_applied_and_an_invalid_one_is_not(topology, manifests, start_agent, tmp_path):
    manifests.apply(*WEB)
    agent = start_agent(manifests, "--config", write_config(tmp_path, clusterCIDR=CLUSTER_CIDRS))
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=500) as load:
        write_config(tmp_path, clusterCIDR="nonsense")
        agent.wait_for_log("clusterCIDR.*the current settings stay active")
        write_config(tmp_path, iptables={"masqueradeAll": True})
        wait_until(lambda: send_request(topology.pod, V4.get_cluster_ip(), 80).client == V4.node)
    assert set(load.count_outcomes()) == {V4.get_remote_ip(1)}


def test_written_settings_load_again(run_zoneproxy, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    flags = "--cluster-cidr", CLUSTER_CIDRS, "--nodeport-addresses=primary,all", f"--feature-gates={NO_EXTERNAL_IPS}"
    run_zoneproxy("run", *flags, "--write-config-to", first)
    assert json.loads(first.read_text())["featureGates"] == {"AllowServiceExternalIPs": False}
    run_zoneproxy("run", "--config", first, "--write-config-to", second)
    assert first.read_text() == second.read_text() and json.loads(first.read_text())["clusterCIDR"] == CLUSTER_CIDRS


def test_a_read_only_sysctl_causes_only_a_warning(topology, manifests, run_zoneproxy):
    with topology.node.enter():
        assert not os.stat(SYSCTL + "max").st_mode & 0o222, "this test must not be able to change the machine"
    manifests.apply(*WEB)
    expected = f"--conntrack-min={read_sysctl(topology, 'max') + 2000000}"
    agent = Agent(topology.node, PROGRAM, "run", *manifests.get_flags(), expected).wait_until_serving()
    agent.wait_for_log("warning: cannot set net.netfilter.nf_conntrack_max")
    wait_until(lambda: read_sysctl(topology, "tcp_timeout_established") == 86400)
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}
    agent.stop()
    assert (
        run_zoneproxy("run", "--init-only", "--conntrack-max-per-core=0", "--conntrack-udp-timeout=9s").returncode == 0
    )
    assert read_sysctl(topology, "udp_timeout") == 9
