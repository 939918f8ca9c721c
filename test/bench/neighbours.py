"""Endpoint changes beside another program's iptables rules, and how long that program takes to read them."""

import argparse
import random
import statistics
import subprocess
import time
from typing import Optional

from lab.host_network import add_foreign_rules
from lab.topology import Topology

from .benchmark import Benchmark, get_median, measure_duration
from .churn import Churn
from .cluster import ClusterSpec
from .etcd_cache import start_control_plane
from .proxies import Proxy
from .report import format_duration, print_table, report_progress

RULE_COUNTS = (0, 20000)
CHANGES_PER_SECOND = 50
SAMPLE_COUNT = 100
READ_TIMEOUT = 20


class NeighbourBenchmark(Benchmark):
    def measure_changes(self, count: int, min_delay: float) -> list[float]:
        """The pauses are random, so that the samples fall evenly on bursts and gaps."""
        generator = random.Random(1)
        pairs = self._measure_endpoint_changes(range(count), lambda: time.sleep(min_delay + generator.uniform(0, 0.5)))
        return [latency or self.prober.timeout for latency, _ in pairs]

    def measure_reads(self) -> list[Optional[float]]:
        durations: list[Optional[float]] = []
        try:
            for _ in range(9):
                time.sleep(0.3)
                durations.append(
                    measure_duration(lambda: self.topology.node.run("iptables-save", timeout=READ_TIMEOUT))
                )
        except subprocess.TimeoutExpired:
            return [None]
        return durations


def measure_all(benchmark: NeighbourBenchmark) -> list[Optional[float]]:
    isolated, idle_reads = benchmark.measure_changes(21, min_delay=0.4), benchmark.measure_reads()
    with Churn(benchmark.control_plane, benchmark.spec, CHANGES_PER_SECOND):
        sustained, busy_reads = benchmark.measure_changes(SAMPLE_COUNT, min_delay=0), benchmark.measure_reads()
    percentiles = statistics.quantiles(sustained, n=100, method="inclusive")
    slowest_read = max(busy_reads, key=lambda value: value or READ_TIMEOUT)
    return [get_median(isolated), percentiles[49], percentiles[98], get_median(idle_reads), slowest_read]


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    headings = ["isolated change", "sustained, p50", "sustained, p99", "iptables-save, idle", "sustained, slowest"]
    rows = [["Services x endpoints", "foreign rules", *headings]]
    for spec in options.sizes or [ClusterSpec.parse("1000x10")]:
        with start_control_plane(spec, list(spec.make_all_objects())) as control_plane:
            for rule_count in RULE_COUNTS:
                report_progress(f"{spec}: {rule_count} foreign rules")
                with Topology(control_plane.directory) as topology:
                    benchmark = NeighbourBenchmark(control_plane, topology, spec, proxies[0], options.timeout or 60)
                    benchmark.measure_cold_start(0)
                    if rule_count:
                        add_foreign_rules(topology.node, rule_count)
                    rows.append([str(spec), f"{rule_count:,}", *map(format_duration, measure_all(benchmark))])
    print_table(rows)
