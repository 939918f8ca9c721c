"""status, explain, events, local shifts and render."""

import json
import os
import pty
import re
import shutil
import subprocess
import time

import pytest
import yaml

from lab import wait_until
from lab.agent import DEFAULT_FLAGS, PROGRAM, get_runtime_directory, get_state_directory
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift, make_timestamp
from lab.simulated_nodes import SimulatedNodes
from lab.topology import NODE_NAME, V4, V6
from lab.traffic import Load, probe_backends, wait_for_backends

A, B, C = (V4.get_remote_ip(i) for i in (1, 2, 3))
WEB = (
    make_service("web", [V4.get_cluster_ip()], [make_port(80, nodePort=30080)], type="NodePort"),
    make_endpoint_slice(
        "web", [make_endpoint(address, zone, f"node-{zone}1") for address, zone in zip((A, B, C), "abc")]
    ),
)


@pytest.fixture
def run_json_command(run_zoneproxy):
    def run_command(*arguments):
        completed = run_zoneproxy(*arguments, "-o", "json")
        assert completed.returncode == 0, completed.stderr
        return json.loads(completed.stdout)

    return run_command


def test_status(topology, manifests, start_agent, run_zoneproxy, run_json_command):
    peers = SimulatedNodes(topology, a=2, b=2, c=2)
    manifests.apply(
        *peers.make_objects(),
        make_service("lonely", [V4.get_cluster_ip(2)]),
        make_endpoint_slice("lonely", [make_endpoint(V4.get_remote_ip(99), "c")]),
        make_shift(zone="c", comment="cut\x1b[2J"),
        make_shift("drill", zone="a", type="Practice"),
        make_shift("old", -5, zone="b"),
    )
    agent = start_agent(manifests)
    wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="alive") == 6)
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100, timeout=5):
        peers.set_unreachable(peers.get_zone_members("b")[:1])
        agent.wait_for_log("is dead")
        wait_until(lambda: 80 < sum(zone["connectionsPerSecond"] for zone in run_json_command("status")["zones"]) < 120)
    status = run_json_command("status")
    assert [(zone["zone"], zone["endpointsInUse"], zone["endpointsLeftOut"]) for zone in status["zones"]] == [
        ("a", 2, 0),
        ("b", 1, 1),
        ("c", 1, 2),
    ]
    assert (status["deadNodes"], status["fallbacks"], status["inSync"]) == (["b-0"], ["default/lonely"], True)
    assert {item["name"]: item["state"] for item in status["shifts"]} == {"shift": "Applied", "drill": "Outranked"}

    text = run_zoneproxy("status").stdout
    assert re.search(r"^a +2 +#{20} +0 +\d+", text, re.M) and re.search(
        r"^shift +zone c +Manual +Applied +9m\d+s", text, re.M
    )
    assert "Dead nodes: b-0" in text and "Falling back: default/lonely" in text and "\x1b" not in text
    topics = [(event["topic"], event["text"].split(":")[0]) for event in run_json_command("events")["events"]]
    assert ("shift", "shift shift applies") in topics and topics[-1] == ("verdict", "node b-0 is dead")
    assert "node b-0 is dead" in run_zoneproxy("events").stdout

    terminal, terminal_slave = pty.openpty()
    watch_process = subprocess.Popen(
        [PROGRAM, "status", "--watch", "--runtime-dir", get_runtime_directory(topology.node)], stdout=terminal_slave
    )
    terminal_output = b""
    while terminal_output.count(b"Dead nodes") < 2:
        terminal_output += os.read(terminal, 4096)
    watch_process.kill()
    watch_process.wait()
    assert b"\x1b[31mDead nodes" in terminal_output and b"\x1b[2J" not in terminal_output


