"""Starting either proxy, and reading what a process uses."""

import pathlib
import re
import time
from typing import NamedTuple

from lab.agent import DEFAULT_FLAGS, get_directory_flags
from lab.control_plane import ControlPlane
from lab.netns import Argument, Namespace, Process

CPUCLOCK_SCHED = 2
ZONE_AWARE_FLAG = "--default-routing=zone-aware"


class Proxy(NamedTuple):
    name: str
    arguments: list[Argument]

    @property
    def is_zoneproxy(self) -> bool:
        return self.name == "zoneproxy"

    def add_flags(self, *flags: Argument) -> "Proxy":
        """Returns a copy that also passes `flags`."""
        return self._replace(arguments=[*self.arguments, *flags])

    def get_extra_flags(self, node: Namespace) -> list[Argument]:
        return get_directory_flags(node) if self.is_zoneproxy else []

    def start(self, control_plane: ControlPlane, node: Namespace, *flags: Argument) -> Process:
        return node.spawn(
            *self.arguments,
            *DEFAULT_FLAGS,
            *self.get_extra_flags(node),
            "--kubeconfig",
            control_plane.write_kubeconfig("admin"),
            *flags,
        )


def make_zoneproxy(program: pathlib.Path) -> Proxy:
    return Proxy("zoneproxy", [program, "run"])


def make_kube_proxy(program: str, mode: str) -> Proxy:
    return Proxy(f"kube-proxy {mode}", [program, f"--proxy-mode={mode}", "--iptables-min-sync-period=0s"])


def get_peak_memory(process: Process) -> float:
    """In MiB, without children."""
    match = re.search(r"VmHWM:\s+(\d+)", pathlib.Path(f"/proc/{process.pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0


def get_cpu_time(process: Process) -> float:
    """With that of its finished children, such as nft."""
    own = time.clock_gettime(~process.pid << 3 | CPUCLOCK_SCHED)
    fields = pathlib.Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
    return own + (int(fields[13]) + int(fields[14])) / 100


def wait_until_idle(process: Process, period: float = 0.4) -> None:
    for _ in range(round(240 / period)):
        before = get_cpu_time(process)
        time.sleep(period)
        children = pathlib.Path(f"/proc/{process.pid}/task").glob("*/children")
        if get_cpu_time(process) - before < period / 10 and not any(path.read_text() for path in children):
            return


def get_kernel_memory() -> float:
    """In MiB, of the whole machine."""
    amounts = re.findall(
        r"^(?:SUnreclaim|VmallocUsed|Percpu):\s+(\d+)", pathlib.Path("/proc/meminfo").read_text(), re.M
    )
    return sum(map(int, amounts)) / 1024
