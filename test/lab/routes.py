"""Ingresses, Gateway API routes, and minimal CRDs for them."""

from typing import Any, Iterable

from . import wait_until
from .control_plane import ControlPlane, get_resource_name
from .objects import Object

GATEWAY_GROUP = "gateway.networking.k8s.io"


def make_crd(group: str, kind: str, versions: Iterable[str] = ("v1",), unserved: Iterable[str] = ()) -> Object:
    """Returns a CRD that accepts any content. The first of `versions` is the storage version."""
    plural = get_resource_name(kind)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved, a test"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [
                {"name": version, "served": version not in unserved, "storage": index == 0, "schema": schema}
                for index, version in enumerate(versions)
            ],
        },
    }


def install_crds(api: ControlPlane, *crds: Object) -> None:
    """Applies `crds`, and waits until each of their served versions can be listed."""
    api.apply(*crds)
    for spec in (crd["spec"] for crd in crds):
        for version in spec["versions"]:
            path = f"/apis/{spec['group']}/{version['name']}/{spec['names']['plural']}"
            wait_until(lambda: bool(api.find_object(path)) == bool(version["served"]))


def make_route(kind: str, name: str, rules: Any, version: str = "v1", namespace: str = "default") -> Object:
    return {
        "apiVersion": f"{GATEWAY_GROUP}/{version}",
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"rules": rules},
    }


def make_ingress_with_rules(name: str, default_service: str, *rule_services: str) -> Object:
    """The Ingress also has a rule without paths, and a path whose backend is not a Service."""
    default_backend, *backends = (
        {"service": {"name": service, "port": {"number": 80}}} for service in (default_service, *rule_services)
    )
    backends.append({"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "unread"}})
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend} for backend in backends]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name},
        "spec": {"defaultBackend": default_backend, "rules": [{"host": "example.com"}, {"http": {"paths": paths}}]},
    }
