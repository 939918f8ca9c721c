"""status, explain and events for a cluster of 5,000 Nodes, and how fresh the agents' findings are.

The Nodes and their agents are simulated. In --sizes, the two numbers are the Nodes and the unrelated Events for each.

status     The time of `status --cluster` and of `explain --node`, beside a bare list of the Nodes.
events     The time of `events --cluster`, beside a bare list of the Nodes and of all Events.
freshness  The time until `status --cluster` shows a failure that all agents see, and the controller's CPU time.
"""

import argparse
import json
import pathlib
import signal
import statistics
import tempfile
import time
from typing import Any, Callable

from lab import objects, wait_until
from lab.control_plane import SERVER, ControlPlane
from lab.zonal_cluster import LEASE_PATH, OPERATOR_BINDING

from . import simulated_cluster
from .api_baseline import PROTOBUF
from .cluster import ClusterSpec
from .proxies import Proxy, get_cpu_time, get_peak_memory
from .report import format_duration, print_table, report_progress, save_results

STEPS = ("status", "events", "freshness")
SPECS = [ClusterSpec(5000, 10)]
REPETITION_COUNT = 7
# In seconds: how long the controller keeps its higher rate after a change, and a sample of its CPU time.
BUSY_DURATION = 30
CPU_SAMPLE_DURATION = 10

Figures = dict[str, str]


def measure_duration(action: Callable[[], Any]) -> float:
    start_time = time.monotonic()
    action()
    return time.monotonic() - start_time


def compare_durations(action: Callable[[], Any], baseline: Callable[[], Any]) -> str:
    """Alternates the two, and describes their medians."""
    pairs = [(measure_duration(action), measure_duration(baseline)) for _ in range(REPETITION_COUNT)]
    duration = statistics.median(pair[0] for pair in pairs)
    baseline_duration = statistics.median(pair[1] for pair in pairs)
    ratio = duration / baseline_duration
    return f"{format_duration(duration)} ({ratio:.2f} times the baseline of {format_duration(baseline_duration)})"


def make_unrelated_event(index: int) -> objects.Object:
    """A tenth is in the namespace default, which `status --cluster` searches for outages."""
    namespace = "kube-public" if index % 10 else "default"
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"pod-{index}.pulled", "namespace": namespace},
        "involvedObject": {"kind": "Pod", "namespace": namespace, "name": f"pod-{index}"},
        "reason": "Pulled",
        "message": 'Container image "registry.example.com/platform/application:v1.0.0" already present on machine',
        "source": {"component": "kubelet", "host": simulated_cluster.get_node_name(0)},
        "lastTimestamp": objects.make_timestamp(),
    }


class OnCallCluster:
    def __init__(self, control_plane: ControlPlane, program: pathlib.Path, node_count: int) -> None:
        self.control_plane, self.program, self.node_count = control_plane, program, node_count
        namespace = control_plane.namespace
        control_plane.install_manifests()
        control_plane.apply(OPERATOR_BINDING)
        self.kubeconfig = control_plane.write_kubeconfig("operator")
        simulated_cluster.create_simulated_nodes(control_plane, node_count)
        self.agents = simulated_cluster.start_simulated_agents(control_plane)
        kubeconfig = control_plane.write_kubeconfig("zoneproxy-controller")
        self.controller = namespace.spawn(program, "controller", "--kubeconfig", kubeconfig, "--autoshift=false")
        wait_until(lambda: bool(self.read_summary().get("reportingCount") == node_count), 300, interval=1)
        time.sleep(BUSY_DURATION)

    def read_summary(self) -> Any:
        """Reads what `status --cluster` would, without the load of its Node list."""
        annotations = (self.control_plane.find_object(LEASE_PATH) or {}).get("metadata", {}).get("annotations", {})
        return json.loads(annotations.get("zoneproxy.io/findings") or "{}")

    def run_command(self, *arguments: str) -> str:
        output = self.control_plane.namespace.run(self.program, *arguments, "--kubeconfig", self.kubeconfig)
        assert "Unknown:" not in output, output
        return output

    def fetch_lists(self, *paths: str) -> None:
        """Fetches them at once, as protobuf, and discards them."""
        arguments = [argument for path in paths for argument in ("-o", "/dev/null", f"{SERVER}/api/v1/{path}")]
        headers = "-H", "Authorization: Bearer operator-token", "-H", f"Accept: {PROTOBUF}"
        certificate = self.control_plane.authority.certificate
        self.control_plane.namespace.run(
            "curl", "-sSfZ", "--noproxy", "*", "--cacert", certificate, *headers, *arguments
        )

    def compare_command(self, arguments: list[str], *further_paths: str) -> str:
        return compare_durations(
            lambda: self.run_command(*arguments), lambda: self.fetch_lists("nodes?resourceVersion=0", *further_paths)
        )

    def measure_status(self) -> Figures:
        assert f"{self.node_count} agents reported" in self.run_command("status", "--cluster")
        node_name = simulated_cluster.get_node_name(self.node_count - 1)
        return {
            "status --cluster": self.compare_command(["status", "--cluster"]),
            "explain --node": self.compare_command(["explain", "kubernetes", "--node", node_name]),
        }

    def measure_events(self) -> Figures:
        return {"events --cluster": self.compare_command(["events", "--cluster"], "events")}

    def count_observers(self) -> int:
        return sum(entry["agentCount"] for entry in self.read_summary()["findings"]["unreachableNodes"])

    def measure_cpu_share(self) -> str:
        initial_time = get_cpu_time(self.controller)
        time.sleep(CPU_SAMPLE_DURATION)
        return f"{(get_cpu_time(self.controller) - initial_time) / CPU_SAMPLE_DURATION:.1%} of a core"

    def measure_freshness(self) -> Figures:
        figures = {"Controller CPU, no change": self.measure_cpu_share()}
        start_time = time.monotonic()
        self.agents.send_signal(signal.SIGUSR1)
        for name, count in ("A failure shows", 1), ("All agents are counted", self.node_count):
            wait_until(lambda: self.count_observers() >= count, 300, interval=0.1)
            figures[name] = format_duration(time.monotonic() - start_time)
        figures["Controller CPU, after a change"] = self.measure_cpu_share()
        figures["Controller peak RSS"] = f"{get_peak_memory(self.controller):.0f} MiB"
        return figures


def measure_size(options: argparse.Namespace, node_count: int, event_count: int) -> Figures:
    with tempfile.TemporaryDirectory() as directory, ControlPlane(pathlib.Path(directory)) as control_plane:
        report_progress(f"creating {node_count} Nodes and {event_count} Events")
        simulated_cluster.create_objects(control_plane, map(make_unrelated_event, range(event_count)))
        cluster = OnCallCluster(control_plane, options.zoneproxy, node_count)
        figures: Figures = {}
        if "status" in options.steps:
            figures |= cluster.measure_status()
        if "events" in options.steps:
            figures |= cluster.measure_events()
        if "freshness" in options.steps:
            figures |= cluster.measure_freshness()
        return figures


def run_suite(options: argparse.Namespace, _proxies: list[Proxy]) -> None:
    for spec in options.sizes or SPECS:
        node_count = spec.services
        event_count = node_count * spec.endpoints
        figures = measure_size(options, node_count, event_count)
        print_table([[f"{node_count} Nodes, {event_count} Events", "zoneproxy"], *figures.items()])
        save_results(f"on-call-{node_count}", options.versions, figures)
