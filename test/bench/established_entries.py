"""Creates the conntrack entries of established Service connections through ctnetlink, without any packet."""

import socket
import struct

from lab.netns import Namespace
from lab.topology import V4

# From linux/netlink.h and linux/netfilter/{nfnetlink_conntrack,nf_conntrack_common,nf_conntrack_tcp}.h.
NETLINK_NETFILTER, IPCTNL_MSG_CT_NEW, NLM_F_REQUEST, NLM_F_CREATE, NLA_F_NESTED = 12, 0x100, 0x1, 0x400, 0x8000
CTA_TUPLE_ORIG, CTA_TUPLE_REPLY, CTA_STATUS, CTA_PROTOINFO, CTA_TIMEOUT, CTA_NAT_DST = 1, 2, 3, 4, 7, 13
CTA_TUPLE_IP, CTA_TUPLE_PROTO, CTA_IP_V4_SRC, CTA_IP_V4_DST = 1, 2, 1, 2
CTA_PROTO_NUM, CTA_PROTO_SRC_PORT, CTA_PROTO_DST_PORT = 1, 2, 3
CTA_NAT_V4_MINIP, CTA_NAT_PROTO, CTA_PROTONAT_PORT_MIN = 1, 3, 1
CTA_PROTOINFO_TCP, CTA_PROTOINFO_TCP_STATE, TCP_CONNTRACK_ESTABLISHED = 1, 1, 3
IPS_SEEN_REPLY, IPS_ASSURED, IPS_CONFIRMED = 0x2, 0x4, 0x8

BATCH_SIZE = 500
CLIENT_COUNT = 100
TIMEOUT = 86400
AddressAndPort = tuple[str, int]


def encode_attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def encode_nested(kind: int, *attributes: bytes) -> bytes:
    return encode_attribute(kind | NLA_F_NESTED, b"".join(attributes))


def encode_tuple(kind: int, source: AddressAndPort, destination: AddressAndPort) -> bytes:
    return encode_nested(
        kind,
        encode_nested(
            CTA_TUPLE_IP,
            encode_attribute(CTA_IP_V4_SRC, socket.inet_aton(source[0])),
            encode_attribute(CTA_IP_V4_DST, socket.inet_aton(destination[0])),
        ),
        encode_nested(
            CTA_TUPLE_PROTO,
            encode_attribute(CTA_PROTO_NUM, bytes([socket.IPPROTO_TCP])),
            encode_attribute(CTA_PROTO_SRC_PORT, source[1].to_bytes(2, "big")),
            encode_attribute(CTA_PROTO_DST_PORT, destination[1].to_bytes(2, "big")),
        ),
    )


def encode_shared_attributes(backend: AddressAndPort) -> bytes:
    """Returns the attributes that all entries of `backend` have in common."""
    state = encode_attribute(CTA_PROTOINFO_TCP_STATE, bytes([TCP_CONNTRACK_ESTABLISHED]))
    return (
        encode_attribute(CTA_STATUS, (IPS_SEEN_REPLY | IPS_ASSURED | IPS_CONFIRMED).to_bytes(4, "big"))
        + encode_attribute(CTA_TIMEOUT, TIMEOUT.to_bytes(4, "big"))
        + encode_nested(CTA_PROTOINFO, encode_nested(CTA_PROTOINFO_TCP, state))
        + encode_nested(
            CTA_NAT_DST,
            encode_attribute(CTA_NAT_V4_MINIP, socket.inet_aton(backend[0])),
            encode_nested(CTA_NAT_PROTO, encode_attribute(CTA_PROTONAT_PORT_MIN, backend[1].to_bytes(2, "big"))),
        )
    )


def encode_request(client: AddressAndPort, frontend: AddressAndPort, shared_attributes: bytes) -> bytes:
    tuples = encode_tuple(CTA_TUPLE_ORIG, client, frontend) + encode_tuple(CTA_TUPLE_REPLY, frontend, client)
    body = struct.pack("B3x", socket.AF_INET) + tuples + shared_attributes
    return struct.pack("IHH8x", 16 + len(body), IPCTNL_MSG_CT_NEW, NLM_F_REQUEST | NLM_F_CREATE) + body


def create_entries(node: Namespace, count: int, frontend: AddressAndPort, backends: list[AddressAndPort]) -> None:
    """Spreads `count` entries from local Pods evenly over `backends`."""
    clients = [V4.get_local_ip(index) for index in range(1, CLIENT_COUNT + 1)]
    shared_attributes = [encode_shared_attributes(backend) for backend in backends]
    with node.create_socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_NETFILTER) as netlink:
        for first_index in range(0, count, BATCH_SIZE):
            requests = (
                encode_request(
                    (clients[index % CLIENT_COUNT], 1024 + index // CLIENT_COUNT),
                    frontend,
                    shared_attributes[index % len(backends)],
                )
                for index in range(first_index, min(first_index + BATCH_SIZE, count))
            )
            netlink.send(b"".join(requests))
