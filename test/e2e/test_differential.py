"""Random clusters, served on two identical nodes by the real kube-proxy and by zoneproxy.

In iptables mode both nodes have a firewall that drops by default, a bridge CNI and hostPorts.
"""

import collections
import concurrent.futures
import os
import random
import socket

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS
from lab.host_network import BRIDGE, add_host_ports, attach_pods_to_bridge, drop_input, run_iptables
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service
from lab.topology import NODE_NAME, V4, V6, Topology
from lab.traffic import DROPPED, REFUSED, Reply, fetch_url, send_request, start_backend

SERVICE_COUNT = 200
Probe = collections.namedtuple("Probe", "name client source address port protocol")


def make_random_endpoints(rng, family, index):
    hints = rng.choice([None, None, "zones", "nodes", "some"])
    for member in range(rng.choice([0, 1, 2, 3, 4])):
        local, zone = rng.random() < 0.4, rng.choice("abc")
        address = (
            family.get_local_ip(1 + (index * 4 + member) % 120)
            if local
            else family.get_remote_ip(1 + index * 4 + member)
        )
        if local and not member and rng.random() < 0.2:
            address = family.pod
        conditions = rng.choice(
            [
                {},
                {},
                {"ready": True},
                {"ready": True, "serving": False},
                {"ready": False},
                {"ready": False, "serving": True, "terminating": True},
                {"ready": False, "serving": False, "terminating": True},
            ]
        )
        node = NODE_NAME if local else "remote"
        hinted = hints and (hints != "some" or rng.random() < 0.7)
        yield make_endpoint(
            address,
            "a" if local else zone,
            node,
            [rng.choice("ab")] if hinted else (),
            [node] if hinted and hints == "nodes" else (),
            **conditions,
        )


def make_random_service(rng, index):
    """Returns its objects, and the frontends to probe."""
    name, kind = f"s{index}", rng.choice(["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"])
    families = rng.choice([[V4], [V6], [V4, V6], [V6, V4]])
    protocol, node_port = rng.choice(["TCP", "TCP", "UDP"]), 30000 + index
    spec = {
        "type": kind,
        "internalTrafficPolicy": rng.choice(["Cluster", "Cluster", "Local"]),
        "sessionAffinity": rng.choice(["None"] * 4 + ["ClientIP"]),
    }
    ports = (80, 81) if index % 2 else (80,)
    frontends = [(family, family.get_cluster_ip(index), number) for family in families for number in ports]
    if rng.random() < 0.3:
        spec["externalIPs"] = [V4.get_external_ip(index), V6.get_external_ip(index)]
        frontends += [(family, family.get_external_ip(index), 80) for family in families]
    if kind != "ClusterIP":
        frontends += [(family, family.node, node_port) for family in (V4, V6)]
        frontends.append((families[0], families[0].node_secondary, node_port))
    if kind == "LoadBalancer":
        spec["ingress"] = [
            {"ip": family.get_external_ip(1000 + index), "ipMode": rng.choice(["VIP"] * 5 + ["Proxy"])}
            for family in families
        ]
        spec["loadBalancerSourceRanges"] = rng.sample(
            ["198.18.0.0/24", "fd00:18::/120", "10.128.0.0/9", "192.168.0.0/16", "fd00:1::/64", "0.0.0.0/0"],
            rng.choice([0, 0, 1, 2, 3]),
        )
        frontends += [(family, family.get_external_ip(1000 + index), 80) for family in families]
    if kind != "ClusterIP" or "externalIPs" in spec:
        spec["externalTrafficPolicy"] = rng.choice(["Cluster", "Local"])
    if kind == "LoadBalancer" and spec["externalTrafficPolicy"] == "Local":
        spec["healthCheckNodePort"] = 31000 + index  # one that the server picks may be a later NodePort
    items = [
        make_service(
            name,
            [family.get_cluster_ip(index) for family in families],
            [make_port(80, protocol, **({} if kind == "ClusterIP" else {"nodePort": node_port}))],
            **spec,
        )
    ]
    items += [
        make_endpoint_slice(
            name,
            list(make_random_endpoints(rng, family, index)),
            [make_port(rng.choice([8080, 8081]), protocol)],
            address_type=family.name,
        )
        for family in families
    ]
    return items, [
        Probe(name, client, source, address, number, protocol)
        for family, address, number in frontends
        for client, source in (("pod", None), ("node", None), ("outside", family.get_client_ip(1)))
    ]


