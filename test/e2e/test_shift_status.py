"""The status, Events and metrics of ZoneShifts, with kubectl and the permissions of deploy/controller-rbac.yaml."""

import datetime
import http.server
import json
import re
import socket
import subprocess
import threading

import pytest
import test_controller
import yaml
from test_controller import SHIFTS, get_cordoned_nodes, get_stored_shifts

from lab import ROOT, wait_until
from lab.objects import (
    make_endpoint,
    make_endpoint_slice,
    make_node,
    make_pod,
    make_service,
    make_shift,
    make_timestamp,
)
from lab.topology import NODE_NAME, V4
from lab.traffic import fetch_url, wait_for_backends

start_controller = test_controller.start_controller
HEALTH_PORT, METRICS_PORT = 10276, 10279
BLUE = {"pool": "blue"}
KUBE_PROXY, SILENT, OUTDATED = "kube-proxy", "silent", "outdated"


def get_status(api, name="shift"):
    return get_stored_shifts(api)[name]["status"]


def get_conditions(api, name="shift"):
    return {condition["type"]: condition for condition in get_status(api, name)["conditions"]}


def wait_for_reasons(api, name="shift", timeout=15, **expected_reasons):
    """Returns the conditions, once each type in `expected_reasons` has that reason."""

    def check_reasons():
        conditions = get_conditions(api, name)
        assert {key: conditions.get(key, {}).get("reason") for key in expected_reasons} == expected_reasons
        return conditions

    return wait_until(check_reasons, timeout)


