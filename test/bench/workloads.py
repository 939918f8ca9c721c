"""The sets of clients that an outage is measured with. Each set runs on a node of its own."""

import pathlib
from typing import Callable

from lab.real_clients import (
    Client,
    start_downloads,
    start_grpc_channels,
    start_http_client,
    start_nginx_pool,
    start_redis_clients,
)
from lab.real_servers import CLUSTER_IP_INDEX, RealServers
from lab.topology import V4, V6

IPV4_ADDRESS, IPV6_ADDRESS = V4.get_cluster_ip(CLUSTER_IP_INDEX), V6.get_cluster_ip(CLUSTER_IP_INDEX)
Clients = dict[str, Client]


def start_waiting_clients(servers: RealServers) -> Clients:
    topology, ipv4_pods, ipv6_pods = servers.topology, servers.peers[V4].get_pod_ips(), servers.peers[V6].get_pod_ips()
    return {
        "Redis BLPOP": start_redis_clients(topology.pod, IPV4_ADDRESS, ipv4_pods),
        "Redis BLPOP, host, IPv6": start_redis_clients(topology.node, IPV6_ADDRESS, ipv6_pods),
        "curl download": start_downloads(topology.pod, IPV4_ADDRESS, ipv4_pods),
        "curl download, outside": start_downloads(topology.outside, V4.node, ipv4_pods),
    }


def start_one_sender(servers: RealServers) -> Clients:
    """The sender's backend is on the first node of zone b, which fails in every outage."""
    backend = servers.peers[V4].get_zone_members("b")[0].pod
    return {
        "one gRPC channel": start_grpc_channels(servers.topology.pod, IPV4_ADDRESS, [backend]),
        **start_waiting_clients(servers),
    }


def start_new_connections(servers: RealServers) -> Clients:
    return {"a connection per request": start_http_client(servers.topology.pod, IPV4_ADDRESS)}


def start_new_connections_with_old_timing(servers: RealServers) -> Clients:
    """Kernels before 6.5 lack the sysctl, and retransmit a SYN after 1, 3 and 7 s instead of 1, 2, 3, 4, 5 and 7 s."""
    with servers.topology.pod.enter():
        if pathlib.Path("/proc/sys/net/ipv4/tcp_syn_linear_timeouts").exists():
            servers.topology.pod.set_sysctls({"ipv4/tcp_syn_linear_timeouts": 0})
    return start_new_connections(servers)


def start_all_clients(servers: RealServers) -> Clients:
    pod = servers.topology.pod
    return {
        "nginx pool": start_nginx_pool(pod, [IPV4_ADDRESS]),
        "nginx pool to Pod addresses": start_nginx_pool(pod, servers.peers[V4].get_pod_ips()),
        "gRPC channels, IPv6": start_grpc_channels(pod, IPV6_ADDRESS, servers.peers[V6].get_pod_ips()),
        **start_waiting_clients(servers),
        **start_new_connections(servers),
    }


WORKLOADS: dict[str, Callable[[RealServers], Clients]] = {
    "all": start_all_clients,
    "one-sender": start_one_sender,
    "waiting": start_waiting_clients,
    "connects": start_new_connections,
    "connects-old-syn": start_new_connections_with_old_timing,
}
