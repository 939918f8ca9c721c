"""NodePoolDrains with real agents, packets and workload controllers. test/cluster has them with real kubelets."""

import json

import pytest

from lab import objects, wait_until, wait_until_equal
from lab.connection_pool import ConnectionPool
from lab.control_plane import ADDRESS, ApiError
from lab.simulated_kubelets import SimulatedKubelets, make_budget, make_deployment
from lab.topology import V4
from lab.traffic import Load, fetch_url, start_backend, wait_for_backends
from lab.zonal_cluster import DRAINS_PATH, SHIFTS_PATH, ZonalCluster

pytestmark = pytest.mark.xdist_group("pool-drain")

WEB = V4.get_cluster_ip(), 8080
BLUE_NODES, GREEN_NODES = {"a2", "b1", "b2"}, {"a1", "c1", "c2"}
NO_SOAK = {"stepSoakSeconds": 0, "batchSoakSeconds": 0, "soakSeconds": 0}


def make_drain(name="blue", selector="pool=blue", **spec):
    return {
        "apiVersion": "zoneproxy.io/v1alpha1",
        "kind": "NodePoolDrain",
        "metadata": {"name": name},
        "spec": {"nodeSelector": selector, **NO_SOAK, **spec},
    }


@pytest.fixture(scope="module")
def cluster(kubernetes, tmp_path_factory):
    with ZonalCluster(tmp_path_factory.mktemp("pool")) as cluster:
        for name, node in cluster.nodes.items():
            start_backend(node.servers, WEB[1])
            labels = {"pool": "blue" if name in BLUE_NODES else "green"}
            cluster.control_plane.call_api("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": labels}})
        yield cluster
        cluster.stop_programs()


@pytest.fixture(scope="module")
def kubelets(cluster):
    with SimulatedKubelets(cluster) as kubelets:
        yield kubelets


@pytest.fixture
def api(cluster, kubelets):
    api = cluster.control_plane
    api.apply(objects.make_service("web", [WEB[0]], [objects.make_port(WEB[1])], selector={"app": "web"}))
    yield api
    print(cluster.controller.read_output()[-8000:])
    api.call_api("DELETE", DRAINS_PATH)
    api.call_api("DELETE", SHIFTS_PATH)
    api.call_api("DELETE", "/api/v1/nodes?labelSelector=!pool")
    for path in "apis/apps/v1/%s/deployments", "apis/apps/v1/%s/replicasets", "apis/policy/v1/%s/poddisruptionbudgets":
        api.call_api("DELETE", "/" + path % "namespaces/default")
    api.call_api("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")
    wait_until(lambda: "zoneproxy.io/pool-drain" not in json.dumps(api.call_api("GET", "/api/v1/nodes")), 30, 0.1)
    for name in cluster.get_cordoned_nodes():
        set_unschedulable(api, name, False)


def set_unschedulable(api, node_name, value):
    api.call_api("PATCH", f"/api/v1/nodes/{node_name}", {"spec": {"unschedulable": value}})


def deploy(kubelets, name, replicas, node_names, **pod_spec):
    """Returns the addresses of the Pods."""
    kubelets.allowed_nodes = node_names
    kubelets.api.apply(make_deployment(name, replicas, **pod_spec))
    wait_until_equal(lambda: len(kubelets.get_ready_pods(name)), replicas, 60, 0.1)
    kubelets.allowed_nodes = None
    return kubelets.get_ready_pods(name)


def select_addresses(pods, node_names):
    return {address for address, node_name in pods.items() if node_name in node_names}


def patch_spec(api, name="blue", **spec):
    api.call_api("PATCH", f"{DRAINS_PATH}/{name}", {"spec": spec})


def wait_for_status(api, phase, reason=None, message="", name="blue", timeout=90, **fields):
    def find_status():
        drain = api.call_api("GET", f"{DRAINS_PATH}/{name}")
        status = drain.get("status", {})
        expected = {"phase": phase, "observedGeneration": drain["metadata"]["generation"], **fields}
        blocker = status.get("blocker", {})
        assert expected.items() <= status.items() and reason in (None, blocker.get("reason")), status
        assert message in blocker.get("message", ""), status
        return status

    return wait_until(find_status, timeout, interval=0.1)


