"""The clusters that the benchmarks serve."""

import copy
import functools
import itertools
import json
import re
from typing import Iterator, NamedTuple, Sequence

from lab import objects
from lab.objects import Object
from lab.simulated_nodes import SimulatedNode
from lab.topology import NODE_NAME, V4, V6, Family

VARIANTS = {
    "mixed": "a fifth NodePort or LoadBalancer, a tenth UDP, a twentieth with affinity, half dual-stack",
    "tail": "the nth largest Service has an nth of the largest one's endpoints",
    "real": "labels, annotations, managed fields and Nodes as large as Helm and a kubelet make them",
    "ports": "20 ports on each Service",
    "zones": "five zones, with 55, 25, 10, 5 and 5% of the endpoints",
    "ipv6": "IPv6 only",
}
NODE_COUNT = 150
SLICE_SIZE = 100
SHIFTED_ZONE = "b"
# Below this, backends' addresses are free for changes.
FIRST_BACKEND = 100000
OWN_NODE = objects.make_node(NODE_NAME, "a", [V4.node, V6.node])


@functools.cache
def get_tail_sizes(services: int, endpoints: int) -> list[int]:
    largest = services * endpoints / sum(1 / rank for rank in range(1, services + 1))
    return [max(1, round(largest / rank)) for rank in range(1, services + 1)]


@functools.cache
def get_tail_offsets(services: int, endpoints: int) -> list[int]:
    return [0, *itertools.accumulate(get_tail_sizes(services, endpoints))]


def add_helm_metadata(item: Object) -> Object:
    metadata = item["metadata"]
    label_names = ("name", "instance", "version", "component", "part-of", "managed-by")
    labels = {f"app.kubernetes.io/{word}": f"{metadata['name']}-{word}" for word in label_names}
    metadata["labels"] = {**labels, **metadata.get("labels", {})}
    metadata["annotations"] = {f"example.com/setting-{number}": "x" * 40 for number in range(6)}
    if item["kind"] == "Service":
        metadata["annotations"]["kubectl.kubernetes.io/last-applied-configuration"] = json.dumps(item)
    owned: Object = {"f:metadata": {"f:labels": {f"f:{label}": {} for label in labels}}}
    metadata["managedFields"] = [
        {"manager": manager, "operation": "Apply", "apiVersion": item["apiVersion"]}
        | {"fieldsType": "FieldsV1", "fieldsV1": owned}
        for manager in ("helm", "argocd-controller")
    ]
    if item["kind"] == "Node":
        item["status"]["images"] = [
            {"names": [f"example.com/team/image-{number}@sha256:{number:064}", f"example.com/team/image-{number}:1.0"]}
            for number in range(50)
        ]
    return item


