"""shift plan, practice runs, and a whole node-pool upgrade."""

import collections
import json
import re

import pytest

from lab import wait_until
from lab.control_plane import ApiError
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_pod, make_port, make_service
from lab.topology import V4
from lab.traffic import Load, wait_for_backends

SHIFTS = "/apis/zoneproxy.io/v1alpha1/zoneshifts"


def make_zonal_service(name, index, zones, **spec):
    return make_service(name, [V4.get_cluster_ip(index)], **spec), make_endpoint_slice(
        name, [make_endpoint(V4.get_remote_ip(index * 10 + i), zone, f"node-{zone}") for i, zone in enumerate(zones)]
    )


def make_disruption_budget(name, selector, **spec):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"selector": selector, **spec},
    }


@pytest.fixture
def run_shift_command(api, run_zoneproxy, operator_role):
    return lambda *arguments: run_zoneproxy("shift", *arguments, "--kubeconfig", api.write_kubeconfig("operator"))


@pytest.fixture
def controllers(api):
    process = api.start_controllers("endpointslice", "disruption")
    yield
    process.kill()


def test_plan_shows_each_service_and_changes_nothing(api, run_shift_command):
    dns, dns_pods = make_zonal_service(
        "kube-dns", 9, "abb", ports=[make_port(53, "UDP")], metadata={"namespace": "kube-system"}
    )
    dns_pods["metadata"]["namespace"], dns_pods["ports"] = "kube-system", [make_port(53, "UDP")]
    headless, headless_pods = make_zonal_service("db", 4, "ab")
    headless["spec"].update(clusterIP="None", clusterIPs=["None"])
    headless_pods["metadata"]["labels"]["service.kubernetes.io/headless"] = ""
    api.apply(
        *make_zonal_service("web", 1, "aabc"),
        *make_zonal_service("elsewhere", 2, "c"),
        headless,
        headless_pods,
        dns,
        dns_pods,
        *make_zonal_service("own", 5, "ab", internalTrafficPolicy="Local"),
        *make_zonal_service("fixed", 6, "b", metadata={"annotations": {"zoneproxy.io/shift": "never"}}),
    )
    try:
        completed = run_shift_command("plan", "b")
        assert completed.returncode == 0, completed.stderr
        assert re.search(r"^default/web +4 +3 +25% -> 0% +\+33%$", completed.stdout, re.M)
        assert "elsewhere" not in completed.stdout
        assert "Cluster DNS (kube-system/kube-dns): 3 endpoints before, 1 after, +200% load" in completed.stdout
        assert "do not follow, because no controller is running." in completed.stdout
        assert "default/db (ForeignSlice)" in completed.stdout

        api.apply(*make_zonal_service("lonely", 3, "b"))
        wait_until(lambda: run_shift_command("plan", "b").returncode == 3)
        plan = json.loads(run_shift_command("plan", "b", "-o", "json").stdout)
        assert [(item["service"].split("/")[1], item["effect"]) for item in plan["services"]] == [
            ("lonely", "fallsBack"),
            ("db", "headless"),
            ("own", "local"),
            ("fixed", "ignores"),
            ("kube-dns", "moves"),
            ("web", "moves"),
        ]
        assert "the zones are: a, b, c" in run_shift_command("plan", "d").stderr
        assert "pool=blue" in run_shift_command("plan", "--selector", "a b").stderr

        refused = run_shift_command("start", "b", "--for", "1m", "--type", "practice")
        assert refused.returncode == 3 and "default/lonely" in refused.stdout
        assert not api.call_api("GET", SHIFTS)["items"]
        assert run_shift_command("start", "a", "--for", "1m", "--type", "practice").returncode == 0
        manual = run_shift_command("start", "b", "--for", "1m")
        assert manual.returncode == 0 and manual.stdout.startswith("Started b-")
        assert "Would fall back to shifted endpoints: default/lonely" in manual.stdout
    finally:
        api.delete(dns, dns_pods)