def test_traffic_leaves_each_pod_before_its_eviction(cluster, kubelets, api):
    """All Pods start on the pool, in batches of two zones. The budget of `strict` blocks until it may surge."""
    blue_addresses = set(deploy(kubelets, "web", 3, BLUE_NODES))
    deploy(kubelets, "strict", 2, {"b1", "b2"})
    api.apply(make_budget("strict", minAvailable=2))
    client = cluster.nodes["a1"].clients
    wait_for_backends(blue_addresses, client, *WEB)
    shift_writes, node_writes = api.count_writes("zoneshifts"), api.count_writes("nodes")

    with ConnectionPool(client, *WEB, size=12, pause=0.4) as pool:
        api.apply(make_drain(batchSize=2, steps=[50], drainIdleSeconds=0, evictionTimeoutSeconds=3600))
        wait_until(lambda: not set(kubelets.get_ready_pods("web")) & blue_addresses, 90, interval=0.1)
        wait_for_status(api, "Draining", "Budget", "--surge adds a replica", totalBatches=2)
        patch_spec(api, evictionTimeoutSeconds=1)
        wait_for_status(api, "Paused", "Budget", "default/strict", trafficPercent=100, drainedNodes=["a2"])
        assert set(kubelets.get_ready_pods("strict").values()) == {"b1", "b2"}

        patch_spec(api, surge=True, evictionTimeoutSeconds=3600)
        wait_for_status(api, "Drained", drainedNodes=sorted(BLUE_NODES), finishedBatches=2, totalNodes=3)
        wait_until(lambda: not cluster.list_shifts())
        # A connection that outlasts its Pod's eviction stays, because the endpoint has left its slice.
        assert not set(pool.backends) & blue_addresses
    assert not any(pool.failure_counts)
    assert cluster.get_cordoned_nodes() == BLUE_NODES
    for name, replicas in ("web", 3), ("strict", 2):
        deployment = api.call_api("GET", f"/apis/apps/v1/namespaces/default/deployments/{name}")
        assert deployment["spec"]["replicas"] == replicas
        assert set(kubelets.get_ready_pods(name).values()) <= GREEN_NODES
    assert api.run_kubectl("wait", "--for=condition=Drained", "--timeout=5s", "nodepooldrain/blue").returncode == 0

    # Two steps and two writes at the end; two writes for each batch and for the resumed one; two renewals at most.
    assert api.count_writes("zoneshifts") - shift_writes <= 4 + 6 + 2
    assert api.count_writes("nodes") - node_writes == 2 * len(BLUE_NODES)
    events = api.call_api("GET", "/api/v1/events?fieldSelector=involvedObject.kind%3DNodePoolDrain")["items"]
    assert {"Cordoning", "TrafficMoved", "BatchStarted", "Paused", "Drained"} <= {event["reason"] for event in events}

    api.delete(make_drain())
    wait_until(lambda: "zoneproxy.io/pool-drain" not in json.dumps(api.call_api("GET", "/api/v1/nodes")))
    assert cluster.get_cordoned_nodes() == BLUE_NODES


