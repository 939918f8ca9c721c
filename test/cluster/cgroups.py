"""The cgroup v1 subtrees that contain the nodes."""

import os
import pathlib

from . import RESOURCE_PREFIX

CGROUP_ROOT = pathlib.Path("/sys/fs/cgroup")
REQUIRED_CONTROLLERS = {"blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids", "name=systemd"}


def get_own_cgroups() -> dict[str, pathlib.Path]:
    """Maps the controller list of each v1 hierarchy, such as "cpu,cpuacct", to this process's cgroup in it."""
    rows = (line.split(":", 2) for line in pathlib.Path("/proc/self/cgroup").read_text().splitlines())
    return {
        controllers: CGROUP_ROOT / controllers.removeprefix("name=") / path.lstrip("/")
        for _, controllers, path in rows
        if controllers
    }


def find_missing_controllers() -> set[str]:
    return REQUIRED_CONTROLLERS - set(",".join(get_own_cgroups()).split(","))


def create_node_cgroups(node_name: str) -> dict[str, pathlib.Path]:
    """Creates a child of this process's cgroup in each hierarchy, so that the caller's limits apply to the node."""
    cgroups = {}
    for controllers, parent in get_own_cgroups().items():
        cgroups[controllers] = cgroup = parent / f"{RESOURCE_PREFIX}-{node_name}"
        cgroup.mkdir()
        if controllers == "cpuset":
            for name in "cpuset.cpus", "cpuset.mems":
                (cgroup / name).write_text((parent / name).read_text())
    return cgroups


def find_cgroups(node_name: str = "") -> list[pathlib.Path]:
    """Returns the top cgroups of one node, or of all nodes if `node_name` is empty."""
    return [
        pathlib.Path(parent, name)
        for parent, names, _ in os.walk(CGROUP_ROOT)
        for name in names
        if name.startswith(f"{RESOURCE_PREFIX}-{node_name}")
    ]


def delete_cgroups(node_name: str = "") -> bool:
    """Deletes what `find_cgroups` returns, depth first. Returns False while a cgroup still has a process."""
    try:
        for cgroup in find_cgroups(node_name):
            for directory, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(directory)
    except OSError:
        return False
    return True
