"""What `zoneproxy top` costs the agent, at 20,000 flows a second and with 200,000 connections."""

import argparse
import itertools
import json
import statistics
import time
from typing import Any, Iterator

from lab import objects
from lab.agent import get_runtime_directory
from lab.topology import V4

from .busy_service import BusyClient, make_busy_service
from .cost import ENTRY_COUNT
from .established_entries import create_entries
from .prober import Prober
from .proxies import Proxy, get_cpu_time, get_peak_memory
from .report import format_duration, print_table, report_progress
from .scenarios import Rows, select_scenarios
from .testbed import SMALL, WEB, ProxyNode, Testbed

CHANGING_ADDRESS = V4.get_cluster_ip(21)
# In seconds. The warm-up leaves out the search for a sampling interval.
BASELINE_PERIOD, WARM_UP_PERIOD, MIN_PERIOD, STEP_INTERVAL = 3, 5, 5, 0.2
BACKEND_INDEXES = itertools.count(30000)


def set_backend(testbed: Testbed) -> str:
    address = V4.get_remote_ip(next(BACKEND_INDEXES))
    testbed.control_plane.apply(objects.make_endpoint_slice("changing", [objects.make_endpoint(address, node=None)]))
    return address


class Measurement:
    def __init__(self, testbed: Testbed, proxy: Proxy, options: argparse.Namespace, label: str) -> None:
        self.testbed, self.program = testbed, options.zoneproxy
        self.node: ProxyNode = testbed.add_node(f"top {label}", proxy)
        testbed.start_proxies([self.node])
        self.reports: list[dict[str, Any]] = []

    def run_top(self) -> bool:
        """Returns whether the agent has finished a dump since the last call."""
        namespace = self.node.topology.node
        output = namespace.run(self.program, "top", "-o", "json", "--runtime-dir", get_runtime_directory(namespace))
        report = json.loads(output)
        is_new = not self.reports or report["measuredSeconds"] != self.reports[-1]["measuredSeconds"]
        if is_new:
            self.reports.append(report)
        return is_new

    def iterate_steps(self, duration: float, runs_top: bool) -> Iterator[None]:
        """Yields every STEP_INTERVAL for `duration` seconds, and with `runs_top` until the end of the next dump."""
        end_time = time.monotonic() + duration
        while True:
            may_end = self.run_top() if runs_top else True
            if may_end and time.monotonic() >= end_time:
                return
            yield
            time.sleep(STEP_INTERVAL)

    def wait_for_period(self, duration: float, runs_top: bool) -> None:
        for _ in self.iterate_steps(duration, runs_top):
            pass

    def measure_state(self, duration: float, runs_top: bool) -> list[str]:
        """Returns the agent's CPU share and its peak RSS, and from a second period the latency of endpoint changes."""
        start_time, initial_cpu_time = time.monotonic(), get_cpu_time(self.node.process)
        self.wait_for_period(duration, runs_top)
        share = (get_cpu_time(self.node.process) - initial_cpu_time) / (time.monotonic() - start_time)
        prober = Prober(self.node.topology, CHANGING_ADDRESS, timeout=10)
        latencies = []
        for _ in self.iterate_steps(duration, runs_top):
            change_time = time.monotonic()
            latency = prober.measure_until(change_time, set_backend(self.testbed).__eq__)
            assert latency is not None, f"an endpoint change took more than {prober.timeout} s"
            latencies.append(latency)
        return [
            f"{share:.2%} of a core",
            f"{get_peak_memory(self.node.process):.1f} MiB",
            f"{format_duration(statistics.median(latencies))} / {format_duration(max(latencies))}",
        ]

    def measure_both_states(self, warm_up_period: float) -> tuple[list[str], list[str]]:
        """Returns the cells before the first request, and while `top` runs."""
        baseline = self.measure_state(BASELINE_PERIOD, runs_top=False)
        self.wait_for_period(warm_up_period, runs_top=True)
        del self.reports[:-1]
        return baseline, self.measure_state(MIN_PERIOD, runs_top=True)

    def make_rows(self, label: str, cells: tuple[list[str], list[str]], result: str) -> Rows:
        report = self.reports[-1]
        accuracy = f"sampling 1 in {report['samplingInterval']}, updated every {report['intervalSeconds']:.1f} s"
        return [
            [f"{label}, before any request", *cells[0], ""],
            [f"{label}, with top", *cells[1], f"{result}, {accuracy}"],
        ]


def measure_busy_service(measurement: Measurement) -> Rows:
    with BusyClient(measurement.node.topology) as client:
        cells = measurement.measure_both_states(WARM_UP_PERIOD)
    rate = statistics.mean(report["total"]["newConnectionsPerSecond"] for report in measurement.reports[1:])
    return measurement.make_rows(client.format_rate(), cells, f"{rate:,.0f} new a second")


def measure_many_entries(measurement: Measurement) -> Rows:
    node = measurement.node
    create_entries(node.topology.node, ENTRY_COUNT, (WEB, 80), [(member.pod, 8080) for member in node.peers.members])
    cells = measurement.measure_both_states(warm_up_period=0)
    open_count = measurement.reports[-1]["total"]["openConnections"]
    return measurement.make_rows(f"{ENTRY_COUNT:,} connections", cells, f"{open_count:,} open")


# A dump reads the hash table that all namespaces share, so the scenario with many entries is the last.
SCENARIOS = {"busy": measure_busy_service, "entries": measure_many_entries}


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    names = select_scenarios(options, SCENARIOS)
    rows = [["", "CPU", "peak RSS", "an endpoint change, median / max", "top shows"]]
    with Testbed(SMALL) as testbed:
        peers = testbed.add_node("objects", proxies[0]).peers
        changing_service = objects.make_service("changing", [CHANGING_ADDRESS])
        testbed.apply_objects([*peers.make_objects(), *make_busy_service(peers.members), changing_service])
        set_backend(testbed)
        for name in names:
            report_progress(name)
            measurement = Measurement(testbed, proxies[0], options, name)
            rows += SCENARIOS[name](measurement)
            measurement.node.process.stop()
    print_table(rows)
