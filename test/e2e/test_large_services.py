"""Services with dedicated backend maps, and the cost of changing a large table."""

import collections
import json
import re
import socket
import struct
import time

from lab import wait_until
from lab.agent import DRIFT_DETECTION_DELAY
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.topology import NODE_NAME, V4
from lab.traffic import Load, probe_backends, sample_connections, wait_for_backends


def make_endpoints(family, count, first=1):
    return [make_endpoint(family.get_remote_ip(first + i), "abcde"[i % 5]) for i in range(count)]


def get_addresses(endpoints):
    return {item["addresses"][0] for item in endpoints}


def test_a_service_grows_large_and_shrinks_under_traffic(topology, manifests, start_agent, family):
    manifests.apply(
        make_service("web", [family.get_cluster_ip()]), make_endpoint_slice("web", make_endpoints(family, 32))
    )
    agent = start_agent(manifests)
    assert "large-" not in topology.node.list_ruleset()
    with Load(topology.pod, family.get_cluster_ip(), 80) as load:
        for iteration in range(300):
            manifests.apply(make_endpoint_slice("web", make_endpoints(family, (33, 32, 60, 1)[iteration % 4])))
            time.sleep(0.003)
    assert not load.get_failures() and not load.get_stalls()

    manifests.apply(make_endpoint_slice("web", make_endpoints(family, 42)))
    wait_for_backends(get_addresses(make_endpoints(family, 42)), topology.pod, family.get_cluster_ip(), 80)
    assert "large-" in topology.node.list_ruleset()
    counts = collections.Counter(
        reply.backend for reply in sample_connections(topology.pod, family.get_cluster_ip(), 80, count=4200)
    )
    assert 45 < min(counts.values()) and max(counts.values()) < 165
    assert agent.get_metric("kubeproxy_sync_full_proxy_rules_duration_seconds_count", ip_family=family.name) == 1


def test_a_large_service_is_explained_listed_and_loaded_again(topology, manifests, start_agent, run_zoneproxy, family):
    local = make_endpoint(family.get_local_ip(1), "a", NODE_NAME)
    members = [*make_endpoints(family, 40), local]
    web = make_service(
        "web",
        [family.get_cluster_ip()],
        [make_port(80, nodePort=30080)],
        type="LoadBalancer",
        externalTrafficPolicy="Local",
        ingress=[{"ip": family.get_external_ip()}],
    )
    manifests.apply(web, make_endpoint_slice("web", members), make_shift(zone="b"))
    agent = start_agent(manifests)
    frontends = json.loads(run_zoneproxy("explain", "web", "-o", "json").stdout)["frontends"]
    assert frontends
    for frontend in frontends:
        map_elements = [
            map_element for item in frontend["endpoints"] for map_element in zip(item["maps"], item["elements"])
        ]
        listings = {
            name: topology.node.run("nft", "list", "map", family.table, "zoneproxy", name) for name, _ in map_elements
        }
        assert len(map_elements) >= len(members)
        for name, element in map_elements:
            assert element in listings[name] and name.startswith(frontend["backendMap"].rstrip("*"))
    agent.stop()

    listing = topology.node.list_ruleset()
    assert run_zoneproxy("cleanup").returncode == 0
    topology.node.run_nft(listing)
    wait_for_backends(
        get_addresses(item for item in members if item["zone"] != "b"), topology.pod, family.get_cluster_ip(), 80
    )
    assert probe_backends(topology.outside, family.get_external_ip(), 80) == get_addresses([local])


def list_lookup_rules(topology):
    """Returns the map lookup rules. Each is expensive to add, and increases the cost of adding an element."""
    return set(re.findall(r"numgen .* map @.* # handle \d+", topology.node.run("nft", "-ta", "list", "ruleset")))


def write_cluster(manifests, sizes):
    items, first = [], 1000
    for index, size in enumerate(sizes):
        items += [
            make_service(f"s{index}", [V4.get_cluster_ip(index)]),
            make_endpoint_slice(f"s{index}", make_endpoints(V4, size, first)),
        ]
        first += size
    manifests.write_list("many.json", items)


