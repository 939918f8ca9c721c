"""`zoneproxy top`, /metrics/services and the conntrack metrics, with real packets. test_traffic.c covers the races."""

import json
import os
import pathlib
import pty
import select
import signal
import socket
import subprocess

from bench.established_entries import create_entries
from lab import wait_until
from lab.agent import PROGRAM, get_runtime_directory
from lab.connections import Connections
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_port, make_service
from lab.topology import NODE_NAME, V4, V6
from lab.traffic import DROPPED, Flow, Reply, fetch_url, send_request

# Each Service has one backend: its family, its zone and its port. This node is in zone a.
SERVICES = {
    "short": (V4, "b", make_port(8080)),
    "long": (V6, "b", make_port(9000)),
    "dns": (V4, "c", make_port(8080, "UDP")),
    "outside": (V6, "b", make_port(8080)),
    "near": (V4, "a", make_port(8080)),
    "zoneless": (V4, None, make_port(8080)),
}
INDEXES = {name: index for index, name in enumerate(SERVICES, 1)}
NODE_PORT = 30080
UDP_OVERHEAD = 20 + 8
KEYS = ("newConnections", "openConnections", "bytes", "crossZoneBytes")
METRICS = ("connections_total", "open_connections", "bytes_total", "cross_zone_bytes_total")
NETLINK_NETFILTER, DESTROY_GROUP_BIT = 12, 1 << 2


def get_frontend(name):
    return SERVICES[name][0].get_cluster_ip(INDEXES[name]), 80


def get_backend_address(name):
    return SERVICES[name][0].get_remote_ip(INDEXES[name])


def make_objects(name):
    _, zone, port = SERVICES[name]
    node_port = {"nodePort": NODE_PORT} if name == "outside" else {}
    ports = [make_port(80, port["protocol"], **node_port)]
    return (
        make_service(name, [get_frontend(name)[0]], ports, type="NodePort" if node_port else "ClusterIP"),
        make_endpoint_slice(name, [make_endpoint(get_backend_address(name), zone, f"node-of-{name}")], [port]),
    )


def start_byte_counters(node):
    """Counts the forwarded bytes of each backend, independently of conntrack."""
    counters = "".join(f"counter bytes_{name} {{}}\n" for name in SERVICES)
    rules = "".join(
        f"{family.table} {field} {get_backend_address(name)} counter name bytes_{name}\n"
        for name, (family, _, _) in SERVICES.items()
        for field in ("saddr", "daddr")
    )
    node.run_nft(f"table inet reference {{\n{counters}chain c {{\ntype filter hook forward priority 0\n{rules}}}\n}}")


def read_byte_counters(node):
    items = json.loads(node.run("nft", "-j", "list", "counters", "table", "inet", "reference"))["nftables"]
    return {item["counter"]["name"].removeprefix("bytes_"): item["counter"]["bytes"] for item in items[1:]}


def read_report(run_zoneproxy, *flags):
    completed = run_zoneproxy("top", "-o", "json", *flags)
    assert completed.returncode == 0, completed.stderr
    return json.loads(completed.stdout)


def get_counts(report):
    return {row["service"].removeprefix("default/"): tuple(row[key] for key in KEYS) for row in report["services"]}


def scrape_services(node):
    response = fetch_url(node, "127.0.0.1", 10249, "/metrics/services")
    assert response.status == 200
    samples = (line.rsplit(" ", 1) for line in response.text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in samples}


