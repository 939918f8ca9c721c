"""Fills the affinity map as many clients would."""

import ipaddress
from typing import Sequence

from .topology import Family, Topology

ENTRIES_PER_COMMIT = 32768


def add_affinity_entries(topology: Topology, family: Family, count: int, backends: Sequence[str]) -> None:
    """Adds `count` entries for port 80 of the first Service, which lead to port 8080 of each of `backends` in turn."""
    first_client = ipaddress.ip_address("100.64.0.0" if family.table == "ip" else "2001:db8:1::")
    frontend = f"{family.get_cluster_ip()} . tcp . 80"
    for start in range(0, count, ENTRIES_PER_COMMIT):
        entries = ",".join(
            f"{first_client + index} . {frontend} timeout 1h : {backends[index % len(backends)]} . 8080"
            for index in range(start, min(start + ENTRIES_PER_COMMIT, count))
        )
        topology.node.run_nft(f"add element {family.table} zoneproxy ties {{ {entries} }}")
