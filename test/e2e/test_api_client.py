"""Lists, watches and their faults."""

import json
import signal
import struct
import time

import pytest

from lab import wait_until
from lab.control_plane import ADDRESS
from lab.objects import make_endpoint, make_endpoint_slice, make_service, make_shift
from lab.relay import Interceptor, Relay, Response
from lab.topology import NODE_NAME, V4
from lab.traffic import REFUSED, fetch_url, probe_backends, wait_for_backends

WEB = (V4.get_cluster_ip(), 80)
ONE, TWO = V4.get_remote_ip(1), V4.get_remote_ip(2)
SLICES = "endpointslices"


def make_web_objects(*addresses):
    return make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice(
        "web", [make_endpoint(address, zone) for address, zone in zip(addresses, "abc")]
    )


def encode_field(number, payload):
    return bytes([number << 3 | 2, len(payload)]) + payload


def encode_error_event(code, message):
    status = encode_field(3, message.encode()) + bytes([6 << 3, code & 127 | 128, code >> 7])
    event = encode_field(1, b"ERROR") + encode_field(2, encode_field(1, b"k8s\0" + encode_field(2, status)))
    return struct.pack("!I", len(event)) + event


def make_error_response(code, message="no", **headers):
    return Response(code, json.dumps({"kind": "Status", "message": message, "code": code}).encode(), headers)


def queue_responses(interceptor, plural, *responses):
    """Answers the next requests for `plural` with `responses`, in order. None forwards a request to the server."""
    queue = list(responses)

    def intercept(request):
        response = queue.pop(0) if request.plural == plural and queue else None
        return response(request) if callable(response) else response

    interceptor.intercept = intercept
    return queue


@pytest.fixture
def interceptor(api):
    with Interceptor(api) as interceptor:
        yield interceptor


def test_list_and_watch_query_parameters(api, interceptor, start_agent):
    start_agent(interceptor)
    wait_until(
        lambda: all(interceptor.get_watch_queries(plural) for plural in ("services", SLICES, "nodes", "zoneshifts"))
    )
    for plural in "services", SLICES:
        [listed], [watched] = interceptor.get_list_queries(plural), interceptor.get_watch_queries(plural)
        assert (listed["resourceVersion"], listed["limit"]) == ("0", "500")
        assert watched["allowWatchBookmarks"] == "true" and 300 <= int(watched["timeoutSeconds"]) <= 600
        assert int(watched["resourceVersion"]) > 0
    wait_until(lambda: len(interceptor.get_watch_queries("nodes")) == 2)
    assert {watch["fieldSelector"] for watch in interceptor.get_watch_queries("nodes")} == {
        f"metadata.name={NODE_NAME}",
        f"metadata.name!={NODE_NAME}",
    }
    assert {request.plural for request in interceptor.requests if "protobuf" not in request.accept} == {"zoneshifts"}


def test_paged_lists_apply_only_when_complete(topology, api, interceptor, start_agent):
    for i in range(1, 6):
        api.apply(
            make_service(f"s{i}", [V4.get_cluster_ip(i)]),
            make_endpoint_slice(f"s{i}", [make_endpoint(V4.get_remote_ip(i), "a")]),
            make_shift(f"z{i}", zone=f"z{i}"),
        )
    rulesets = []

    def respond_with_page(request):
        if "watch" in request.query or request.plural not in ("services", SLICES, "zoneshifts"):
            return None
        if request.query.get("labelSelector") == "service.kubernetes.io/headless":
            return None
        rulesets.append(topology.node.list_ruleset())
        return interceptor.forward_request(request, limit="2", resourceVersion=None, resourceVersionMatch=None)

    interceptor.intercept = respond_with_page
    agent = start_agent(interceptor)
    # With a shift active, the agent then lists the slices of headless Services too.
    queries = [query for query in interceptor.get_list_queries(SLICES) if query["labelSelector"].startswith("!")]
    assert len(queries) == 3 and not any(rulesets)
    assert all("continue" in query and "resourceVersion" not in query for query in queries[1:])
    assert [probe_backends(topology.pod, V4.get_cluster_ip(i), 80, count=1) for i in range(1, 6)] == [
        {V4.get_remote_ip(i)} for i in range(1, 6)
    ]
    assert agent.get_metric("zoneproxy_shifts_in_force") == 5


def test_a_watch_resumes_without_listing(topology, api, interceptor, start_agent):
    api.apply(*make_web_objects(ONE))
    start_agent(interceptor)
    api.apply(*make_web_objects(TWO))
    wait_for_backends(TWO, topology.pod, *WEB)
    queue_responses(interceptor, SLICES, make_error_response(429, **{"Retry-After": "1"}), make_error_response(429))
    interceptor.end_watches()
    wait_until(lambda: len(interceptor.get_watch_queries(SLICES)) == 2)
    api.apply(*make_web_objects(ONE))
    wait_for_backends(ONE, topology.pod, *WEB)
    versions = [int(watch["resourceVersion"]) for watch in interceptor.get_watch_queries(SLICES)]
    assert len(interceptor.get_list_queries(SLICES)) == 1 and versions[0] < versions[1] == versions[2] == versions[3]


