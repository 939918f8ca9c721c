"""TCP connections whose two sockets both belong to the test, so that it sees what happens to each end."""

import contextlib
import select
import socket
import struct
import threading
from typing import Any, NamedTuple, Optional

from .netns import Namespace
from .traffic import get_address_family

TCP_CLOSE = 7
CHUNK = bytes(1 << 16)


class Connection(NamedTuple):
    client: socket.socket
    server: socket.socket


def is_reset(end: socket.socket) -> bool:
    """Sends nothing. The end must not have been closed in both directions."""
    return end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == TCP_CLOSE


def get_backoff_count(sender: socket.socket) -> int:
    """Returns tcpi_backoff, the number of times that the retransmission timeout has doubled."""
    return sender.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 5)[4]


def check_exchange(connection: Connection) -> None:
    for sender, receiver in connection, reversed(connection):
        sender.sendall(b"?")
        assert receiver.recv(1) == b"?"


def fill_window(sender: socket.socket) -> None:
    """Sends until the peer's receive window and the send buffer are full."""
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(CHUNK))
    while select.select([], [sender], [], 0.02)[1]:
        sender.send(CHUNK)


def _send_until_error(sender: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while True:
            sender.sendall(CHUNK)


def _receive_until_error(receiver: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while receiver.recv(len(CHUNK)):
            pass


class Connections:
    """Listens on `port` of every address of the `servers` namespaces. Closes all sockets after the `with` block."""

    def __init__(self, port: int, *servers: Namespace) -> None:
        self.listeners = []
        self.sockets: list[socket.socket] = []
        self.threads: list[threading.Thread] = []
        for namespace in servers:
            with namespace.enter():
                self.listeners.append(socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True))

    def open(self, namespace: Namespace, address: str, port: int, source: Optional[Any] = None) -> Connection:
        """`source` is the client's address and port."""
        client = namespace.create_socket(get_address_family(address), socket.SOCK_STREAM)
        self._register_socket(client)
        if source:
            client.bind(source)
        client.connect((address, port))
        (listener,) = select.select(self.listeners, [], [], 10)[0]
        server = listener.accept()[0]
        self._register_socket(server)
        return Connection(client, server)

    def _register_socket(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        end.settimeout(10)
        self.sockets.append(end)

    def start_stream(self, sender: socket.socket, receiver: socket.socket) -> None:
        for function, end in (_send_until_error, sender), (_receive_until_error, receiver):
            self.threads.append(threading.Thread(target=function, args=[end]))
            self.threads[-1].start()

    def has_unaccepted_connection(self) -> bool:
        return bool(select.select(self.listeners, [], [], 0)[0])

    def __enter__(self) -> "Connections":
        return self

    def __exit__(self, *_: Any) -> None:
        for end in self.sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        for thread in self.threads:
            thread.join()
        for end in *self.sockets, *self.listeners:
            end.close()
