"""Outages as ZoneShifts, with two real agents, the controller and the API server under the RBAC of deploy/.

    node (node-a, zone a) ------ remote: the simulated nodes and their Pods
      |
    outside (node-x, zone a)

The controller runs on `node`. Each agent has a client on its own host.
"""

import contextlib
import json
import re

import pytest

from lab import wait_until
from lab.agent import PROGRAM, Agent
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_service, make_shift, make_timestamp
from lab.simulated_nodes import SimulatedNodes, wait_for_alive_peers
from lab.topology import V4
from lab.traffic import Load, fetch_url
from lab.zonal_cluster import WITHOUT_CAPABILITIES

SHIFT_PATH = "/apis/zoneproxy.io/v1alpha1/zoneshifts/detected-outage"
# Differs from the agents' probe port, so that rules can tell the controller's probes from theirs.
PROBE_PORT = 10251


class OutageLab:
    def __init__(self, topology, api, exit_stack):
        self.topology, self.api, self.exit_stack = topology, api, exit_stack
        self.nodes = SimulatedNodes(topology, a=2, b=3, c=3)
        counters = "".join(f"counter {member.name} {{ }}; " for member in self.nodes.members)
        rules = "".join(
            f"ip daddr {member.address} tcp dport {PROBE_PORT} counter name {member.name}; "
            for member in self.nodes.members
        )
        topology.node.run_nft(
            f"table ip probes {{ {counters} chain output {{ type filter hook output priority 0; {rules} }}; }}"
        )
        api.attach_node(topology.outside)
        api.apply(make_node("node-x", "a", [V4.outside]), *self.nodes.make_objects())
        self.agents = [self.start_agent(topology.node, "node-a"), self.start_agent(topology.outside, "node-x")]
        for agent in self.agents:
            wait_for_alive_peers(agent, len(self.nodes.members))

    def start_agent(self, namespace, node_name):
        flags = ["--hostname-override", node_name, "--conntrack-max-per-core=0", "--probe-hold-down-seconds=1"]
        agent = Agent(namespace, PROGRAM, "run", *flags, *self.api.get_flags())
        self.exit_stack.callback(lambda: print(agent.read_log()))
        self.exit_stack.callback(agent.stop)
        return agent.wait_until_serving()

    def start_load(self, agent):
        self.exit_stack.enter_context(Load(agent.node, V4.get_cluster_ip(), 80, rate=50, timeout=5))

    def start_controller(self):
        flags = ["--kubeconfig", self.api.write_kubeconfig("zoneproxy-controller"), f"--probe-port={PROBE_PORT}"]
        controller = self.topology.node.spawn(*WITHOUT_CAPABILITIES, PROGRAM, "controller", *flags)
        self.exit_stack.callback(lambda: print(controller.read_output()))
        wait_until(lambda: "leading" in controller.read_output(), 30)
        return controller

    def wait_for_probes(self, member, count):
        """Returns once the controller has sent `count` more probes to `member`. Its requests do not count."""
        initial_count = self.count_probes(member)
        wait_until(lambda: self.count_probes(member) >= initial_count + count, 30, interval=0.1)

    def count_probes(self, member):
        counter = self.topology.node.run("nft", "list", "counter", "ip", "probes", member.name)
        return int(re.search(r"packets (\d+)", counter)[1])

    def get_spec(self):
        return (self.api.find_object(SHIFT_PATH) or {}).get("spec", {})


@pytest.fixture
def lab(topology, api):
    with contextlib.ExitStack() as exit_stack:
        yield OutageLab(topology, api, exit_stack)


def get_report(agent):
    return json.loads(fetch_url(agent.node, "127.0.0.1", 10256, "/outages").text)


@pytest.fixture
def run_shift(api, operator_role, run_zoneproxy):
    def run_command(*arguments):
        return run_zoneproxy("shift", *arguments, "--kubeconfig", api.write_kubeconfig("operator"))

    wait_until(lambda: run_command("list").returncode == 0)
    return run_command


def list_shifts(run_shift):
    return {entry["name"]: entry for entry in json.loads(run_shift("list", "-o", "json").stdout)}


