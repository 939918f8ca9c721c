"""Ejection of ready endpoints whose connects fail, with real packets. test_ejector.c covers the edge cases."""

import json

import pytest

from lab import wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service
from lab.simulated_nodes import SimulatedNodes
from lab.topology import NODE_NAME, V4
from lab.traffic import REFUSED, Flow, Load, get_backend, probe_backends, send_request, wait_for_backends

REFUSE, DROP = "reject with tcp reset", "drop"
NODE_PORT = 30080
EJECTED = "is ejected"
# An upper bound in seconds from a dropped SYN to the ejection that it could cause.
DECISION_DELAY = 1.8


def fail_connects(namespace, family, pods, action, client=None):
    """Applies `action` to each SYN for `pods`, or only to those from `client`."""
    source = f"{family.table} saddr {client}" if client else ""
    namespace.run_nft(
        "add table inet pods\n"
        "add chain inet pods input { type filter hook input priority 0; }\n"
        f"add rule inet pods input {source} {family.table} daddr {{ {', '.join(pods)} }} tcp flags syn {action}"
    )


def repair_pods(namespace):
    namespace.run_nft("delete table inet pods")


def list_pods(family, count, first=1):
    return [family.get_remote_ip(first + index) for index in range(count)]


def make_objects(family, pods, name="web", index=1, **fields):
    return [
        make_service(name, [family.get_cluster_ip(index)], **fields),
        make_endpoint_slice(name, [make_endpoint(pod) for pod in pods]),
    ]


def count_refusals(namespace, address, port, count):
    return sum(send_request(namespace, address, port) == REFUSED for _ in range(count))


def test_an_endpoint_that_refuses_is_ejected_for_each_kind_of_client(topology, manifests, start_agent, family):
    clients = {"pod": topology.pod, "host": topology.node, "outside": topology.outside}
    pods = {name: list_pods(family, 5, 10 * index) for index, name in enumerate(clients, 1)}
    for index, name in enumerate(clients, 1):
        ports = [make_port(80, nodePort=NODE_PORT + index)]
        manifests.apply(*make_objects(family, pods[name], name, index, type="NodePort", ports=ports))
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    for index, (name, client) in enumerate(clients.items(), 1):
        destination = (family.node, NODE_PORT + index) if name == "outside" else (family.get_cluster_ip(index), 80)
        faulty_pod, *healthy_pods = pods[name]
        flows = [Flow(client, *destination) for _ in range(60)]
        established = [flow for flow in flows if flow.query_backend() == faulty_pod]
        fail_connects(topology.remote, family, [faulty_pod], REFUSE)
        with Load(client, *destination, rate=100) as load:
            agent.wait_for_log(f"of Service default/{name} is ejected for 10s: ([5-9]|1[0-9]) consecutive .* refused")
            load.wait_for_requests(30)
        assert 5 <= len(load.get_failures()) <= 10
        assert probe_backends(client, *destination, count=100) == set(healthy_pods)
        assert {flow.query_backend() for flow in established} == {faulty_pod}
        for flow in flows:
            flow.socket.close()
    assert agent.read_log().count(EJECTED) == 3


def test_dropped_connects_move_to_a_sibling(topology, manifests, start_agent, family):
    peers = SimulatedNodes(topology, family, a=5)
    pods = [member.pod for member in peers.members]

    def apply_endpoints(members):
        manifests.apply(make_endpoint_slice("web", [make_endpoint(member.pod, node=member.name) for member in members]))

    manifests.apply(*peers.make_nodes(), make_service("web", [family.get_cluster_ip()]))
    apply_endpoints(peers.members)
    agent = start_agent(manifests)
    wait_until(lambda: agent.get_metric("zoneproxy_peer_nodes", state="alive") == 5)
    fail_connects(topology.remote, family, pods[:1], DROP)
    with Load(topology.pod, family.get_cluster_ip(), 80, rate=100, timeout=10) as load:
        agent.wait_for_log(r"is ejected for 10s: .* consecutive connects were unanswered")
    assert load.get_stalls() and not load.get_failures()

    # The address may belong to a new Pod once it has left the slice.
    repair_pods(topology.remote)
    apply_endpoints(peers.members[1:])
    agent.wait_for_log("is no longer ejected: it is not a ready endpoint now")
    apply_endpoints(peers.members)
    wait_for_backends(pods, topology.pod, family.get_cluster_ip(), 80, timeout=5)
    assert agent.get_metric("zoneproxy_verdicts_total") == 0


