"""The agent's CPU time with 1,000 peers: idle, under load, and with 200,000 connections."""

import argparse
import contextlib
import time

from lab.real_clients import start_connection_pool
from lab.simulated_nodes import SimulatedNode
from lab.traffic import Load

from .agent_log import find_exclusion_times
from .busy_service import BusyClient, make_busy_service
from .established_entries import create_entries
from .flows import count_conntrack_entries
from .proxies import Proxy, get_cpu_time, get_peak_memory
from .report import format_duration, print_table, report_progress
from .scenarios import Rows, select_scenarios
from .testbed import LARGE, WEB, ProxyNode, Testbed

ENTRY_COUNT = 200000
FLAGS_BY_STATE: dict[str, list[str]] = {"on": [], "off": ["--detect-dead-nodes=false", "--eject-endpoints=false"]}
# In seconds. PERIOD is the sync period, so that it includes the periodic work.
PERIOD, BUSY_PERIOD, FAILURE_TIMEOUT = 30, 30, 60
# Leaves out the work that the creation of the connections causes.
WARM_UP_PERIOD = 5


def measure_cpu_shares(nodes: list[ProxyNode], duration: float) -> list[str]:
    initial_times = [get_cpu_time(node.process) for node in nodes]
    time.sleep(duration)
    shares = [(get_cpu_time(node.process) - initial) / duration for node, initial in zip(nodes, initial_times)]
    return [f"{share:.2%} of a core" for share in shares]


def measure_light_loads(testbed: Testbed, proxy: Proxy) -> Rows:
    labels = ["idle", "1,000 idle pooled connections", "100 connections a second"]
    nodes = [testbed.add_node(f"cost {label}", proxy) for label in labels]
    _, pool_node, connecting_node = nodes
    testbed.start_proxies(nodes)
    pool = start_connection_pool(pool_node.topology.pod, WEB, pool_node.peers.get_pod_ips()).wait_until_ready()
    with connecting_node.make_load():
        time.sleep(WARM_UP_PERIOD)
        shares = measure_cpu_shares(nodes, PERIOD)
    pool.stop()
    rows = [
        [label, f"{share}, peak RSS {get_peak_memory(node.process):.1f} MiB"]
        for label, share, node in zip(labels, shares, nodes)
    ]
    for node in nodes:
        node.process.stop()
    return rows


def measure_busy_service(testbed: Testbed, proxy: Proxy) -> Rows:
    """The kernel builds conntrack events in the sender's context, so their cost shows in the generator's CPU time."""
    rows = []
    for state, flags in FLAGS_BY_STATE.items():
        node = testbed.add_node(f"cost busy {state}", proxy)
        testbed.start_proxies([node], *flags)
        with BusyClient(node.topology) as client:
            [share] = measure_cpu_shares([node], BUSY_PERIOD)
        node.process.stop()
        generator_cost = f"{client.cpu_time_per_flow * client.rate:.1%}, {client.cpu_time_per_flow * 1e6:.1f} µs a flow"
        rows.append(
            [f"{client.format_rate()}, detection and ejection {state}", f"{share}; the generator {generator_cost}"]
        )
    return rows


def measure_failure_among_entries(node: ProxyNode, failed_node: SimulatedNode, has_new_connections: bool) -> Rows:
    """One connection to `failed_node` sends, and another is idle. New connections go to its Pod's address."""
    with contextlib.ExitStack() as stack:
        clients = {
            name: start_connection_pool(node.topology.pod, WEB, [failed_node.pod], interval).wait_until_ready()
            for name, interval in (("sending", 0.2), ("idle", None))
        }
        if has_new_connections:
            stack.enter_context(Load(node.topology.pod, failed_node.pod, 8080, rate=10, timeout=2))
        time.sleep(1)
        start_time = time.monotonic()
        node.peers.set_unreachable([failed_node])
        while time.monotonic() - start_time < FAILURE_TIMEOUT:
            if all(client.get_failures() for client in clients.values()):
                break
            time.sleep(0.1)
    event_times = {"is excluded": find_exclusion_times(node.process, [failed_node]).get(failed_node)}
    for name, client in clients.items():
        event_times[f"has its {name} connection reset"] = client.read_requests()[-1].end_time
    subject = "a node with 10 new connections a second" if has_new_connections else "a node without new connections"
    return [
        [f"{subject} {event} after", format_duration(event_time and event_time - start_time)]
        for event, event_time in event_times.items()
    ]


def measure_many_entries(testbed: Testbed, proxy: Proxy) -> Rows:
    node = testbed.add_node("cost entries", proxy)
    testbed.start_proxies([node])
    create_entries(node.topology.node, ENTRY_COUNT, (WEB, 80), [(member.pod, 8080) for member in node.peers.members])
    entry_count = count_conntrack_entries(node.topology.node)
    assert entry_count >= ENTRY_COUNT, f"conntrack has {entry_count} entries, expected {ENTRY_COUNT}"
    time.sleep(WARM_UP_PERIOD)
    return [
        [f"{ENTRY_COUNT:,} established entries", *measure_cpu_shares([node], PERIOD)],
        *measure_failure_among_entries(node, node.peers.get_zone_members("b")[0], has_new_connections=False),
        *measure_failure_among_entries(node, node.peers.get_zone_members("c")[0], has_new_connections=True),
        ["peak RSS after that", f"{get_peak_memory(node.process):.1f} MiB"],
    ]


# A dump reads the hash table that all namespaces share, so the scenario with many entries is the last.
SCENARIOS = {"light": measure_light_loads, "busy": measure_busy_service, "entries": measure_many_entries}


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    names = select_scenarios(options, SCENARIOS)
    rows = [["1,000 peers", "zoneproxy"]]
    with Testbed(LARGE) as testbed:
        peers = testbed.add_node("objects", proxies[0]).peers
        testbed.apply_objects([*peers.make_objects(), *make_busy_service(peers.get_zone_members("a")[:10])])
        for name in names:
            report_progress(name)
            rows += SCENARIOS[name](testbed, proxies[0])
    print_table(rows)
