"""HTTP load on the applications of the pool tests: new and pooled connections, to the Service and to the ingress."""

import collections
import contextlib
import http.client
import itertools
import select
import threading
import time
from typing import Collection, Iterator, NamedTuple, Sequence

from lab import wait_until
from lab.netns import Namespace

from . import TIMEOUT, network
from .api import get_object
from .applications import Application
from .node import CONTROL_PLANE, PACKAGE_NODE, Node
from .traffic import PATH_RATE, REQUEST_TIMEOUT, open_client_namespace

INGRESS_DESTINATION = (CONTROL_PLANE.addresses.ipv4, 8000)
POOL_SIZE = 12
# The seconds between two requests on one pooled connection. It exceeds a drain's default drainIdleSeconds.
POOL_IDLE_SECONDS = 2
# A backend that gets a third of the requests has none among this many with a probability of 1e-7.
SAMPLE_SIZE = 40


class Result(NamedTuple):
    start_time: float
    pod: str = ""
    node: str = ""
    error: str = ""


class Client:
    """Sends requests in sequence, each on a new connection or, with `is_pooled`, on the next one of its pool.

    Like Go's net/http, it replaces a connection that was closed while idle, and repeats a GET if a reused
    connection ends before any response. Any other error, and any status but 200, is a failure.
    """

    def __init__(self, application: str, source: Namespace, destination: tuple[str, int], is_pooled: bool) -> None:
        self.application, self.source, self.destination, self.is_pooled = application, source, destination, is_pooled
        self.uses_ingress = destination == INGRESS_DESTINATION
        self.results: list[Result] = []
        self.retry_count = 0

    def __str__(self) -> str:
        kind, target = "pooled" if self.is_pooled else "new", "ingress" if self.uses_ingress else "Service"
        return f"{kind} connections from {self.source.name} to the {target} of {self.application}"

    def _fetch_result(self, connection: http.client.HTTPConnection, start_time: float) -> Result:
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        is_reused = connection.sock is not None
        try:
            connection.request("GET", "/", headers={"Host": self.application})
            response = connection.getresponse()
        except ConnectionError:
            if not is_reused:
                raise
            self.retry_count += 1
            connection.close()
            return self._fetch_result(connection, start_time)
        body = response.read().decode()
        if response.status != 200:
            return Result(start_time, error=f"status {response.status}")
        return Result(start_time, *body.split())

    def send_request(self, connection: http.client.HTTPConnection) -> Result:
        """The calling thread must be in the namespace `source`."""
        start_time = time.monotonic()
        try:
            result = self._fetch_result(connection, start_time)
        except (OSError, http.client.HTTPException) as error:
            result = Result(start_time, error=type(error).__name__)
        if result.error or not self.is_pooled:
            connection.close()
        return result

    def create_connection(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection(*self.destination, timeout=REQUEST_TIMEOUT)

    def sample_outcomes(self) -> set[str]:
        """Returns the nodes that answer SAMPLE_SIZE further connections, and the errors."""
        with self.source.enter(), contextlib.closing(self.create_connection()) as connection:
            results = [self.send_request(connection) for _ in range(SAMPLE_SIZE)]
        return {result.error or result.node for result in results}

    def send_requests(self, stop_event: threading.Event, idle_seconds: float) -> None:
        interval = idle_seconds / POOL_SIZE if self.is_pooled else 1 / PATH_RATE
        connections = [self.create_connection() for _ in range(POOL_SIZE)]
        with self.source.enter():
            for connection in itertools.cycle(connections):
                self.results.append(self.send_request(connection))
                if stop_event.wait(interval):
                    break
        for connection in connections:
            connection.close()

    def count_pooled_connections(self, nodes: Collection[Node]) -> int:
        """Counts the connections whose latest response came from one of `nodes`."""
        return sum(result.node in [node.name for node in nodes] for result in self.results[-POOL_SIZE:])

    def get_failures(self) -> list[Result]:
        return [result for result in self.results if result.error]


@contextlib.contextmanager
def open_clients(applications: Sequence[Application]) -> Iterator[list[Client]]:
    """Yields six clients for each application: both kinds from a green Pod, from a blue Pod and from outside."""
    addresses = {item["metadata"]["name"]: item["spec"]["clusterIP"] for item in get_object("services")["items"]}
    with contextlib.ExitStack() as stack:
        outside = stack.enter_context(contextlib.closing(network.open_namespace("switch")))
        outside.name = "outside"
        pods = []
        for node in CONTROL_PLANE, PACKAGE_NODE:
            pods.append(stack.enter_context(contextlib.closing(open_client_namespace(node))))
            pods[-1].name = node.name
        clients = []
        for application, is_pooled in itertools.product(applications, (False, True)):
            clients += [Client(application.name, pod, (addresses[application.name], 80), is_pooled) for pod in pods]
            clients.append(Client(application.name, outside, INGRESS_DESTINATION, is_pooled))
        yield clients


def wait_for_backend_nodes(clients: Sequence[Client], nodes: Collection[Node]) -> None:
    """Waits until the new connections of `clients` reach exactly `nodes`, without errors."""
    expected = {node.name for node in nodes}

    def check_client(client: Client) -> bool:
        actual = client.sample_outcomes()
        assert actual == expected, f"{client} reached {sorted(actual)}, expected {sorted(expected)}"
        return True

    for client in clients:
        if not client.is_pooled:
            wait_until(lambda: check_client(client), TIMEOUT / 3, interval=0.5)


def wait_for_pooled_connections(clients: Sequence[Client], nodes: Collection[Node], min_count: int) -> None:
    """Waits until each pool of connections to a Service has `min_count` or more to `nodes`."""

    def check_pools() -> bool:
        pools = [client for client in clients if client.is_pooled and not client.uses_ingress]
        counts = {str(client): client.count_pooled_connections(nodes) for client in pools}
        assert min(counts.values()) >= min_count, f"expected {min_count} or more of {POOL_SIZE}: {counts}"
        return True

    wait_until(check_pools, TIMEOUT / 3, interval=0.2)


@contextlib.contextmanager
def generate_http_load(clients: Sequence[Client], idle_seconds: float = POOL_IDLE_SECONDS) -> Iterator[None]:
    """The block starts once every pool is full."""
    stop_event = threading.Event()
    threads = [threading.Thread(target=client.send_requests, args=[stop_event, idle_seconds]) for client in clients]
    start_time = time.monotonic()
    for thread in threads:
        thread.start()
    try:
        wait_until(lambda: all(len(client.results) >= POOL_SIZE for client in clients), TIMEOUT)
        yield
        assert all(thread.is_alive() for thread in threads), "a client has stopped early"
    finally:
        stop_event.set()
        for thread in threads:
            thread.join()
        request_count = sum(len(client.results) for client in clients)
        errors = collections.Counter(result.error for client in clients for result in client.get_failures())
        retry_count = sum(client.retry_count for client in clients)
        print(
            f"{request_count} requests of {len(clients)} clients in {time.monotonic() - start_time:.0f} s: "
            f"{retry_count} retried, {errors.total()} failed {dict(errors) or ''}"
        )


@contextlib.contextmanager
def assert_no_failed_http_requests(
    clients: Sequence[Client], idle_seconds: float = POOL_IDLE_SECONDS
) -> Iterator[None]:
    with generate_http_load(clients, idle_seconds):
        yield
    failures = [
        f"{client}: {result.error} after {result.start_time - client.results[0].start_time:.1f} s"
        for client in clients
        for result in client.get_failures()
    ]
    assert not failures, "\n".join([f"{len(failures)} requests failed:", *failures[:30]])
