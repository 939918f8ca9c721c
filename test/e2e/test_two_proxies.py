"""zoneproxy and the real kube-proxy on one node, in any order of starting and stopping."""

import collections
import json
import os
import random
import shutil
import signal
import sys

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS
from lab.host_network import run_iptables
from lab.kube_proxy import apply_web_service, start_kube_proxy, wait_for_kube_proxy_rules
from lab.objects import make_endpoint, make_endpoint_slice, make_service, make_shift
from lab.topology import FAMILIES, V4
from lab.traffic import REFUSED, Load, fetch_url, probe_backends, start_backend, wait_for_backends

MODES = ["nftables", "iptables"]


def wait_for_backend(topology, index):
    for family in FAMILIES:
        for client, *frontend in (
            (topology.pod, family.get_cluster_ip(), 80),
            (topology.node, family.get_cluster_ip(), 80),
        ):
            wait_for_backends(family.get_remote_ip(index), client, *frontend, count=5, timeout=30)
        wait_for_backends(family.get_remote_ip(index), topology.outside, family.node, 30080, count=5, timeout=30)


def has_kube_proxy_rules(topology):
    return "kube-proxy" in topology.node.run("nft", "list", "tables") or "KUBE-SERVICES" in topology.node.run(
        "iptables-save"
    )


def has_standby_rules(topology):
    return "jump frontends" in topology.node.run("nft", "list", "chain", "ip", "zoneproxy", "prerouting-standby")


def add_static_dnat(topology, address):
    """Sends `address` to the backend with index 9, at kube-proxy's priority."""
    topology.node.run(
        "iptables", *f"-t nat -A PREROUTING -d {address} -p tcp -j DNAT --to {V4.get_remote_ip(9)}:8080".split()
    )


@pytest.mark.parametrize("mode", MODES)
def test_a_later_kube_proxy_is_reported_and_its_rules_are_removed_when_it_exits(
    topology, api, start_agent, run_zoneproxy, mode
):
    def get_confirmed_shifts():
        return json.loads(fetch_url(topology.node, "127.0.0.1", 10256, "/shifts").text)["applied"]

    apply_web_service(api, 1)
    api.apply(make_shift(zone="b"))
    agent = start_agent(api)
    assert get_confirmed_shifts()
    proxy = start_kube_proxy(topology, api, mode, 1)
    agent.wait_for_log(rf"kube-proxy \(process {proxy.pid}\) runs beside")
    assert not get_confirmed_shifts() and agent.get_metric("zoneproxy_kube_proxy_running") == 1
    assert "kube-proxy runs beside" in run_zoneproxy("status").stdout and has_kube_proxy_rules(topology)

    proxy.kill()
    wait_until(lambda: not has_kube_proxy_rules(topology))
    assert get_confirmed_shifts() and agent.get_metric("zoneproxy_kube_proxy_running") == 0
    apply_web_service(api, 2)
    wait_for_backend(topology, 2)


def test_a_reload_waits_until_kube_proxy_has_stopped(topology, api, start_agent):
    apply_web_service(api, 1)
    agent = start_agent(api)
    proxy = start_kube_proxy(topology, api, "nftables", 1)
    agent.process.send_signal(signal.SIGHUP)
    agent.wait_for_log("kube-proxy is still running.*the current settings stay active")
    proxy.stop()
    agent.wait_for_log("serving ", 2)


def test_a_later_kube_proxy_on_iptables_legacy_is_reported_and_overridden(topology, api, start_agent, tmp_path):
    for program in "iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore":
        (tmp_path / program).symlink_to(shutil.which("xtables-legacy-multi"))
    apply_web_service(api, 1)
    agent = start_agent(api)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    proxy = topology.node.spawn(
        "kube-proxy", "--proxy-mode=iptables", *DEFAULT_FLAGS, *api.get_flags(), env=environment
    )
    wait_until(lambda: V4.get_remote_ip(1) in topology.node.run("iptables-legacy-save"), 60)
    agent.wait_for_log("runs beside")
    proxy.kill()
    agent.wait_for_log("left rules in iptables-legacy")
    apply_web_service(api, 2)
    wait_for_backend(topology, 2)


@pytest.mark.parametrize("mode", MODES)
def test_a_stopped_agent_s_table_stops_serving_what_kube_proxy_refuses(topology, api, start_agent, mode):
    apply_web_service(api, 1)
    for index, name in (2, "other"), (3, "scaled-down"):
        api.apply(
            make_service(name, [V4.get_cluster_ip(index)]),
            make_endpoint_slice(name, [make_endpoint(V4.get_remote_ip(1))]),
        )
    start_agent(api).stop()
    api.apply(make_endpoint_slice("scaled-down", []))
    apply_web_service(api, 2)
    start_kube_proxy(topology, api, mode, 2)
    assert probe_backends(topology.pod, V4.get_cluster_ip(1), 80) == {V4.get_remote_ip(2)}
    assert probe_backends(topology.pod, V4.get_cluster_ip(2), 80) == {V4.get_remote_ip(1)}
    wait_for_backends(REFUSED, topology.pod, V4.get_cluster_ip(3), 80)


