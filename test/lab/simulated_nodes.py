"""Other nodes, simulated by the remote namespace, with injectable outages, packet loss and delay."""

import fcntl
import itertools
import os
import struct
import sys
from typing import Iterable, NamedTuple

from . import ROOT, objects, wait_until
from .agent import Agent
from .objects import Object
from .topology import V4, Family, Topology
from .traffic import Flow, Load

TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
FAULT_RULES = """table inet faults {
    set unreachable4 { type ipv4_addr; }; set unreachable6 { type ipv6_addr; }
    set blocked4 { type ipv4_addr; }; set blocked6 { type ipv6_addr; }
    chain loss { }
    chain ingress { type filter hook prerouting priority raw;
        ip daddr @unreachable4 drop; ip6 daddr @unreachable6 drop;
        ip daddr @blocked4 drop; ip6 daddr @blocked6 drop; jump loss; }
    chain egress { type filter hook output priority raw; ip saddr @unreachable4 drop; ip6 saddr @unreachable6 drop; }
}"""


def wait_for_alive_peers(agent: Agent, count: int) -> Agent:
    wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="alive") == count, 30)
    return agent


def count_health_transitions(agent: Agent) -> float:
    return agent.get_metric("zoneproxy_verdicts_total")


class SimulatedNode(NamedTuple):
    name: str
    zone: str
    address: str
    pod: str


class SimulatedNodes:
    """`sizes` is the number of nodes in each zone. Each runs one Pod of the Service `web`."""

    def __init__(self, topology: Topology, family: Family = V4, **sizes: int) -> None:
        self.topology, self.family = topology, family
        serials = itertools.count(1)
        self.members = [
            SimulatedNode(f"{zone}-{index}", zone, family.get_peer_ip(serial), family.get_remote_ip(serial))
            for zone, size in sizes.items()
            for index, serial in zip(range(size), serials)
        ]
        topology.remote.run_nft(FAULT_RULES)

    def get_zone_members(self, name: str) -> list[SimulatedNode]:
        return [member for member in self.members if member.zone == name]

    def get_pod_ips(self, without: Iterable[SimulatedNode] = ()) -> set[str]:
        return {member.pod for member in set(self.members) - set(without)}

    def make_nodes(self) -> list[Object]:
        return [objects.make_node(member.name, member.zone, [member.address]) for member in self.members]

    def make_objects(self, protocol: str = "TCP") -> list[Object]:
        endpoints = [objects.make_endpoint(member.pod, member.zone, member.name) for member in self.members]
        return [
            *self.make_nodes(),
            objects.make_service("web", [self.family.get_cluster_ip()], [objects.make_port(80, protocol)]),
            *(
                objects.make_endpoint_slice(
                    "web", endpoints[first : first + 500], [objects.make_port(8080, protocol)], f"-{first}"
                )
                for first in range(0, len(endpoints), 500)
            ),
        ]

    def make_load(self) -> Load:
        return Load(self.topology.pod, self.family.get_cluster_ip(), 80, rate=100, timeout=5)

    def open_flows(self) -> dict[SimulatedNode, Flow]:
        """Returns one established connection from the Pod through the Service to each member."""
        members = {member.pod: member for member in self.members}
        flows: dict[SimulatedNode, Flow] = {}
        for _ in range(100 * len(members)):
            flow = Flow(self.topology.pod, self.family.get_cluster_ip(), 80)
            if flows.setdefault(members[flow.query_backend(3)], flow) is not flow:
                flow.socket.close()
            if len(flows) == len(members):
                return flows
        raise AssertionError(f"connections reached {len(flows)} of {len(members)} members")

    def _replace_set(self, name: str, addresses: list[str]) -> None:
        script = ""
        for suffix, is_ipv6 in ("4", False), ("6", True):
            elements = ", ".join(sorted({address for address in addresses if (":" in address) == is_ipv6}))
            script += f"flush set inet faults {name}{suffix}\n"
            if elements:
                script += f"add element inet faults {name}{suffix} {{ {elements} }}\n"
        self.topology.remote.run_nft(script)

    def set_unreachable(self, members: Iterable[SimulatedNode]) -> None:
        """Drops all packets to and from `members` and their Pods. All other members become reachable."""
        self._replace_set("unreachable", [address for member in members for address in (member.address, member.pod)])

    def set_blocked(self, addresses: Iterable[str]) -> None:
        """Drops packets to exactly `addresses`, as a firewall or a NetworkPolicy would."""
        self._replace_set("blocked", list(addresses))

    def set_packet_loss(self, percent: int, members: Iterable[SimulatedNode]) -> None:
        addresses = ", ".join(address for member in members for address in (member.address, member.pod))
        match = f"{self.family.table} daddr {{ {addresses} }} numgen random mod 100 < {percent}"
        script = "flush chain inet faults loss\n"
        if addresses:
            script += f"add rule inet faults loss {match} drop"
        self.topology.remote.run_nft(script)

    def add_delay(self, seconds: float, members: Iterable[SimulatedNode]) -> None:
        """Delays packets to `members` and their Pods by `seconds`. It can be called once."""
        tun_fds = []
        for namespace in self.topology.node, self.topology.remote:
            with namespace.enter():
                tun_fds.append(os.open("/dev/net/tun", os.O_RDWR))
                fcntl.ioctl(tun_fds[-1], TUNSETIFF, struct.pack("16sH22x", b"slow0", TUN_WITHOUT_HEADER))
            namespace.run_ip("link set slow0 up")
        relay = self.topology.node.spawn(
            sys.executable, ROOT / "test/lab/delay.py", *tun_fds, str(seconds), pass_fds=tun_fds
        )
        wait_until(lambda: "ready" in relay.read_output(), 30)  # an earlier route would drop packets
        self.topology.node.run_ip(
            *(
                f"route add {address} dev slow0 src {self.family.node}"
                for member in members
                for address in (member.address, member.pod)
            )
        )
        for tun_fd in tun_fds:
            os.close(tun_fd)
