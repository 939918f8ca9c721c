"""Marks in EndpointSlices, with the real EndpointSlice controller, the policy and the RBAC rules of deploy/."""

import ipaddress
import itertools
import json
import random

import pytest

from lab import wait_until
from lab.agent import PROGRAM
from lab.control_plane import get_object_path
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_pod, make_port, make_service, make_shift
from lab.topology import V4
from lab.traffic import wait_for_backends
from lab.zonal_cluster import LEASE_PATH

SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
UNTIL = "zoneproxy.io/shifted-until"
MARK = {"ready": False, "terminating": True}
READY = {"ready": True, "serving": True, "terminating": False}
STOCK_LABEL = {"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}


class Cluster:
    """Nodes a1, a2, b1, b2, c1 and c2, each in the zone that its name starts with, and Pods on them."""

    def __init__(self, api, topology):
        self.api, self.topology = api, topology
        self.processes = []
        self.pod_addresses = (V4.get_remote_ip(index) for index in itertools.count(1))
        self.service_addresses = (str(ipaddress.ip_address(V4.get_cluster_ip()) + index) for index in range(200))
        api.apply(*(make_node(f"{zone}{index}", zone) for zone in "abc" for index in (1, 2)))

    def start_stock_controllers(self, *names, slice_size=100):
        flags = [f"--max-endpoints-per-slice={slice_size}", "--kube-api-qps=500", "--kube-api-burst=500"]
        self.processes.append(self.api.start_controllers("endpointslice", *names, flags=flags))

    def start_controller(self, *flags):
        kubeconfig = self.api.write_kubeconfig("zoneproxy-controller")
        self.processes.append(self.topology.node.spawn(PROGRAM, "controller", "--kubeconfig", kubeconfig, *flags))
        return self.processes[-1]

    def add_service(self, name, node_names, headless=True, shift=None, pod_spec=None, **spec):
        """Returns its Pods."""
        metadata = {"annotations": {"zoneproxy.io/shift": shift}} if shift else None
        address = "None" if headless else next(self.service_addresses)
        ports = [make_port(80, targetPort=8080)]
        self.api.apply(make_service(name, [address], ports, metadata, selector={"app": name}, **spec))
        return [self.add_pod(name, node_name, pod_spec=pod_spec) for node_name in node_names]

    def add_pod(self, service_name, node_name, ready=True, pod_spec=None):
        address = next(self.pod_addresses)
        name = f"{service_name}-{address.replace('.', '-')}"
        pod = make_pod(name, node_name, {"app": service_name}, address, ready)
        pod["spec"].update(pod_spec or {})
        self.api.apply(pod)
        return pod

    def get_slices(self):
        return [item for item in self.api.call_api("GET", SLICES)["items"] if item["metadata"]["name"] != "kubernetes"]

    def get_marks(self):
        """Returns a sorted list of "SERVICE NODE", with an entry for each marked endpoint."""
        return sorted(
            f"{get_service_name(item)} {endpoint['nodeName']}"
            for item in self.get_slices()
            for endpoint in item["endpoints"] or ()
            if endpoint["conditions"] == MARK
        )

    def count_endpoints(self):
        return sum(len(item["endpoints"] or ()) for item in self.get_slices())

    def get_annotated_services(self):
        return {get_service_name(item) for item in self.get_slices() if UNTIL in get_annotations(item)}

    def wait_for_marks(self, *expected, timeout=30):
        def has_expected_marks():
            assert self.get_marks() == sorted(expected)
            return True

        wait_until(has_expected_marks, timeout)

    def plan_shift(self, *arguments):
        flags = ("--kubeconfig", self.api.write_kubeconfig("operator"))
        return self.topology.node.try_run(PROGRAM, "shift", "plan", *arguments, *flags).stdout

    def get_status(self, shift):
        return self.api.call_api("GET", get_object_path(shift)).get("status", {})

    def get_uncovered(self, shift):
        return get_uncovered_reasons(self.get_status(shift))


def get_uncovered_reasons(report):
    entries = report.get("uncoveredServices") or ()
    return {entry["service"].removeprefix("default/"): entry["reason"] for entry in entries}


def get_service_name(item):
    return item["metadata"]["labels"]["kubernetes.io/service-name"]


def get_annotations(item):
    return item["metadata"].get("annotations", {})


def get_address(pod):
    return pod["status"]["podIP"]


@pytest.fixture
def cluster(api, topology, operator_role):
    cluster = Cluster(api, topology)
    yield cluster
    for process in cluster.processes:
        print(process.read_output()[-3000:])
        if process.is_running() and "kube-controller-manager" not in str(process.popen.args):
            assert process.stop() == 0
            assert "forbidden" not in process.read_output()
        else:
            process.kill()


def test_scope_and_exemptions(cluster, api):
    three_zones = ["a1", "b1", "c1"]
    peer = {"hostname": "peer", "subdomain": "stateful"}
    cluster.start_stock_controllers()
    cluster.add_service("headless", three_zones)
    cluster.add_service("balancer", three_zones, headless=False, type="LoadBalancer")
    cluster.add_service("internal", three_zones, headless=False)
    cluster.add_service("local", three_zones, headless=False, internalTrafficPolicy="Local")
    cluster.add_service("included", three_zones, headless=False, shift="always")
    cluster.add_service("exempt", three_zones, shift="never")
    cluster.add_service("only-b", ["b1", "b2"])
    cluster.add_service("stateful", three_zones, pod_spec=peer)
    cluster.add_service("unready", three_zones, publishNotReadyAddresses=True)
    cluster.add_service("peers", three_zones, shift="always", publishNotReadyAddresses=True)
    portless = make_service("portless", ["None"], selector={"app": "headless"})
    del portless["spec"]["ports"]
    other_proxy = {"labels": {"service.kubernetes.io/service-proxy-name": "other"}}
    api.apply(
        make_service("unserved", [next(cluster.service_addresses)], None, other_proxy, selector={"app": "headless"})
    )
    foreign_endpoints = [make_endpoint("10.9.0.1", "a", "a1"), make_endpoint("10.9.0.2", "b", "b1")]
    api.apply(portless, make_service("foreign", ["None"]), make_endpoint_slice("foreign", foreign_endpoints))
    wait_until(lambda: cluster.count_endpoints() == 37, 60)
    slices_before = cluster.get_slices()

    assert get_uncovered_reasons(json.loads(cluster.plan_shift("b", "-o", "json")))["headless"] == "NoController"
    controller = cluster.start_controller()
    wait_until(lambda: "The controller marks 6 EndpointSlices" in cluster.plan_shift("b"), interval=0.3)
    plan = json.loads(cluster.plan_shift("b", "-o", "json"))
    impacts = {entry["service"]: (entry["effect"], entry["extraLoadPercent"]) for entry in plan["services"]}
    assert (impacts["default/headless"], impacts["default/stateful"]) == (("moves", 50), ("headless", 0))
    shift = make_shift(zone="b")
    api.apply(shift)
    in_scope = ["headless b1", "balancer b1", "included b1", "peers b1", "portless b1", "unserved b1"]
    cluster.wait_for_marks(*in_scope)
    expected_uncovered = {
        "exempt": "IgnoresShifts",
        "only-b": "NoOtherEndpoint",
        "stateful": "PeerDiscovery",
        "unready": "PeerDiscovery",
        "foreign": "ForeignSlice",
        "local": "LocalPolicy",
    }
    wait_until(lambda: cluster.get_uncovered(shift) == expected_uncovered)
    assert get_uncovered_reasons(plan) == expected_uncovered

    assert controller.stop() == 0
    controller = cluster.start_controller("--slice-scope=all")
    cluster.wait_for_marks(*in_scope, "internal b1", "local b1")

    api.delete(shift)
    wait_until(lambda: not cluster.get_annotated_services())
    for before, after in zip(slices_before, cluster.get_slices(), strict=True):
        assert sorted(after["endpoints"], key=str) == sorted(before["endpoints"], key=str)
        assert "zoneproxy" not in str(get_annotations(after))

    # Only the Services that keep half of their endpoints are marked.
    shift = make_shift(nodes=["b1", "c1"], minRemainingPercent=50)
    cluster.add_pod("headless", "a2")
    api.apply(shift)
    marks = [f"{name} {node_name}" for name in ("headless", "portless", "unserved") for node_name in ("b1", "c1")]
    cluster.wait_for_marks(*marks, "only-b b1")
    wait_until(lambda: cluster.get_uncovered(shift).get("balancer") == "TooFewEndpoints")

    assert controller.stop() == 0
    cluster.start_controller("--slice-scope=none")
    wait_until(lambda: not cluster.get_annotated_services())
    assert cluster.get_marks() == []
    wait_until(lambda: cluster.get_uncovered(shift).get("headless") == "MarkingDisabled")


def test_killed_controller(cluster, api, topology, start_agent, run_zoneproxy):
    cluster.start_stock_controllers("disruption")
    web_a, web_b = cluster.add_service("web", ["a1", "b1"], headless=False, shift="always")
    db_a, _ = cluster.add_service("db", ["a1", "b1"])
    cluster.add_service("cache", ["a1", "b1"])
    cluster.add_service("queue", ["a1", "b1"])
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
    }
    api.apply(budget)
    start_agent(api)
    both_addresses = [get_address(web_a), get_address(web_b)]
    wait_for_backends(both_addresses, topology.pod, V4.get_cluster_ip(), 80, timeout=60)
    controller = cluster.start_controller()
    wait_until(lambda: "has its effect" in controller.read_output())
    api.apply(make_shift(zone="b", seconds=8))
    cluster.wait_for_marks("web b1", "db b1", "cache b1", "queue b1")
    controller.kill()

    # The policy goes on marking, and never empties a slice.
    cluster.add_pod("cache", "b2")
    api.delete(db_a)
    cluster.wait_for_marks("web b1", "cache b1", "cache b2", "queue b1")
    wait_for_backends(both_addresses[:1], topology.pod, V4.get_cluster_ip(), 80)
    assert api.call_api("GET", get_object_path(budget))["status"]["disruptionsAllowed"] == 1

    # The agent ends the shift by its own clock. A slice stays marked until its next write.
    wait_for_backends(both_addresses, topology.pod, V4.get_cluster_ip(), 80, timeout=30)
    assert cluster.get_marks() == ["cache b1", "cache b2", "queue b1", "web b1"]
    wait_until(lambda: cluster.add_pod("cache", "a2") and "cache b1" not in cluster.get_marks(), interval=0.5)
    assert cluster.get_marks() == ["queue b1", "web b1"]

    selector = "--selector=kubernetes.io/service-name=queue"
    assert api.run_kubectl("annotate", "endpointslices", selector, UNTIL + "-").returncode == 0
    assert cluster.get_marks() == ["web b1"]

    flags = ("--kubeconfig", api.write_kubeconfig("admin"))
    assert run_zoneproxy("cleanup", *flags).returncode == 2
    completed = run_zoneproxy("cleanup", "--cluster", *flags)
    assert completed.stdout.startswith("Restored 3 EndpointSlices."), completed
    assert all(endpoint["conditions"] == READY for item in cluster.get_slices() for endpoint in item["endpoints"])
    assert not cluster.get_annotated_services()
    assert run_zoneproxy("cleanup", "--cluster", *flags).stdout == "No EndpointSlice is marked.\n"
    denied = run_zoneproxy("cleanup", "--cluster", "--kubeconfig", api.write_kubeconfig("nobody"))
    assert denied.returncode == 1 and "forbidden" in denied.stderr


