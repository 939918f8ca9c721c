"""One ready Pod of five refuses or drops connects, for 15 s."""

import argparse
import contextlib
import functools
import time
from typing import NamedTuple, Optional

from lab.traffic import Load

from .agent_log import EJECTION, NODE_EXCLUSION, count_log_lines
from .busy_service import BusyClient, make_busy_service
from .proxies import Proxy
from .report import print_table, report_progress
from .scenarios import Rows, run_side_by_side, select_scenarios
from .testbed import WEB, ProxyNode, Testbed

HEADER = ["the Pod", "client", "proxy", "failed connects", "stalled", "ejections", "node exclusions"]
DURATION = 15


class Scenario(NamedTuple):
    is_refusing: bool
    rate: Optional[int]  # None is a sequential loop
    has_busy_neighbour: bool = False

    @property
    def saturates_core(self) -> bool:
        return self.has_busy_neighbour or (self.is_refusing and not self.rate)


SCENARIOS = {
    "refuse": Scenario(is_refusing=True, rate=100),
    "drop": Scenario(is_refusing=False, rate=100),
    "refuse-loop": Scenario(is_refusing=True, rate=None),
    "drop-loop": Scenario(is_refusing=False, rate=None),
    "refuse-busy": Scenario(is_refusing=True, rate=100, has_busy_neighbour=True),
}


def measure_scenario(node: ProxyNode, scenario: Scenario) -> Rows:
    report_progress(f"{node.label}: {node.proxy.name}")
    # A loop with a timeout of 5 s would make only three attempts on a Pod that drops them.
    timeout = 5 if scenario.rate else 0.5
    busy_client = BusyClient(node.topology)
    verdict = "reject with tcp reset" if scenario.is_refusing else "drop"
    with contextlib.ExitStack() as stack:
        if scenario.has_busy_neighbour:
            stack.enter_context(busy_client)
        load = stack.enter_context(Load(node.topology.pod, WEB, 80, rate=scenario.rate, timeout=timeout))
        time.sleep(1)
        start_time = time.monotonic()
        node.topology.remote.run_nft(
            f"""table ip broken_pod {{ chain input {{ type filter hook input priority 0;
                ip daddr {node.peers.members[-1].pod} tcp flags syn {verdict}; }}; }}"""
        )
        time.sleep(DURATION)
    client = f"{scenario.rate} a second" if scenario.rate else "a sequential loop"
    if scenario.has_busy_neighbour:
        client += f", beside {busy_client.format_rate()}"
    decision_counts = [count_log_lines(node.process, pattern) for pattern in (EJECTION, NODE_EXCLUSION)]
    return [
        [
            "refuses" if scenario.is_refusing else "drops",
            f"{client}, timeout {timeout} s",
            node.proxy.name,
            f"{len(load.get_failures())} of {load.count_outcomes(since=start_time).total()}",
            str(len(load.get_stalls())),
            *(str(count) if node.proxy.is_zoneproxy else "" for count in decision_counts),
        ]
    ]


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    with Testbed({"a": 2, "b": 2, "c": 1}) as testbed:
        runs = [
            (testbed.add_node(f"ejection {name}", proxy), SCENARIOS[name])
            for name in select_scenarios(options, SCENARIOS)
            for proxy in proxies[: 1 if SCENARIOS[name].has_busy_neighbour else 2]
        ]
        peers = runs[0][0].peers
        testbed.apply_objects([*peers.make_objects(), *make_busy_service(peers.get_zone_members("a"))])
        testbed.start_proxies([node for node, _ in runs])
        light_runs = [functools.partial(measure_scenario, *run) for run in runs if not run[1].saturates_core]
        rows = run_side_by_side(light_runs, process_count=len(runs))
        rows += [row for node, scenario in runs if scenario.saturates_core for row in measure_scenario(node, scenario)]
    print_table([HEADER, *rows])
