"""The forms of kubeconfig that clusters use."""

import base64
import json
import os
import shutil
import sys

import pytest

from lab import WAIT_TIMEOUT, wait_until
from lab.agent import DEFAULT_FLAGS, PROGRAM, Agent
from lab.control_plane import ADDRESS, SERVER, CertificateAuthority
from lab.objects import make_endpoint, make_endpoint_slice, make_service, make_timestamp
from lab.relay import Interceptor, Relay, Response
from lab.topology import V4
from lab.traffic import wait_for_backends


def encode_file(path):
    return base64.b64encode(path.read_bytes()).decode()


@pytest.fixture
def start_and_verify(topology, api, start_agent):
    def start_and_probe(*flags, **options):
        api.apply(
            make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))])
        )
        agent = start_agent(None, *flags, **options)
        wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
        return agent

    return start_and_probe


def test_token_file_and_relative_paths(api, start_and_verify):
    (api.directory / "token").write_text("  zoneproxy-token\r\n")
    start_and_verify(
        "--kubeconfig", api.write_kubeconfig({"tokenFile": "token"}, **{"certificate-authority": "ca.crt"})
    )


def test_inline_data_and_master(api, start_and_verify):
    certificate, key = api.authority.issue_certificate("agent", "/CN=zoneproxy")
    start_and_verify(
        "--master",
        SERVER + "/",
        "--kubeconfig",
        api.write_kubeconfig(
            {"client-certificate-data": encode_file(certificate), "client-key-data": encode_file(key)},
            server=None,
            **{"certificate-authority": None, "certificate-authority-data": encode_file(api.authority.certificate)},
        ),
    )


def test_server_names_are_verified(api, start_and_verify, start_agent, tmp_path):
    for cluster in (
        {"tls-server-name": "other.test"},
        {"certificate-authority": str(CertificateAuthority(tmp_path, "x").certificate)},
    ):
        agent = start_agent(None, "--kubeconfig", api.write_kubeconfig(**cluster), wait=False)
        agent.wait_for_log("cannot list services.*check the kubeconfig's server and certificate-authority")
        agent.stop()
        assert "serving" not in agent.read_log() and "zoneproxy-token" not in agent.read_log()
    start_and_verify("--kubeconfig", api.write_kubeconfig(**{"tls-server-name": "api.test"})).stop()
    start_and_verify(
        "--kubeconfig", api.write_kubeconfig(**{"certificate-authority": None, "insecure-skip-tls-verify": True})
    )


def test_credentials_go_only_to_https(topology, api, start_agent):
    with topology.node.create_socket() as listener:
        listener.bind(("127.0.0.1", 8001))
        listener.listen()
        listener.settimeout(WAIT_TIMEOUT)
        start_agent(None, "--kubeconfig", api.write_kubeconfig(server="http://127.0.0.1:8001"), wait=False)
        request = listener.accept()[0].recv(4096)
    assert request.startswith(b"GET /") and b"token" not in request


def test_proxies(api, start_and_verify):
    with Relay(api, as_proxy=True) as proxy:
        url = f"http://{ADDRESS}:{proxy.port}"
        for cluster, variables, used in (
            ({"proxy-url": url}, {"NO_PROXY": "*"}, True),
            ({}, {"https_proxy": url}, True),
            ({}, {"HTTPS_PROXY": url}, True),
            ({}, {"ALL_PROXY": url}, False),
            ({}, {"HTTPS_PROXY": url, "NO_PROXY": "example.test,172.31.0.0/16"}, False),
        ):
            before = proxy.connections
            start_and_verify("--kubeconfig", api.write_kubeconfig(**cluster), env=variables).stop()
            assert (proxy.connections > before) == used, variables


def test_in_cluster(topology, api, tmp_path):
    account = tmp_path / "run/secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    shutil.copy(api.authority.certificate, account / "ca.crt")
    token = api.call_api("POST", "/api/v1/namespaces/kube-system/serviceaccounts/zoneproxy/token", {})["status"][
        "token"
    ]
    (account / "token").write_text(token)
    agent = Agent(
        topology.node,
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount --bind {tmp_path}/run /run && exec "$@"',
        "-",
        PROGRAM,
        "run",
        *DEFAULT_FLAGS,
        env={"PATH": os.environ["PATH"], "KUBERNETES_SERVICE_HOST": ADDRESS, "KUBERNETES_SERVICE_PORT": "6443"},
    )
    agent.wait_until_serving().stop()
    assert "cannot" not in agent.read_log()


