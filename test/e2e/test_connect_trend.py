"""What an agent does and reports under the shifts of a pool drain. test_connect_trend.c covers the statistics."""

import contextlib
import json
import signal

import pytest

from lab import wait_until, wait_until_equal
from lab.connection_pool import ConnectionPool
from lab.connections import Connections, is_reset
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.ruleset_monitor import RulesetMonitor
from lab.topology import V4
from lab.traffic import REFUSED, Load, fetch_url, send_request, wait_for_backends

OPEN_PORT, HELD_PORT = 8080, 9000
BLUE_NODES = ["batch", "blue"]
NODES = [*BLUE_NODES, "green", "green-2", "other", "retired"]
ADDRESSES = {name: V4.get_remote_ip(index) for index, name in enumerate(NODES, 1)}
RESETS = "zoneproxy_connections_reset_total"


def make_drain_shift(name, nodes, **spec):
    shift = make_shift(name, nodes=nodes, **spec)
    shift["metadata"]["labels"] = {"zoneproxy.io/source": "pool-drain"}
    return shift


def make_slice(name, nodes, port=OPEN_PORT, terminating=()):
    """Each node has one endpoint, at its entry in ADDRESSES."""
    endpoints = [make_endpoint(ADDRESSES[node], node=node) for node in nodes]
    for node in terminating:
        endpoints.append(make_endpoint(ADDRESSES[node], node=node, ready=False, serving=True, terminating=True))
    return make_endpoint_slice(name, endpoints, [make_port(port)])


def make_objects(name, index, nodes, port=OPEN_PORT):
    return make_service(name, [V4.get_cluster_ip(index)]), make_slice(name, nodes, port)


def get_report(topology):
    return json.loads(fetch_url(topology.node, "127.0.0.1", 10256, "/shifts").text)


def get_connects(topology):
    return next((item for item in get_report(topology)["connects"] if item["shift"] == "pool"), None)


def get_connection_counts(topology):
    return {identity.split("/")[0]: count for identity, count in get_report(topology)["connections"].items()}


def wait_for_counts(topology, **expected):
    wait_until_equal(lambda: get_connection_counts(topology), expected, timeout=20, interval=0.02)


def wait_for_totals(topology, total, failed):
    def check_totals():
        connects = get_connects(topology)
        assert connects and connects["lastMinute"] == {"total": total, "failed": failed, "variance": failed}
        return connects

    return wait_until(check_totals)


def fail_connects(topology, nodes, action, port=OPEN_PORT):
    addresses = ", ".join(ADDRESSES[node] for node in nodes)
    topology.remote.run_nft(
        "add table inet pods\n"
        "add chain inet pods input { type filter hook input priority 0; }\n"
        f"add rule inet pods input ip daddr {{ {addresses} }} tcp dport {port} {action}"
    )


def count_refusals(topology, index, count):
    return sum(send_request(topology.pod, V4.get_cluster_ip(index), 80) == REFUSED for _ in range(count))


@pytest.mark.parametrize("flags", [[], ["--eject-endpoints=false"]], ids=["default", "no-ejection"])
def test_failed_connects_are_counted_before_and_during_a_shift(topology, manifests, start_agent, flags):
    manifests.apply(
        *make_objects("web", 1, ["blue"]),
        *make_objects("refusing-green", 2, ["green"], HELD_PORT),
        *make_objects("refusing-blue", 3, ["blue"], HELD_PORT),
        *make_objects("dropping", 4, ["other"]),
        make_drain_shift("earlier", ["unused"]),
    )
    fail_connects(topology, ["green"], "reject with tcp reset")
    fail_connects(topology, ["other"], "drop")
    agent = start_agent(manifests, *flags)
    agent.wait_for_event_loop()
    assert [count_refusals(topology, *load) for load in [(1, 25), (2, 3), (3, 2)]] == [0, 3, 2]
    wait_until(lambda: get_report(topology)["connects"][0]["lastMinute"]["total"] == 30)

    manifests.apply(make_shift("manual", nodes=["unused"]), make_drain_shift("pool", BLUE_NODES, percent=10))
    before = wait_for_totals(topology, 0, 0)["before"]
    assert before == {"total": 30, "failed": 3, "variance": 3}

    for item in make_slice("web", ["blue", "green"]), make_drain_shift("pool", BLUE_NODES):
        with agent.wait_for_sync():
            manifests.apply(item)
    send_request(topology.pod, V4.get_cluster_ip(4), 80, timeout=0.01)
    assert [count_refusals(topology, *load) for load in [(1, 12), (3, 4)]] == [12, 4]
    assert wait_for_totals(topology, 17, 13)["before"] == before
    wait_until(lambda: get_connects(topology)["failing"] == 1)
    assert {item["shift"] for item in get_report(topology)["connects"]} == {"earlier", "pool"}


