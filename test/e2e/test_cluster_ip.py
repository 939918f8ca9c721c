"""ClusterIP Services, with real packets."""

import collections
import socket
import struct

import pytest

from lab import wait_until
from lab.control_plane import ApiError
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_port, make_service, make_service_cidr
from lab.sctp import make_sctp_init
from lab.topology import NODE_NAME, SERVICE_CIDRS, V4, V6
from lab.traffic import (
    DROPPED,
    REFUSED,
    Flow,
    get_address_family,
    probe_backends,
    sample_connections,
    send_request,
    start_backend,
    wait_for_backends,
)

DRAINING = dict(ready=False, serving=True, terminating=True)


def test_both_families_and_protocols_from_pod_and_host(topology, source, start_agent):
    source.apply(
        make_service(
            "web", [V4.get_cluster_ip(), V6.get_cluster_ip()], [make_port(80, "TCP", "t"), make_port(80, "UDP", "u")]
        )
    )
    for family in V4, V6:
        source.apply(
            make_endpoint_slice(
                "web",
                [make_endpoint(family.get_remote_ip(1), "b"), make_endpoint(family.get_local_ip(1), "a", NODE_NAME)],
                [make_port(8080, "TCP", "t"), make_port(8081, "UDP", "u")],
            )
        )
    start_agent(source)
    for family in V4, V6:
        for client in topology.pod, topology.node:
            for protocol, number in ("TCP", 8080), ("UDP", 8081):
                replies = sample_connections(client, family.get_cluster_ip(), 80, protocol)
                assert {reply[:2] for reply in replies} == {
                    (family.get_remote_ip(1), number),
                    (family.get_local_ip(1), number),
                }


def test_sctp(topology, manifests, start_agent, family):
    """Raw INIT packets, because not every kernel that tracks SCTP has sockets for it."""
    backends = [family.get_remote_ip(1), family.get_remote_ip(2)]
    manifests.apply(
        make_service("web", [family.get_cluster_ip()], [make_port(80, "SCTP")]),
        make_endpoint_slice("web", [make_endpoint(address) for address in backends], [make_port(9000, "SCTP")]),
    )
    start_agent(manifests)
    raw = (get_address_family(family.pod), socket.SOCK_RAW, socket.IPPROTO_SCTP)
    for client in topology.pod, topology.node:
        for backend in backends:
            with client.create_socket(*raw) as sender, topology.remote.create_socket(*raw) as receiver:
                receiver.bind((backend, 0))
                receiver.settimeout(2)
                for source_port in range(20000, 20040):
                    sender.sendto(make_sctp_init(source_port, 80), (family.get_cluster_ip(), 0))
                packet = receiver.recv(200)[-32:]
                assert packet[2:4] == struct.pack("!H", 9000)


def test_distribution_is_even_over_uneven_zones(topology, manifests, start_agent):
    zones = ["a", "b", "b", "c", "c", "c", "c", None]
    manifests.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(i + 1), zone) for i, zone in enumerate(zones)]),
    )
    start_agent(manifests)
    counts = collections.Counter(
        reply.backend for reply in sample_connections(topology.pod, V4.get_cluster_ip(), 80, count=4000)
    )
    # Each count has a mean of 500 and a standard deviation of 21.
    assert len(counts) == 8 and all(385 < count < 615 for count in counts.values()), counts


def test_endpoint_conditions_select_the_backends(topology, source, start_agent, family):
    one, two, three = (family.get_remote_ip(i) for i in (1, 2, 3))
    source.apply(make_service("web", [family.get_cluster_ip()]))
    start_agent(source)
    for endpoints, expected in (
        ([make_endpoint(one), make_endpoint(two, ready=False), make_endpoint(three, **DRAINING)], [one]),
        ([make_endpoint(two, ready=False), make_endpoint(three, **DRAINING)], [three]),
        (
            [
                make_endpoint(one, ready=True, serving=False, terminating=True),
                make_endpoint(three, **DRAINING),
            ],
            [one],
        ),
        ([make_endpoint(two, ready=False, terminating=True)], [two]),
        (
            [
                make_endpoint(one, ready=False),
                make_endpoint(two, ready=False, serving=False, terminating=True),
            ],
            REFUSED,
        ),
    ):
        source.apply(make_endpoint_slice("web", endpoints))
        wait_for_backends(expected, topology.pod, family.get_cluster_ip(), 80)


