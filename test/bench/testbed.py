"""One control plane, and for each proxy under test its own node and its own copy of the other nodes."""

import contextlib
import pathlib
import re
import shutil
import tempfile
from typing import Any, Iterable

from lab import objects, wait_until
from lab.control_plane import ControlPlane
from lab.netns import Process
from lab.simulated_nodes import SimulatedNodes
from lab.topology import V4, Topology
from lab.traffic import Load, fetch_url

from .cluster import OWN_NODE
from .proxies import Proxy
from .report import RESULTS

SMALL = {"a": 3, "b": 3, "c": 3}
LARGE = {"a": 334, "b": 333, "c": 333}
WEB = V4.get_cluster_ip()


class ProxyNode:
    process: Process

    def __init__(self, label: str, proxy: Proxy, peers: SimulatedNodes) -> None:
        self.label, self.proxy, self.peers, self.topology = label, proxy, peers, peers.topology

    def make_load(self, address: str = WEB) -> Load:
        return Load(self.topology.pod, address, 80, rate=100, timeout=5)

    def read_metric(self, series: str) -> float:
        """Returns 0 while the proxy does not export `series`."""
        metrics = fetch_url(self.topology.node, "127.0.0.1", 10249, "/metrics").text
        match = re.search(rf"^{re.escape(series)} (\S+)", metrics, re.M)
        return float(match[1]) if match else 0

    def wait_until_synced(self) -> None:
        def is_synced() -> bool:
            if not self.process.is_running():
                raise RuntimeError(f"{self.proxy.name} has exited:\n{self.process.read_output()[-3000:]}")
            return self.read_metric('kubeproxy_sync_proxy_rules_duration_seconds_count{ip_family="IPv4"}') > 0

        wait_until(is_synced, 120, interval=0.2)

    def wait_until_monitoring(self) -> None:
        """Waits until an agent has found every peer alive."""
        peer_count = len(self.peers.members)
        wait_until(lambda: self.read_metric('zoneproxy_peer_nodes{state="alive"}') == peer_count, 120, interval=0.2)

    def save_log(self) -> None:
        path = RESULTS / "logs" / (re.sub(r"\W+", "-", f"{self.label} {self.proxy.name}") + ".log")
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self.process.log, path)


class Testbed:
    """Add nodes, apply objects, and then start the proxies. Their logs are saved at the end of the `with` block."""

    def __init__(self, zone_sizes: dict[str, int]) -> None:
        self.zone_sizes = zone_sizes
        with contextlib.ExitStack() as stack:
            self.directory = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.control_plane = stack.enter_context(ControlPlane(self.directory))
            self.control_plane.install_manifests()
            self.control_plane.apply(OWN_NODE)
            self.stack = stack.pop_all()

    def __enter__(self) -> "Testbed":
        return self

    def __exit__(self, *_: Any) -> None:
        self.stack.close()

    def add_node(self, label: str, proxy: Proxy) -> ProxyNode:
        topology = self.stack.enter_context(Topology(self.directory))
        self.control_plane.attach_node(topology.node)
        return ProxyNode(label, proxy, SimulatedNodes(topology, V4, **self.zone_sizes))

    def apply_objects(self, items: Iterable[objects.Object]) -> None:
        self.control_plane.run_in_parallel(self.control_plane.apply, items)

    def start_proxies(self, nodes: list[ProxyNode], *flags: str) -> None:
        """Returns when all have synced, and the agents monitor every peer unless `flags` disable detection."""
        for node in nodes:
            node.process = node.proxy.start(self.control_plane, node.topology.node, *flags)
            self.stack.callback(node.save_log)
        for node in nodes:
            node.wait_until_synced()
            if node.proxy.is_zoneproxy and "--detect-dead-nodes=false" not in flags:
                node.wait_until_monitoring()
