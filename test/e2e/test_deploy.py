"""`zoneproxy check`, the files in deploy/, and the ways that a host gets its credentials."""

import json
import os
import re
import socket
import subprocess

import pytest
import yaml

from lab import ROOT, WAIT_TIMEOUT, wait_until
from lab.agent import DEFAULT_FLAGS, PROGRAM
from lab.control_plane import SLICE_POLICY_PATH, read_slice_policy
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_service, make_shift
from lab.simulated_nodes import SimulatedNodes
from lab.topology import NODE_NAME, V4
from lab.traffic import fetch_url, wait_for_backends

DEPLOY = ROOT / "deploy"


def write_certificate_kubeconfig(api, subject):
    certificate, key = api.authority.issue_certificate("user", subject)
    return api.write_kubeconfig({"client-certificate": str(certificate), "client-key": str(key)})


def parse_findings(completed):
    return {item["topic"]: (item["result"], item["text"]) for item in json.loads(completed.stdout)["checks"]}


def test_check_on_a_healthy_node(topology, api, run_zoneproxy):
    api.apply(*SimulatedNodes(topology, b=2).make_nodes())
    completed = run_zoneproxy("check", *DEFAULT_FLAGS, *api.get_flags())
    assert completed.returncode == 0 and {line.split()[0] for line in completed.stdout.splitlines()} == {"ok"}, (
        completed.stdout
    )
    assert "all 2 other nodes" in completed.stdout and not topology.node.list_ruleset()


def test_check_reports_each_fault_and_its_fix(topology, create_control_plane, run_zoneproxy, own_node):
    api = create_control_plane()
    peers = SimulatedNodes(topology, b=2)
    peers.set_blocked([peers.members[1].address])
    api.apply(*peers.make_nodes(), make_node(NODE_NAME, None, [V4.node], **own_node["spec"]))
    topology.node.set_sysctls({"ipv4/ip_forward": 0})
    kubeconfig = write_certificate_kubeconfig(api, "/CN=system:kube-proxy")
    topology.node.spawn("kube-proxy", "--proxy-mode=nftables", *DEFAULT_FLAGS, "--kubeconfig", kubeconfig)
    completed = run_zoneproxy("check", *DEFAULT_FLAGS, "--kubeconfig", kubeconfig, "-o", "json")
    assert completed.returncode == 1
    for topic, result, fix in (
        ("forwarding", "problem", "ip_forward=1"),
        ("kube-proxy", "problem", "stop it first"),
        ("rights", "problem", "list zoneshifts"),
        ("ZoneShift", "warning", "crd.yaml"),
        ("node", "warning", "kubectl label"),
        ("peers", "warning", "from b-1, so"),
    ):
        assert parse_findings(completed)[topic][0] == result and fix in parse_findings(completed)[topic][1]
    assert (
        "renew"
        in parse_findings(run_zoneproxy("check", "--kubeconfig", api.write_kubeconfig("stranger"), "-o", "json"))[
            "credentials"
        ][1]
    )
    unprivileged = topology.node.try_run(
        "setpriv", "--bounding-set=-net_admin", PROGRAM, "check", *api.get_flags(), "-o", "json"
    )
    assert "CAP_NET_ADMIN" in parse_findings(unprivileged)["capabilities"][1]


def test_the_kubelet_s_credentials_need_only_the_binding(topology, api, start_agent, run_zoneproxy):
    kubeconfig = write_certificate_kubeconfig(api, f"/O=system:nodes/CN=system:node:{NODE_NAME}")
    api.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_shift(zone="b"),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1), "a"), make_endpoint(V4.get_remote_ip(2), "b")]),
    )
    assert "list endpointslices" in run_zoneproxy("check", *DEFAULT_FLAGS, "--kubeconfig", kubeconfig).stdout
    binding = yaml.safe_load((DEPLOY / "hosts/kubelet-binding.yaml").read_text())
    api.apply(binding)
    try:
        wait_until(lambda: run_zoneproxy("check", *DEFAULT_FLAGS, "--kubeconfig", kubeconfig).returncode == 0)
        agent = start_agent(None, "--kubeconfig", kubeconfig)
        wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
        assert "forbidden" not in agent.read_log()
    finally:
        api.delete(binding)


