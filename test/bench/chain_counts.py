"""The step `chains` of the suite `weights`: the number of chains while Services and Nodes scale at random."""

import contextlib
import random
from typing import Iterator

from lab import objects
from lab.objects import Object
from lab.simulated_nodes import SimulatedNode
from lab.topology import NODE_NAME, V4
from lab.zonal_clients import ZONES, Service, draw_pod_counts, schedule_pods

from .cluster import ClusterSpec
from .growth import Node, start_node
from .proxies import ZONE_AWARE_FLAG, Proxy
from .scenarios import Rows

SEED = 1
ROUND_COUNT = 60
ROUNDS_PER_ROW = 15
MIN_NODES_PER_ZONE, MAX_NODES_PER_ZONE = 10, 30
SCALED_PERCENT = 10


def make_peer(zone: str, index: int) -> SimulatedNode:
    address = V4.get_peer_ip(1 + ZONES.index(zone) * MAX_NODES_PER_ZONE + index)
    return SimulatedNode(f"{zone}-{index}", zone, address, pod="")


def generate_clusters(spec: ClusterSpec) -> Iterator[list[Object]]:
    """Each round resizes one zone, and scales SCALED_PERCENT of the Services and those that have lost a node."""
    rng = random.Random(SEED)
    max_pods_per_zone = max(1, 2 * spec.endpoints // len(ZONES))
    node_counts = dict.fromkeys(ZONES, MIN_NODES_PER_ZONE)
    services: dict[int, Service] = {}
    while True:
        node_counts[rng.choice(ZONES)] = rng.randint(MIN_NODES_PER_ZONE, MAX_NODES_PER_ZONE)
        peers = [make_peer(zone, index) for zone, count in node_counts.items() for index in range(count)]
        peer_names = {peer.name for peer in peers}
        items = [objects.make_node(NODE_NAME, "a", [V4.node])]
        items += [objects.make_node(peer.name, peer.zone, [peer.address]) for peer in peers]
        for index in range(spec.services):
            is_intact = index in services and all(pod.node_name in peer_names for pod in services[index].pods)
            if not is_intact or rng.randrange(100) < SCALED_PERCENT:
                services[index] = schedule_pods(rng, index, draw_pod_counts(rng, max_pods_per_zone), peers)
            items += services[index].make_objects(f"s{index}")
        yield items


def count_chains(node: Node) -> int:
    return node.topology.node.run("nft", "list", "chains", "ip").count("\tchain ")


def format_counts(counts: list[int]) -> list[str]:
    return [f"{count:,} ({count / counts[0]:.2f})" for count in counts]


def measure_chain_counts(spec: ClusterSpec, proxy: Proxy) -> Rows:
    """A new agent for the last round's objects has no stale chains, so the last two rows differ by those."""
    pool = [make_peer(zone, index).name for zone in ZONES for index in range(0, MAX_NODES_PER_ZONE, 5)]
    canary = [objects.make_shift(seconds=3600, nodes=pool, maxSharePercent=10)]
    zone_aware_proxy = proxy.add_flags(ZONE_AWARE_FLAG)
    variants: dict[str, tuple[Proxy, list[Object]]] = {
        "plain": (proxy, []),
        "zone-aware": (zone_aware_proxy, []),
        "plain, canary": (proxy, canary),
        "zone-aware, canary": (zone_aware_proxy, canary),
    }
    clusters = generate_clusters(spec)
    items = next(clusters)
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(start_node(variant, items + shifts)) for variant, shifts in variants.values()]
        rows = [[f"chains at {spec}", *variants], ["at the start", *format_counts(list(map(count_chains, nodes)))]]
        history = []
        for round_number, items in zip(range(1, ROUND_COUNT + 1), clusters):
            for node, (_, shifts) in zip(nodes, variants.values()):
                with node.agent.wait_for_sync():
                    node.manifests.write_list("cluster.json", items + shifts)
            history.append(list(map(count_chains, nodes)))
            if round_number % ROUNDS_PER_ROW == 0:
                label = f"maximum in rounds {round_number - ROUNDS_PER_ROW + 1} to {round_number}"
                rows.append([label, *format_counts([max(counts) for counts in zip(*history[-ROUNDS_PER_ROW:])])])
    rows.append(["after the last round", *format_counts(history[-1])])
    fresh_counts = []
    for variant, shifts in variants.values():
        with start_node(variant, items + shifts) as node:
            fresh_counts.append(count_chains(node))
    return [*rows, ["a new agent then", *format_counts(fresh_counts)]]