def test_a_rotated_token_is_used_and_a_missing_file_keeps_the_old(topology, api, start_and_verify, tmp_path):
    token = tmp_path / "token"
    token.write_text("zoneproxy-token")
    with Interceptor(api) as interceptor:
        start_and_verify("--kubeconfig", api.write_kubeconfig({"tokenFile": str(token)}, server=interceptor.url))
        for step, index in (token.unlink, 2), (lambda: token.write_text("admin-token"), 3):
            step()
            if index == 3:
                interceptor.intercept = lambda call: Response(401) if "zoneproxy-token" in call.token else None
            watch_count = len(interceptor.get_watch_queries("endpointslices"))
            interceptor.end_watches()
            wait_until(lambda: len(interceptor.get_watch_queries("endpointslices")) > watch_count)
            api.apply(make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(index))]))
            wait_for_backends(V4.get_remote_ip(index), topology.pod, V4.get_cluster_ip(), 80)


def test_a_rotated_certificate_replaces_the_connection(topology, api, start_and_verify, tmp_path):
    """One file with both parts behind a symlink, as the kubelet keeps it."""
    current = tmp_path / "current.pem"

    def rotate_certificate(user):
        (tmp_path / user).write_bytes(
            b"".join(part.read_bytes() for part in api.authority.issue_certificate(user, f"/CN={user}"))
        )
        (tmp_path / "link").symlink_to(user)
        (tmp_path / "link").rename(current)

    rotate_certificate("zoneproxy")
    agent = start_and_verify(
        "--kubeconfig", api.write_kubeconfig({"client-certificate": str(current), "client-key": str(current)})
    )
    rotate_certificate("unauthorized")
    agent.wait_for_log('User "unauthorized" cannot watch')


PLUGIN = """
import json, os, pathlib, sys
runs = pathlib.Path(os.environ["RUNS"])
with runs.open("a") as file:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=file)
statuses = json.loads(sys.argv[1])
status = statuses[min(len(runs.read_text().splitlines()), len(statuses)) - 1]
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


def make_exec_user(tmp_path, *statuses):
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-c", PLUGIN, json.dumps(statuses)],
            "provideClusterInfo": True,
            "env": [{"name": "RUNS", "value": str(tmp_path / "runs")}],
        }
    }


def test_an_exec_plugin_runs_once_and_again_after_a_401(api, start_and_verify, tmp_path):
    start_and_verify(
        "--kubeconfig", api.write_kubeconfig(make_exec_user(tmp_path, {"token": "stale"}, {"token": "zoneproxy-token"}))
    )
    runs = (tmp_path / "runs").read_text().splitlines()
    assert len(runs) == 2
    assert json.loads(runs[0])["spec"] == {"interactive": False, "cluster": {"server": SERVER}}


def test_a_slow_exec_plugin_is_reported_and_awaited(api, start_agent, tmp_path):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [str(fifo)]}}
    agent = start_agent(None, "--kubeconfig", api.write_kubeconfig(user), wait=False)
    agent.wait_for_log(r"warning: .*exec plugin cat \(process \d+\) has run for 1\ds")
    fifo.write_text(json.dumps({"apiVersion": user["exec"]["apiVersion"], "status": {"token": "zoneproxy-token"}}))
    agent.wait_until_serving()


def test_an_exec_plugin_for_a_command(api, run_zoneproxy, tmp_path):
    certificate, key = api.authority.issue_certificate("administrator", "/O=system:masters/CN=administrator")
    status = {
        "clientCertificateData": certificate.read_text(),
        "clientKeyData": key.read_text(),
        "expirationTimestamp": make_timestamp(-1),
    }
    completed = run_zoneproxy(
        "shift", "start", "a", "--for", "1m", "--kubeconfig", api.write_kubeconfig(make_exec_user(tmp_path, status))
    )
    assert completed.returncode == 0, completed.stderr
    assert len((tmp_path / "runs").read_text().splitlines()) > 1  # an expired credential is not cached

    for change, cause in (
        ({"command": "no-such-plugin", "installHint": "see the wiki"}, "see the wiki"),
        ({"command": "false"}, "status 1"),
        ({"command": "true"}, "no ExecCredential"),
    ):
        completed = run_zoneproxy(
            "shift",
            "list",
            "--kubeconfig",
            api.write_kubeconfig({"exec": {**make_exec_user(tmp_path)["exec"], **change}}),
        )
        assert completed.returncode == 1 and cause in completed.stderr
