"""Runs each command that docs/runbook.md shows, and checks its effect."""

import datetime
import json
import os
import re
import time

import pytest

from lab import ROOT, objects, wait_until, wait_until_equal
from lab.agent import PROGRAM, get_runtime_directory
from lab.reverse_proxies import make_ingress
from lab.simulated_kubelets import make_deployment
from lab.topology import V4
from lab.traffic import RESET, Flow, start_backend, wait_for_backends
from lab.zonal_cluster import DRAINS_PATH, FAILING_ZONE, NODE_ZONES, ZonalCluster
from lab.zonal_servers import PORTS, make_headless_service

SERVICE = V4.get_cluster_ip()
PORT = PORTS["http"]
ALL_NODES = set(NODE_ZONES)
FAILING_NODES = {"b1", "b2"}
BLUE_NODES = {"a2", "b2", "c2"}


def extract_commands(markdown):
    """Returns the lines of code blocks, and each code span that has several words and is not a flag."""
    parts = re.split(r"^ *```.*\n", markdown, flags=re.M)
    lines = [line for block in parts[1::2] for line in block.replace("\\\n", " ").splitlines()]
    spans = [span for text in parts[::2] for span in re.findall(r"`([^`]+)`", text)]
    commands = [re.sub(r"(^|\s)#.*", "", line) for line in lines]
    commands += [span for span in spans if len(span.split()) > 1 and not span.startswith("-")]
    return {" ".join(command.split()) for command in commands if command.strip()}


class Runbook:
    """Runs commands in a shell on the node a1. Only the kubeconfig, the runtime directory and durations differ."""

    def __init__(self, cluster):
        self.cluster, self.node = cluster, cluster.nodes["a1"]
        self.commands = extract_commands((ROOT / "docs/runbook.md").read_text())
        self.untested_commands = set(self.commands)
        self.program_directory = cluster.directory / "bin"
        self.program_directory.mkdir()
        (self.program_directory / "zoneproxy").symlink_to(PROGRAM.resolve())

    def _prepare_command(self, pattern, suffix):
        matches = [command for command in self.commands if re.search(pattern, command)]
        assert len(matches) == 1, f"expected one command in the runbook to match {pattern!r}, got {matches}"
        self.untested_commands.discard(matches[0])
        # The tests already run as root.
        command = re.sub(r"--(drain|rebalance|return) \w+", r"--\1 1s", matches[0].removeprefix("sudo "))
        if re.match(r"zoneproxy (status|explain|events)(?!.* --(cluster|node))|.* --local", command):
            command += f" --runtime-dir {get_runtime_directory(self.node.host)}"
        return "sh", "-c", f"{command} {suffix}"

    def _make_environment(self, user):
        return {
            "PATH": f"{self.program_directory}:{os.environ['PATH']}",
            "HOME": str(self.cluster.directory),
            "KUBECONFIG": str(self.cluster.control_plane.write_kubeconfig(user)),
        }

    def run_command(self, pattern, suffix="", user="operator", expected_status=0):
        """Returns the output of the one command that matches `pattern`."""
        arguments = self._prepare_command(pattern, suffix)
        completed = self.node.host.try_run(*arguments, env=self._make_environment(user))
        output = completed.stdout + completed.stderr
        print("$", arguments[-1], output, sep="\n")
        assert completed.returncode == expected_status, f"{arguments[-1]}\n{output}"
        return output

    def spawn_command(self, pattern, suffix=""):
        return self.node.host.spawn(*self._prepare_command(pattern, suffix), env=self._make_environment("operator"))

    def wait_for_serving_nodes(self, node_names):
        addresses = [self.cluster.nodes[name].get_pod_ip() for name in node_names]
        wait_for_backends(addresses, self.node.clients, SERVICE, PORT, timeout=30)

    def wait_for_marks(self, node_names):
        expected = {"web": node_names} if node_names else {}
        wait_until(lambda: self.cluster.get_marked_nodes() == expected, 30, interval=0.1)

    def open_flow(self, node_name):
        """Returns a connection through the Service to the Pod on `node_name`."""
        for _ in range(200):
            flow = Flow(self.node.clients, SERVICE, PORT)
            if flow.query_backend(5) == self.cluster.nodes[node_name].get_pod_ip():
                return flow
            flow.socket.close()
        raise AssertionError(f"none of 200 connections reached {node_name}")


