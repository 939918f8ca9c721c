"""nginx, gRPC, Redis and curl, when a node that they are connected to loses power."""

from lab import wait_until
from lab.real_clients import start_downloads, start_grpc_channels, start_nginx_pool, start_redis_clients
from lab.real_servers import CLUSTER_IP_INDEX, RealServers
from lab.simulated_nodes import SimulatedNodes
from lab.topology import V4, V6


def test_each_client_of_a_dead_node_gets_an_error_or_an_answer(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    servers = RealServers(peers).start()
    manifests.apply(*servers.make_objects_with_slices())
    agent = start_agent(manifests, "--reset-after-seconds=2")
    ipv4_address, ipv6_address = (family.get_cluster_ip(CLUSTER_IP_INDEX) for family in (V4, V6))
    clients = {
        "nginx": start_nginx_pool(topology.pod, [ipv4_address]),
        "gRPC": start_grpc_channels(topology.pod, ipv6_address, servers.peers[V6].get_pod_ips()),
        "Redis": start_redis_clients(topology.node, ipv4_address, peers.get_pod_ips()),
        "curl": start_downloads(topology.outside, V4.node, peers.get_pod_ips()),
    }
    for client in clients.values():
        client.wait_until_ready()
    wait_until(lambda: sum(1 for request in clients["nginx"].read_requests() if request.end_time) >= 100)
    wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="alive") == 4, 30)

    failed_nodes = peers.get_zone_members("b")[:1]
    failed_backends = servers.get_pod_ips(failed_nodes)
    servers.set_unreachable(failed_nodes)

    def check_clients():
        for name, client in clients.items():
            assert client.get_stalls(failed_backends), f"no request of {name} has stalled"
            assert not client.get_hung_requests(failed_backends), f"requests of {name} still hang"
        return True

    wait_until(check_clients, 15, interval=0.1)
    assert not clients["nginx"].get_failures(), "nginx retries a request whose pooled connection was reset"
    for name in "Redis", "curl":
        assert [request.blocked_on for request in clients[name].get_failures()] == [failed_nodes[0].pod]
