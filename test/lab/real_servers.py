"""nginx, Redis and a gRPC server on the Pods of simulated nodes, behind the dual-stack NodePort Service `apps`."""

import collections
import sys
from typing import Iterable

from . import ROOT, objects, wait_until
from .nginx import start_nginx
from .objects import Object
from .simulated_nodes import SimulatedNode, SimulatedNodes
from .topology import FAMILIES, V4, V6

# Each is the Service's port, its target port and its node port.
HTTP_PORT, GRPC_PORT, REDIS_PORT = 30001, 30002, 30003
PORTS = {"http": HTTP_PORT, "grpc": GRPC_PORT, "redis": REDIS_PORT}
CLUSTER_IP_INDEX = 9

# auth_delay is the only delay in nginx's core modules. /delayed needs one so that a burst uses many connections.
BACKEND_CONFIG = f"""server {{
    listen {HTTP_PORT} backlog=4096; listen [::]:{HTTP_PORT} backlog=4096;
    location = / {{ return 200 $server_addr; }}
    location = /delayed {{ auth_basic delay; auth_basic_user_file /dev/null; auth_delay 50ms; error_page 401 = /; }}
    location = /download {{ root .; limit_rate 64k; add_header X-Backend $server_addr; }}
}}"""


class RealServers:
    """Gives each member of `peers`, which must be IPv4, an IPv6 address too."""

    def __init__(self, peers: SimulatedNodes) -> None:
        zone_sizes = collections.Counter(member.zone for member in peers.members)
        self.topology = peers.topology
        self.peers = {V4: peers, V6: SimulatedNodes(peers.topology, V6, **zone_sizes)}
        self.member_pairs = list(zip(peers.members, self.peers[V6].members))

    def start(self) -> "RealServers":
        remote = self.topology.remote
        pod_ips = [member.pod for pair in self.member_pairs for member in pair]
        grpc_server = remote.spawn(sys.executable, "-I", ROOT / "test/lab/grpc_server.py", GRPC_PORT, *pod_ips)
        redis_server = remote.spawn(
            "redis-server", "--port", REDIS_PORT, "--protected-mode", "no", "--save", "", "--dir", remote.directory
        )
        with (start_nginx(remote, BACKEND_CONFIG) / "download").open("wb") as sparse_file:
            sparse_file.truncate(1 << 30)
        wait_until(lambda: "Ready to accept" in redis_server.read_output(), 60)
        wait_until(lambda: "ready" in grpc_server.read_output(), 60)
        return self

    def get_pod_ips(self, members: Iterable[SimulatedNode]) -> set[str]:
        """Returns the addresses of both families."""
        names = {member.name for member in members}
        return {member.pod for pair in self.member_pairs for member in pair if member.name in names}

    def set_unreachable(self, members: Iterable[SimulatedNode]) -> None:
        names = {member.name for member in members}
        all_members = [member for peers in self.peers.values() for member in peers.members]
        next(iter(self.peers.values())).set_unreachable(member for member in all_members if member.name in names)

    def _make_nodes_and_service(self) -> list[Object]:
        return [
            *(
                objects.make_node(ipv4.name, ipv4.zone, [ipv4.address, ipv6.address])
                for ipv4, ipv6 in self.member_pairs
            ),
            objects.make_service(
                "apps",
                [family.get_cluster_ip(CLUSTER_IP_INDEX) for family in FAMILIES],
                [objects.make_port(port, name=name, nodePort=port) for name, port in PORTS.items()],
                type="NodePort",
                selector={"app": "apps"},
            ),
        ]

    def make_objects_with_slices(self) -> list[Object]:
        items = self._make_nodes_and_service()
        for peers in self.peers.values():
            endpoints = [objects.make_endpoint(member.pod, member.zone, member.name) for member in peers.members]
            ports = [objects.make_port(port, name=name) for name, port in PORTS.items()]
            items.append(objects.make_endpoint_slice("apps", endpoints, ports))
        return items

    def make_objects_with_pods(self) -> list[Object]:
        """For a control plane that runs the EndpointSlice controller."""
        items = self._make_nodes_and_service()
        for ipv4, ipv6 in self.member_pairs:
            pod = objects.make_pod(ipv4.name, ipv4.name, {"app": "apps"}, ipv4.pod)
            pod["status"]["podIPs"].append({"ip": ipv6.pod})
            items.append(pod)
        return items