def test_lookup_rules_are_sharded_and_a_shift_adds_none(topology, manifests, start_agent):
    write_cluster(manifests, [3000 // rank for rank in range(1, 1500)])
    agent = start_agent(manifests)
    before = list_lookup_rules(topology)
    by_map = collections.Counter(re.search(r"@(\S+)", rule)[1] for rule in before)
    assert len(before) > 300 and max(by_map.values()) < len(before) / 6
    manifests.apply(make_shift(zone="b"))
    wait_until(lambda: agent.get_metric("zoneproxy_shifts_in_force"))
    manifests.delete(make_shift())
    wait_until(lambda: not agent.get_metric("zoneproxy_shifts_in_force"))
    assert list_lookup_rules(topology) == before


def resize_service(manifests, agent, size, other_endpoint_count):
    manifests.apply(make_endpoint_slice("web", make_endpoints(V4, size)))
    wait_until(lambda: agent.get_metric("zoneproxy_endpoints_in_use") == other_endpoint_count + size)


def test_preallocated_chains_serve_small_changes_and_are_bounded(topology, manifests, start_agent):
    write_cluster(manifests, [20] * 1100)
    manifests.apply(make_service("web", [V4.get_cluster_ip(5000)]), make_endpoint_slice("web", make_endpoints(V4, 20)))
    agent = start_agent(manifests)
    before = list_lookup_rules(topology)
    assert before
    for size in 21, 19:
        resize_service(manifests, agent, size, 22000)
        assert list_lookup_rules(topology) == before
    for size in range(40, 440, 5):
        resize_service(manifests, agent, size, 22000)
    resize_service(manifests, agent, 20, 22000)
    assert len(list_lookup_rules(topology)) < 200
    wait_for_backends(get_addresses(make_endpoints(V4, 20)), topology.pod, V4.get_cluster_ip(5000), 80)


def test_a_medium_table_retains_a_chain_for_its_next_use(topology, manifests, start_agent):
    write_cluster(manifests, [20] * 300)
    manifests.apply(make_service("web", [V4.get_cluster_ip(5000)]), make_endpoint_slice("web", make_endpoints(V4, 1)))
    agent = start_agent(manifests)
    rules_by_step = [list_lookup_rules(topology)]
    for size in 21, 1, 21:
        resize_service(manifests, agent, size, 6000)
        rules_by_step.append(list_lookup_rules(topology))
    assert rules_by_step[0] < rules_by_step[1] == rules_by_step[2] == rules_by_step[3]
    wait_for_backends(get_addresses(make_endpoints(V4, 21)), topology.pod, V4.get_cluster_ip(5000), 80)


def get_ruleset_generation(topology):
    """Returns the nftables generation ID, which each transaction increments."""
    with topology.node.create_socket(socket.AF_NETLINK, socket.SOCK_RAW, 12) as netlink_socket:
        netlink_socket.send(struct.pack("IHHII4x", 20, 0xA10, 1, 0, 0))
        return int.from_bytes(netlink_socket.recv(256)[24:28], "big")


def test_a_large_node_shift_empties_its_slots_in_a_second_transaction(topology, manifests, start_agent, family):
    def make_endpoints_on_nodes(index):
        return [
            make_endpoint(family.get_remote_ip(1 + 10 * index + i), "ab"[i % 2], f"n{(index + i) % 5}")
            for i in range(10)
        ]

    def count_slots():
        return topology.node.run("nft", "list", "map", family.table, "zoneproxy", "backends").count(" . 8080")

    items = [make_service(f"s{index}", [family.get_cluster_ip(index)]) for index in range(500)]
    manifests.write_list(
        "many.json", items + [make_endpoint_slice(f"s{index}", make_endpoints_on_nodes(index)) for index in range(500)]
    )
    agent = start_agent(manifests)
    before = get_ruleset_generation(topology)
    with Load(topology.pod, family.get_cluster_ip(0), 80) as load:
        for _ in range(5):
            manifests.apply(make_shift(nodes=["n0", "n3"]))
            wait_until(lambda: agent.get_metric("zoneproxy_shifts_in_force"))
            assert count_slots() == 3000
            remaining = get_addresses(
                item for item in make_endpoints_on_nodes(499) if item["nodeName"] not in ("n0", "n3")
            )
            assert probe_backends(topology.pod, family.get_cluster_ip(499), 80) <= remaining
            manifests.delete(make_shift())
            wait_until(lambda: not agent.get_metric("zoneproxy_shifts_in_force"))
            assert count_slots() == 5000
        # The agent would repair the table if it attributed its own second transaction to another program.
        agent.wait_for_timers(DRIFT_DETECTION_DELAY)
    assert not load.get_failures()
    assert get_ruleset_generation(topology) - before == 5 * 3
    assert agent.get_metric("zoneproxy_repairs_total") == 0