def test_explain(topology, manifests, start_agent, run_zoneproxy, run_json_command):
    endpoints = [
        make_endpoint(A, "a", for_zones=["a"]),
        make_endpoint(B, "b", for_zones=["b"]),
        make_endpoint(C, "c", for_zones=["c"]),
        make_endpoint(V4.get_remote_ip(4), "a", ready=False),
        make_endpoint(V4.get_remote_ip(5), "a", ready=False, terminating=True),
    ]
    manifests.apply(
        WEB[0],
        make_endpoint_slice("web", endpoints),
        make_shift(zone="b"),
        make_service("own", [V4.get_cluster_ip(2), V6.get_cluster_ip(2)], internalTrafficPolicy="Local"),
        make_endpoint_slice(
            "own", [make_endpoint(V6.get_remote_ip(1)), make_endpoint(V6.get_local_ip(1), node=NODE_NAME)]
        ),
    )
    start_agent(manifests)
    listing = re.sub(r' comment "[^"]*"', "", topology.node.list_ruleset())
    for target, reasons in (
        (
            "default/web",
            [
                "in use",
                "excluded by shift shift",
                "its topology hint is for another zone or node",
                "not ready",
                "terminating",
            ],
        ),
        (f"[{V6.get_cluster_ip(2)}]:80", ["in use", "on another node, and the traffic policy is Local"]),
    ):
        frontends = run_json_command("explain", target)["frontends"]
        assert frontends
        for frontend in frontends:
            assert [item["reason"] for item in frontend["endpoints"]] == reasons
            assert frontend["endpoints"][0]["inUse"] and frontend["endpoints"][0]["elements"]
            for element in frontend["element"], *(e for item in frontend["endpoints"] for e in item["elements"]):
                assert element in listing
    assert [item["role"] for item in run_json_command("explain", f"{V4.node}:30080")["frontends"]] == ["NodePort"]
    assert "No slice has an endpoint" in run_zoneproxy("explain", "own").stdout
    for unknown_target in "other/web", "1.2.3.4:80", "a&b=c":
        completed = run_zoneproxy("explain", unknown_target)
        assert completed.returncode == 1 and unknown_target in completed.stderr and "default/web" in completed.stderr


def test_the_socket_is_for_root_only(topology, manifests, start_agent, run_zoneproxy):
    assert "no agent answers" in run_zoneproxy("status").stderr
    start_agent(manifests)
    assert (get_runtime_directory(topology.node) / "control.sock").stat().st_mode & 0o777 == 0o600


def test_a_local_shift_needs_no_api_server_and_survives_a_restart(
    topology, create_control_plane, start_agent, run_zoneproxy, run_json_command
):
    api = create_control_plane()
    api.install_manifests()
    api.apply(*WEB)
    start_agent(api).process.kill()
    agent = start_agent(api)
    api.api_server.kill()
    assert "cannot check whether default/db is headless" in run_zoneproxy("explain", "db").stderr
    assert "the zones are: a, b, c" in run_zoneproxy("shift", "start", "d", "--for", "1m", "--local").stderr
    started = run_json_command("shift", "start", "b", "--for", "10m", "--local", "--comment", "no control plane")
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {A, C}
    assert "--force" in run_zoneproxy("shift", "start", "c", "--for", "1m", "--local").stderr
    [extended] = run_json_command("shift", "extend", "b", "--for", "1h", "--local")
    wait_until(lambda: "api" in [event["topic"] for event in run_json_command("events")["events"]])
    assert run_json_command("status")["source"] == "API server unreachable"

    agent.process.kill()
    api.start_api_server()
    start_agent(api)
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {A, C}
    assert run_json_command("shift", "list", "--local") == [extended] and extended["expiresAt"] > started["expiresAt"]
    run_json_command("shift", "cancel", started["name"], "--local")
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {A, B, C}
    run_json_command("shift", "start", "--nodes", "node-c1", "--for", "1s", "--local")
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {A, B}
    wait_for_backends([A, B, C], topology.pod, V4.get_cluster_ip(), 80)


VERSION_1 = """{"version": 1, "shifts": [{"apiVersion": "zoneproxy.io/v1alpha1", "kind": "ZoneShift",
    "metadata": {"name": "b-1a2b3", "creationTimestamp": "2027-01-01T00:00:00Z"},
    "spec": {"type": "Manual", "expiresAt": "2999-01-01T00:00:00Z", "zone": "b", "comment": "kept"}}]}"""


@pytest.mark.parametrize(
    "stored, usable",
    [(VERSION_1, True), (VERSION_1.replace(": 1,", ": 2,"), False), (VERSION_1[:50], False)],
    ids=["version-1", "later", "damaged"],
)
def test_the_state_file_is_loaded_or_preserved(topology, manifests, start_agent, run_json_command, stored, usable):
    directory = get_state_directory(topology.node)
    directory.mkdir()
    (directory / "shifts.json").write_text(stored)
    manifests.apply(*WEB)
    agent = start_agent(manifests)
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == ({A, C} if usable else {A, B, C})
    run_json_command("shift", "start", "c", "--for", "1m", "--local", "--force")
    assert len(json.loads((directory / "shifts.json").read_text())["shifts"]) == (2 if usable else 1)
    if not usable:
        assert (directory / "shifts.json.unreadable").read_text() == stored
        assert "later release" in agent.read_log()


