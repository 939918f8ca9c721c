"""`zoneproxy pool plan`, and what `pool drain` refuses, under the operator role."""

import itertools
import json
import re

import pytest
import test_pool_commands
from test_plan import make_disruption_budget, try_evict
from test_pool_commands import BLUE, DRAINS, list_names, make_drain_shift, renew_lease

from lab import wait_until, wait_until_equal
from lab.control_plane import get_object_path
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_pod, make_service, make_shift
from lab.topology import V4

run_command = test_pool_commands.run_command
serials = itertools.count(1)


def make_pool_node(name, zone="a", allocatable=None, labels=None, **spec):
    node = make_node(name, zone, labels={"pool": name.split("-")[0], **(labels or {})}, **spec)
    node["status"]["allocatable"] = {"pods": "100", **(allocatable or {})}
    node["status"]["capacity"] = {"pods": "999"}
    return node


def make_object(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def make_owner_reference(kind, name, uid="absent"):
    return {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": True}


def make_owned_pod(name, node="blue-1", owner="Job", labels=None, **spec):
    """`owner` is a kind, an owner reference or None."""
    pod = make_pod(name, node, labels or {}, V4.get_remote_ip(next(serials)))
    pod["spec"].update(spec)
    if owner:
        pod["metadata"]["ownerReferences"] = [make_owner_reference(owner, name) if isinstance(owner, str) else owner]
    return pod


def create_workload(api, name, nodes, kind="Deployment", replicas=None):
    """Creates a workload with one Pod on each of `nodes`, and returns the Pods."""
    labels = {"app": name, "pod-template-hash": "1a"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "nginx"}]}}
    spec = {"replicas": replicas or len(nodes), "selector": {"matchLabels": labels}, "template": template}
    owners = []
    for owner_kind, owner_name in [(kind, name), ("ReplicaSet", f"{name}-1a")][: 2 if kind == "Deployment" else 1]:
        item = make_object("apps/v1", owner_kind, owner_name, spec=spec)
        item["metadata"]["ownerReferences"] = owners
        api.apply(item)
        uid = api.call_api("GET", get_object_path(item))["metadata"]["uid"]
        owners = [make_owner_reference(owner_kind, owner_name, uid)]
    pods = [make_owned_pod(f"{name}-{index}", node, owners[0], labels) for index, node in enumerate(nodes)]
    api.apply(*pods)
    return pods


def expose_pods(api, name, pods):
    endpoints = [make_endpoint(pod["status"]["podIP"], "a", pod["spec"]["nodeName"]) for pod in pods]
    api.apply(make_service(name, [V4.get_cluster_ip(next(serials))]), make_endpoint_slice(name, endpoints))


def make_budget(name, app=None, **spec):
    return make_disruption_budget(name, {"matchLabels": {"app": app or name}}, **spec)


def make_autoscaler(name, minimum):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"scaleTargetRef": target, "minReplicas": minimum, "maxReplicas": 9}
    return make_object("autoscaling/v1", "HorizontalPodAutoscaler", name, spec=spec)


def get_findings(plan, list_name, *keys):
    """Maps each name, without its namespace or domain, to the values of `keys`."""
    return {entry["name"].split("/")[-1]: tuple(entry.get(key) for key in keys) for entry in plan[list_name]}


@pytest.fixture
def get_plan(api, run_command):
    yield lambda *flags, status=3: run_command("pool", "plan", *BLUE, *flags, "-o", "json", status=status)
    for name in list_names(api, "/api/v1/persistentvolumes"):
        api.call_api("PATCH", f"/api/v1/persistentvolumes/{name}", {"metadata": {"finalizers": None}})
    for path in (
        "/api/v1/persistentvolumes",
        "/api/v1/namespaces/kube-system/pods?gracePeriodSeconds=0",
        "/apis/node.k8s.io/v1/runtimeclasses",
        "/apis/apps/v1/namespaces/default/statefulsets",
        "/apis/autoscaling/v1/namespaces/default/horizontalpodautoscalers",
    ):
        api.call_api("DELETE", path)


def wait_for_plan(get_plan, summarize, expected):
    """The plan reads the API server's cache, which may lag."""
    wait_until_equal(lambda: summarize(get_plan()), expected, 20, 0.1)