def test_it_waits_for_credentials_and_is_ready_only_after_its_first_sync(topology, api, start_agent, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(WAIT_TIMEOUT)
        agent = start_agent(
            None,
            "--kubeconfig",
            tmp_path / "late",
            "--wait-for-credentials",
            wait=False,
            env={"NOTIFY_SOCKET": str(tmp_path / "notify")},
        )
        assert systemd.recv(200) == b"STATUS=Waiting for credentials"
        api.write_kubeconfig({"tokenFile": "token"}).rename(tmp_path / "late")
        agent.wait_for_log("waiting for credentials.*token")
        (tmp_path / "token").write_text("nobody-token")
        agent.wait_for_log("forbidden")
        assert fetch_url(topology.node, "127.0.0.1", 10256, "/readyz").status == 503
        agent.stop()
        (tmp_path / "token").write_text("zoneproxy-token")
        start_agent(None, "--kubeconfig", tmp_path / "late", env={"NOTIFY_SOCKET": str(tmp_path / "notify")})
        notifications = [systemd.recv(200) for _ in range(4)]
    assert [b"READY=1" in message for message in notifications] == [
        False,
        False,
        False,
        True,
    ] and b"Serving 1 " in notifications[-1]
    assert fetch_url(topology.node, "127.0.0.1", 10256, "/readyz").status == 200


def test_manifests_pass_a_server_side_dry_run(topology, shared_control_plane, run_zoneproxy, tmp_path):
    # The lab's API server has the slice policy's kinds in an earlier version.
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump_all(read_slice_policy()))
    paths = {*DEPLOY.glob("*.yaml"), DEPLOY / "hosts/kubelet-binding.yaml", tmp_path / "policy.yaml"}
    flags = [f"--filename={path}" for path in sorted(paths - {SLICE_POLICY_PATH})]
    completed = shared_control_plane.run_kubectl("apply", "--dry-run=server", "--validate=strict", *flags)
    assert completed.returncode == 0, completed.stderr
    topology.node.run("kubeadm", "config", "validate", "--config", DEPLOY / "hosts/kubeadm.yaml")
    settings, daemon_set = yaml.safe_load_all((DEPLOY / "daemonset.yaml").read_text())
    assert "/healthz" not in json.dumps(daemon_set)
    (tmp_path / "config.yaml").write_text(settings["data"]["config.yaml"])
    (tmp_path / "uncommented.yaml").write_text(
        re.sub(r"(?m)^#(?=\S|  )", "", (ROOT / "systemd/config.yaml").read_text())
    )
    for config in tmp_path / "config.yaml", tmp_path / "uncommented.yaml":
        assert "unknown key" not in run_zoneproxy("check", "--config", config).stdout
        assert run_zoneproxy("run", "--config", config, "--write-config-to", tmp_path / "out").returncode == 0


def run_rule_tests(directory, cases, **settings):
    tests = {"rule_files": [str(DEPLOY / "monitoring/alerts.yaml")], "tests": cases, **settings}
    (directory / "test.yaml").write_text(yaml.safe_dump(tests))
    subprocess.run(["promtool", "test", "rules", directory / "test.yaml"], check=True)