def collect_outcomes(topology, probe, count):
    """Returns the distinct outcomes of `count` connections. kube-proxy may take 1 s to refuse."""
    outcomes_seen = set()
    for _ in range(count):
        outcome = send_request(
            getattr(topology, probe.client), probe.address, probe.port, probe.protocol, probe.source, timeout=2.5
        )
        outcomes_seen.add(outcome)
        if not isinstance(outcome, Reply):
            break
    return outcomes_seen


def compare_outcomes(topologies, probes, affinity_services=(), mode="nftables"):
    """Requires equal outcomes on both `topologies`, and returns zoneproxy's for each probe."""

    def outcomes_match(probe, kube_proxy_result, zoneproxy_result):
        if probe.name in affinity_services and all(
            isinstance(outcome, Reply) for outcome in kube_proxy_result | zoneproxy_result
        ):
            return len(kube_proxy_result) == len(zoneproxy_result) == 1
        # kube-proxy's own modes differ in which clients of an external address they refuse or drop.
        if mode == "iptables" and probe.address.startswith(("100.64.", "fd00:64:")):
            return kube_proxy_result == zoneproxy_result or kube_proxy_result | zoneproxy_result == {REFUSED, DROPPED}
        return kube_proxy_result == zoneproxy_result

    results, open_probes = {}, probes
    for count, threads in (16, 200), (80, 50), (200, 10):
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            pairs = [
                [pool.submit(collect_outcomes, topology, probe, count) for topology in topologies]
                for probe in open_probes
            ]
        results.update({probe: [future.result() for future in pair] for probe, pair in zip(open_probes, pairs)})
        open_probes = [probe for probe in open_probes if not outcomes_match(probe, *results[probe])]
        assert len(open_probes) < len(probes) / 3
    assert not open_probes, "\n".join(f"{probe}: {results[probe]}" for probe in open_probes[:20])
    return {probe: zoneproxy_result for probe, (_, zoneproxy_result) in results.items()}


def add_bridge_and_firewall(topology):
    """Only what Pods send is accepted, so all else depends on the proxy's filter rules."""
    attach_pods_to_bridge(topology)
    drop_input(topology.node)
    run_iptables(topology.node, "-P FORWARD DROP", f"-A FORWARD -i {BRIDGE} -j ACCEPT")


def get_health_status(topology, address, health_check_port):
    try:
        with topology.outside.enter():
            socket.create_connection((address, health_check_port), timeout=2.5).close()
    except TimeoutError:
        return DROPPED
    except ConnectionError:
        return 0
    return fetch_url(topology.outside, address, health_check_port, "/healthz").status


def compare_health_checks(topologies, services):
    targets = [
        (family.node, item["spec"]["healthCheckNodePort"])
        for item in services
        if "healthCheckNodePort" in item["spec"]
        for family in (V4, V6)
        if family.name in item["spec"]["ipFamilies"] and len(item["spec"]["ipFamilies"]) == 1
    ]
    targets += [(V4.node, 31999), (V4.node, 10256)]
    kube_proxy_result, zoneproxy_result = (
        [get_health_status(topology, *target) for target in targets] for topology in topologies
    )
    assert kube_proxy_result == zoneproxy_result and set(zoneproxy_result) == {200, 503, DROPPED}


