"""The ways in which requests reach the servers of zonal_servers.py, with one real client for each."""

import collections
import enum
import json
import math
import sys
from typing import Any, NamedTuple, Optional

from . import ROOT, objects, reverse_proxies, wait_until
from .netns import Namespace
from .real_clients import STALL_DURATION
from .topology import V4
from .zonal_cluster import ZONES
from .zonal_servers import DNS_SUFFIX, DNS_TTL, PORTS, RESPONSE_DELAY, ZonalServers, make_headless_service

KUBE_PROXY_NODE = "c2"
TRAEFIK_PORT = 8000
INGRESS_SERVICE = "ingress-backend"
# This many requests to random backends miss one of three zones with a probability under 1 in 50,000.
SAMPLE_SIZE = 30
# The client sees `$0` as /etc/resolv.conf. The mount exists only in its own mount namespace.
RESOLVER_WRAPPER = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/resolv.conf && exec "$@"')


class Pattern(enum.Enum):
    """Each value is the time in seconds between the starts of a worker's requests."""

    NEW_CONNECTIONS = 0.05
    PAUSED = 2
    SATURATED = 0


class TrafficPath(NamedTuple):
    name: str
    node_name: str
    protocol: str
    pattern: Pattern
    worker_count: int
    is_headless: bool = False
    proxy: Optional[str] = None

    def get_service_name(self) -> str:
        return INGRESS_SERVICE if self.proxy == "traefik" else self.name


PATHS = [
    TrafficPath("new-connections", "a1", "http", Pattern.NEW_CONNECTIONS, 1),
    TrafficPath("new-connections-headless", "c1", "http", Pattern.NEW_CONNECTIONS, 1, is_headless=True),
    TrafficPath("new-connections-kube-proxy", KUBE_PROXY_NODE, "http", Pattern.NEW_CONNECTIONS, 1),
    TrafficPath("traefik", "a2", "http", Pattern.PAUSED, 12, proxy="traefik"),
    TrafficPath("traefik-saturated", "a2", "http", Pattern.SATURATED, 6, proxy="traefik"),
    TrafficPath("haproxy-headless", "c1", "http", Pattern.PAUSED, 12, is_headless=True, proxy="haproxy"),
    TrafficPath("nginx-headless", "c1", "http", Pattern.NEW_CONNECTIONS, 1, is_headless=True, proxy="nginx"),
    TrafficPath("nginx-pool", "a1", "http", Pattern.PAUSED, 60, proxy="nginx"),
    TrafficPath("nginx-pool-saturated", "c1", "http", Pattern.SATURATED, 30, proxy="nginx"),
    TrafficPath("nginx-pool-kube-proxy", KUBE_PROXY_NODE, "http", Pattern.PAUSED, 30, proxy="nginx"),
    TrafficPath("grpc", "a1", "grpc", Pattern.PAUSED, 30),
    TrafficPath("grpc-headless", "c1", "grpc", Pattern.SATURATED, 2, is_headless=True),
    TrafficPath("redis", "c1", "redis", Pattern.PAUSED, 60),
    TrafficPath("redis-headless", "a1", "redis", Pattern.PAUSED, 30, is_headless=True),
]


class PathRequest(NamedTuple):
    worker: int
    start_time: float
    end_time: float
    backend: Optional[str]  # None if no backend has answered
    connection: Optional[str]
    error: Optional[str]

    def is_stalled(self) -> bool:
        return self.end_time - self.start_time >= STALL_DURATION


class PathClient:
    """A process of path_client.py."""

    def __init__(
        self, servers: ZonalServers, namespace: Namespace, protocol: str, host: str, port: int, **options: Any
    ) -> None:
        self.worker_count: int = options["worker_count"]
        # Paused workers take seconds for each request, so there are enough of them for a sample.
        is_paused = options["period"] == Pattern.PAUSED.value
        self.sample_depth = 1 if is_paused else math.ceil(SAMPLE_SIZE / self.worker_count)
        self.zone_by_backend = {node.get_pod_ip(): node.zone for node in servers.cluster.nodes.values()}
        program = (sys.executable, "-I", ROOT / "test/lab/path_client.py")
        self.process = namespace.spawn(
            *RESOLVER_WRAPPER, servers.resolver_config, *program, protocol, host, port, json.dumps(options)
        )
        self._requests: list[PathRequest] = []
        self._log_offset = 0

    def read_requests(self, since: float = 0) -> list[PathRequest]:
        """Returns the completed requests that started at `since` or later."""
        lines, self._log_offset = self.process.read_lines(self._log_offset)
        if any(line.startswith(b"Traceback") for line in lines):
            raise RuntimeError(f"the client has failed:\n{self.process.read_output()[-3000:]}")
        self._requests += [PathRequest(*json.loads(line)) for line in lines if line.startswith(b"[")]
        return [request for request in self._requests if request.start_time >= since]

    def get_zone(self, request: PathRequest) -> Optional[str]:
        return self.zone_by_backend.get(request.backend or "")

    def read_zone_requests(self, zone: str, since: float = 0) -> list[PathRequest]:
        return [request for request in self.read_requests(since) if self.get_zone(request) == zone]

    def read_lost_requests(self, since: float = 0) -> list[PathRequest]:
        """Returns the requests that ended at `since` or later without an answer from a backend."""
        requests = self.read_requests()
        return [request for request in requests if request.end_time >= since and request.error and not request.backend]

    def read_sample(self, since: float = 0) -> list[PathRequest]:
        """Returns the latest requests since `since`: equally many of each worker.

        The result is empty until that many have completed.
        """
        requests_by_worker = collections.defaultdict(list)
        for request in self.read_requests(since):
            requests_by_worker[request.worker].append(request)
        sample = [request for requests in requests_by_worker.values() for request in requests[-self.sample_depth :]]
        return sample if len(sample) == self.sample_depth * self.worker_count else []

    def get_zone_share(self, zone: str, since: float = 0) -> float:
        """Returns the percentage of read_sample(`since`) that `zone` has answered."""
        sample = wait_until(lambda: self.read_sample(since), 60, interval=0.1)
        return 100 * sum(1 for request in sample if self.get_zone(request) == zone) / len(sample)