def test_one_static_dnat_rule_does_not_disable_a_stopped_agent_s_table(topology, manifests, start_agent):
    apply_web_service(manifests, 1)
    manifests.apply(
        make_service("other", [V4.get_cluster_ip(2)]),
        make_endpoint_slice("other", [make_endpoint(V4.get_remote_ip(2))]),
    )
    add_static_dnat(topology, V4.get_cluster_ip(2))
    start_agent(manifests).stop()
    for _ in range(2):
        assert probe_backends(topology.pod, V4.get_cluster_ip(2), 80) == {V4.get_remote_ip(9)}
        assert probe_backends(topology.pod, V4.get_cluster_ip(1), 80, count=500) == {V4.get_remote_ip(1)}


def test_a_stopped_agent_s_table_yields_to_local_cluster_ips(topology, manifests, start_agent):
    """A server on the ClusterIPs simulates IPVS, which not every kernel has."""
    addresses = V4.get_cluster_ip(1), V4.get_cluster_ip(2)
    for name, address in zip(("one", "two"), addresses):
        manifests.apply(make_service(name, [address]), make_endpoint_slice(name, [make_endpoint(V4.get_remote_ip(1))]))
        topology.node.run_ip(f"address add {address} dev lo")
    start_backend(topology.node, 80)
    agent = start_agent(manifests)
    assert [probe_backends(topology.pod, address, 80) for address in addresses] == [{V4.get_remote_ip(1)}] * 2
    agent.stop()
    assert probe_backends(topology.pod, addresses[0], 80) == {V4.get_remote_ip(1)}
    assert [probe_backends(topology.pod, address, 80) for address in reversed(addresses)] == [
        {addresses[1]},
        {addresses[0]},
    ]


@pytest.mark.parametrize("last_agent", ["stopped", "killed during its start"])
def test_a_large_table_has_standby_rules_only_without_a_serving_agent(topology, manifests, start_agent, last_agent):
    apply_web_service(manifests, 1)
    manifests.write_list(
        "bulk.json", [make_service(f"s{index}", [V4.get_cluster_ip(10 + index)]) for index in range(2100)]
    )
    agent = start_agent(manifests)
    wait_until(lambda: not has_standby_rules(topology))
    add_static_dnat(topology, V4.get_cluster_ip())
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}
    if last_agent == "stopped":
        agent.stop()
    else:
        agent.process.kill()
        successor = start_agent(None, "--master=https://127.0.0.1:1", wait=False)
        successor.wait_for_log("following https")
        successor.process.kill()
    wait_for_backends(V4.get_remote_ip(9), topology.pod, V4.get_cluster_ip(), 80)
    assert probe_backends(topology.outside, V4.node, 30080) == {V4.get_remote_ip(1)}


def test_an_agent_whose_heartbeat_is_untracked_keeps_its_precedence(topology, manifests, start_agent):
    apply_web_service(manifests, 1)
    topology.node.run("iptables", *"-t raw -A OUTPUT -o lo -j CT --notrack".split())
    add_static_dnat(topology, V4.get_cluster_ip())
    start_agent(manifests).wait_for_log("IPv4 datagrams to localhost bypass connection tracking")
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}


def test_hooks_at_the_former_priority_are_replaced_and_affinity_survives(topology, manifests, start_agent):
    manifests.apply(make_service("web", [V4.get_cluster_ip()], sessionAffinity="ClientIP"))
    manifests.apply(make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(index)) for index in range(1, 30)]))
    agent = start_agent(manifests)
    (backend,) = probe_backends(topology.pod, V4.get_cluster_ip(), 80)
    agent.stop()
    for hook in "prerouting", "output":
        topology.node.run_nft(f"delete chain ip zoneproxy {hook}-standby")
        for chain in f"ip zoneproxy {hook}", f"ip zoneproxy {hook}-again":
            topology.node.run_nft(f"delete chain {chain}")
            topology.node.run_nft(f"add chain {chain} {{ type nat hook {hook} priority -100; jump frontends; }}")
    with Load(topology.pod, V4.get_cluster_ip(), 80) as load:
        agent = start_agent(manifests)
    assert set(load.count_outcomes()) == {backend} and not load.get_stalls()
    assert "priority -100" not in topology.node.list_ruleset() and agent.get_metric("zoneproxy_repairs_total") == 0


