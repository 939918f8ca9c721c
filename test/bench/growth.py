"""Affinity entries, timeouts and node shifts at the usual number and at ten times that."""

import argparse
import contextlib
import pathlib
import statistics
import tempfile
import time
from typing import Any, Callable, Iterator

from lab import objects
from lab.affinity import add_affinity_entries
from lab.agent import DEFAULT_FLAGS, Agent, Manifests
from lab.objects import Object
from lab.topology import V4, Topology
from lab.traffic import get_backend, send_request

from .limits import measure_sync
from .proxies import Proxy, wait_until_idle
from .report import format_duration, print_table, report_progress

SYNC_SECONDS = "kubeproxy_sync_proxy_rules_duration_seconds_sum"
CLIENT_COUNT = 60
TIMEOUT = 120


class Node:
    """An agent that serves `items` from manifests."""

    def __init__(self, topology: Topology, proxy: Proxy, items: list[Object]) -> None:
        self.topology, self.proxy = topology, proxy
        self.manifests = Manifests(topology.directory / "manifests")
        self.manifests.write_list("cluster.json", items)
        self.agent = self._start_agent()

    def _start_agent(self) -> Agent:
        agent = Agent(self.topology.node, *self.proxy.arguments, *DEFAULT_FLAGS, *self.manifests.get_flags())
        return agent.wait_until_serving(TIMEOUT)

    def measure_restart_sync(self) -> float:
        wait_until_idle(self.agent.process)
        self.agent.stop()
        self.agent = self._start_agent()
        return self.agent.get_metric(SYNC_SECONDS, ip_family="IPv4")


@contextlib.contextmanager
def start_node(proxy: Proxy, items: list[Object]) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as directory, Topology(pathlib.Path(directory)) as topology:
        yield Node(topology, proxy, items)


def make_service(index: int, zones: str, **spec: Any) -> list[Object]:
    """Has one endpoint for each letter of `zones`."""
    endpoints = [
        objects.make_endpoint(V4.get_remote_ip(1 + member), zone, f"n{(index * 5 + member) % 5000}")
        for member, zone in enumerate(zones)
    ]
    name = f"s{index}"
    return [
        objects.make_service(name, [V4.get_cluster_ip(1 + index)], **spec),
        objects.make_endpoint_slice(name, endpoints),
    ]


def measure_restart_with_entries(proxy: Proxy, entry_count: int) -> float:
    """1,000 Services with affinity, all of different shapes."""
    shapes = ["a" * a + "b" * b + "c" * c for a in range(1, 11) for b in range(1, 11) for c in range(1, 11)]
    services = (make_service(index, zones, sessionAffinity="ClientIP") for index, zones in enumerate(shapes))
    with start_node(proxy, [item for service in services for item in service]) as node:
        add_affinity_entries(node.topology, V4, entry_count, [V4.get_remote_ip(1)])
        return node.measure_restart_sync()


def measure_affinity_shift(proxy: Proxy, entry_count: int) -> float:
    """Until the last of CLIENT_COUNT clients has left the shifted backend."""
    backends = [V4.get_remote_ip(1 + index) for index in range(3)]
    with start_node(proxy, make_service(0, "abc", sessionAffinity="ClientIP")) as node:

        def is_in_shifted_zone(client: str) -> bool:
            outcome = send_request(node.topology.outside, V4.get_cluster_ip(), 80, source=client)
            return get_backend(outcome) == backends[1]

        clients = list(filter(is_in_shifted_zone, (V4.get_client_ip(1 + index) for index in range(CLIENT_COUNT))))
        add_affinity_entries(node.topology, V4, entry_count, backends)
        start_time = time.monotonic()
        node.manifests.apply(objects.make_shift(zone="b"))
        while clients and time.monotonic() - start_time < TIMEOUT:
            clients = list(filter(is_in_shifted_zone, clients))
        return time.monotonic() - start_time


def measure_restart_with_timeouts(proxy: Proxy, timeout_count: int) -> float:
    items = []
    for index in range(timeout_count):
        config = {"clientIP": {"timeoutSeconds": 1 + index}}
        items += make_service(index, "abc", sessionAffinity="ClientIP", sessionAffinityConfig=config)
    with start_node(proxy, items) as node:
        return node.measure_restart_sync()


def measure_one_more_node_shift(proxy: Proxy, shift_count: int) -> float:
    """5,000 Services with five endpoints each, on 5,000 nodes."""
    items = [item for index in range(5000) for item in make_service(index, "abcab")]
    items += [objects.make_shift(f"s{index}", nodes=[f"n{index * 7 % 5000}"]) for index in range(shift_count)]
    with start_node(proxy, items) as node:
        shifts = (objects.make_shift(nodes=[f"n{index}"]) for index in range(4990, 4995))
        return statistics.median(measure_sync(node.agent, node.manifests, shift) for shift in shifts)


CASES: tuple[tuple[str, Callable[[Proxy, int], float], int], ...] = (
    ("sync at a restart, by affinity entries", measure_restart_with_entries, 26000),
    ("clients leave a shifted zone, by affinity entries", measure_affinity_shift, 25000),
    ("sync at a restart, by distinct affinity timeouts", measure_restart_with_timeouts, 500),
    ("sync of one more node shift, by active node shifts", measure_one_more_node_shift, 500),
)


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    rows = [["", "count", "at that count", "at ten times"]]
    for name, measure, count in CASES:
        report_progress(name)
        durations = (measure(proxies[0], count * factor) for factor in (1, 10))
        rows.append([name, f"{count:,}", *map(format_duration, durations)])
    print_table(rows)