class ClusterSpec(NamedTuple):
    """Besides its numbered Services it has `dns`, for UDP flows, and the probed one, numbered last."""

    services: int
    endpoints: int
    variant: str = ""

    @classmethod
    def parse(cls, text: str) -> "ClusterSpec":
        match = re.fullmatch(rf"([1-9]\d*)x([1-9]\d*)(?:-({'|'.join(VARIANTS)}))?", text)
        if not match:
            raise ValueError(text)
        return cls(int(match[1]), int(match[2]), match[3] or "")

    def __str__(self) -> str:
        size = f"{self.services}x{self.endpoints}"
        return f"{size}-{self.variant}" if self.variant else size

    @property
    def family(self) -> Family:
        return V6 if self.variant == "ipv6" else V4

    @property
    def probed_index(self) -> int:
        return self.services

    @property
    def dns_address(self) -> str:
        return self.family.get_cluster_ip(self.probed_index + 1)

    def _is_mixed(self, index: int, one_in: int, remainder: int) -> bool:
        return self.variant == "mixed" and index < self.services and index % one_in == remainder

    def _add_metadata(self, item: Object) -> Object:
        return add_helm_metadata(item) if self.variant == "real" else item

    def get_families(self, index: int) -> tuple[Family, ...]:
        return (V4, V6) if self._is_mixed(index, 2, 1) else (self.family,)

    def get_endpoint_count(self, index: int) -> int:
        in_tail = self.variant == "tail" and index < self.services
        return get_tail_sizes(self.services, self.endpoints)[index] if in_tail else self.endpoints

    def make_ports(self, index: int, number: int) -> list[Object]:
        protocol = "UDP" if self._is_mixed(index, 10, 3) else "TCP"
        count = 20 if self.variant == "ports" else 1
        return [objects.make_port(number + offset, protocol, f"port-{offset}") for offset in range(count)]

    def count_frontends(self, index: int, family: Family) -> int:
        """Returns the number of frontends of each port of the Service with `index`."""
        is_load_balancer = self._is_mixed(index, 10, 2)
        count = 1
        if is_load_balancer or self._is_mixed(index, 10, 1):
            count += 1  # the NodePort
        if is_load_balancer and family is V4:
            count += 1  # the ingress address
        return count

    def make_service(self, index: int) -> Object:
        service_spec: Object = {}
        if self._is_mixed(index, 10, 1):
            service_spec = {"type": "NodePort"}
        if self._is_mixed(index, 10, 2):
            service_spec = {
                "type": "LoadBalancer",
                "ingress": [{"ip": V4.get_external_ip(index)}],
                "externalTrafficPolicy": "Local" if index % 20 == 2 else "Cluster",
            }
        if self._is_mixed(index, 20, 4):
            service_spec = {"sessionAffinity": "ClientIP"}
        addresses = [family.get_cluster_ip(index) for family in self.get_families(index)]
        return self._add_metadata(
            objects.make_service(self.get_service_name(index), addresses, self.make_ports(index, 80), **service_spec)
        )

    def get_service_name(self, index: int) -> str:
        """The probed Service sorts last, so that no proxy gets to it early."""
        return f"s{index}" if index < self.services else f"z{index}"

    def get_host(self, index: int, member: int) -> tuple[str, int]:
        """An endpoint's zone, and its node's number there."""
        zones = "abacabadabacabaeabaa" if self.variant == "zones" else "abc"
        return zones[member % len(zones)], (index + member) % (NODE_COUNT // len(set(zones)))

    def get_node_name(self, zone: str, number: int) -> str:
        return (
            f"ip-10-0-{number}-{ord(zone)}.region-1.compute.internal" if self.variant == "real" else f"{zone}-{number}"
        )

    def list_peer_nodes(self) -> list[SimulatedNode]:
        """The other nodes. The first is where the probed Service's connections go."""
        hosts = {self.get_host(index, member) for index in range(NODE_COUNT) for member in range(20)}
        return [
            SimulatedNode(
                self.get_node_name(*host), host[0], self.family.get_peer_ip(serial + 1), self.family.get_remote_ip(1)
            )
            for serial, host in enumerate(sorted(hosts, key=lambda host: (host[0] != SHIFTED_ZONE, host)))
        ]

    def is_in_pool(self, host: tuple[str, int]) -> bool:
        return host[1] % 5 == 0

    def list_pool_nodes(self) -> list[str]:
        """A fifth of each zone's nodes."""
        hosts = {self.get_host(index, member) for index in range(NODE_COUNT) for member in range(20)}
        return [self.get_node_name(*host) for host in sorted(hosts) if self.is_in_pool(host)]

    def make_endpoint(self, address: str, host: tuple[str, int], for_zone: str = "") -> Object:
        """As the slice controller writes it, with conditions and a reference to the Pod."""
        conditions = {"ready": True, "serving": True, "terminating": False}
        endpoint = objects.make_endpoint(address, host[0], self.get_node_name(*host), list(for_zone), (), **conditions)
        pod = {"name": f"pod-5d8f7c9b6-{address[-5:].replace(':', '-')}", "uid": "00000000-0000-4000-8000-000000000000"}
        return {**endpoint, "targetRef": {"kind": "Pod", "namespace": "default", **pod}}

    def list_backends(self, index: int, family: Family) -> list[str]:
        first = (
            get_tail_offsets(self.services, self.endpoints)[index] if self.variant == "tail" else index * self.endpoints
        )
        return [
            family.get_remote_ip(FIRST_BACKEND + first + member) for member in range(self.get_endpoint_count(index))
        ]

    def list_resolvers(self) -> list[Object]:
        return [
            self.make_endpoint(self.family.get_remote_ip(FIRST_BACKEND - 3 + i), self.get_host(1, i)) for i in range(3)
        ]

    def list_pods_of_probed_node(self) -> list[str]:
        """Without those of the probed Service."""
        host = SHIFTED_ZONE, 0
        name = self.get_node_name(*host)
        return [endpoint["addresses"][0] for endpoint in self.list_resolvers() if endpoint["nodeName"] == name] + [
            address
            for index in range(self.services)
            for family in self.get_families(index)
            for member, address in enumerate(self.list_backends(index, family))
            if self.get_host(index, member) == host
        ]

    def _make_slice(self, index: int, family: Family, endpoints: list[Object], first: int = 0) -> Object:
        ports = self.make_ports(index, 8080)
        return self._add_metadata(
            objects.make_endpoint_slice(self.get_service_name(index), endpoints, ports, f"-{first}", family.name)
        )

    def make_slices(self, index: int, without_zone: str = "") -> Iterator[Object]:
        for family in self.get_families(index):
            endpoints = [
                self.make_endpoint(address, self.get_host(index, member))
                for member, address in enumerate(self.list_backends(index, family))
            ]
            for first in range(0, len(endpoints), SLICE_SIZE):
                remaining = [
                    endpoint for endpoint in endpoints[first : first + SLICE_SIZE] if endpoint["zone"] != without_zone
                ]
                yield self._make_slice(index, family, remaining, first)

    def make_probed_slice(self, targets: Sequence[str], index: int = 0) -> Object:
        """Topology hints send every connection to `targets`, in the zone and the pool that get shifted.
        So the very next connection shows a change."""
        index = index or self.probed_index
        other_addresses = self.list_backends(self.probed_index, self.family)[: SLICE_SIZE - 2]
        endpoints = [self.make_endpoint(address, (SHIFTED_ZONE, 0), "a") for address in targets]
        endpoints += [self.make_endpoint(address, ("c", 1), "c") for address in other_addresses]
        return self._make_slice(index, self.family, endpoints)

    def make_nodes(self) -> Iterator[Object]:
        yield self._add_metadata(copy.deepcopy(OWN_NODE))
        for member in self.list_peer_nodes():
            yield self._add_metadata(objects.make_node(member.name, member.zone, [member.address]))

    def make_all_objects(self) -> Iterator[Object]:
        yield from self.make_nodes()
        for index in range(self.services):
            yield self.make_service(index)
            yield from self.make_slices(index)
        yield objects.make_service("dns", [self.dns_address], [objects.make_port(80, "UDP")])
        yield objects.make_endpoint_slice("dns", self.list_resolvers(), [objects.make_port(8080, "UDP")])
        yield self.make_service(self.probed_index)
        yield self.make_probed_slice([self.family.get_remote_ip(1)])
