"""A Service whose Pods are replaced one at a time, each after a graceful termination."""

from typing import Iterator

from lab import objects
from lab.control_plane import ControlPlane
from lab.simulated_nodes import SimulatedNodes
from lab.topology import V4

ADDRESS = V4.get_cluster_ip(30)
FIRST_POD_INDEX = 30000


class RollingUpdate:
    """The Service has one Pod on each of `peers`."""

    def __init__(self, control_plane: ControlPlane, peers: SimulatedNodes) -> None:
        self.control_plane, self.peers = control_plane, peers
        self.replaced_count = 0
        control_plane.apply(objects.make_service("rolling", [ADDRESS]))
        self._apply_slice([])

    def _make_endpoint(self, serial: int, **conditions: bool) -> objects.Object:
        member = self.peers.members[serial % len(self.peers.members)]
        address = V4.get_remote_ip(FIRST_POD_INDEX + serial)
        return objects.make_endpoint(address, member.zone, member.name, (), (), **conditions)

    def _apply_slice(self, terminating_endpoints: list[objects.Object]) -> None:
        serials = range(self.replaced_count, self.replaced_count + len(self.peers.members))
        endpoints = [self._make_endpoint(serial) for serial in serials]
        self.control_plane.apply(objects.make_endpoint_slice("rolling", endpoints + terminating_endpoints))

    def generate_steps(self) -> Iterator[None]:
        """Each `next()` starts to terminate a Pod, or removes that Pod from its slice and from the network."""
        while True:
            old_endpoint = self._make_endpoint(self.replaced_count, ready=False, serving=True, terminating=True)
            self.replaced_count += 1
            self._apply_slice([old_endpoint])
            yield
            self._apply_slice([])
            old_address = old_endpoint["addresses"][0]
            self.peers.topology.remote.run_nft(f"add rule inet faults ingress ip daddr {old_address} drop")
            yield
