"""Many nodes fail at once; the only other node fails; one fails beside a busy Service."""

import argparse
import time

from lab import objects
from lab.real_clients import start_connection_pool
from lab.simulated_nodes import SimulatedNode
from lab.topology import NODE_NAME, V4

from .agent_log import find_exclusion_times
from .busy_service import BusyClient, make_busy_service
from .proxies import Proxy
from .report import format_duration, format_load_failures, print_table, report_progress
from .scenarios import Rows, run_side_by_side, select_scenarios
from .testbed import LARGE, SMALL, WEB, ProxyNode, Testbed

HEADER = [
    "failure",
    "client",
    "excluded, of the failed nodes in use",
    "half after",
    "the last after",
    "failed connections",
    "healthy nodes excluded",
]
SUBSET_ADDRESS = V4.get_cluster_ip(2)
PERCENTAGES = {"10-percent": 10, "30-percent": 30, "50-percent": 50}
# In seconds. The minimum lets the connects that stall before the exclusion end, and late false exclusions show.
MIN_DURATION, MAX_DURATION = 5, 12


def measure_failure(
    node: ProxyNode, failed_nodes: list[SimulatedNode], used_nodes: list[SimulatedNode], address: str = WEB
) -> list[str]:
    """Returns the columns of HEADER after the second, for 100 connections a second to `address`."""
    expected_nodes = list(set(failed_nodes) & set(used_nodes))
    with node.make_load(address) as load:
        time.sleep(1)
        start_time = time.monotonic()
        node.peers.set_unreachable(failed_nodes)
        time.sleep(MIN_DURATION)
        while len(find_exclusion_times(node.process, expected_nodes)) < len(expected_nodes):
            if time.monotonic() - start_time > MAX_DURATION:
                break
            time.sleep(0.5)
    duration = time.monotonic() - start_time
    delays = sorted(when - start_time for when in find_exclusion_times(node.process, expected_nodes).values())

    def format_delay(node_count: int) -> str:
        return format_duration(delays[node_count - 1]) if node_count <= len(delays) else f"over {duration:.0f} s"

    healthy_nodes = list(set(node.peers.members) - set(failed_nodes))
    return [
        f"{len(delays)} of {len(expected_nodes)}",
        format_delay((len(expected_nodes) + 1) // 2),
        format_delay(len(expected_nodes)),
        format_load_failures(load),
        str(len(find_exclusion_times(node.process, healthy_nodes))),
    ]


def measure_client(
    client: str, node: ProxyNode, percentage: int, used_nodes: list[SimulatedNode], address: str = WEB
) -> Rows:
    """The failed nodes span all zones, and are `percentage` percent of every 101st node too."""
    failed_nodes = [member for index, member in enumerate(node.peers.members) if index * 3 % 10 < percentage // 10]
    return [[f"{percentage}% of 1,000 nodes", client, *measure_failure(node, failed_nodes, used_nodes, address)]]


def make_subset_service(members: list[SimulatedNode]) -> list[objects.Object]:
    endpoints = [objects.make_endpoint(member.pod, member.zone, member.name) for member in members]
    return [objects.make_service("subset", [SUBSET_ADDRESS]), objects.make_endpoint_slice("subset", endpoints)]


def measure_percentages(proxy: Proxy, percentages: list[int]) -> Rows:
    rows: Rows = []
    with Testbed(LARGE) as testbed:
        for percentage in percentages:
            nodes = [testbed.add_node(f"correlated {percentage} {name}", proxy) for name in ("subset", "pool", "all")]
            subset_node, pool_node, connecting_node = nodes
            members = subset_node.peers.members
            subset = members[::101]
            if not rows:
                testbed.apply_objects([*subset_node.peers.make_objects(), *make_subset_service(subset)])
            testbed.start_proxies(nodes)
            pool = start_connection_pool(pool_node.topology.pod, WEB, pool_node.peers.get_pod_ips(), interval=1)
            pool.wait_until_ready()
            report_progress(f"{percentage}% of 1,000 nodes fail")
            rows += run_side_by_side(
                [
                    lambda: measure_client("uses 10 nodes", subset_node, percentage, subset, SUBSET_ADDRESS),
                    lambda: measure_client("uses all, each every second in a pool", pool_node, percentage, members),
                    lambda: measure_client("uses all, without a pool", connecting_node, percentage, members),
                ],
                process_count=3,
            )
            pool.stop()
            for node in nodes:
                node.process.stop()
    return rows


def measure_two_nodes(proxy: Proxy) -> Rows:
    with Testbed({"b": 1}) as testbed:
        node = testbed.add_node("correlated two-nodes", proxy)
        local_endpoint = objects.make_endpoint(V4.get_local_ip(1), "a", NODE_NAME)
        testbed.apply_objects([*node.peers.make_objects(), objects.make_endpoint_slice("web", [local_endpoint])])
        testbed.start_proxies([node])
        report_progress("the other of two nodes fails")
        return [["1 of 2 nodes", "uses both", *measure_failure(node, node.peers.members, node.peers.members)]]


def measure_beside_busy_service(proxy: Proxy) -> Rows:
    with Testbed(SMALL) as testbed:
        node = testbed.add_node("correlated busy", proxy)
        testbed.apply_objects([*node.peers.make_objects(), *make_busy_service(node.peers.get_zone_members("a"))])
        testbed.start_proxies([node])
        report_progress("a node fails beside a busy Service")
        with BusyClient(node.topology) as busy_client:
            columns = measure_failure(node, node.peers.get_zone_members("b")[:1], node.peers.members)
        return [["1 of 9 nodes", f"beside {busy_client.format_rate()}", *columns]]


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    measurements = {"two-nodes": measure_two_nodes, "busy": measure_beside_busy_service}
    names = select_scenarios(options, [*PERCENTAGES, *measurements])
    percentages = [PERCENTAGES[name] for name in names if name in PERCENTAGES]
    rows = measure_percentages(proxies[0], percentages) if percentages else []
    rows += [row for name in names if name in measurements for row in measurements[name](proxies[0])]
    print_table([HEADER, *rows])
