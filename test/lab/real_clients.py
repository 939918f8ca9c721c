"""Real clients for the servers of real_servers.py, and the results of their requests."""

import dataclasses
import itertools
import json
import sys
import time
from typing import Any, Collection, Optional

from . import ROOT
from .netns import Namespace
from .nginx import start_nginx
from .real_servers import GRPC_PORT, HTTP_PORT, REDIS_PORT

# In seconds. A request that needed a SYN retransmission takes longer.
STALL_DURATION = 0.99
PROXY_PORTS = itertools.count(8100)


@dataclasses.dataclass
class ClientRequest:
    start_time: float
    blocked_on: Optional[str]  # the backend of a request that is expected never to end
    end_time: Optional[float] = None
    error: Optional[str] = None

    def is_stalled(self, failed_backends: Collection[str], now: float) -> bool:
        if self.blocked_on:
            return self.blocked_on in failed_backends
        return (self.end_time or now) - self.start_time >= STALL_DURATION


class Client:
    """A process of client_program.py. It runs until `stop()` or the end of `namespace`."""

    def __init__(self, namespace: Namespace, kind: str, address: str, port: int, **options: Any) -> None:
        program = ROOT / "test/lab/client_program.py"
        self.process = namespace.spawn(sys.executable, "-I", program, kind, address, port, json.dumps(options))
        self._requests: dict[int, ClientRequest] = {}
        self._log_offset = 0
        self._stop_time: Optional[float] = None

    def wait_until_ready(self) -> "Client":
        self.process.wait_for_output('"ready"', 120)
        return self

    def stop(self) -> None:
        self._stop_time = time.monotonic()
        self.process.kill()

    def read_requests(self) -> list[ClientRequest]:
        lines, self._log_offset = self.process.read_lines(self._log_offset)
        has_failed = any(b"Traceback" in line for line in lines)
        assert not has_failed, f"the client has failed:\n{self.process.read_output()[-3000:]}"
        for record in (json.loads(line) for line in lines if line.startswith(b"{")):
            if record["event"] == "start":
                self._requests[record["serial"]] = ClientRequest(record["time"], record["blocked_on"])
            elif record["event"] == "end":
                request = self._requests[record["serial"]]
                request.end_time, request.error = record["time"], record["error"]
        return list(self._requests.values())

    def get_failures(self) -> list[ClientRequest]:
        return [request for request in self.read_requests() if request.error]

    def get_stalls(self, failed_backends: Collection[str]) -> list[ClientRequest]:
        """Returns the requests that took STALL_DURATION or longer, and those blocked on `failed_backends`."""
        now = self._stop_time or time.monotonic()
        return [request for request in self.read_requests() if request.is_stalled(failed_backends, now)]

    def get_hung_requests(self, failed_backends: Collection[str]) -> list[ClientRequest]:
        return [request for request in self.get_stalls(failed_backends) if request.end_time is None]


def start_http_client(namespace: Namespace, address: str, port: int = HTTP_PORT, rate: float = 100) -> Client:
    """Opens one connection for each request. The connect and the response each have a timeout of 5 s."""
    return Client(namespace, "http", address, port, path="/", interval=1 / rate, timeout=5)


def start_nginx_pool(namespace: Namespace, upstream_addresses: Collection[str]) -> Client:
    """Sends 50 requests every 0.5 s through an nginx that keeps its upstream connections alive.

    The connect timeout is 5 s and the read timeout 60 s. A server that has failed once stays out of the upstream
    group, as if an ingress controller had removed it. nginx never removes the only server of a group.
    """
    port = next(PROXY_PORTS)
    hosts = [f"[{address}]" if ":" in address else address for address in upstream_addresses]
    servers = "".join(f"server {host}:{HTTP_PORT} fail_timeout=1h;" for host in hosts)
    start_nginx(
        namespace,
        f"""upstream pool {{ {servers} keepalive 320; }}
        server {{ listen 127.0.0.1:{port}; location / {{
            proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_connect_timeout 5s;
        }} }}""",
    )
    return Client(namespace, "http", "127.0.0.1", port, path="/delayed", interval=0.5, burst_size=50)


def start_grpc_channels(namespace: Namespace, address: str, backends: Collection[str]) -> Client:
    """Opens one channel to each of `backends` through `address`. Each makes five calls a second without a deadline."""
    return Client(namespace, "grpc", address, GRPC_PORT, backends=list(backends), interval=0.2)


def start_redis_clients(namespace: Namespace, address: str, backends: Collection[str]) -> Client:
    """Blocks one redis-py connection to each of `backends` in BLPOP."""
    return Client(namespace, "redis", address, REDIS_PORT, backends=list(backends))


def start_downloads(namespace: Namespace, address: str, backends: Collection[str]) -> Client:
    """Runs one curl for each of `backends`, which sends 64 KiB a second for hours."""
    return Client(namespace, "download", address, HTTP_PORT, backends=list(backends))


def start_connection_pool(
    namespace: Namespace, address: str, backends: Collection[str], interval: Optional[float] = None
) -> Client:
    """Opens one connection to each of `backends`, through port 80 of a Service in front of backend.py.

    Each sends a request `interval` seconds after the last answer, or stays idle without `interval`.
    """
    return Client(namespace, "pool", address, 80, backends=list(backends), interval=interval)