def test_budgets_agree_with_the_disruption_controller(api, run_command, get_plan, request):
    request.addfinalizer(api.start_controllers("disruption").kill)
    api.apply(make_pool_node("blue-1"), make_pool_node("green-1"))
    for name, replicas, minimum, rule in [
        ("loose", 2, 1, {"maxUnavailable": "1%"}),
        ("tight", 2, None, {"minAvailable": 2}),
        ("frozen", 2, None, {"maxUnavailable": 0}),
        ("p70", 3, None, {"minAvailable": "70%"}),
        ("p80", 3, None, {"minAvailable": "80%"}),
        ("scaled-p60", 4, 3, {"minAvailable": "60%"}),
        ("scaled-p70", 4, 3, {"minAvailable": "70%"}),
        ("scaled-tight", 2, 2, {"minAvailable": 2}),
    ]:
        create_workload(api, name, ["blue-1", *["green-1"] * (replicas - 1)])
        api.apply(make_budget(name, **rule), *([make_autoscaler(name, minimum)] if minimum else []))
    create_workload(api, "db", ["blue-1", "blue-1"], "StatefulSet")
    create_workload(api, "away", ["green-1"])
    create_workload(api, "shared", ["blue-1", "green-1"])
    expression = {"key": "app", "operator": "In", "values": ["shared", "absent"]}
    api.apply(
        make_budget("db", minAvailable=2),
        make_budget("away", minAvailable=1),
        make_budget("shared", minAvailable=0),
        make_disruption_budget("by-expression", {"matchExpressions": [expression]}, minAvailable=0),
    )
    for name, policy in ("unready", "IfHealthyBudget"), ("evictable", "AlwaysAllow"):
        pod = make_owned_pod(name, labels={"app": name})
        pod["status"]["conditions"][0]["status"] = "False"
        api.apply(pod, make_budget(name, minAvailable=1, unhealthyPodEvictionPolicy=policy))

    def summarize(plan):
        keys = "blocksNow", "blocksAtAutoscalerMinimum", "surgeHelps", "pods", "currentHealthy", "desiredHealthy"
        return get_findings(plan, "blockingBudgets", *keys, "expectedPods")

    expected = {
        "db": (True, None, False, 2, 2, 2, 2),
        "frozen": (True, None, False, 1, 2, 2, 2),
        "p70": (True, None, True, 1, 3, 3, 3),
        "p80": (True, None, False, 1, 3, 3, 3),
        "scaled-p70": (False, 3, False, 1, 4, 3, 4),
        "scaled-tight": (True, 2, False, 1, 2, 2, 2),
        "tight": (True, None, True, 1, 2, 2, 2),
        "unready": (True, None, False, 1, 0, 1, 1),
    }
    wait_for_plan(get_plan, summarize, expected)
    plan = get_plan("--surge")
    assert [entry["name"] for entry in plan["blockingBudgets"] if entry["accepted"]] == ["default/p70", "default/tight"]
    several = get_findings(plan, "podsWithSeveralBudgets", "budgets")
    assert several == {"shared-0": (["default/by-expression", "default/shared"],)}
    output = run_command("pool", "drain", *BLUE, status=3)
    assert "default/p70 (requires 3 healthy and has 3; --surge solves it)" in output
    assert "default/scaled-p70 (at its autoscaler's minimum of 3; --surge does not help) and 3 more" in output
    assert "several budgets cover them: default/shared-0 (default/by-expression, default/shared)" in output

    for name in "tight-0", "p70-0", "unready", "shared-0":
        assert not try_evict(api, name)
    for name in "loose-0", "scaled-p70-0", "evictable":
        assert try_evict(api, name)
    api.delete(make_budget("shared"))
    assert "the drain pauses at each that still blocks" in wait_until(lambda: run_command("pool", "drain", *BLUE))


