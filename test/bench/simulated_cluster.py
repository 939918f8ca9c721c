"""Nodes without kubelets, with the labels, conditions and images of those in a cloud provider's cluster."""

import hashlib
import ipaddress
import sys
from typing import Iterable

from lab import ROOT, objects
from lab.control_plane import ControlPlane, get_collection_path
from lab.netns import Process
from lab.objects import Object

ZONES = ("a", "b", "c")
POOLS = ("blue", "green")
POOL_LABEL = "pool"
# A kubelet reports at most 50.
IMAGE_COUNT = 30
NODE_RANGE = ipaddress.ip_network("10.128.0.0/16")
RESOURCES = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "200Gi", "pods": "110", "hugepages-2Mi": "0"}
CONDITIONS = (
    ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
)


def get_node_name(index: int) -> str:
    return f"node-{index:05}"


def get_node_address(index: int) -> str:
    return str(NODE_RANGE[index + 1])


def get_node_zone(index: int) -> str:
    return ZONES[index % len(ZONES)]


def get_node_pool(index: int) -> str:
    return POOLS[index % len(POOLS)]


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def make_image(index: int) -> Object:
    repository = f"registry.example.com/platform/application-{index}"
    names = [f"{repository}@sha256:{compute_digest(repository)}", f"{repository}:v1.{index}.0"]
    return {"names": names, "sizeBytes": 10_000_000 * (index + 1)}


def make_simulated_node(index: int) -> Object:
    name, zone, timestamp = get_node_name(index), get_node_zone(index), objects.make_timestamp(-86400)
    labels = {
        POOL_LABEL: get_node_pool(index),
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/instance-type": "standard-16",
        "beta.kubernetes.io/os": "linux",
        "failure-domain.beta.kubernetes.io/region": "region-1",
        "failure-domain.beta.kubernetes.io/zone": zone,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "standard-16",
        "topology.kubernetes.io/region": "region-1",
    }
    node = objects.make_node(name, zone, [get_node_address(index)], labels, providerID=f"example:///{zone}/{name}")
    node["metadata"]["annotations"] = {
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    node["status"]["addresses"].append({"type": "Hostname", "address": name})
    times = {"lastHeartbeatTime": timestamp, "lastTransitionTime": timestamp}
    node["status"] |= {
        "capacity": RESOURCES,
        "allocatable": RESOURCES,
        "conditions": [dict(zip(("type", "status", "reason", "message"), values)) | times for values in CONDITIONS],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": [make_image(index % 100 + offset) for offset in range(IMAGE_COUNT)],
        "nodeInfo": {
            **{key: compute_digest(key + name)[:32] for key in ("machineID", "systemUUID", "bootID")},
            "architecture": "amd64",
            "containerRuntimeVersion": "containerd://2.1.4",
            "kernelVersion": "6.12.40",
            "kubeletVersion": "v1.34.3",
            "operatingSystem": "linux",
            "osImage": "Debian GNU/Linux 13 (trixie)",
        },
    }
    return node


def create_objects(control_plane: ControlPlane, items: Iterable[Object]) -> None:
    """Sends one POST for each item. Of the built-in kinds, only a Node keeps its status in that request."""
    control_plane.run_in_parallel(lambda item: control_plane.call_api("POST", get_collection_path(item), item), items)


def start_simulated_agents(control_plane: ControlPlane) -> Process:
    """One process answers on the health ports of all Nodes."""
    control_plane.namespace.run_ip(f"route add local {NODE_RANGE} dev lo")
    process = control_plane.namespace.spawn(sys.executable, "-Bm", "bench.simulated_agents", cwd=ROOT / "test")
    process.wait_for_output("ready")
    return process


def create_simulated_nodes(control_plane: ControlPlane, node_count: int) -> None:
    create_objects(control_plane, map(make_simulated_node, range(node_count)))
