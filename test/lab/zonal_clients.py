"""A client node in each zone, random clusters for them, and the number of their flows that reach each Pod."""

import collections
import contextlib
import json
import pathlib
import random
import socket
from typing import Any, Iterable, NamedTuple, Optional, Sequence

from . import objects, wait_until
from .objects import Object
from .simulated_nodes import SimulatedNode
from .topology import V4, Topology

ZONES = ("a", "b", "c")
ZONE_AWARE_METADATA = {"annotations": {"zoneproxy.io/routing": "zone-aware"}}
SERVICE_PORTS = [objects.make_port(80, "UDP", targetPort=8080)]
# Pods and Services with lower indexes belong to SimulatedNodes.
FIRST_POD_INDEX = 1000
MAX_POD_COUNT = 256
UDP_SEGMENT = 103
BATCH_SIZE = 50
# Its priority precedes the fault rules of SimulatedNodes.
COUNTER_RULES = """table ip arrivals {
    set pods { type ipv4_addr; flags dynamic; size 65535; }
    chain ingress { type filter hook prerouting priority raw - 1; udp dport 8080 add @pods { ip daddr counter } drop; }
}"""

# By zone.
NodeCounts = dict[str, int]


class Pod(NamedTuple):
    address: str
    zone: str
    node_name: str


class Service(NamedTuple):
    cluster_ip: str
    pods: list[Pod]

    def make_objects(self, name: str, metadata: Optional[Object] = None) -> list[Object]:
        endpoints = [objects.make_endpoint(*pod) for pod in self.pods]
        return [
            objects.make_service(name, [self.cluster_ip], SERVICE_PORTS, metadata),
            objects.make_endpoint_slice(name, endpoints, [objects.make_port(8080, "UDP")]),
        ]


class Locality(NamedTuple):
    cross_zone_percent: float
    # The highest number of flows to one Pod, divided by the mean.
    peak_load: float


def get_client_name(zone: str) -> str:
    return f"client-{zone}"


def make_client_nodes() -> list[Object]:
    return [objects.make_node(get_client_name(zone), zone, [V4.node]) for zone in ZONES]


def select_peers(members: Iterable[SimulatedNode], node_counts: NodeCounts) -> list[SimulatedNode]:
    """Returns the `members` that make up `node_counts` together with the client nodes."""
    candidates = list(members)
    return [
        member
        for zone in ZONES
        for member in [candidate for candidate in candidates if candidate.zone == zone][: node_counts[zone] - 1]
    ]


def draw_node_counts(rng: random.Random, max_count: int) -> NodeCounts:
    """Each zone has its client node and at least one peer."""
    return {zone: rng.randint(2, max_count) for zone in ZONES}


def draw_pod_counts(rng: random.Random, max_count: int) -> list[int]:
    """Returns a count for each zone. At most one is 0."""
    counts = [rng.randint(0, max_count), *(rng.randint(1, max_count) for _ in ZONES[1:])]
    return rng.sample(counts, len(counts))


def schedule_pods(rng: random.Random, index: int, pod_counts: Sequence[int], peers: list[SimulatedNode]) -> Service:
    """Returns the Service with `index`. Each Pod runs on a random one of the `peers` in its zone."""
    assert sum(pod_counts) <= MAX_POD_COUNT
    hosts = [
        host
        for zone, count in zip(ZONES, pod_counts)
        for host in rng.choices([peer for peer in peers if peer.zone == zone], k=count)
    ]
    first_index = FIRST_POD_INDEX + index * MAX_POD_COUNT
    pods = [Pod(V4.get_remote_ip(first_index + offset), host.zone, host.name) for offset, host in enumerate(hosts)]
    return Service(V4.get_cluster_ip(FIRST_POD_INDEX + index), pods)


