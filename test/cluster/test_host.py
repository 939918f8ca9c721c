"""The life cycle of the host that runs the package."""

import pytest

from lab import wait_until

from . import SOURCE_DIRECTORY, TIMEOUT
from .agents import AGENT_SELECTOR, run_join_script, start_agents, wait_for_unit
from .api import count_restarts, list_pods, run_kubectl, wait_for_pods
from .node import CONTROL_PLANE, DAEMONSET_NODES, DAEMONSET_WORKER, NODES, PACKAGE_NODE
from .provision import KUBEADM_CONFIG, join_node, wait_for_workload
from .traffic import assert_no_failed_requests, open_paths, roll_application, wait_for_path_backends

RELEASE_UNIT = "/etc/systemd/system/zoneproxy-release.service"


def wait_for_release_checks(count):
    """Waits until the timer has run the release unit `count` more times, or has been stopped by it."""

    def get_last_run():
        return PACKAGE_NODE.get_unit_property("InactiveEnterTimestampMonotonic", "zoneproxy-release.service")

    for _ in range(count):
        previous = get_last_run()
        wait_until(lambda: get_last_run() != previous or not PACKAGE_NODE.has_agent_rules(), TIMEOUT, interval=1)


@pytest.mark.parametrize("joined_with", ["current", "0.1.0"])
def test_kubelet_certificate_repair_keeps_the_agent(paths, joined_with):
    """Follows "Kubelet client certificate rotation fails" in kubeadm's troubleshooting guide."""
    if joined_with == "0.1.0":
        old_unit = (SOURCE_DIRECTORY / "manifests/release-0.1.0.service").read_text()
        PACKAGE_NODE.run_command(f"cat >{RELEASE_UNIT}; systemctl daemon-reload", old_unit)
        PACKAGE_NODE.run_command("dpkg --install /root/zoneproxy.deb")
        wait_for_unit()
    identity = f"--org system:nodes --client-name system:node:{PACKAGE_NODE.name}"
    new_config = CONTROL_PLANE.run_command(f"kubeadm kubeconfig user {identity} --config {KUBEADM_CONFIG}")
    try:
        with assert_no_failed_requests(paths):
            PACKAGE_NODE.run_command("rm /etc/kubernetes/kubelet.conf /var/lib/kubelet/pki/kubelet-client*")
            try:
                wait_for_release_checks(2)
            finally:
                PACKAGE_NODE.run_command("cat >/etc/kubernetes/kubelet.conf; systemctl restart kubelet", new_config)
            assert PACKAGE_NODE.has_agent_rules()
            assert PACKAGE_NODE.get_unit_property("UnitFileState") == "enabled"
            roll_application()
            wait_for_path_backends(paths)
    finally:
        run_join_script()


def test_kubeadm_reset_releases_the_host():
    PACKAGE_NODE.run_command(f"zoneproxy shift start {DAEMONSET_WORKER.zone} --for 1h --local")
    # The release must not depend on the timer's first run.
    wait_for_release_checks(1)
    try:
        PACKAGE_NODE.run_command("kubeadm reset --force")
        wait_until(lambda: "zoneproxy" not in PACKAGE_NODE.run_command("nft list ruleset").lower(), 60, interval=1)
        wait_until(lambda: not PACKAGE_NODE.run_command("find /var/lib/zoneproxy -name shifts.json"))
        for unit in "zoneproxy.service", "zoneproxy-release.timer":
            assert PACKAGE_NODE.get_unit_property("UnitFileState", unit) == "disabled"
            assert PACKAGE_NODE.get_unit_property("ActiveState", unit) == "inactive"
    finally:
        run_kubectl("delete", "node", PACKAGE_NODE.name)
        run_kubectl("delete", "pods", "--force", f"--field-selector=spec.nodeName={PACKAGE_NODE.name}")
        join_node(PACKAGE_NODE)
        start_agents()
        wait_for_workload()
    with open_paths() as paths:
        wait_for_path_backends(paths)


def test_package_to_daemonset_and_back_keeps_a_local_shift(paths):
    def run_in_pod(command):
        name = list_pods(AGENT_SELECTOR, PACKAGE_NODE)[0]["metadata"]["name"]
        return run_kubectl("--namespace=kube-system", "exec", name, "--", *command.split())

    own_paths = [path for path in paths if path.node == PACKAGE_NODE and path.kind == "ClusterIP"]
    try:
        with assert_no_failed_requests(own_paths):
            PACKAGE_NODE.run_command("zoneproxy shift start zone-c --for 1h --local; systemctl disable --now zoneproxy")
            run_kubectl("label", "node", PACKAGE_NODE.name, "zoneproxy.io/agent-")
            wait_for_pods(AGENT_SELECTOR, NODES)
            assert count_restarts(list_pods(AGENT_SELECTOR, PACKAGE_NODE)[0]) == 0
            assert "zone-c" in run_in_pod("zoneproxy status")
            wait_for_path_backends(own_paths, [CONTROL_PLANE, PACKAGE_NODE])
            run_in_pod("zoneproxy shift cancel zone-c --local")
            run_in_pod("zoneproxy shift start zone-a --for 1h --local")

            run_kubectl("label", "node", PACKAGE_NODE.name, "zoneproxy.io/agent=package")
            wait_for_pods(AGENT_SELECTOR, DAEMONSET_NODES)
            PACKAGE_NODE.run_command("systemctl enable --now zoneproxy")
            assert "zone-a" in PACKAGE_NODE.run_command("zoneproxy status")
            wait_for_path_backends(own_paths, [PACKAGE_NODE, DAEMONSET_WORKER])
            PACKAGE_NODE.run_command("zoneproxy shift cancel zone-a --local")
            wait_for_path_backends(own_paths)
    finally:
        PACKAGE_NODE.run_command("rm -f /var/lib/zoneproxy/shifts.json")
        start_agents()
