"""A pool of keep-alive connections from the client Pod to the Service."""

import select

from lab.netns import Namespace
from lab.traffic import Flow

from .zones import SERVICE


class ConnectionPool:
    def __init__(self, namespace: Namespace, size: int) -> None:
        self.namespace = namespace
        self.flows = [Flow(namespace, SERVICE, 80) for _ in range(size)]

    def __enter__(self) -> "ConnectionPool":
        return self

    def __exit__(self, *_: object) -> None:
        for flow in self.flows:
            flow.socket.close()

    def send_requests(self) -> tuple[list[str], int]:
        """Sends one request on each connection, without retries.

        Returns the backend or the failure of each request, and the number of reconnects.
        """
        outcomes, reconnect_count = [], 0
        for index, flow in enumerate(self.flows):
            # Like any connection pool, it replaces an idle connection that the peer has closed or reset.
            if flow.connected and select.select([flow.socket], [], [], 0)[0]:
                flow.socket.close()
                self.flows[index] = Flow(self.namespace, SERVICE, 80)
                reconnect_count += 1
            outcomes.append(self.flows[index].query_backend(5))
        return outcomes, reconnect_count