def compute_least_cross_zone_percent(node_counts: NodeCounts, pods: list[Pod]) -> float:
    """At even load, a zone's Pods receive their share of all flows. The rest of its clients' flows must leave it."""
    pod_counts = collections.Counter(pod.zone for pod in pods)
    node_total = sum(node_counts.values())
    return 100 * sum(max(0, node_counts[zone] / node_total - pod_counts[zone] / len(pods)) for zone in ZONES)


class FlowCounter:
    """Sends UDP flows of one datagram from `topology.pod`, and counts them in the backends' namespace."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        # A conntrack entry expires at once, so each datagram is a new flow, and the table stays empty.
        topology.node.set_sysctls({"netfilter/nf_conntrack_udp_timeout": 0})
        # The client's device splits each send() into BATCH_SIZE packets before they reach the node.
        topology.pod.run_ip("link set eth0 gso_max_segs 1")
        topology.remote.run_nft(COUNTER_RULES)

    def _send_flows(self, flow_counts: dict[str, int]) -> None:
        # Conntrack events would double the CPU time of a flow. 2 is the kernel's default.
        self.topology.node.set_sysctls({"netfilter/nf_conntrack_events": 0})
        with self.topology.pod.create_socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
            client.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 1)
            for cluster_ip, flow_count in flow_counts.items():
                for sent_count in range(0, flow_count, BATCH_SIZE):
                    client.sendto(bytes(min(BATCH_SIZE, flow_count - sent_count)), (cluster_ip, 80))
        self.topology.node.set_sysctls({"netfilter/nf_conntrack_events": 2})

    def _read_counts(self) -> "collections.Counter[str]":
        listing = json.loads(self.topology.remote.run("nft", "-j", "list", "set", "ip", "arrivals", "pods"))
        elements = [element["elem"] for element in listing["nftables"][1]["set"].get("elem", [])]
        return collections.Counter({element["val"]: element["counter"]["packets"] for element in elements})

    def count_flows(self, flow_counts: dict[str, int]) -> "collections.Counter[str]":
        """Sends `flow_counts[cluster_ip]` flows to each ClusterIP. Returns the number that reached each Pod address."""
        self.topology.remote.run_nft("flush set ip arrivals pods")
        self._send_flows(flow_counts)

        def read_complete_counts() -> "collections.Counter[str]":
            counts, sent_count = self._read_counts(), sum(flow_counts.values())
            assert counts.total() == sent_count, f"{counts.total()} of {sent_count} flows reached a Pod"
            return counts

        return wait_until(read_complete_counts)


class ZonalClients:
    """One topology for each zone. The caller starts a proxy on each node, named by get_client_name()."""

    def __init__(self, directory: pathlib.Path) -> None:
        with contextlib.ExitStack() as stack:
            self.topologies = {zone: stack.enter_context(Topology(directory)) for zone in ZONES}
            self.counters = {zone: FlowCounter(topology) for zone, topology in self.topologies.items()}
            self.stack = stack.pop_all()

    def __enter__(self) -> "ZonalClients":
        return self

    def __exit__(self, *_: Any) -> None:
        self.stack.close()

    def measure_locality(self, node_counts: NodeCounts, services: list[Service], flows_per_pod: int) -> list[Locality]:
        """Each zone sends its share of `node_counts`. The `services` must share no Pod, and list all that get flows."""
        counts = {}
        for zone, counter in self.counters.items():
            zone_flows_per_pod = flows_per_pod * node_counts[zone] / sum(node_counts.values())
            counts[zone] = counter.count_flows(
                {service.cluster_ip: round(zone_flows_per_pod * len(service.pods)) for service in services}
            )
            unexpected = set(counts[zone]) - {pod.address for service in services for pod in service.pods}
            assert not unexpected, f"flows from zone {zone} reached the excluded Pods {sorted(unexpected)}"
        results = []
        for service in services:
            loads = [sum(counts[zone][pod.address] for zone in ZONES) for pod in service.pods]
            local_count = sum(counts[pod.zone][pod.address] for pod in service.pods)
            results.append(Locality(100 * (1 - local_count / sum(loads)), max(loads) * len(loads) / sum(loads)))
        return results