def make_shop_objects(cluster):
    """The Service shop/web, behind an Ingress, and the StatefulSet default/db, which no shift covers."""
    items = [
        objects.make_service("web", [SERVICE], [objects.make_port(PORT)], selector={"app": "web"}),
        make_ingress("web"),
        *(node.make_pod("web") for node in cluster.nodes.values()),
    ]
    for pod in items[2:]:
        pod["metadata"]["labels"]["pod-template-hash"] = "1"
        pod["metadata"]["ownerReferences"][0]["name"] = "web-1"
    for item in items:
        item["metadata"]["namespace"] = "shop"
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}},
        *items,
        make_headless_service("db", "db", [objects.make_port(5432)]),
        *(cluster.nodes[name].make_pod("db", hostname=name, subdomain="db") for name in ("a1", "b1", "c1")),
    ]


@pytest.fixture
def runbook(kubernetes, tmp_path):
    with ZonalCluster(tmp_path) as cluster:
        cluster.control_plane.apply(*make_shop_objects(cluster))
        for node in cluster.nodes.values():
            start_backend(node.servers, PORT)
        runbook = Runbook(cluster)
        runbook.wait_for_serving_nodes(ALL_NODES)
        yield runbook
        cluster.stop_programs()


def get_remaining_minutes(shift):
    return round((datetime.datetime.fromisoformat(shift["spec"]["expiresAt"]).timestamp() - time.time()) / 60)


def cancel_zone_shift(runbook):
    runbook.run_command("shift cancel us-east-1b")
    runbook.wait_for_serving_nodes(ALL_NODES)
    runbook.wait_for_marks(set())
    wait_until(lambda: not runbook.cluster.get_cordoned_nodes())


def check_zone_shift(runbook):
    cluster = runbook.cluster
    plan = runbook.run_command("shift plan us-east-1b")
    assert re.search(r"shop/web .* 6 .* 4 .*50%", plan) and "default/db" in plan
    assert not cluster.list_shifts()

    with runbook.open_flow("b1") as shifted_flow, runbook.open_flow("c1") as other_flow:
        runbook.run_command("shift start us-east-1b .*incident")
        assert cluster.get_marked_nodes() == {"web": FAILING_NODES}
        assert shifted_flow.query_backend(5) == RESET
        assert other_flow.query_backend(5) == cluster.nodes["c1"].get_pod_ip()
    runbook.wait_for_serving_nodes(ALL_NODES - FAILING_NODES)
    wait_until(lambda: cluster.get_cordoned_nodes() == FAILING_NODES)
    listing = runbook.run_command("shift list")
    assert all(text in listing for text in (FAILING_ZONE, "incident 214", "6/6", "default/db"))

    runbook.run_command("shift extend .*--for")
    (shift,) = cluster.list_shifts()
    assert get_remaining_minutes(shift) > 60
    assert f"{shift['metadata']['name']} condition met" in runbook.run_command("kubectl wait")


def check_inspection(runbook):
    """Requires a shift of the failing zone."""
    shifted_address, other_address = (runbook.cluster.nodes[name].get_pod_ip() for name in ("b1", "c1"))
    (shift,) = runbook.cluster.list_shifts()
    shift_name = shift["metadata"]["name"]
    text_watch, json_watch = (runbook.spawn_command("zoneproxy status --watch", suffix) for suffix in ("", "-o json"))
    for watch in text_watch, json_watch:
        wait_until(lambda: watch.read_output().count("incident 214") >= 2, 30)
        watch.kill()
    assert json.JSONDecoder().raw_decode(json_watch.read_output())[0]["shifts"]

    explanation = runbook.run_command("explain shop/web$")
    assert re.search(f"{shifted_address}.*{shift_name}", explanation)
    assert re.search(f"{other_address}.*in use", explanation)
    assert re.search(f"shift {shift_name} applies", runbook.run_command("events$"))
    for pattern, expected_text in ("explain shop/web$", shifted_address), ("events$", shift_name):
        assert expected_text in json.dumps(json.loads(runbook.run_command(pattern, "-o json")))
    assert shift_name in runbook.run_command("status --cluster")
    assert re.search(f"{shifted_address}.*{shift_name}", runbook.run_command("explain .* --node"))
    assert shift_name in runbook.run_command("events --cluster")
    ruleset = runbook.run_command("^nft ")
    assert SERVICE in ruleset and other_address in ruleset


def check_late_drain(runbook):
    with runbook.open_flow("b2") as flow:
        assert runbook.cluster.run_shift_command("start", FAILING_ZONE, "--for", "1h", "--wait").returncode == 0
        wait_until(lambda: "1 established connection remains" in runbook.run_command("shift list"), 30, interval=0.2)
        assert flow.query_backend(5) == runbook.cluster.nodes["b2"].get_pod_ip()
        runbook.run_command("shift extend .*--drain")
        wait_until(lambda: flow.query_backend(5) == RESET, 30, interval=0.1)