def test_a_local_shift_that_cannot_be_stored_does_not_apply(topology, manifests, start_agent, run_zoneproxy):
    manifests.apply(*WEB)
    start_agent(manifests)
    get_state_directory(topology.node).write_text("not a directory")
    completed = run_zoneproxy("shift", "start", "b", "--for", "1m", "--local")
    assert completed.returncode == 1 and "cannot write" in completed.stderr
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {A, B, C}


def test_render_prints_what_an_agent_installs(topology, manifests, start_agent, run_zoneproxy, tmp_path):
    def sort_tokens(listing):
        return sorted(re.split(r"[\s,]+", listing))

    manifests.apply(*WEB)
    plain, shifted = (
        run_zoneproxy("render", *DEFAULT_FLAGS, "-f", manifests.directory, *shift_flags)
        for shift_flags in ([], ["--shift", "b"])
    )
    assert "goto zones/a-1/b-1/c-1" in plain.stdout and not topology.node.list_ruleset()
    manifests.apply(make_shift(zone="b"))
    start_agent(manifests).stop()
    assert sort_tokens(shifted.stdout) == sort_tokens(topology.node.list_ruleset())

    piped = run_zoneproxy("render", "-f", "-", input=yaml.safe_dump_all(WEB))
    assert piped.returncode == 0 and f"{A} . 8080" in piped.stdout
    assert "the zones are: a, b, c" in run_zoneproxy("render", "-f", manifests.directory, "--shift", "d").stderr
    assert "No such file" in run_zoneproxy("render", "-f", tmp_path / "missing.yaml").stderr
    manifests.apply(make_service("bad", ["nonsense"]))
    partial = run_zoneproxy("render", "-f", manifests.directory)
    assert partial.returncode == 1 and "default/bad" in partial.stderr and "default/web" in partial.stdout


def test_render_needs_no_privilege(topology):
    items = [
        item
        for i in range(600)
        for item in (
            make_service(f"s{i}", [V4.get_cluster_ip(i)]),
            make_endpoint_slice(f"s{i}", [make_endpoint(V4.get_remote_ip(i * 20 + j + 1)) for j in range(20)]),
        )
    ]
    program = f"/tmp/zoneproxy-{os.getpid()}-{time.monotonic_ns()}"
    shutil.copy(PROGRAM, program)
    try:
        printed = topology.node.run(
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "sh",
            "-c",
            f"cat | {program} render -f -",
            input=json.dumps(items),
            cwd="/",
            env={"PATH": os.defpath, "ASAN_OPTIONS": "detect_leaks=0"},
        )
    finally:
        os.unlink(program)
    assert printed.count(" . 8080") == 12000


def test_explain_reads_a_headless_service_on_demand(source, start_agent, run_zoneproxy, run_json_command):
    service = make_service("db", ["None"])
    endpoints = [
        make_endpoint(A, None, NODE_NAME),
        make_endpoint(B, "b", "node-b1", ready=False, terminating=True),
        make_endpoint(C, "c", "node-c1"),
        make_endpoint(V4.get_remote_ip(4), "b", "node-b1", ready=False, serving=True, terminating=True),
    ]
    endpoint_slice = make_endpoint_slice("db", endpoints)
    endpoint_slice["metadata"]["labels"]["service.kubernetes.io/headless"] = ""
    endpoint_slice["metadata"]["annotations"] = {
        "zoneproxy.io/shifted-zones": "b",
        "zoneproxy.io/shifted-until": make_timestamp(600),
    }
    source.apply(*WEB, service, endpoint_slice, make_shift(zone="c"))
    start_agent(source)
    text = run_zoneproxy("explain", "db").stdout
    assert "default/db is headless" in text and re.search(rf"^{C} +node-c1 +c +ready; .* not marked$", text, re.M)
    listed = run_json_command("explain", "default/db")["endpoints"]
    assert [item["zone"] for item in listed] == ["a", "b", "c", "b"]
    assert [item["marked"] for item in listed] == [False, True, False, False]
    for typo in "kube-system/db", "default/db&x=y":
        completed = run_zoneproxy("explain", typo)
        assert completed.returncode == 1 and "some that are: default/" in completed.stderr
        assert "headless" not in completed.stderr