def test_slices_merge_by_port_name_and_protocol(topology, source, start_agent):
    one, two, three, four = (V4.get_remote_ip(i) for i in (1, 2, 3, 4))
    first_address_only = {**make_endpoint(one), "addresses": [one, V4.get_remote_ip(9)]}
    source.apply(
        make_endpoint_slice(
            "web", [first_address_only, make_endpoint(two, **DRAINING)], [make_port(8080, name="web")], "-1"
        ),
        make_endpoint_slice("web", [make_endpoint(two)], [make_port(8080, name="web")], "-2"),
        make_endpoint_slice("web", [make_endpoint(three)], [make_port(8081, name="web")], "-3"),
        make_endpoint_slice(
            "web", [make_endpoint(four)], [make_port(8080, "UDP", "web"), make_port(8080, name="other")], "-4"
        ),
        make_endpoint_slice("web", [make_endpoint(four)], [{"name": "web"}], "-5"),
        make_endpoint_slice("web", [make_endpoint("web.example")], [make_port(8080, name="web")], address_type="FQDN"),
    )
    start_agent(source)
    source.apply(make_service("web", [V4.get_cluster_ip()], [make_port(80, name="web", targetPort=1)]))
    wait_for_backends([one, two, three], topology.pod, V4.get_cluster_ip(), 80)
    assert {reply[:2] for reply in sample_connections(topology.pod, V4.get_cluster_ip(), 80, count=90)} == {
        (one, 8080),
        (two, 8080),
        (three, 8081),
    }


def test_objects_of_other_proxies_are_ignored(topology, source, start_agent):
    web, web_slice = (
        make_service("web", [V4.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))]),
    )
    headless = make_service("headless", [V4.get_cluster_ip(2)], externalIPs=[V4.get_external_ip()])
    headless["spec"].update(clusterIP="None", clusterIPs=["None"])
    source.apply(web, web_slice, headless)
    start_agent(source)
    wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
    assert V4.get_external_ip() not in topology.node.list_ruleset()
    web_slice["metadata"]["labels"]["service.kubernetes.io/headless"] = ""
    source.apply(web_slice)
    wait_for_backends(REFUSED, topology.pod, V4.get_cluster_ip(), 80)
    web["metadata"]["labels"] = {"service.kubernetes.io/service-proxy-name": ""}
    source.apply(web)
    wait_until(lambda: V4.get_cluster_ip() not in topology.node.list_ruleset())


def test_non_canonical_addresses_and_maximum_length_names(topology, manifests, start_agent):
    name, namespace, port_name = "n" * 63, "s" * 63, "p" * 63
    manifests.apply(
        make_service(
            name,
            ["010.096.001.010"],
            [make_port(65535, name=port_name)],
            {"namespace": namespace},
            externalIPs=["::ffff:100.64.0.1", "not-an-address", "0.0.0.0"],
        ),
        make_endpoint_slice(
            name,
            [make_endpoint("10.192.0.010"), make_endpoint("::ffff:10.192.0.10")],
            [make_port(8080, name=port_name)],
            namespace=namespace,
        ),
    )
    start_agent(manifests)
    wait_for_backends("10.192.0.10", topology.pod, "10.96.1.10", 65535)
    wait_for_backends("10.192.0.10", topology.outside, "100.64.0.1", 65535)
    listing = topology.node.list_ruleset()
    assert f'comment "{namespace}/{name}"' in listing and listing.count(": 10.192.0.10 . 8080") == 2
    topology.outside.run_nft(listing)


def test_a_service_without_endpoints_refuses_only_new_connections(topology, manifests, start_agent, family):
    ports = [make_port(80, "TCP", "t"), make_port(80, "UDP", "u")]
    web = make_service("web", [family.get_cluster_ip()], ports)
    web_slice = make_endpoint_slice(
        "web", [make_endpoint(family.get_remote_ip(1))], [make_port(8080, "TCP", "t"), make_port(8080, "UDP", "u")]
    )
    manifests.apply(web, web_slice)
    start_agent(manifests)
    with Flow(topology.pod, family.get_cluster_ip(), 80) as flow:
        assert flow.query_backend() == family.get_remote_ip(1)
        manifests.delete(web_slice)
        for client in topology.pod, topology.node:
            for protocol in "TCP", "UDP":
                wait_for_backends(REFUSED, client, family.get_cluster_ip(), 80, protocol)
        assert flow.query_backend() == family.get_remote_ip(1)
        manifests.delete(web)
        wait_until(lambda: family.get_cluster_ip() not in topology.node.list_ruleset())
        assert flow.query_backend() == family.get_remote_ip(1)


