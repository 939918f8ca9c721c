"""Cross-zone connections and the highest Pod load, for zone-aware routing and kube-proxy's three choices.

The real EndpointSlice controller writes the slices and their hints. Each routing has its own Service for the same Pods.
"""

import argparse
import contextlib
import itertools
import pathlib
import random
import statistics
import tempfile
from typing import Iterator

from lab import ROOT, objects, wait_until
from lab.control_plane import ControlPlane
from lab.objects import Object
from lab.simulated_nodes import SimulatedNode, SimulatedNodes
from lab.topology import V4
from lab.zonal_clients import (
    SERVICE_PORTS,
    ZONE_AWARE_METADATA,
    ZONES,
    Locality,
    NodeCounts,
    Service,
    ZonalClients,
    compute_least_cross_zone_percent,
    draw_node_counts,
    draw_pod_counts,
    get_client_name,
    make_client_nodes,
    schedule_pods,
    select_peers,
)

from .marks import SET_UP_FLAGS
from .proxies import Proxy, wait_until_idle
from .report import print_table, report_progress, save_results
from .scenarios import select_scenarios

SEED = 1
CLUSTER_COUNT = 8
SERVICE_COUNT = 5
MAX_NODES_PER_ZONE = 10
MAX_PODS_PER_ZONE = 10
FLOWS_PER_POD = 4000
SCENARIOS = {"1-2-2": "1, 2 and 2 Pods in equal zones", "random": "random clusters"}
ZONE_AWARE, AUTO, LEAST = "zoneproxy zone-aware", "kube-proxy Auto", "least at even load"
# The arguments of make_service().
ROUTINGS: dict[str, Object] = {
    ZONE_AWARE: {"metadata": ZONE_AWARE_METADATA},
    "kube-proxy default": {},
    "kube-proxy PreferClose": {"trafficDistribution": "PreferClose"},
    AUTO: {"metadata": {"annotations": {"service.kubernetes.io/topology-mode": "Auto"}}},
}
SLICES_PATH = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
# By scenario, then by routing or LEAST: one value for each Service.
Results = dict[str, dict[str, list[Locality]]]


def add_allocatable_cpu(node: Object) -> Object:
    """topology-mode Auto writes no hints unless every Ready Node has it."""
    return {**node, "status": {**node["status"], "capacity": {"cpu": "4"}, "allocatable": {"cpu": "4"}}}


