"""Creates the cluster with kubeadm."""

import json
import pathlib
import shutil
import subprocess

from lab.control_plane import ADMISSION_API_VERSION

from . import (
    KUBECONFIG,
    POD_CIDRS,
    RUN_DIRECTORY,
    SERVICE_CIDRS,
    SOURCE_DIRECTORY,
    SWITCH_ADDRESSES,
    agents,
    images,
    network,
    render_template,
)
from .api import run_kubectl, wait_for_pods
from .node import CONTROL_PLANE, NODES, Node

ETCD_URL = f"http://{SWITCH_ADDRESSES.ipv4}:2379"
# The cluster is reachable only from its own namespaces.
BOOTSTRAP_TOKEN = "abcdef.0123456789abcdef"
KUBEADM_CONFIG = "/root/kubeadm.yaml"


def get_kubernetes_version() -> str:
    return subprocess.check_output(["kubeadm", "version", "--output=short"], text=True).strip()


def write_kubeadm_config(node: Node, proxy_mode: str = "iptables") -> None:
    registration = {
        "taints": [],
        "imagePullPolicy": "Never",
        "ignorePreflightErrors": ["all"],
        "kubeletExtraArgs": [
            {"name": "node-ip", "value": ",".join(node.addresses)},
            {"name": "node-labels", "value": f"topology.kubernetes.io/zone={node.zone}"},
        ],
    }
    config = render_template(
        "kubeadm.yaml",
        token=BOOTSTRAP_TOKEN,
        server_address=CONTROL_PLANE.addresses.ipv4,
        node_registration=json.dumps(registration),
        version=get_kubernetes_version(),
        etcd_url=ETCD_URL,
        pod_cidrs=",".join(POD_CIDRS),
        service_cidrs=",".join(SERVICE_CIDRS),
        proxy_mode=proxy_mode,
        admission_api_version=ADMISSION_API_VERSION,
    )
    node.run_command(f"cat >{KUBEADM_CONFIG}", config)


def prepare_node(node: Node) -> None:
    node.create_disk()
    node.power_on()
    node.run_command("systemctl enable kubelet")
    for name in images.NODE_IMAGES + (images.CONTROL_PLANE_IMAGES if node == CONTROL_PLANE else ()):
        node.import_image(f"{name}.tar")
    write_kubeadm_config(node)


def assign_pod_cidrs(node: Node) -> None:
    patch = {"spec": {"podCIDR": node.pod_cidrs.ipv4, "podCIDRs": node.pod_cidrs}}
    # kubeadm can return before the kubelet has registered its Node.
    run_kubectl("wait", "--for=create", f"node/{node.name}", "--timeout=60s")
    run_kubectl("patch", "node", node.name, "--patch", json.dumps(patch))


def join_node(node: Node) -> None:
    node.run_command(f"kubeadm join --config {KUBEADM_CONFIG}")
    assign_pod_cidrs(node)


def wait_for_workload() -> None:
    wait_for_pods("app=web", NODES)
    wait_for_pods("app=client", NODES)


def apply_definitions() -> None:
    for name in "crd.yaml", "rbac.yaml", "controller-rbac.yaml", "hosts/kubelet-binding.yaml":
        run_kubectl("apply", f"--filename=deploy/{name}")


def replace_program(program: pathlib.Path) -> None:
    """Makes `program` the agents, the controller and the CLI, with the present CRDs and roles of deploy/."""
    images.PACKAGE_PROGRAM.unlink()
    shutil.copy(program, images.PACKAGE_PROGRAM)
    images.build_image("zoneproxy", get_kubernetes_version())
    for node in NODES:
        node.import_image("zoneproxy.tar")
    apply_definitions()
    agents.restart_agents()


def create_cluster() -> None:
    images.IMAGE_DIRECTORY.mkdir(parents=True)
    images.extract_package()
    images.copy_file(images.find_program("traefik"), images.IMAGE_DIRECTORY, "traefik")
    for name in images.NODE_IMAGES + images.CONTROL_PLANE_IMAGES:
        images.build_image(name, get_kubernetes_version())
    network.create_switch().spawn(
        "etcd",
        f"--data-dir={RUN_DIRECTORY}/etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={ETCD_URL}",
        f"--advertise-client-urls={ETCD_URL}",
    )
    for node in NODES:
        prepare_node(node)
    agents.install_package()
    CONTROL_PLANE.run_command(f"kubeadm init --config {KUBEADM_CONFIG}")
    KUBECONFIG.touch(0o600)
    KUBECONFIG.write_text(CONTROL_PLANE.run_command("cat /etc/kubernetes/admin.conf"))
    assign_pod_cidrs(CONTROL_PLANE)
    apply_definitions()
    for node in NODES[1:]:
        join_node(node)
    run_kubectl("apply", "--filename", SOURCE_DIRECTORY / "manifests/workload.yaml")
    agents.start_agents()
    wait_for_workload()
