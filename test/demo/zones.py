"""A node, a client Pod on it, and three zones of two HTTP backends each."""

import pathlib

import yaml

from lab import objects
from lab.agent import COMMON_FLAGS, RELEASE_PROGRAM, Agent, Manifests
from lab.netns import Namespace
from lab.topology import NODE_NAME
from lab.traffic import start_backend

ZONES = ("a", "b", "c")
SERVICE = "10.96.0.80"


def get_pod_ips(zone: str) -> list[str]:
    return [f"10.128.{ZONES.index(zone) + 1}.{host}" for host in (11, 12)]


def get_node_ip(zone: str) -> str:
    return f"10.128.{ZONES.index(zone) + 1}.2"


class DemoTopology:
    def __init__(self, directory: pathlib.Path) -> None:
        self.directory = directory
        self.namespaces: dict[str, Namespace] = {}
        self.manifests = Manifests(directory / "manifests")

    def _add_namespace(self, role: str) -> Namespace:
        self.namespaces[role] = Namespace(role, self.directory)
        return self.namespaces[role]

    def _connect_namespace(self, role: str, subnet: int, addresses: list[str]) -> Namespace:
        namespace, gateway = self._add_namespace(role), f"10.128.{subnet}.1"
        self.node.add_veth_pair(role, [f"{gateway}/24"], namespace, "eth0", [f"{address}/24" for address in addresses])
        namespace.run_ip(f"route add default via {gateway}")
        return namespace

    def create_namespaces(self) -> None:
        self.node = self._add_namespace("node")
        self.node.set_sysctls({"ipv4/ip_forward": 1})
        self.client = self._connect_namespace("client", 0, ["10.128.0.10"])
        for index, zone in enumerate(ZONES):
            start_backend(
                self._connect_namespace(f"zone-{zone}", index + 1, [get_node_ip(zone), *get_pod_ips(zone)]), 8080
            )
        self.write(
            "nodes.yaml",
            objects.make_node(NODE_NAME, "a", ["10.128.0.1"]),
            *(objects.make_node(f"worker-{zone}", zone, [get_node_ip(zone)]) for zone in ZONES),
        )
        self.write(
            "web.yaml",
            objects.make_service("web", [SERVICE]),
            objects.make_endpoint_slice(
                "web",
                [objects.make_endpoint(pod, zone, f"worker-{zone}") for zone in ZONES for pod in get_pod_ips(zone)],
            ),
        )
        self.agent = Agent(
            self.node,
            RELEASE_PROGRAM,
            "run",
            *COMMON_FLAGS,
            "--cluster-cidr=10.128.0.0/16",
            *self.manifests.get_flags(),
        ).wait_until_serving()

    def write(self, name: str, *items: objects.Object) -> None:
        self.manifests.write(name, yaml.safe_dump_all(items, sort_keys=False).encode())

    def close(self) -> None:
        for namespace in self.namespaces.values():
            namespace.close()
