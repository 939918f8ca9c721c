"""The Pods of a ZonalCluster: nginx, Redis and a gRPC server on each node, and CoreDNS and a StatefulSet in each zone.

Each server answers with "ADDRESS CONNECTION": the address of its Pod, and an identifier of the connection.
"""

import pathlib
import sys

from . import ROOT, objects
from .netns import Process
from .nginx import start_nginx
from .objects import Object
from .zonal_cluster import ZONES, Node, ZonalCluster

PORTS = {"http": 8080, "grpc": 50051, "redis": 6379}
DNS_ADDRESS = "10.96.0.10"
DNS_SUFFIX = "default.svc.cluster.local"
# In seconds. CoreDNS's default is 5.
DNS_TTL = 1
# In seconds. It makes concurrent requests use separate connections, and saturates a connection at a low CPU cost.
RESPONSE_DELAY = 0.2


def make_headless_service(name: str, application: str, ports: list[Object], **spec: bool) -> Object:
    return objects.make_service(name, ["None"], ports, None, (), selector={"app": application}, **spec)


class ZonalServers:
    def __init__(self, cluster: ZonalCluster) -> None:
        self.cluster = cluster
        self.first_nodes = [cluster.get_zone_nodes(zone)[0] for zone in ZONES]
        self.resolver_config = cluster.directory / "resolv.conf"
        self.resolver_config.write_text(f"nameserver {DNS_ADDRESS}\noptions timeout:1\n")
        cluster.control_plane.apply(*self._make_objects())
        ready_texts = {self._start_coredns(node): "CoreDNS-" for node in self.first_nodes}
        self.nginx_directories = {}
        for node in cluster.nodes.values():
            ready_texts[self._start_redis(node)] = "Ready to accept"
            ready_texts[self._start_grpc_server(node)] = "ready"
            self.nginx_directories[node.name] = self._start_nginx(node)
        for process, text in ready_texts.items():
            process.wait_for_output(text)

    def _make_objects(self) -> list[Object]:
        dns_ports = [objects.make_port(53, protocol, protocol.lower()) for protocol in ("UDP", "TCP")]
        db_ports = [objects.make_port(5432)]
        return [
            *(node.make_pod("web") for node in self.cluster.nodes.values()),
            *(node.make_pod("dns") for node in self.first_nodes),
            *(node.make_pod("db", hostname=f"db-{node.name}", subdomain="db") for node in self.first_nodes),
            objects.make_service("dns", [DNS_ADDRESS], dns_ports, selector={"app": "dns"}),
            # Each has one of the two properties that identify peer discovery.
            make_headless_service("db", "db", db_ports),
            make_headless_service("db-peers", "db", db_ports, publishNotReadyAddresses=True),
        ]

    def _get_failure_path(self, node: Node) -> pathlib.Path:
        """The servers of `node` return errors while this file exists."""
        return self.cluster.directory / f"{node.name}.failing"

    def _start_coredns(self, node: Node) -> Process:
        self.cluster.control_plane.attach_node(node.servers)
        config_path = self.cluster.directory / f"{node.name}.Corefile"
        config_path.write_text(
            f""".:53 {{
                bind {node.get_pod_ip("dns")}
                errors
                loadbalance
                kubernetes cluster.local {{
                    kubeconfig {self.cluster.control_plane.write_kubeconfig("admin")} lab
                    ttl {DNS_TTL}
                }}
            }}"""
        )
        return node.servers.spawn("coredns", "-conf", config_path)

    def _start_redis(self, node: Node) -> Process:
        return node.servers.spawn(
            "redis-server", "--port", PORTS["redis"], "--protected-mode", "no", "--save", "",
            "--dir", self.cluster.directory,
        )  # fmt: skip

    def _start_grpc_server(self, node: Node) -> Process:
        return node.servers.spawn(
            sys.executable,
            "-I",
            ROOT / "test/lab/zonal_grpc_server.py",
            node.get_pod_ip(),
            PORTS["grpc"],
            str(RESPONSE_DELAY),
            self._get_failure_path(node),
        )

    def _start_nginx(self, node: Node) -> pathlib.Path:
        # auth_delay is the only delay in nginx's core modules.
        return start_nginx(
            node.servers,
            f"""server {{
                listen {PORTS["http"]} backlog=4096; keepalive_requests 1000000; keepalive_timeout 1h;
                access_log access.log;
                location = / {{
                    if (-f {self._get_failure_path(node)}) {{ return 500 "$server_addr $connection"; }}
                    return 200 "$server_addr $connection";
                }}
                location = /delayed {{
                    auth_basic delay; auth_basic_user_file /dev/null; auth_delay {RESPONSE_DELAY * 1000:.0f}ms;
                    error_page 401 = /;
                }}
            }}""",
        )

    def set_failing(self, zone: str, is_failing: bool) -> None:
        """Makes all servers in `zone` answer with errors, or stop doing so. Their Pods stay ready."""
        for node in self.cluster.get_zone_nodes(zone):
            if is_failing:
                self._get_failure_path(node).touch()
            else:
                self._get_failure_path(node).unlink(missing_ok=True)
            node.servers.run("redis-cli", "SET", "failing", int(is_failing))

    def count_http_requests(self, zone: str) -> int:
        """Returns the number of requests that the nginx servers in `zone` have logged."""
        paths = (self.nginx_directories[node.name] / "access.log" for node in self.cluster.get_zone_nodes(zone))
        return sum(path.read_bytes().count(b"\n") for path in paths)

    def get_peer_records(self) -> dict[str, list[str]]:
        """Maps each DNS name by which the StatefulSet's Pods find each other to its expected addresses."""
        records = {f"db-{node.name}.db.{DNS_SUFFIX}": [node.get_pod_ip("db")] for node in self.first_nodes}
        addresses = sorted(node.get_pod_ip("db") for node in self.first_nodes)
        return {**records, f"db.{DNS_SUFFIX}": addresses, f"db-peers.{DNS_SUFFIX}": addresses}