def test_ejections_are_reported_for_ports_whose_traffic_moves(topology, manifests, start_agent):
    manifests.apply(
        *make_objects("moving", 1, ["blue", "green", "green-2"]),
        *make_objects("elsewhere", 2, ["green", "green-2"]),
        *make_objects("failing-in-pool", 3, ["batch", "blue"]),
        make_drain_shift("pool", BLUE_NODES, percent=10),
    )
    fail_connects(topology, ["batch", "green"], "reject with tcp reset")
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    for index, name, expected in (2, "elsewhere", 0), (3, "failing-in-pool", 0), (1, "moving", 1):
        with Load(topology.pod, V4.get_cluster_ip(index), 80, rate=200):
            agent.wait_for_log(f"default/{name} is ejected")
        assert get_connects(topology)["ejected"] == expected


def test_a_restarted_agent_without_detection_counts_from_its_start(topology, api, start_agent):
    flags = "--detect-dead-nodes=false", "--eject-endpoints=false"
    api.apply(*make_objects("web", 1, ["green"], HELD_PORT), make_drain_shift("pool", BLUE_NODES))
    for _ in range(2):
        agent = start_agent(api, *flags)
        wait_for_totals(topology, 0, 0)
        assert count_refusals(topology, 1, 6) == 6
        assert wait_for_totals(topology, 6, 6)["before"]["total"] == 0
        agent.stop()


def test_a_batch_shift_counts_each_connection_that_its_drain_ends(topology, manifests, start_agent):
    names = ["both", "exempt-from-pool", "exempt-from-third", "exempt-from-both"]
    for index, name in enumerate(names, 1):
        manifests.apply(*make_objects(name, index, ["batch"], HELD_PORT))
    agent = start_agent(manifests)
    with Connections(HELD_PORT, topology.remote) as connections:
        held = [connections.open(topology.pod, V4.get_cluster_ip(index), 80) for index in range(1, 5) for _ in range(3)]
        manifests.apply(
            make_slice("both", [*BLUE_NODES, "green"], HELD_PORT),
            make_slice("exempt-from-pool", BLUE_NODES, HELD_PORT),
            make_slice("exempt-from-third", ["batch", "other"], HELD_PORT),
            make_drain_shift("a-pool", BLUE_NODES, drainIdleSeconds=0),
            make_drain_shift("batch", ["batch"], drainIdleSeconds=0),
            make_shift("third", nodes=["other"]),
        )
        wait_for_counts(topology, **{"a-pool": 6, "batch": 9, "third": 0})

        with agent.wait_for_sync():
            manifests.apply(make_slice("exempt-from-both", ["batch", "green"], HELD_PORT))
        assert get_connection_counts(topology).get("batch") in (None, 12)
        wait_for_counts(topology, **{"a-pool": 9, "batch": 12, "third": 0})
        assert not any(is_reset(connection.client) for connection in held)


