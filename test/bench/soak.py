"""Twenty minutes of a rolling update: memory, and the time that /livez takes."""

import argparse
import pathlib
import re
import time

from lab import objects
from lab.topology import V4, Topology
from lab.traffic import Load, fetch_url

from .churn import Churn
from .cluster import ClusterSpec
from .etcd_cache import start_control_plane
from .prober import Prober
from .proxies import Proxy, get_cpu_time, get_kernel_memory
from .report import format_duration, print_table, report_progress

SPEC = ClusterSpec(1000, 10)
RATE = 500
ROWS = 5


def get_resident_memory(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", pathlib.Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    minutes = options.minutes or 20
    rows = [["minute", "changes a second", "RSS", "kernel memory", "CPU", "slowest /livez"]]
    with (
        start_control_plane(SPEC, list(SPEC.make_all_objects())) as control_plane,
        Topology(control_plane.directory) as topology,
    ):
        control_plane.attach_node(topology.node)
        process = proxies[0].start(control_plane, topology.node)
        address = V4.get_cluster_ip(SPEC.probed_index)
        Prober(topology, address, 60).measure_until(time.monotonic(), bool)
        web_slice = SPEC.make_probed_slice([])
        with (
            Churn(control_plane, SPEC, RATE) as churn,
            Load(topology.pod, address, 80, 100, max_duration=minutes * 60 + 60) as load,
        ):
            for row in range(1, ROWS + 1):
                start_time, change_count, cpu, slowest = (
                    time.monotonic(),
                    churn.change_count,
                    get_cpu_time(process),
                    0.0,
                )
                while (elapsed := time.monotonic() - start_time) < minutes * 60 / ROWS:
                    assert fetch_url(topology.node, "127.0.0.1", 10256, "/livez").status == 200
                    slowest = max(slowest, time.monotonic() - start_time - elapsed)
                    # Addresses and nodes never seen before, in varying numbers.
                    serial = churn.change_count
                    new_endpoints = [
                        objects.make_endpoint(V4.get_remote_ip(serial + i), "abc"[i % 3], f"n{serial // RATE}")
                        for i in range(9)
                    ]
                    control_plane.apply({**web_slice, "endpoints": new_endpoints[: 1 + serial % 9]})
                    time.sleep(0.1)
                rows.append(
                    [
                        f"{minutes * row / ROWS:g}",
                        f"{(churn.change_count - change_count) / elapsed:.0f}",
                        f"{get_resident_memory(process.pid):.1f} MiB",
                        f"{get_kernel_memory():.0f} MiB",
                        f"{(get_cpu_time(process) - cpu) / elapsed:.1%}",
                        format_duration(slowest),
                    ]
                )
                report_progress(", ".join(rows[-1]))
    print_table(rows)
    print(
        f"{len(load.get_failures())} of {len(load.requests)} connections failed. Kernel memory is the whole machine's."
    )
