"""How long `pool plan` takes with 5,000 simulated Nodes, beside the bare lists that it needs. Then a drain starts.

A size is the number of Deployments and the Pods of each. Each Deployment has a Service and a budget, and every fifth an
autoscaler. Half of the Nodes are in the pool. There is one Node for six Pods, and at most 5,000.
"""

import argparse
import concurrent.futures
import ipaddress
import json
import pathlib
import statistics
import tempfile
import time
from typing import Callable, Iterator

from lab import objects, wait_until
from lab.control_plane import ControlPlane, get_collection_path, get_object_path
from lab.objects import Object

from .cluster import ClusterSpec
from .pool_drain import measure_drain
from .proxies import Proxy
from .report import format_duration, print_table, report_progress, save_results
from .simulated_cluster import create_objects, create_simulated_nodes, get_node_name, get_node_zone

SPECS = [ClusterSpec(3000, 10)]
NODE_LIMIT = 5000
PODS_PER_NODE = 6
RUN_COUNT = 5
POD_RANGE = ipaddress.ip_network("10.64.0.0/12")
LIST_PATHS = (
    "/api/v1/nodes?labelSelector=pool%3Dblue&",
    *(f"/api/v1/{plural}?" for plural in ("nodes", "pods", "services", "persistentvolumes")),
    *(f"/apis/apps/v1/{plural}?" for plural in ("deployments", "statefulsets")),
    "/apis/discovery.k8s.io/v1/endpointslices?",
    "/apis/policy/v1/poddisruptionbudgets?",
    "/apis/autoscaling/v1/horizontalpodautoscalers?",
)


def make_pod_spec(index: int) -> Object:
    container = {
        "name": "application",
        "image": f"registry.example.com/platform/application-{index}:v1.0.0",
        "ports": [{"containerPort": 8080}],
        "env": [{"name": f"SETTING_{number}", "value": f"value-{index}-{number}"} for number in range(5)],
        "resources": {"requests": {"cpu": f"{100 + index % 900}m", "memory": f"{128 + index % 2000}Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
    }
    return {"containers": [container], "nodeSelector": {"kubernetes.io/os": "linux"}}


def make_application(index: int, replica_count: int, node_count: int) -> Iterator[Object]:
    name = f"application-{index}"
    labels = {"app.kubernetes.io/component": "server", "app.kubernetes.io/name": name}
    metadata, selector = {"name": name, "namespace": "default"}, {"matchLabels": labels}
    template = {"metadata": {"labels": labels}, "spec": make_pod_spec(index)}
    yield {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata,
        "spec": {"replicas": replica_count, "selector": selector, "template": template},
    }
    counts = {"currentHealthy": replica_count, "desiredHealthy": replica_count - 1, "expectedPods": replica_count}
    yield {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata,
        "spec": {"selector": selector, "maxUnavailable": 1},
        "status": {"observedGeneration": 1, "disruptionsAllowed": 1, **counts},
    }
    if index % 5 == 0:
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 100}
        yield {"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec}
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-5d4c", "uid": name, "controller": True}
    endpoints = []
    for serial in range(index * replica_count, (index + 1) * replica_count):
        node_index, address = serial % node_count, str(POD_RANGE[serial + 1])
        pod_labels = {**labels, "pod-template-hash": "5d4c"}
        pod = objects.make_pod(f"{name}-{serial}", get_node_name(node_index), pod_labels, address)
        pod["metadata"]["ownerReferences"] = [owner]
        pod["spec"] |= make_pod_spec(index)
        endpoints.append(objects.make_endpoint(address, get_node_zone(node_index), get_node_name(node_index)))
        yield pod
    endpoint_slice = objects.make_endpoint_slice(name, endpoints)
    endpoint_slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] = "endpointslice-controller.k8s.io"
    yield endpoint_slice


def populate_cluster(control_plane: ControlPlane, spec: ClusterSpec, node_count: int) -> None:
    def create_application(index: int) -> None:
        for item in make_application(index, spec.endpoints, node_count):
            control_plane.call_api("POST", get_collection_path(item), item)
            if "status" in item:
                control_plane.call_api("PATCH", get_object_path(item) + "/status", {"status": item["status"]})

    control_plane.install_manifests()
    create_simulated_nodes(control_plane, node_count)
    report_progress(f"created {node_count} Nodes")
    control_plane.run_in_parallel(create_application, range(spec.services))
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [objects.make_port(80)]}}
    create_objects(
        control_plane, ({**service, "metadata": {"name": f"application-{index}"}} for index in range(spec.services))
    )


def fetch_bare_lists(control_plane: ControlPlane, pool: concurrent.futures.Executor) -> None:
    def fetch_list(path: str) -> None:
        headers = {"Accept": "application/vnd.kubernetes.protobuf"}
        status, _ = control_plane.send_raw_request("GET", path + "resourceVersion=0", headers=headers)
        assert status == 200, f"GET {path} returned {status}"

    list(pool.map(fetch_list, LIST_PATHS))


def measure_median(action: Callable[[], object]) -> float:
    durations = []
    for _ in range(RUN_COUNT):
        start_time = time.monotonic()
        action()
        durations.append(time.monotonic() - start_time)
    return statistics.median(durations)


def measure_plan(program: pathlib.Path, spec: ClusterSpec) -> dict[str, str]:
    pod_count = spec.services * spec.endpoints
    node_count = min(max(pod_count // PODS_PER_NODE, 2), NODE_LIMIT)
    with tempfile.TemporaryDirectory() as directory, ControlPlane(pathlib.Path(directory)) as control_plane:
        populate_cluster(control_plane, spec, node_count)
        report_progress(f"created {pod_count} Pods")
        kubeconfig = control_plane.write_kubeconfig("admin")

        def run_plan(*flags: str) -> str:
            command = "pool", "plan", "--selector", "pool=blue", "--kubeconfig", str(kubeconfig), *flags
            return control_plane.namespace.run(program, *command)

        plan = json.loads(wait_until(lambda: run_plan("-o", "json")))
        with concurrent.futures.ThreadPoolExecutor(len(LIST_PATHS)) as pool:
            baseline = measure_median(lambda: fetch_bare_lists(control_plane, pool))
        duration = measure_median(run_plan)
        drain_figures = measure_drain(control_plane, program)
    return {
        "Nodes": str(node_count),
        "Pods": str(pod_count),
        "Deployments": str(spec.services),
        "Pods to evict": str(plan["podCount"]),
        "Bare lists": format_duration(baseline),
        "pool plan": f"{format_duration(duration)} ({duration / baseline:.1f})",
        **drain_figures,
    }


def run_suite(options: argparse.Namespace, proxies: list[Proxy]) -> None:
    results = [measure_plan(options.zoneproxy, spec) for spec in options.sizes or SPECS]
    save_results("pool-plan", options.versions, results)
    print_table([[name, *(figures[name] for figures in results)] for name in results[0]])
