"""The canary and the rollbacks of docs/kube-proxy.md, with the real kube-proxy and under load."""

import json

import pytest

from lab import wait_until

from . import TIMEOUT
from .agents import AGENT_SELECTOR, apply_daemonset, run_join_script
from .api import count_restarts, get_object, run_admin_command, run_kubectl, wait_for_pods, wait_for_rollout
from .images import AGENT_IMAGE
from .kube_proxy import KUBE_PROXY_SELECTOR, replace_agents_with_kube_proxy, run_cleanup_manifest, wait_for_kube_proxy
from .node import CONTROL_PLANE, DAEMONSET_NODES, DAEMONSET_WORKER, NODES, PACKAGE_NODE
from .traffic import assert_no_failed_requests, roll_application, wait_for_path_backends

# The requirements of kube-proxy on EKS, and a second term that selects by field.
EXISTING_TERMS = [
    {
        "matchExpressions": [
            {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]},
            {"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["fargate", "auto"]},
        ]
    },
    {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["worker-2"]}]},
]
CANARY_REQUIREMENT = {"key": "zoneproxy.io/agent", "operator": "DoesNotExist"}
BOTH_MODES = [pytest.param("iptables", marks=pytest.mark.short), "nftables"]


def run_documented_command(command):
    run_admin_command(*command.split())


def has_kube_proxy_rules(node):
    ruleset = node.run_command("nft list ruleset")
    return "KUBE-SVC-" in ruleset or "table ip kube-proxy" in ruleset


def build_affinity(terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.fixture
def migration_paths(paths, mode):
    """Starts with kube-proxy on all nodes."""
    with replace_agents_with_kube_proxy(mode):
        wait_for_path_backends(paths)
        yield paths


@pytest.mark.parametrize("mode", BOTH_MODES)
def test_canary_and_rollback(migration_paths):
    canaries = (PACKAGE_NODE, DAEMONSET_WORKER)
    with assert_no_failed_requests(migration_paths):
        run_documented_command("deploy/canary enable")
        wait_for_rollout("daemonset/kube-proxy")
        apply_daemonset(canary=True)
        run_documented_command("kubectl label node worker-1 zoneproxy.io/agent=package")
        run_documented_command("kubectl label node worker-2 zoneproxy.io/agent=daemonset")
        wait_for_kube_proxy((CONTROL_PLANE,))
        run_join_script()
        wait_for_pods(AGENT_SELECTOR, (DAEMONSET_WORKER,))
        wait_until(lambda: not any(map(has_kube_proxy_rules, canaries)), TIMEOUT, interval=0.5)
        assert [node for node in NODES if node.has_agent_rules()] == list(canaries)
        roll_application()

        PACKAGE_NODE.run_command("systemctl disable --now zoneproxy")
        run_documented_command("kubectl label node worker-1 zoneproxy.io/agent-")
        run_documented_command("kubectl label node worker-2 zoneproxy.io/agent-")
        wait_for_pods(AGENT_SELECTOR, ())
        wait_for_kube_proxy(NODES)
        # The stopped agents' rules are now stale, and must not take precedence over kube-proxy's.
        roll_application()
        PACKAGE_NODE.run_command("zoneproxy cleanup")
        run_cleanup_manifest()
        run_documented_command("deploy/canary disable")
        wait_for_rollout("daemonset/kube-proxy")
        wait_for_path_backends(migration_paths)
    for node in NODES:
        assert "zoneproxy" not in node.run_command("nft list ruleset").lower()


@pytest.mark.parametrize("mode", BOTH_MODES)
def test_image_in_the_kube_proxy_daemonset_and_rollout_undo(migration_paths):
    with assert_no_failed_requests(migration_paths):
        run_documented_command(f"kubectl -n kube-system set image daemonset/kube-proxy kube-proxy={AGENT_IMAGE}")
        wait_for_rollout("daemonset/kube-proxy")
        wait_until(lambda: not any(map(has_kube_proxy_rules, NODES)), TIMEOUT, interval=0.5)
        assert all(node.has_agent_rules() for node in NODES)
        assert not any(map(count_restarts, wait_for_pods(KUBE_PROXY_SELECTOR, NODES)))

        run_documented_command("kubectl -n kube-system rollout undo daemonset/kube-proxy")
        wait_for_rollout("daemonset/kube-proxy")
        wait_for_kube_proxy(NODES)
        roll_application()
        run_cleanup_manifest()
        wait_for_path_backends(migration_paths)
    assert not any(node.has_agent_rules() for node in NODES)


@pytest.mark.short
def test_cleanup_manifest_skips_running_agents(paths):
    def list_table_handles():
        return [node.run_command("nft --handle list ruleset | grep '^table .* zoneproxy'") for node in NODES]

    handles = list_table_handles()
    with assert_no_failed_requests(paths):
        logs = run_cleanup_manifest()
    assert logs == ["An agent runs on this node, so its rules stay.\n"] * len(DAEMONSET_NODES)
    assert list_table_handles() == handles


@pytest.mark.short
@pytest.mark.parametrize(
    "affinity, expected_terms",
    [
        (None, [{"matchExpressions": [CANARY_REQUIREMENT]}]),
        (
            build_affinity([*EXISTING_TERMS, {}]),
            [
                {"matchExpressions": [*EXISTING_TERMS[0]["matchExpressions"], CANARY_REQUIREMENT]},
                {**EXISTING_TERMS[1], "matchExpressions": [CANARY_REQUIREMENT]},
                {},
            ],
        ),
    ],
    ids=["no affinity", "existing terms"],
)
def test_canary_script_keeps_the_affinity_and_is_reversible(affinity, expected_terms):
    def run_canary(action):
        run_admin_command("deploy/canary", action, "--namespace=default")
        return get_object("daemonset", "kube-proxy")["spec"]["template"]["spec"].get("affinity")

    labels = {"app": "unscheduled"}
    pod = {"affinity": affinity, "nodeSelector": labels, "containers": [{"name": "unused", "image": AGENT_IMAGE}]}
    daemonset = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "kube-proxy"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }
    run_kubectl("create", "--filename=-", stdin=json.dumps(daemonset))
    try:
        assert run_canary("enable") == run_canary("enable") == build_affinity(expected_terms)
        assert run_canary("disable") == run_canary("disable") == affinity
    finally:
        run_kubectl("delete", "daemonset", "kube-proxy")
