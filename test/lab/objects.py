"""Kubernetes objects as dictionaries."""

import datetime
import time
from typing import Any, Optional, Sequence

Object = dict[str, Any]

ZONE_LABEL = "topology.kubernetes.io/zone"


def make_timestamp(seconds_from_now: float = 0) -> str:
    timestamp = datetime.datetime.fromtimestamp(time.time() + seconds_from_now, datetime.timezone.utc)
    return timestamp.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def get_family_name(address: str) -> str:
    return "IPv6" if ":" in address else "IPv4"


def make_port(number: int, protocol: str = "TCP", name: str = "", **fields: Any) -> Object:
    return {"name": name, "port": number, "protocol": protocol, **fields}


def make_service(
    name: str,
    addresses: Sequence[str],
    ports: Optional[list[Object]] = None,
    metadata: Optional[Object] = None,
    ingress: Sequence[Object] = (),
    **spec: Any,
) -> Object:
    service: Object = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": "default", **(metadata or {})},
        "spec": {
            "clusterIP": addresses[0],
            "clusterIPs": list(addresses),
            "ipFamilies": [get_family_name(address) for address in addresses],
            "ipFamilyPolicy": "RequireDualStack" if len(addresses) > 1 else "SingleStack",
            "ports": ports or [make_port(80)],
            **spec,
        },
    }
    if ingress:
        service["status"] = {"loadBalancer": {"ingress": list(ingress)}}
    return service


def make_endpoint(
    address: str,
    zone: Optional[str] = None,
    node: Optional[str] = "remote",
    for_zones: Sequence[str] = (),
    for_nodes: Sequence[str] = (),
    **conditions: bool,
) -> Object:
    unknown_conditions = set(conditions) - {"ready", "serving", "terminating"}
    assert not unknown_conditions, f"unknown endpoint conditions: {unknown_conditions}"
    hints = {
        key: [{"name": name} for name in names]
        for key, names in (("forZones", for_zones), ("forNodes", for_nodes))
        if names
    }
    optional = {"zone": zone, "nodeName": node, "hints": hints, "conditions": conditions}
    return {"addresses": [address], **{key: value for key, value in optional.items() if value}}


def make_endpoint_slice(
    owner: str,
    endpoints: Sequence[Object],
    ports: Optional[list[Object]] = None,
    suffix: str = "",
    address_type: Optional[str] = None,
    namespace: str = "default",
) -> Object:
    address_type = address_type or (get_family_name(endpoints[0]["addresses"][0]) if endpoints else "IPv4")
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": f"{owner}-{address_type.lower()}{suffix}",
            "namespace": namespace,
            "labels": {"kubernetes.io/service-name": owner},
        },
        "addressType": address_type,
        "ports": ports or [make_port(8080)],
        "endpoints": list(endpoints),
    }


def make_node(
    name: str,
    zone: Optional[str] = None,
    addresses: Sequence[str] = (),
    labels: Optional[dict[str, str]] = None,
    **spec: Any,
) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**({ZONE_LABEL: zone} if zone else {}), **(labels or {})}},
        "spec": spec,
        "status": {
            "addresses": [{"type": "InternalIP", "address": address} for address in addresses],
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def make_shift(name: str = "shift", seconds: float = 600, **spec: Any) -> Object:
    return {
        "apiVersion": "zoneproxy.io/v1alpha1",
        "kind": "ZoneShift",
        "metadata": {"name": name},
        "spec": {"expiresAt": make_timestamp(seconds), **spec},
    }


def make_service_cidr(name: str, *cidrs: str) -> Object:
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "ServiceCIDR",
        "metadata": {"name": name},
        "spec": {"cidrs": list(cidrs)},
    }


def make_pod(name: str, node_name: str, labels: dict[str, str], address: str, ready: bool = True) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "labels": labels},
        "spec": {"nodeName": node_name, "containers": [{"name": "web", "image": "nginx"}]},
        "status": {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": make_timestamp()}],
        },
    }
