"""Replacing the backend of 200,000 UDP flows, and a rule change in the meantime."""

import argparse
import pathlib
import tempfile
import time
from typing import Optional

from lab import objects
from lab.control_plane import ControlPlane
from lab.topology import V4, Topology

from .cluster import OWN_NODE
from .flows import count_conntrack_entries, make_flows
from .prober import Prober
from .proxies import Proxy
from .report import format_duration, print_table, report_progress

SIZES = (20000, 200000)
DNS, WEB = V4.get_cluster_ip(1), V4.get_cluster_ip(2)


def set_backend(control_plane: ControlPlane, name: str, protocol: str, index: int) -> None:
    control_plane.apply(
        objects.make_endpoint_slice(
            name, [objects.make_endpoint(V4.get_remote_ip(index))], [objects.make_port(8080, protocol)]
        )
    )


def measure_cleanup(control_plane: ControlPlane, proxy: Proxy, count: int, timeout: float) -> list[Optional[float]]:
    set_backend(control_plane, "dns", "UDP", 1)
    set_backend(control_plane, "web", "TCP", 1)
    with Topology(control_plane.directory) as topology:
        control_plane.attach_node(topology.node)
        proxy.start(control_plane, topology.node)
        prober = Prober(topology, WEB, timeout)
        prober.measure_until(time.monotonic(), bool)
        time.sleep(1)
        make_flows(topology, count, DNS)
        start_time = time.monotonic()
        set_backend(control_plane, "dns", "UDP", 2)
        while count_conntrack_entries(topology.node) > count * 0.9 and time.monotonic() - start_time < timeout:
            time.sleep(0.001)
        change_time = time.monotonic()
        set_backend(control_plane, "web", "TCP", 2)
        change_latency = prober.measure_until(change_time, V4.get_remote_ip(2).__eq__)
        while count_conntrack_entries(topology.node) > count / 50:
            if time.monotonic() - start_time > timeout:
                return [None, change_latency]
            time.sleep(0.002)
        return [time.monotonic() - start_time, change_latency]


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    rows = [["", "flows", "clean-up", "a change meanwhile"]]
    with tempfile.TemporaryDirectory() as directory, ControlPlane(pathlib.Path(directory)) as control_plane:
        control_plane.install_manifests()
        control_plane.apply(
            OWN_NODE,
            objects.make_service("dns", [DNS], [objects.make_port(80, "UDP")]),
            objects.make_service("web", [WEB]),
        )
        for proxy in proxies:
            for count in SIZES:
                report_progress(f"{proxy.name}: {count} flows")
                rows.append(
                    [
                        proxy.name,
                        f"{count:,}",
                        *map(format_duration, measure_cleanup(control_plane, proxy, count, options.timeout or 60)),
                    ]
                )
                time.sleep(2)
    print_table(rows)