def test_rollout_during_a_shift(cluster, api):
    """The test stands in for the scheduler and the kubelets, and alternates between the zones."""
    template = make_pod("", None, {"app": "web"}, "")
    template["spec"]["terminationGracePeriodSeconds"] = 0
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {
            "replicas": 4,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": template["spec"]},
        },
    }
    node_names = itertools.cycle(["a1", "b1"])

    def start_pods_until_rolled_out():
        for pod in api.call_api("GET", "/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName%3D")["items"]:
            path = f"/api/v1/namespaces/default/pods/{pod['metadata']['name']}"
            binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": next(node_names)}}
            api.call_api("POST", path + "/binding", binding)
            api.call_api(
                "PATCH", path + "/status", {"status": make_pod("", "", {}, next(cluster.pod_addresses))["status"]}
            )
        completed = api.run_kubectl("rollout", "status", "deployment/web", "--watch=false")
        return "successfully rolled out" in completed.stdout

    cluster.start_stock_controllers("deployment", "replicaset")
    cluster.add_service("web", [])
    cluster.start_controller()
    api.apply(deployment, make_shift(zone="b"))
    try:
        wait_until(start_pods_until_rolled_out, 60)
        cluster.wait_for_marks("web b1", "web b1")
        old_addresses = {endpoint["addresses"][0] for endpoint in cluster.get_slices()[0]["endpoints"]}
        assert api.run_kubectl("rollout", "restart", "deployment/web").returncode == 0
        wait_until(start_pods_until_rolled_out, 60)
        wait_until(lambda: not any(f"'{address}'" in str(cluster.get_slices()) for address in old_addresses))
        cluster.wait_for_marks("web b1", "web b1")
    finally:
        cluster.processes[0].kill()
        api.delete(deployment)
        api.call_api("DELETE", "/apis/apps/v1/namespaces/default/replicasets")


