"""Fills a node's conntrack table."""

import ipaddress
import pathlib
import socket

from lab.netns import Namespace
from lab.topology import V4, Family, Topology
from lab.traffic import get_address_family

IP_PKTINFO = 8


def count_conntrack_entries(node: Namespace) -> int:
    with node.enter():
        return int(pathlib.Path("/proc/sys/net/netfilter/nf_conntrack_count").read_text())


def make_flows(topology: Topology, count: int, address: str, family: Family = V4) -> None:
    """One datagram from each of `count` Pods. Nothing answers, and the entries last ten minutes."""
    topology.node.set_sysctls({"netfilter/nf_conntrack_udp_timeout": 600})
    topology.remote.run_nft("table inet quiet { chain c { type filter hook input priority 0; udp dport 8080 drop; }; }")
    first = int(ipaddress.ip_address(family.get_remote_ip(3000000)))
    with topology.remote.create_socket(get_address_family(address), socket.SOCK_DGRAM) as sender:
        for source in range(first, first + count):
            if family is V4:
                option = (socket.IPPROTO_IP, IP_PKTINFO, bytes(4) + source.to_bytes(4, "big") + bytes(4))
            else:
                option = (socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, source.to_bytes(16, "big") + bytes(4))
            sender.sendmsg([b"x"], [option], 0, (address, 80))
    assert count_conntrack_entries(topology.node) > count * 0.95, "the machine's nf_conntrack_max is too low for this"
