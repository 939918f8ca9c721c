"""status, explain and events for the cluster, as a user with only the ClusterRole zoneproxy-operator.

    node (node-a, zone a) ------ remote: the simulated nodes and their Pods
      |
    outside (node-x, zone b)

Both named nodes run an agent, and `node` runs the controller. The commands run in a namespace that reaches nothing but
the API server.
"""

import collections
import contextlib
import functools
import http.server
import json
import os
import threading

import pytest

from lab import wait_until
from lab.agent import PROGRAM, Agent, get_runtime_directory
from lab.control_plane import get_object_path
from lab.netns import Namespace
from lab.objects import (
    make_endpoint,
    make_endpoint_slice,
    make_node,
    make_pod,
    make_port,
    make_service,
    make_shift,
    make_timestamp,
)
from lab.simulated_nodes import SimulatedNodes, wait_for_alive_peers
from lab.topology import V4
from lab.traffic import Load, get_backend, sample_connections
from lab.zonal_cluster import LEASE_PATH

CONTROL_CHARACTERS = "\x1b[2J\n\x9b"
ESCAPED_CHARACTERS = r"\x1b[2J\x0a\xc2\x9b"
# Only an agent has the installed elements and the evidence, and only the remote form has the other two.
EXCLUSIVE_KEYS = {"map", "element", "backendMap", "elements", "maps", "deadNode", "ejection", "unknown"}


class Laptop:
    def __init__(self, api, namespace):
        self.api, self.namespace = api, namespace
        api.attach_node(namespace)
        (namespace.directory / "kubectl-zoneshift").symlink_to(PROGRAM)
        self.kubeconfig = api.write_kubeconfig("operator")
        wait_until(lambda: self.try_run("shift", "list").returncode == 0)

    def try_run(self, *arguments, kubeconfig=None):
        return self.namespace.try_run(PROGRAM, *arguments, "--kubeconfig", kubeconfig or self.kubeconfig)

    def read_text(self, *arguments, **options):
        completed = self.try_run(*arguments, **options)
        assert completed.returncode == 0 and not completed.stderr, completed.stderr
        return completed.stdout

    def read_json(self, *arguments, **options):
        return json.loads(self.read_text(*arguments, "-o", "json", **options))

    def run_plugin(self, *arguments):
        path = f"{self.namespace.directory}:{os.environ['PATH']}"
        environment = {"PATH": path, "KUBECONFIG": str(self.kubeconfig)}
        return self.namespace.try_run("kubectl", "zoneshift", *arguments, env=environment)


@pytest.fixture
def exit_stack(topology, api):
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def laptop(api, operator_role, exit_stack, tmp_path):
    namespace = Namespace("laptop", tmp_path)
    exit_stack.callback(namespace.close)
    return Laptop(api, namespace)


class MockAgentHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        reply = self.server.replies.get(self.path)
        if not reply:
            return self.send_error(404)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def start_mock_agent(topology, exit_stack, member, replies):
    """Stands in for another release. `replies` maps paths to JSON objects, to which it adds the node's name."""
    with topology.remote.enter():
        server = exit_stack.enter_context(http.server.HTTPServer((member.address, 10256), MockAgentHandler))
    server.replies = {path: {"node": member.name, **reply} for path, reply in replies.items()}
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    exit_stack.callback(server.shutdown)


def start_controller(topology, api, exit_stack):
    flags = "--kubeconfig", api.write_kubeconfig("zoneproxy-controller"), "--autoshift=false"
    controller = topology.node.spawn(PROGRAM, "controller", *flags)
    exit_stack.callback(lambda: print(controller.read_output()))
    return controller


def make_pool_drain(name, **status):
    drain = {"apiVersion": "zoneproxy.io/v1alpha1", "kind": "NodePoolDrain", "metadata": {"name": name}}
    return drain | {"spec": {"nodeSelector": f"pool={name}"}, "status": {"observedGeneration": 1, **status}}