def _get_host(path: TrafficPath) -> str:
    return f"{path.name}.{DNS_SUFFIX}" if path.is_headless else V4.get_cluster_ip(PATHS.index(path))


def _make_service(path: TrafficPath) -> objects.Object:
    name, ports = path.get_service_name(), [objects.make_port(PORTS[path.protocol])]
    if path.is_headless:
        return make_headless_service(name, "web", ports)
    return objects.make_service(name, [_get_host(path)], ports, selector={"app": "web"})


class TrafficPaths:
    """Creates the Services and starts the reverse proxies of PATHS."""

    def __init__(self, servers: ZonalServers) -> None:
        self.servers, self.cluster = servers, servers.cluster
        control_plane = self.cluster.control_plane
        services = {path.get_service_name(): _make_service(path) for path in PATHS}
        control_plane.apply(*services.values(), reverse_proxies.make_ingress(INGRESS_SERVICE))
        reverse_proxies.start_traefik(
            self.cluster.nodes["a2"].clients, TRAEFIK_PORT, control_plane.write_kubeconfig("admin")
        )
        self.destinations = {path: self._start_proxy(path) for path in PATHS}

    def _start_proxy(self, path: TrafficPath) -> tuple[str, int]:
        """Returns the host and the port that the client of `path` connects to."""
        namespace, host, port = self.cluster.nodes[path.node_name].clients, _get_host(path), 8100 + PATHS.index(path)
        match path.proxy:
            case None:
                return host, PORTS[path.protocol]
            case "traefik":
                port = TRAEFIK_PORT
            case "haproxy":
                reverse_proxies.start_haproxy(namespace, port, host)
            case "nginx" if path.is_headless:
                reverse_proxies.start_resolving_nginx(namespace, port, host)
            case "nginx":
                reverse_proxies.start_pooling_nginx(namespace, port, host)
        return "127.0.0.1", port

    def start_client(self, path: TrafficPath) -> PathClient:
        return PathClient(
            self.servers,
            self.cluster.nodes[path.node_name].clients,
            path.protocol,
            *self.destinations[path],
            worker_count=path.worker_count,
            period=path.pattern.value,
            keep_alive=path.pattern is not Pattern.NEW_CONNECTIONS,
            dns_ttl=DNS_TTL,
            response_delay=RESPONSE_DELAY,
        )

    def start_peer_resolver(self, node_name: str) -> PathClient:
        """Resolves the names of the StatefulSet's Pods ten times a second."""
        namespace, records = self.cluster.nodes[node_name].clients, self.servers.get_peer_records()
        return PathClient(self.servers, namespace, "dns", "", 0, worker_count=1, period=0.1, records=records)

    def start_clients(self) -> dict[TrafficPath, PathClient]:
        """Starts the client of each path, and returns when each reaches all zones without an error."""
        clients = {path: self.start_client(path) for path in PATHS}
        wait_for_zones(clients, set(ZONES))
        return clients


def wait_for_zones(
    clients: dict[TrafficPath, PathClient], expected_zones: set[str], since: float = 0, timeout: float = 60
) -> None:
    """Waits until exactly `expected_zones` answer each client's latest requests that started at `since` or later."""

    def check_zones() -> bool:
        mismatches = {}
        for path, client in clients.items():
            sample = client.read_sample(since)
            counts = collections.Counter(client.get_zone(request) or request.error for request in sample)
            if set(counts) != expected_zones:
                mismatches[path.name] = dict(counts)
        assert not mismatches, f"expected answers from {sorted(expected_zones)}, got {mismatches}"
        return True

    wait_until(check_zones, timeout, interval=0.2)