def try_evict(api, name):
    try:
        api.call_api(
            "POST",
            f"/api/v1/namespaces/default/pods/{name}/eviction",
            {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": name},
                "deleteOptions": {"gracePeriodSeconds": 0},
            },
        )
        return True
    except ApiError as error:
        assert error.status == 429 or "more than one PodDisruptionBudget" in str(error)
        return False


def test_plan_reports_the_budgets_that_the_eviction_api_enforces(api, run_shift_command, controllers):
    api.apply(*(make_node(f"node-{zone}", zone) for zone in "bc"))
    for index, (name, zone) in enumerate([("tight", "b"), ("loose", "b"), ("away", "c"), ("shared", "a")]):
        api.apply(make_pod(name, f"node-{zone}", {"app": name, "zone": zone}, V4.get_remote_ip(index + 1)))
    api.apply(
        make_disruption_budget(
            "tight",
            {
                "matchExpressions": [
                    {"key": "app", "operator": "In", "values": ["tight", "x"]},
                    {"key": "gpu", "operator": "DoesNotExist"},
                ]
            },
            minAvailable=1,
        ),
        make_disruption_budget("loose", {"matchLabels": {"app": "loose"}}, minAvailable=0),
        make_disruption_budget("away", {"matchLabels": {"app": "away"}}, minAvailable=1),
        make_disruption_budget("by-app", {"matchLabels": {"app": "shared"}}, minAvailable=0),
        make_disruption_budget("by-zone", {"matchLabels": {"zone": "a"}}, minAvailable=0),
    )
    wait_until(
        lambda: all(
            item["status"]["currentHealthy"]
            for item in api.call_api("GET", "/apis/policy/v1/poddisruptionbudgets")["items"]
        ),
        60,
    )
    completed = run_shift_command("plan", "--nodes", "node-b")
    assert completed.returncode == 3 and "would block a drain: default/tight\n" in completed.stdout
    assert "Cannot be evicted" not in completed.stdout
    assert not try_evict(api, "tight") and try_evict(api, "loose")

    completed = run_shift_command("plan", "--nodes", "node-a")
    assert completed.returncode == 3 and "would block a drain" not in completed.stdout
    assert "PodDisruptionBudgets cover it: default/shared (default/by-app, default/by-zone)\n" in completed.stdout
    assert not try_evict(api, "shared")


def test_plan_routes_the_clients_of_each_node_through_topology_hints(api, run_shift_command):
    def make_hinted_service(name, index, node_names, has_node_hints=False):
        endpoints = [
            make_endpoint(
                V4.get_remote_ip(index * 10 + i), node[0], node, [node[0]], [node] if has_node_hints else []
            )
            for i, node in enumerate(node_names)
        ]
        return make_service(name, [V4.get_cluster_ip(index)]), make_endpoint_slice(name, endpoints)

    # With the lab's own Node, each zone has two.
    api.apply(make_node("a1", "a"), make_node("b1", "b"), make_node("b2", "b"))
    api.apply(*make_hinted_service("zonal", 1, ["a1", "a1", "a1", "a1", "b1"]))
    wait_until(lambda: "default/zonal" in run_shift_command("plan", "b").stdout)
    text = run_shift_command("plan", "b").stdout
    assert re.search(r"^default/zonal +5 +4 +50% -> 0% +\+100% +has topology hints", text, re.M)
    assert "1 Service moves traffic" in text and "1 Service has no endpoint there" in text

    # Each endpoint on a1 gets a third of a1 and a quarter of the lab's Node, 7/12. Zone b adds 6/12.
    api.apply(make_node("a2", "a"), *make_hinted_service("by-node", 2, ["a1", "a1", "a1", "a2", "b1"], True))

    def get_extra_loads():
        plan = json.loads(run_shift_command("plan", "b", "-o", "json").stdout)
        return {item["service"]: item["extraLoadPercent"] for item in plan["services"]}

    wait_until(lambda: get_extra_loads() == {"default/zonal": 67, "default/by-node": 86})


