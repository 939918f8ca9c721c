"""Ruleset changes by other programs, rejected batches and memory exhaustion."""

import resource
import signal
import time

import pytest

from lab import wait_until
from lab.agent import DEFAULT_FLAGS, DRIFT_DETECTION_DELAY, RELEASE_PROGRAM
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.topology import V4, V6
from lab.traffic import Flow, Load, probe_backends, wait_for_backends

PORTS = [make_port(80, "TCP", "t"), make_port(80, "UDP", "u")]
TARGETS = [make_port(8080, "TCP", "t"), make_port(8080, "UDP", "u")]
WEB = (
    make_service("web", [V4.get_cluster_ip(), V6.get_cluster_ip()], PORTS),
    *(make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1), "a")], TARGETS) for family in (V4, V6)),
)


def make_services(count, endpoints=10):
    for i in range(count):
        yield make_service(f"s{i}", [V4.get_cluster_ip(10 + i)])
        yield make_endpoint_slice(
            f"s{i}", [make_endpoint(V4.get_remote_ip(100 + i * endpoints + j), "abc"[j % 3]) for j in range(endpoints)]
        )


@pytest.mark.parametrize(
    "modification",
    [
        "flush ruleset",
        "delete table {0} zoneproxy",
        "flush table {0} zoneproxy",
        "flush map {0} zoneproxy services",
        "flush map {0} zoneproxy backends",
        "flush chain {0} zoneproxy zone/a-1",
        "insert rule {0} zoneproxy frontends drop",
        "add table {0} zoneproxy {{ flags dormant; }}",
        "add chain {0} zoneproxy prerouting {{ policy drop; }}; flush table {0} zoneproxy",
    ],
    ids=lambda text: text[:28],
)
def test_drift_is_repaired(topology, manifests, start_agent, family, modification):
    manifests.apply(*WEB)
    agent = start_agent(manifests)
    # Keeps conntrack enabled, so that datagrams sent before the repair create untranslated entries.
    keep_tracking = "\ntable inet other { chain c { type filter hook forward priority 0; ct state new; }; }"
    for iteration in 1, 2:
        with (
            Load(topology.pod, family.get_cluster_ip(), 80, rate=200) as load,
            Flow(topology.pod, family.get_cluster_ip(), 80, "UDP") as flow,
        ):
            topology.node.run_nft(modification.format(family.table) + keep_tracking)
            wait_until(
                lambda: (
                    flow.query_backend(0.02) == family.get_remote_ip(1)
                    and agent.get_metric("zoneproxy_repairs_total") == iteration
                ),
                interval=0,
            )
            wait_for_backends(family.get_remote_ip(1), topology.pod, family.get_cluster_ip(), 80)
            repair_time = time.monotonic()
            load.wait_for_requests(20)
        assert set(load.count_outcomes(since=repair_time)) == {family.get_remote_ip(1)}
    assert "another program has" in agent.read_log()


def test_commits_to_other_tables_cause_no_sync(topology, manifests, start_agent):
    manifests.apply(*WEB)
    agent = start_agent(manifests)
    topology.node.run_nft("table ip zoneproxy-not { set s { type mark; }; }\ntable inet zoneproxy { }")
    for iteration in range(100):
        topology.node.run_nft(
            f"add element ip zoneproxy-not s {{ {', '.join(str(iteration * 200 + i) for i in range(200))} }}"
        )
    topology.node.run_nft("flush map ip zoneproxy ties")
    agent.wait_for_timers(DRIFT_DETECTION_DELAY)
    assert agent.get_metric("zoneproxy_repairs_total") == 0
    assert agent.get_sync_count() == 1


def test_drift_hidden_by_an_overrun_is_repaired(topology, manifests, start_agent):
    manifests.apply(*WEB)
    agent = start_agent(manifests)
    agent.process.send_signal(signal.SIGSTOP)
    topology.node.run_nft("table ip big { set s { type mark; size 2000000; }; }")
    for part in range(12):
        topology.node.run_nft(
            f"add element ip big s {{ {','.join(map(str, range(part * 50000, (part + 1) * 50000)))} }}"
        )
    topology.node.run_nft("flush map ip zoneproxy backends")
    agent.process.send_signal(signal.SIGCONT)
    wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
    assert "notifications were lost" in agent.read_log()


def test_a_second_agent_refuses_to_start(topology, manifests, start_agent, run_zoneproxy, tmp_path):
    first = start_agent(manifests)
    completed = run_zoneproxy("run", *DEFAULT_FLAGS, *manifests.get_flags(), "--runtime-dir", tmp_path / "other")
    assert completed.returncode == 1 and f"another zoneproxy agent (process {first.process.pid})" in completed.stderr
    assert "stop it first" in run_zoneproxy("cleanup").stderr