def check_cleanup(runbook):
    """Requires a shift of the failing zone, and ends it."""
    cluster = runbook.cluster
    assert cluster.controller.stop() == 0
    cluster.control_plane.delete(*cluster.list_shifts())
    runbook.wait_for_serving_nodes(ALL_NODES)
    assert cluster.get_marked_nodes() == {"web": FAILING_NODES}
    runbook.run_command("cleanup --cluster", user="admin")
    assert not cluster.get_marked_nodes()
    assert "zoneproxy.io/shifted" not in json.dumps(cluster.list_slices())
    cluster.controller = cluster.start_controller()


def check_drill(runbook):
    runbook.run_command("--type practice")
    runbook.wait_for_serving_nodes(ALL_NODES - FAILING_NODES)
    runbook.wait_for_marks(FAILING_NODES)
    assert [shift["spec"]["type"] for shift in runbook.cluster.list_shifts()] == ["Practice"]
    cancel_zone_shift(runbook)

    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db"},
        "spec": {"minAvailable": 3, "selector": {"matchLabels": {"app": "db"}}},
    }
    runbook.cluster.control_plane.apply(budget)
    runbook.run_command("--type practice", expected_status=3)
    assert not runbook.cluster.list_shifts()
    runbook.cluster.control_plane.delete(budget)


def check_node_pool_upgrade(runbook):
    """Leaves the blue nodes without Pods. No controller replaces them."""
    cluster, api = runbook.cluster, runbook.cluster.control_plane
    for name in BLUE_NODES:
        api.call_api("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": {"pool": "blue"}}})
    api.apply({**make_deployment("web", 3), "metadata": {"name": "web", "namespace": "shop"}})
    plan = runbook.run_command("pool plan")
    assert all(name in plan for name in BLUE_NODES) and not cluster.get_cordoned_nodes()

    def get_phases():
        return [drain.get("status", {}).get("phase") for drain in api.call_api("GET", DRAINS_PATH)["items"]]

    runbook.run_command("pool drain", "--steps 100")
    runbook.wait_for_serving_nodes(ALL_NODES - BLUE_NODES)
    runbook.wait_for_marks(BLUE_NODES)
    assert cluster.get_cordoned_nodes() == BLUE_NODES
    runbook.run_command("pool pause")
    assert "Paused" in runbook.run_command("pool status", expected_status=4)
    runbook.run_command("pool resume")
    wait_until_equal(get_phases, ["Shifting"], 30, 0.1)
    runbook.run_command("pool rollback")
    runbook.wait_for_serving_nodes(ALL_NODES)
    wait_until_equal(get_phases, ["RolledBack"], 30, 0.1)
    assert not cluster.get_cordoned_nodes()

    runbook.run_command("pool drain", "--connection-timeout 0s")
    runbook.run_command("pool complete")
    assert "Drained" in runbook.run_command("pool status")
    pods = api.call_api("GET", "/api/v1/pods")["items"]
    assert {pod["spec"]["nodeName"] for pod in pods} == ALL_NODES - BLUE_NODES
    runbook.wait_for_marks(set())
    assert cluster.get_cordoned_nodes() == BLUE_NODES


def check_local_shift(runbook):
    """Stops the API server."""
    runbook.wait_for_serving_nodes(ALL_NODES - BLUE_NODES)
    runbook.cluster.control_plane.api_server.kill()
    runbook.run_command("--local")
    runbook.wait_for_serving_nodes(ALL_NODES - BLUE_NODES - FAILING_NODES)


def test_each_command_has_its_documented_effect(runbook):
    check_zone_shift(runbook)
    check_inspection(runbook)
    cancel_zone_shift(runbook)
    check_late_drain(runbook)
    check_cleanup(runbook)
    check_drill(runbook)
    check_node_pool_upgrade(runbook)
    check_local_shift(runbook)
    assert not runbook.untested_commands


def test_commands_are_found_in_blocks_tables_and_sentences():
    markdown = """Run `kubectl get
zs`, not `--drain 30s` or `NAME`.
| A table | `nft list ruleset` |
1. In a list:
   ```sh
   # a comment
   zoneproxy shift start b \\
     --for 1h  # another comment
   reboot
   ```
"""
    expected = {"kubectl get zs", "nft list ruleset", "zoneproxy shift start b --for 1h", "reboot"}
    assert extract_commands(markdown) == expected
