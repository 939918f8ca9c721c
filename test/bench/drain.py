"""An endpoint change during a drain of 100,000 connections, as a ratio to one without it.

`--sizes 1xCOUNT` sets another number of connections. They are conntrack entries without sockets, so each reset sends
its probes, which the peers answer with a RST.
"""

import argparse
import itertools
import statistics
import time
from typing import Callable

from lab import objects, wait_until
from lab.topology import V4

from .established_entries import create_entries
from .prober import Prober
from .proxies import Proxy, get_cpu_time, get_peak_memory
from .report import format_duration, print_table, report_progress
from .testbed import WEB, ProxyNode, Testbed

CONNECTION_COUNT = 100000
POOLED = V4.get_cluster_ip(2)
DRAINED_BACKENDS = [V4.get_remote_ip(index) for index in range(101, 111)]
# In seconds. The resets take the last tenth of DRAIN_DURATION.
DRAIN_DURATION, PHASE_DURATION, CHANGE_INTERVAL = 30, 8, 0.05
REMAINING = 'zoneproxy_shift_remaining_connections{shift="shift",target="zone b"}'
RESETS = 'zoneproxy_connections_reset_total{cause="drain"}'


class ChangeTimer:
    def __init__(self, testbed: Testbed, node: ProxyNode, timeout: float) -> None:
        self.testbed, self.node = testbed, node
        self.prober = Prober(node.topology, WEB, timeout)
        self.backends = itertools.cycle([V4.get_remote_ip(1), V4.get_remote_ip(2)])
        self.measure_change()

    def measure_change(self) -> float:
        backend = next(self.backends)
        start_time = time.monotonic()
        self.testbed.control_plane.apply(objects.make_endpoint_slice("web", [objects.make_endpoint(backend, "a")]))
        latency = self.prober.measure_until(start_time, backend.__eq__)
        assert latency is not None, f"no connection reached {backend} within {self.prober.timeout} s"
        return latency

    def measure_phase(self, is_finished: Callable[[], bool]) -> tuple[list[float], float]:
        """Returns the latencies, and the agent's share of a core."""
        start_time, start_cpu_time = time.monotonic(), get_cpu_time(self.node.process)
        latencies = [self.measure_change()]
        while not is_finished():
            time.sleep(CHANGE_INTERVAL)
            latencies.append(self.measure_change())
        return latencies, (get_cpu_time(self.node.process) - start_cpu_time) / (time.monotonic() - start_time)

    def measure_for(self, duration: float) -> tuple[list[float], float]:
        end_time = time.monotonic() + duration
        return self.measure_phase(lambda: time.monotonic() > end_time)


def measure_phases(testbed: Testbed, node: ProxyNode, count: int, timeout: float) -> list[list[str]]:
    timer = ChangeTimer(testbed, node, timeout)
    create_entries(node.topology.node, count, (POOLED, 80), [(address, 8080) for address in DRAINED_BACKENDS])
    phases = {"no shift": timer.measure_for(PHASE_DURATION)}
    memory_without_shift = get_peak_memory(node.process)

    testbed.control_plane.apply(objects.make_shift(zone="b"))
    wait_until(lambda: node.read_metric(REMAINING) == count, timeout)
    phases["counting"] = timer.measure_for(PHASE_DURATION)

    testbed.control_plane.apply(objects.make_shift(zone="b", drainSeconds=DRAIN_DURATION, drainIdleSeconds=1))
    start_time = time.monotonic()
    phases["checking for idle connections"] = timer.measure_for(DRAIN_DURATION * 0.9)
    end_time = time.monotonic() + timeout
    phases["resetting"] = timer.measure_phase(lambda: node.read_metric(RESETS) >= count or time.monotonic() > end_time)
    print(
        f"{node.read_metric(RESETS):,.0f} of {count:,} connections were reset after "
        f"{format_duration(time.monotonic() - start_time)} of a {DRAIN_DURATION} s drain. Peak RSS: "
        f"{memory_without_shift:.1f} MiB before the shift, {get_peak_memory(node.process):.1f} MiB after it.\n"
    )
    baseline = statistics.median(phases["no shift"][0])
    return [
        [
            name,
            str(len(latencies)),
            format_duration(statistics.median(latencies)),
            f"{statistics.median(latencies) / baseline:.2f}",
            format_duration(max(latencies)),
            f"{cpu_share:.0%}",
        ]
        for name, (latencies, cpu_share) in phases.items()
    ]


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    count = options.sizes[0].endpoints if options.sizes else CONNECTION_COUNT
    report_progress(f"draining {count} connections")
    endpoints = [objects.make_endpoint(address, "b") for address in DRAINED_BACKENDS]
    with Testbed({}) as testbed:
        node = testbed.add_node("drain", proxies[0])
        testbed.apply_objects(
            [
                objects.make_service("web", [WEB]),
                objects.make_service("pooled", [POOLED]),
                objects.make_endpoint_slice("pooled", [*endpoints, objects.make_endpoint(V4.get_remote_ip(100), "a")]),
            ]
        )
        testbed.start_proxies([node], "--detect-dead-nodes=false")
        rows = measure_phases(testbed, node, count, options.timeout or 60)
    print_table([["phase", "changes", "median", "ratio", "maximum", "agent CPU"], *rows])
