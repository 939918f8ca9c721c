"""A blue and a green node pool, the controller, and `zoneproxy pool` under the operator role."""

import contextlib
import pathlib
import signal
from typing import Any, Iterator, Optional

import yaml

from lab import wait_until, wait_until_equal
from lab.control_plane import read_slice_policy
from lab.netns import Process

from . import KUBECONFIG, RUN_DIRECTORY, TIMEOUT, network, render_template
from .agents import edit_manifest
from .api import get_object, list_pods, run_admin_command, run_kubectl, wait_for_pods, wait_for_rollout
from .images import PACKAGE_PROGRAM
from .node import CONTROL_PLANE, DAEMONSET_WORKER, NODES, PACKAGE_NODE
from .provision import wait_for_workload

BLUE_NODES = (PACKAGE_NODE, DAEMONSET_WORKER)
GREEN_NODES = (CONTROL_PLANE,)
# Traefik keeps spare connections that carry no request during a drain, so they last until the connection timeout.
DRAIN_COMMAND = "pool drain --connection-timeout 10s --batch-soak 0s"
CONTROLLER_SELECTOR = "app=zoneproxy-controller"
CONTROLLER_KUBECONFIG = RUN_DIRECTORY / "controller.kubeconfig"
OPERATOR_KUBECONFIG = RUN_DIRECTORY / "operator.kubeconfig"
OPERATOR_BINDING = {
    "apiVersion": "rbac.authorization.k8s.io/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "operator"},
    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "zoneproxy-operator"},
    "subjects": [{"kind": "ServiceAccount", "name": "operator", "namespace": "kube-system"}],
}
OPERATOR_ACCOUNT = {
    "apiVersion": "v1",
    "kind": "ServiceAccount",
    "metadata": {"name": "operator", "namespace": "kube-system"},
}


@contextlib.contextmanager
def apply_temporarily(manifest: str) -> Iterator[None]:
    run_kubectl("apply", "--filename=-", stdin=manifest)
    try:
        yield
    finally:
        run_kubectl("delete", "--filename=-", stdin=manifest)


def write_kubeconfig(path: pathlib.Path, service_account: str) -> None:
    config = yaml.safe_load(KUBECONFIG.read_text())
    token = run_kubectl("--namespace=kube-system", "create", "token", service_account, "--duration=24h")
    config["users"][0]["user"] = {"token": token.strip()}
    path.write_text(yaml.safe_dump(config))


@contextlib.contextmanager
def create_pools() -> Iterator[None]:
    """Also adds the slice policy, the operator and Traefik. It stops `web`, which needs a node in every zone."""
    objects = yaml.safe_dump_all([*read_slice_policy(), OPERATOR_ACCOUNT, OPERATOR_BINDING])
    try:
        run_kubectl("scale", "deployment/web", "--replicas=0")
        for pool, nodes in ("blue", BLUE_NODES), ("green", GREEN_NODES):
            run_kubectl("label", "--overwrite", "nodes", *(node.name for node in nodes), f"pool={pool}")
        with apply_temporarily(f"{objects}---\n{render_template('ingress-controller.yaml')}"):
            write_kubeconfig(OPERATOR_KUBECONFIG, "operator")
            write_kubeconfig(CONTROLLER_KUBECONFIG, "zoneproxy-controller")
            wait_for_pods("app=traefik", GREEN_NODES)
            yield
    finally:
        run_kubectl("label", "nodes", "--all", "pool-")
        run_kubectl("scale", "deployment/web", f"--replicas={len(NODES)}")
        wait_for_workload()


def reset_pools() -> None:
    """Removes all drains, shifts, marks and cordons. No controller may be running."""
    for name in run_kubectl("get", "nodepooldrains", "--output=name").split():
        run_kubectl("patch", name, "--type=merge", '--patch={"metadata": {"finalizers": null}}')
    run_kubectl("delete", "nodepooldrains,zoneshifts", "--all")
    run_admin_command(PACKAGE_PROGRAM, "cleanup", "--cluster", f"--kubeconfig={KUBECONFIG}")
    run_kubectl("annotate", "nodes", "--all", "zoneproxy.io/pool-drain-")
    run_kubectl("uncordon", *(node.name for node in NODES))
    run_kubectl("--namespace=kube-system", "delete", "lease", "zoneproxy-controller", "--ignore-not-found")


def get_leader() -> Optional[str]:
    query = ("get", "lease", "zoneproxy-controller", "--ignore-not-found", "--output=jsonpath={.spec.holderIdentity}")
    return run_kubectl("--namespace=kube-system", *query) or None


@contextlib.contextmanager
def run_controller_pods() -> Iterator[None]:
    """Runs deploy/controller.yaml. Its two Pods are in different zones, so a drain evicts at least one."""
    try:
        with apply_temporarily(edit_manifest("controller.yaml", {})):
            yield
    finally:
        wait_until_equal(lambda: len(list_pods(CONTROLLER_SELECTOR)), 0, TIMEOUT, interval=0.5)


def wait_for_controller_pods() -> None:
    wait_for_rollout("deployment/zoneproxy-controller")
    wait_until(get_leader, TIMEOUT, interval=0.5)


class ControllerProcess:
    """One controller outside the nodes, under its ServiceAccount. Unlike a Pod, it stays down once it is killed."""

    def __init__(self) -> None:
        self.process: Optional[Process] = None

    def start(self, *flags: str) -> None:
        """Returns once it leads, which after a kill takes the duration of the Lease."""
        assert self.process is None, "the controller is running already"
        with contextlib.closing(network.open_namespace("switch")) as switch:
            self.process = switch.spawn(
                PACKAGE_PROGRAM, "controller", f"--kubeconfig={CONTROLLER_KUBECONFIG}", *flags, env={}
            )
        self.process.wait_for_output("leading, as", TIMEOUT)

    def kill(self) -> None:
        process, self.process = self.process, None
        if process:
            assert process.kill() == -signal.SIGKILL, f"the controller had exited:\n{process.read_output()}"


def run_operator_command(command_line: str) -> str:
    return run_admin_command(PACKAGE_PROGRAM, *command_line.split(), f"--kubeconfig={OPERATOR_KUBECONFIG}")


def wait_for_phase(phase: str, blocker: Optional[str] = None, name: str = "blue", **fields: Any) -> Any:
    """Returns the status of the drain `name` once it is current and has `phase`, the reason `blocker` and `fields`."""

    def get_matching_status() -> Any:
        drain = get_object("nodepooldrain", name)
        status = drain.get("status", {})
        expected = {"phase": phase, "observedGeneration": drain["metadata"]["generation"], **fields}
        assert expected.items() <= status.items(), f"expected {expected}, got {status}"
        assert blocker in (None, status.get("blocker", {}).get("reason")), f"expected {blocker}, got {status}"
        return status

    return wait_until(get_matching_status, TIMEOUT, interval=0.5)


def list_cordoned_nodes() -> list[str]:
    return [node["metadata"]["name"] for node in get_object("nodes")["items"] if node["spec"].get("unschedulable")]
