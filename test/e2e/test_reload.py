"""A reload never replaces a working agent with one that cannot sync."""

import json
import signal

import pytest

from lab import wait_until
from lab.control_plane import ADDRESS
from lab.objects import make_endpoint, make_endpoint_slice, make_service, make_shift
from lab.relay import Interceptor, Response
from lab.topology import V4
from lab.traffic import fetch_url, probe_backends, wait_for_backends

ONE, TWO = V4.get_remote_ip(1), V4.get_remote_ip(2)
WEB = (
    make_service("web", [V4.get_cluster_ip()]),
    make_endpoint_slice("web", [make_endpoint(ONE, "a"), make_endpoint(TWO, "b")]),
)
RELOAD_REJECTED = "the current settings stay active"


@pytest.fixture
def write_config(tmp_path):
    def write(kubeconfig="", **fields):
        header = {"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"}
        settings = {"conntrack": {"maxPerCore": 0}, "clientConnection": {"kubeconfig": str(kubeconfig)}, **fields}
        (tmp_path / "config.new").write_text(json.dumps(header | settings))
        return (tmp_path / "config.new").rename(tmp_path / "config")

    return write


@pytest.mark.parametrize("flags", [[], ["--wait-for-credentials"]], ids=["plain", "waiting"])
def test_unusable_settings_keep_the_agent_and_a_shift_expires(
    topology, api, start_agent, write_config, tmp_path, flags
):
    api.apply(*WEB, make_shift(zone="b"))
    kubeconfig = api.write_kubeconfig()
    agent = start_agent(None, "--config", write_config(kubeconfig), *flags)
    hard_fail = {"kubeconfig": kubeconfig, "bindAddressHardFail": True}
    cases = (
        ({"kubeconfig": tmp_path / "typo"}, "typo: No such file"),
        ({"kubeconfig": api.write_kubeconfig({"tokenFile": str(tmp_path)})}, "Is a directory"),
        ({"kubeconfig": api.write_kubeconfig({"token": "wrong"})}, "does not accept the kubeconfig's credentials"),
        ({"kubeconfig": api.write_kubeconfig("nobody")}, "forbidden"),
        ({"kubeconfig": api.write_kubeconfig(server=f"https://{ADDRESS}:1")}, f"{ADDRESS}:1"),
        ({"zoneproxy": {"manifests": str(tmp_path / "absent")}}, "absent: No such file"),
        ({**hard_fail, "metricsBindAddress": "127.0.0.1:10256"}, "both use port 10256"),
        ({**hard_fail, "metricsBindAddress": "127.0.0.1:9999"}, "127.0.0.1:9999: Address already in use"),
    )
    with topology.node.create_socket() as other_program:
        other_program.bind(("127.0.0.1", 9999))
        other_program.listen()
        for fields, cause in cases:
            write_config(**fields)
            agent.process.send_signal(signal.SIGHUP)
            agent.wait_for_log(f"{cause}.*{RELOAD_REJECTED}")
        assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {ONE}
        api.apply(make_shift(zone="b", seconds=1))
        wait_for_backends({ONE, TWO}, topology.pod, V4.get_cluster_ip(), 80)
        assert agent.read_log().count(RELOAD_REJECTED) == len(cases) and "starting again" not in agent.read_log()
    write_config(**hard_fail)
    agent.process.send_signal(signal.SIGHUP)
    agent.wait_for_log(r"serving \d+", count=2)


def test_reset_and_ejection_settings_are_validated_reloaded_and_written(
    topology, manifests, start_agent, run_zoneproxy, write_config, tmp_path
):
    def get_settings(text):
        section = json.loads(text)["zoneproxy"]
        return section["resetAfterSeconds"], section["ejectEndpoints"]

    def fetch_settings():
        served = json.loads(fetch_url(topology.node, "127.0.0.1", 10249, "/configz").text)
        return get_settings(json.dumps(served["kubeproxy.config.k8s.io"]))

    agent = start_agent(manifests, "--config", write_config())
    assert fetch_settings() == (5, True)
    config = write_config(zoneproxy={"resetAfterSeconds": -1})
    message = 'zoneproxy.resetAfterSeconds: "-1" is not'
    refused = run_zoneproxy("run", "--config", config)
    assert refused.returncode != 0 and message in refused.stderr
    agent.process.send_signal(signal.SIGHUP)
    agent.wait_for_log(f"{message}.*{RELOAD_REJECTED}")
    write_config(zoneproxy={"resetAfterSeconds": 0, "ejectEndpoints": False})
    agent.wait_for_log(r"serving \d+", count=2)
    assert fetch_settings() == (0, False)
    run_zoneproxy("run", "--config", config, "--write-config-to", tmp_path / "written")
    assert get_settings((tmp_path / "written").read_text()) == (0, False)


def test_a_refused_file_change_applies_once_its_kubeconfig_exists(api, start_agent, write_config, tmp_path):
    agent = start_agent(None, "--config", write_config(api.write_kubeconfig()), "--wait-for-credentials")
    write_config(tmp_path / "late")
    agent.wait_for_log(f"late: No such file.*{RELOAD_REJECTED}")
    api.write_kubeconfig().rename(tmp_path / "late")
    agent.wait_for_log(r"serving \d+", count=2)


def test_an_agent_that_waits_for_credentials_accepts_new_settings(api, start_agent, write_config, tmp_path):
    agent = start_agent(None, "--config", write_config(tmp_path / "first"), "--wait-for-credentials", wait=False)
    agent.wait_for_log("waiting for credentials.*first")
    for fields, message in (
        ({"kubeconfig": tmp_path / "second"}, "waiting for credentials.*second"),
        ({"zoneproxy": {"manifests": str(tmp_path / "absent")}}, RELOAD_REJECTED),
        ({"kubeconfig": api.write_kubeconfig(server=f"https://{ADDRESS}:1")}, "cannot list services"),
        ({"kubeconfig": api.write_kubeconfig()}, r"serving \d+"),
    ):
        write_config(**fields)
        agent.process.send_signal(signal.SIGHUP)
        agent.wait_for_log(message)


def test_a_reload_applies_while_the_api_server_is_down(topology, api, start_agent):
    api.apply(*WEB)
    with Interceptor(api) as server:
        agent = start_agent(server)
        wait_until(lambda: server.get_watch_queries("endpointslices"))
        server.intercept = lambda call: Response(500)
        server.end_watches()
        agent.wait_for_log("cannot watch endpointslices")
        agent.process.send_signal(signal.SIGHUP)
        agent.wait_for_log("come from the snapshot")
        assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {ONE, TWO}
