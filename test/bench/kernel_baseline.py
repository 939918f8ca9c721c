"""The kernel's own latency: the minimal ruleset that serves a cluster, changed by pre-encoded batches."""

import collections
import pathlib
import socket
import statistics
import struct
import time
from typing import Iterable, NamedTuple, Optional

from lab.netns import Namespace
from lab.topology import FAMILIES, Family
from lab.traffic import get_address_family

from .cluster import ClusterSpec

NETLINK_NETFILTER, SO_SNDBUFFORCE = 12, 32
BATCH_BEGIN, BATCH_END, ADD_ELEMENTS, DELETE_ELEMENTS = 0x10, 0x11, 0xA0C, 0xA0E
ADD_RULE, DELETE_RULES = 0xA06, 0xA08
CREATE_FLAGS, APPEND_FLAG = 0x401, 0x800
GOTO = -4


def encode_attribute(kind: int, payload: bytes) -> bytes:
    return struct.pack("HH", len(payload) + 4, kind) + payload + bytes(-len(payload) % 4)


def encode_nested(kind: int, *parts: bytes) -> bytes:
    return encode_attribute(kind | 0x8000, b"".join(parts))


def encode_message(kind: int, family: int, payload: bytes = b"", flags: int = CREATE_FLAGS) -> bytes:
    return struct.pack("IHHIIBB", len(payload) + 20, kind, flags, 0, 0, family, 0) + b"\0\x0a" + payload


def encode_goto(chain: str) -> bytes:
    return encode_nested(2, encode_attribute(1, struct.pack("!i", GOTO)), encode_attribute(2, chain.encode() + b"\0"))


def encode_expression(name: str, *numbers: int, data: bytes = b"") -> bytes:
    """`numbers` are the attributes 1, 2 and so on. `data` is the nested attribute that follows them."""
    attributes = [encode_attribute(1 + index, struct.pack("!I", number)) for index, number in enumerate(numbers)]
    if data:
        attributes.append(encode_nested(1 + len(numbers), data))
    return encode_nested(1, encode_attribute(1, name.encode() + b"\0"), encode_nested(2, *attributes))


def encode_zone_rules(family: Family, chain: str, zones: str) -> bytes:
    """Replaces the rules of `chain` with some that select each of the chains `zones` with equal probability."""
    register, verdict_register, random_type, to_network_order, less_than = 1, 0, 1, 1, 2
    names = encode_attribute(1, b"baseline\0") + encode_attribute(2, chain.encode() + b"\0")
    family_number = get_address_family(family.node)
    messages = [encode_message(DELETE_RULES, family_number, names)]
    for index, zone in enumerate(zones):
        condition = [
            encode_expression("numgen", register, len(zones) - index, random_type),
            encode_expression("byteorder", register, register, to_network_order, 4, 4),
            encode_expression("cmp", register, less_than, data=encode_attribute(1, struct.pack("!I", 1))),
        ]
        verdict = encode_expression("immediate", verdict_register, data=encode_goto(zone))
        expressions = encode_nested(4, verdict) if zone == zones[-1] else encode_nested(4, *condition, verdict)
        messages.append(encode_message(ADD_RULE, family_number, names + expressions, CREATE_FLAGS | APPEND_FLAG))
    return b"".join(messages)


def pack_address(address: str) -> bytes:
    return socket.inet_pton(get_address_family(address), address)


class Frontend(NamedTuple):
    family: Family
    service: int
    key: bytes

    def encode_element(self, chain: str = "") -> bytes:
        verdict = encode_nested(2, encode_goto(chain)) if chain else b""
        return encode_nested(1, encode_nested(1, encode_attribute(1, self.key)), verdict)

    def encode_slot(self, number: int, backend: Optional[str] = None) -> bytes:
        value = encode_nested(2, encode_attribute(1, pack_address(backend) + b"\x1f\x90\0\0")) if backend else b""
        return encode_nested(1, encode_nested(1, encode_attribute(1, self.key + struct.pack("I", number))), value)