class LocalityLab:
    """Three nodes for each proxy, and a control plane whose Nodes, Pods and Services can be replaced."""

    def __init__(self, stack: contextlib.ExitStack, proxies: list[Proxy]) -> None:
        directory = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.control_plane = stack.enter_context(ControlPlane(directory))
        self.control_plane.install_manifests()
        self.control_plane.apply(*map(add_allocatable_cpu, make_client_nodes()))
        self.processes = [self.control_plane.start_controllers("endpointslice", flags=SET_UP_FLAGS)]
        self.clients: dict[str, ZonalClients] = {}
        for proxy in proxies:
            clients = stack.enter_context(ZonalClients(directory))
            self.clients |= {routing: clients for routing in ROUTINGS if (routing == ZONE_AWARE) == proxy.is_zoneproxy}
            for zone, topology in clients.topologies.items():
                self.control_plane.attach_node(topology.node)
                hostname_flag = f"--hostname-override={get_client_name(zone)}"
                self.processes.append(proxy.start(self.control_plane, topology.node, hostname_flag))
        self.members = SimulatedNodes(topology, V4, **dict.fromkeys(ZONES, MAX_NODES_PER_ZONE)).members
        self.rng = random.Random(SEED)
        self.service_indexes = itertools.count()
        self.address_indexes = itertools.count(1)
        self.peer_nodes: list[Object] = []

    def _replace_peers(self, node_counts: NodeCounts) -> list[SimulatedNode]:
        peers = select_peers(self.members, node_counts)
        self.control_plane.delete(*self.peer_nodes)
        self.peer_nodes = [objects.make_node(peer.name, peer.zone, [peer.address]) for peer in peers]
        self.control_plane.run_in_parallel(self.control_plane.apply, map(add_allocatable_cpu, self.peer_nodes))
        return peers

    def _create_pods(self, service: Service) -> None:
        labels = {"app": service.cluster_ip}
        pods = (objects.make_pod(f"pod-{pod.address}", pod.node_name, labels, pod.address) for pod in service.pods)
        self.control_plane.run_in_parallel(self.control_plane.apply, pods)

    def _list_endpoints(self, service: Service) -> list[Object]:
        query = f"?labelSelector=kubernetes.io/service-name%3D{get_service_name(service.cluster_ip)}"
        slices = self.control_plane.call_api("GET", SLICES_PATH + query)["items"]
        return [endpoint for item in slices for endpoint in item["endpoints"] or ()]

    def _create_service(self, template: Service, routing: str) -> Service:
        """Returns a Service with an address of its own for the Pods of `template`, once it has all endpoints."""
        service = template._replace(cluster_ip=V4.get_cluster_ip(next(self.address_indexes)))
        name, options = get_service_name(service.cluster_ip), ROUTINGS[routing]
        selector = {"app": template.cluster_ip}
        self.control_plane.apply(
            objects.make_service(name, [service.cluster_ip], SERVICE_PORTS, selector=selector, **options)
        )
        wait_until(lambda: len(self._list_endpoints(service)) == len(service.pods), 60)
        return service

    def _wait_for_rules(self, clients: ZonalClients, service: Service) -> None:
        """A proxy reads slices in order, so the last Service's flows show that it has rules for all."""
        for counter in clients.counters.values():
            wait_until(lambda: counter.count_flows({service.cluster_ip: 1}), 60)

    def measure_cluster(self, node_counts: NodeCounts, pod_counts: list[list[int]]) -> dict[str, list[Locality]]:
        """`pod_counts` has the number of Pods in each zone for each Service."""
        peers = self._replace_peers(node_counts)
        templates = [schedule_pods(self.rng, next(self.service_indexes), counts, peers) for counts in pod_counts]
        for template in templates:
            self._create_pods(template)
        # The controller computes hints from the Nodes that it knows when a Service appears.
        for process in self.processes:
            wait_until_idle(process, 0.1)
        results = {}
        for routing, clients in self.clients.items():
            services = [self._create_service(template, routing) for template in templates]
            self._wait_for_rules(clients, services[-1])
            results[routing] = clients.measure_locality(node_counts, services, FLOWS_PER_POD)
            if routing == AUTO:
                hinted_count = sum("hints" in self._list_endpoints(service)[0] for service in services)
                report_progress(f"nodes {node_counts}: Auto has hints for {hinted_count} of {len(services)} Services")
        least_percents = (compute_least_cross_zone_percent(node_counts, template.pods) for template in templates)
        return results | {LEAST: [Locality(percent, 1) for percent in least_percents]}


def get_service_name(cluster_ip: str) -> str:
    return "s" + cluster_ip.replace(".", "-")


def generate_clusters(scenario: str) -> Iterator[tuple[NodeCounts, list[list[int]]]]:
    if scenario == "1-2-2":
        yield dict.fromkeys(ZONES, 3), [[1, 2, 2]]
        return
    rng = random.Random(SEED)
    for _ in range(CLUSTER_COUNT):
        node_counts = draw_node_counts(rng, MAX_NODES_PER_ZONE)
        yield node_counts, [draw_pod_counts(rng, MAX_PODS_PER_ZONE) for _ in range(SERVICE_COUNT)]


def make_rows(results: Results) -> list[list[str]]:
    rows = [["", "", "cross-zone, mean", "points above the least, max", "highest Pod load, mean", "max"]]
    for scenario, routings in results.items():
        for routing, values in routings.items():
            percents, loads = zip(*values)
            excess = max(percent - least.cross_zone_percent for percent, least in zip(percents, routings[LEAST]))
            label = SCENARIOS[scenario] if routing == ZONE_AWARE else ""
            cells = f"{statistics.mean(percents):.1f}%", f"{excess:.1f}", f"{statistics.mean(loads):.2f}"
            rows.append([label, routing, *cells, f"{max(loads):.2f}"])
    return rows


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    scenarios = select_scenarios(options, SCENARIOS)
    results: Results = {scenario: {} for scenario in scenarios}
    with contextlib.ExitStack() as stack:
        lab = LocalityLab(stack, proxies[:2])
        for scenario in scenarios:
            for cluster in generate_clusters(scenario):
                for routing, values in lab.measure_cluster(*cluster).items():
                    results[scenario].setdefault(routing, []).extend(values)
    save_results("locality", options.versions, results)
    print_table(make_rows(results))
    if options.modes and not options.scenarios:
        from . import plots  # only this needs matplotlib

        figure = plots.draw_locality({SCENARIOS[scenario]: routings for scenario, routings in results.items()})
        plots.save_figure(figure, ROOT / "docs/plots/locality.svg")