def test_interruptions_return_the_traffic(cluster, kubelets, api):
    pods = deploy(kubelets, "web", 6, BLUE_NODES | GREEN_NODES)
    client = cluster.nodes["a1"].clients
    set_unschedulable(api, "b2", True)
    wait_for_backends(pods, client, *WEB)

    def wait_for_shift():
        wait_for_status(api, "Shifting", trafficPercent=100)
        wait_for_backends(select_addresses(pods, GREEN_NODES), client, *WEB)

    with Load(client, *WEB, rate=50) as load:
        api.apply(make_drain(steps=[100], stepSoakSeconds=3600), make_drain("green", "pool=green"))
        wait_for_shift()
        wait_for_status(api, "Pending", "AnotherDrain", name="green")
        api.delete(make_drain("green"))
        assert cluster.get_cordoned_nodes() == BLUE_NODES
        metrics = fetch_url(cluster.nodes["c1"].clients, "127.0.0.1", 10279, "/metrics").text
        assert 'drain="blue",phase="Shifting"' in metrics

        api.apply(objects.make_shift("zone", zone="us-east-1c"))
        wait_for_status(api, "Paused", "ZoneShift", trafficPercent=0)
        wait_for_backends(select_addresses(pods, {"a1", *BLUE_NODES}), client, *WEB)
        api.delete(objects.make_shift("zone"))
        wait_for_backends(pods, client, *WEB)
        patch_spec(api, resumedAt=objects.make_timestamp())
        wait_for_shift()

        api.delete(objects.make_shift("drain-blue"))
        wait_for_status(api, "Paused", "ShiftCancelled", trafficPercent=0)
        assert not cluster.list_shifts()
        patch_spec(api, action="Rollback")
        wait_for_status(api, "RolledBack")
    assert not load.get_failures()
    assert cluster.get_cordoned_nodes() == {"b2"} and kubelets.get_ready_pods("web") == pods
    with pytest.raises(ApiError, match="a rollback cannot be undone"):
        patch_spec(api, action="Run")


def test_each_obstacle_is_named_until_it_is_removed(cluster, kubelets, api):
    deploy(kubelets, "web", 2, {"a1", "a2"})
    silent_node = objects.make_node("silent", "us-east-1a")
    foreign_shift = objects.make_shift("batch-blue", nodes=["a2"])
    api.apply(silent_node, foreign_shift)
    api.apply(make_drain(selector="pool=blue,topology.kubernetes.io/zone=us-east-1a", steps=[100], soakSeconds=3600))
    wait_for_status(api, "Shifting", "ShiftPending", "1 of 7 nodes has not confirmed")
    resumed = cluster.run_command("pool", "resume", "--max-unconfirmed", "1")
    assert resumed.returncode == 0, resumed.stderr
    wait_for_status(api, "Draining", "ShiftPending", "batch-blue exists, but not for this drain", timeout=30)
    api.delete(silent_node, foreign_shift)
    wait_for_status(api, "Soaking")

    # The resumed watches stay without an event.
    cluster.nodes["c1"].clients.run("ss", "--kill", "dst", ADDRESS)
    failing_pod = kubelets.list_pods()[0]
    status_path = f"/api/v1/namespaces/default/pods/{failing_pod['metadata']['name']}/status"
    api.call_api("PATCH", status_path, {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    patch_spec(api, action="Complete")
    wait_for_status(api, "Soaking", "Replacements", "Deployment default/web has 1 of 2 ready Pods", timeout=30)

    tolerant_pod, late_pod = (objects.make_pod(name, "a2", {"app": name}, "10.128.2.127") for name in ("any", "late"))
    tolerant_pod["spec"]["tolerations"] = [{"operator": "Exists"}]
    api.apply(tolerant_pod, late_pod)
    wait_for_status(api, "Paused", "NewPods", "default/late has started on node a2", drainedNodes=[])


def test_a_drain_that_cannot_start_changes_nothing(cluster, api):
    for spec, message in (
        ({"selector": " "}, "an empty nodeSelector would match every node"),
        ({"batchSize": 0}, "spec.batchSize in body should be greater than or equal to 1"),
        ({"batchSize": 1, "batchPercent": 10}, "at most one of batchSize and batchPercent"),
        ({"steps": [50, 10]}, "steps must be strictly ascending"),
        ({"soakSeconds": "5m"}, "spec.soakSeconds in body must be of type integer"),
    ):
        with pytest.raises(ApiError, match=message):
            api.apply(make_drain(**spec))
    selectors = {"all": ("pool", "NoRemainingNodes"), "none": ("pool=red", "NoMatchingNodes")}
    selectors["invalid"] = "pool in", "InvalidSelector"
    api.apply(*(make_drain(name, selector) for name, (selector, _) in selectors.items()))
    for name, (_, reason) in selectors.items():
        wait_for_status(api, "Pending", reason, name=name)
    assert not cluster.get_cordoned_nodes() and not cluster.list_shifts()
