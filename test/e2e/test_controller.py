"""The controller, with the permissions of deploy/controller-rbac.yaml. ARC is a mock; no test contacts AWS."""

import http.server
import json
import os
import re
import signal
import threading
import time
import urllib.parse

import botocore.auth
import botocore.awsrequest
import botocore.credentials
import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS, PROGRAM
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_service, make_shift, make_timestamp
from lab.topology import V4
from lab.traffic import wait_for_backends

SHIFTS = "/apis/zoneproxy.io/v1alpha1/zoneshifts"
ARN = "arn:aws:elasticloadbalancing:us-east-1:123456789012:loadbalancer/net/shop/50dc6c495c0c9188"
KEYS = botocore.credentials.Credentials("AKIDEXAMPLE", "very/secret+key", "session/token+==")
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEYS.access_key,
    "AWS_SECRET_ACCESS_KEY": KEYS.secret_key,
    "AWS_SESSION_TOKEN": KEYS.token,
}


@pytest.fixture
def start_controller(topology, api):
    started = []

    def spawn_controller(*flags, **variables):
        started.append(
            topology.node.spawn(
                PROGRAM,
                "controller",
                "--kubeconfig",
                api.write_kubeconfig("zoneproxy-controller"),
                *flags,
                env={
                    "PATH": os.environ["PATH"],
                    "HOME": str(topology.directory),
                    "AWS_EC2_METADATA_DISABLED": "true",
                    **variables,
                },
            )
        )
        return started[-1]

    yield spawn_controller
    for process in started:
        print(process.read_output())
        assert process.popen.returncode is not None or process.stop() == 0
        assert (
            "forbidden" not in process.read_output()
            and "secret" not in process.read_output()
            and "token+" not in process.read_output()
        )


def get_stored_shifts(api):
    return {item["metadata"]["name"]: item for item in api.call_api("GET", SHIFTS)["items"]}


def get_shift_states(api):
    return {name: item.get("status", {}).get("state") for name, item in get_stored_shifts(api).items()}


def test_status_and_removal(api, start_controller):
    api.apply(
        make_shift("manual", 3, zone="a"),
        make_shift("auto", zone="b", type="Autoshift"),
        make_shift("old", -100, zone="c"),
    )
    start_controller("--keep-expired=3s")
    for expected in (
        {"manual": "Applied", "auto": "Outranked"},
        {"manual": "Expired", "auto": "Applied"},
        {"auto": "Applied"},
    ):
        wait_until(lambda: get_shift_states(api) == expected)


def test_list_reports_the_nodes_that_do_not_confirm(topology, api, start_agent, start_controller, run_zoneproxy):
    api.attach_node(topology.remote)
    topology.remote.spawn(
        "kube-proxy", "--proxy-mode=nftables", *DEFAULT_FLAGS, "--hostname-override=old", *api.get_flags()
    )
    api.apply(make_node("old", "b", [V4.get_peer_ip(1)]), make_node("off", "b", [V4.outside]), make_shift(zone="b"))
    agent = start_agent(api)
    start_controller()

    def list_shifts():
        return run_zoneproxy("shift", "list", "--kubeconfig", api.write_kubeconfig("admin")).stdout

    wait_until(lambda: "shift is not confirmed by: off (no answer), old (not zoneproxy)" in list_shifts(), 40)
    assert " 1/3" in list_shifts()
    agent.process.send_signal(signal.SIGSTOP)
    api.apply(make_shift(zone="c"))
    wait_until(lambda: " 0/3" in list_shifts())
    agent.process.send_signal(signal.SIGCONT)
    wait_until(lambda: " 1/3" in list_shifts(), 20)


def get_cordoned_nodes(api):
    return {
        item["metadata"]["name"]
        for item in api.call_api("GET", "/api/v1/nodes")["items"]
        if item["spec"].get("unschedulable")
    }


@pytest.mark.parametrize("target", [["b"], ["--selector", "pool=blue"]], ids=["zone", "selector"])
def test_it_cordons_also_new_nodes_and_uncordons_only_its_own(
    topology, api, start_agent, start_controller, run_zoneproxy, target
):
    blue = {"pool": "blue"}
    api.apply(
        make_node("first", "b", labels=blue),
        make_node("manual-entry", "b", labels=blue, unschedulable=True),
        make_node("other", "c"),
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice(
            "web", [make_endpoint(V4.get_remote_ip(1), "b", "late"), make_endpoint(V4.get_remote_ip(2), "c", "other")]
        ),
    )
    start_agent(api)
    first = start_controller()
    run_zoneproxy("shift", "start", *target, "--for", "1h", "--cordon", "--kubeconfig", api.write_kubeconfig("admin"))
    wait_until(lambda: get_cordoned_nodes(api) == {"first", "manual-entry"})
    api.apply(make_node("late", "b", labels=blue))
    wait_until(lambda: get_cordoned_nodes(api) == {"first", "manual-entry", "late"})
    wait_for_backends(V4.get_remote_ip(2), topology.pod, V4.get_cluster_ip(), 80)
    assert first.stop() == 0
    api.call_api("DELETE", SHIFTS)
    start_controller()
    wait_until(lambda: get_cordoned_nodes(api) == {"manual-entry"})
    assert "zoneproxy.io/cordoned" not in json.dumps(
        [item["metadata"].get("annotations") for item in api.call_api("GET", "/api/v1/nodes")["items"]]
    )