def compare_with_host_ports(topologies, outcomes):
    """Adds hostPorts on TCP NodePorts. kube-proxy leaves those that it does not translate to the hostPort."""
    node_port_probes = [probe for probe in outcomes if probe.port > 30000 and probe.protocol == "TCP"]
    unanswered_ports = {
        probe.port for probe in node_port_probes if not all(isinstance(outcome, Reply) for outcome in outcomes[probe])
    }
    probes = [probe for probe in node_port_probes if probe.port not in unanswered_ports]
    assert len(probes) > 20
    for topology in topologies:
        add_host_ports(topology, {29999, *(probe.port for probe in probes)})
    free_host_port = Probe("hostPort", "node", None, V4.node, 29999, "TCP")
    after = compare_outcomes(topologies, [*probes, free_host_port])
    assert {reply.backend for reply in after[free_host_port]} == {V4.pod}


@pytest.mark.parametrize("mode", ["nftables", "iptables"])
@pytest.mark.parametrize("seed", os.environ.get("SEEDS", "1").split())
def test_no_difference_from_kube_proxy(topology, api, start_agent, tmp_path, seed, mode):
    rng = random.Random(seed)
    cluster = [make_random_service(rng, index) for index in range(1, SERVICE_COUNT + 1)]
    probes = [probe for _, service_probes in cluster for probe in service_probes]
    if mode == "iptables":
        # It leaves the unused ports of a ClusterIP to the firewall, and zoneproxy refuses them.
        probes = [probe for probe in probes if probe.port != 81]
    api.run_in_parallel(lambda items: api.apply(*items[0]), cluster)
    with Topology(tmp_path) as reference:
        topologies = reference, topology
        api.attach_node(reference.node)
        for member_topology in topologies:
            start_backend(member_topology.pod, 8080, 8081)
            if mode == "iptables":
                add_bridge_and_firewall(member_topology)

        def wait_for_both_proxies(index):
            api.apply(
                *(
                    item
                    for family in (V4, V6)
                    for item in (
                        make_service(f"last{index}-{family.table}", [family.get_cluster_ip(index)]),
                        make_endpoint_slice(
                            f"last{index}-{family.table}", [make_endpoint(family.get_remote_ip(index))]
                        ),
                    )
                )
            )
            wait_until(
                lambda: all(
                    isinstance(send_request(member_topology.pod, family.get_cluster_ip(index), 80), Reply)
                    for member_topology in topologies
                    for family in (V4, V6)
                ),
                90,
            )

        reference.node.spawn("kube-proxy", f"--proxy-mode={mode}", *DEFAULT_FLAGS, *api.get_flags())
        start_agent(api, f"--proxy-mode={mode}")
        wait_for_both_proxies(901)
        affinity_services = {
            items[0]["metadata"]["name"]: items[0]
            for items, _ in cluster
            if items[0]["spec"]["sessionAffinity"] == "ClientIP"
        }
        first = compare_outcomes(topologies, probes, affinity_services, mode)

        # Without affinity the same probes reach every backend that an affinity entry may have selected.
        for name in affinity_services:
            api.call_api(
                "PATCH",
                f"/api/v1/namespaces/default/services/{name}",
                {"spec": {"sessionAffinity": "None", "sessionAffinityConfig": None}},
            )
        wait_for_both_proxies(902)
        affinity_probes = [probe for probe in probes if probe.name in affinity_services]
        for probe, outcomes_seen in compare_outcomes(topologies, affinity_probes, mode=mode).items():
            assert first[probe] <= outcomes_seen or first[probe] <= collect_outcomes(topology, probe, 200), probe
        if mode == "iptables":
            compare_health_checks(topologies, [items[0] for items, _ in cluster])
            compare_with_host_ports(
                topologies, {probe: first[probe] for probe in probes if probe.name not in affinity_services}
            )

    kinds = collections.Counter()
    for outcomes in first.values():
        kinds.update("answered" if isinstance(outcome, Reply) else outcome for outcome in outcomes)
    assert len(probes) >= 1800 and min(kinds[kind] for kind in ("answered", DROPPED, REFUSED)) > 200, kinds