def test_other_ports_are_refused_and_unused_addresses_dropped(topology, manifests, start_agent, family):
    manifests.apply(
        make_service("web", [family.get_cluster_ip()], [make_port(8080)], externalIPs=[family.get_remote_ip(7)]),
        make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1))]),
    )
    start_agent(manifests)
    # The remote namespace answers any packet that leaves the node untranslated.
    topology.remote.run_ip(*(f"route add local {cidr} dev lo" for cidr in SERVICE_CIDRS.split(",")))
    wait_for_backends(family.get_cluster_ip(2), topology.pod, family.get_cluster_ip(2), 8080)
    manifests.apply(make_service_cidr("ranges", *SERVICE_CIDRS.split(",")))
    for client in topology.pod, topology.node:
        wait_for_backends(DROPPED, client, family.get_cluster_ip(2), 8080)
        wait_for_backends(REFUSED, client, family.get_cluster_ip(), 8081)
        wait_for_backends(REFUSED, client, family.get_cluster_ip(), 8080, "UDP")
        wait_for_backends(family.get_remote_ip(7), client, family.get_remote_ip(7), 8081)


def test_an_address_that_another_proxy_translates_is_not_dropped(topology, manifests, start_agent):
    manifests.apply(make_service_cidr("ranges", "10.96.0.0/12"))
    topology.node.run_nft(
        f"""table ip other {{ chain in {{ type nat hook prerouting priority dstnat;
        ip daddr {V4.get_cluster_ip()} tcp dport 80 dnat to {V4.get_remote_ip(5)}:8080; }}; }}"""
    )
    start_agent(manifests)
    wait_for_backends(V4.get_remote_ip(5), topology.pod, V4.get_cluster_ip(), 80)


def test_only_clients_that_are_not_pods_are_masqueraded(topology, manifests, start_agent, family):
    manifests.apply(
        make_service("web", [family.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1))]),
    )

    def get_source_addresses():
        return [send_request(client, family.get_cluster_ip(), 80).client for client in (topology.pod, topology.outside)]

    for flags, options, expected in (
        ([], {}, [family.pod, family.node]),
        ([], {"cluster_cidr": False}, [family.pod, family.outside]),
        (["--masquerade-all"], {}, [family.node, family.node]),
    ):
        agent = start_agent(manifests, *flags, **options)
        assert get_source_addresses() == expected
        agent.stop()


@pytest.mark.parametrize("node", [NODE_NAME, None])
def test_hairpin(topology, manifests, start_agent, family, node):
    start_backend(topology.pod, 8080)
    manifests.apply(
        make_service("web", [family.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(family.pod, node=node)]),
    )
    start_agent(manifests)
    assert send_request(topology.pod, family.get_cluster_ip(), 80) == (family.pod, 8080, family.pod_gateway)
    assert send_request(topology.local, family.get_cluster_ip(), 80, source=family.get_local_ip(1)) == (
        family.pod,
        8080,
        family.get_local_ip(1),
    )


def test_hairpin_when_no_node_has_the_agent_s_name(topology, source, start_agent, family):
    start_backend(topology.pod, 8080)
    source.apply(
        make_service("web", [family.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(family.pod, node=NODE_NAME)]),
    )
    start_agent(source, "--hostname-override=mistyped")
    assert send_request(topology.pod, family.get_cluster_ip(), 80) == (family.pod, 8080, family.pod_gateway)
    assert send_request(
        topology.local, family.get_cluster_ip(), 80, source=family.get_local_ip(1)
    ).client == family.get_local_ip(1)
    source.apply(make_node("mistyped"))
    wait_until(lambda: family.pod not in topology.node.run("nft", "list", "set", family.table, "zoneproxy", "hairpins"))