def test_a_standby_controller_takes_over_the_lease(api, start_controller):
    first = start_controller()
    wait_until(lambda: "leading" in first.read_output())
    second = start_controller()
    api.apply(make_shift("one", zone="a"))
    wait_until(lambda: get_shift_states(api) == {"one": "Applied"})
    assert "leading" not in second.read_output() and "shift one" not in second.read_output()
    first.send_signal(signal.SIGSTOP)
    api.apply(make_shift("two", zone="b"))
    wait_until(lambda: get_shift_states(api)["two"] == "Applied", 30)
    wait_until(lambda: "shift two is Applied" in second.read_output())
    first.send_signal(signal.SIGCONT)
    wait_until(lambda: "no longer leading" in first.read_output())
    assert "two" not in first.read_output()


class ArcHandler(http.server.BaseHTTPRequestHandler):
    """A mock of ARC and of the Pod Identity agent."""

    def do_GET(self):
        if self.path == "/v1/credentials":
            is_authorized = self.headers["Authorization"] == "pod-token"
            return self.send_json(
                200 if is_authorized else 401,
                {
                    "AccessKeyId": KEYS.access_key,
                    "SecretAccessKey": KEYS.secret_key,
                    "Token": KEYS.token,
                    "Expiration": make_timestamp(3600),
                },
            )
        names, signature = re.search(r"SignedHeaders=(\S+), Signature=(\w+)", self.headers["Authorization"]).groups()
        request = botocore.awsrequest.AWSRequest(
            "GET", f"http://{self.headers['Host']}{self.path}", {name: self.headers[name] for name in names.split(";")}
        )
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = botocore.auth.SigV4Auth(KEYS, "arc-zonal-shift", "us-east-1")
        if (
            signature != signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
            or self.headers["X-Amz-Security-Token"] != KEYS.token
            or "x-amz-security-token" not in names
            or self.path != "/managedresources/" + urllib.parse.quote(ARN, safe="")
        ):
            return self.send_json(403, {"message": f"The signature does not match.\n{self.headers}"})
        self.server.polls += 1
        self.send_json(*self.server.reply)

    def send_json(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def make_arc_response(shifts=(), autoshifts=(), zero_weight_zones=()):
    weights = {f"use1-az{i}": 0.0 if f"use1-az{i}" in zero_weight_zones else 1.0 for i in (1, 2, 3)}
    return 200, {"arn": ARN, "appliedWeights": weights, "zonalShifts": list(shifts), "autoshifts": list(autoshifts)}


def make_arc_shift(zone_id, seconds=600, status="APPLIED", **fields):
    return {
        "awayFrom": zone_id,
        "appliedStatus": status,
        "expiryTime": time.time() + seconds,
        "comment": "why",
        **fields,
    }


@pytest.fixture
def arc(topology, api):
    with topology.node.enter():
        server = http.server.HTTPServer(("127.0.0.1", 0), ArcHandler)
    server.reply, server.polls = make_arc_response(), 0
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.flags = ["--arc-resource", ARN, "--arc-endpoint", server.url, "--arc-period=100ms"]
    threading.Thread(target=server.serve_forever, args=(0.05,)).start()
    api.apply(
        *(
            make_node(f"node-{zone}", zone, labels={"topology.k8s.aws/zone-id": f"use1-az{i}"})
            for zone, i in (("b", 3), ("c", 2))
        )
    )
    yield server
    server.shutdown()
    server.server_close()


def list_mirrored_shifts(api):
    return sorted((item["spec"]["zone"], item["spec"]["type"]) for item in get_stored_shifts(api).values())


def test_arc_shifts_are_mirrored(topology, api, start_agent, start_controller, arc):
    api.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1), "b"), make_endpoint(V4.get_remote_ip(2), "c")]),
    )
    start_agent(api)
    process = start_controller(*arc.flags, **ENVIRONMENT)
    for reply, expected in (
        (
            make_arc_response(
                [make_arc_shift("use1-az3", shiftType="ZONAL_SHIFT"), make_arc_shift("use1-az2", status="NOT_APPLIED")]
            ),
            [("b", "Manual")],
        ),
        (make_arc_response([make_arc_shift("use1-az2", shiftType="PRACTICE_RUN")]), [("c", "Practice")]),
        (make_arc_response(autoshifts=[{"awayFrom": "use1-az2", "appliedStatus": "APPLIED"}]), [("c", "Autoshift")]),
        (make_arc_response([make_arc_shift("use1-az2", status="SOMETHING_NEW"), make_arc_shift("use1-az1")]), []),
        (
            make_arc_response(
                [make_arc_shift("use1-az3", status="SOMETHING_NEW", shiftType="NEW_TYPE")],
                zero_weight_zones=["use1-az3"],
            ),
            [("b", "Autoshift")],
        ),
        (make_arc_response(zero_weight_zones=["use1-az2"]), [("c", "Autoshift")]),
    ):
        arc.reply = reply
        wait_until(lambda: list_mirrored_shifts(api) == expected)
    wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
    assert make_timestamp(500) < get_stored_shifts(api)["arc-use1-az2"]["spec"]["expiresAt"] < make_timestamp(1000)
    assert process.read_output().count("ARC has shifted use1-az1, but no Node") == 1


