"""Counts the requests of real clients while a node or a zone loses power."""

import signal
import time
from typing import NamedTuple, Optional

from lab import wait_until
from lab.real_clients import Client, ClientRequest
from lab.real_servers import RealServers
from lab.topology import NODE_NAME

from .node_leases import LeaseRenewer, is_node_ready
from .proxies import Proxy
from .report import format_duration, format_failures, report_progress
from .scenarios import Rows
from .testbed import SMALL, ProxyNode, Testbed
from .workloads import WORKLOADS, Clients

HEADER = [
    "power loss",
    "workload",
    "client",
    "proxy",
    "failed requests",
    "stalled",
    "the last began after",
    "longest wait",
    "all ended after",
]
# In seconds. A run is decided after this long without a hung request, which exceeds the time between two stalls.
QUIET_PERIOD = 4


class Outage(NamedTuple):
    description: str
    failed_node_count: int  # of zone b
    stops_api_server: bool
    max_duration: float
    workloads: list[str]


# The controller marks a Node unready 40 to 55 s after it loses power, and nginx's read timeout is 60 s.
OUTAGES = {
    "node": Outage("a node", 1, False, 70, list(WORKLOADS)),
    "zone": Outage("a zone", SMALL["b"], False, 70, list(WORKLOADS)),
    "zone-and-api": Outage("a zone and the API server", SMALL["b"], True, 15, ["all", "one-sender", "connects"]),
}


class Run:
    """One workload behind one proxy."""

    def __init__(self, node: ProxyNode, workload: str, outage: Outage) -> None:
        self.node, self.workload = node, workload
        self.servers = RealServers(node.peers).start()
        self.failed_nodes = node.peers.get_zone_members("b")[: outage.failed_node_count]
        self.failed_backends = self.servers.get_pod_ips(self.failed_nodes)
        self.clients: Clients = {}
        self.start_time = self.last_hang_time = 0.0
        self.stop_time: Optional[float] = None

    def start_clients(self) -> None:
        self.clients = WORKLOADS[self.workload](self.servers)
        for client in self.clients.values():
            client.wait_until_ready()

    def start_outage(self) -> None:
        self.start_time = self.last_hang_time = time.monotonic()
        self.servers.set_unreachable(self.failed_nodes)

    def stop_if_decided(self, max_duration: float) -> None:
        now = time.monotonic()
        if any(client.get_hung_requests(self.failed_backends) for client in self.clients.values()):
            self.last_hang_time = now
        if now - self.last_hang_time > QUIET_PERIOD or now - self.start_time > max_duration:
            self.stop_time = now
            for client in self.clients.values():
                client.stop()

    def _format_end(self, stalls: list[ClientRequest], unready_time: Optional[float]) -> str:
        assert self.stop_time
        hung_count = sum(1 for request in stalls if not request.end_time)
        end_time = max(request.end_time or self.stop_time for request in stalls)
        text = format_duration(end_time - self.start_time)
        if hung_count:
            text = f"{hung_count} still hung after {text}"
        if self.workload == "waiting" and unready_time:
            text += f", {end_time - unready_time:.1f} s after the Node turned unready"
        return text

    def format_results(self, client: Client, unready_time: Optional[float]) -> list[str]:
        assert self.stop_time
        requests = [
            request for request in client.read_requests() if (request.end_time or self.stop_time) > self.start_time
        ]
        stalls = [request for request in requests if request.is_stalled(self.failed_backends, self.stop_time)]
        failures = format_failures((request.error for request in requests if request.error), len(requests))
        if not stalls:
            return [failures, "0", "", "", ""]
        longest_wait = max(
            (request.end_time or self.stop_time) - max(request.start_time, self.start_time) for request in stalls
        )
        last_start_time = max(request.start_time for request in stalls)
        return [
            failures,
            str(len(stalls)),
            format_duration(last_start_time - self.start_time) if last_start_time > self.start_time else "",
            format_duration(longest_wait),
            self._format_end(stalls, unready_time),
        ]


def observe_outage(testbed: Testbed, runs: list[Run], outage: Outage) -> Optional[float]:
    """Returns when all runs are decided. The result is the last time at which the first failed Node was seen ready."""
    ready_time, unready_time = time.monotonic(), None
    while active_runs := [run for run in runs if not run.stop_time]:
        time.sleep(0.25)
        for run in active_runs:
            run.stop_if_decided(outage.max_duration)
        if outage.stops_api_server or unready_time:
            continue
        if is_node_ready(testbed.control_plane, runs[0].failed_nodes[0].name):
            ready_time = time.monotonic()
        else:
            unready_time = ready_time
    return unready_time


def measure_power_loss(name: str, workloads: list[str], proxies: list[Proxy]) -> Rows:
    outage = OUTAGES[name]
    with Testbed(SMALL) as testbed:
        control_plane = testbed.control_plane
        control_plane.start_controllers("node-lifecycle-controller", "endpointslice")
        runs = [
            Run(testbed.add_node(f"outage {name} {workload}", proxy), workload, outage)
            for workload in workloads
            for proxy in proxies
        ]
        testbed.apply_objects(runs[0].servers.make_objects_with_pods())
        node_names = [NODE_NAME, *(member.name for member in runs[0].node.peers.members)]
        with LeaseRenewer(control_plane, node_names) as lease_renewer:
            wait_until(lambda: count_ready_endpoints(testbed) == 2 * sum(SMALL.values()), 60, interval=0.2)
            testbed.start_proxies([run.node for run in runs])
            for run in runs:
                run.start_clients()
            time.sleep(2)  # fills the pools
            report_progress(f"power loss of {outage.description}")
            failed_names = [member.name for member in runs[0].failed_nodes]
            lease_renewer.names = [name for name in node_names if name not in failed_names]
            if outage.stops_api_server:
                lease_renewer.stop()
                control_plane.api_server.send_signal(signal.SIGKILL)
            for run in runs:
                run.start_outage()
            unready_time = observe_outage(testbed, runs, outage)
        rows = [
            [outage.description, run.workload, client_name, run.node.proxy.name]
            + run.format_results(client, unready_time)
            for run in runs
            for client_name, client in run.clients.items()
        ]
    return sorted(rows, key=lambda row: row[1:3])


def count_ready_endpoints(testbed: Testbed) -> int:
    path = "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name%3Dapps"
    slices = testbed.control_plane.call_api("GET", path)["items"]
    return sum(1 for item in slices for endpoint in item["endpoints"] or () if endpoint["conditions"]["ready"])
