"""Detection times in a cluster of 1,000 nodes, and in a zone that loses packets."""

import time

from lab import wait_until

from .agent_log import NODE_EXCLUSION, find_log_times
from .proxies import Proxy
from .report import format_duration, format_load_failures, report_progress
from .scenarios import Rows
from .testbed import LARGE, SMALL, Testbed


def measure_large_cluster(proxy: Proxy) -> Rows:
    with Testbed(LARGE) as testbed:
        node = testbed.add_node("outage large", proxy)
        testbed.apply_objects(node.peers.make_objects())
        testbed.start_proxies([node])
        report_progress("one node of 1,000, then a zone")
        failed_node = node.peers.get_zone_members("c")[0]
        node.peers.set_unreachable([failed_node])
        with node.make_load() as load:
            detection_time = wait_until(
                lambda: find_log_times(node.process, NODE_EXCLUSION).get(failed_node.name, 0), 120, interval=0.2
            )
        first_stall, single_node_failures = load.get_stalls()[0], format_load_failures(load)
        with node.make_load() as load:
            time.sleep(1)
            start_time = time.monotonic()
            node.peers.set_unreachable([failed_node, *node.peers.get_zone_members("b")])
            time.sleep(6)
    return [
        ["first unanswered SYN to detection, 1,000 peers", format_duration(detection_time - first_stall.started)],
        ["to the end of that request", format_duration(first_stall.duration)],
        ["failed connections until then", single_node_failures],
        [
            "a zone of 333 nodes: the last stalled connect began after",
            format_duration(load.get_stalls()[-1].started - start_time),
        ],
        ["a zone of 333 nodes: failed connections", format_load_failures(load)],
    ]


def measure_degraded_zone(proxy: Proxy) -> Rows:
    with Testbed(SMALL) as testbed:
        node = testbed.add_node("outage degraded", proxy)
        testbed.apply_objects(node.peers.make_objects())
        testbed.start_proxies([node])
        with node.make_load():
            report_progress("30% loss")
            start_time = time.monotonic()
            node.peers.set_packet_loss(30, node.peers.get_zone_members("b"))
            shift_time = wait_until(lambda: find_log_times(node.process, "zone (b) is degraded").get("b", 0), 60)
    return [["30% loss in a zone, until shifted", format_duration(shift_time - start_time)]]