def encode_elements(kind: int, name: str, items: Iterable[tuple[Frontend, bytes]]) -> bytes:
    by_family = collections.defaultdict(list)
    for frontend, item in items:
        by_family[get_address_family(frontend.family.node)].append(item)
    names = encode_attribute(1, b"baseline\0") + encode_attribute(2, name.encode() + b"\0")
    return b"".join(
        encode_message(kind, family, names + encode_nested(3, *family_items[first : first + 500]))
        for family, family_items in by_family.items()
        for first in range(0, len(family_items), 500)
    )


def encode_add_frontends(frontends: list[Frontend], chain: str) -> bytes:
    return encode_elements(
        ADD_ELEMENTS, "services", ((frontend, frontend.encode_element(chain)) for frontend in frontends)
    )


def encode_delete_frontends(frontends: list[Frontend]) -> bytes:
    return encode_elements(
        DELETE_ELEMENTS, "services", ((frontend, frontend.encode_element()) for frontend in frontends)
    )


class KernelBaseline:
    """Each time is the best of three. NodePorts and balancer addresses use the ClusterIPs' maps."""

    def __init__(self, directory: pathlib.Path, spec: ClusterSpec) -> None:
        self.spec = spec
        self.frontends = [
            Frontend(family, index, pack_address(family.get_cluster_ip(index)) + struct.pack("!B3xH2x", 6, 1 + number))
            for index in range(spec.services)
            for family in spec.get_families(index)
            for number in range(len(spec.make_ports(index, 80)) * spec.count_frontends(index, family))
        ]
        self.namespace = Namespace("baseline", directory)
        self.socket = self.namespace.create_socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_SNDBUFFORCE, 1 << 29)
        self.socket.setblocking(False)

    def close(self) -> None:
        self.socket.close()
        self.namespace.close()

    def _declare_tables(self) -> None:
        self.namespace.run_nft("flush ruleset")
        for family in FAMILIES:
            family_frontends = [frontend for frontend in self.frontends if frontend.family is family]
            slot_count = sum(self.spec.get_endpoint_count(frontend.service) for frontend in family_frontends)
            ip = family.table
            lookup = f"{ip} daddr . meta l4proto . th dport"
            translation = f"dnat {ip} to {lookup} . numgen random mod 2 map @backends"
            self.namespace.run_nft(
                f"""table {ip} baseline {{
                map services {{ typeof {lookup} : verdict; size {len(family_frontends) * 2 + 100}; }}
                map backends {{ typeof {lookup} . numgen random mod 1 : {ip} daddr . th dport;
                                size {slot_count + 1000}; }}
                {"".join(f"chain {zone} {{ {translation}; }}; " for zone in "abc")}
                chain three {{ numgen random mod 3 < 1 goto a; numgen random mod 2 < 1 goto b; goto c; }};
                chain two {{ numgen random mod 2 < 1 goto a; goto c; }};
                chain in {{ type nat hook prerouting priority -100; {lookup} vmap @services; }};
                chain out {{ type nat hook output priority -100; {lookup} vmap @services; }};
            }}"""
            )

    def _measure_commit(self, batch: bytes) -> float:
        batch = encode_message(BATCH_BEGIN, 0) + batch + encode_message(BATCH_END, 0)
        time.sleep(0.05)
        start_time = time.monotonic()
        self.socket.send(batch)
        elapsed = time.monotonic() - start_time
        try:
            raise RuntimeError(f"the kernel refused the baseline's batch: {self.socket.recv(64)!r}")
        except BlockingIOError:
            return elapsed

    def _measure_apply_and_revert(self, apply_batch: bytes, revert_batch: bytes) -> tuple[float, float]:
        times = [(self._measure_commit(apply_batch), self._measure_commit(revert_batch)) for _ in range(3)]
        return min(first for first, _ in times), min(second for _, second in times)

    def _encode_add_slots(self, slots: list[tuple[Frontend, int]]) -> bytes:
        items = (
            (frontend, frontend.encode_slot(number, frontend.family.get_remote_ip(1))) for frontend, number in slots
        )
        return encode_elements(ADD_ELEMENTS, "backends", items)

    def _encode_delete_slots(self, slots: list[tuple[Frontend, int]]) -> bytes:
        return encode_elements(
            DELETE_ELEMENTS, "backends", ((frontend, frontend.encode_slot(number)) for frontend, number in slots)
        )

    def _list_slots(self, frontends: list[Frontend]) -> list[tuple[Frontend, int]]:
        return [
            (frontend, member)
            for frontend in frontends
            for member in range(self.spec.get_endpoint_count(frontend.service))
        ]

    def _measure_chain_switch(
        self, frontends: list[Frontend], slots: list[tuple[Frontend, int]]
    ) -> tuple[float, float]:
        """Takes `slots` out of use, and then back."""
        return self._measure_apply_and_revert(
            self._encode_delete_slots(slots)
            + encode_delete_frontends(frontends)
            + encode_add_frontends(frontends, "two"),
            self._encode_add_slots(slots)
            + encode_delete_frontends(frontends)
            + encode_add_frontends(frontends, "three"),
        )

    def measure_load(self) -> float:
        batch, times = (
            self._encode_add_slots(self._list_slots(self.frontends)) + encode_add_frontends(self.frontends, "three"),
            [],
        )
        for _ in range(3):
            self._declare_tables()
            time.sleep(0.3)
            times.append(self._measure_commit(batch))
        return min(times)

    def _get_typical_frontends(self) -> list[Frontend]:
        index = max(
            range(0, self.spec.services, 10), key=lambda i: -abs(self.spec.get_endpoint_count(i) - self.spec.endpoints)
        )
        return [frontend for frontend in self.frontends if frontend.service == index]

    def measure_change(self) -> float:
        frontends = self._get_typical_frontends()
        return statistics.mean(self._measure_chain_switch(frontends, [(frontend, 0) for frontend in frontends]))

    def measure_service_removal_and_addition(self) -> tuple[float, float]:
        frontends = self._get_typical_frontends()
        slots = self._list_slots(frontends)
        return self._measure_apply_and_revert(
            self._encode_delete_slots(slots) + encode_delete_frontends(frontends),
            self._encode_add_slots(slots) + encode_add_frontends(frontends, "three"),
        )

    def measure_zone_shift(self) -> float:
        """Rewrites the one chain that all frontends of a family share."""
        families = {frontend.family for frontend in self.frontends}
        shift, restore = (
            b"".join(encode_zone_rules(family, "three", zones) for family in families) for zones in ("ac", "abc")
        )
        return statistics.mean(self._measure_apply_and_revert(shift, restore))

    def measure_pool_shift(self) -> float:
        """A slot has to be refilled only where a backend leaves a gap among those of its zone that stay."""
        frontends, gaps = [], []
        for frontend in self.frontends:
            hosts = [
                self.spec.get_host(frontend.service, member)
                for member in range(self.spec.get_endpoint_count(frontend.service))
            ]
            remaining = collections.Counter(host[0] for host in hosts if not self.spec.is_in_pool(host))
            if 0 < remaining.total() < len(hosts):
                frontends.append(frontend)
            for member, host in enumerate(hosts):
                remaining[host[0]] -= 1
                if self.spec.is_in_pool(host) and remaining[host[0]] >= 0:
                    gaps.append((frontend, member))
        refill = self._encode_delete_slots(gaps) + self._encode_add_slots(gaps) + encode_delete_frontends(frontends)
        return min(
            self._measure_apply_and_revert(
                refill + encode_add_frontends(frontends, "two"), refill + encode_add_frontends(frontends, "three")
            )
        )
