"""Real etcd, kube-apiserver and kube-controller-manager in a dedicated network namespace."""

import concurrent.futures
import functools
import http.client
import itertools
import json
import pathlib
import re
import shutil
import ssl
import subprocess
import threading
from typing import Any, Callable, Iterable, Optional

import yaml

from . import RESPONSE_TIMEOUT, ROOT, wait_until
from .netns import Argument, Namespace, Process
from .objects import Object
from .topology import SERVICE_CIDRS

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-proxy", "kubectl", "kubeadm")
ADDRESS = "172.31.255.1"
SERVER = f"https://{ADDRESS}:6443"
# Each user's token is its name followed by "-token".
USERS = {"admin": "system:masters", "zoneproxy": "", "zoneproxy-controller": "", "nobody": "", "operator": "operators"}
CLUSTER_SCOPED = {
    "Node",
    "NodePoolDrain",
    "ZoneShift",
    "ServiceCIDR",
    "PersistentVolume",
    "RuntimeClass",
    "Namespace",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "GatewayClass",
    "IngressClass",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
}
SLICE_POLICY_PATH = ROOT / "deploy" / "slice-policy.yaml"
# Kubernetes 1.34 and 1.35 serve MutatingAdmissionPolicy only in this version, and only with ADMISSION_FLAGS.
ADMISSION_API_VERSION = "admissionregistration.k8s.io/v1beta1"
# kube-apiserver merges repeated flags, and the last value of a key wins.
ADMISSION_FLAGS = ("--feature-gates=MutatingAdmissionPolicy=true", f"--runtime-config={ADMISSION_API_VERSION}=true")
# With an effective slice policy, admission marks the first endpoint of this slice.
PROBE_SLICE: Object = {
    "apiVersion": "discovery.k8s.io/v1",
    "kind": "EndpointSlice",
    "metadata": {
        "name": "policy-probe",
        "labels": {"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"},
        "annotations": {
            "zoneproxy.io/shifted-zones": "a",
            "zoneproxy.io/shifted-nodes": "",
            "zoneproxy.io/shifted-until": "2100-01-01T00:00:00Z",
        },
    },
    "addressType": "IPv4",
    "endpoints": [
        {"addresses": [address], "zone": zone, "conditions": {"ready": True, "serving": True, "terminating": False}}
        for zone, address in (("a", "10.0.0.1"), ("b", "10.0.0.2"))
    ],
}


def find_missing_programs() -> list[str]:
    return [name for name in PROGRAMS if not shutil.which(name)]


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"HTTP {status}: {text}")
        self.status = status


def get_resource_name(kind: str) -> str:
    """Returns the lower-case plural of `kind`."""
    name = kind.lower()
    if name.endswith("cy"):
        return name[:-1] + "ies"
    return name + ("es" if name.endswith("s") else "s")


def get_collection_path(item: Object) -> str:
    version, kind = item["apiVersion"], item["kind"]
    scope = "" if kind in CLUSTER_SCOPED else f"/namespaces/{item['metadata'].get('namespace', 'default')}"
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{get_resource_name(kind)}"


def get_object_path(item: Object) -> str:
    return f"{get_collection_path(item)}/{item['metadata']['name']}"


def read_slice_policy() -> list[Object]:
    return [{**item, "apiVersion": ADMISSION_API_VERSION} for item in yaml.safe_load_all(SLICE_POLICY_PATH.read_text())]


class CertificateAuthority:
    def __init__(self, directory: pathlib.Path, name: str) -> None:
        self.directory = directory
        self.certificate, self.key = self._create_certificate(name, f"/CN={name}")

    def _create_certificate(
        self, name: str, subject: str, *extra_arguments: Argument
    ) -> tuple[pathlib.Path, pathlib.Path]:
        certificate, key = self.directory / f"{name}.crt", self.directory / f"{name}.key"
        subprocess.run(
            [
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:P-256",
                "-noenc",
                "-days",
                "2",
                "-subj",
                subject,
                "-keyout",
                key,
                "-out",
                certificate,
                *map(str, extra_arguments),
            ],
            check=True,
            capture_output=True,
        )
        return certificate, key

    def issue_certificate(
        self, name: str, subject: str, names: str = "DNS:client"
    ) -> tuple[pathlib.Path, pathlib.Path]:
        return self._create_certificate(
            name,
            subject,
            "-CA",
            self.certificate,
            "-CAkey",
            self.key,
            "-addext",
            "basicConstraints=CA:FALSE",
            "-addext",
            f"subjectAltName={names}",
        )


