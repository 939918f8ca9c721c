"""What status, explain and the metrics report about ejections, dead nodes, resets and suppressed detection."""

import json
import re

from lab import wait_until
from lab.simulated_nodes import SimulatedNodes
from lab.topology import V4
from lab.traffic import Flow, Load, fetch_url, send_request


def query_agent(run_zoneproxy, *arguments):
    return json.loads(run_zoneproxy(*arguments, "-o", "json").stdout)


def explain_endpoint(run_zoneproxy, pod):
    (frontend,) = query_agent(run_zoneproxy, "explain", "web")["frontends"]
    return next(endpoint for endpoint in frontend["endpoints"] if endpoint["address"] == f"{pod}:8080")


def check_metrics_format(topology):
    metrics = fetch_url(topology.node, "127.0.0.1", 10249, "/metrics").text
    topology.node.run("promtool", "check", "metrics", input=metrics)


def start_with_peers(manifests, start_agent, peers, *flags):
    manifests.apply(*peers.make_objects())
    agent = start_agent(manifests, *flags)
    wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="alive") == len(peers.members))
    return agent


def test_an_ejection_is_reported(topology, manifests, start_agent, run_zoneproxy):
    peers = SimulatedNodes(topology, a=3)
    agent = start_with_peers(manifests, start_agent, peers)
    pod = peers.members[0].pod
    topology.remote.run_nft(f"add rule inet faults ingress ip daddr {pod} reject with tcp reset")
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=200):
        agent.wait_for_log("is ejected")
    # There are more than five if no other endpoint was chosen between them.
    count = int(re.search(r"(\d+) consecutive connects", agent.read_log())[1])
    assert 5 <= count <= 20
    evidence = f"{count} consecutive connects were refused, and another endpoint answered the same client, {V4.pod}"

    (ejection,) = query_agent(run_zoneproxy, "status")["ejections"]
    assert 0 < ejection.pop("secondsLeft") <= 10
    assert ejection == {
        "service": "default/web",
        "port": "",
        "address": f"{pod}:8080",
        "state": "Ejected",
        "evidence": evidence,
    }
    endpoint = explain_endpoint(run_zoneproxy, pod)
    assert (endpoint["inUse"], endpoint["reason"], endpoint["ejection"]["evidence"]) == (False, "ejected", evidence)
    for arguments in ["status"], ["explain", "web"]:
        assert re.search(rf"{pod}:8080 .* ejected for another \d+s: {evidence}", run_zoneproxy(*arguments).stdout)
    assert re.search(rf"ejection +endpoint {pod}:8080 .*{evidence}", run_zoneproxy("events").stdout)
    assert agent.get_metric("zoneproxy_ejected_endpoints", service_name="default/web") == 1
    assert agent.get_metric("zoneproxy_ejection_events_total", event="ejected") == 1
    assert agent.get_metric("zoneproxy_endpoints_left_out") == 1
    check_metrics_format(topology)

    # The answer to a direct connect ends the ejection before its period does.
    topology.remote.run_nft("flush chain inet faults ingress")
    send_request(topology.outside, pod, 8080)
    agent.wait_for_log(f"has recovered: it answered the client {V4.outside}")
    assert not query_agent(run_zoneproxy, "status")["ejections"]
    assert agent.get_metric("zoneproxy_ejection_events_total", event="half_open") == 0


def test_a_zone_outage_and_its_resets_are_reported(topology, manifests, start_agent, run_zoneproxy):
    peers = SimulatedNodes(topology, a=2, b=2)
    agent = start_with_peers(manifests, start_agent, peers, "--reset-after-seconds=1")
    failed_nodes = peers.get_zone_members("b")
    flows = [Flow(topology.pod, V4.get_cluster_ip(), 80) for _ in range(40)]
    reset_count = sum(flow.query_backend() in {node.pod for node in failed_nodes} for flow in flows)
    peers.set_unreachable(failed_nodes)
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100, timeout=5):
        agent.wait_for_log("zone b is unreachable")
    wait_until(lambda: agent.get_metric("zoneproxy_connections_reset_total", cause="dead_node") == reset_count, 20)
    for flow in flows:
        flow.socket.close()

    status = query_agent(run_zoneproxy, "status")
    assert status["unhealthyZones"] == [{"zone": "b", "state": "unreachable"}]
    assert status["connectionsReset"] == {"deadNode": reset_count, "drain": 0, "drainIdle": 0, "rebalance": 0}
    assert [(node["node"], node["connectionsReset"]) for node in status["deadNodeDetails"]] == [
        ("b-0", True),
        ("b-1", True),
    ]
    details = status["deadNodeDetails"][0]
    assert f"node b-0 is dead: {details['evidence']}" in agent.read_log()
    assert explain_endpoint(run_zoneproxy, failed_nodes[0].pod)["deadNode"] == details
    line = f"node b-0 is dead, and its connections are reset: {details['evidence']}"
    text = run_zoneproxy("status").stdout
    assert line in text and "Zone b is unreachable." in text and f"{reset_count} to dead nodes" in text
    assert line in run_zoneproxy("explain", "web").stdout
    assert agent.get_metric("zoneproxy_zone_unhealthy") == 1
    assert agent.get_metric("zoneproxy_zone_unhealthy", zone="b", state="unreachable") == 1
    assert not status["ejections"] and "is ejected" not in agent.read_log()
    check_metrics_format(topology)


def test_suppressed_detection_is_reported(topology, manifests, start_agent, run_zoneproxy):
    peers = SimulatedNodes(topology, a=2, b=2)
    agent = start_with_peers(manifests, start_agent, peers)
    assert "suppressedDetection" not in query_agent(run_zoneproxy, "status")
    assert agent.get_metric("zoneproxy_detection_suppressed") == 0
    topology.remote.run_nft("add rule inet faults ingress drop")  # the gateway too
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100, timeout=0.5):
        wait_until(lambda: agent.get_metric("zoneproxy_detection_suppressed", reason="no_connectivity") == 1, 20)
        suppression = query_agent(run_zoneproxy, "status")["suppressedDetection"]
        text = run_zoneproxy("status").stdout
    assert suppression["reason"] == "no_connectivity" and suppression["evidence"] in agent.read_log()
    assert f"Detection is suppressed (no_connectivity): {suppression['evidence']}" in text