def make_services(members):
    """Returns Services with one feature of routing each. `members` are those of zones a, b and c, two in each."""

    def make_endpoints(selected, **hints):
        return [make_endpoint(member.pod, member.zone, member.name, **hints) for member in selected]

    own_endpoint = make_endpoint(V4.get_local_ip(1), "a", "node-a")
    cases = {
        "hinted": ([*make_endpoints(members[:2], for_zones="a"), *make_endpoints(members[2:4], for_zones="b")], {}),
        "node-hinted": (
            [*make_endpoints(members[:1], for_nodes=["node-x"]), *make_endpoints(members[1:2], for_nodes=["node-a"])],
            {},
        ),
        "local": ([own_endpoint, *make_endpoints(members[:1])], {"internalTrafficPolicy": "Local"}),
        "external": (
            [own_endpoint, *make_endpoints(members[:1])],
            {"type": "NodePort", "externalTrafficPolicy": "Local", "ports": [make_port(80, nodePort=30080)]},
        ),
        "aware": (make_endpoints(members), {"metadata": {"annotations": {"zoneproxy.io/routing": "zone-aware"}}}),
        "single": (make_endpoints(members[-1:]), {}),
        "refusing": ([*make_endpoints(members[:2]), make_endpoint(V4.get_remote_ip(99), "a", members[0].name)], {}),
    }
    items = [make_service("headless", ["None"]), make_endpoint_slice("headless", make_endpoints(members))]
    for index, (name, (endpoints, spec)) in enumerate(cases.items(), 2):
        items += [make_service(name, [V4.get_cluster_ip(index)], **spec), make_endpoint_slice(name, endpoints)]
    return items


def remove_exclusive_keys(value):
    if isinstance(value, list):
        return [remove_exclusive_keys(item) for item in value]
    if isinstance(value, dict):
        return {key: remove_exclusive_keys(item) for key, item in value.items() if key not in EXCLUSIVE_KEYS}
    return value


def compare_explanations(laptop, namespace, node_name, target):
    """Waits until `explain --node` equals the agent's own answer, and returns the former."""
    command = PROGRAM, "explain", target, "-o", "json", "--runtime-dir", get_runtime_directory(namespace)

    def fetch_if_equal():
        remote = laptop.read_json("explain", target, "--node", node_name)
        local = json.loads(namespace.run(*command))
        assert remove_exclusive_keys(remote) == remove_exclusive_keys(local) | {"node": remote["node"]}
        return remote

    return wait_until(fetch_if_equal, 30)


def get_shares(explanation):
    endpoints = explanation["frontends"][0]["endpoints"]
    return {item["address"].split(":")[0]: item["sharePercent"] / 100 for item in endpoints if item["sharePercent"]}


def get_reasons(explanation):
    return {item["address"].split(":")[0]: item["reason"] for item in explanation["frontends"][0]["endpoints"]}


def assert_packets_follow(explanation, client):
    """With 600 connections, a share differs by 0.13 less than once in 10^8 runs (Hoeffding's bound)."""
    address = explanation["frontends"][0]["frontend"].split(":")[0]
    counts = collections.Counter(map(get_backend, sample_connections(client, address, 80, count=600)))
    expected = get_shares(explanation)
    assert set(counts) <= set(expected)
    assert {backend: counts[backend] / counts.total() for backend in expected} == pytest.approx(expected, abs=0.13)


def get_agents_by_subject(status, kind):
    """An object as a subject is represented by its address or its name."""
    entries = status.get("agents", {}).get("findings", {}).get(kind, [])
    subjects = [entry["subject"] for entry in entries]
    names = [item if isinstance(item, str) else item.get("address") or item["metadata"]["name"] for item in subjects]
    return dict(zip(names, (entry["agents"] for entry in entries)))