class ControlPlane:
    def __init__(self, directory: pathlib.Path, *api_flags: str) -> None:
        self.directory, self.api_flags = directory, api_flags
        self.serials = itertools.count(1)
        self.connections = threading.local()
        self.authority = CertificateAuthority(directory, "ca")
        self.server_credentials = self.authority.issue_certificate(
            "server", "/CN=apiserver", f"IP:{ADDRESS},DNS:api.test"
        )
        self.tls = ssl.create_default_context(cafile=self.authority.certificate)
        (directory / "tokens.csv").write_text(
            "".join(f'{user}-token,{user},{user},"{group or "users"}"\n' for user, group in USERS.items())
        )
        self.namespace = Namespace("control", directory)
        try:
            self.namespace.run_ip(f"address add {ADDRESS}/32 dev lo")
            self.etcd = self.namespace.spawn(
                "etcd", "--data-dir", directory / "etcd", "--unsafe-no-fsync", "--quota-backend-bytes", 8 << 30
            )
            self.start_api_server()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.namespace.close()
        shutil.rmtree(self.directory / "etcd", ignore_errors=True)

    def __enter__(self) -> "ControlPlane":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def start_api_server(self) -> None:
        certificate, key = self.server_credentials
        self.api_server = self.namespace.spawn(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--service-cluster-ip-range={SERVICE_CIDRS}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.authority.certificate}",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://api.test",
            f"--token-auth-file={self.directory}/tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged",
            *ADMISSION_FLAGS,
            *self.api_flags,
        )

        def is_ready() -> bool:
            if not self.api_server.is_running():
                raise RuntimeError(self.api_server.read_output()[-3000:])
            try:
                return bool(self.call_api("GET", "/readyz") and self.call_api("GET", "/api/v1/namespaces/default"))
            except (OSError, ApiError):
                return False

        wait_until(is_ready, 90, interval=0.1)

    def start_controllers(self, *names: str, flags: Iterable[str] = ()) -> Process:
        return self.namespace.spawn(
            "kube-controller-manager",
            "--kubeconfig",
            self.write_kubeconfig("admin"),
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=" + ",".join(names),
            *flags,
        )

    def install_manifests(self, *names: str) -> None:
        """Applies the files `names` of deploy/, by default the CRD and the RBAC rules."""
        for name in names or ("crd.yaml", "rbac.yaml", "controller-rbac.yaml"):
            self.apply(*yaml.safe_load_all((ROOT / "deploy" / name).read_text()))
        if not names or "crd.yaml" in names:
            wait_until(lambda: bool(self.find_object("/apis/zoneproxy.io/v1alpha1/zoneshifts")))
            wait_until(lambda: bool(self.find_object("/apis/zoneproxy.io/v1alpha1/nodepooldrains")))

    def is_slice_policy_effective(self) -> bool:
        admitted = self.call_api("POST", get_collection_path(PROBE_SLICE) + "?dryRun=All", PROBE_SLICE)
        return not admitted["endpoints"][0]["conditions"]["ready"]

    def install_slice_policy(self) -> None:
        """Applies deploy/slice-policy.yaml, and waits until admission marks endpoints."""
        self.apply(*read_slice_policy())
        wait_until(self.is_slice_policy_effective, 60, interval=0.1)

    def remove_slice_policy(self) -> None:
        """Deletes the objects of deploy/slice-policy.yaml, and waits until admission marks no endpoints."""
        self.delete(*read_slice_policy())
        wait_until(lambda: not self.is_slice_policy_effective(), 60, interval=0.1)

    def attach_node(self, node: Namespace) -> None:
        serial = next(self.serials)
        prefix = f"172.31.{serial // 64}."
        local_address, node_address = (prefix + str(serial % 64 * 4 + end) for end in (1, 2))
        self.namespace.add_veth_pair(f"node{serial}", [local_address + "/30"], node, "api0", [node_address + "/30"])
        node.run_ip(f"route add {ADDRESS} via {local_address}")

    def write_kubeconfig(self, user: Any = "zoneproxy", **cluster: Any) -> pathlib.Path:
        """`user` is a name from USERS, or a kubeconfig user object. `cluster` overrides cluster fields."""
        cluster = {"server": SERVER, "certificate-authority": str(self.authority.certificate), **cluster}
        path = self.directory / f"kubeconfig-{next(self.serials)}"
        path.write_text(
            yaml.safe_dump(
                {
                    "apiVersion": "v1",
                    "kind": "Config",
                    "current-context": "lab",
                    "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
                    "clusters": [{"name": "lab", "cluster": {k: v for k, v in cluster.items() if v is not None}}],
                    "users": [{"name": "lab", "user": {"token": f"{user}-token"} if isinstance(user, str) else user}],
                }
            )
        )
        return path

    def get_flags(self) -> list[Argument]:
        return ["--kubeconfig", self.write_kubeconfig()]

    def run_kubectl(self, *arguments: Argument, **options: Any) -> "subprocess.CompletedProcess[str]":
        return self.namespace.try_run(
            "kubectl",
            "--kubeconfig",
            self.write_kubeconfig("admin"),
            "--cache-dir",
            self.directory / "cache",
            *arguments,
            **options,
        )

    def send_raw_request(
        self, method: str, path: str, body: Optional[bytes] = None, headers: Optional[dict[str, str]] = None
    ) -> tuple[int, bytes]:
        """Returns the response's status and body. Each thread reuses its own connection."""
        headers = {"Authorization": "Bearer admin-token", "Content-Type": "application/json", **(headers or {})}
        for is_retry in (False, True):
            connection = getattr(self.connections, "current", None)
            try:
                if is_retry or not connection or not connection.sock:
                    connection = http.client.HTTPSConnection(ADDRESS, 6443, context=self.tls, timeout=RESPONSE_TIMEOUT)
                    with self.namespace.enter():
                        connection.connect()
                    self.connections.current = connection
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                return response.status, response.read()
            except (OSError, http.client.HTTPException) as error:
                self.connections.current = None
                failure = error
        raise OSError(f"{method} {path}: {failure}")

    def call_api(self, method: str, path: str, body: Optional[Object] = None) -> Any:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        status, data = self.send_raw_request(method, path, None if body is None else json.dumps(body).encode(), headers)
        if status >= 300:
            raise ApiError(status, data.decode())
        return json.loads(data) if data.startswith(b"{") else data

    def find_object(self, path: str) -> Any:
        try:
            return self.call_api("GET", path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _try_replace(self, item: Object) -> bool:
        """Returns False if another client, such as a controller, has written the object meanwhile."""
        stored = self.call_api("GET", get_object_path(item))
        version = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        try:
            self.call_api("PUT", get_object_path(item), {**item, "metadata": {**item["metadata"], **version}})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    def apply(self, *items: Object) -> None:
        for item in items:
            try:
                self.call_api("POST", get_collection_path(item), item)
            except ApiError as error:
                if not self.find_object(get_object_path(item)):
                    raise error
                wait_until(functools.partial(self._try_replace, item))
            if "status" in item:
                self.call_api("PATCH", get_object_path(item) + "/status", {"status": item["status"]})

    def delete(self, *items: Object) -> None:
        for item in items:
            self.call_api("DELETE", get_object_path(item) + "?gracePeriodSeconds=0")

    def count_writes(self, resource: str, subresource: str = "") -> int:
        """Returns the successful writes since the API server started."""
        labels = f',resource="{resource}",scope="\\w+",subresource="{subresource}",verb="(?:POST|PUT|PATCH|DELETE)"'
        pattern = rf'^apiserver_request_total{{code="20.*{labels}.* (\d+)$'
        return sum(map(int, re.findall(pattern, self.call_api("GET", "/metrics").decode(), re.M)))

    def run_in_parallel(self, action: Callable[[Any], Any], items: Iterable[Any], thread_count: int = 6) -> None:
        with concurrent.futures.ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(action, items))

    def delete_objects(self) -> None:
        """Deletes the objects that tests create. The Service default/kubernetes is exempt."""
        exempt_selector = "?fieldSelector=metadata.name!%3Dkubernetes&gracePeriodSeconds=0"
        for group, plural in (
            ("api/v1", "services"),
            ("api/v1", "pods"),
            ("api/v1", "events"),
            ("apis/discovery.k8s.io/v1", "endpointslices"),
            ("apis/networking.k8s.io/v1", "ingresses"),
            ("apis/policy/v1", "poddisruptionbudgets"),
            ("apis/apps/v1", "deployments"),
            ("apis/apps/v1", "replicasets"),
        ):
            self.call_api("DELETE", f"/{group}/namespaces/default/{plural}{exempt_selector}")
        self.call_api(
            "DELETE", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?labelSelector=!k8s.io/component"
        )
        self.call_api("DELETE", "/api/v1/nodes")
        self.call_api("DELETE", "/apis/zoneproxy.io/v1alpha1/nodepooldrains")
        self.call_api("DELETE", "/apis/zoneproxy.io/v1alpha1/zoneshifts")
