"""How fast the controller marks and restores EndpointSlices, how that delays Pod changes, and its memory.

Each Service has one slice, and all are in scope. The steps:

shift   Marks and restores all slices of the real EndpointSlice controller, while one Pod changes every 2 s.
stock   Lets the EndpointSlice controller rewrite all slices by itself, after one Pod that they share turns unready.
memory  Marks and restores slices with distinct endpoints, at the highest rate and without the EndpointSlice controller.
"""

import argparse
import concurrent.futures
import contextlib
import pathlib
import statistics
import sys
import tempfile
import threading
import time
from typing import Iterator

from lab import objects, wait_until
from lab.control_plane import ControlPlane, get_object_path
from lab.netns import Process
from lab.topology import V4
from lab.zonal_cluster import LEASE_PATH

from .cluster import SHIFTED_ZONE, SLICE_SIZE, ClusterSpec
from .proxies import Proxy, get_peak_memory, wait_until_idle
from .report import format_duration, print_table, report_progress, save_results
from .slice_watch import EndpointCounts, SliceWatch

STEPS = ("shift", "stock", "memory")
SPECS = [ClusterSpec(1000, 50), ClusterSpec(5000, 50)]
SET_UP_FLAGS = ("--kube-api-qps=2000", "--kube-api-burst=2000", "--concurrent-service-endpoint-syncs=8")
# In seconds.
POD_CHANGE_INTERVAL = 2

Figures = dict[str, str]