def test_status_and_explain_agree_with_the_agents(topology, api, laptop, start_agent, run_zoneproxy, exit_stack):
    nodes = SimulatedNodes(topology, a=2, b=2, c=2)
    newer, older, dead = nodes.members[0], nodes.members[1], nodes.members[-1]
    refusing_ip, unmonitored_ip = V4.get_remote_ip(99), V4.get_remote_ip(98)
    api.attach_node(topology.outside)
    api.apply(make_node("node-x", "b", [V4.outside]), *nodes.make_objects(), *make_services(nodes.members))
    api.apply(
        make_endpoint_slice("web", [make_endpoint(unmonitored_ip, "a", "no-node")], suffix="-unmonitored"),
        make_shift("canary", zone="b", percent=50, comment=CONTROL_CHARACTERS),
    )
    agent = start_agent(api)
    flags = "--hostname-override=node-x", "--conntrack-max-per-core=0", "--default-routing=zone-aware"
    other_agent = Agent(topology.outside, PROGRAM, "run", *flags, *api.get_flags())
    exit_stack.callback(other_agent.stop)
    wait_for_alive_peers(agent, len(nodes.members))
    other_agent.wait_until_serving()

    # Without a controller, the API server's objects still give an answer, and the rest is named as unknown.
    explanation = compare_explanations(laptop, topology.node, "node-a", "web")
    assert "findings" not in explanation["node"] and "no controller is running" in explanation["unknown"][0]
    assert_packets_follow(explanation, topology.pod)
    text = laptop.read_text("status", "--cluster")
    assert "canary" in text and ESCAPED_CHARACTERS in text and "\x1b" not in text
    assert "fallbacks, because no controller is running" in text and "no failure" not in text
    watch = laptop.namespace.spawn(PROGRAM, "status", "--cluster", "--watch", "--kubeconfig", laptop.kubeconfig)
    wait_until(lambda: "no controller is running" in watch.read_output())

    findings = {"versions": ["9.0" + CONTROL_CHARACTERS], "behind": ["the kernel refuses changes"]}
    findings["suspectedEndpoints"] = [{"service": "default/aware", "port": "", "address": older.pod, "targetPort": 0}]
    start_mock_agent(topology, exit_stack, newer, {"/findings": {"secondsSinceSync": 120, "findings": findings}})
    start_mock_agent(topology, exit_stack, older, {"/shifts": {"applied": []}})
    controller = start_controller(topology, api, exit_stack)
    api.apply(make_node("unready", "c") | {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    assert run_zoneproxy("shift", "start", "c", "--for", "1h", "--percent", "20", "--local").returncode == 0
    topology.remote.run_nft(
        "table ip refusal { chain input { type filter hook input priority 0; "
        f"ip daddr {refusing_ip} tcp dport 8080 reject with tcp reset; }}; }}"
    )
    nodes.set_unreachable([dead])
    exit_stack.enter_context(Load(topology.pod, V4.get_cluster_ip(8), 80, rate=50))
    with nodes.make_load():
        agent.wait_for_log(f"node {dead.name} is dead")

    def fetch_complete_status():
        status = laptop.read_json("status", "--cluster")
        assert "node-a" in get_agents_by_subject(status, "unreachableNodes").get(dead.name, ())
        assert "node-a" in get_agents_by_subject(status, "fallbacks").get("default/single", ())
        assert get_agents_by_subject(status, "unmonitoredNodes").get("no-node") == ["node-a", "node-x"]
        assert get_agents_by_subject(status, "ejections") == {refusing_ip: ["node-a"]}
        assert list(get_agents_by_subject(status, "ownShifts").values()) == [["node-a"]]
        assert get_agents_by_subject(status, "states") == {
            "Reporting": [newer.name, "node-a", "node-x"],
            "Old": [older.name],
            "Silent": [member.name for member in nodes.members[2:]],
        }
        return status

    status = wait_until(fetch_complete_status, 60, interval=0.2)
    assert status["unknown"] == [] and status["unreadyNodes"] == ["unready"]
    assert status["zones"][2] == {"zone": "c", "nodes": 3, "ready": 2, "cordoned": 0, "shifted": 0}
    assert [shift["name"] for shift in status["shifts"]] == ["canary"]
    expected_lines = (
        "3 agents reported within the last ",
        "Nodes that are not ready: unready",
        f"Their versions differ:\n  {laptop.namespace.run(PROGRAM, '--version').split()[1]}, on node-a, node-x\n",
        f"  9.0{ESCAPED_CHARACTERS}, on {newer.name}\n",
        f"Ready, but running an older agent, which reports no findings: {older.name}\n",
        f"  the kernel refuses changes, on {newer.name}; last sync up to 2m",
        f"Unreachable nodes:\n  {dead.name}, from node-a",
        f"Ejected endpoints:\n  {refusing_ip} port 8080 of default/refusing, on node-a\n",
        f"Endpoints that suspend zone-aware routing:\n  {older.pod} of default/aware, on {newer.name}\n",
        "Services that fall back:\n  default/single, on node-a",
        "(partial, zone c), on node-a\n",
    )
    wait_until(lambda: all(line in watch.read_output() for line in expected_lines), 30)
    watch.kill()

    # The endpoint is half-open for a moment between two ejections.
    comparison = functools.partial(compare_explanations, laptop, topology.node, "node-a", "refusing")
    wait_until(lambda: get_reasons(comparison())[refusing_ip] == "ejected")
    for target in "web", "hinted", "node-hinted", "local", "external", "aware", "single", "headless":
        explanation = compare_explanations(laptop, topology.node, "node-a", target)
        other = compare_explanations(laptop, topology.outside, "node-x", target)
        assert target in ("single", "headless") or explanation["frontends"] != other["frontends"]
        if target in ("web", "hinted", "local", "aware"):
            assert_packets_follow(explanation, topology.pod)
    compare_explanations(laptop, topology.node, "node-a", f"{V4.node}:30080")
    explanation = laptop.read_json("explain", f"{V4.get_cluster_ip()}:80", "--node", "node-a")
    assert get_reasons(explanation)[dead.pod] == "its node is dead" and explanation["unknown"] == []
    assert "under partial shift local:" in get_reasons(explanation)[nodes.members[-2].pod]

    for node_name, cause in (newer.name, "is behind"), (older.name, "older agent"), ("unready", "not ready"):
        assert cause in laptop.read_json("explain", "web", "--node", node_name)["unknown"][0]
    assert "No endpoint is in use" in laptop.run_plugin("explain", "local", "--node", "node-x").stdout
    assert "agents reported" in laptop.run_plugin("status").stdout

    # node-a detects the failure of a zone, and node-x loses the API server.
    nodes.set_unreachable(nodes.get_zone_members("c"))
    exit_stack.enter_context(Load(topology.pod, V4.get_cluster_ip(), 80, rate=100))
    topology.outside.run_nft(
        "table ip api { chain output { type filter hook output priority 0; tcp dport 6443 reject with tcp reset; }; }"
    )
    api.apply(make_service("late", [V4.get_cluster_ip(20)]))
    agent.wait_for_log("shift detected:autoshift applies")
    explanation = compare_explanations(laptop, topology.node, "node-a", "web")
    assert not set(get_shares(explanation)) & {member.pod for member in nodes.get_zone_members("c")}
    wait_until(lambda: "detected:autoshift (zone c), on node-a" in laptop.read_text("status", "--cluster"))
    assert len(compare_explanations(laptop, topology.node, "node-a", "web")["node"]["findings"]["ownShifts"]) == 2
    wait_until(lambda: "detected:c" in laptop.read_text("status", "--cluster"))
    expected_line = "source: API server unreachable, on node-x; last sync up to"
    wait_until(lambda: expected_line in laptop.read_text("status", "--cluster"), 30, interval=0.2)

    assert controller.stop() == 0
    status = laptop.read_json("status", "--cluster")
    assert "agents" not in status and not status["controllerRunning"]

    # A controller that predates the survey acquires the Lease, and renews it with the annotations that it finds.
    lease_spec = {"holderIdentity": "older", "renewTime": make_timestamp()}
    lease = api.call_api("PATCH", LEASE_PATH, {"spec": lease_spec})
    assert lease["metadata"]["annotations"]["zoneproxy.io/findings"]
    status = laptop.read_json("status", "--cluster")
    assert status["controllerRunning"] and "agents" not in status and "too old" in status["unknown"][-1]


def test_drains_missing_rights_and_usage_errors(api, laptop, exit_stack):
    blocker = {"reason": "Budget", "message": "web" + CONTROL_CHARACTERS, "since": make_timestamp()}
    drains = [
        make_pool_drain("blue", phase="Paused", trafficPercent=100, totalNodes=3, drainedNodes=["n"], blocker=blocker),
        make_pool_drain("done", phase="Drained"),
    ]
    api.apply(*drains)
    exit_stack.callback(api.delete, *drains)
    lines = [line for line in laptop.read_text("status", "--cluster").splitlines() if "NodePoolDrain" in line]
    progress = "traffic step 100%, 1 of 3 nodes drained"
    assert lines == [f"NodePoolDrain blue (pool=blue) was last Paused: {progress}; Budget: web{ESCAPED_CHARACTERS}"]
    assert "NodePoolDrain blue Created" in laptop.read_text("events", "--cluster")

    nobody = api.write_kubeconfig("nobody")
    status = laptop.read_json("status", "--cluster", kubeconfig=nobody)
    assert not {"zones", "shifts", "poolDrains", "agents", "controllerRunning"} & set(status)
    assert len(status["unknown"]) == 5 and "cannot be listed" in status["unknown"][-1]
    assert "No shifts" not in laptop.read_text("status", "--cluster", kubeconfig=nobody)
    assert laptop.read_text("events", "--cluster", kubeconfig=nobody).count("Unknown: ") == 6

    for arguments, expected_status, message in (
        (["explain", "web", "--node", "nowhere"], 1, 'no Node "nowhere"'),
        (["explain", "nothing", "--node", "node-a"], 1, "default/kubernetes"),
        (["events", "--cluster", "--since", "0s"], 2, "--since must be"),
        (["events", "--cluster", "--since", "soon"], 2, "--since must be"),
        (["status"], 2, "need --cluster"),
    ):
        completed = laptop.try_run(*arguments)
        assert (completed.returncode, completed.stdout) == (expected_status, "")
        assert message in completed.stderr and completed.stderr.count("\n") == 1
    assert "blue" in laptop.run_plugin("pool", "status", "blue").stdout
    assert "--node NAME" in laptop.run_plugin("explain", "web").stderr


def make_event(name, reason, kind, object_name, **fields):
    reference = {"kind": kind, "name": object_name, **({"namespace": "default"} if kind == "Pod" else {})}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": reference}
    return event | {"reason": reason, "lastTimestamp": make_timestamp(), **fields}


def renew_node_leases(api, names):
    for name in names:
        metadata = {"name": name, "namespace": "kube-node-lease"}
        lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
        api.apply(lease | {"spec": {"holderIdentity": name, "renewTime": make_timestamp()}})


def test_events_put_kubernetes_steps_beside_ours(topology, api, laptop, start_agent, run_zoneproxy, exit_stack):
    nodes = SimulatedNodes(topology, a=2, b=2)
    cordoned, dead = nodes.members[0], nodes.members[-1]
    stranded_pod = make_pod("stranded", dead.name, {}, dead.pod)
    toleration = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
    stranded_pod["spec"]["tolerations"] = [toleration | {"tolerationSeconds": 0}]
    drained_pod = make_pod("drained", cordoned.name, {}, cordoned.pod)
    api.apply(*nodes.make_objects(), stranded_pod, drained_pod)
    api.apply(
        make_event("unrelated", "Pulled", "Pod", "unrelated"),
        make_event("elsewhere", "Killing", "Pod", "elsewhere", source={"host": "healthy-node"}),
        make_event("old", "Rebooted", "Node", "node-a", lastTimestamp=make_timestamp(-900), message=CONTROL_CHARACTERS),
    )
    agent = wait_for_alive_peers(start_agent(api), len(nodes.members))
    nodes.set_unreachable([dead])
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100):
        agent.wait_for_log(f"node {dead.name} is dead")

    controller = start_controller(topology, api, exit_stack)
    timing_flags = "--node-monitor-period=200ms", "--node-monitor-grace-period=3s", "--node-eviction-rate=10"
    exit_stack.callback(api.start_controllers("nodelifecycle", "taint-eviction-controller", flags=timing_flags).kill)

    def wait_for_step(object_name, reason):
        def list_steps():
            renew_node_leases(api, ["node-a", *(member.name for member in nodes.members[:-1])])
            return [(item["object"], item["reason"]) for item in laptop.read_json("events", "--cluster")["events"]]

        wait_until(lambda: (object_name, reason) in list_steps(), 60, interval=0.2)

    drain = make_pool_drain("empty")
    api.apply({key: value for key, value in drain.items() if key != "status"})
    exit_stack.callback(api.delete, drain)
    wait_for_step("Pod default/stranded", "TaintManagerEviction")
    api.call_api("PATCH", get_object_path(drain), {"spec": {"action": "Pause"}})
    wait_for_step("NodePoolDrain empty", "Paused")
    shift = make_shift("away", zone="b", comment="INC-1")
    api.apply(shift)
    api.call_api("PATCH", f"/api/v1/nodes/{cordoned.name}", {"spec": {"unschedulable": True}})
    wait_for_step(f"Node {cordoned.name}", "NodeNotSchedulable")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "drained"}}
    api.call_api("POST", get_object_path(drained_pod) + "/eviction", eviction)
    api.apply(make_event("stop", "Killing", "Pod", "drained", source={"host": cordoned.name}))
    wait_until(lambda: "status" in api.find_object(get_object_path(shift)))
    text = laptop.run_plugin("events").stdout
    assert "ZoneShift away Created: Manual shift of zone b" in text and f"Rebooted: {ESCAPED_CHARACTERS}\n" in text
    api.delete(shift)
    wait_for_step("ZoneShift away", "Cancelled")

    timeline = laptop.read_json("events", "--cluster", "--since", "10m")
    times = [item["time"] for item in timeline["events"]]
    assert times == sorted(times)
    steps = [(item["topic"], item["object"], item["reason"]) for item in timeline["events"]]
    failure_steps = [
        ("zoneproxy", f"Node {dead.name}", "NodeUnreachable"),
        ("kubernetes", f"Node {dead.name}", "NodeNotReady"),
        ("kubernetes", f"Node {dead.name}", "Tainted"),
        ("kubernetes", "Pod default/stranded", "TaintManagerEviction"),
    ]
    drain_steps = [
        ("kubernetes", f"Node {cordoned.name}", "NodeNotSchedulable"),
        ("kubernetes", "Pod default/drained", "EvictionByEvictionAPI"),
        ("kubernetes", "Pod default/drained", "Killing"),
    ]
    for expected in failure_steps, drain_steps:
        assert list(dict.fromkeys(step for step in steps if step in expected)) == expected
    assert steps.count(failure_steps[1]) == 1 and timeline["unknown"] == []
    assert not {"Pod default/unrelated", "Pod default/elsewhere"} & {step[1] for step in steps}
    assert "Rebooted" not in {step[2] for step in steps}
    assert controller.stop() == 0

    assert "is dead" in run_zoneproxy("events", "--since", "1h").stdout
    assert "is dead" not in run_zoneproxy("events", "--since", "1ms").stdout
