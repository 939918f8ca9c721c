"""Drains of the blue pool under load, with the controller's Pods, and `kubectl drain` for comparison."""

import pytest

from . import TIMEOUT
from .api import get_object, run_kubectl
from .applications import Application, deploy_applications, get_pod_nodes, record_pod_history, wait_for_replicas
from .http_load import (
    POOL_IDLE_SECONDS,
    POOL_SIZE,
    assert_no_failed_http_requests,
    generate_http_load,
    open_clients,
    wait_for_backend_nodes,
    wait_for_pooled_connections,
)
from .node import CONTROL_PLANE, NODES, PACKAGE_NODE
from .pools import (
    BLUE_NODES,
    DRAIN_COMMAND,
    GREEN_NODES,
    list_cordoned_nodes,
    run_controller_pods,
    run_operator_command,
    wait_for_controller_pods,
    wait_for_phase,
)

BLUE_DRAIN_COMMAND = f"{DRAIN_COMMAND} --selector pool=blue --soak 0s"
BLUE_NAMES = [node.name for node in BLUE_NODES]
NO_BUDGET = Application("no-budget", 2)
MAX_UNAVAILABLE = Application("max-unavailable", 4, {"maxUnavailable": 1})
MIN_AVAILABLE = Application("min-available", 2, {"minAvailable": 2})
GRACEFUL = Application("graceful", 2, pre_stop_seconds=5)

pytestmark = pytest.mark.usefixtures("node_pools")


@pytest.fixture
def controller_pods(node_pools):
    with run_controller_pods():
        yield


def assert_traffic_left_before_evictions(clients, history, pod_names):
    """A Pod that is in use gets several requests a second."""
    last_request_times = dict.fromkeys(pod_names, 0)
    for result in (result for client in clients for result in client.results if result.pod in pod_names):
        last_request_times[result.pod] = max(last_request_times[result.pod], result.start_time)
    assert all(last_request_times.values()), f"a Pod had no request: {last_request_times}"
    idle_seconds = {name: history.deletion_times[name] - last_request_times[name] for name in pod_names}
    print(f"{len(pod_names)} Pods were evicted {min(idle_seconds.values()):.1f} s or more after their last request")
    assert min(idle_seconds.values()) > 0.5, idle_seconds


@pytest.mark.parametrize(
    "application, nodes", [(NO_BUDGET, BLUE_NODES), (GRACEFUL, (PACKAGE_NODE,))], ids=["two-nodes", "one-node"]
)
def test_kubectl_drain_empties_a_deployment_without_a_budget(application, nodes):
    deploy_applications([application], nodes)
    with open_clients([application]) as clients, record_pod_history() as history:
        wait_for_backend_nodes(clients, nodes)
        with generate_http_load(clients):
            run_kubectl("drain", "--selector=pool=blue", "--ignore-daemonsets", f"--timeout={TIMEOUT}s")
            wait_for_backend_nodes(clients, GREEN_NODES)
    assert history.min_ready_counts == {application.name: 0}
    assert any(client.get_failures() for client in clients)


@pytest.mark.short
def test_no_budget_max_unavailable_and_min_available(controller_pods):
    """All replicas start on the blue pool, and exit at once on SIGTERM."""
    applications = [NO_BUDGET, MAX_UNAVAILABLE, MIN_AVAILABLE]
    deploy_applications(applications, BLUE_NODES)
    wait_for_controller_pods()
    blue_pods = get_pod_nodes()
    with open_clients(applications) as clients, record_pod_history() as history:
        wait_for_backend_nodes(clients, BLUE_NODES)
        with assert_no_failed_http_requests(clients):
            run_operator_command(f"{BLUE_DRAIN_COMMAND} --steps 100 --step-soak 0s")
            # With a short timeout from the start, a slow machine would pause the drain for another reason.
            wait_for_phase("Draining", "Budget")
            run_operator_command("pool resume --eviction-timeout 2s")
            status = wait_for_phase("Paused", "Budget")
            assert "default/min-available" in status["blocker"]["message"]
            assert "default/min-available" in run_operator_command("pool status")
            assert not any(name.startswith(MIN_AVAILABLE.name) for name in history.deletion_times)

            run_operator_command("pool resume --surge --eviction-timeout 10m")
            wait_for_phase("Drained")
            wait_for_replicas(applications, GREEN_NODES)
            wait_for_backend_nodes(clients, GREEN_NODES)
    assert get_object("deployment", MIN_AVAILABLE.name)["spec"]["replicas"] == MIN_AVAILABLE.replicas
    assert history.min_ready_counts == {NO_BUDGET.name: 1, MAX_UNAVAILABLE.name: 3, MIN_AVAILABLE.name: 2}
    assert_traffic_left_before_evictions(clients, history, blue_pods)
    assert list_cordoned_nodes() == BLUE_NAMES