def test_standby_takes_over(cluster, api):
    cluster.start_stock_controllers()
    cluster.add_service("db", ["a1", "b1", "c1"])
    leader = cluster.start_controller()
    shift = make_shift(zone="b")
    api.apply(shift)
    cluster.wait_for_marks("db b1", timeout=60)
    generation = cluster.get_slices()[0]["metadata"]["generation"]
    leader.kill()
    # This spares the test the 15 s for which the standby would observe the Lease.
    api.call_api("PATCH", LEASE_PATH, {"spec": {"leaseDurationSeconds": 1}})
    cluster.start_controller()

    cluster.add_service("new", ["a1", "b2"])
    cluster.wait_for_marks("db b1", "new b2")
    assert cluster.get_slices()[0]["metadata"]["generation"] == generation
    api.apply(make_shift(zone="b", seconds=1))
    wait_until(lambda: not cluster.get_annotated_services())
    assert cluster.get_marks() == []


def test_missing_policy(cluster, api):
    cluster.start_stock_controllers()
    cluster.add_service("db", ["a1", "b1"])
    api.remove_slice_policy()
    try:
        cluster.start_controller()
        shift = make_shift(zone="b")
        api.apply(shift)
        wait_until(lambda: cluster.get_uncovered(shift) == {"db": "PolicyMissing"}, 60)
        assert cluster.get_status(shift)["slices"]["marking"] == "PolicyMissing"
        assert not cluster.get_annotated_services()
        wait_until(lambda: "deploy/slice-policy.yaml is not applied" in cluster.plan_shift("a"), interval=0.3)
    finally:
        api.install_slice_policy()
    cluster.wait_for_marks("db b1")


