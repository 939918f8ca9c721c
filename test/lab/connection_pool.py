"""Keep-alive clients of the lab's backend, which reconnect after a reset."""

import collections
import select
import threading
from typing import Any

from .netns import Namespace
from .traffic import RESET, Flow


class ConnectionPool:
    """One thread sends a request on each connection in turn, and pauses for `pause` seconds after each round.

    Like an HTTP client, it replaces a connection that was closed while idle without counting a failure.
    """

    def __init__(self, namespace: Namespace, address: str, port: int, size: int, pause: float) -> None:
        self.target = namespace, address, port
        self.pause = pause
        self.flows = [Flow(*self.target) for _ in range(size)]
        self.backends = [flow.query_backend(10) for flow in self.flows]
        self.failure_counts = [0] * size
        self.reconnect_count = 0
        self.is_stopping = threading.Event()
        self.thread = threading.Thread(target=self._send_requests)
        self.thread.start()

    def count_backends(self) -> "collections.Counter[str]":
        return collections.Counter(self.backends)

    def _reconnect(self, index: int) -> None:
        self.flows[index].socket.close()
        self.flows[index] = Flow(*self.target)
        self.reconnect_count += 1

    def _send_request(self, index: int) -> None:
        if select.select([self.flows[index].socket], [], [], 0)[0]:
            self._reconnect(index)
        backend = self.flows[index].query_backend(10)
        if backend == RESET:
            self.failure_counts[index] += 1
            self._reconnect(index)
            backend = self.flows[index].query_backend(10)
        self.backends[index] = backend

    def _send_requests(self) -> None:
        while not self.is_stopping.wait(self.pause):
            for index in range(len(self.flows)):
                self._send_request(index)

    def __enter__(self) -> "ConnectionPool":
        return self

    def __exit__(self, *_: Any) -> None:
        self.is_stopping.set()
        self.thread.join()
        for flow in self.flows:
            flow.socket.close()
