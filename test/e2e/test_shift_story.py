"""One zone fails, and every path in lab/traffic_paths.py has to leave it. All components are real, except kubelets."""

import time

import pytest

from lab import wait_until, wait_until_equal
from lab.traffic_paths import INGRESS_SERVICE, KUBE_PROXY_NODE, PATHS, Pattern, TrafficPaths, wait_for_zones
from lab.zonal_cluster import FAILING_ZONE, LEASE_PATH, SHIFTS_PATH, ZONES, ZonalCluster
from lab.zonal_servers import ZonalServers

# The tests share one cluster, which the last of them leaves without a zone.
pytestmark = pytest.mark.xdist_group("shift-story")

HEALTHY_ZONES = set(ZONES) - {FAILING_ZONE}
FAILING_NODES = {"b1", "b2"}
PEER_SERVICES = {"default/db", "default/db-peers"}
EXIT_RISK, EXIT_INCOMPLETE = 3, 4
# The paths with long-lived connections from a node with an agent. Only those are rebalanced.
POOL_NAMES = ("nginx-pool", "nginx-pool-saturated", "grpc", "redis", "grpc-headless", "redis-headless")
POOLS = [path for path in PATHS if path.name in POOL_NAMES]


@pytest.fixture(scope="module")
def cluster(kubernetes, tmp_path_factory):
    with ZonalCluster(tmp_path_factory.mktemp("story"), KUBE_PROXY_NODE) as cluster:
        yield cluster
        print(cluster.controller.read_output()[-6000:])
        cluster.stop_programs()


@pytest.fixture(scope="module")
def servers(cluster):
    return ZonalServers(cluster)


@pytest.fixture(scope="module")
def paths(servers):
    return TrafficPaths(servers)


@pytest.fixture(scope="module")
def clients(paths):
    return paths.start_clients()


@pytest.fixture(autouse=True)
def delete_remaining_shifts(cluster):
    """Keeps a failed test from failing the next one."""
    yield
    cluster.control_plane.call_api("DELETE", SHIFTS_PATH)


@pytest.fixture
def peer_resolvers(paths, clients):
    """One is in the failing zone. Neither may see a wrong answer during the test."""
    resolvers = [paths.start_peer_resolver(node_name) for node_name in ("a1", "b1")]
    for resolver in resolvers:
        wait_until(resolver.read_requests, 30)
    yield resolvers
    for resolver in resolvers:
        assert resolver.process.is_running()
        resolver.process.kill()
        assert not resolver.read_lost_requests()


def run_shift_command(cluster, *arguments, expected_status=0):
    completed = cluster.run_shift_command(*arguments)
    output = completed.stdout + completed.stderr
    print(output)
    assert completed.returncode == expected_status, output
    return output


def get_slice_contents(cluster):
    """Leaves out what changes with every write of the EndpointSlice controller."""
    contents = {}
    for item in cluster.list_slices():
        metadata = item["metadata"]
        annotations = metadata.get("annotations", {})
        annotations.pop("endpoints.kubernetes.io/last-change-trigger-time", None)
        endpoints = sorted(item["endpoints"], key=lambda endpoint: endpoint["addresses"])
        contents[metadata["name"]] = metadata["labels"], annotations, item["ports"], endpoints
    return contents


def wait_for_slices(cluster, expected_contents):
    wait_until_equal(lambda: get_slice_contents(cluster), expected_contents, 60, interval=0.2)


def assert_pools_become_even(cluster, clients):
    """Checks the shares after the rebalance, because they can be even for a moment before its end."""
    wait_for_zones({path: clients[path] for path in POOLS}, set(ZONES))
    agent_hosts = [agent.node for agent in cluster.get_agents().values()]
    wait_until(lambda: not any("zoneproxy-drain" in host.run("nft", "list", "tables") for host in agent_hosts), 60, 0.5)
    end_time = time.monotonic()
    shares = {path.name: clients[path].get_zone_share(FAILING_ZONE, end_time) for path in POOLS}
    assert all(abs(share - 100 / len(ZONES)) <= 10.001 for share in shares.values()), f"zone b's percentages: {shares}"


def wait_for_drain(cluster):
    """Returns the shift's status once no agent counts a connection."""

    def check_status():
        (shift,) = cluster.list_shifts()
        reasons = {condition["type"]: condition["reason"] for condition in shift["status"]["conditions"]}
        assert reasons["Drained"] == "OtherProxy", shift["status"]
        return shift["status"]

    return wait_until(check_status, 40, interval=0.2)


