"""An endpoint stops responding and is removed, and its address is reassigned to another Service's Pod."""

import contextlib
import select
import re
import socket

import pytest

from lab import wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service
from lab.sctp import make_sctp_init, make_sctp_init_ack
from lab.topology import V4
from lab.traffic import DROPPED, Flow, get_address_family


@contextlib.contextmanager
def drop_packets_to(topology, family, address):
    hook = "type filter hook prerouting priority raw"
    topology.remote.run_nft(f"table inet silence {{ chain c {{ {hook}; {family.table} daddr {address} drop; }}; }}")
    yield
    topology.remote.run_nft("delete table inet silence")


@pytest.mark.parametrize("change", ["replaced", "unready", "Service deleted", "replaced while stopped"])
def test_a_pending_connect_leaves_a_removed_endpoint(topology, manifests, start_agent, family, change):
    old, new = family.get_remote_ip(1), family.get_remote_ip(2)
    web = make_service("web", [family.get_cluster_ip()])
    manifests.apply(web, make_endpoint_slice("web", [make_endpoint(old)]))
    agent = start_agent(manifests)
    with (
        Flow(topology.pod, family.get_cluster_ip(), 80) as established,
        topology.pod.create_socket(get_address_family(old)) as pending,
    ):
        assert established.query_backend() == old
        with drop_packets_to(topology, family, old):
            pending.setblocking(False)
            pending.connect_ex((family.get_cluster_ip(), 80))
            entry = rf"sport={pending.getsockname()[1]} dport=80 .*\[UNREPLIED\] src={old} "
            assert re.search(entry, topology.node.run("conntrack", "-L", "-f", family.name.lower()))
            if change == "replaced while stopped":
                agent.stop()
            if change == "Service deleted":
                manifests.delete(web)
            else:
                unready = [make_endpoint(old, ready=False, serving=False)] if change == "unready" else []
                manifests.apply(make_endpoint_slice("web", [make_endpoint(new), *unready]))
            if change == "replaced while stopped":
                start_agent(manifests)
            wait_until(lambda: entry not in topology.node.run("conntrack", "-L", "-f", family.name.lower()))
        assert established.query_backend() == old
        if change != "Service deleted":
            assert select.select([], [pending], [], 10)[1]
            pending.settimeout(5)
            pending.send(b"?\n")
            assert pending.recv(100).split()[0].decode() == new


def test_a_connect_that_began_before_its_service_existed(topology, manifests, start_agent, family):
    manifests.apply(make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(1))]))
    agent = start_agent(manifests, "-v=4")
    with topology.pod.create_socket(get_address_family(family.pod)) as pending:
        pending.setblocking(False)
        pending.connect_ex((family.get_external_ip(), 80))
        assert "UNREPLIED" in topology.node.run(
            "conntrack", "-L", "-f", family.name.lower(), "-d", family.get_external_ip()
        )
        manifests.apply(make_service("web", [family.get_cluster_ip()], externalIPs=[family.get_external_ip()]))
        agent.wait_for_log(f"deleted 1 stale {family.name} TCP")
        assert select.select([], [pending], [], 10)[1] and not pending.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


@pytest.mark.parametrize("unready_first", [False, True])
def test_an_sctp_client_with_a_fixed_port_leaves_a_removed_endpoint(topology, manifests, start_agent, unready_first):
    def set_backend(index, *others):
        manifests.apply(
            make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(index)), *others], [make_port(9000, "SCTP")])
        )

    def get_next_backend():
        client.sendto(make_sctp_init(2905, 80), (V4.get_cluster_ip(), 0))
        if not select.select([server], [], [], 0.2)[0]:
            return DROPPED
        return socket.inet_ntoa(server.recv(200)[16:20])

    manifests.apply(make_service("web", [V4.get_cluster_ip()], [make_port(80, "SCTP")]))
    set_backend(1)
    agent = start_agent(manifests, "-v=4")
    agent.wait_for_log("stale IPv4 SCTP")
    raw_socket = (socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_SCTP)
    # A kernel with SCTP sockets would abort the association, which ends its conntrack entry.
    topology.remote.run_nft(
        "table ip quiet { chain c { type filter hook output priority 0; sctp chunk abort exists drop; }; }"
    )
    topology.pod.run_nft("table ip quiet { chain c { type filter hook input priority 0; meta l4proto sctp drop; }; }")
    with topology.pod.create_socket(*raw_socket) as client, topology.remote.create_socket(*raw_socket) as server:
        assert get_next_backend() == V4.get_remote_ip(1)
        with topology.remote.create_socket(*raw_socket) as responder:
            responder.bind((V4.get_remote_ip(1), 0))
            responder.sendto(make_sctp_init_ack(9000, 2905), (V4.pod, 0))
        entries = topology.node.run("conntrack", "-L", "-p", "sctp")
        assert "sport=2905" in entries and "UNREPLIED" not in entries
        if unready_first:
            set_backend(2, make_endpoint(V4.get_remote_ip(1), ready=False, serving=False))
            agent.wait_for_log("deleted 0 stale IPv4 SCTP", 2)
        set_backend(2)
        wait_until(lambda: get_next_backend() == V4.get_remote_ip(2))