@pytest.mark.parametrize("prefix", [[], ["unshare", "--map-root-user"]], ids=["unprivileged", "user-namespace"])
def test_an_unprivileged_process_cannot_block_the_start(topology, manifests, start_agent, prefix):
    script = (
        "import pathlib, socket, time; pathlib.Path('/proc/self/comm').write_text('kube-proxy'); "
        "s = socket.socket(socket.AF_UNIX); s.bind(b'\\0zoneproxy'); s.listen(); "
        "print('ready', flush=True); time.sleep(60)"
    )
    unprivileged = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    unprivileged_process = topology.node.spawn(*unprivileged, *prefix, sys.executable, "-c", script)
    wait_until(lambda: "ready" in unprivileged_process.read_output())
    start_agent(manifests)


class ProxySequence:
    """Applies one action at a time to the node's two proxies: a random one of those least tried in that state."""

    def __init__(self, topology, api, start_agent, run_zoneproxy, seed):
        self.topology, self.api, self.launch_agent, self.run_zoneproxy = topology, api, start_agent, run_zoneproxy
        self.random = random.Random(seed)
        self.agent = self.kube_proxy = None
        self.mode = self.random.choice(MODES)
        self.backend_index = 1
        self.reload_pending = False
        self.history = []
        self.visit_counts = collections.Counter()

    def start_agent(self):
        if self.kube_proxy:
            assert self.run_zoneproxy("run", *DEFAULT_FLAGS, *self.api.get_flags()).returncode == 1
        else:
            self.agent = self.launch_agent(self.api, f"--proxy-mode={self.random.choice(MODES)}")

    def stop_agent(self):
        self.agent.stop()
        self.agent = None

    def kill_agent(self):
        self.agent.process.kill()
        self.agent = None

    def reload_agent(self):
        expected = "kube-proxy is still running" if self.kube_proxy else "serving "
        count = self.agent.read_log().count(expected)
        self.agent.process.send_signal(signal.SIGHUP)
        self.agent.wait_for_log(expected, count + 1)
        self.reload_pending = bool(self.kube_proxy)

    def start_kube_proxy(self):
        # kube-proxy deletes its other mode's rules before it has new ones, which fails requests.
        if not has_kube_proxy_rules(self.topology):
            self.mode = "iptables" if self.mode == "nftables" else "nftables"
        self.history[-1] += f" {self.mode}"
        self.kube_proxy = start_kube_proxy(self.topology, self.api, self.mode, self.backend_index)

    def stop_kube_proxy(self):
        start_count = self.agent.read_log().count("serving ") if self.agent else 0
        self.kube_proxy.stop()
        self.kube_proxy = None
        if self.agent:
            if self.reload_pending:
                self.agent.wait_for_log("serving ", start_count + 1, timeout=70)
            wait_until(lambda: not has_kube_proxy_rules(self.topology))
        self.reload_pending = False

    def clean_up(self):
        assert self.run_zoneproxy("cleanup").returncode == 0

    def run_step(self):
        actions = [self.stop_agent, self.kill_agent, self.reload_agent] if self.agent else [self.start_agent]
        actions.append(self.stop_kube_proxy if self.kube_proxy else self.start_kube_proxy)
        if self.kube_proxy and not self.agent:
            actions.append(self.clean_up)
        state = (bool(self.agent), bool(self.kube_proxy), self.mode, "zoneproxy" in self.topology.node.list_ruleset())
        self.random.shuffle(actions)
        action = min(actions, key=lambda candidate: self.visit_counts[state, candidate])
        self.visit_counts[state, action] += 1
        self.history.append(action.__name__)
        action()
        if self.agent or self.kube_proxy:
            self.backend_index += 1
            apply_web_service(self.api, self.backend_index)
        if self.kube_proxy:
            wait_for_kube_proxy_rules(self.topology, self.mode, self.backend_index)
        wait_for_backend(self.topology, self.backend_index)


@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "1").split())
def test_no_action_sequence_leaves_a_stale_table_in_effect(topology, api, start_agent, run_zoneproxy, seed):
    apply_web_service(api, 1)
    # Of two chains with one priority the later runs first, and on real hosts the CNI's come early.
    run_iptables(topology.node, "-t nat -A PREROUTING -j RETURN", "-t nat -A OUTPUT -j RETURN")
    sequence = ProxySequence(topology, api, start_agent, run_zoneproxy, seed)
    sequence.agent = start_agent(api)
    pod_load, outside_load = (
        Load(topology.pod, V4.get_cluster_ip(), 80, rate=100),
        Load(topology.outside, V4.node, 30080, rate=100),
    )
    with pod_load, outside_load:
        try:
            for _ in range(40):
                sequence.run_step()
        finally:
            print(", ".join(sequence.history))
    for load in pod_load, outside_load:
        assert load.requests and not load.get_failures()