def assert_losses_are_bounded(clients, since):
    """A saturated client may lose one request for each connection to the failing zone, and other clients none."""
    excess_losses = {}
    for path, client in clients.items():
        requests = client.read_zone_requests(FAILING_ZONE, since)
        connections = {(request.backend, request.connection) for request in requests}
        limit = len(connections) if path.pattern is Pattern.SATURATED else 0
        lost_requests = client.read_lost_requests(since)
        if len(lost_requests) > limit:
            excess_losses[path.name] = limit, [(request.error, request.start_time - since) for request in lost_requests]
    assert not excess_losses, f"the limit, and each lost request's error and start time: {excess_losses}"


def test_one_command_moves_every_path_and_a_cancel_moves_them_back(cluster, servers, clients, peer_resolvers):
    stock_slices = get_slice_contents(cluster)
    start_time = time.monotonic()
    servers.set_failing(FAILING_ZONE, True)
    for client in clients.values():
        wait_until(lambda: any(request.error for request in client.read_zone_requests(FAILING_ZONE, start_time)), 30)

    durations = "--for 1h --drain 7s --drain-idle 1s --rebalance 12s --return 2s".split()
    flags = [*durations, "--cordon", "--wait", "--comment", "incident 214"]
    # kube-proxy does not count its connections, so the command may not claim that none remains.
    output = run_shift_command(cluster, "start", FAILING_ZONE, *flags, expected_status=EXIT_INCOMPLETE)
    assert "applied, but not drained: OtherProxy" in output
    shifted_services = [path.get_service_name() for path in PATHS]
    assert cluster.get_marked_nodes() == {"dns": {"b1"}, **dict.fromkeys(shifted_services, FAILING_NODES)}
    wait_until(lambda: cluster.get_cordoned_nodes() == FAILING_NODES)
    wait_for_zones(clients, HEALTHY_ZONES, timeout=40)
    status = wait_for_drain(cluster)
    assert {item["service"] for item in status["uncoveredServices"]} == PEER_SERVICES

    drained_time, request_count = time.monotonic(), servers.count_http_requests(FAILING_ZONE)
    wait_for_zones(clients, HEALTHY_ZONES, drained_time)
    for path, client in clients.items():
        assert not client.read_zone_requests(FAILING_ZONE, drained_time), path.name
    assert servers.count_http_requests(FAILING_ZONE) == request_count
    assert_losses_are_bounded(clients, start_time)

    servers.set_failing(FAILING_ZONE, False)
    run_shift_command(cluster, "cancel", FAILING_ZONE)
    wait_for_slices(cluster, stock_slices)
    wait_until(lambda: not cluster.get_cordoned_nodes())
    assert_pools_become_even(cluster, clients)


def test_a_shift_that_expires_leaves_stock_slices_and_even_pools(cluster, clients, peer_resolvers):
    stock_slices = get_slice_contents(cluster)
    run_shift_command(cluster, "start", FAILING_ZONE, *"--for 1h --drain 1s --rebalance 12s --return 1s".split())
    wait_until(lambda: len(cluster.get_marked_nodes()) == len(stock_slices) - len(PEER_SERVICES), 30, interval=0.2)
    wait_for_zones({path: clients[path] for path in POOLS}, HEALTHY_ZONES, timeout=40)
    run_shift_command(cluster, "extend", FAILING_ZONE, "--for", "1s", "--force")
    wait_for_slices(cluster, stock_slices)
    assert_pools_become_even(cluster, clients)


def test_a_zone_without_power_is_shifted_automatically(cluster, clients):
    """Nothing marks the Nodes unready here, so only zoneproxy can change the slices. The leader fails too."""
    leader = cluster.move_leader("b1")
    traefik_clients = {path: client for path, client in clients.items() if path.proxy == "traefik"}
    wait_for_zones(traefik_clients, set(ZONES))
    outage_time = time.monotonic()
    cluster.disconnect_zone(FAILING_ZONE)
    leader.kill()
    # The standby must not wait for the Lease to expire.
    cluster.control_plane.call_api("PATCH", LEASE_PATH, {"spec": {"leaseDurationSeconds": 600}})
    wait_until(lambda: cluster.get_marked_nodes().get(INGRESS_SERVICE) == FAILING_NODES, 40, interval=0.2)
    wait_for_zones(traefik_clients, HEALTHY_ZONES, outage_time)

    (row,) = [line for line in run_shift_command(cluster, "list").splitlines() if "Autoshift" in line]
    assert FAILING_ZONE in row and "unreachable" in row
    drill_flags = "--for 30m --type practice".split()
    assert FAILING_ZONE in run_shift_command(cluster, "start", ZONES[2], *drill_flags, expected_status=EXIT_RISK)
    assert not [shift for shift in cluster.list_shifts() if shift["spec"]["type"] == "Practice"]
