"""Simulates the scheduler and the kubelets of a ZonalCluster. Deployments and budgets have their real controllers."""

import collections
import itertools
import threading
from typing import Any, Optional

from . import objects
from .control_plane import ApiError, get_object_path
from .objects import Object
from .zonal_cluster import ZonalCluster

CONTROLLERS = ("deployment", "replicaset", "disruption")
FIRST_POD_HOST, POD_HOST_COUNT = 64, 64


def make_deployment(name: str, replicas: int, **pod_spec: Any) -> Object:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": name}], **pod_spec}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


def make_budget(name: str, **rule: Any) -> Object:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, **rule},
    }


class SimulatedKubelets:
    """Binds each Pod to a schedulable node, makes it ready, and deletes it once it is terminating.

    Each node's server answers on all of its Pod addresses, so a deleted Pod still answers.
    """

    def __init__(self, cluster: ZonalCluster) -> None:
        self.cluster, self.api = cluster, cluster.control_plane
        self.allowed_nodes: Optional[set[str]] = None
        self.serials = itertools.count()
        for node in cluster.nodes.values():
            node.servers.run_ip(f"route add local 10.128.{node.subnet}.{FIRST_POD_HOST}/26 dev lo")
        self.controllers = self.api.start_controllers(*CONTROLLERS)
        self.is_stopping = threading.Event()
        self.thread = threading.Thread(target=self._run_loop)

    def __enter__(self) -> "SimulatedKubelets":
        self.thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self.is_stopping.set()
        self.thread.join()
        self.controllers.kill()

    def list_pods(self) -> list[Object]:
        return list(self.api.call_api("GET", "/api/v1/pods")["items"])

    def get_ready_pods(self, application: str) -> dict[str, str]:
        """Maps the address of each ready Pod to its node."""
        return {
            pod["status"]["podIP"]: pod["spec"]["nodeName"]
            for pod in self.list_pods()
            if pod["metadata"]["labels"]["app"] == application
            and "podIP" in pod["status"]
            and "deletionTimestamp" not in pod["metadata"]
        }

    def _bind_pod(self, pod: Object, path: str, siblings: "collections.Counter[tuple[str, str]]") -> None:
        application = pod["metadata"]["labels"]["app"]
        candidates = sorted((self.allowed_nodes or set(self.cluster.nodes)) - self.cluster.get_cordoned_nodes())
        if candidates:
            name = min(candidates, key=lambda name: siblings[application, name])
            siblings[application, name] += 1
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"kind": "Node", "name": name}}
            self.api.call_api("POST", f"{path}/binding", binding)

    def _sync_pods(self) -> None:
        pods = self.list_pods()
        siblings = collections.Counter((pod["metadata"]["labels"]["app"], pod["spec"].get("nodeName")) for pod in pods)
        for pod in pods:
            path = get_object_path({**pod, "apiVersion": "v1", "kind": "Pod"})
            if "deletionTimestamp" in pod["metadata"]:
                self.api.call_api("DELETE", f"{path}?gracePeriodSeconds=0")
            elif "nodeName" not in pod["spec"]:
                self._bind_pod(pod, path, siblings)
            elif "podIP" not in pod["status"]:
                host = FIRST_POD_HOST + next(self.serials) % (POD_HOST_COUNT - 1)
                address = f"10.128.{self.cluster.nodes[pod['spec']['nodeName']].subnet}.{host}"
                pod_status = objects.make_pod("", "", {}, address)["status"]
                self.api.call_api("PATCH", f"{path}/status", {"status": pod_status})

    def _run_loop(self) -> None:
        while not self.is_stopping.wait(0.2):
            try:
                self._sync_pods()
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
