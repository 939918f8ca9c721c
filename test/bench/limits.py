"""Ten times the usual sizes, from manifests."""

import argparse
import pathlib
import statistics
import tempfile
import time
from typing import Iterator

from lab import objects
from lab.agent import DEFAULT_FLAGS, Agent, Manifests
from lab.objects import Object
from lab.topology import V4, Topology

from .prober import Prober
from .proxies import Proxy, get_peak_memory
from .report import format_duration, print_table, report_progress

# Services, endpoints of each, zones.
SIZES = ((5000, 5, 3), (50000, 5, 3), (1, 1000, 3), (1, 10000, 3), (1000, 30, 3), (1000, 30, 30))


def make_cluster(services: int, endpoints: int, zones: int) -> Iterator[Object]:
    for index in range(services):
        members = [
            objects.make_endpoint(
                V4.get_remote_ip(100 + index * endpoints + i), f"z{(index + i) % zones}", f"n{i % 500}"
            )
            for i in range(endpoints)
        ]
        yield objects.make_service(f"s{index}", [V4.get_cluster_ip(index)])
        for first in range(0, endpoints, 100):
            yield objects.make_endpoint_slice(f"s{index}", members[first : first + 100], suffix=f"-{first}")


def measure_sync(agent: Agent, manifests: Manifests, item: Object) -> float:
    def get_sync_seconds() -> float:
        return agent.get_metric("kubeproxy_sync_proxy_rules_duration_seconds_sum", ip_family="IPv4")

    time.sleep(0.3)
    before = get_sync_seconds()
    manifests.apply(item)
    time.sleep(0.3)
    return get_sync_seconds() - before


def measure_size(proxy: Proxy, size: tuple[int, int, int]) -> list[str]:
    with tempfile.TemporaryDirectory() as directory, Topology(pathlib.Path(directory)) as topology:
        manifests = Manifests(topology.directory / "manifests")
        items = list(make_cluster(*size))
        for first in range(0, len(items), 2000):
            manifests.write_list(f"part-{first}.json", items[first : first + 2000])
        start_time = time.monotonic()
        agent = Agent(topology.node, *proxy.arguments, *DEFAULT_FLAGS, *manifests.get_flags())
        start = Prober(topology, V4.get_cluster_ip(0), 120).measure_until(start_time, bool)
        memory = get_peak_memory(agent.process)
        change = statistics.median(
            measure_sync(
                agent,
                manifests,
                objects.make_endpoint_slice(
                    "s0", [objects.make_endpoint(V4.get_remote_ip(1), "z0")] if iteration % 2 else []
                ),
            )
            for iteration in range(1, 6)
        )
        shift = statistics.median(
            measure_sync(agent, manifests, objects.make_shift(zone=f"z{iteration}")) for iteration in range(3)
        )
        time.sleep(2)
        start_time = time.monotonic()
        topology.node.run_nft("flush ruleset")
        repair = Prober(topology, V4.get_cluster_ip(0), 120).measure_until(start_time, bool)
        return [
            "%d x %d in %d zones" % size,
            *map(format_duration, (start, change, shift, repair)),
            f"{memory:.0f} MiB",
        ]


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    rows = [["Services x endpoints", "start", "sync of one change", "sync of a shift", "repair", "peak RSS"]]
    for size in SIZES:
        report_progress("%d x %d in %d zones" % size)
        rows.append(measure_size(proxies[0], size))
    print_table(rows)