def test_an_unprivileged_socket_owner_cannot_block_the_start(topology, manifests, start_agent):
    unprivileged_process = topology.node.spawn(
        "setpriv",
        "--reuid=65534",
        "/usr/bin/python3",
        "-c",
        "import socket, time; s = socket.socket(1); "
        "s.bind(b'\\0zoneproxy'); s.listen(); print('ready', flush=True); time.sleep(30)",
    )
    wait_until(lambda: "ready" in unprivileged_process.read_output())
    start_agent(manifests)


def test_a_rejected_service_is_logged_and_the_others_are_programmed(topology, manifests, start_agent):
    rejected_objects = (
        make_service("rejected", [V4.get_cluster_ip(2)]),
        make_endpoint_slice("rejected", [make_endpoint(V4.get_remote_ip(2))]),
    )
    manifests.write_list("bulk.json", list(make_services(40)))
    manifests.apply(*WEB, *rejected_objects)
    agent = start_agent(
        manifests,
        program=RELEASE_PROGRAM,
        env={"LD_PRELOAD": str(RELEASE_PROGRAM.parent / "test/unit/rejecting_kernel.so")},
    )
    assert (
        "excluding 10.96.1.2:80/TCP of Service default/rejected until it changes: the kernel refused"
        in agent.read_log()
    )
    with Load(topology.pod, V4.get_cluster_ip(), 80) as load:
        manifests.write_list(
            "more.json",
            [
                make_endpoint_slice("rejected", [make_endpoint(V4.get_remote_ip(3))], suffix="-2"),
                make_service("new", [V4.get_cluster_ip(3)]),
                make_endpoint_slice("new", [make_endpoint(V4.get_remote_ip(4))]),
            ],
        )
        wait_for_backends(V4.get_remote_ip(4), topology.pod, V4.get_cluster_ip(3), 80)
    assert set(load.count_outcomes()) == {V4.get_remote_ip(1)}
    assert agent.get_metric("zoneproxy_refused_frontends_total") == 2
    for shift in make_shift(zone="a"), make_shift(nodes=["remote"], minRemainingPercent=0):
        with agent.wait_for_sync():
            manifests.apply(shift)
    assert agent.get_metric("zoneproxy_refused_frontends_total") == 2
    assert agent.get_metric("zoneproxy_repairs_total") == 0
    assert set(topology.node.run("nft", "list", "tables").splitlines()) == {"table ip zoneproxy", "table ip6 zoneproxy"}
    assert len(probe_backends(topology.pod, V4.get_cluster_ip(49), 80, count=300)) == 10


def test_unused_chains_are_collected(topology, manifests, start_agent):
    manifests.apply(*WEB)
    agent = start_agent(manifests)
    before = topology.node.run("nft", "list", "chains")
    for size in range(2, 30):
        endpoints = [make_endpoint(V4.get_remote_ip(i + 1), "abc"[i % 3]) for i in range(size)]
        with agent.wait_for_sync():
            manifests.apply(make_endpoint_slice("web", endpoints, TARGETS))
    assert topology.node.run("nft", "list", "chains") != before
    manifests.apply(*WEB)
    wait_until(lambda: sorted(topology.node.run("nft", "list", "chains").split()) == sorted(before.split()))


def limit_memory(agent, headroom_mib):
    size = int(agent.get_metric("process_virtual_memory_bytes")) + (headroom_mib << 20)
    resource.prlimit(agent.process.pid, resource.RLIMIT_AS, (size, size))


def test_running_out_of_memory_leaves_the_last_good_rules(topology, manifests, start_agent):
    manifests.apply(*WEB)
    agent = start_agent(manifests, program=RELEASE_PROGRAM)
    limit_memory(agent, 6)
    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=500) as load:
        manifests.write_list("bulk.json", list(make_services(6000)))
        assert agent.process.popen.wait(30) == 1
    assert "out of memory" in agent.read_log() and set(load.count_outcomes()) == {V4.get_remote_ip(1)}


@pytest.mark.parametrize(
    "text, message",
    [
        (b"[" * 10**6, "nested deeper"),
        (b"a: [" + b"1," * 3 * 10**6 + b"]", "values"),
        (None, "larger than the limit"),
        (
            b"a0: &a0 [x]\n" + b"".join(b"a%d: &a%d [%s]\n" % (i + 1, i + 1, b"*a%d," % i * 9) for i in range(40)),
            "values",
        ),
        (b"kind: " + b"x" * 20 * 2**20, "longer than the limit"),
    ],
    ids=["depth", "values", "size", "aliases", "line"],
)
def test_oversized_manifests_are_rejected_under_a_memory_limit(topology, manifests, start_agent, text, message):
    manifests.apply(*WEB)
    agent = start_agent(manifests, program=RELEASE_PROGRAM)
    limit_memory(agent, 200)
    with (manifests.directory / "oversized.yaml").open("wb") as file:
        if text:
            file.write(text)
        else:
            file.truncate(1 << 30)
    agent.wait_for_log(f"oversized.yaml.*{message}")
    manifests.apply(make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(2))], TARGETS))
    wait_for_backends(V4.get_remote_ip(2), topology.pod, V4.get_cluster_ip(), 80)