@pytest.mark.parametrize("idle_seconds", [POOL_IDLE_SECONDS, 0.3], ids=["idle-pools", "busy-pools"])
def test_a_graceful_deployment_on_one_node_loses_no_request(controller_pods, idle_seconds):
    """The first Pod is evicted while it has traffic, so it needs its preStop hook. No busy connection is reset."""
    deploy_applications([GRACEFUL], [PACKAGE_NODE])
    wait_for_controller_pods()
    with open_clients([GRACEFUL]) as clients, record_pod_history() as history:
        wait_for_backend_nodes(clients, [PACKAGE_NODE])
        with assert_no_failed_http_requests(clients, idle_seconds):
            run_operator_command(f"{BLUE_DRAIN_COMMAND} --steps 100 --step-soak 0s")
            wait_for_phase("Drained")
            wait_for_backend_nodes(clients, GREEN_NODES)
    assert history.min_ready_counts == {GRACEFUL.name: 1}


def test_traffic_moves_to_green_pods_before_any_eviction(controller_pods):
    application = Application("spread", len(NODES))
    deploy_applications([application], NODES)
    wait_for_controller_pods()
    blue_pods = [name for name, node in get_pod_nodes().items() if node in BLUE_NAMES]
    with open_clients([application]) as clients, record_pod_history() as history:
        wait_for_backend_nodes(clients, NODES)
        with assert_no_failed_http_requests(clients):
            run_operator_command(f"{BLUE_DRAIN_COMMAND} --steps 50,100 --step-soak 15s")
            wait_for_phase("Shifting", trafficPercent=50)
            wait_for_phase("Shifting", trafficPercent=100)
            run_operator_command("pool pause")
            wait_for_phase("Paused", "Requested")
            wait_for_backend_nodes(clients, GREEN_NODES)
            wait_for_pooled_connections(clients, GREEN_NODES, POOL_SIZE)
            assert not history.deletion_times

            run_operator_command("pool complete")
            wait_for_phase("Drained")
    first_eviction_time = min(history.deletion_times.values())
    results = [result for client in clients for result in client.results]
    assert all(result.start_time < first_eviction_time for result in results if result.node in BLUE_NAMES)
    assert_traffic_left_before_evictions(clients, history, blue_pods)


@pytest.mark.parametrize("nodes, eviction_count", [(NODES, 0), (BLUE_NODES, 1)], ids=["existing", "replacement"])
def test_a_green_pod_that_refuses_connections_pauses_the_drain(controller_pods, nodes, eviction_count):
    """The green Pod is ready. Either it exists before the drain, or it replaces the first evicted Pod."""
    application = Application("refusing", len(nodes), refusing_node=CONTROL_PLANE.name)
    deploy_applications([application], nodes)
    wait_for_controller_pods()
    with open_clients([application]) as all_clients, record_pod_history() as history:
        # Traefik has no passive health check, so it sends requests to the green Pod with or without a drain.
        clients = [client for client in all_clients if not client.uses_ingress]
        with generate_http_load(clients):
            run_operator_command(f"{BLUE_DRAIN_COMMAND} --step-soak 2s --batch-soak 30s")
            print(wait_for_phase("Paused", "FailedConnects", trafficPercent=0)["blocker"]["message"])
            wait_for_backend_nodes(clients, BLUE_NODES[eviction_count:])
            assert not get_object("zoneshifts")["items"]
    assert len(history.deletion_times) == eviction_count