def test_a_bookmark_advances_the_version(api, interceptor, start_agent):
    bookmark = encode_field(1, b"BOOKMARK") + encode_field(
        2, encode_field(1, b"k8s\0" + encode_field(2, encode_field(1, encode_field(6, b"a+b"))))
    )
    queue_responses(interceptor, SLICES, None, Response(200, struct.pack("!I", len(bookmark)) + bookmark))
    start_agent(interceptor)
    wait_until(lambda: interceptor.get_watch_queries(SLICES)[1:])
    assert interceptor.get_watch_queries(SLICES)[1]["resourceVersion"] == "a+b"


@pytest.mark.parametrize(
    "expired_response",
    [make_error_response(410), make_error_response(504, "Timeout: Too large resource version: 9")],
    ids=["gone", "server-behind"],
)
def test_a_relist_after_410_removes_deleted_objects(topology, api, interceptor, start_agent, expired_response):
    extra = make_endpoint_slice("web", [make_endpoint(TWO)], suffix="-2")
    api.apply(*make_web_objects(ONE), extra)

    def drop_event(request):
        api.delete(extra)
        return Response(200, encode_error_event(410, "too old resource version"))

    queue_responses(interceptor, SLICES, None, drop_event, expired_response)
    start_agent(interceptor)
    wait_for_backends(ONE, topology.pod, *WEB)
    versions = [query.get("resourceVersion") for query in interceptor.get_list_queries(SLICES)]
    assert versions == ["0", interceptor.get_watch_queries(SLICES)[0]["resourceVersion"], None]
    assert [query.get("limit") for query in interceptor.get_list_queries(SLICES)] == ["500", None, "500"]


def test_a_relist_is_paged_if_the_server_has_no_watch_cache(api, interceptor, start_agent):
    def read_from_etcd(request):
        return interceptor.forward_request(request, limit="1", resourceVersion=None, resourceVersionMatch=None)

    api.apply(*make_web_objects(ONE))
    queue_responses(interceptor, SLICES, read_from_etcd, None, make_error_response(410))
    start_agent(interceptor)
    wait_until(lambda: len(interceptor.get_list_queries(SLICES)) == 3)
    relist = interceptor.get_list_queries(SLICES)[2]
    assert int(relist["resourceVersion"]) > 0 and relist["limit"] == "500"


@pytest.mark.parametrize("status", [403, 404])
def test_only_an_unsupported_built_in_kind_is_retried_rarely(api, interceptor, start_agent, status):
    responses = {"servicecidrs": make_error_response(status), "zoneshifts": make_error_response(404)}
    interceptor.intercept = lambda request: responses.get(request.plural)
    start_agent(interceptor)
    wait_until(lambda: len(interceptor.get_list_queries("zoneshifts")) == 3)
    assert (len(interceptor.get_list_queries("servicecidrs")) == 1) == (status == 404)


def test_each_excluding_label_applies_to_one_kind(topology, source, start_agent):
    headless, proxy_name = "service.kubernetes.io/headless", "service.kubernetes.io/service-proxy-name"
    web_service, web_slice = make_web_objects(ONE)
    web_service["metadata"]["labels"] = {headless: ""}
    web_slice["metadata"]["labels"][proxy_name] = "other"
    source.apply(web_service, web_slice)
    start_agent(source)
    assert probe_backends(topology.pod, *WEB) == {ONE}
    web_slice["metadata"]["labels"][headless] = ""
    source.apply(web_slice)
    wait_for_backends(REFUSED, topology.pod, *WEB)
    web_service["metadata"]["labels"][proxy_name] = "other"
    source.apply(web_service)
    wait_until(lambda: V4.get_cluster_ip() not in topology.node.list_ruleset())


