"""False exclusions, ejections and resets in ten minutes of faults that are no outage."""

import argparse
import collections
import os
import signal
import socket
import sys
import time

from lab import objects
from lab.agent import Manifests
from lab.netns import Process
from lab.real_clients import (
    Client,
    start_connection_pool,
    start_downloads,
    start_grpc_channels,
    start_http_client,
    start_nginx_pool,
    start_redis_clients,
)
from lab.real_servers import RealServers
from lab.simulated_nodes import SimulatedNodes
from lab.topology import V4, V6
from lab.traffic import start_backend

from . import rolling_update
from .agent_log import EJECTION, NODE_EXCLUSION, ZONE_EXCLUSION, count_log_lines
from .proxies import Proxy
from .report import print_table, report_progress
from .testbed import SMALL, WEB, ProxyNode, Testbed
from .workloads import IPV4_ADDRESS, IPV6_ADDRESS, Clients

SLOW_ADDRESS, SLOW_PORT = V4.get_cluster_ip(31), 8090
FULL_WINDOW_ADDRESS, FULL_WINDOW_PORT = V4.get_cluster_ip(32), 8091
DENIED_CLIENT = "10.128.1.66"  # the source address of the namespace `local`
# The errors with which the clients report a reset.
RESET_ERRORS = {"ECONNRESET", "EPIPE", "EOF", "HTTP 502", "UNAVAILABLE", "ConnectionError", "curl status 56"}


def make_service(name: str, address: str, target_port: int, peers: SimulatedNodes) -> list[objects.Object]:
    endpoints = [objects.make_endpoint(member.pod, member.zone, member.name) for member in peers.members]
    return [
        objects.make_service(name, [address]),
        objects.make_endpoint_slice(name, endpoints, [objects.make_port(target_port)]),
    ]


def start_clients(servers: RealServers) -> Clients:
    topology, pod, pod_ips = servers.topology, servers.topology.pod, servers.peers[V4].get_pod_ips()
    clients = {
        "a connection per request": start_http_client(pod, IPV4_ADDRESS),
        "nginx pool": start_nginx_pool(pod, [IPV4_ADDRESS]),
        "gRPC channels, IPv6": start_grpc_channels(pod, IPV6_ADDRESS, servers.peers[V6].get_pod_ips()),
        "Redis BLPOP, host": start_redis_clients(topology.node, IPV4_ADDRESS, pod_ips),
        "curl download, outside": start_downloads(topology.outside, V4.node, pod_ips),
        "pooled connections": start_connection_pool(pod, WEB, pod_ips, interval=1),
        "idle connections": start_connection_pool(pod, WEB, pod_ips),
        "pooled connections to a slow backend": start_connection_pool(pod, SLOW_ADDRESS, pod_ips, interval=0.2),
        "connections to a slow backend": Client(pod, "http", SLOW_ADDRESS, 80, path="/", interval=0.1, timeout=60),
        "uploads to a full window": Client(pod, "upload", FULL_WINDOW_ADDRESS, 80, connection_count=30),
        "a rolling update": start_http_client(pod, rolling_update.ADDRESS, 80, rate=20),
        "a client that the Pods of zone b deny": start_http_client(topology.local, IPV4_ADDRESS, rate=20),
    }
    return {name: client.wait_until_ready() for name, client in clients.items()}


def start_constant_faults(peers: SimulatedNodes) -> None:
    """Loses 1% of packets in each direction, denies DENIED_CLIENT as a NetworkPolicy would, and loads CPUs."""
    denied_pods = ", ".join(member.pod for member in peers.get_zone_members("b"))
    peers.set_packet_loss(1, peers.members)
    peers.topology.remote.run_nft(
        f"""add rule inet faults egress numgen random mod 100 < 1 drop
        add rule inet faults ingress ip saddr {DENIED_CLIENT} ip daddr {{ {denied_pods} }} tcp flags syn drop"""
    )
    for _ in range(2 * (os.cpu_count() or 1)):
        peers.topology.pod.spawn(sys.executable, "-c", "while True: pass")


def restart_peer_processes(node: ProxyNode) -> None:
    """Runs a kubelet's listener and an agent on the peers for 3 s, and neither for 2 s."""
    remote = node.topology.remote
    processes = [
        start_backend(remote, 10250),
        remote.spawn(
            *node.proxy.arguments,
            "--conntrack-max-per-core=0",
            *Manifests(remote.directory / "none").get_flags(),
            *node.proxy.get_extra_flags(remote),
        ),
    ]
    time.sleep(3)
    for process in processes:
        process.kill()
    time.sleep(2)


def run_fault_rounds(
    node: ProxyNode, update: rolling_update.RollingUpdate, slow_backend: Process, duration: float
) -> int:
    """Returns the number of rounds, each of which takes about 5 s."""
    start_time, round_count, update_steps = time.monotonic(), 0, update.generate_steps()
    while (elapsed := time.monotonic() - start_time) < duration:
        if elapsed > duration / 4:
            node.peers.set_blocked([node.peers.get_zone_members("b")[0].address])
        # The slow backend reads nothing in three rounds of four.
        slow_backend.send_signal(signal.SIGCONT if round_count % 4 == 3 else signal.SIGSTOP)
        next(update_steps)
        restart_peer_processes(node)
        round_count += 1
    return round_count


def format_client_row(name: str, client: Client) -> list[str]:
    error_counts = collections.Counter(request.error for request in client.get_failures())
    reset_count = sum(count for error, count in error_counts.items() if error in RESET_ERRORS)
    other_errors = ", ".join(f"{count} {error}" for error, count in error_counts.items() if error not in RESET_ERRORS)
    return [name, str(len(client.read_requests())), str(len(client.get_stalls(()))), str(reset_count), other_errors]


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    minutes = options.minutes or 10
    with Testbed(SMALL) as testbed:
        node = testbed.add_node("calm", proxies[0])
        peers, remote = node.peers, node.topology.remote
        servers = RealServers(peers).start()
        slow_backend = start_backend(remote, SLOW_PORT)
        with remote.enter():
            testbed.stack.enter_context(socket.create_server(("", FULL_WINDOW_PORT)))  # it never accepts
        testbed.apply_objects(
            [
                *servers.make_objects_with_slices(),
                *make_service("web", WEB, 8080, peers),
                *make_service("slow", SLOW_ADDRESS, SLOW_PORT, peers),
                *make_service("full-window", FULL_WINDOW_ADDRESS, FULL_WINDOW_PORT, peers),
            ]
        )
        update = rolling_update.RollingUpdate(testbed.control_plane, peers)
        testbed.start_proxies([node])
        clients = start_clients(servers)
        start_constant_faults(peers)
        report_progress(f"running for {minutes:g} minutes")
        round_count = run_fault_rounds(node, update, slow_backend, 60 * minutes)
        for client in clients.values():
            client.stop()
        print_table(
            [
                ["client", "requests", "over 1 s", "reset", "other errors"],
                *(format_client_row(name, client) for name, client in clients.items()),
            ]
        )
        decision_counts = [count_log_lines(node.process, text) for text in (NODE_EXCLUSION, ZONE_EXCLUSION, EJECTION)]
        print_table(
            [
                ["restarts on the peers", "Pods replaced", "node exclusions", "zone exclusions", "ejections"],
                [str(count) for count in (round_count, update.replaced_count, *decision_counts)],
            ]
        )