def transfer_bytes(sender, receiver, size):
    for _ in range(size // 10000):
        sender.sendall(bytes(10000))
        remaining = 10000
        while remaining:
            remaining -= len(receiver.recv(remaining))
    # A delayed ACK would pass between the start of the reference counters and that of the measurement.
    receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def count_destroy_subscriptions(agent):
    lines = pathlib.Path(f"/proc/{agent.process.pid}/net/netlink").read_text().splitlines()
    rows = (line.split() for line in lines[1:])
    return sum(1 for row in rows if int(row[1]) == NETLINK_NETFILTER and int(row[3], 16) & DESTROY_GROUP_BIT)


def test_every_connection_and_byte_counts_once(topology, manifests, start_agent, run_zoneproxy):
    node, pod = topology.node, topology.pod
    manifests.apply(*(item for name in SERVICES for item in make_objects(name)))
    agent = start_agent(manifests)
    # A reset ends the entry at once, so that no dump sees it.
    node.set_sysctls({"netfilter/nf_conntrack_tcp_timeout_close": 0})

    def check_counts(connection_counts):
        """`connection_counts` maps each Service to its new and its open connections."""
        byte_counts = read_byte_counters(node)
        expected = {
            name: (*counts, byte_counts[name], byte_counts[name] if SERVICES[name][1] in ("b", "c") else 0)
            for name, counts in connection_counts.items()
        }
        assert get_counts(read_report(run_zoneproxy)) == expected
        return expected

    with Connections(9000, topology.remote) as connections, Flow(pod, *get_frontend("dns"), "UDP") as dns:
        old, idle = (connections.open(pod, *get_frontend("long")) for _ in range(2))
        transfer_bytes(*old, 500000)
        start_byte_counters(node)
        scrape_services(node)
        assert get_counts(read_report(run_zoneproxy)) == {"long": (0, 2, 0, 0)}

        transfer_bytes(*reversed(old), 2000000)
        # All but the first have the tuple of the previous one, and often its conntrack ID.
        for source_port in [*[20000] * 100, *range(20001, 20101)]:
            with Flow(pod, *get_frontend("short")) as flow:
                flow.socket.bind(("", source_port))
                assert isinstance(flow.send_request(5), Reply)
        for _ in range(7):
            assert isinstance(dns.send_request(5, bytes(1000)), Reply)
        for namespace, frontend in [
            *[(topology.outside, (V6.node, NODE_PORT))] * 3,
            *[(pod, get_frontend("near"))] * 2,
            (pod, get_frontend("zoneless")),
            (pod, (V4.get_remote_ip(99), 8080)),
        ]:
            assert isinstance(send_request(namespace, *frontend, timeout=5), Reply)
        connection_counts = {
            "short": (200, 0),
            "long": (0, 2),
            "dns": (1, 1),
            "outside": (3, 0),
            "near": (2, 0),
            "zoneless": (1, 0),
        }
        counts = wait_until(lambda: check_counts(connection_counts), 30, interval=0.2)
        reply_size = len(f"{get_backend_address('dns')} 8080 {V4.pod}\n")
        assert counts["dns"][2] == 7 * (1000 + reply_size + 2 * UDP_OVERHEAD) and counts["long"][2] > 2000000

        with agent.wait_for_sync():
            manifests.apply(make_endpoint_slice("long", [], address_type="IPv6"))
        transfer_bytes(*old, 300000)
        old.client.close()
        counts = wait_until(lambda: check_counts({**connection_counts, "long": (0, 1)}), 30, interval=0.2)
        samples = scrape_services(node)
        for name, expected in [*((f"default/{name}", row) for name, row in counts.items()), ("other", (0, 0, 0, 0))]:
            actual = tuple(samples[f'zoneproxy_service_{metric}{{service_name="{name}"}}'] for metric in METRICS)
            # The counters of a new series are 0 for 2 minutes; test_traffic_meter.c checks the later values.
            assert actual == (0, expected[1], 0, 0)
        text = fetch_url(node, "127.0.0.1", 10249, "/metrics/services").text
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)

        for column, key in ("new", "newConnections"), ("bytes", "bytes"), ("cross-zone", "crossZoneBytes"):
            rows = read_report(run_zoneproxy, "--sort", column)["services"]
            values = [(row[f"{key}PerSecond"], row[key]) for row in rows]
            assert values == sorted(values, reverse=True)
        assert list(get_counts(read_report(run_zoneproxy, "--sort", "service"))) == sorted(SERVICES)
        report = read_report(run_zoneproxy, "--sort", "open", "--limit", "2")
        assert list(get_counts(report)) == ["dns", "long"] and report["serviceCount"] == len(SERVICES)
        assert report["total"]["newConnections"] == 207 and report["samplingInterval"] == 1
        assert not idle.client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def test_a_large_table_is_sampled_but_a_large_transfer_is_not(topology, manifests, start_agent, run_zoneproxy):
    node, entry_count, transfer_size = topology.node, 34000, 3000000
    manifests.apply(*make_objects("short"), *make_objects("long"))
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    node.set_sysctls({"netfilter/nf_conntrack_tcp_timeout_close": 0})
    scrape_services(node)
    wait_until(lambda: 'zoneproxy_service_open_connections{service_name="other"}' in scrape_services(node))
    create_entries(node, entry_count, get_frontend("short"), [(get_backend_address("short"), 8080)])
    metrics = agent.get_metrics()
    assert entry_count <= metrics["zoneproxy_conntrack_entries"] < entry_count + 1000
    limit = pathlib.Path("/proc/sys/net/netfilter/nf_conntrack_max").read_text()
    assert metrics["zoneproxy_conntrack_entries_limit"] == int(limit)
    wait_until(lambda: read_report(run_zoneproxy)["samplingInterval"] == 2, 30, interval=0.2)

    start_byte_counters(node)
    transfer_count = 20
    with Connections(9000, topology.remote) as connections:
        for _ in range(transfer_count):
            connection = connections.open(topology.pod, *get_frontend("long"))
            transfer_bytes(*connection, transfer_size)
            connection.client.close()

    def check_estimates():
        counts = get_counts(read_report(run_zoneproxy))
        new_count, open_count, _, _ = counts["short"]
        # The standard deviation is at most sqrt(entry_count), or 185.
        assert open_count == entry_count and abs(new_count - entry_count) < 1000
        # The first 64 KiB of each connection count twice or not at all.
        assert abs(counts.get("long", (0, 0, 0))[2] - read_byte_counters(node)["long"]) <= transfer_count << 16
        return True

    wait_until(check_estimates, 30, interval=0.2)
    assert "estimated from large transfers and 1 in 2 other" in run_zoneproxy("top").stdout

    assert scrape_services(node)["zoneproxy_traffic_event_overruns_total"] == 0
    agent.process.send_signal(signal.SIGSTOP)
    node.run("conntrack", "--flush")
    agent.process.send_signal(signal.SIGCONT)
    wait_until(lambda: scrape_services(node)["zoneproxy_traffic_event_overruns_total"] > 0)


