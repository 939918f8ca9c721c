"""A node: systemd in its own namespaces, on an overlay of the shared root file system."""

import contextlib
import dataclasses
import pathlib
import shutil
import subprocess
from typing import Optional

from lab import wait_until

from . import (
    BUILD_DIRECTORY,
    RUN_DIRECTORY,
    SOURCE_DIRECTORY,
    SWITCH_ADDRESSES,
    TIMEOUT,
    DualStack,
    cgroups,
    network,
    render_template,
)

# These would act on the machine's kernel, console or disks.
MASKED_UNITS = """
    apt-daily.timer apt-daily-upgrade.timer console-getty.service dev-hugepages.mount e2scrub_all.timer
    e2scrub_reap.service fstrim.timer getty.target proc-sys-fs-binfmt_misc.automount sys-fs-fuse-connections.mount
    sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount systemd-binfmt.service
    systemd-journald-audit.socket systemd-modules-load.service systemd-pstore.service systemd-sysctl.service
""".split()
NODE_SYSCTLS = {
    "ipv4/ip_forward": 1,
    "ipv6/conf/all/forwarding": 1,
    "ipv6/ip_nonlocal_bind": 0,
    "bridge/bridge-nf-call-iptables": 1,
    "bridge/bridge-nf-call-ip6tables": 1,
}


@dataclasses.dataclass(frozen=True)
class Node:
    name: str
    zone: str
    index: int

    @property
    def addresses(self) -> DualStack:
        return DualStack(f"192.0.2.{10 + self.index}", f"2001:db8::{10 + self.index}")

    @property
    def pod_cidrs(self) -> DualStack:
        return DualStack(f"10.244.{self.index}.0/24", f"fd00:10:244:{self.index}::/64")

    @property
    def directory(self) -> pathlib.Path:
        return RUN_DIRECTORY / self.name

    def create_disk(self) -> None:
        etc = self.directory / "upper/etc"
        shutil.copytree(SOURCE_DIRECTORY / "node-files", etc.parent)
        (etc / "hostname").write_text(self.name)
        (etc / "hosts").write_text(f"127.0.0.1 localhost\n{self.addresses.ipv4} {self.name}\n")
        (etc / "resolv.conf").write_text("")
        (etc / "machine-id").write_text(f"{self.index + 1:032x}\n")
        (etc / "cni/net.d").mkdir(parents=True)
        (etc / "cni/net.d/10-bridge.conflist").write_text(render_template("cni.json", **self.pod_cidrs._asdict()))
        for unit in MASKED_UNITS:
            (etc / "systemd/system" / unit).symlink_to("/dev/null")

    def power_on(self) -> None:
        """Boots with new namespaces and an empty /run, and returns once containerd is ready."""
        namespace = network.create_namespace(self.name)
        namespace.set_sysctls(NODE_SYSCTLS)
        with contextlib.closing(network.open_namespace("switch")) as switch:
            namespace.add_veth_pair("eth0", network.format_interface_addresses(self.addresses), switch, self.name, [])
            switch.run_ip(f"link set dev {self.name} master bridge0")
        namespace.run_ip(
            # A fixed MAC address keeps the other nodes' neighbour entries valid across a reboot.
            f"link set dev eth0 address 02:00:00:00:01:{self.index:02x}",
            *(f"route add default via {address}" for address in SWITCH_ADDRESSES),
            *(
                f"route add {cidr} via {address}"
                for peer in NODES
                if peer != self
                for cidr, address in zip(peer.pod_cidrs, peer.addresses)
            ),
        )
        arguments = [f"{name}={path}" for name, path in cgroups.create_node_cgroups(self.name).items()]
        process = namespace.spawn(SOURCE_DIRECTORY / "boot-node", BUILD_DIRECTORY / "root", self.directory, *arguments)

        def is_booted() -> bool:
            if not process.is_running():
                raise RuntimeError(f"boot-node exited for {self.name}: {process.read_output()}")
            return self.try_command("systemctl is-active containerd").returncode == 0

        wait_until(is_booted, TIMEOUT, interval=0.2)

    def power_off(self) -> None:
        """Removes the link before it kills the processes, so that peers receive no FIN or RST."""
        with contextlib.closing(network.open_namespace("switch")) as switch:
            switch.run_ip(f"link delete dev {self.name}")
        network.delete_namespace(self.name)
        wait_until(lambda: cgroups.delete_cgroups(self.name), TIMEOUT)

    def get_init_pid(self) -> int:
        """Returns the PID of the node's systemd in the machine's PID namespace."""
        pids = network.list_processes(self.name)
        for pid in pids:
            with contextlib.suppress(OSError):
                if pathlib.Path(f"/proc/{pid}/cmdline").read_text().startswith("/lib/systemd/systemd\0--unit"):
                    return pid
        raise AssertionError(f"systemd is not among the processes {pids} of {self.name}")

    def get_root_directory(self) -> pathlib.Path:
        return pathlib.Path(f"/proc/{self.get_init_pid()}/root")

    def build_nsenter_command(self) -> list[str]:
        environment = ["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root"]
        return ["nsenter", "--all", f"--target={self.get_init_pid()}", *environment]

    def try_command(self, script: str, stdin: Optional[str] = None) -> "subprocess.CompletedProcess[str]":
        command = [*self.build_nsenter_command(), "sh", "-ec", script]
        return subprocess.run(command, input=stdin or "", capture_output=True, text=True, timeout=2 * TIMEOUT)

    def run_command(self, script: str, stdin: Optional[str] = None) -> str:
        result = self.try_command(script, stdin)
        assert result.returncode == 0, (
            f"{script!r} on {self.name} exited with {result.returncode}: {result.stdout}{result.stderr}"
        )
        return result.stdout.strip()

    def get_unit_property(self, name: str, unit: str = "zoneproxy") -> str:
        return self.run_command(f"systemctl show --value --property {name} {unit}")

    def has_agent_rules(self) -> bool:
        return "zoneproxy" in self.run_command("nft list tables")

    def import_image(self, archive_name: str) -> None:
        """`archive_name` is a file in images.IMAGE_DIRECTORY, which the node mounts at /images."""
        self.run_command(f"ctr --namespace k8s.io images import /images/{archive_name}")


CONTROL_PLANE = Node("control-plane", "zone-a", 0)
PACKAGE_NODE = Node("worker-1", "zone-b", 1)
DAEMONSET_WORKER = Node("worker-2", "zone-c", 2)
NODES = (CONTROL_PLANE, PACKAGE_NODE, DAEMONSET_WORKER)
DAEMONSET_NODES = (CONTROL_PLANE, DAEMONSET_WORKER)