def list_event_reasons(api, name="shift"):
    events = api.call_api("GET", f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{name}")
    ordered = sorted(events["items"], key=lambda event: int(event["metadata"]["resourceVersion"]))
    return [event["reason"] for event in ordered if event["involvedObject"]["kind"] == "ZoneShift"]


def patch_spec(api, name="shift", **spec):
    api.call_api("PATCH", f"{SHIFTS}/{name}", {"spec": spec})


def run_kubectl(api, *arguments, **options):
    completed = api.run_kubectl(*arguments, **options)
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def fetch_metrics(topology):
    return fetch_url(topology.node, "127.0.0.1", METRICS_PORT, "/metrics").text


class MockAgentHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.nodes[local address]`: a node's name and its connection count, KUBE_PROXY, SILENT or OUTDATED."""

    def do_GET(self):
        name, connection_count = self.server.nodes[self.connection.getsockname()[0]]
        if connection_count == SILENT:
            return
        if connection_count == KUBE_PROXY:
            return self.send_error(404)
        identities = self.server.list_identities()
        reply = {"node": name, "applied": identities, "connections": dict.fromkeys(identities, connection_count)}
        if connection_count == OUTDATED:
            reply = {"node": name, "applied": [identity.removesuffix("/partial") for identity in identities]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_agents(topology, api, own_node):
    """Replaces `own_node`. `set_node` adds a Node or changes its reply."""

    def list_identities():
        return [
            f"{name}/{int(datetime.datetime.fromisoformat(item['metadata']['creationTimestamp']).timestamp())}/"
            f"{item['metadata']['generation']}{'/partial' if 'percent' in item['spec'] else ''}"
            for name, item in get_stored_shifts(api).items()
        ]

    def set_node(index, zone, connection_count):
        address, name = V4.get_peer_ip(index), f"{zone}{index}"
        is_new = address not in server.nodes
        server.nodes[address] = name, connection_count
        if is_new:
            api.apply(make_node(name, zone, [address]))

    api.delete(own_node)
    with topology.remote.enter():
        server = http.server.HTTPServer(("0.0.0.0", 10256), MockAgentHandler)
    server.nodes, server.list_identities, server.set_node = {}, list_identities, set_node
    threading.Thread(target=server.serve_forever, args=(0.05,)).start()
    yield server
    server.shutdown()
    server.server_close()


def test_conditions_and_events_follow_a_shift_through_a_change_of_leader(topology, api, mock_agents, start_controller):
    mock_agents.set_node(1, "a", 7)
    mock_agents.set_node(2, "b", 5)
    api.apply(make_node("silent", "b"))
    first = start_controller("--slice-scope=none")
    wait_until(lambda: "leading" in first.read_output())
    api.apply(make_shift(zone="b", type="Autoshift", drainSeconds=60, returnSeconds=2))
    run_kubectl(api, "wait", "--for=condition=Applied", "zoneshift/shift", "--timeout=20s")
    conditions = wait_for_reasons(api, Applied="Confirmed", Covered="MarkingDisabled", Drained="ConnectionsRemain")
    assert get_status(api)["remainingConnections"] == 12
    assert re.search(r"APPLIED +REASON.*\n.* True +Confirmed", run_kubectl(api, "get", "zoneshifts"))
    mock_agents.set_node(1, "a", 0)
    mock_agents.set_node(2, "b", 0)
    drained = wait_for_reasons(api, Drained="NoConnections")
    assert drained["Applied"] == conditions["Applied"] and get_status(api)["remainingConnections"] == 0
    wait_until(lambda: list_event_reasons(api) == ["Applied", "Drained"])
    assert re.search(r"Normal +Drained .* zoneproxy", run_kubectl(api, "describe", "zoneshift/shift"))

    assert first.stop() == 0
    patch_spec(api, comment="a new generation")
    assert api.run_kubectl("wait", "--for=condition=Applied", "zoneshift/shift", "--timeout=0").returncode == 1
    start_controller("--slice-scope=none")
    run_kubectl(api, "wait", "--for=condition=Applied", "zoneshift/shift", "--timeout=20s")

    manual = make_shift("manual", zone="a")
    api.apply(manual)
    wait_for_reasons(api, Applied="Outranked")
    assert "remainingConnections" not in get_status(api)
    api.delete(manual)
    wait_for_reasons(api, Applied="Confirmed")
    patch_spec(api, expiresAt=make_timestamp())
    wait_for_reasons(api, Applied="Expired")
    expected_reasons = ["Applied", "Drained", "Outranked", "Applied", "Returning", "Expired"]
    wait_until(lambda: list_event_reasons(api) == expected_reasons)
    assert "Cancelled" in run_kubectl(api, "events", "--for", "zoneshift/manual")


def test_a_count_from_before_the_last_mark_is_not_a_drain(api, mock_agents, start_controller):
    """An agent counts a direct connection only once its endpoint is marked."""
    mock_agents.set_node(1, "a", 0)
    mock_agents.set_node(2, "b", 0)
    for index in range(24):
        item = make_endpoint_slice(f"db{index}", [make_endpoint("10.9.0.1", "a"), make_endpoint("10.9.0.2", "b")])
        item["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] = "endpointslice-controller.k8s.io"
        api.apply(make_service(f"db{index}", ["None"]), item)
    controller = start_controller("--slice-rate=2")
    wait_until(lambda: "has its effect" in controller.read_output(), 30)
    api.apply(make_shift(zone="b", drainSeconds=60))
    wait_until(lambda: get_status(api).get("slices", {}).get("marked") == 24, 30)
    mock_agents.set_node(1, "a", 3)
    wait_for_reasons(api, Applied="Confirmed", Drained="ConnectionsRemain")
    assert "Drained" not in list_event_reasons(api)
    mock_agents.set_node(1, "a", 0)
    wait_for_reasons(api, Drained="NoConnections")


def test_other_proxies_count_once_all_services_are_marked(api, mock_agents, start_controller):
    mock_agents.set_node(1, "a", 0)
    mock_agents.set_node(2, "b", KUBE_PROXY)
    api.apply(make_shift(zone="b"))
    controller = start_controller("--slice-scope=none")
    wait_for_reasons(api, Applied="OtherProxy", Drained="OtherProxy")
    assert "remainingConnections" not in get_status(api)
    assert controller.stop() == 0
    start_controller()
    wait_for_reasons(api, Applied="Confirmed")
    assert get_status(api)["slices"] == {"marking": "Effective", "allServices": True, "marked": 0, "pending": 0}

    mock_agents.set_node(1, "a", KUBE_PROXY)
    patch_spec(api, comment="every node runs kube-proxy")
    wait_until(lambda: "2 following the EndpointSlices" in get_conditions(api)["Applied"]["message"])
    wait_for_reasons(api, Applied="Confirmed", Covered="AllServicesCovered", Drained="OtherProxy")


def test_a_silent_node_suggests_another_proxy_unless_its_agent_has_answered(api, mock_agents, start_controller):
    mock_agents.set_node(1, "a", 0)
    mock_agents.set_node(2, "b", 0)
    api.apply(make_shift(zone="b"))
    start_controller()
    wait_for_reasons(api, Applied="Confirmed")
    mock_agents.set_node(1, "a", SILENT)
    patch_spec(api, comment="poll now")
    wait_until(lambda: get_status(api)["unconfirmedNodes"] == ["a1 (no answer)"])
    mock_agents.set_node(3, "c", SILENT)
    wait_until(lambda: get_status(api)["slices"]["allServices"], 20)
    assert get_conditions(api)["Applied"]["reason"] == "NodesPending"

    # a1 has been silent for longer than c3.
    api.delete(make_node("c3"))
    wait_until(lambda: not get_status(api)["slices"]["allServices"])
    assert get_status(api)["unconfirmedNodes"] == ["a1 (no answer)"]


def test_a_selector_changes_only_the_status(topology, api, start_agent, start_controller):
    endpoints = [make_endpoint(V4.get_remote_ip(index), "b", name) for index, name in enumerate(["x", "y", "z"], 1)]
    api.apply(
        make_node("x", "b", labels=BLUE),
        make_node("y", "b"),
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", endpoints),
    )
    api.call_api("PATCH", "/api/v1/nodes/y/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    agent = start_agent(api)
    start_controller("--slice-scope=none")
    manifest = json.dumps(make_shift(nodeSelector="pool=blue"))

    def fetch_identities():
        return json.loads(fetch_url(topology.node, "127.0.0.1", 10256, "/shifts").text)["applied"]

    run_kubectl(api, "apply", "--server-side", "-f", "-", input=manifest)
    wait_for_reasons(api, Applied="Confirmed")
    wait_for_backends({V4.get_remote_ip(2), V4.get_remote_ip(3)}, topology.pod, V4.get_cluster_ip(), 80)
    first_identities = fetch_identities()
    api.call_api("PATCH", "/api/v1/nodes/y", {"metadata": {"labels": BLUE}})
    wait_until(lambda: get_status(api)["nodes"] == ["x", "y"])
    wait_for_reasons(api, Applied="Confirmed")
    identities = fetch_identities()
    assert identities != first_identities

    for flags in ["--server-side"], []:
        run_kubectl(api, "apply", *flags, "-f", "-", input=manifest)
    stored = get_stored_shifts(api)["shift"]
    assert stored["metadata"]["generation"] == 1 and "nodes" not in stored["spec"]
    wait_for_backends(V4.get_remote_ip(3), topology.pod, V4.get_cluster_ip(), 80)
    agent.stop()
    start_agent(api)
    wait_until(lambda: fetch_identities() == identities)


def test_a_wrong_target_gives_a_false_condition_and_an_event(api, start_controller):
    process = start_controller()
    wait_until(lambda: "leading" in process.read_output())
    cases = {
        "zone": ({"zone": "typo"}, "NoMatchingNodes", 'zone "typo". The zones are: a.'),
        "nodes": ({"nodes": [NODE_NAME, "typo"]}, "NoMatchingNodes", "no Node has: typo."),
        "unmatched": ({"nodeSelector": "pool=typo"}, "NoMatchingNodes", '"pool=typo"'),
        "invalid": ({"nodeSelector": "pool in (blue"}, "InvalidSelector", '"pool in (blue"'),
    }
    api.apply(*(make_shift(name, **spec) for name, (spec, _, _) in cases.items()))
    for name, (_, reason, message) in cases.items():
        applied = wait_for_reasons(api, name, Applied=reason)["Applied"]
        assert applied["status"] == "False" and message in applied["message"]
        wait_until(lambda: list_event_reasons(api, name) == ["NotApplied"])


def get_taints(api, name):
    return api.call_api("GET", f"/api/v1/nodes/{name}")["spec"].get("taints", [])


def test_the_last_zone_stays_schedulable_and_a_cordon_outlasts_a_taint(api, start_controller):
    dedicated = {"key": "dedicated", "value": "db", "effect": "NoExecute", "timeAdded": "2030-01-02T03:04:05Z"}
    own_taint = {"key": "zoneproxy.io/cordoned", "effect": "NoSchedule"}
    api.apply(
        make_node("b1", "b"),
        make_node("b2", "b", taints=[dedicated]),
        make_node("c1", "c"),
        make_node("control-plane", taints=[{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]),
        make_shift("1-b", zone="b", cordon=True, cordonMode="Taint"),
        make_shift("2-c", zone="c", cordon=True),
        make_shift("3-a", zone="a", cordon=True),
    )
    original_taints = get_taints(api, "b2")
    start_controller()
    wait_for_reasons(api, "1-b", Cordoned="NodesCordoned")
    wait_for_reasons(api, "2-c", Cordoned="NodesCordoned")
    wait_for_reasons(api, "3-a", Cordoned="LastSchedulableNodes")
    assert get_cordoned_nodes(api) == {"c1"} and get_taints(api, "b2") == [*original_taints, own_taint]
    wait_until(lambda: "NotCordoned" in list_event_reasons(api, "3-a"))

    run_kubectl(api, "cordon", "b1")
    patch_spec(api, "3-a", expiresAt=make_timestamp())
    patch_spec(api, "1-b", expiresAt=make_timestamp())
    wait_until(lambda: get_taints(api, "b2") == original_taints and own_taint not in get_taints(api, "b1"))
    assert dedicated in original_taints and get_cordoned_nodes(api) == {"b1", "c1"}


def count_pod_watches(api):
    pattern = rb'apiserver_longrunning_requests\{[^}]*resource="pods"[^}]*verb="WATCH"[^}]*\} (\d+)'
    return sum(map(int, re.findall(pattern, api.call_api("GET", "/metrics"))))


def test_a_drained_node_stays_cordoned_after_the_shift(api, start_controller):
    pod_nodes = {"one": "drained", "two": "drained", "mirror": "drained", "evicted": "busy", "running": "busy"}
    pods = {name: make_pod(name, node, {}, V4.get_remote_ip(1)) for name, node in pod_nodes.items()}
    pods["deleted"] = make_pod("deleted", "emptied", {}, V4.get_remote_ip(1))
    pods["mirror"]["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "hash"}
    api.apply(*(make_node(name, "b") for name in ("drained", "busy", "emptied")), *pods.values())
    watch_count = count_pod_watches(api)
    first = start_controller()
    api.apply(make_shift(zone="b", cordon=True))
    wait_for_reasons(api, Cordoned="NodesCordoned")
    wait_until(lambda: count_pod_watches(api) > watch_count, interval=0.2)

    api.delete(pods["deleted"])
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}}
    api.call_api("POST", "/api/v1/namespaces/default/pods/evicted/eviction", eviction)
    run_kubectl(api, "drain", "drained", "--force", "--grace-period=0", "--skip-wait-for-delete-timeout=1")
    wait_until(lambda: "node drained was drained" in first.read_output())
    assert first.stop() == 0
    patch_spec(api, expiresAt=make_timestamp())
    start_controller()
    wait_until(lambda: get_cordoned_nodes(api) == {"drained"})
    assert first.read_output().count("was drained") == 1


def make_previous_crd():
    """The CRD of release 0.1.0, as far as the status goes."""
    crd = next(yaml.safe_load_all((ROOT / "deploy/crd.yaml").read_text()))
    status = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    del status["default"]
    fields = "state", "observedGeneration", "confirmedNodes", "totalNodes", "unconfirmedNodes"
    status["properties"] = {field: status["properties"][field] for field in fields}
    status["properties"]["state"]["enum"].remove("Returning")
    return crd


def count_status_writes(topology):
    pattern = r'_(?:writes|write_failures)_total\{reconciler="(?:state|confirmation|selector)"\} (\d+)'
    return sum(map(int, re.findall(pattern, fetch_metrics(topology))))


def test_the_previous_crd_causes_no_write_loop_and_can_be_replaced(topology, api, start_agent, start_controller):
    api.apply(make_node("x", "b", labels=BLUE), make_shift(nodeSelector="pool=blue", nodes=[]))
    api.apply(make_shift("returning", -1, zone="b", returnSeconds=600), make_previous_crd())
    try:
        wait_until(lambda: "status" not in get_stored_shifts(api)["shift"])
        agent = start_agent(api)
        process = start_controller()
        wait_until(lambda: get_stored_shifts(api)["shift"].get("status", {}).get("observedGeneration") == 2)
        wait_until(lambda: get_status(api)["confirmedNodes"] == 1)
        assert get_stored_shifts(api)["shift"]["spec"]["nodes"] == ["x"]
        assert get_status(api, "returning")["state"] == "Expired"

        # Each of these shifts needs a scan, and so would repeat any write that has no effect.
        write_count = count_status_writes(topology)
        for index in range(5):
            api.apply(make_shift(f"expired-{index}", -1, zone="b"))
            wait_until(lambda: "status" in get_stored_shifts(api)[f"expired-{index}"])
        assert count_status_writes(topology) <= write_count + 6
        assert process.read_output().count("apply deploy/crd.yaml") == 1 and "cannot PATCH" not in process.read_output()
    finally:
        api.install_manifests("crd.yaml")
        wait_until(lambda: "conditions" in get_stored_shifts(api)["shift"].get("status", {}))
    wait_for_reasons(api, Applied="Confirmed", timeout=30)
    wait_for_reasons(api, "returning", Applied="Returning")
    assert get_status(api)["nodes"] == ["x"] and "skipping" not in agent.read_log()


def test_health_and_metrics_ports(topology, api, start_controller, run_zoneproxy):
    assert run_zoneproxy("controller", "--metrics-bind-address=localhost").returncode == 2
    api.apply(make_shift(zone="typo"))
    with topology.node.create_socket(socket.AF_INET, socket.SOCK_STREAM) as occupant:
        occupant.bind(("127.0.0.1", HEALTH_PORT))
        occupant.listen()
        leader = start_controller()
        wait_for_reasons(api, Applied="NoMatchingNodes")
        assert leader.read_output().count(f"cannot listen on 127.0.0.1:{HEALTH_PORT}") == 1

    sample = 'shift_condition{shift="shift",condition="Applied",status="False",reason="NoMatchingNodes"} 1'
    wait_until(lambda: sample in fetch_metrics(topology))
    metrics = fetch_metrics(topology)
    assert "zoneproxy_controller_leader 1" in metrics
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    referenced = set(re.findall(r"zoneproxy_controller_\w+", (ROOT / "deploy/monitoring/alerts.yaml").read_text()))
    assert referenced and referenced <= set(re.findall(r"# TYPE (\w+)", metrics))

    def wait_for_http_status(port, path, status):
        def has_status():
            try:
                return fetch_url(topology.node, "127.0.0.1", port, path).status == status
            except OSError:
                return False

        wait_until(has_status)

    start_controller("--health-bind-address=0.0.0.0:9001", "--metrics-bind-address=127.0.0.1:9002")
    wait_for_http_status(9001, "/readyz", 200)
    standby_metrics = fetch_url(topology.node, "127.0.0.1", 9002, "/metrics").text
    assert "zoneproxy_controller_leader 0" in standby_metrics and "shift_condition" not in standby_metrics
    start_controller("--health-bind-address=127.0.0.1:9003", "--metrics-bind-address=", "--master=https://127.0.0.1:1")
    wait_for_http_status(9003, "/healthz", 200)
    wait_for_http_status(9003, "/readyz", 503)
    wait_for_http_status(HEALTH_PORT, "/readyz", 200)
