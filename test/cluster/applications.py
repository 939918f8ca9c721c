"""The applications of the pool tests, and a record of their Pods' readiness and evictions."""

import collections
import contextlib
import json
import subprocess
import threading
import time
from typing import Any, Iterator, NamedTuple, Optional, Sequence

import yaml

from lab import wait_until_equal

from . import TIMEOUT, network, render_template
from .api import build_admin_environment, is_pod_ready, list_pods, run_kubectl
from .node import NODES, Node

SELECTOR = "suite=pools"


class Application(NamedTuple):
    """An instance of manifests/application.yaml. With `replicas` None it is a DaemonSet, which no drain evicts."""

    name: str
    replicas: Optional[int]
    # The limit of its PodDisruptionBudget, such as {"maxUnavailable": 1}.
    budget: Optional[dict[str, int]] = None
    pre_stop_seconds: int = 0
    refusing_node: str = ""

    def build_objects(self) -> list[Any]:
        text = render_template("application.yaml", name=self.name, refusing_node=self.refusing_node)
        workload, *others = yaml.safe_load_all(text)
        pod_specification = workload["spec"]["template"]["spec"]
        if self.replicas is None:
            workload["kind"] = "DaemonSet"
            del pod_specification["topologySpreadConstraints"]
        else:
            workload["spec"]["replicas"] = self.replicas
        if self.pre_stop_seconds:
            pod_specification["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": self.pre_stop_seconds}}}
        if self.budget:
            budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": workload["metadata"]}
            others.append({**budget, "spec": {"selector": workload["spec"]["selector"], **self.budget}})
        return [workload, *others]


def get_pod_nodes() -> dict[str, str]:
    """Maps the name of each application Pod that is not being deleted to its node."""
    pods = [pod for pod in list_pods(SELECTOR) if "deletionTimestamp" not in pod["metadata"]]
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName", "") for pod in pods}


def wait_for_replicas(applications: Sequence[Application], nodes: Sequence[Node]) -> None:
    """Waits until the ready Pods of each Deployment are spread evenly over `nodes`, and it has no other Pod."""

    def count_pods() -> dict[tuple[str, str, bool], int]:
        return collections.Counter(
            (pod["metadata"]["labels"]["app"], pod["spec"].get("nodeName", ""), is_pod_ready(pod))
            for pod in list_pods(SELECTOR)
        )

    expected = {}
    for application in applications:
        for node in nodes if application.replicas else NODES:
            expected[application.name, node.name, True] = (application.replicas or len(nodes)) // len(nodes)
    wait_until_equal(count_pods, expected, TIMEOUT, interval=0.5)


def deploy_applications(applications: Sequence[Application], nodes: Sequence[Node]) -> None:
    """The other nodes are cordoned meanwhile, so the Pods need no affinity that would outlast the start."""
    other_names = [node.name for node in NODES if node not in nodes]
    if other_names:
        run_kubectl("cordon", *other_names)
    objects = [item for application in applications for item in application.build_objects()]
    run_kubectl("create", "--filename=-", stdin=yaml.safe_dump_all(objects))
    wait_for_replicas(applications, nodes)
    if other_names:
        run_kubectl("uncordon", *other_names)


def delete_applications() -> None:
    run_kubectl("delete", "deployments,daemonsets,services,ingresses,poddisruptionbudgets", f"--selector={SELECTOR}")
    wait_until_equal(lambda: len(list_pods(SELECTOR)), 0, TIMEOUT, interval=0.5)


class PodHistory:
    def __init__(self) -> None:
        # By Pod name, the monotonic time at which the watch reported its deletion.
        self.deletion_times: dict[str, float] = {}
        # By application, the lowest number of ready Pods after any deletion.
        self.min_ready_counts: dict[str, int] = {}
        self._ready_pods: dict[str, set[str]] = collections.defaultdict(set)

    def record_event(self, event: Any) -> None:
        assert event["type"] != "ERROR", event
        pod = event["object"]
        name, application = pod["metadata"]["name"], pod["metadata"]["labels"]["app"]
        ready_pods = self._ready_pods[application]
        if is_pod_ready(pod):
            ready_pods.add(name)
        else:
            ready_pods.discard(name)
        if "deletionTimestamp" in pod["metadata"]:
            self.deletion_times.setdefault(name, time.monotonic())
            count = len(ready_pods)
            self.min_ready_counts[application] = min(count, self.min_ready_counts.get(application, count))


@contextlib.contextmanager
def record_pod_history() -> Iterator[PodHistory]:
    history = PodHistory()
    path = f"/api/v1/namespaces/default/pods?watch=1&resourceVersion=0&labelSelector={SELECTOR}"
    command = ["kubectl", "get", f"--raw={path}"]
    with contextlib.closing(network.open_namespace("switch")) as switch, switch.enter():
        process = subprocess.Popen(command, stdout=subprocess.PIPE, env=build_admin_environment())

    def read_events() -> None:
        for line in process.stdout or ():
            if line.endswith(b"\n"):
                history.record_event(json.loads(line))

    thread = threading.Thread(target=read_events)
    with process:
        thread.start()
        try:
            yield history
            assert process.poll() is None, "the watch of the Pods has ended early"
        finally:
            process.kill()
            thread.join()
