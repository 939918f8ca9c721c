"""Rollbacks, controller failures and overlapping drains, under load."""

import contextlib

import pytest

from lab import wait_until

from . import TIMEOUT, render_template
from .api import get_object, run_kubectl
from .applications import Application, deploy_applications, get_pod_nodes, wait_for_replicas
from .http_load import (
    POOL_SIZE,
    assert_no_failed_http_requests,
    open_clients,
    wait_for_backend_nodes,
    wait_for_pooled_connections,
)
from .node import CONTROL_PLANE, DAEMONSET_WORKER, NODES, PACKAGE_NODE
from .pools import (
    BLUE_NODES,
    DRAIN_COMMAND,
    GREEN_NODES,
    ControllerProcess,
    apply_temporarily,
    list_cordoned_nodes,
    run_operator_command,
    wait_for_phase,
)

PHASES = ("Pending", "Cordoning", "Shifting", "Paused", "Draining", "Soaking", "Drained")
SHIFTED_PHASES = ("Shifting", "Paused", "Draining", "Soaking")
# It has Pods on the blue pool in every phase, so it shows where the traffic may go.
DAEMON = Application("daemon", None)
BUDGETED = Application("budgeted", 2, {"minAvailable": 2})


@pytest.fixture
def controller(node_pools):
    process = ControllerProcess()
    yield process
    process.kill()


@contextlib.contextmanager
def run_applications():
    """Yields the clients of DAEMON. Both applications are under load in the block, and no request may fail."""
    deploy_applications([DAEMON, BUDGETED], BLUE_NODES)
    with open_clients([DAEMON]) as daemon_clients, open_clients([BUDGETED]) as budgeted_clients:
        wait_for_backend_nodes(daemon_clients, NODES)
        wait_for_backend_nodes(budgeted_clients, BLUE_NODES)
        with assert_no_failed_http_requests(daemon_clients + budgeted_clients):
            yield daemon_clients


@contextlib.contextmanager
def deny_cordon(node):
    with apply_temporarily(render_template("deny-cordon.yaml", node=node.name)):
        wait_until(lambda: "deny-cordon" in try_cordon(node), TIMEOUT, interval=0.2)
        yield


def try_cordon(node):
    """Returns the error of a dry run, or an empty string."""
    try:
        run_kubectl("patch", "node", node.name, "--dry-run=server", '--patch={"spec": {"unschedulable": true}}')
    except AssertionError as error:
        return str(error)
    return ""


def wait_for_green_traffic(clients):
    wait_for_backend_nodes(clients, GREEN_NODES)
    wait_for_pooled_connections(clients, GREEN_NODES, POOL_SIZE)


def step_through_phases():
    """Starts a drain, and yields each of PHASES while the drain cannot leave that phase."""
    with deny_cordon(PACKAGE_NODE):
        run_operator_command(f"shift start {DAEMONSET_WORKER.zone} --for 10m")
        try:
            run_operator_command(
                f"{DRAIN_COMMAND} --selector pool=blue --steps 100 --step-soak 1h --soak 1h --rebalance 20s"
            )
            wait_for_phase("Pending", "ZoneShift")
            yield "Pending"
        finally:
            run_operator_command(f"shift cancel {DAEMONSET_WORKER.zone}")
        wait_for_phase("Cordoning", "CordonsPending")
        yield "Cordoning"
    wait_for_phase("Shifting", trafficPercent=100)
    yield "Shifting"
    run_operator_command("pool pause")
    wait_for_phase("Paused", "Requested")
    yield "Paused"
    run_operator_command("pool resume --step-soak 0s")
    wait_for_phase("Draining", "Budget")
    yield "Draining"
    run_operator_command("pool resume --surge")
    wait_for_phase("Soaking")
    yield "Soaking"
    run_operator_command("pool complete")
    wait_for_phase("Drained")
    yield "Drained"


def assert_pool_is_drained():
    wait_for_phase("Drained")
    wait_for_replicas([DAEMON, BUDGETED], GREEN_NODES)
    assert get_object("deployment", BUDGETED.name)["spec"]["replicas"] == BUDGETED.replicas
    assert list_cordoned_nodes() == [node.name for node in BLUE_NODES]


@pytest.mark.parametrize("phase", PHASES)
def test_rollback(controller, phase):
    with run_applications() as clients:
        controller.start()
        run_kubectl("cordon", DAEMONSET_WORKER.name)
        original_pods = get_pod_nodes()
        with contextlib.closing(step_through_phases()) as phases:
            assert phase in phases
            if phase in SHIFTED_PHASES:
                wait_for_green_traffic(clients)
            run_operator_command("pool rollback")
            wait_for_phase("RolledBack")
        wait_for_backend_nodes(clients, NODES)
        # Only the end of a shift rebalances connections. The blue pool's share is two thirds.
        if phase in SHIFTED_PHASES:
            wait_for_pooled_connections(clients, BLUE_NODES, POOL_SIZE // 3)
        assert list_cordoned_nodes() == [DAEMONSET_WORKER.name]
        assert not get_object("zoneshifts")["items"]
        assert (get_pod_nodes() == original_pods) == (phase not in ("Soaking", "Drained"))


def test_a_drain_finishes_if_the_controller_is_killed_in_each_phase(controller):
    with run_applications() as clients:
        controller.start()
        for phase in step_through_phases():
            controller.kill()
            controller.start()
            wait_for_phase(phase)
            if phase in SHIFTED_PHASES:
                wait_for_green_traffic(clients)
        assert_pool_is_drained()


def test_traffic_returns_if_the_controller_stays_down_past_the_pool_lease(controller):
    with run_applications() as clients:
        # A slice keeps its marks until its next write, so the ingress returns only with a controller.
        service_clients = [client for client in clients if not client.uses_ingress]
        controller.start("--pool-lease=15s")
        for phase in step_through_phases():
            if phase not in SHIFTED_PHASES:
                continue
            wait_for_green_traffic(clients)
            controller.kill()
            wait_for_backend_nodes(service_clients, NODES)
            wait_for_pooled_connections(service_clients, BLUE_NODES, 1)
            controller.start("--pool-lease=15s")
            if phase == "Paused":
                wait_for_backend_nodes(clients, NODES)
            else:
                wait_for_green_traffic(clients)
            wait_for_phase(phase)
        assert_pool_is_drained()


def test_overlapping_drains_run_in_sequence_and_keep_each_others_cordons(controller):
    with run_applications() as clients:
        command = f"{DRAIN_COMMAND} --steps 100 --step-soak 1h --soak 0s --surge"
        controller.start()
        run_operator_command(f"{command} --name first --selector kubernetes.io/hostname={PACKAGE_NODE.name}")
        wait_for_phase("Shifting", name="first", trafficPercent=100)
        run_operator_command(f"{command} --name second --selector pool=blue")
        wait_for_phase("Pending", "AnotherDrain", name="second")
        wait_for_backend_nodes(clients, [CONTROL_PLANE, DAEMONSET_WORKER])
        assert list_cordoned_nodes() == [PACKAGE_NODE.name]

        run_operator_command("pool complete first")
        wait_for_phase("Drained", name="first")
        wait_for_phase("Shifting", name="second", trafficPercent=100)
        wait_for_green_traffic(clients)
        assert list_cordoned_nodes() == [node.name for node in BLUE_NODES]

        run_operator_command("pool rollback second")
        wait_for_phase("RolledBack", name="second")
        wait_for_backend_nodes(clients, NODES)
        assert list_cordoned_nodes() == [PACKAGE_NODE.name]
