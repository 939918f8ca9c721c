"""The network namespaces of the cluster: one for each node, and a switch that has no uplink."""

import contextlib
import os
import pathlib
import signal
import subprocess

from lab import wait_until
from lab.netns import Namespace

from . import RESOURCE_PREFIX, RUN_DIRECTORY, SWITCH_ADDRESSES, TIMEOUT, DualStack

NAMESPACE_DIRECTORY = pathlib.Path("/run/netns")


class ExistingNamespace(Namespace):
    """A handle to the network namespace at `path`. Closing the handle does not delete the namespace."""

    def __init__(self, path: pathlib.Path) -> None:
        self.name, self.directory, self.processes = path.name, RUN_DIRECTORY, []
        self.fd = os.open(path, os.O_RDONLY)

    def close(self) -> None:
        os.close(self.fd)


def open_namespace(role: str) -> ExistingNamespace:
    return ExistingNamespace(NAMESPACE_DIRECTORY / f"{RESOURCE_PREFIX}-{role}")


def create_namespace(role: str) -> Namespace:
    return Namespace(role, RUN_DIRECTORY, name=f"{RESOURCE_PREFIX}-{role}")


def find_namespace_roles() -> list[str]:
    return [path.name.removeprefix(f"{RESOURCE_PREFIX}-") for path in NAMESPACE_DIRECTORY.glob(f"{RESOURCE_PREFIX}-*")]


def list_processes(role: str) -> list[int]:
    return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", f"{RESOURCE_PREFIX}-{role}"]).split()]


def kill_processes(role: str) -> int:
    """Sends SIGKILL to every process in the namespace, and returns their number."""
    pids = list_processes(role)
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return len(pids)


def delete_namespace(role: str) -> None:
    """Also kills its processes. A node's Pods have other network namespaces, but exit with its PID 1."""
    wait_until(lambda: kill_processes(role) == 0, TIMEOUT)
    subprocess.run(["ip", "netns", "delete", f"{RESOURCE_PREFIX}-{role}"], check=True)


def format_interface_addresses(addresses: DualStack) -> list[str]:
    return [f"{addresses.ipv4}/24", f"{addresses.ipv6}/64"]


def create_switch() -> Namespace:
    """The switch also represents the network outside the cluster: etcd, kubectl and external clients run in it."""
    switch = create_namespace("switch")
    switch.set_sysctls({"ipv4/ip_forward": 0})
    switch.run_ip(
        "link add name bridge0 address 02:00:00:00:00:01 type bridge mcast_snooping 0",
        *(f"address add {address} dev bridge0" for address in format_interface_addresses(SWITCH_ADDRESSES)),
        "link set dev bridge0 up",
    )
    return switch
