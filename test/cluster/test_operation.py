"""Routine operation and outages, under load."""

import json
import re
import time

import pytest

from lab import wait_until
from lab.traffic import fetch_url, wait_for_backends

from . import TIMEOUT
from .agents import AGENT_LABEL, AGENT_SELECTOR, wait_for_unit
from .api import (
    count_restarts,
    get_object,
    get_pod_addresses,
    is_pod_ready,
    list_pods,
    run_kubectl,
    wait_for_pods,
    wait_for_rollout,
)
from .node import CONTROL_PLANE, DAEMONSET_NODES, DAEMONSET_WORKER, NODES, PACKAGE_NODE
from .provision import wait_for_workload
from .traffic import (
    HOST_PORT,
    assert_no_failed_requests,
    generate_load,
    open_paths,
    roll_application,
    wait_for_path_backends,
)


@pytest.mark.short
def test_rolling_update_of_the_application(paths):
    old_addresses = {get_pod_addresses(pod) for pod in list_pods("app=web")}
    with assert_no_failed_requests(paths):
        roll_application()
        wait_for_path_backends(paths)
    assert old_addresses.isdisjoint(get_pod_addresses(pod) for pod in list_pods("app=web"))


@pytest.mark.short
def test_rolling_update_of_the_agents(paths):
    old_pods = {pod["metadata"]["uid"] for pod in list_pods(AGENT_SELECTOR)}
    old_pid = PACKAGE_NODE.get_unit_property("MainPID")
    with assert_no_failed_requests(paths):
        run_kubectl("--namespace=kube-system", "rollout", "restart", "daemonset/zoneproxy")
        PACKAGE_NODE.run_command("dpkg --install /root/zoneproxy.deb")
        wait_until(lambda: PACKAGE_NODE.get_unit_property("MainPID") not in ("0", old_pid), TIMEOUT)
        wait_for_unit()
        wait_for_rollout("daemonset/zoneproxy")
    for pod in wait_for_pods(AGENT_SELECTOR, DAEMONSET_NODES):
        assert pod["metadata"]["uid"] not in old_pods and count_restarts(pod) == 0


def test_an_agent_that_cannot_sync_passes_the_startup_probe_and_fails_the_readiness_probe(paths):
    def find_readiness_failure():
        uids = [pod["metadata"]["uid"] for pod in list_pods(AGENT_SELECTOR, DAEMONSET_WORKER)]
        return any(
            event["involvedObject"].get("uid") in uids and re.match("Readiness probe failed.* 503", event["message"])
            for event in get_object("events", "--namespace=kube-system")["items"]
        )

    with assert_no_failed_requests(paths):
        run_kubectl("label", "node", DAEMONSET_WORKER.name, f"{AGENT_LABEL}=package")
        wait_for_pods(AGENT_SELECTOR, (CONTROL_PLANE,))
        # An agent that finds a snapshot is ready without the API server.
        DAEMONSET_WORKER.run_command("rm -f /run/zoneproxy/snapshot")
        run_kubectl("delete", "clusterrolebinding", "zoneproxy")
        try:
            run_kubectl("label", "node", DAEMONSET_WORKER.name, f"{AGENT_LABEL}-")
            wait_until(find_readiness_failure, TIMEOUT, interval=1)
            assert not is_pod_ready(list_pods(AGENT_SELECTOR, DAEMONSET_WORKER)[0])
        finally:
            run_kubectl("apply", "--filename=deploy/rbac.yaml")
        assert not any(map(count_restarts, wait_for_pods(AGENT_SELECTOR, DAEMONSET_NODES)))


@pytest.mark.short
def test_zone_shift(paths):
    shifted = DAEMONSET_WORKER
    admin_config = CONTROL_PLANE.run_command("cat /etc/kubernetes/admin.conf")
    PACKAGE_NODE.run_command("mkdir -p ~/.kube; cat >~/.kube/config", admin_config)
    outside = next(path.source for path in paths if path.kind == "NodePort")
    with assert_no_failed_requests(paths):
        PACKAGE_NODE.run_command(f"zoneproxy shift start {shifted.zone} --for 10m")
        try:
            wait_for_path_backends(paths, [node for node in NODES if node != shifted])
            statuses = [
                fetch_url(outside, shifted.addresses.ipv4, 10256, page).status for page in ("/healthz", "/readyz")
            ]
            assert statuses == [503, 200]
        finally:
            PACKAGE_NODE.run_command(f"zoneproxy shift cancel {shifted.zone}")
        wait_for_path_backends(paths)


def test_a_service_takes_precedence_over_a_host_port(paths):
    """The agent's hooks are registered first after portmap's, and then before them."""
    path = next(path for path in paths if (path.kind, path.node) == ("hostPort", PACKAGE_NODE))
    specification = {
        "selector": {"app": "web"},
        "externalIPs": [path.address],
        "ports": [{"port": HOST_PORT, "targetPort": 8080}],
    }
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "overlap"}, "spec": specification}
    expected = {get_pod_addresses(pod).ipv4 for pod in list_pods("app=web")}
    run_kubectl("apply", "--filename=-", stdin=json.dumps(service))
    try:
        PACKAGE_NODE.run_command("systemctl stop zoneproxy; zoneproxy cleanup; systemctl start zoneproxy")
        wait_for_backends(expected, path.source, path.address, path.port, timeout=30)
        PACKAGE_NODE.run_command("iptables-save -t nat >/run/nat; nft delete table ip nat; iptables-restore /run/nat")
        wait_for_backends(expected, path.source, path.address, path.port, timeout=30)
    finally:
        run_kubectl("delete", "service", "overlap")


@pytest.mark.parametrize(
    "failed_node",
    [pytest.param(PACKAGE_NODE, marks=pytest.mark.short, id="package"), pytest.param(DAEMONSET_WORKER, id="daemonset")],
)
def test_power_off_and_reboot(failed_node):
    survivors = [node for node in NODES if node != failed_node]
    (web_pod,), (client_pod,) = list_pods("app=web", failed_node), list_pods("app=client", failed_node)
    with open_paths(survivors) as paths:
        wait_for_path_backends(paths)
        with generate_load(paths) as loads:
            failed_node.power_off()
            power_off_time = time.monotonic()
            try:
                wait_for_path_backends(paths, survivors)
                # Kubernetes still has the endpoint as ready, so the agents have excluded it by themselves.
                assert is_pod_ready(get_object("pod", web_pod["metadata"]["name"]))
            finally:
                failed_node.power_on()

            def has_restarted(pod):
                return count_restarts(get_object("pod", pod["metadata"]["name"])) > count_restarts(pod)

            wait_until(lambda: has_restarted(web_pod) and has_restarted(client_pod), TIMEOUT, interval=1)
            wait_for_workload()
            wait_for_path_backends(paths)
    with open_paths([failed_node]) as paths:
        wait_for_path_backends(paths)

    # A request that is established at the power-off is lost. A pending connect moves to another backend.
    failure_times = [request.started - power_off_time for load in loads.values() for request in load.get_failures()]
    assert len(failure_times) <= len(loads) // 2 and max(failure_times, default=0) <= 0, failure_times