def test_a_half_open_endpoint_is_ejected_again_or_recovers(topology, api, start_agent):
    pods = list_pods(V4, 6)
    api.apply(*make_objects(V4, pods))
    agent = start_agent(api)
    fail_connects(topology.remote, V4, pods[:2], REFUSE)
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100):
        agent.wait_for_log(EJECTED, count=2)
        topology.remote.run_nft(f"insert rule inet pods input ip daddr {pods[0]} accept")
        agent.wait_for_log(f"{pods[0]}:8080 of Service default/web has recovered: it answered the client {V4.pod}")
        agent.wait_for_log(f"{pods[1]}:8080 of Service default/web is ejected again for 20s: 1 connect was refused")
    wait_for_backends(set(pods) - {pods[1]}, topology.pod, V4.get_cluster_ip(), 80)

    wait_until(lambda: agent.get_metric("zoneproxy_events_total", outcome="posted") == 4)
    events = json.loads(api.run_kubectl("events", "--for", "service/web", "-o", "json").stdout)["items"]
    assert sorted(event["reason"] for event in events) == ["EndpointEjected"] * 3 + ["EndpointReturned"]
    assert all(event["message"].startswith(f"Seen from {NODE_NAME}, endpoint") for event in events)


def test_the_limit_and_the_annotation(topology, manifests, start_agent):
    never = {"annotations": {"zoneproxy.io/eject": "never"}}
    mistyped = {"annotations": {"zoneproxy.io/eject": "Never"}}
    # Each has the number of endpoints, of those that refuse and of those to be ejected, and metadata.
    services = {"five": (5, 2, 1, {}), "two": (2, 1, 1, mistyped), "one": (1, 1, 0, {}), "exempt": (3, 1, 0, never)}
    agent = start_agent(manifests)
    for index, (name, (count, faulty_count, expected_count, metadata)) in enumerate(services.items(), 1):
        pods = list_pods(V4, count, 10 * index)
        fail_connects(topology.remote, V4, pods[:faulty_count], REFUSE)
        manifests.apply(*make_objects(V4, pods, name, index, metadata=metadata))
        wait_until(lambda: agent.get_metric("zoneproxy_service_ports") == index)
        with Load(topology.pod, V4.get_cluster_ip(index), 80, rate=200) as load:
            load.wait_for_requests(150)
        assert agent.read_log().count(f"default/{name} {EJECTED}") == expected_count
        refusal_count = count_refusals(topology.pod, V4.get_cluster_ip(index), 80, 60)
        assert (refusal_count > 0) == (faulty_count > expected_count)

    manifests.apply(*make_objects(V4, list_pods(V4, 2, 20), "two", 2, metadata=never))
    agent.wait_for_log("default/two is no longer ejected: its Service is annotated")
    assert count_refusals(topology.pod, V4.get_cluster_ip(2), 80, 60)


def test_the_flag_disables_ejection(topology, manifests, start_agent):
    pods = list_pods(V4, 3)
    manifests.apply(*make_objects(V4, pods))
    agent = start_agent(manifests, "--eject-endpoints=false")
    fail_connects(topology.remote, V4, pods[:1], REFUSE)
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=200) as load:
        load.wait_for_requests(150)
    assert len(load.get_failures()) > 20 and EJECTED not in agent.read_log()


def test_an_affinity_client_leaves_an_endpoint_that_refuses(topology, manifests, start_agent):
    manifests.apply(*make_objects(V4, list_pods(V4, 3), sessionAffinity="ClientIP"))
    agent = start_agent(manifests, cluster_cidr=False)
    agent.wait_for_event_loop()  # the first connect must be sampled
    destination = V4.get_cluster_ip(), 80
    faulty_pod = get_backend(send_request(topology.pod, *destination))
    other_client = next(
        client
        for client in map(V4.get_client_ip, range(1, 50))
        if get_backend(send_request(topology.outside, *destination, source=client)) != faulty_pod
    )
    fail_connects(topology.remote, V4, [faulty_pod], REFUSE)

    def has_moved():
        send_request(topology.outside, *destination, source=other_client)
        return send_request(topology.pod, *destination) != REFUSED

    wait_until(has_moved, 5)
    agent.wait_for_log(f"the client {V4.pod} has affinity to it")


