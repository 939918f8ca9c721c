"""Zone-aware routing of a whole cluster: a real agent in each zone, and flows counted at the backends."""

import contextlib
import random

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS, PROGRAM, Agent, Manifests
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_service, make_shift
from lab.relay import Interceptor
from lab.simulated_nodes import SimulatedNodes, wait_for_alive_peers
from lab.topology import V4
from lab.zonal_clients import (
    ZONE_AWARE_METADATA,
    ZONES,
    FlowCounter,
    Pod,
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

SEED = 1
CLUSTER_COUNT = 3
SERVICE_COUNT = 6
MAX_NODES_PER_ZONE = 12
MAX_PODS_PER_ZONE = 5
# The standard deviation of a Pod's load is then under 1.6% of the mean.
FLOWS_PER_POD = 4000


class RandomCluster:
    def __init__(self, clients, manifests):
        self.clients, self.manifests = clients, manifests
        self.rng = random.Random(SEED)
        sizes = dict.fromkeys(ZONES, MAX_NODES_PER_ZONE)
        self.simulations = [SimulatedNodes(topology, **sizes) for topology in clients.topologies.values()]
        manifests.apply(*make_client_nodes())
        manifests.write_list("cluster.json", self.draw_objects())
        self.agents = [
            Agent(
                topology.node,
                PROGRAM,
                "run",
                *DEFAULT_FLAGS,
                f"--hostname-override={get_client_name(zone)}",
                *manifests.get_flags(),
            )
            for zone, topology in clients.topologies.items()
        ]
        for agent in self.agents:
            agent.wait_until_serving()

    def write_and_sync(self, name, items):
        with contextlib.ExitStack() as stack:
            for agent in self.agents:
                stack.enter_context(agent.wait_for_sync())
            self.manifests.write_list(name, items)

    def draw_objects(self):
        """Replaces the peers and the Services, and returns their objects. `web` has one TCP Pod on each peer."""
        self.node_counts = draw_node_counts(self.rng, MAX_NODES_PER_ZONE)
        self.peers = select_peers(self.simulations[0].members, self.node_counts)
        self.services = [
            schedule_pods(self.rng, index, draw_pod_counts(self.rng, MAX_PODS_PER_ZONE), self.peers)
            for index in range(SERVICE_COUNT)
        ]
        items = [
            *(make_node(peer.name, peer.zone, [peer.address]) for peer in self.peers),
            make_service("web", [V4.get_cluster_ip()]),
            make_endpoint_slice("web", [make_endpoint(peer.pod, peer.zone, peer.name) for peer in self.peers]),
        ]
        for index, service in enumerate(self.services):
            items += service.make_objects(f"s{index}", ZONE_AWARE_METADATA)
        return items

    def fail_node(self, peer):
        for agent in self.agents:
            wait_for_alive_peers(agent, len(self.peers))
        with contextlib.ExitStack() as stack:
            for simulation in self.simulations:
                simulation.set_unreachable([peer])
                simulation.set_blocked(
                    pod.address for service in self.services for pod in service.pods if pod.node_name == peer.name
                )
                stack.enter_context(simulation.make_load())
            for agent in self.agents:
                agent.wait_for_log(f"node {peer.name} is dead")
                agent.wait_for_event_loop()
        self.node_counts[peer.zone] -= 1

    def assert_locality_and_even_load(self, is_usable=lambda pod: True):
        services = [service._replace(pods=list(filter(is_usable, service.pods))) for service in self.services]
        for service, result in zip(services, self.clients.measure_locality(self.node_counts, services, FLOWS_PER_POD)):
            least_percent = compute_least_cross_zone_percent(self.node_counts, service.pods)
            description = f"nodes {self.node_counts}, Pods in {''.join(pod.zone for pod in service.pods)}"
            assert abs(result.cross_zone_percent - least_percent) <= 2, description
            assert result.peak_load <= 1.1, description


@pytest.fixture
def cluster(tmp_path):
    with ZonalClients(tmp_path) as clients:
        cluster = RandomCluster(clients, Manifests(tmp_path / "manifests"))
        yield cluster
        for agent in cluster.agents:
            print(agent.read_log()[-3000:])
            agent.stop()


def test_random_clusters_have_the_least_cross_zone_traffic_at_even_load(cluster):
    cluster.assert_locality_and_even_load()
    for _ in range(CLUSTER_COUNT - 1):
        cluster.write_and_sync("cluster.json", cluster.draw_objects())
        cluster.assert_locality_and_even_load()

    cluster.write_and_sync("shift.json", [make_shift(zone="b")])
    cluster.assert_locality_and_even_load(lambda pod: pod.zone != "b")
    cluster.write_and_sync("shift.json", [])

    # The last peer of a zone would fail together with its zone.
    candidates = [peer for peer in cluster.peers if cluster.node_counts[peer.zone] > 2]
    node_names = [pod.node_name for service in cluster.services for pod in service.pods]
    busiest_peer = max(candidates, key=lambda peer: node_names.count(peer.name))
    cluster.fail_node(busiest_peer)
    cluster.assert_locality_and_even_load(lambda pod: pod.node_name != busiest_peer.name)


def test_shares_follow_nodes_that_are_not_watched(topology, api, start_agent):
    def wait_for_local_percent(expected_percent):
        def check_local_percent():
            """The limit is 7 standard deviations."""
            counts = counter.count_flows({service.cluster_ip: 30000})
            assert counts[service.pods[0].address] / 300 == pytest.approx(expected_percent, abs=2)
            return True

        wait_until(check_local_percent, interval=0.1)

    def apply_other_slice(*node_names):
        endpoints = [make_endpoint(V4.get_remote_ip(10 + index), "b", name) for index, name in enumerate(node_names)]
        api.apply(make_endpoint_slice("other", endpoints))

    # Nodes without a zone count for the limit of 100, but not for the shares.
    api.run_in_parallel(api.apply, [make_node(f"idle-{index}") for index in range(100)])
    pods = [Pod(V4.get_remote_ip(1 + index), zone, f"{zone}-0") for index, zone in enumerate("abbbb")]
    service = Service(V4.get_cluster_ip(), pods)
    first, second = (make_node(f"b-{index}", "b", [V4.get_peer_ip(index)]) for index in (1, 2))
    api.apply(make_node("a-0", "a", [V4.get_peer_ip(3)]), make_node("b-0", "b", [V4.get_peer_ip(4)]))
    api.apply(*service.make_objects("web", ZONE_AWARE_METADATA), make_service("other", [V4.get_cluster_ip(2)]))
    counter = FlowCounter(topology)
    with Interceptor(api) as server:
        start_agent(server)
        wait_for_local_percent(30)
        api.apply(first, second)
        apply_other_slice("b-1", "b-2")
        wait_for_local_percent(50)

        # After a failure, the Node is deleted first.
        api.delete(second)
        apply_other_slice("b-1")
        wait_for_local_percent(40)

        # In a scale-down, the Node still exists when the agent notices that it has no endpoint.
        api.apply(make_node("b-1", "b", [V4.get_peer_ip(1)], unschedulable=True))
        apply_other_slice()
        wait_for_local_percent(30)
        assert len(server.get_watch_queries("nodes")) == 1
