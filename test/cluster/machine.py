"""Deletes the cluster, and verifies that the machine is as it was before."""

import json
import os
import pathlib
import shutil
import subprocess

from lab import wait_until

from . import BUILD_DIRECTORY, RUN_DIRECTORY, TIMEOUT, cgroups, network

SNAPSHOT_FILE = RUN_DIRECTORY / "machine.json"
# Writable sysctls that the kernel changes by itself.
VOLATILE_SYSCTLS = ("kernel.ns_last_pid", "kernel.perf_event_max_sample_rate", "kernel.tainted")


def check_requirements() -> None:
    if missing := cgroups.find_missing_controllers():
        raise SystemExit(
            f"The nodes need cgroup v1, but this machine has no v1 hierarchy for {', '.join(sorted(missing))}. "
            "Boot it with systemd.unified_cgroup_hierarchy=0."
        )
    if not os.path.isdir("/proc/sys/net/bridge"):
        raise SystemExit("The nodes need the kernel module br_netfilter. Load it with: sudo modprobe br_netfilter")


def read_settings() -> dict[str, str]:
    """Returns the machine's ruleset and the values of its writable sysctls."""
    settings = {"ruleset": subprocess.check_output(["nft", "--stateless", "list", "ruleset"], text=True)}
    for line in subprocess.run(["sysctl", "--all"], capture_output=True, text=True).stdout.splitlines():
        name, _, value = line.partition(" = ")
        path = pathlib.Path("/proc/sys", name.translate(str.maketrans("./", "/.")))
        if name not in VOLATILE_SYSCTLS and path.stat().st_mode & 0o200:
            settings[name] = value
    return settings


def save_snapshot() -> None:
    RUN_DIRECTORY.mkdir(mode=0o700)
    SNAPSHOT_FILE.write_text(json.dumps(read_settings()))


def find_leftovers() -> list[str]:
    """A node's processes are in its cgroups, and its mounts end with them. The switch's are killed by PID."""
    mount_points = (line.split()[1] for line in pathlib.Path("/proc/mounts").read_text().splitlines())
    processes = subprocess.check_output(["ps", "-e", "-ww", "-o", "pid=,args="], text=True).splitlines()
    return [
        *(f"namespace {role}" for role in network.find_namespace_roles()),
        *(f"cgroup {path}" for path in cgroups.find_cgroups()),
        *(f"mount {path}" for path in mount_points if path.startswith(f"{BUILD_DIRECTORY}/")),
        *(f"process {line}" for line in processes if f"{RUN_DIRECTORY}/" in line),
    ]


def delete_cluster() -> None:
    """Finds the cluster's resources by name, so it also works after a partial start or a killed run."""
    roles = network.find_namespace_roles()
    if any(os.getpid() in network.list_processes(role) for role in roles):
        raise SystemExit("This process is inside the cluster that it would delete. Exit the --shell first.")
    for role in roles:
        network.delete_namespace(role)
    wait_until(cgroups.delete_cgroups, TIMEOUT)
    leftovers = find_leftovers()
    assert not leftovers, f"the cluster left resources behind: {leftovers}"
    if not RUN_DIRECTORY.exists():
        return
    current = read_settings()
    original = json.loads(SNAPSHOT_FILE.read_text()) if SNAPSHOT_FILE.exists() else current
    shutil.rmtree(RUN_DIRECTORY)
    changes = {name: (value, current[name]) for name, value in original.items() if current.get(name, value) != value}
    assert not changes, f"the machine's settings changed (before, after): {changes}"
