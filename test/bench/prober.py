"""Measures the latency of a change as the time until a new connection from a Pod observes it."""

import itertools
import select
import socket
import struct
import time
from typing import Callable, Optional

from lab.topology import Topology
from lab.traffic import get_address_family

# A port for each connection, because a SYN sent too early leaves an untranslated conntrack entry.
SOURCE_PORTS = itertools.cycle(range(1024, 32768))
CONNECT_TIMEOUT = 0.05


class Prober:
    def __init__(self, topology: Topology, address: str, timeout: float) -> None:
        self.topology, self.address, self.timeout = topology, address, timeout

    def _connect_once(self, timeout: float) -> tuple[Optional[str], float]:
        """Returns the backend that answers and the time of the handshake, or None and the time of the SYN."""
        with socket.socket(get_address_family(self.address), socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.bind(("", next(SOURCE_PORTS)))
            client.connect_ex((self.address, 80))
            send_time = time.monotonic()
            try:
                if select.select([], [client], [], timeout)[1]:
                    connect_time = time.monotonic()
                    client.send(b"?\n")
                    if select.select([client], [], [], 1)[0]:
                        return client.recv(256).split()[0].decode(), connect_time
            except OSError:
                time.sleep(min(timeout, 0.001))
            return None, send_time

    def query_backend(self) -> Optional[str]:
        with self.topology.pod.enter():
            return self._connect_once(CONNECT_TIMEOUT)[0]

    def measure_until(self, start_time: float, is_expected: Callable[[str], bool]) -> Optional[float]:
        """Returns the seconds from `start_time` until a backend satisfies `is_expected`, or None on a timeout."""
        with self.topology.pod.enter():
            while (elapsed := time.monotonic() - start_time) < self.timeout:
                # Probing takes CPU from the proxy, so the interval grows to 2% of the elapsed time.
                interval = max(elapsed / 50, 0.0001)
                backend, timestamp = self._connect_once(interval)
                if backend and is_expected(backend):
                    return timestamp - start_time
                if backend:
                    time.sleep(interval)
        return None

    def measure_until_unreachable(self, start_time: float) -> Optional[float]:
        with self.topology.pod.enter():
            while (elapsed := time.monotonic() - start_time) < self.timeout:
                backend, timestamp = self._connect_once(CONNECT_TIMEOUT)
                if not backend:
                    return timestamp - start_time
                time.sleep(max(elapsed / 50, 0.0001))
        return None