@pytest.mark.parametrize(
    "alert, series, healthy, faulty",
    [
        ("Down", 'up{job="zoneproxy"}', "1x60", "0x60"),
        ("Down", 'up{job="zoneproxy-services"}', "1x60", "0x60"),
        ("CommitsFail", 'kubeproxy_sync_proxy_rules_nftables_sync_failures_total{job="zoneproxy"}', "3x60", "0+1x60"),
        ("FallingBack", "zoneproxy_fallback_ports", "0x60", "2x60"),
        ("RefusedServices", "zoneproxy_refused_services", "0x60", "2x60"),
        ("DeadNodes", 'zoneproxy_peer_nodes{state="dead"}', "0x38 1x20", "1x60"),
        ("UnprotectedNodes", 'zoneproxy_peer_nodes{state="unprotected"}', "0x60", "1x60"),
        ("DetectionSuppressed", 'zoneproxy_detection_suppressed{reason="paused"}', "0x38 1x20", "1x60"),
        ("EndpointEjected", "zoneproxy_ejected_endpoints", "_x35 1x20", "_x25 1x9 stale 1x20"),
        ("RulesKeepChanging", "zoneproxy_repairs_total", "0x35 1x20", "0+1x60"),
        ("BesideKubeProxy", "zoneproxy_kube_proxy_running", "0x38 1x20", "1x60"),
        ("ConntrackDrops", 'zoneproxy_conntrack_drops_total{reason="drop"}', "0+1x37 999+1x20", "0+60x60"),
        ("ShiftEndsSoon", "zoneproxy_shift_end_timestamp_seconds", "9000x60", "2700x60"),
        ("MarksWithoutController", "zoneproxy_controller_annotated_slices", "5x10 0x10 stale", "0x10 5x10 stale"),
        (
            "ShiftNotApplied",
            'zoneproxy_controller_shift_condition{condition="Applied",status="False",reason="NodesPending"}',
            "_x35 1x20",
            "1x60",
        ),
        ("PoolDrainPaused", 'zoneproxy_controller_pool_drain_phase{phase="Paused",blocker="Budget"}', "_x60", "1x60"),
        ("ControllerWritesFail", "zoneproxy_controller_write_failures_total", "0x35 1x20", "0+1x60"),
        ("ArcPollsFail", "zoneproxy_controller_arc_poll_failures_total", "3x60", "0+1x60"),
    ],
    ids=lambda text: text[:12],
)
def test_alerts(tmp_path, alert, series, healthy, faulty):
    firing_sample = {"labels": f'{{alertname="Zoneproxy{alert}"}}', "value": 1}
    cases = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": values}],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "40m",
                    "exp_samples": expected_samples,
                }
            ],
        }
        for values, expected_samples in ((healthy, []), (faulty, [firing_sample]))
    ]
    run_rule_tests(tmp_path, cases)


def test_the_conntrack_alert_names_only_the_node_that_is_nearly_full(tmp_path):
    alert = {
        "exp_labels": {"severity": "warning", "instance": "full"},
        "exp_annotations": {"summary": "Conntrack on full is 85% full. See zoneproxy top --sort new."},
    }
    nodes = {"full": ("850x9", 1000), "normal": ("750x9", 1000), "burst": ("0x4 990x4", 1000), "unlimited": ("9x9", 0)}
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f'zoneproxy_conntrack_{name}{{instance="{node}"}}', "values": values}
            for node, (entries, limit) in nodes.items()
            for name, values in (("entries", entries), ("entries_limit", f"{limit}x9"))
        ],
        "alert_rule_test": [{"alertname": "ZoneproxyConntrackNearlyFull", "eval_time": "5m", "exp_alerts": [alert]}],
    }
    run_rule_tests(tmp_path, [case])


def test_the_cross_zone_panel_ranks_services_over_all_nodes(tmp_path):
    panels = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
    (panel,) = (panel for panel in panels if "costs the most" in panel["title"])
    query = panel["targets"][0]["expr"].replace("$instance", ".*").replace("$__range", "10m")
    series = 'zoneproxy_service_cross_zone_bytes_total{{instance="{}",service_name="{}"}}'
    case = {
        "interval": "1m",
        "input_series": [
            {"series": series.format(node, service), "values": f"0+{step}x20"}
            for node, service, step in (("a", "shop/db", 60), ("b", "shop/db", 60), ("a", "shop/web", 90))
        ],
        "promql_expr_test": [
            {
                "expr": f"round({query})",
                "eval_time": "20m",
                "exp_samples": [
                    {"labels": '{service_name="shop/db"}', "value": 1200},
                    {"labels": '{service_name="shop/web"}', "value": 900},
                ],
            }
        ],
    }
    run_rule_tests(tmp_path, [case])


