"""A neighbour Service that gets 20,000 TCP flows a second."""

import pathlib
import sys
import time
from typing import Any

from lab import ROOT, objects, wait_until
from lab.simulated_nodes import SimulatedNode
from lab.topology import V4, Topology

from .proxies import get_cpu_time

ADDRESS = V4.get_cluster_ip(20)
RATE = 20000


def make_busy_service(members: list[SimulatedNode]) -> list[objects.Object]:
    """Each of `members` gets another Pod."""
    endpoints = [
        objects.make_endpoint(V4.get_remote_ip(20000 + index), member.zone, member.name)
        for index, member in enumerate(members)
    ]
    return [objects.make_service("busy", [ADDRESS]), objects.make_endpoint_slice("busy", endpoints)]


class BusyClient:
    """Generates the flows during the `with` block. Afterwards `rate` and `cpu_time_per_flow` have what it achieved."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.rate = self.cpu_time_per_flow = 0.0

    def _read_counters(self) -> tuple[float, float, int]:
        """Returns the time, the generator's CPU time, and the count of resets, which is one for each answered SYN."""
        lines = pathlib.Path(f"/proc/{self.process.pid}/net/snmp").read_text().splitlines()
        names, values = (line.split() for line in lines if line.startswith("Tcp:"))
        return time.monotonic(), get_cpu_time(self.process), int(values[names.index("OutRsts")])

    def __enter__(self) -> "BusyClient":
        self.topology.node.set_sysctls({"netfilter/nf_conntrack_tcp_timeout_close": 2})
        program = ROOT / "test/bench/flow_generator.py"
        self.process = self.topology.local.spawn(sys.executable, "-SI", program, V4.get_local_ip(1), ADDRESS, 80, RATE)
        wait_until(lambda: "ready" in self.process.read_output(), 30)
        time.sleep(4)  # until the source ports repeat, from when each new entry replaces an old one
        self.initial_counters = self._read_counters()
        return self

    def __exit__(self, *_: Any) -> None:
        duration, cpu_time, flow_count = (new - old for new, old in zip(self._read_counters(), self.initial_counters))
        self.process.kill()
        self.rate, self.cpu_time_per_flow = flow_count / duration, cpu_time / flow_count

    def format_rate(self) -> str:
        return f"{self.rate:,.0f} flows a second"
