"""From the real kube-proxy to zoneproxy and back."""

import re

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS
from lab.kube_proxy import apply_web_service, start_kube_proxy
from lab.objects import make_port, make_service
from lab.topology import V4, V6
from lab.traffic import Flow, Load, probe_backends, wait_for_backends

WEB = (V4.get_cluster_ip(), 80)


@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_takeover_and_rollback_under_traffic(topology, api, start_agent, run_zoneproxy, mode):
    topology.node.run(
        "iptables-restore",
        input="*filter\n:KUBE-FIREWALL -\n:KUBE-KUBELET-CANARY -\n:cali-INPUT -\n"
        "-A INPUT -j KUBE-FIREWALL\n-A INPUT -j cali-INPUT\nCOMMIT\n",
    )
    deleted_service = make_service("gone", [V4.get_cluster_ip(2)], [make_port(8080)], externalIPs=[V4.get_peer_ip(1)])
    api.apply(deleted_service)
    apply_web_service(api, 1)
    proxy = start_kube_proxy(topology, api, mode, 1)
    refused = run_zoneproxy("run", *DEFAULT_FLAGS, *api.get_flags())
    assert refused.returncode == 1 and f"kube-proxy is still running here (process {proxy.pid})" in refused.stderr
    assert "zoneproxy" not in topology.node.run("nft", "list", "tables")

    flows = [Flow(topology.pod, *WEB), Flow(topology.outside, V6.node, 30080)]
    backends = [flow.query_backend() for flow in flows]
    with Load(topology.pod, *WEB) as pod_load, Load(topology.outside, V6.node, 30080) as outside_load:
        proxy.stop()
        api.delete(deleted_service)
        agent = start_agent(api)
        agent.wait_for_log("removed .*kube-proxy")
        apply_web_service(api, 2)
        wait_for_backends(V4.get_remote_ip(2), topology.pod, *WEB)
        assert probe_backends(topology.pod, V4.get_peer_ip(1), 8080) == {V4.get_peer_ip(1)}
        remaining_rules = topology.node.run("iptables-save") + topology.node.run("ip6tables-save")
        assert set(re.findall(r"KUBE-[\w-]+", remaining_rules)) == {"KUBE-FIREWALL", "KUBE-KUBELET-CANARY"}
        assert "-A INPUT -j cali-INPUT" in remaining_rules and "kube-proxy" not in topology.node.run(
            "nft", "list", "tables"
        )

        agent.stop()
        start_kube_proxy(topology, api, mode, 2)
        assert run_zoneproxy("cleanup").returncode == 0
        apply_web_service(api, 3)
        wait_for_backends(V4.get_remote_ip(3), topology.pod, *WEB)
    assert [flow.query_backend() for flow in flows] == backends == [V4.get_remote_ip(1), V6.get_remote_ip(1)]
    for load in pod_load, outside_load:
        assert not load.get_failures() and not load.get_stalls()


def test_chains_that_others_rely_on_stay(topology, api, start_agent):
    apply_web_service(api, 1)
    start_kube_proxy(topology, api, "iptables", 1).stop()
    topology.node.run("iptables-restore", "--noflush", input="*nat\n:CNI-DN -\n-A CNI-DN -j KUBE-MARK-MASQ\nCOMMIT\n")
    topology.node.run("iptables", "-P", "FORWARD", "DROP")
    start_agent(api).wait_for_log("removed .*kube-proxy")
    assert set(re.findall(r"KUBE-[\w-]+", topology.node.run("iptables-save"))) == {
        "KUBE-FIREWALL",
        "KUBE-FORWARD",
        "KUBE-MARK-MASQ",
    }
    assert probe_backends(topology.outside, V4.node, 30080) == {V4.get_remote_ip(1)}


def test_a_kube_proxy_in_another_namespace_does_not_block_the_start(topology, api, start_agent):
    proxy = topology.pod.spawn("kube-proxy", "--proxy-mode=nftables", *DEFAULT_FLAGS, "--master=https://127.0.0.1:1")
    wait_until(proxy.read_output, 30)
    start_agent(api)
    assert proxy.is_running()


def test_iptables_legacy_rules_are_reported_with_a_fix(topology, manifests, start_agent):
    topology.node.run("iptables-legacy", "-t", "nat", "-N", "OTHER")
    agent = start_agent(manifests)
    agent.stop()
    assert "legacy" not in agent.read_log().replace(str(topology.directory), "")
    topology.node.run("iptables-legacy", "-t", "nat", "-N", "KUBE-SERVICES")
    start_agent(manifests).wait_for_log("iptables-legacy.*run kube-proxy --cleanup")


def test_a_leftover_ipvs_interface_is_reported_with_a_fix(topology, manifests, start_agent):
    topology.node.run_ip("link add name kube-ipvs0 type bridge")
    start_agent(manifests).wait_for_log("kube-ipvs0.*run kube-proxy --cleanup")