def test_a_backend_on_the_host(topology, manifests, start_agent, family):
    start_backend(topology.node, 8080)
    manifests.apply(
        make_service("web", [family.get_cluster_ip()]),
        make_endpoint_slice("web", [make_endpoint(family.node, node=NODE_NAME)]),
    )
    start_agent(manifests)
    for client in topology.pod, topology.node, topology.outside:
        assert probe_backends(client, family.get_cluster_ip(), 80) == {family.node}


def test_a_cluster_ip_is_reassigned_to_another_service(topology, source, start_agent):
    old = make_service("old", [V4.get_cluster_ip()])
    source.apply(
        old,
        make_endpoint_slice("old", [make_endpoint(V4.get_remote_ip(1))]),
        make_endpoint_slice("new", [make_endpoint(V4.get_remote_ip(2))]),
    )
    start_agent(source)
    wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
    source.delete(old)

    def try_create_service():
        try:
            source.apply(make_service("new", [V4.get_cluster_ip()]))
        except ApiError as error:  # the API server releases the ClusterIP asynchronously
            raise AssertionError(error)
        return True

    wait_until(try_create_service)
    wait_for_backends(V4.get_remote_ip(2), topology.pod, V4.get_cluster_ip(), 80)
    assert "default/old" not in topology.node.list_ruleset()


def test_tcp_and_udp_on_one_port_have_their_own_backends(topology, manifests, start_agent, family):
    manifests.apply(
        make_service("dns", [family.get_cluster_ip()], [make_port(53, "TCP", "t"), make_port(53, "UDP", "u")]),
        make_endpoint_slice("dns", [make_endpoint(family.get_remote_ip(1))], [make_port(8080, "TCP", "t")], "-t"),
        make_endpoint_slice("dns", [make_endpoint(family.get_remote_ip(2))], [make_port(8081, "UDP", "u")], "-u"),
    )
    start_agent(manifests)
    wait_for_backends(family.get_remote_ip(2), topology.pod, family.get_cluster_ip(), 53, "UDP")
    manifests.apply(make_service("dns", [family.get_cluster_ip()], [make_port(53, "TCP", "t")]))
    wait_for_backends(REFUSED, topology.pod, family.get_cluster_ip(), 53, "UDP")
    wait_for_backends(family.get_remote_ip(1), topology.pod, family.get_cluster_ip(), 53)


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
def test_only_the_first_packet_of_a_connection_traverses_our_rules(topology, manifests, start_agent, family, protocol):
    manifests.apply(
        make_service("web", [family.get_cluster_ip()], [make_port(80, protocol)], sessionAffinity="ClientIP"),
        make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1), "a")], [make_port(8080, protocol)]),
    )
    start_agent(manifests)
    topology.node.run_nft(
        """table inet watch {
        chain in { type filter hook prerouting priority raw;
            th dport 80 meta nftrace set 1; th sport 8080 meta nftrace set 1; };
        chain out { type filter hook output priority raw;
            th dport 80 meta nftrace set 1; udp dport 7 meta nftrace set 1 drop; }; }"""
    )
    monitor = topology.node.spawn("stdbuf", "-oL", "nft", "monitor", "trace")
    marker = "udp dport 7 meta nftrace set 1 drop"

    def read_new_trace():
        """Returns the trace since the previous call. A traced marker packet delimits it."""
        marker_count = monitor.read_output().count(marker)
        send_request(topology.node, family.loopback, 7, "UDP")
        wait_until(lambda: monitor.read_output().count(marker) > marker_count)
        return monitor.read_output().split(marker)[-2]

    def is_monitor_subscribed():
        send_request(topology.pod, family.get_cluster_ip(), 80, protocol)
        return " zoneproxy " in monitor.read_output()

    wait_until(is_monitor_subscribed)
    read_new_trace()
    for client in topology.pod, topology.node, topology.outside:
        with Flow(client, family.get_cluster_ip(), 80, protocol) as flow:
            assert flow.query_backend() == family.get_remote_ip(1)
            assert " zoneproxy " in read_new_trace()
            for _ in range(10):
                assert flow.query_backend() == family.get_remote_ip(1)
            trace = read_new_trace()
            assert trace.count("nftrace set 1") >= 20
            assert " zoneproxy " not in trace
