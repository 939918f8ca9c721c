"""Clients for the backends of backend.py."""

import collections
import errno
import http.client
import ipaddress
import multiprocessing
import select
import socket
import struct
import sys
import time
from typing import Any, NamedTuple, Optional, Union

from . import RESPONSE_TIMEOUT, ROOT, WAIT_TIMEOUT, wait_until
from .netns import Namespace, Process

REFUSED = "refused"
DROPPED = "dropped"
RESET = "reset"

# In seconds. The kernel alone completes a handshake, and a SYN is retransmitted only after 1 s, so a lost SYN fails.
CONNECT_TIMEOUT = 0.5
# In seconds. A reply also needs the backend process to be scheduled.
REPLY_TIMEOUT = 5


class Reply(NamedTuple):
    backend: str
    port: int
    client: str


Outcome = Union[Reply, str]


def start_backend(namespace: Namespace, *ports: int) -> Process:
    server = namespace.spawn(sys.executable, "-SI", ROOT / "test/lab/backend.py", *ports)
    wait_until(lambda: "ready" in server.read_output(), interval=0.005)
    return server


def get_address_family(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def _classify_error(error: OSError) -> str:
    if isinstance(error, ConnectionRefusedError):
        return REFUSED
    if isinstance(error, (ConnectionResetError, BrokenPipeError)):
        return RESET
    # send() fails with EPERM if a rule drops a locally generated datagram.
    if isinstance(error, TimeoutError) or error.errno == errno.EPERM:
        return DROPPED
    return errno.errorcode.get(error.errno or 0, str(error))


def _parse_reply(data: bytes) -> Outcome:
    if not data:
        return RESET
    backend, port, client = data.decode().split()[-3:]
    return Reply(backend, int(port), client)


class Flow:
    """One connection, or one UDP socket, that sends any number of requests."""

    def __init__(
        self, namespace: Namespace, address: str, port: int, protocol: str = "TCP", source: Optional[str] = None
    ) -> None:
        kind = socket.SOCK_STREAM if protocol == "TCP" else socket.SOCK_DGRAM
        self.socket = namespace.create_socket(get_address_family(address), kind)
        # Closing with a reset leaves no TIME_WAIT behind that would exhaust the ephemeral ports.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if source:
            self.socket.bind((source, 0))
        self.destination = (address, port)
        self.connected = False

    def send_request(self, timeout: Optional[float] = None, request: bytes = b"?\n") -> Outcome:
        """`timeout` replaces both CONNECT_TIMEOUT and REPLY_TIMEOUT."""
        try:
            if not self.connected:
                self.socket.settimeout(timeout or CONNECT_TIMEOUT)
                self.socket.connect(self.destination)
                self.connected = True
            self.socket.settimeout(timeout or REPLY_TIMEOUT)
            self.socket.send(request)
            return _parse_reply(self.socket.recv(512))
        except OSError as error:
            outcome = _classify_error(error)
        if outcome == DROPPED and self.socket.type == socket.SOCK_DGRAM:
            pending = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            return REFUSED if pending == errno.ECONNREFUSED else outcome
        return outcome

    def query_backend(self, timeout: Optional[float] = None) -> str:
        return get_backend(self.send_request(timeout))

    def __enter__(self) -> "Flow":
        return self

    def __exit__(self, *_: Any) -> None:
        self.socket.close()


def get_backend(outcome: Outcome) -> str:
    return outcome.backend if isinstance(outcome, Reply) else outcome


def send_request(
    namespace: Namespace,
    address: str,
    port: int,
    protocol: str = "TCP",
    source: Optional[str] = None,
    timeout: Optional[float] = None,
) -> Outcome:
    with Flow(namespace, address, port, protocol, source) as flow:
        return flow.send_request(timeout)


def sample_connections(
    namespace: Namespace, address: str, port: int, protocol: str = "TCP", count: int = 60, source: Optional[str] = None
) -> list[Outcome]:
    """Makes `count` connections, but stops at the first that fails."""
    outcomes: list[Outcome] = []
    while len(outcomes) < count and (not outcomes or isinstance(outcomes[-1], Reply)):
        outcomes.append(send_request(namespace, address, port, protocol, source))
    return outcomes


def probe_backends(*arguments: Any, **options: Any) -> set[str]:
    """Returns the backend addresses and failures that sample_connections() observes with these arguments."""
    return {get_backend(outcome) for outcome in sample_connections(*arguments, **options)}


def wait_for_backends(expected: Any, *arguments: Any, timeout: float = WAIT_TIMEOUT, **options: Any) -> None:
    """Waits until new connections reach exactly the `expected` backends, or fail with the `expected` outcome."""
    expected = {expected} if isinstance(expected, str) else set(expected)
    options.setdefault("count", 25 * len(expected) + 15)

    def check_backends() -> bool:
        actual = probe_backends(*arguments, **options)
        assert actual == expected, f"reached {sorted(actual)}, expected {sorted(expected)}"
        return True

    wait_until(check_backends, timeout)


class HttpResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    text: str


def fetch_url(
    namespace: Namespace, address: str, port: int, path: str, timeout: float = RESPONSE_TIMEOUT
) -> HttpResponse:
    """An HTTP GET. The status is 0 if nothing listens."""
    connection = http.client.HTTPConnection(address, port, timeout=timeout)
    try:
        with namespace.enter():
            connection.connect()
        connection.request("GET", path)
        response = connection.getresponse()
        return HttpResponse(response.status, dict(response.getheaders()), response.read().decode())
    except ConnectionError:
        return HttpResponse(0, {}, "")
    finally:
        connection.close()


class Request(NamedTuple):
    started: float
    duration: float
    outcome: str
    is_stalled: bool


def _is_stalled(client: socket.socket, duration: float) -> bool:
    """A long `duration` without a retransmission or a long round trip means that a process was waiting for a CPU."""
    if duration < 0.99:
        return False
    # tcpi_rtt and tcpi_total_retrans of struct tcp_info
    rtt_microseconds, retransmission_count = struct.unpack(
        "68xI28xI", client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
    )
    return bool(retransmission_count > 0 or rtt_microseconds > 500_000)


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


class Load:
    """Opens TCP connections from a child process during the `with` block, and records each result.

    With `rate`, that many connections start each second, however many are pending. Without it, they are sequential.
    The results are available after the block, which waits up to `timeout` seconds for pending connections.
    """

    def __init__(
        self,
        namespace: Namespace,
        address: str,
        port: int,
        rate: Optional[float] = None,
        timeout: float = 3,
        max_duration: float = 900,
    ) -> None:
        self.namespace, self.destination = namespace, (address, port)
        self.rate, self.timeout, self.max_duration = rate, timeout, max_duration
        self._requests: Optional[list[Request]] = None
        context = multiprocessing.get_context("fork")
        self._started_count = context.Value("q", 0, lock=False)
        self.pipe, self.child_pipe = context.Pipe()
        self.process = context.Process(target=self._generate_load, daemon=True)

    @property
    def requests(self) -> list[Request]:
        if self._requests is None:
            raise RuntimeError("a Load has no results before the end of its `with` block")
        return self._requests

    def wait_for_requests(self, count: int, include_earlier: bool = False) -> None:
        """Waits until `count` connections have started since this call, or since the start with `include_earlier`."""
        expected_count = count if include_earlier else int(self._started_count.value) + count
        wait_until(lambda: int(self._started_count.value) >= expected_count, timeout=60)

    def __enter__(self) -> "Load":
        self.process.start()
        self.pipe.recv()
        return self

    def __exit__(self, *_: Any) -> None:
        self.pipe.send("stop")
        self._requests = sorted(Request(*request) for request in self.pipe.recv())
        self.process.join()

    def count_outcomes(self, since: float = 0, until: float = float("inf")) -> "collections.Counter[str]":
        return collections.Counter(request.outcome for request in self.requests if since <= request.started < until)

    def get_failures(self) -> list[Request]:
        return [request for request in self.requests if not _is_address(request.outcome)]

    def get_stalls(self) -> list[Request]:
        """Returns the connections that the network delayed for as long as a SYN retransmission takes."""
        return [request for request in self.requests if request.is_stalled]

    def _open_connection(self) -> socket.socket:
        client = socket.socket(get_address_family(self.destination[0]), socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.connect_ex(self.destination)
        return client

    def _handle_event(self, client: socket.socket, events: int, poller: select.epoll) -> Optional[str]:
        try:
            if events != select.EPOLLOUT:
                return get_backend(_parse_reply(client.recv(512)))
            client.send(b"?\n")
            poller.modify(client, select.EPOLLIN)
            return None
        except OSError as error:
            return _classify_error(error)

    def _generate_load(self) -> None:
        poller, control = select.epoll(), self.child_pipe.fileno()
        poller.register(control, select.EPOLLIN)
        pending: dict[int, tuple[socket.socket, float]] = {}
        results = []
        next_start_time = time.monotonic()
        end = next_start_time + self.max_duration
        self.child_pipe.send("started")
        with self.namespace.enter():
            while True:
                now = time.monotonic()
                is_generating = now < end
                if not is_generating and not pending:
                    break
                is_connection_due = now >= next_start_time if self.rate else not pending
                if is_generating and is_connection_due:
                    client = self._open_connection()
                    self._started_count.value += 1
                    pending[client.fileno()] = (client, now)
                    poller.register(client, select.EPOLLOUT)
                    if self.rate:
                        next_start_time += 1 / self.rate
                finished = {fd: DROPPED for fd, (_, start_time) in pending.items() if now - start_time > self.timeout}
                poll_timeout = max(0, next_start_time - now) if self.rate and is_generating else 0.05
                for fd, events in poller.poll(poll_timeout):
                    if fd == control:
                        poller.unregister(control)
                        end = now
                    elif outcome := self._handle_event(pending[fd][0], events, poller):
                        finished[fd] = outcome
                for fd, outcome in finished.items():
                    client, start_time = pending.pop(fd)
                    duration = time.monotonic() - start_time
                    results.append((start_time, duration, outcome, _is_stalled(client, duration)))
                    client.close()
        self.child_pipe.send(results)
