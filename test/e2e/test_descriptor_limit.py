"""The agent without free file descriptors."""

import contextlib
import itertools
import os
import pathlib
import resource
import time

import pytest

from lab import WAIT_TIMEOUT, wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service
from lab.topology import V4
from lab.traffic import fetch_url, wait_for_backends

HEALTH_CHECK_PORT = 31000
WEB = make_service(
    "web",
    [V4.get_cluster_ip()],
    [make_port(80, nodePort=30080)],
    type="LoadBalancer",
    externalTrafficPolicy="Local",
    healthCheckNodePort=HEALTH_CHECK_PORT,
)


def make_slice(index):
    return make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(index))])


def list_idle_descriptors(pid):
    """None unless the process slept throughout, so that no briefly open file is among them."""
    directory = pathlib.Path(f"/proc/{pid}")
    before = (directory / "schedstat").read_text()
    status = (directory / "status").read_text()
    is_sleeping = "State:\tS" in status and "Threads:\t1\n" in status  # a conntrack dump runs in a second thread
    descriptors = {int(name) for name in os.listdir(directory / "fd")}
    return descriptors if is_sleeping and (directory / "schedstat").read_text() == before else None


@contextlib.contextmanager
def limit_descriptors(agent, free_count):
    pid = agent.process.pid
    used = wait_until(lambda: list_idle_descriptors(pid))
    unused = (fd for fd in itertools.count() if fd not in used)
    previous = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (next(itertools.islice(unused, free_count, None)), previous[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, previous)


def measure_cpu_share(agent):
    def get_cpu_seconds():
        return int(pathlib.Path(f"/proc/{agent.process.pid}/schedstat").read_text().split()[0]) / 1e9

    before, window_seconds = get_cpu_seconds(), 0.5
    time.sleep(window_seconds)
    return (get_cpu_seconds() - before) / window_seconds


@pytest.mark.parametrize("free_count", [0, 1, 2])
def test_a_client_waits_until_a_descriptor_is_free(topology, manifests, start_agent, free_count):
    """The HTTP server takes two descriptors at its first connection, and one for the client."""
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    with topology.node.create_socket() as client:
        with limit_descriptors(agent, free_count):
            client.connect(("127.0.0.1", 10256))
            client.sendall(b"GET /livez HTTP/1.0\r\n\r\n")
            agent.wait_for_log("cannot accept HTTP connections: Too many open files")
            assert measure_cpu_share(agent) < 0.1
        client.settimeout(WAIT_TIMEOUT)
        assert b" 200 " in client.recv(4096)
    assert agent.read_log().count("cannot accept") == 1


def test_idle_clients_are_closed_to_free_descriptors(topology, manifests, start_agent):
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    with limit_descriptors(agent, 6), contextlib.ExitStack() as clients:
        for _ in range(20):
            clients.enter_context(topology.node.create_socket()).connect(("127.0.0.1", 10256))
        # The timeout is below the 30 s after which the agent closes idle connections anyway.
        assert fetch_url(topology.node, "127.0.0.1", 10256, "/livez", WAIT_TIMEOUT).status == 200


def test_a_manifest_change_is_not_lost(topology, manifests, start_agent):
    manifests.apply(WEB, make_slice(1))
    agent = start_agent(manifests, "--detect-dead-nodes=false")
    with limit_descriptors(agent, 0):
        manifests.apply(make_slice(2))
        agent.wait_for_log("web-ipv4.json: Too many open files")
    wait_for_backends(V4.get_remote_ip(2), topology.pod, V4.get_cluster_ip(), 80)


def test_watches_and_health_check_ports_keep_working(topology, api, start_agent):
    api.apply(WEB, make_slice(1))
    agent = start_agent(api)
    wait_until(lambda: fetch_url(topology.outside, V4.node, HEALTH_CHECK_PORT, "/").status == 503)
    listener = topology.node.run("ss", "-Hlten", f"sport = {HEALTH_CHECK_PORT}")
    with limit_descriptors(agent, 0):
        api.apply(make_service("other", [V4.get_cluster_ip(2)]), make_slice(2))
        wait_for_backends(V4.get_remote_ip(2), topology.pod, V4.get_cluster_ip(), 80)
        assert topology.node.run("ss", "-Hlten", f"sport = {HEALTH_CHECK_PORT}") == listener