def test_largest_slice(cluster, api):
    """The policy's expressions must stay within the API server's cost limit."""
    node_names = [f"ip-10-0-{index // 250}-{index % 250}.eu-central-1.compute.internal" for index in range(1000)]
    addresses = ipaddress.ip_network("10.9.0.0/16").hosts()
    item = make_endpoint_slice(
        "large", [make_endpoint(str(next(addresses)), "a", name, **READY) for name in node_names]
    )
    item["metadata"]["labels"].update(STOCK_LABEL)
    api.apply(make_service("large", ["None"]), item, make_shift(nodes=node_names[1:], minRemainingPercent=0))
    cluster.start_controller()
    cluster.wait_for_marks(*(f"large {name}" for name in node_names[1:]))


def predict_marks(slices, shifts):
    """The marks that `slices` are to have under manual `shifts` that have no minRemainingPercent."""

    def is_shifted(endpoint):
        return any(
            endpoint["zone"] == shift["spec"].get("zone") or endpoint["nodeName"] in shift["spec"].get("nodes", ())
            for shift in shifts
        )

    marks = []
    for item in slices:
        ready = [endpoint for endpoint in item["endpoints"] or () if endpoint["conditions"] in (READY, MARK)]
        if not all(map(is_shifted, ready)):
            marks += [f"{get_service_name(item)} {endpoint['nodeName']}" for endpoint in filter(is_shifted, ready)]
    return sorted(marks)


def test_seeded_churn(cluster, api):
    generator = random.Random(18)
    node_names = [f"{zone}{index}" for zone in "abc" for index in (1, 2)]
    cluster.start_stock_controllers(slice_size=4)
    pods = [pod for name in ("one", "two") for pod in cluster.add_service(name, generator.choices(node_names, k=9))]
    cluster.start_controller("--slice-rate=200")
    shifts = {}

    def change_shift():
        name = generator.choice(["first", "second"])
        target = generator.choice([{"zone": generator.choice("abc")}, {"nodes": generator.sample(node_names, 2)}])
        if name in shifts and generator.random() < 0.3:
            api.delete(shifts.pop(name))
        else:
            shifts[name] = make_shift(name, generator.randint(600, 900), minRemainingPercent=0, **target)
            api.apply(shifts[name])

    def add_pod():
        pods.append(cluster.add_pod(generator.choice(["one", "two"]), generator.choice(node_names)))

    def delete_pod():
        api.delete(pods.pop(generator.randrange(len(pods))))

    def toggle_pod():
        pod = generator.choice(pods)
        condition = pod["status"]["conditions"][0]
        condition["status"] = str(condition["status"] == "False")
        api.call_api("PATCH", get_object_path(pod) + "/status", {"status": pod["status"]})

    def has_converged():
        slices = cluster.get_slices()
        observed = {}
        for item in slices:
            conditions = [endpoint["conditions"] for endpoint in item["endpoints"] or ()]
            if MARK in conditions and READY not in conditions:
                pytest.fail(f"marks have emptied {item}")
            observed |= {
                endpoint["addresses"][0]: endpoint["conditions"] in (READY, MARK)
                for endpoint in item["endpoints"] or ()
            }
        expected = {get_address(pod): pod["status"]["conditions"][0]["status"] == "True" for pod in pods}
        return observed == expected and cluster.get_marks() == predict_marks(slices, shifts.values())

    mark_count = 0
    for _ in range(20):
        for action in generator.choices([change_shift, add_pod, delete_pod, toggle_pod], [2, 3, 2, 1], k=5):
            action()
        wait_until(has_converged, 60)
        mark_count += len(cluster.get_marks())
    assert mark_count > 20 and len(cluster.get_slices()) > 4
    api.delete(*shifts.values())
    shifts.clear()
    wait_until(lambda: has_converged() and not cluster.get_annotated_services())
