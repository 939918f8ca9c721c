"""The cache of other Nodes: watched in a small cluster, and listed and read by name in a large one."""

import contextlib
import json
import threading

import pytest

from lab import wait_until
from lab.objects import ZONE_LABEL, make_endpoint, make_endpoint_slice, make_node, make_service
from lab.relay import Interceptor, Response
from lab.simulated_nodes import SimulatedNodes
from lab.topology import NODE_NAME, V4
from lab.traffic import Flow, Load

# With the agent's own Node, these exceed the size up to which all Nodes are watched.
IDLE_NODES = [make_node(f"idle-{index}", "a") for index in range(100)]
OTHER_NODES_SELECTOR = f"metadata.name!={NODE_NAME}"


def wait_for_peers(agent, **counts):
    for state, count in counts.items():
        wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state=state) == count, 30)


@pytest.mark.parametrize("source, is_large", [("manifests", False), ("api", False), ("api", True)], indirect=["source"])
def test_failures_of_late_and_recreated_nodes_are_detected(topology, source, is_large, start_agent):
    peers = SimulatedNodes(topology, a=3, b=3)
    late_object, late_address, recreated = peers.get_zone_members("b")[:2] + peers.get_zone_members("a")[:1]
    nodes = {node["metadata"]["name"]: node for node in peers.make_nodes()}
    old_address = V4.get_peer_ip(99)
    if is_large:
        source.run_in_parallel(source.apply, IDLE_NODES)
    source.apply(*peers.make_objects())
    source.delete(nodes[late_object.name])
    source.apply(make_node(late_address.name, "b"), make_node(recreated.name, "c", [old_address]))
    peers.set_blocked([old_address])
    agent = start_agent(source)
    wait_for_peers(agent, alive=3, unprotected=3)

    source.delete(nodes[recreated.name])
    source.apply(*(nodes[member.name] for member in (late_object, late_address, recreated)))
    wait_for_peers(agent, alive=6)
    peers.set_unreachable([late_object, late_address, recreated])
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100, timeout=5):
        for member in late_object, late_address, recreated:
            agent.wait_for_log(f"node {member.name} is dead")


def test_a_small_cluster_is_watched_until_it_grows(api, start_agent):
    other = make_node("other", "b")
    api.apply(other)
    with Interceptor(api) as server:
        agent = start_agent(server)
        wait_until(lambda: len(server.get_watch_queries("nodes")) == 2)
        agent.wait_for_timers(0.2)
        sync_count = agent.get_sync_count()
        for value in "abc":
            api.call_api("PATCH", "/api/v1/nodes/other", {"metadata": {"labels": {"unused": value}}})
        with agent.wait_for_sync():
            api.delete(other)
        agent.wait_for_timers(0.2)
        assert agent.get_sync_count() == sync_count + 1

        api.run_in_parallel(api.apply, IDLE_NODES)
        with agent.wait_for_sync():
            api.apply(make_service("web", [V4.get_cluster_ip()]))
        agent.wait_for_timers(0.5)
        api.apply(make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1), "a", "idle-0")]))
        wait_until(lambda: server.get_list_queries("idle-0"))
        server.end_watches()
        wait_until(lambda: len(server.get_watch_queries("nodes")) > 2)
        agent.wait_for_timers(0.2)
        assert [query["fieldSelector"] for query in server.get_watch_queries("nodes")].count(OTHER_NODES_SELECTOR) == 1


