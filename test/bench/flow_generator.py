"""Opens TCP flows at a fixed rate. Usage: flow_generator.py SOURCE DESTINATION PORT RATE

It sends only each SYN, from a raw socket. The backend's kernel answers it, and this namespace's kernel resets that
answer. So each flow is translated, answered and closed, at a fraction of the CPU time of connect() and accept().
"""

import itertools
import socket
import struct
import sys
import time

BATCH_SIZE = 40
SYN_FLAG = 2


def compute_checksum(data: bytes) -> int:
    return 0xFFFF - (int.from_bytes(data, "big") % 0xFFFF or 0xFFFF)


def make_syn(source: str, source_port: int, destination: str, port: int) -> bytes:
    addresses = socket.inet_aton(source) + socket.inet_aton(destination)
    segment = struct.pack("!HHIIBBH", source_port, port, 1, 0, 5 << 4, SYN_FLAG, 65535)
    checksum = compute_checksum(addresses + struct.pack("!HH", socket.IPPROTO_TCP, 20) + segment)
    # The kernel fills in the IP header's length, identification and checksum.
    ip_header = struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_TCP) + addresses
    return ip_header + segment + struct.pack("!H2x", checksum)


def main() -> None:
    source, destination, port, rate = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    packets = itertools.cycle([make_syn(source, source_port, destination, port) for source_port in range(1024, 65536)])
    sender = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    sender.connect((destination, 0))
    print("ready", flush=True)
    next_batch_time = time.monotonic()
    while True:
        for packet in itertools.islice(packets, BATCH_SIZE):
            sender.send(packet)
        next_batch_time += BATCH_SIZE / rate
        time.sleep(max(0, next_batch_time - time.monotonic()))


if __name__ == "__main__":
    main()
