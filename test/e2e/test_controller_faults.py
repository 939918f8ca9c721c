"""The controller with failing, hanging and conflicting writes, and with oversized replies."""

import http.server
import json
import threading

import pytest
import test_controller
from test_controller import ENVIRONMENT, get_cordoned_nodes, get_shift_states, get_stored_shifts

from lab import wait_until
from lab.objects import make_node, make_shift
from lab.relay import Interceptor
from lab.topology import V4

arc = test_controller.arc
start_controller = test_controller.start_controller


@pytest.fixture
def interceptor(api):
    """Also forwards writes. `intercept_write(method, path)` runs first, and may return an error status."""
    with Interceptor(api) as created:

        def handle_write(handler):
            body = handler.rfile.read(int(handler.headers["Content-Length"]))
            status, reply = created.intercept_write(handler.command, handler.path), b"{}"
            if not status:
                headers = {name: handler.headers[name] for name in ("Authorization", "Content-Type")}
                status, reply = api.send_raw_request(handler.command, handler.path, body, headers)[:2]
            created.completed_writes.append((handler.command, handler.path))
            handler.send_response(status)
            handler.send_header("Content-Length", str(len(reply)))
            handler.end_headers()
            handler.wfile.write(reply)

        created.intercept_write = lambda method, path: None
        created.completed_writes = []
        for method in "POST", "PUT", "PATCH", "DELETE":
            setattr(created.server.RequestHandlerClass, f"do_{method}", handle_write)
        yield created


def test_failing_writes_do_not_starve_the_others(api, interceptor, start_controller):
    failing = {f"failing-{index:03}" for index in range(60)}
    api.run_in_parallel(api.apply, [make_node(name, "b") for name in failing])
    api.apply(make_node("healthy", "b"), make_shift(zone="b", cordon=True))
    attempts = []

    def reject_failing_nodes(method, path):
        attempts.append(path)
        return 500 if "/nodes/failing-" in path else None

    interceptor.intercept_write = reject_failing_nodes
    process = start_controller("--master", interceptor.url)
    wait_until(lambda: get_cordoned_nodes(api) == {"healthy"}, 20)
    api.apply(make_node("late", "b"))
    wait_until(lambda: get_cordoned_nodes(api) == {"healthy", "late"}, 20)
    wait_until(lambda: attempts.count("/api/v1/nodes/failing-000") >= 3, 20)
    assert process.read_output().count("cannot PATCH /api/v1/nodes/failing-000") == 1

    interceptor.intercept_write = lambda method, path: None
    wait_until(lambda: get_cordoned_nodes(api) == {"healthy", "late", *failing}, 60)


def test_a_hanging_write_delays_neither_other_writes_nor_the_exit(api, interceptor, start_controller):
    is_hanging, may_continue = threading.Event(), threading.Event()

    def block_node_writes(method, path):
        if "/nodes/" in path:
            is_hanging.set()
            may_continue.wait()

    interceptor.intercept_write = block_node_writes
    api.apply(make_node("hanging", "b"), make_shift("first", zone="b", cordon=True))
    process = start_controller("--master", interceptor.url)
    try:
        wait_until(is_hanging.is_set)
        api.apply(make_shift("second", zone="c"))
        wait_until(lambda: get_shift_states(api)["second"] == "Applied")
        assert process.stop() == 0
    finally:
        may_continue.set()
    lease = api.call_api("GET", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/zoneproxy-controller")
    assert not lease["spec"].get("holderIdentity")


@pytest.mark.parametrize("racing_method", ["PATCH", "DELETE"])
def test_the_arc_mirror_keeps_a_concurrent_edit(api, interceptor, start_controller, arc, racing_method):
    mirror_path = f"{test_controller.SHIFTS}/arc-use1-az3"
    arc.reply = test_controller.make_arc_response([test_controller.make_arc_shift("use1-az3")])
    start_controller("--master", interceptor.url, *arc.flags, **ENVIRONMENT)
    wait_until(lambda: get_shift_states(api) == {"arc-use1-az3": "Applied"})

    def edit_before_write(method, path):
        if (method, path) == (racing_method, mirror_path):
            api.call_api("PATCH", mirror_path, {"metadata": {"labels": None}, "spec": {"comment": "edited"}})

    interceptor.intercept_write = edit_before_write
    extended = [test_controller.make_arc_shift("use1-az3", 1200)]
    arc.reply = test_controller.make_arc_response(extended if racing_method == "PATCH" else [])
    wait_until(lambda: (racing_method, mirror_path) in interceptor.completed_writes)
    assert get_stored_shifts(api)["arc-use1-az3"]["spec"]["comment"] == "edited"


@pytest.mark.parametrize("status", [200, 500])
def test_the_reply_limit_applies_to_every_status(topology, api, start_controller, status):
    class OversizedHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"node": "large", "padding": "x" * (256 << 10)}).encode())

    address = V4.get_peer_ip(1)
    with topology.remote.enter():
        server = http.server.HTTPServer((address, 10256), OversizedHandler)
    threading.Thread(target=server.serve_forever, args=(0.05,)).start()
    try:
        api.apply(make_node("large", "b", [address]), make_shift(zone="b"))
        start_controller()

        def is_reported():
            assert "large (reply too large)" in get_stored_shifts(api)["shift"].get("status", {}).get(
                "unconfirmedNodes", []
            )
            return True

        wait_until(is_reported)
    finally:
        server.shutdown()
        server.server_close()
