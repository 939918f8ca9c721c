"""Services, zones and shifts in numbers that must not stop an agent."""

import json
import resource

from lab import wait_until
from lab.agent import RELEASE_PROGRAM
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.topology import V4
from lab.traffic import Reply, probe_backends, send_request, wait_for_backends

A, B, C = (V4.get_remote_ip(index) for index in (1, 2, 3))
WEB = make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", [make_endpoint(A)])
LARGE_IP = V4.get_cluster_ip(2)
ZONE_LIMIT = 1022


def make_large_service(external_ip_count):
    ports = [make_port(1 + index, name=f"p{index}") for index in range(100)]
    external_ips = [f"100.64.{index // 250}.{1 + index % 250}" for index in range(external_ip_count)]
    return make_service("large", [LARGE_IP], ports, externalIPs=external_ips)


def make_large_slice():
    ports = [make_port(8080, name=f"p{index}") for index in range(100)]
    return make_endpoint_slice("large", [make_endpoint(V4.get_remote_ip(1 + index)) for index in range(1000)], ports)


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


def test_an_oversized_service_is_refused_by_name_and_the_others_sync(topology, api, start_agent, run_zoneproxy):
    api.apply(*WEB, make_large_service(300), make_large_slice())
    agent = start_agent(api, program=RELEASE_PROGRAM, preexec_fn=limit_memory)
    agent.wait_for_log(r"refusing Service default/large: .* is 30250500, which exceeds .* 1000000 .* not served")
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {A}
    assert agent.get_metric("zoneproxy_refused_services") == 1
    assert json.loads(run_zoneproxy("status", "-o", "json").stdout)["refusedServices"] == ["default/large"]
    assert "default/large" in run_zoneproxy("status").stdout
    assert "exceeds the limit" in run_zoneproxy("explain", "default/large").stderr
    wait_until(lambda: "ServiceTooLarge" in api.run_kubectl("events", "--for", "service/large").stdout)

    api.apply(make_large_service(0))
    wait_until(lambda: isinstance(send_request(topology.pod, LARGE_IP, 100), Reply))
    assert agent.get_metric("zoneproxy_refused_services") == 0

    api.apply(make_large_service(300), make_endpoint_slice("web", [make_endpoint(B)]))
    agent.wait_for_log("refusing Service default/large: .* its last accepted version stays in use")
    wait_for_backends(B, topology.pod, V4.get_cluster_ip(), 80)
    assert isinstance(send_request(topology.pod, LARGE_IP, 100), Reply)
    assert "last accepted version" in run_zoneproxy("explain", f"{LARGE_IP}:100").stdout


def test_render_names_an_oversized_service(manifests, run_zoneproxy):
    manifests.apply(*WEB, make_large_service(300), make_large_slice())
    result = run_zoneproxy("render", "-f", manifests.directory)
    assert result.returncode == 1 and "default/large is not served" in result.stderr and "default/web" in result.stdout


def test_zones_beyond_the_limit_are_reported_shifted_and_freed(topology, manifests, start_agent):
    def list_zone_counters():
        listing = topology.node.run("nft", "list", "counters", "table", "ip", "zoneproxy")
        return {line.split()[1] for line in listing.splitlines() if "counter zone/" in line}

    filler = make_endpoint_slice(
        "filler", [make_endpoint(V4.get_remote_ip(10 + index), f"z{index}") for index in range(ZONE_LIMIT)]
    )
    manifests.apply(make_service("filler", [LARGE_IP]), filler)
    agent = start_agent(manifests)
    assert "more zones" not in agent.read_log()
    manifests.apply(WEB[0], make_endpoint_slice("web", [make_endpoint(A, "a"), make_endpoint(B, "b")]))
    agent.wait_for_log(f"more zones than the limit of {ZONE_LIMIT}")
    manifests.apply(make_shift(zone="b"))
    wait_for_backends(A, topology.pod, V4.get_cluster_ip(), 80)
    assert len(list_zone_counters()) == ZONE_LIMIT

    for change in lambda: manifests.delete(filler), lambda: manifests.delete(make_shift()):
        with agent.wait_for_sync():
            change()
    assert list_zone_counters() == set()
    manifests.apply(make_endpoint_slice("web", [make_endpoint(A, "a"), make_endpoint(C, "c")]))
    wait_for_backends([A, C], topology.pod, V4.get_cluster_ip(), 80)
    assert list_zone_counters() == {"zone/a", "zone/c"}
    assert agent.get_metric("zoneproxy_repairs_total") == 0


def test_many_node_shifts_each_exclude_their_node(topology, manifests, start_agent):
    endpoints = [make_endpoint(V4.get_remote_ip(1 + index), "a", f"n{index}") for index in range(502)]
    manifests.apply(WEB[0], make_endpoint_slice("web", endpoints))
    shifts = [make_shift(f"s{index}", nodes=[f"n{index}"], minRemainingPercent=0) for index in range(2, 502)]
    manifests.write_list("shifts.json", shifts)
    start_agent(manifests)
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {A, B}
    manifests.write_list("shifts.json", shifts[1:])
    wait_for_backends([A, B, C], topology.pod, V4.get_cluster_ip(), 80)