def test_a_local_set_keeps_its_last_endpoint(topology, manifests, start_agent):
    local_pods = [V4.get_local_ip(1), V4.get_local_ip(2)]

    def apply_service(pods):
        endpoints = [make_endpoint(pod, node=NODE_NAME) for pod in pods] + list(map(make_endpoint, list_pods(V4, 3)))
        service = make_service("web", [V4.get_cluster_ip()], internalTrafficPolicy="Local")
        manifests.apply(service, make_endpoint_slice("web", endpoints))

    apply_service(local_pods)
    agent = start_agent(manifests)
    fail_connects(topology.local, V4, local_pods[:1], REFUSE)
    with Load(topology.node, V4.get_cluster_ip(), 80, rate=100):
        agent.wait_for_log(EJECTED)
    wait_for_backends(local_pods[1], topology.pod, V4.get_cluster_ip(), 80)
    repair_pods(topology.local)
    apply_service(local_pods[:1])
    wait_for_backends(local_pods[0], topology.pod, V4.get_cluster_ip(), 80, timeout=3)


@pytest.mark.parametrize("action", [DROP, REFUSE], ids=["drop", "reject"])
def test_a_network_policy_ejects_nothing(topology, manifests, start_agent, action):
    """The policy denies the host, which the local endpoint admits all the same, and for one Service a Pod."""
    pods, other_pods = list_pods(V4, 2), list_pods(V4, 3, 10)
    endpoints = [*map(make_endpoint, pods), make_endpoint(V4.get_local_ip(1), node=NODE_NAME)]
    manifests.apply(make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", endpoints))
    manifests.apply(*make_objects(V4, other_pods, "other", 2))
    agent = start_agent(manifests, cluster_cidr=False)
    fail_connects(topology.remote, V4, pods, action, client=V4.node)
    fail_connects(topology.remote, V4, other_pods, action, client=V4.pod)
    with (
        Load(topology.node, V4.get_cluster_ip(1), 80, rate=50, timeout=0.5) as host_load,
        Load(topology.pod, V4.get_cluster_ip(2), 80, rate=50, timeout=0.5) as denied_load,
        Load(topology.node, V4.get_cluster_ip(2), 80, rate=2) as admitted_load,
    ):
        host_load.wait_for_requests(50)
        agent.wait_for_timers(DECISION_DELAY)
    assert 20 < len(host_load.get_failures()) < len(host_load.requests)
    assert len(denied_load.get_failures()) > 20 and not admitted_load.get_failures()
    assert EJECTED not in agent.read_log()


def test_a_slow_endpoint_and_a_rolling_update_eject_nothing(topology, manifests, start_agent):
    peers = SimulatedNodes(topology, a=3)
    peers.add_delay(0.8, peers.members[:1])
    pods = list_pods(V4, 3, 10)
    manifests.apply(*peers.make_objects(), *make_objects(V4, pods, "rolling", 2))
    agent = start_agent(manifests)
    with (
        Load(topology.pod, V4.get_cluster_ip(1), 80, rate=50, timeout=5) as slow_load,
        Load(topology.pod, V4.get_cluster_ip(2), 80, rate=200) as rolling_load,
    ):
        for new_pod in list_pods(V4, 3, 20):
            old_pod, *pods = *pods, new_pod
            terminating = make_endpoint(old_pod, ready=False, serving=True, terminating=True)
            with agent.wait_for_sync():
                manifests.apply(make_endpoint_slice("rolling", [terminating, *map(make_endpoint, pods)]))
            fail_connects(topology.remote, V4, [old_pod], REFUSE)
            rolling_load.wait_for_requests(50)
        agent.wait_for_timers(DECISION_DELAY)
    assert not slow_load.get_failures() and not rolling_load.get_failures()
    assert slow_load.get_stalls() and EJECTED not in agent.read_log()
