"""Raw SCTP packets, because not every kernel that tracks SCTP has sockets for it."""

import struct

CRC32C_POLYNOMIAL = 0x82F63B78
CHUNK_INIT, CHUNK_INIT_ACK = 1, 2


def _make_packet(source_port: int, destination_port: int, verification_tag: int, chunk_type: int) -> bytes:
    """The source port doubles as the sender's initiate tag."""
    packet = struct.pack("!HHII", source_port, destination_port, verification_tag, 0)
    packet += struct.pack("!BBHIIHHI", chunk_type, 0, 20, source_port, 65535, 1, 1, 1)
    crc = 0xFFFFFFFF
    for byte in packet:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (CRC32C_POLYNOMIAL if crc & 1 else 0)
    return packet[:8] + struct.pack("<I", crc ^ 0xFFFFFFFF) + packet[12:]


def make_sctp_init(source_port: int, destination_port: int) -> bytes:
    return _make_packet(source_port, destination_port, 0, CHUNK_INIT)


def make_sctp_init_ack(source_port: int, destination_port: int) -> bytes:
    return _make_packet(source_port, destination_port, destination_port, CHUNK_INIT_ACK)