def assert_practice_is_refused(run_shift, target):
    completed = run_shift("start", "c", "--type", "practice", "--for", "1m")
    assert completed.returncode == 3 and f"because of an outage of {target}: " in completed.stderr, completed.stderr


def create_headless_service(api, node_name):
    """Its second endpoint is on `node_name` in zone b."""
    endpoints = [make_endpoint("10.9.0.1", "a"), make_endpoint("10.9.0.2", "b", node_name)]
    endpoint_slice = make_endpoint_slice("db", endpoints)
    endpoint_slice["metadata"]["labels"]["endpointslice.kubernetes.io/managed-by"] = "endpointslice-controller.k8s.io"
    api.apply(make_service("db", ["None"]), endpoint_slice)


def is_zone_b_marked(api):
    stored = api.call_api("GET", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/db-ipv4")
    return stored["endpoints"][1].get("conditions", {}).get("ready") is False


def test_zone_outage(lab, api, run_shift):
    create_headless_service(api, "b-0")
    zone_b = lab.nodes.get_zone_members("b")
    controller = lab.start_controller()

    # Only one agent has traffic, so only one reports. The commands rely on its Event.
    lab.start_load(lab.agents[0])
    lab.nodes.set_unreachable(zone_b)
    wait_until(lambda: get_report(lab.agents[0]) == {"node": "node-a", "unreachableZone": "b", "unreachableNodes": []})
    entry = wait_until(lambda: list_shifts(run_shift).get("detected:b"), interval=0.2)
    assert (entry["zone"], entry["type"], entry["state"]) == ("b", "Autoshift", "Detected")
    assert "Seen from node-a, zone b is unreachable" in run_shift("list").stdout
    assert_practice_is_refused(run_shift, "zone b")
    practice = make_shift("drill", zone="c", type="Practice")
    api.apply(practice)
    lab.agents[1].wait_for_log("shift drill applies")
    lab.wait_for_probes(zone_b[0], 2)
    assert "shift drill applies" not in lab.agents[0].read_log()
    assert not lab.get_spec()
    api.delete(practice)

    lab.start_load(lab.agents[1])
    spec = wait_until(lab.get_spec, 20)
    assert (spec["zone"], spec["type"], spec["minRemainingPercent"]) == ("b", "Autoshift", 0)
    assert "on node-a, node-x; the controller's probes got no answer from 3 of 3" in spec["comment"]
    assert make_timestamp(200) < spec["expiresAt"] < make_timestamp(302)
    assert list(list_shifts(run_shift)) == ["detected-outage"]
    assert_practice_is_refused(run_shift, "zone b")

    # A partial shift marks nothing, even if it is the published outage.
    wait_until(lambda: is_zone_b_marked(api))
    assert run_shift("extend", "b", "--percent", "50", "--force").returncode == 0
    wait_until(lambda: not is_zone_b_marked(api))

    # A cancel does not outlast the outage.
    assert run_shift("cancel", "b").returncode == 0
    wait_until(lab.get_spec)

    # The next leader renews the same object, and deletes it after the recovery.
    assert controller.stop() == 0
    stored = api.call_api("PATCH", SHIFT_PATH, {"spec": {"expiresAt": make_timestamp(60)}})
    controller = lab.start_controller()
    wait_until(lambda: lab.get_spec()["expiresAt"] > make_timestamp(200))
    assert api.find_object(SHIFT_PATH)["metadata"]["uid"] == stored["metadata"]["uid"]
    lab.nodes.set_unreachable([])
    wait_until(lambda: not lab.get_spec(), 40, interval=0.1)
    assert run_shift("list").stdout == "No shifts.\n"
    assert controller.stop() == 0


def test_node_outage_and_guards(lab, api):
    zone_b, zone_c = lab.nodes.get_zone_members("b"), lab.nodes.get_zone_members("c")
    controller = lab.start_controller()
    for agent in lab.agents:
        lab.start_load(agent)

    def fail_nodes(members):
        lab.nodes.set_unreachable(members)
        names = {member.name for member in members}
        for agent in lab.agents:
            wait_until(lambda: set(get_report(agent)["unreachableNodes"]) == names, 20)

    # Both agents report b-0, but it answers the controller.
    lab.topology.node.run_nft(
        f"add chain ip probes redirect_probes {{ type nat hook output priority -100; }}\n"
        f"add rule ip probes redirect_probes ip daddr {zone_b[0].address} tcp dport {PROBE_PORT} "
        f"dnat to {zone_c[2].address}"
    )
    fail_nodes(zone_b[:1])
    lab.wait_for_probes(zone_c[0], 2)
    assert not lab.get_spec()

    fail_nodes([zone_b[0], zone_c[0]])
    spec = wait_until(lab.get_spec)
    assert (spec["nodes"], spec["minRemainingPercent"]) == (["c-0"], 0)

    # The controller finds 4 of 10 nodes silent, because b-0 still answers it.
    fail_nodes([*zone_b[:2], *zone_c[:2], lab.nodes.members[0]])
    wait_until(lambda: "not published: more than a third of the nodes" in controller.read_output())
    assert lab.get_spec()["nodes"] == ["c-0"]

    lab.nodes.set_unreachable([*zone_b, *zone_c, lab.nodes.members[0]])
    wait_until(lambda: "not published: fewer than half of the nodes" in controller.read_output(), 20)
    assert lab.get_spec()["nodes"] == ["c-0"]

    # Without a controller, agents end the shift at its expiry.
    controller.kill()
    api.call_api("PATCH", SHIFT_PATH, {"spec": {"expiresAt": make_timestamp(1)}})
    lab.agents[0].wait_for_log("shift detected-outage no longer applies")
    lab.nodes.set_unreachable([])


def make_event(name, reason, text, age):
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": {"kind": "Node", "name": "node-a"},
        "source": {"component": "zoneproxy"},
        "reason": reason,
        "message": f"Seen from node-a, zone {text}",
        "lastTimestamp": make_timestamp(-age),
    }


