"""One node and its neighbours. Each name is a network namespace, and each link is dual-stack.

    pod                                                   remote
    10.128.1.10 ------ pod0 +----------+ eth0 ----------- other nodes  172.16.0.0/13
                            |   node   | 192.168.1.1      their Pods   10.192.0.0/10
    local                   |          |
    10.128.1.128/25 -- pod1 +----------+ ext0 ----------- outside
                                         192.168.2.1      192.168.2.2 and 198.18.0.0/16

`remote` and `local` answer on every address of their ranges, so one server simulates any number of Pods.
"""

import ipaddress
import pathlib
from typing import Any, NamedTuple

from .netns import Namespace
from .traffic import start_backend

NODE_NAME = "node-a"
CLUSTER_CIDRS = "10.128.0.0/9,fd00:10::/32"
SERVICE_CIDRS = "10.96.0.0/12,fd00:96::/108"
BACKEND_PORTS = (8080, 8081, 8082)


def _offset_address(base: str, index: int) -> str:
    return str(ipaddress.ip_address(base) + index)


class Family(NamedTuple):
    name: str
    table: str
    node: str
    node_secondary: str
    pod: str
    pod_gateway: str
    pod_range: str
    local_gateway: str
    outside: str
    loopback: str
    cluster_ip_base: str
    remote_base: str
    local_base: str
    external_base: str
    client_base: str
    peer_base: str

    def get_cluster_ip(self, index: int = 1) -> str:
        return _offset_address(self.cluster_ip_base, index)

    def get_remote_ip(self, index: int) -> str:
        """A Pod on another node."""
        return _offset_address(self.remote_base, index)

    def get_local_ip(self, index: int) -> str:
        return _offset_address(self.local_base, index)

    def get_external_ip(self, index: int = 1) -> str:
        """An externalIP or a balancer's address."""
        return _offset_address(self.external_base, index)

    def get_client_ip(self, index: int) -> str:
        """An additional source address of `outside`."""
        return _offset_address(self.client_base, index)

    def get_peer_ip(self, index: int) -> str:
        """Another node."""
        return _offset_address(self.peer_base, index)


V4 = Family(
    name="IPv4",
    table="ip",
    node="192.168.1.1",
    node_secondary="192.168.2.1",
    pod="10.128.1.10",
    pod_gateway="10.128.1.1",
    pod_range="10.128.1.0/24",
    local_gateway="10.128.1.65",
    outside="192.168.2.2",
    loopback="127.0.0.1",
    cluster_ip_base="10.96.1.0",
    remote_base="10.192.0.0",
    local_base="10.128.1.128",
    external_base="100.64.0.0",
    client_base="198.18.0.0",
    peer_base="172.16.0.0",
)
V6 = Family(
    name="IPv6",
    table="ip6",
    node="fd00:1::1",
    node_secondary="fd00:2::1",
    pod="fd00:10:1::10",
    pod_gateway="fd00:10:1::1",
    pod_range="fd00:10:1::/48",
    local_gateway="fd00:10:1:1::1",
    outside="fd00:2::2",
    loopback="::1",
    cluster_ip_base="fd00:96::100",
    remote_base="fd00:10:2::",
    local_base="fd00:10:1:2::",
    external_base="fd00:64::",
    client_base="fd00:18::",
    peer_base="fd00:16::",
)
FAMILIES = (V4, V6)


def _make_default_routes(*gateways: str) -> list[str]:
    return [f"route add default via {gateway}" for gateway in gateways]


def _make_local_routes(*ranges: str) -> list[str]:
    return [f"route add local {cidr} dev lo" for cidr in ranges]


class Topology:
    def __init__(self, directory: pathlib.Path) -> None:
        self.directory = directory
        self.namespaces = [Namespace(role, directory) for role in ("node", "pod", "local", "remote", "outside")]
        node, pod, local, remote, outside = self.namespaces
        self.node, self.pod, self.local, self.remote, self.outside = self.namespaces
        node.set_sysctls({"ipv4/ip_forward": 1, "ipv6/conf/all/forwarding": 1})
        node.add_veth_pair(
            "eth0", [f"{V4.node}/24", f"{V6.node}/64"], remote, "eth0", ["192.168.1.254/24", "fd00:1::fe/64"]
        )
        node.add_veth_pair(
            "ext0",
            [f"{V4.node_secondary}/24", f"{V6.node_secondary}/64"],
            outside,
            "eth0",
            [f"{V4.outside}/24", f"{V6.outside}/64"],
        )
        node.add_veth_pair(
            "pod0", [f"{V4.pod_gateway}/26", f"{V6.pod_gateway}/64"], pod, "eth0", [f"{V4.pod}/26", f"{V6.pod}/64"]
        )
        node.add_veth_pair(
            "pod1",
            [f"{V4.local_gateway}/26", f"{V6.local_gateway}/64"],
            local,
            "eth0",
            ["10.128.1.66/26", "fd00:10:1:1::2/64"],
        )
        node.run_ip(
            *_make_default_routes("192.168.1.254", "fd00:1::fe"),
            "route add 10.128.1.128/25 via 10.128.1.66",
            "route add fd00:10:1:2::/64 via fd00:10:1:1::2",
            f"route add 198.18.0.0/16 via {V4.outside}",
            f"route add fd00:18::/64 via {V6.outside}",
        )
        pod.run_ip(*_make_default_routes(V4.pod_gateway, V6.pod_gateway))
        local.run_ip(
            *_make_default_routes(V4.local_gateway, V6.local_gateway),
            *_make_local_routes("10.128.1.128/25", "fd00:10:1:2::/64"),
        )
        remote.run_ip(
            *_make_default_routes(V4.node, V6.node),
            *_make_local_routes("10.192.0.0/10", "fd00:10:2::/48", "172.16.0.0/13", "fd00:16::/64"),
        )
        outside.run_ip(
            *_make_default_routes(V4.node_secondary, V6.node_secondary),
            *_make_local_routes("198.18.0.0/16", "fd00:18::/64"),
        )
        self.servers = [start_backend(namespace, *BACKEND_PORTS) for namespace in (remote, local)]

    def close(self) -> None:
        for namespace in self.namespaces:
            namespace.close()

    def __enter__(self) -> "Topology":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