def test_conntrack_drops_are_exported(topology, manifests, start_agent):
    """The source NAT has one port, so conntrack cannot insert the entry of a second connection."""
    agent = start_agent(manifests)
    rule = f"tcp dport 8080 snat to {V4.node}:5000"
    topology.node.run_nft(f"table ip clash {{ chain c {{ type nat hook postrouting priority 0; {rule}; }}; }}")

    def read_drop_counts():
        reasons = "drop", "insert_failed", "early_drop"
        return [agent.get_metric("zoneproxy_conntrack_drops_total", reason=reason) for reason in reasons]

    with Flow(topology.pod, V4.get_remote_ip(1), 8080) as flow:
        assert isinstance(flow.send_request(5), Reply) and read_drop_counts() == [0, 0, 0]
        assert send_request(topology.pod, V4.get_remote_ip(1), 8080, timeout=0.1) == DROPPED
    drop_count, insert_failure_count, early_drop_count = read_drop_counts()
    assert drop_count == insert_failure_count > 0 and early_drop_count == 0


def read_until(terminal, text, count):
    output = b""
    while output.count(text) < count:
        assert select.select([terminal], [], [], 20)[0], f"expected {count} times {text!r} in {output!r}"
        output += os.read(terminal, 4096)
    return output.decode()


def test_the_measurement_runs_only_on_request(topology, manifests, start_agent, run_zoneproxy):
    completed = run_zoneproxy("top")
    assert completed.returncode == 1 and "agent" in completed.stderr
    for flags, message in (("--sort", "size"), 'got "size"'), (("--limit", "-1"), "--limit"), (("-o", "xml"), "xml"):
        completed = run_zoneproxy("top", *flags)
        assert completed.returncode == 2 and message in completed.stderr

    manifests.apply(make_node(NODE_NAME, None, [V4.node]), *make_objects("short"))
    agent = start_agent(manifests, "--detect-dead-nodes=false", "--eject-endpoints=false")
    topology.node.set_sysctls({"netfilter/nf_conntrack_acct": 0, "netfilter/nf_conntrack_events": 0})
    agent.get_metrics()
    assert count_destroy_subscriptions(agent) == 0

    terminal, device = pty.openpty()
    with Flow(topology.pod, *get_frontend("short")) as flow, open(terminal, "rb"), open(device, "wb"):
        assert isinstance(flow.send_request(5), Reply)
        command = [PROGRAM, "top", "--runtime-dir", get_runtime_directory(topology.node)]
        with subprocess.Popen(command, stdout=device) as process:
            try:
                output = read_until(terminal, b"(all)", 2)
                assert count_destroy_subscriptions(agent) == 1
            finally:
                process.terminate()
        assert output.count("\033[H\033[J") == 2
        lines = run_zoneproxy("top").stdout.splitlines()
    assert lines[-2].split() == ["default/short", "0.0", "1", "0", "B", "0", "B"]
    for warning in "has no zone", "nf_conntrack_acct=1", "nf_conntrack_events=1":
        assert any(warning in line for line in lines)
    wait_until(lambda: count_destroy_subscriptions(agent) == 0, 20)
    assert not scrape_services(topology.node).keys() & {'zoneproxy_service_bytes_total{service_name="default/short"}'}
    assert count_destroy_subscriptions(agent) == 1