def make_unready_node(name, zone, age):
    node = make_node(name, zone)
    node["status"]["conditions"] = [{"type": "Ready", "status": "Unknown", "lastTransitionTime": make_timestamp(-age)}]
    return node


def test_outages_from_events_and_readiness(api, run_shift):
    api.apply(
        *(make_node(zone, zone) for zone in ("c", "stale", "returned", "second", "again", "partial")),
        make_event("stale", "ZoneShifted", "stale is unreachable: evidence", 1000),
        make_event("removed", "ZoneShifted", "removed is unreachable: evidence", 10),
        make_event("returned-1", "ZoneShifted", "returned is degraded: evidence", 60),
        make_event("returned-2", "ZoneReturned", "returned is back: it was healthy", 30),
        make_event("second-1", "ZoneShifted", "second is unreachable: evidence", 60),
        make_event("second-2", "ZoneReturned", "second is back: another zone is unhealthy", 30),
        make_event("again-1", "ZoneReturned", "again is back: it was healthy", 60),
        make_event("again-2", "ZoneShifted", "again is degraded: evidence", 30),
        make_unready_node("partial-2", "partial", 60),
        make_unready_node("unready", "unready", 1000),
        make_unready_node("decommissioned", "decommissioned", 4000),
    )
    assert set(list_shifts(run_shift)) == {"detected:second", "detected:again", "detected:unready"}

    # The role of an earlier release may not list Events.
    role_path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/zoneproxy-operator"
    rules = api.call_api("GET", role_path)["rules"]
    api.call_api("PATCH", role_path, {"rules": [rule for rule in rules if "events" not in rule["resources"]]})
    try:
        wait_until(lambda: "cannot read the outages that agents report" in run_shift("list").stderr)
        assert set(list_shifts(run_shift)) == {"detected:unready"}
        assert_practice_is_refused(run_shift, "zone unready")
        assert run_shift("start", "c", "--type", "practice", "--for", "1m", "--force").returncode == 0
    finally:
        api.call_api("PATCH", role_path, {"rules": rules})