class MarksCluster:
    def __init__(self, spec: ClusterSpec, control_plane: ControlPlane) -> None:
        self.spec, self.control_plane = spec, control_plane
        self.service_names = {spec.get_service_name(index) for index in range(spec.services)}
        self.timeout = 120 + spec.services
        shifted_count = sum(1 for member in range(spec.endpoints) if spec.get_host(0, member)[0] == SHIFTED_ZONE)
        self.stock_counts = EndpointCounts(ready=spec.endpoints, marked=0)
        self.marked_counts = EndpointCounts(ready=spec.endpoints - shifted_count, marked=shifted_count)
        self.shift = objects.make_shift("bench", 86400, zone=SHIFTED_ZONE)
        control_plane.install_manifests()
        control_plane.run_in_parallel(control_plane.apply, spec.make_nodes())
        self.watch = SliceWatch(control_plane)

    def wait_for_all_slices(self, expected: EndpointCounts) -> float:
        return self.watch.wait_for_counts(self.service_names, expected, self.timeout)

    def _make_pod(self, application: str, member: int, is_ready: bool = True) -> objects.Object:
        node_name = self.spec.get_node_name(*self.spec.get_host(0, member))
        address = V4.get_remote_ip(1 + member + (SLICE_SIZE if application == "probe" else 0))
        return objects.make_pod(f"{application}-{member}", node_name, {"app": application}, address, is_ready)

    def set_pod_ready(self, application: str, is_ready: bool) -> float:
        """Changes the first Pod of `application`, and returns the time of the request."""
        pod, start_time = self._make_pod(application, 0, is_ready), time.monotonic()
        self.control_plane.call_api("PATCH", get_object_path(pod) + "/status", {"status": pod["status"]})
        return start_time

    def create_stock_slices(self) -> None:
        """All Services share their Pods, except `probe`. Leaves an EndpointSlice controller with default flags."""
        spec, control_plane = self.spec, self.control_plane
        pods = [self._make_pod("shared", member) for member in range(spec.endpoints)]
        control_plane.run_in_parallel(control_plane.apply, [*pods, self._make_pod("probe", 0)])
        services = [spec.make_service(index) for index in range(spec.services)]
        for service in services:
            service["spec"]["selector"] = {"app": "shared"}
        services.append(objects.make_service("probe", [spec.dns_address], selector={"app": "probe"}))
        set_up_controller = control_plane.start_controllers("endpointslice", flags=SET_UP_FLAGS)
        control_plane.run_in_parallel(control_plane.apply, services)
        self.wait_for_all_slices(self.stock_counts)
        self.watch.wait_for_counts({"probe"}, EndpointCounts(ready=1, marked=0), self.timeout)
        set_up_controller.kill()
        stock_controller = control_plane.start_controllers("endpointslice")
        control_plane.install_slice_policy()
        self.measure_pod_change()  # it ends after the new process has started to sync
        wait_until_idle(stock_controller, 1)

    def create_synthetic_slices(self) -> None:
        def create_service(index: int) -> None:
            (item,) = self.spec.make_slices(index)
            item["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] = "endpointslice-controller.k8s.io"
            self.control_plane.apply(self.spec.make_service(index), item)

        self.control_plane.run_in_parallel(create_service, range(self.spec.services))
        self.control_plane.install_slice_policy()

    def start_controller(self, program: pathlib.Path, *flags: str) -> Process:
        kubeconfig = self.control_plane.write_kubeconfig("zoneproxy-controller")
        process = self.control_plane.namespace.spawn(
            program, "controller", "--kubeconfig", kubeconfig, "--slice-scope=all", *flags
        )
        wait_until(lambda: bool(self.control_plane.find_object(LEASE_PATH)), 60, interval=0.2)
        wait_until_idle(process, 1)
        return process

    def measure_marking(self) -> float:
        start_time = time.monotonic()
        self.control_plane.apply(self.shift)
        return self.wait_for_all_slices(self.marked_counts) - start_time

    def measure_restoring(self) -> float:
        start_time = time.monotonic()
        self.control_plane.delete(self.shift)
        return self.wait_for_all_slices(self.stock_counts) - start_time

    def measure_pod_change(self, interval: float = 0) -> list[float]:
        """Turns the probe's Pod unready and then ready. Returns how long each change took to reach its slice."""
        delays = []
        for ready_count in 0, 1:
            start_time = self.set_pod_ready("probe", ready_count == 1)
            expected = EndpointCounts(ready=ready_count, marked=0)
            delays.append(self.watch.wait_for_counts({"probe"}, expected, self.timeout) - start_time)
            time.sleep(max(0, start_time + interval - time.monotonic()))
        return delays

    @contextlib.contextmanager
    def record_pod_changes(self) -> Iterator[list[float]]:
        """Changes a Pod repeatedly during the block. Afterwards the list holds the delay of each change."""
        delays: list[float] = []
        stopped = threading.Event()

        def change_pods() -> None:
            while not delays or not stopped.is_set():
                delays.extend(self.measure_pod_change(POD_CHANGE_INTERVAL))

        with concurrent.futures.ThreadPoolExecutor(1) as executor:
            future = executor.submit(change_pods)
            try:
                yield delays
            finally:
                stopped.set()
            future.result()


@contextlib.contextmanager
def open_cluster(spec: ClusterSpec) -> Iterator[MarksCluster]:
    with tempfile.TemporaryDirectory() as directory, ControlPlane(pathlib.Path(directory)) as control_plane:
        yield MarksCluster(spec, control_plane)


def format_delays(delays: list[float]) -> str:
    return f"median {format_duration(statistics.median(delays))}, max {format_duration(max(delays))} of {len(delays)}"


def measure_shift(cluster: MarksCluster, program: pathlib.Path) -> Figures:
    controller = cluster.start_controller(program)
    idle_delays = [delay for _ in range(3) for delay in cluster.measure_pod_change()]
    figures = {"Pod change, without a shift": format_delays(idle_delays)}
    for action, measure in ("mark", cluster.measure_marking), ("restore", cluster.measure_restoring):
        report_progress(f"{cluster.spec}: {action} all slices")
        previous_write_count = cluster.watch.write_count
        with cluster.record_pod_changes() as delays:
            figures[f"{action} all slices"] = format_duration(measure())
        write_count = cluster.watch.write_count - previous_write_count - len(delays)
        figures[f"{action}: stored writes for each slice"] = f"{write_count / cluster.spec.services:.2f}"
        figures[f"{action}: Pod change meanwhile"] = format_delays(delays)
    controller.stop()
    return figures


def measure_stock_rewrite(cluster: MarksCluster) -> Figures:
    report_progress(f"{cluster.spec}: the EndpointSlice controller rewrites all slices")
    start_time = cluster.set_pod_ready("shared", False)
    end_time = cluster.wait_for_all_slices(EndpointCounts(ready=cluster.spec.endpoints - 1, marked=0))
    return {"the EndpointSlice controller rewrites all slices": format_duration(end_time - start_time)}


def measure_memory(cluster: MarksCluster, program: pathlib.Path) -> Figures:
    controller = cluster.start_controller(program, "--slice-rate=1000")
    figures = {"peak RSS before a shift": f"{get_peak_memory(controller):.1f} MiB"}
    report_progress(f"{cluster.spec}: mark and restore all slices at the highest rate")
    figures["mark with --slice-rate=1000"] = format_duration(cluster.measure_marking())
    figures["restore with --slice-rate=1000"] = format_duration(cluster.measure_restoring())
    return {**figures, "peak RSS": f"{get_peak_memory(controller):.1f} MiB"}


def measure_size(spec: ClusterSpec, steps: list[str], program: pathlib.Path) -> Figures:
    figures: Figures = {}
    if "shift" in steps or "stock" in steps:
        report_progress(f"{spec}: creating Services and Pods")
        with open_cluster(spec) as cluster:
            cluster.create_stock_slices()
            if "shift" in steps:
                figures |= measure_shift(cluster, program)
            if "stock" in steps:
                figures |= measure_stock_rewrite(cluster)
    if "memory" in steps:
        report_progress(f"{spec}: creating Services and slices")
        with open_cluster(spec) as cluster:
            cluster.create_synthetic_slices()
            figures |= measure_memory(cluster, program)
    return figures


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    specs = options.sizes or SPECS
    for spec in specs:
        if spec.variant or not 3 <= spec.endpoints <= SLICE_SIZE:
            sys.exit(f"--sizes of marks must have 3 to {SLICE_SIZE} endpoints and no variant, got {spec}")
    columns = []
    for spec in specs:
        columns.append(measure_size(spec, options.steps, options.zoneproxy))
        report_progress(f"{spec}: {columns[-1]}")
        save_results(f"marks-{spec}-{'-'.join(options.steps)}", options.versions, columns[-1])
    rows = [[name, *(figures[name] for figures in columns)] for name in columns[0]]
    print_table([["Services x endpoints", *map(str, specs)], *rows])
