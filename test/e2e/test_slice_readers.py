"""Which Services --slice-scope=auto marks because of Ingresses, Gateway API routes and meshes."""

import json

import pytest
import test_controller_faults
import test_slice_marks

from lab import wait_until, wait_until_equal
from lab.control_plane import get_object_path
from lab.objects import make_endpoint, make_endpoint_slice, make_service, make_shift
from lab.relay import Response
from lab.routes import GATEWAY_GROUP, install_crds, make_crd, make_ingress_with_rules, make_route

cluster = test_slice_marks.cluster
interceptor = test_controller_faults.interceptor

SERVICES = {"default", "path", "http", "mirror", "tcp", "grpc", "tls", "udp", "unread"}
LATER_KINDS = {"GRPCRoute": "v1", "TLSRoute": "v1alpha3", "UDPRoute": "v1alpha2"}


@pytest.fixture
def add_crds(api):
    """Returns a function that installs CRDs until the end of the test."""
    installed = {}

    def add(*crds):
        installed.update((get_object_path(crd), crd) for crd in crds)
        install_crds(api, *crds)

    yield add
    api.delete(*(crd for path, crd in installed.items() if api.find_object(path)))
    wait_until(lambda: not any(api.find_object(path) for path in installed), 60, interval=0.1)


def add_service(cluster, name):
    endpoints = [make_endpoint(next(cluster.pod_addresses), zone, f"{zone}1") for zone in "ab"]
    for endpoint in endpoints:
        endpoint["conditions"] = test_slice_marks.READY
    endpoint_slice = make_endpoint_slice(name, endpoints)
    endpoint_slice["metadata"]["labels"].update(test_slice_marks.STOCK_LABEL)
    cluster.api.apply(make_service(name, [next(cluster.service_addresses)]), endpoint_slice)


def get_scope(cluster):
    """Returns the Services that a new shift marks. An older shift would keep the marks that it has."""
    shift = make_shift(zone="b")

    def is_marking_complete():
        slices = cluster.get_status(shift).get("slices", {})
        return slices.get("marked") and not slices["pending"]

    cluster.api.apply(shift)
    wait_until(is_marking_complete, 30, interval=0.1)
    names = cluster.get_annotated_services()
    cluster.api.delete(shift)
    wait_until(lambda: not cluster.get_annotated_services(), 30, interval=0.1)
    return names


def wait_for_scope(cluster, expected):
    wait_until_equal(lambda: get_scope(cluster), expected, 40, interval=0.5)


def make_rules(service_name):
    return [{"backendRefs": [{"name": service_name}]}]


def test_the_scope_follows_routes_and_api_groups(api, cluster, interceptor, add_crds, operator_role):
    for name in SERVICES:
        add_service(cluster, name)
    add_crds(make_crd(GATEWAY_GROUP, "HTTPRoute", ["v1beta1", "v1"]), make_crd(GATEWAY_GROUP, "TCPRoute", ["v1alpha2"]))
    mirror = {"requestMirror": {"backendRef": {"name": "mirror", "namespace": "default"}}}
    backends = [{"name": "http", "namespace": "default"}, {"name": "unread"}]
    api.apply(
        make_ingress_with_rules("web", "default", "path"),
        make_route("HTTPRoute", "malformed", 7),
        *(make_route("HTTPRoute", f"first-page-{index}", []) for index in range(50)),
        make_route("HTTPRoute", "web", [{"backendRefs": backends, "filters": [mirror]}], namespace="kube-public"),
        make_route("TCPRoute", "tcp", make_rules("tcp"), "v1alpha2"),
    )

    # A forbidden list means that any Service may be a backend.
    interceptor.intercept = lambda request: Response(403, b"{}") if request.plural == "ingresses" else None
    controller = cluster.start_controller("--master", interceptor.url)
    wait_for_scope(cluster, SERVICES)
    interceptor.intercept = lambda request: None
    wait_for_scope(cluster, {"default", "path", "http", "mirror", "tcp"})
    assert [query["limit"] for query in interceptor.get_list_queries("httproutes")] == ["50", "50"]
    assert not {request.plural for request in interceptor.requests} & {"grpcroutes", "tlsroutes", "udproutes"}
    assert "skipping HTTPRoute default/malformed" in controller.read_output()
    # The operator may list routes, but not watch them.
    planned_slices = json.loads(cluster.plan_shift("b", "-o", "json"))["slices"]
    assert (planned_slices["allServices"], planned_slices["marked"]) == (False, 5)

    api.apply(make_ingress_with_rules("web", "default"))
    wait_for_scope(cluster, {"default", "http", "mirror", "tcp"})
    assert controller.stop() == 0

    mesh = make_crd("networking.istio.io", "VirtualService")
    add_crds(mesh)
    wait_until(lambda: b"networking.istio.io" in api.send_raw_request("GET", "/apis")[1])
    cluster.start_controller("--master", interceptor.url)
    wait_for_scope(cluster, SERVICES)

    # While it runs, kinds are removed and added, and TCPRoute moves to another version.
    api.delete(mesh, make_crd(GATEWAY_GROUP, "HTTPRoute"))
    add_crds(*(make_crd(GATEWAY_GROUP, kind, [version]) for kind, version in LATER_KINDS.items()))
    add_crds(make_crd(GATEWAY_GROUP, "TCPRoute", ["v1alpha2", "v1"], unserved=["v1alpha2"]))
    for kind, version in LATER_KINDS.items():
        api.apply(make_route(kind, "later", make_rules(kind.removesuffix("Route").lower()), version))
    expected = {"default", "tcp", "grpc", "tls", "udp"}
    wait_for_scope(cluster, expected)
    wait_until(lambda: f"/apis/{GATEWAY_GROUP}/v1/tcproutes" in {request.path for request in interceptor.requests}, 20)

    # The last result outlasts failures of discovery and of lists.
    failing = {"apis", "ingresses", "tcproutes"}
    interceptor.intercept = lambda request: Response(500, b"{}") if request.plural in failing else None
    interceptor.requests.clear()
    interceptor.end_watches()
    wait_until(lambda: all(interceptor.get_list_queries(plural) for plural in failing), 30)
    assert get_scope(cluster) == expected