def test_batches_and_the_pods_that_need_a_flag(api, run_command, get_plan):
    zones = {"blue-1": "b", "blue-2": "a", "blue-3": "a", "blue-4": "a", "blue-5": "a", "green-1": "a"}
    api.apply(*(make_pool_node(name, zone) for name, zone in zones.items()))
    expose_pods(api, "solo", create_workload(api, "solo", ["blue-1"]))
    expose_pods(api, "db", create_workload(api, "db", ["blue-1"], "StatefulSet"))
    expose_pods(api, "web", create_workload(api, "web", ["blue-1", "green-1"]))
    expose_pods(api, "skewed", create_workload(api, "skewed", ["blue-3", "blue-4", "blue-5", "green-1"]))
    create_workload(api, "worker", ["blue-1"])
    create_workload(api, "growing", ["blue-1"], replicas=2)
    create_workload(api, "joining", ["blue-1"], "StatefulSet", replicas=2)
    scratch = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
    dns = make_owned_pod("dns", "blue-2", labels={"k8s-app": "kube-dns"})
    dns["metadata"]["namespace"] = "kube-system"
    finished, mirror, deleted = (make_owned_pod(name, owner=None) for name in ("finished", "mirror", "deleted"))
    finished["status"]["phase"] = "Succeeded"
    mirror["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "1"}
    api.apply(dns, finished, mirror, deleted)
    api.call_api("DELETE", get_object_path(deleted))
    api.apply(
        make_owned_pod("daemon", owner="DaemonSet", **scratch),
        make_owned_pod("cache", **scratch),
        make_owned_pod("logs", volumes=[{"name": "logs", "hostPath": {"path": "/var/log"}}]),
        make_owned_pod("bare", owner=None),
    )

    def summarize(plan):
        lists = "singleReplicas", "unmanagedPods", "emptyDirPods", "hostPathPods"
        return [get_findings(plan, name, "accepted") for name in lists]

    singles = {"db-0": (False,), "solo-0": (False,), "worker-0": (True,)}
    wait_for_plan(get_plan, summarize, [singles, {"bare": (False,)}, {"cache": (False,)}, {"logs": (True,)}])
    plan = get_plan("--surge", "--batch", "40%")
    assert summarize(plan)[0] == {**singles, "solo-0": (True,)}
    assert [(batch["zone"], batch["nodes"], batch["podCount"], batch["clusterDNS"]) for batch in plan["batches"]] == [
        ("a", ["blue-3", "blue-4"], 2, False),
        ("a", ["blue-5"], 1, False),
        ("b", ["blue-1"], 11, False),
        ("a", ["blue-2"], 1, True),
    ]
    assert (plan["minimumSeconds"], plan["controllerRunning"]) == (3 * 60 + 4 * 30 + 300, False)

    for path in "deployments/growing", "statefulsets/joining":
        api.call_api("PATCH", f"/apis/apps/v1/namespaces/default/{path}", {"spec": {"replicas": 1}})
    wait_for_plan(get_plan, lambda plan: plan["unreadyWorkloads"], [])
    flags = ["--evict-single-replicas", "--evict-unmanaged-pods", "--delete-emptydir-data"]
    for flag in flags:
        output = run_command("pool", "drain", *BLUE, *set(flags) - {flag}, status=3)
        assert len(re.findall("^RISK", output, re.M)) == 1 and re.search(f"^RISK.* {flag} ", output, re.M)
    output = run_command("pool", "plan", *BLUE, *flags)
    assert re.search(r"^5 +a +1 +blue-2 \(cluster DNS\)$", output, re.M) and "no controller is running" in output
    staying = ", ".join(f"default/{name} (too few other endpoints)" for name in ("db", "skewed", "solo"))
    assert f"stay on the pool until evictions: {staying}\n" in output
    assert list_names(api, DRAINS) == []

    assert "RISK" in run_command("pool", "drain", *BLUE, "--force")
    api.apply(make_shift("outage", zone="c"), *(make_pool_node(f"blue-{index}") for index in range(10, 30)))

    def check_output():
        output = run_command("pool", "plan", *BLUE, *flags)
        assert "for which this one waits: blue (Pending)" in output and "this drain waits: outage" in output
        return re.search(r"^10 .*\n\.\.\. .* 5 more; .*\n16 ", output, re.M)

    wait_until(check_output)


def test_workloads_with_too_few_ready_pods(api, run_command, get_plan):
    api.apply(make_pool_node("blue-1"), make_pool_node("green-1"))
    for name, ready_count, replicas in ("full", 2, 2), ("short", 3, 4), ("large", 7, 8), ("budgeted", 3, 4):
        create_workload(api, name, ["blue-1"] * ready_count, replicas=replicas)
    create_workload(api, "last", ["blue-1"], replicas=2)
    create_workload(api, "away", ["green-1"], replicas=2)
    # Without spec.replicas, the controller treats the only ready Pod as a single replica.
    custom_pods = [make_owned_pod(f"custom-{index}", owner=make_owner_reference("Rollout", "custom")) for index in "01"]
    custom_pods[1]["status"]["conditions"][0]["status"] = "False"
    api.apply(*custom_pods, make_budget("budgeted", minAvailable=0), make_budget("last", minAvailable=0))
    expose_pods(api, "custom", custom_pods)

    def summarize(plan):
        return get_findings(plan, "unreadyWorkloads", "readyPods", "requiredPods")

    wait_for_plan(get_plan, summarize, {"custom": (1, 2), "last": (1, 2), "short": (3, 4)})
    assert "custom" not in summarize(get_plan("--evict-single-replicas"))
    assert re.search(r"^RISK.*short \(needs 4 ready and has 3\)", run_command("pool", "drain", *BLUE), re.M)


def test_shifts_silent_nodes_and_pods_that_tolerate_the_cordon(api, run_command, get_plan):
    renew_lease(api, {"zoneproxy.io/agents": json.dumps({"unknownCount": 2})})
    api.apply(
        make_pool_node("blue-1"),
        make_pool_node("green-1"),
        make_shift("inside", nodes=["blue-1", "deleted"]),
        make_shift("outside", nodes=["blue-1", "green-1"]),
        {**make_drain_shift("drain-green"), "spec": make_shift("spec", nodes=["green-1"])["spec"]},
        make_owned_pod("ordinary"),
        make_owned_pod("tolerant", tolerations=[{"operator": "Exists"}]),
    )

    def summarize(plan):
        return [list(get_findings(plan, name)) for name in ("zoneShifts", "podsToleratingCordon")]

    wait_for_plan(get_plan, summarize, [["outside"], ["tolerant"]])
    assert get_plan("--max-unconfirmed=1")["silentNodes"] == {"count": 2, "accepted": False}
    assert get_plan("--max-unconfirmed=2", status=0)["silentNodes"] == {"count": 2, "accepted": True}
    output = run_command("pool", "drain", *BLUE, "--steps=100")
    assert re.search("^RISK: Ready nodes on which no agent answers: 2; .* --max-unconfirmed 2", output, re.M)


def make_container(name, restart_policy=None, **requests):
    resources = {"requests": {key.replace("gpu", "example.com/gpu"): value for key, value in requests.items()}}
    resources["limits"] = {key: "64" if key == "cpu" else value for key, value in resources["requests"].items()}
    return {"name": name, "image": "nginx", "resources": resources, "restartPolicy": restart_policy}


def test_requests_against_the_room_on_other_nodes(api, run_command, get_plan):
    allocatable = {"cpu": "4", "memory": "2Gi", "example.com/gpu": "1"}
    unready = make_pool_node("green-unready", allocatable=allocatable)
    unready["status"]["conditions"][0]["status"] = "False"
    overhead = {"podFixed": {"cpu": "10m"}}
    finished = make_owned_pod("finished", "green-1", containers=[make_container("a", cpu="4")])
    finished["status"]["phase"] = "Failed"
    api.apply(
        make_pool_node("blue-1", allocatable=allocatable),
        make_pool_node("green-1", allocatable=allocatable),
        make_pool_node("green-2", allocatable={"cpu": "2500m", "memory": "1e9", "pods": "1"}),
        make_pool_node("green-cordoned", allocatable=allocatable, unschedulable=True),
        unready,
        finished,
        make_object("node.k8s.io/v1", "RuntimeClass", "sandbox", handler="sandbox", overhead=overhead),
        make_owned_pod("resident", "green-1", "DaemonSet", containers=[make_container("a", cpu="1", memory="512Mi")]),
        make_owned_pod("gpu-1", containers=[make_container("a", gpu="1")]),
        make_owned_pod("gpu-2", containers=[make_container("a", gpu="1")]),
        make_owned_pod("whole", containers=[make_container("a", cpu="1m")], resources={"requests": {"cpu": "2500m"}}),
    )
    # cpu: the second init container and the sidecar before it. memory: the containers and both sidecars.
    sidecar_pod = make_owned_pod(
        "sidecars",
        runtimeClassName="sandbox",
        initContainers=[
            make_container("first", cpu="2", memory="1M"),
            make_container("proxy", "Always", cpu="500m", memory="2M"),
            make_container("second", cpu="1700m", memory="1M"),
            make_container("late", "Always", cpu="100m", memory="4M"),
        ],
        containers=[make_container("a", cpu="200m", memory="8M"), make_container("b", memory="16M")],
    )
    api.apply(sidecar_pod)

    def summarize(plan):
        return get_findings(plan, "resources", "requested", "free"), list(get_findings(plan, "podsWithoutRoom"))

    resources = {
        "cpu": (2210 + 2500, 3000 + 2500),
        "gpu": (2, 1),
        "memory": (30_000_000, (1536 << 20) + 10**9),
        "pods": (4, 99 + 1),
    }
    wait_for_plan(get_plan, summarize, (resources, ["gpu-2"]))
    output = run_command("pool", "plan", *BLUE, status=3)
    assert re.search(r"^cpu +4\.71 +5\.5$", output, re.M) and "Not modelled: Pod affinity" in output
    assert re.search("too little room .*: default/gpu-2; .*--force", run_command("pool", "drain", *BLUE, status=3))

    # green-1 has too little cpu for it, and green-2 has the cpu but takes only one Pod.
    api.apply(make_owned_pod("resident-2", "green-2"))
    wait_for_plan(get_plan, lambda plan: summarize(plan)[1], ["gpu-2", "sidecars"])


def make_terms(*terms, field="matchExpressions"):
    """Each term is a list of (key, operator, *values)."""
    return {
        "nodeSelectorTerms": [
            {field: [{"key": key, "operator": operator, "values": values} for key, operator, *values in term]}
            for term in terms
        ]
    }


def make_affinity(*terms, **options):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": make_terms(*terms, **options)}}


def make_pod_with_volume(name, terms=None, source="local", phase="Bound"):
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": "default", "name": name},
        "nodeAffinity": terms and {"required": make_terms(*terms)},
        source: {"path": "/data"},
    }
    pod = make_owned_pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])
    return make_object("v1", "PersistentVolume", name, spec=spec, status={"phase": phase}), pod