@pytest.mark.parametrize(
    "corrupt_response",
    [
        lambda body: Response(200, body[: len(body) // 2]),
        lambda body: Response(200, b""),
        lambda body: Response(200, body[:-30], {"Content-Length": str(len(body))}),
        lambda body: Response(200, b"<html>"),
        lambda body: Response(200, b"k8s\0" + encode_field(2, b"")),
        lambda body: make_error_response(500),
    ],
    ids=["half", "empty", "truncated", "html", "no-metadata", "500"],
)
def test_a_corrupt_list_is_never_applied(topology, api, interceptor, start_agent, corrupt_response):
    api.apply(*make_web_objects(ONE))
    start_agent(api).stop()
    before = topology.node.list_ruleset()
    api.apply(*make_web_objects(TWO))
    rulesets = []
    queue_responses(
        interceptor,
        SLICES,
        lambda request: corrupt_response(interceptor.forward_request(request).body),
        lambda request: rulesets.append(topology.node.list_ruleset()),
    )
    agent = start_agent(interceptor)
    assert rulesets == [before] and probe_backends(topology.pod, *WEB) == {TWO}
    assert agent.read_log().count("cannot list endpointslices") == 1


def test_a_truncated_401_is_reported_as_an_authentication_failure(api, interceptor, start_agent):
    interceptor.intercept = lambda request: Response(401, b"{", {"Content-Length": "100"})
    start_agent(interceptor, wait=False).wait_for_log("cannot list services: the API server does not accept")


def test_a_truncated_event_is_requested_again(topology, api, interceptor, start_agent):
    api.apply(*make_web_objects(ONE))

    def truncate_event(request):
        api.apply(*make_web_objects(TWO))
        return Response(200, interceptor.forward_request(request, timeoutSeconds="1").body[:-20])

    queue_responses(interceptor, SLICES, None, truncate_event)
    start_agent(interceptor)
    wait_for_backends(TWO, topology.pod, *WEB)


def test_retries_back_off(api, interceptor, start_agent):
    times = []

    def fail_slice_requests(request):
        if request.plural != SLICES:
            return None
        times.append(time.monotonic())
        return make_error_response(500)

    interceptor.intercept = fail_slice_requests
    agent = start_agent(interceptor, wait=False)
    wait_until(lambda: len(times) == 3)
    assert times[1] - times[0] >= 0.8 and times[2] - times[1] >= 1.6
    assert agent.read_log().count(" error: ") == 1 and "serving" not in agent.read_log()


def test_a_malformed_object_keeps_its_last_good_version(topology, api, interceptor, start_agent):
    api.apply(*make_web_objects(ONE, TWO), make_shift(zone="b"))
    malformed = make_shift(zone="b", expiresAt="soon")
    malformed["metadata"]["resourceVersion"] = "1"
    queue_responses(
        interceptor,
        "zoneshifts",
        None,
        Response(200, json.dumps({"type": "MODIFIED", "object": malformed}).encode() + b"\n"),
        lambda request: time.sleep(60),  # a watch that sends no event
    )
    agent = start_agent(interceptor)
    agent.wait_for_log('skipping ZoneShift shift: spec.expiresAt "soon" is not a time.*last good version stays')
    assert probe_backends(topology.pod, *WEB) == {ONE}
    api.apply(*make_web_objects(V4.get_remote_ip(3), TWO))
    wait_for_backends(V4.get_remote_ip(3), topology.pod, *WEB)


def test_rules_persist_during_an_api_server_outage_and_sync_resumes(topology, create_control_plane, start_agent):
    api = create_control_plane()
    api.install_manifests()
    api.apply(*make_web_objects(ONE))
    agent = start_agent(api)
    api.api_server.kill()
    agent.wait_for_log("cannot watch services")
    assert probe_backends(topology.pod, *WEB) == {ONE}
    assert fetch_url(topology.node, "127.0.0.1", 10256, "/livez").status == 200
    api.start_api_server()
    api.apply(*make_web_objects(TWO))
    wait_for_backends(TWO, topology.pod, *WEB, timeout=60)


def test_a_relist_after_an_api_server_restart_is_not_stale(topology, create_control_plane, start_agent):
    """The new server cannot resume a watch from before a change, though etcd still has that version."""
    api = create_control_plane()
    api.install_manifests()
    api.apply(*make_web_objects(ONE))
    agent = start_agent(api)
    agent.process.send_signal(signal.SIGSTOP)
    api.api_server.kill()
    api.start_api_server()
    api.apply(*make_web_objects(TWO, ONE), make_shift(zone="b"))
    api.api_server.kill()
    api.start_api_server()
    agent.process.send_signal(signal.SIGCONT)
    agent.wait_for_log("shift shift applies")
    wait_until(lambda: TWO in topology.node.list_ruleset())


def test_services_work_without_the_crd_or_its_permissions(topology, create_control_plane, start_agent, run_zoneproxy):
    api = create_control_plane()
    api.apply(*make_web_objects(ONE, TWO))
    certificate, key = api.authority.issue_certificate("proxy", "/CN=system:kube-proxy")
    kubeconfig = api.write_kubeconfig({"client-certificate": str(certificate), "client-key": str(key)})
    agent = start_agent(None, "--kubeconfig", kubeconfig)
    assert probe_backends(topology.pod, *WEB) == {ONE, TWO}
    agent.wait_for_log("forbidden.*serving as a plain proxy")
    api.install_manifests("rbac.yaml")
    agent.wait_for_log("HTTP 404.*serving as a plain proxy")
    assert "deploy/crd.yaml" in run_zoneproxy("shift", "list", "--kubeconfig", api.write_kubeconfig("admin")).stderr
    api.install_manifests("crd.yaml")
    api.apply(make_shift(zone="b"))
    wait_for_backends(ONE, topology.pod, *WEB, timeout=30)


def test_an_unresponsive_connection_is_replaced(topology, api, start_agent):
    api.apply(*make_web_objects(ONE))
    with Relay(api) as relay:
        agent = start_agent(None, "--kubeconfig", api.write_kubeconfig(server=f"https://{ADDRESS}:{relay.port}"))
        api.apply(*make_web_objects(V4.get_remote_ip(3)))
        wait_for_backends(V4.get_remote_ip(3), topology.pod, *WEB)
        assert relay.connections == 1
        relay.freeze_connections()
        api.apply(*make_web_objects(TWO))
        wait_for_backends(TWO, topology.pod, *WEB, timeout=45)
    assert "gone silent" in agent.read_log()