RATE, CAPACITY = 300, 220


def test_a_blue_green_upgrade_under_load(topology, api, start_agent, run_shift_command, controllers):
    """No Pod may receive more than CAPACITY requests in a second."""
    labels, web = {"app": "web"}, (topology.pod, V4.get_cluster_ip(), 80)
    blue, green = ([V4.get_remote_ip(first + i) for i in range(3)] for first in (10, 20))
    api.apply(
        *(make_node(f"{pool}-{i}", "abc"[i], labels={"pool": pool}) for pool in ("blue", "green") for i in range(3)),
        *(make_pod(f"blue-{i}", f"blue-{i}", labels, blue[i]) for i in range(3)),
        make_service("web", [V4.get_cluster_ip()], [make_port(80, targetPort=8080)], selector=labels),
        make_disruption_budget("web", {"matchLabels": labels}, minAvailable=3),
    )
    agent = start_agent(api)
    wait_for_backends(blue, *web, timeout=60)

    def add_green_pod(index):
        api.apply(make_pod(f"green-{index}", f"green-{index}", labels, green[index]))

    def start_shift():
        return json.loads(run_shift_command("start", "--selector", "pool=blue", "--for", "1h", "-o", "json").stdout)[
            "name"
        ]

    with Load(*web, rate=RATE) as load:
        assert api.run_kubectl("cordon", "-l", "pool=blue").returncode == 0
        assert not try_evict(api, "blue-0")
        add_green_pod(0)
        wait_for_backends(blue + green[:1], *web)
        assert run_shift_command("plan", "--selector", "pool=blue").returncode == 3
        premature_shift = start_shift()
        wait_until(lambda: agent.get_metric("zoneproxy_skipped_ports") == 1)
        load.wait_for_requests(2 * RATE)
        add_green_pod(1)
        add_green_pod(2)
        wait_for_backends(green, *web)

        run_shift_command("cancel", premature_shift)
        wait_for_backends(blue + green, *web)
        wait_until(lambda: run_shift_command("plan", "--selector", "pool=blue").returncode == 0)
        start_shift()
        wait_for_backends(green, *web)
        for index in range(3):
            wait_until(lambda: try_evict(api, f"blue-{index}"), 30)
            topology.remote.run_nft(
                f"add table ip gone\nadd chain ip gone c {{ type filter hook prerouting priority raw; }}\n"
                f"add rule ip gone c ip daddr {blue[index]} drop"
            )
        load.wait_for_requests(2 * RATE)
    assert not load.get_failures() and not load.get_stalls()
    requests_per_second = collections.Counter((request.outcome, int(request.started)) for request in load.requests)
    assert max(requests_per_second.values()) <= CAPACITY


@pytest.mark.parametrize("forbidden_resource", ["services", "endpointslices"])
def test_a_forbidden_list_fails_the_plan_with_the_resource_name(api, run_zoneproxy, forbidden_resource):
    readable = sorted(
        {"zoneshifts", "nodes", "services", "endpointslices", "poddisruptionbudgets"} - {forbidden_resource}
    )
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "partial"}}
    role = {**common, "kind": "ClusterRole", "rules": [{"apiGroups": ["*"], "resources": readable, "verbs": ["list"]}]}
    binding = {
        **common,
        "kind": "ClusterRoleBinding",
        "roleRef": {"kind": "ClusterRole", "name": "partial"},
        "subjects": [{"kind": "User", "name": "nobody"}],
    }
    api.apply(role, binding, *make_zonal_service("web", 1, "ab"))
    try:

        def get_plan_error():
            completed = run_zoneproxy("shift", "plan", "b", "--force", "--kubeconfig", api.write_kubeconfig("nobody"))
            assert (completed.returncode, completed.stdout) == (1, "")
            return completed.stderr

        def is_resource_reported():
            error_text = get_plan_error()
            return forbidden_resource in error_text and "HTTP 403" in error_text

        wait_until(is_resource_reported)
    finally:
        api.delete(role, binding)