def test_pools_leave_terminating_endpoints_and_renewals_change_no_rule(topology, api, start_agent):
    def apply_shifts():
        shifts = {"pool": BLUE_NODES, "batch": ["batch"]}
        api.apply(*(make_drain_shift(name, nodes, drainIdleSeconds=0) for name, nodes in shifts.items()))

    def wait_for_generation(generation):
        wait_until(lambda: [item.split("/")[2] for item in get_report(topology)["connections"]] == [generation] * 2)

    for index, name in enumerate(["ready", "terminating", "exempt"], 1):
        api.apply(*make_objects(name, index, ["batch"]))
    api.apply(*make_objects("held", 4, ["batch"], HELD_PORT))
    agent = start_agent(api)
    with (
        ConnectionPool(topology.pod, V4.get_cluster_ip(1), 80, size=5, pause=0.6) as ready,
        ConnectionPool(topology.pod, V4.get_cluster_ip(2), 80, size=5, pause=0.6) as terminating,
        ConnectionPool(topology.pod, V4.get_cluster_ip(3), 80, size=5, pause=0.6) as exempt,
        Connections(HELD_PORT, topology.remote) as connections,
    ):
        held = connections.open(topology.pod, V4.get_cluster_ip(4), 80)
        apply_shifts()
        wait_for_counts(topology, pool=0, batch=0)
        sibling = make_slice("exempt", [], terminating=["batch"])
        sibling["endpoints"].append(make_endpoint(ADDRESSES["other"], node="batch"))
        api.apply(
            make_slice("ready", ["batch", "green"]),
            make_slice("terminating", ["green"], terminating=["batch"]),
            make_slice("held", ["batch", "green"], HELD_PORT),
            sibling,
        )
        pools = {ready: "green", terminating: "green", exempt: "other"}
        wait_until(lambda: all(pool.count_backends() == {ADDRESSES[node]: 5} for pool, node in pools.items()), 20)
        wait_for_counts(topology, pool=1, batch=1)

        monitor = RulesetMonitor(topology.node)
        apply_shifts()
        wait_for_generation("2")
        assert not [line for events in monitor.list_transactions() for line in events if "heartbeat" not in line]
        assert agent.read_log().count("applies: excluding") == 2
        held.server.sendall(b"?")
        wait_until(lambda: is_reset(held.client))
    assert not any(count for pool in pools for count in pool.failure_counts)
    assert agent.get_metric(RESETS) == agent.get_metric(RESETS, cause="drain_idle") == 16


def test_deleting_the_shifts_rebalances_by_the_last_version_of_the_pool_shift(topology, api, start_agent):
    def open_pool(index, size):
        return stack.enter_context(ConnectionPool(topology.pod, V4.get_cluster_ip(index), 80, size, pause=0.04))

    def count_connections(pools, nodes):
        return sum(pool.count_backends()[ADDRESSES[node]] for pool in pools for node in nodes)

    api.apply(*(item for index in range(1, 5) for item in make_objects(f"web-{index}", index, ["green"])))
    agent = start_agent(api)
    with contextlib.ExitStack() as stack:
        staggered, simultaneous, partial, completed = ([open_pool(index, 10)] for index in range(1, 5))
        api.apply(make_slice("web-1", ["blue"]))
        wait_for_backends(ADDRESSES["blue"], topology.pod, V4.get_cluster_ip(1), 80)
        staggered.append(open_pool(1, 10))
        late_shift = make_drain_shift("batch", ["batch"])
        shifts = [
            make_drain_shift("pool", BLUE_NODES, rebalanceSeconds=6),
            make_drain_shift("simultaneous", ["green-2"], rebalanceSeconds=6),
            make_drain_shift("simultaneous-batch", ["green-2"]),
            make_drain_shift("partial", ["other"], percent=50, rebalanceSeconds=6),
            make_drain_shift("completed", ["retired"], rebalanceSeconds=6),
        ]
        for index, nodes in enumerate([BLUE_NODES, ["green-2"], ["other"], ["retired"]], 1):
            api.apply(make_slice(f"web-{index}", ["green", *nodes]))
        api.apply(late_shift, *shifts)
        wait_until(lambda: len(get_report(topology)["applied"]) == 6)

        # The agent then receives the last change and the deletion at once.
        agent.process.send_signal(signal.SIGSTOP)
        api.apply(make_drain_shift("completed", ["retired"]))
        api.delete(*shifts)
        agent.process.send_signal(signal.SIGCONT)
        agent.wait_for_log("no longer applies", count=len(shifts))
        # Until the batch shift is deleted, the blue nodes have their share of web-1.
        agent.wait_for_timers(0.5)
        api.delete(late_shift)
        wait_until(lambda: count_connections(staggered, BLUE_NODES) >= 12)
        wait_until(lambda: count_connections(simultaneous, ["green-2"]) >= 3)
        wait_until(lambda: count_connections(partial, ["other"]) >= 3)
    assert completed[0].reconnect_count == 0 and "shift completed has ended" not in agent.read_log()
