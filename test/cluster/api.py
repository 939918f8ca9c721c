"""kubectl and other administrator's commands, which run in the switch's namespace."""

import contextlib
import json
import os
from typing import Any, Optional

from lab import ROOT, wait_until
from lab.netns import Argument

from . import KUBECONFIG, RUN_DIRECTORY, TIMEOUT, DualStack, network
from .node import Node


def build_admin_environment() -> dict[str, str]:
    """The environment has no proxy variables, and keeps kubectl's cache out of the user's home directory."""
    return {"PATH": os.environ["PATH"], "KUBECONFIG": str(KUBECONFIG), "KUBECACHEDIR": str(RUN_DIRECTORY / "cache")}


def run_admin_command(*arguments: Argument, stdin: Optional[str] = None) -> str:
    with contextlib.closing(network.open_namespace("switch")) as switch:
        return switch.run(*arguments, input=stdin, env=build_admin_environment(), cwd=ROOT, timeout=2 * TIMEOUT)


def run_kubectl(*arguments: Argument, stdin: Optional[str] = None) -> str:
    return run_admin_command("kubectl", *arguments, stdin=stdin)


def get_object(*arguments: str) -> Any:
    return json.loads(run_kubectl("get", "--output=json", *arguments))


def list_pods(selector: str, node: Optional[Node] = None) -> list[Any]:
    pods = get_object("pods", "--all-namespaces", f"--selector={selector}")["items"]
    return [pod for pod in pods if not node or pod["spec"].get("nodeName") == node.name]


def is_pod_ready(pod: Any) -> bool:
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def get_pod_addresses(pod: Any) -> DualStack:
    return DualStack(*(item["ip"] for item in pod["status"]["podIPs"]))


def count_restarts(pod: Any) -> int:
    statuses = pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])
    return sum(status["restartCount"] for status in statuses)


def wait_for_pods(selector: str, nodes: tuple[Node, ...]) -> list[Any]:
    """Waits until each of `nodes` has one ready Pod that matches `selector`, and no other such Pod exists."""

    def check_pods() -> bool:
        pods[:] = list_pods(selector)
        states = sorted((pod["spec"].get("nodeName", ""), is_pod_ready(pod)) for pod in pods)
        assert states == sorted((node.name, True) for node in nodes), f"(node, ready) of {selector}: {states}"
        return True

    pods: list[Any] = []
    wait_until(check_pods, TIMEOUT, interval=0.5)
    return pods


def wait_for_rollout(resource: str, namespace: str = "kube-system") -> None:
    run_kubectl("--namespace", namespace, "rollout", "status", resource, f"--timeout={TIMEOUT}s")