def test_the_outage_alert_fires_with_the_first_scrape_and_names_the_zone(tmp_path):
    """The outage begins after the scrape at 60 s, and one scrape reports it."""
    alert = {
        "exp_labels": {"severity": "critical", "zone": "b", "state": "unreachable"},
        "exp_annotations": {"summary": "Zone b is unreachable. Agents that report it: 2."},
    }
    series = 'zoneproxy_zone_unhealthy{{instance="{}",zone="b",state="unreachable"}}'
    case = {
        "interval": "30s",
        "input_series": [{"series": series.format(node), "values": "_x3 1 stale"} for node in ("a-0", "c-0")],
        "alert_rule_test": [
            {"alertname": "ZoneproxyZoneOutage", "eval_time": eval_time, "exp_alerts": expected_alerts}
            for eval_time, expected_alerts in (("60s", []), ("90s", [alert]), ("180s", [alert]), ("300s", []))
        ],
    }
    run_rule_tests(tmp_path, [case], evaluation_interval="30s")


@pytest.mark.parametrize(
    "series",
    [
        {"zoneproxy_controller_annotated_slices": "5x60", "zoneproxy_controller_leader": "1x60"},
        {
            'zoneproxy_controller_annotated_slices{instance="killed"}': "5x10 stale",
            'zoneproxy_controller_annotated_slices{instance="successor"}': "_x11 5 0x5 stale",
        },
        {"zoneproxy_controller_arc_poll_failures_total": "0+1x60", "zoneproxy_controller_arc_polls_total": "0+6x60"},
        {'zoneproxy_controller_shift_condition{condition="Applied",status="False",reason="Expired"}': "1x60"},
    ],
    ids=["leader", "restored", "some-polls-succeed", "expired"],
)
def test_controller_alerts_that_must_not_fire(tmp_path, series):
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": "ALERTS", "eval_time": "40m", "exp_samples": []}],
    }
    run_rule_tests(tmp_path, [case])


def test_monitoring_uses_only_metrics_that_exist(topology, manifests, start_agent):
    manifests.apply(make_shift(zone="b"))
    exported = {series.split("{")[0] for series in start_agent(manifests).get_metrics()}
    # Some gauges have a series only during a failure.
    exported.update(re.findall(r"# TYPE (\w+) gauge", fetch_url(topology.node, "127.0.0.1", 10249, "/metrics").text))
    exported.update(re.findall(r"# TYPE (\w+)", fetch_url(topology.node, "127.0.0.1", 10249, "/metrics/services").text))
    text = "".join(path.read_text() for path in (DEPLOY / "monitoring").iterdir())
    # test_shift_status.py checks those of the controller.
    referenced = set(re.findall(r"\b(?:zone|kube)proxy_(?!controller_)\w+", text))
    assert referenced and referenced <= exported


def test_the_kubectl_plugin_and_bash_completion(api, topology, tmp_path):
    (tmp_path / "kubectl-zoneshift").symlink_to(PROGRAM)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KUBECONFIG": str(api.write_kubeconfig("admin"))}
    topology.node.run("kubectl", "zoneshift", "start", "a", "--for", "1m", env=environment)
    assert "zone a" in topology.node.run("kubectl", "zoneshift", "list", env=environment)
    for arguments, expected in (
        ("sh", "shift"),
        ("shift ca", "cancel"),
        ("pool ro", "rollback"),
        ("pool drain --sur", "--surge"),
        ("shift start --sel", "--selector"),
        ("status --w", "--watch"),
    ):
        script = (
            f". {ROOT}/systemd/completion/zoneproxy.bash; COMP_WORDS=({PROGRAM} {arguments}); "
            f"COMP_CWORD={len(arguments.split())}; _zoneproxy; echo ${{COMPREPLY[@]}}"
        )
        assert topology.node.run("bash", "-c", script).strip() == expected
