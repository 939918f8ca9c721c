"""The start of a NodePoolDrain in the cluster of pool_plan.py. Without kubelets it stops at its first evictions.

The simulated nodes do not serve /shifts, so the controller takes them for those of another proxy.
"""

import pathlib
import time

from lab import wait_until
from lab.control_plane import ControlPlane
from lab.zonal_cluster import DRAINS_PATH

from .proxies import get_cpu_time, get_peak_memory
from .report import format_duration
from .simulated_cluster import start_simulated_agents

CPU_SAMPLE_DURATION = 10
FLAGS = "--batch=100", "--step-soak=0s", "--connection-timeout=0s", "--selector=pool=blue"


def measure_drain(control_plane: ControlPlane, program: pathlib.Path) -> dict[str, str]:
    def read_phase() -> str:
        return str(control_plane.call_api("GET", f"{DRAINS_PATH}/blue").get("status", {}).get("phase"))

    namespace = control_plane.namespace
    start_simulated_agents(control_plane)
    kubeconfig = control_plane.write_kubeconfig("zoneproxy-controller")
    controller = namespace.spawn(program, "controller", "--kubeconfig", kubeconfig, "--autoshift=false")
    controller.wait_for_output("leading")
    namespace.run(program, "pool", "drain", *FLAGS, "--kubeconfig", control_plane.write_kubeconfig("admin"))
    figures = {}
    for name, phase in ("Cordons", "Shifting"), ("Three steps", "Draining"):
        start_time = time.monotonic()
        wait_until(lambda: read_phase() == phase, 300, interval=0.2)
        figures[name] = format_duration(time.monotonic() - start_time)
    wait_until(lambda: "evicted Pod" in controller.read_output(), 300, interval=0.2)

    initial_time = get_cpu_time(controller)
    time.sleep(CPU_SAMPLE_DURATION)
    figures["Controller CPU, evicting"] = f"{(get_cpu_time(controller) - initial_time) / CPU_SAMPLE_DURATION:.0%}"
    figures["Controller peak RSS"] = f"{get_peak_memory(controller):.0f} MiB"
    for resource in "pods/eviction", "nodepooldrains/status", "zoneshifts", "zoneshifts/status":
        figures[f"Writes to {resource}"] = str(control_plane.count_writes(*resource.split("/")))
    return figures