def test_selectors_affinity_taints_and_volumes(api, get_plan):
    taint = {"key": "team", "value": "a", "effect": "NoSchedule"}
    api.apply(
        make_pool_node("blue-1", "b"),
        make_pool_node("green-1", labels={"cores": "8"}, taints=[{"key": "spot", "effect": "PreferNoSchedule"}]),
        make_pool_node("team-1", taints=[taint]),
    )
    team = {"nodeSelector": {"pool": "team"}}
    by_name = {"field": "matchFields"}
    specs = {
        "selector-fits": {"nodeSelector": {"pool": "green"}},
        "selector": {"nodeSelector": {"pool": "blue"}},
        "both": {"nodeSelector": {"pool": "green"}, "affinity": make_affinity([("cores", "DoesNotExist")])},
        "second-term-fits": {"affinity": make_affinity([("pool", "In", "blue")], [("cores", "Gt", "7")])},
        "less-fits": {"affinity": make_affinity([("cores", "Lt", "10"), ("pool", "NotIn", "blue")])},
        "greater": {"affinity": make_affinity([("cores", "Exists"), ("cores", "Gt", "8")])},
        "name-fits": {"affinity": make_affinity([("metadata.name", "In", "green-1")], **by_name)},
        "name": {"affinity": make_affinity([("metadata.name", "In", "blue-1")], **by_name)},
        "untolerated": team,
        "toleration-fits": {**team, "tolerations": [taint]},
        "wildcard-fits": {**team, "tolerations": [{"operator": "Exists"}]},
        "other-value": {**team, "tolerations": [{**taint, "value": "b"}]},
        "other-effect": {**team, "tolerations": [{**taint, "effect": "NoExecute"}]},
    }
    zone = "topology.kubernetes.io/zone"
    api.apply(
        *(make_owned_pod(name, **spec) for name, spec in specs.items()),
        *make_pod_with_volume("zonal-fits", [[(zone, "In", "a")]]),
        *make_pod_with_volume("zonal", [[(zone, "In", "b", "c")]]),
        *make_pod_with_volume("local", [[("pool", "In", "blue")]]),
        *make_pod_with_volume("released-fits", [[("pool", "In", "blue")]], phase="Released"),
        *make_pod_with_volume("host", source="hostPath"),
    )
    expected = {
        "podsWithoutMatchingNode": ["both", "greater", "name", "selector"],
        "podsWithoutToleration": ["other-effect", "other-value", "untolerated"],
        "podsWithBoundVolumes": ["local", "zonal"],
        "podsWithoutRoom": [],
        "hostPathPods": ["host"],
    }
    wait_for_plan(get_plan, lambda plan: {name: list(get_findings(plan, name)) for name in expected}, expected)