def test_a_failed_poll_keeps_the_state_and_the_shift_still_expires(api, start_controller, arc):
    api.apply(make_shift("manual-entry", zone="c"))
    process = start_controller(*arc.flags, **ENVIRONMENT)
    arc.reply = make_arc_response([make_arc_shift("use1-az3", 8)])
    wait_until(lambda: len(list_mirrored_shifts(api)) == 2)
    for reply in (403, {"message": "denied"}), (429, {"message": "slow down"}), (500, {}), (200, {"arn": ARN}):
        arc.reply = reply
        polls = arc.polls
        wait_until(lambda: arc.polls > polls + 1)
        assert len(list_mirrored_shifts(api)) == 2
    wait_until(lambda: get_shift_states(api)["arc-use1-az3"] == "Expired")
    assert process.read_output().count("cannot poll ARC") == 4 and "HTTP 429 slow down" in process.read_output()
    arc.reply = make_arc_response()
    wait_until(lambda: list(get_stored_shifts(api)) == ["manual-entry"])


@pytest.mark.parametrize("origin", ["process", "pod identity", "wrong key", "remote http", "none"])
def test_aws_credentials(topology, api, start_controller, arc, origin):
    credentials_json = json.dumps(
        {"Version": 1, "AccessKeyId": KEYS.access_key, "SecretAccessKey": KEYS.secret_key, "SessionToken": KEYS.token}
    )
    (topology.directory / "keys").write_text(credentials_json)
    (topology.directory / "config").write_text(
        f"\ufeff[default]\r\ncredential_process = false\r\n; a comment\r\n[profile ops]\r\n"
        f"region=us-east-1\r\ncredential_process = cat '{topology.directory}/keys'\r\n"
    )
    (topology.directory / "token").write_text("pod-token\n")
    variables, expected_error = {
        "process": ({"AWS_CONFIG_FILE": f"{topology.directory}/config", "AWS_PROFILE": "ops"}, None),
        "pod identity": (
            {
                "AWS_CONTAINER_CREDENTIALS_FULL_URI": arc.url + "/v1/credentials",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": f"{topology.directory}/token",
            },
            None,
        ),
        "wrong key": ({**ENVIRONMENT, "AWS_SECRET_ACCESS_KEY": "other"}, "HTTP 403 The signature does not match"),
        "remote http": (
            {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://{V4.get_peer_ip(1)}:8080/"},
            "must be https, loopback",
        ),
        "none": ({}, "found no AWS credentials"),
    }[origin]
    arc.reply = make_arc_response([make_arc_shift("use1-az3")])
    process = start_controller(*arc.flags, **variables)
    if expected_error:
        wait_until(lambda: expected_error in process.read_output())
    else:
        wait_until(lambda: list_mirrored_shifts(api))


def test_an_invalid_arn_is_a_usage_error(run_zoneproxy):
    for arn in "my-cluster", "arn:aws:iam::123456789012:role/x", "arn:aws:eks:evil.example/:1:cluster/x":
        completed = run_zoneproxy("controller", "--arc-resource", arn)
        assert (
            completed.returncode == 2
            and "such as arn:aws:eks:us-east-1" in completed.stderr
            and len(completed.stderr.splitlines()) == 1
        )