def test_a_large_cluster_reads_nodes_when_they_gain_endpoints(topology, api, start_agent):
    def apply_endpoints(*names):
        endpoints = [make_endpoint(V4.get_remote_ip(1 + index), "a", name) for index, name in enumerate(names)]
        api.apply(make_endpoint_slice("web", endpoints))

    def get_list_versions():
        queries = server.get_list_queries("nodes")
        return [query["resourceVersion"] for query in queries if query["fieldSelector"] == OTHER_NODES_SELECTOR]

    def get_node_version(name):
        return api.call_api("GET", f"/api/v1/nodes/{name}")["metadata"]["resourceVersion"]

    api.run_in_parallel(api.apply, IDLE_NODES)
    api.apply(make_node("moved", "a", [V4.get_peer_ip(3)]))
    api.apply(make_endpoint_slice("other", [make_endpoint(V4.get_remote_ip(99), "a", "moved")]))
    api.apply(make_service("web", [V4.get_cluster_ip()]), make_node("peer", "a", [V4.get_peer_ip(1)]))
    listed_version = get_node_version("peer")
    with Interceptor(api) as server:
        agent = start_agent(server)
        wait_until(get_list_versions)
        agent.wait_for_timers(0.5)

        # The old address still answers, so no probe reveals that the Node was recreated.
        api.delete(make_node("peer"))
        api.apply(make_node("peer", "a", [V4.get_peer_ip(2)]))
        errors = [Response(504)]
        server.intercept = lambda request: errors.pop() if request.plural == "peer" and errors else None
        SimulatedNodes(topology).set_blocked([V4.get_peer_ip(2)])
        apply_endpoints("peer")
        wait_until(lambda: len(server.get_list_queries("peer")) >= 2)
        assert [query["resourceVersion"] for query in server.get_list_queries("peer")[:2]] == [listed_version, "0"]
        wait_for_peers(agent, unprotected=1, alive=1)

        assert not server.get_list_queries("moved")
        api.apply(make_endpoint_slice("other", [make_endpoint(V4.get_remote_ip(99), "b", "moved")]))
        wait_until(lambda: server.get_list_queries("moved"))

        apply_endpoints("peer", *(f"idle-{index}" for index in range(50)))
        wait_until(lambda: len(get_list_versions()) == 2)
        assert get_list_versions() == ["0", get_node_version("peer")]
        assert sum(request.plural.startswith("idle-") for request in server.requests) < 50


def test_a_large_cluster_watches_a_silent_node_that_has_waiting_clients(topology, api, start_agent):
    peers = SimulatedNodes(topology, a=2, b=2)
    failed = peers.members[-1]
    api.run_in_parallel(api.apply, IDLE_NODES + peers.make_objects())

    def open_flow():
        return flows.enter_context(Flow(topology.pod, V4.get_cluster_ip(), 80))

    def is_watched():
        return any(
            query["fieldSelector"] == f"metadata.name={failed.name}" for query in server.get_watch_queries("nodes")
        )

    with Interceptor(api) as server, contextlib.ExitStack() as flows:
        agent = start_agent(server)
        wait_for_peers(agent, alive=4)
        wait_until(lambda: open_flow().query_backend() == failed.pod)
        peers.set_unreachable([failed])
        wait_until(is_watched, 30)
        fetch_count = len(server.get_list_queries(failed.name))
        assert "is dead" not in agent.read_log()
        conditions = [{"type": "Ready", "status": "Unknown"}]
        api.call_api("PATCH", f"/api/v1/nodes/{failed.name}/status", {"status": {"conditions": conditions}})
        agent.wait_for_log(f"node {failed.name} is dead")
        assert len(server.get_list_queries(failed.name)) == fetch_count


def test_a_stale_list_does_not_overwrite_the_own_node(api, start_agent, run_zoneproxy):
    is_captured, may_reply = threading.Event(), threading.Event()

    def get_status():
        return json.loads(run_zoneproxy("status", "-o", "json").stdout)

    def delay_node_list(request):
        if request.plural != "nodes" or request.query.get("fieldSelector") == f"metadata.name={NODE_NAME}":
            return None
        response = interceptor.forward_request(request)
        is_captured.set()
        may_reply.wait(60)
        return response

    with Interceptor(api) as interceptor:
        interceptor.intercept = delay_node_list
        agent = start_agent(interceptor)
        wait_until(is_captured.is_set)
        api.call_api("PATCH", f"/api/v1/nodes/{NODE_NAME}", {"metadata": {"labels": {ZONE_LABEL: "moved"}}})
        wait_until(lambda: get_status()["zone"] == "moved")
        request_count = agent.get_metric("rest_client_requests_total")
        may_reply.set()
        wait_until(lambda: agent.get_metric("rest_client_requests_total") > request_count)
        assert get_status()["zone"] == "moved"
