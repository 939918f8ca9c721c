"""The HTTP ports."""

import json
import signal
import subprocess

from lab import WAIT_TIMEOUT, wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_node, make_port, make_service, make_shift
from lab.topology import NODE_NAME, V4, V6
from lab.traffic import fetch_url, probe_backends, sample_connections, start_backend

CHECK_PORT = 30085  # the API server picks no port this low by itself


def get_health_status(topology, path, address=V4.node):
    return fetch_url(topology.outside, address, 10256, path).status


def make_local_service(*addresses):
    return make_service(
        "web",
        addresses,
        [make_port(80, name="a", nodePort=30080), make_port(81, name="b")],
        type="LoadBalancer",
        externalTrafficPolicy="Local",
        healthCheckNodePort=CHECK_PORT,
    )


def make_web_slice(*endpoints):
    return make_endpoint_slice("web", endpoints, [make_port(8080, name="a"), make_port(8081, name="b")])


def query_health_check(topology, address=V4.node):
    response = fetch_url(topology.outside, address, CHECK_PORT, "/any/path")
    return response.status, response.headers.get("X-Load-Balancing-Endpoint-Weight")


def test_healthz_and_livez(topology, api, start_agent, own_node):
    api.delete(own_node)
    api.api_server.send_signal(signal.SIGSTOP)
    try:
        agent = start_agent(api, wait=False)
        wait_until(lambda: get_health_status(topology, "/livez") == 200)
    finally:
        api.api_server.send_signal(signal.SIGCONT)
    agent.wait_until_serving()
    assert get_health_status(topology, "/healthz") == 503
    api.apply({**own_node, "spec": {"unschedulable": True}})
    wait_until(lambda: get_health_status(topology, "/healthz", V6.node) == 200)

    response = fetch_url(topology.node, "127.0.0.1", 10256, "/healthz")
    body = json.loads(response.text)
    assert (response.headers["Content-Type"], response.headers["X-Content-Type-Options"]) == (
        "application/json",
        "nosniff",
    )
    assert body["healthy"] and body["nodeEligible"] and body["lastUpdated"] == body["currentTime"]
    assert body["status"]["IPv4"]["healthy"] and body["status"]["IPv6"]["lastUpdated"]
    assert "nodeEligible" not in fetch_url(topology.node, "127.0.0.1", 10256, "/livez").text

    api.apply({**own_node, "spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}})
    wait_until(lambda: get_health_status(topology, "/healthz") == 503)
    assert (get_health_status(topology, "/livez"), get_health_status(topology, "/metrics")) == (200, 404)
    assert agent.get_metric("kubeproxy_proxy_healthz_total", code="503") >= 2


def test_livez_fails_while_the_kernel_refuses_changes(topology, manifests, start_agent):
    manifests.apply(
        make_local_service(V4.get_cluster_ip()), make_web_slice(make_endpoint(V4.get_local_ip(1), node=NODE_NAME))
    )
    agent = start_agent(manifests, "--iptables-sync-period=300ms")
    # A table that another process owns cannot be changed or replaced.
    with topology.node.enter():
        owner = subprocess.Popen(["nft", "-i"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    owner.stdin.write(b"delete table ip zoneproxy; add table ip zoneproxy { flags owner; }\n")
    owner.stdin.flush()
    wait_until(lambda: "owner" in topology.node.list_ruleset())
    manifests.apply(make_web_slice(make_endpoint(V4.get_local_ip(2), node=NODE_NAME)))
    wait_until(
        lambda: (
            get_health_status(topology, "/livez")
            == get_health_status(topology, "/healthz")
            == query_health_check(topology)[0]
            == 503
        )
    )
    assert agent.get_metric("kubeproxy_sync_proxy_rules_nftables_sync_failures_total") > 0
    owner.communicate()
    wait_until(lambda: get_health_status(topology, "/livez") == 200)
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_local_ip(2)}


def test_a_draining_node_fails_its_check_but_still_serves(topology, source, start_agent):
    source.apply(
        make_local_service(V4.get_cluster_ip()),
        make_web_slice(
            make_endpoint(V4.get_remote_ip(1)), *(make_endpoint(V4.get_local_ip(i), node=NODE_NAME) for i in (1, 2))
        ),
    )
    start_agent(source)
    wait_until(lambda: query_health_check(topology) == (200, "2"))
    assert json.loads(fetch_url(topology.outside, V4.node, CHECK_PORT, "/").text) == {
        "service": {"namespace": "default", "name": "web"},
        "localEndpoints": 2,
        "serviceProxyHealthy": True,
    }
    assert query_health_check(topology, V4.node_secondary)[0] == query_health_check(topology, V6.node)[0] == 0
    source.apply(
        make_web_slice(
            make_endpoint(V4.get_remote_ip(1)),
            make_endpoint(V4.get_local_ip(1), node=NODE_NAME, ready=False, terminating=True),
        )
    )
    wait_until(lambda: query_health_check(topology) == (503, "0"))
    assert probe_backends(topology.outside, V4.node, 30080) == {V4.get_local_ip(1)}
    source.delete(make_local_service(V4.get_cluster_ip()))
    wait_until(lambda: query_health_check(topology)[0] == 0)


def test_each_family_reports_its_own_count_and_a_failed_bind_is_retried(topology, manifests, start_agent):
    port_holder = start_backend(topology.node, CHECK_PORT)
    manifests.apply(
        make_local_service(V4.get_cluster_ip(), V6.get_cluster_ip()),
        make_web_slice(make_endpoint(V6.get_local_ip(1), node=NODE_NAME)),
    )
    agent = start_agent(manifests, "--nodeport-addresses=0.0.0.0/0,::/0")
    agent.wait_for_log("the health check of Service default/web: cannot listen")
    port_holder.kill()
    wait_until(
        lambda: (
            (query_health_check(topology, V4.node_secondary), query_health_check(topology, V6.node))
            == ((503, "0"), (200, "1"))
        )
    )


def test_in_iptables_mode_a_health_check_answers_in_both_families(topology, manifests, start_agent):
    manifests.apply(
        make_local_service(V4.get_cluster_ip()), make_web_slice(make_endpoint(V4.get_local_ip(1), node=NODE_NAME))
    )
    start_agent(manifests, "--proxy-mode=iptables")
    wait_until(lambda: query_health_check(topology, V4.node) == query_health_check(topology, V6.node) == (200, "1"))
    manifests.delete(make_local_service(V4.get_cluster_ip()))
    wait_until(lambda: query_health_check(topology, V4.node)[0] == query_health_check(topology, V6.node)[0] == 0)


def test_health_checks_fail_for_a_shift_only_while_other_nodes_can_serve(topology, source, start_agent):
    local_endpoint = make_endpoint(V4.get_local_ip(1), "a", NODE_NAME)
    source.apply(make_local_service(V4.get_cluster_ip()), make_web_slice(local_endpoint), make_shift(zone="a"))
    start_agent(source)
    wait_until(lambda: query_health_check(topology) == (200, "1"))
    assert get_health_status(topology, "/healthz") == 200
    source.apply(
        make_node("node-b", "b"), make_web_slice(local_endpoint, make_endpoint(V4.get_remote_ip(1), "b", "node-b"))
    )
    wait_until(
        lambda: (
            (
                query_health_check(topology)[0],
                get_health_status(topology, "/healthz"),
                get_health_status(topology, "/livez"),
            )
            == (503, 503, 200)
        )
    )
    assert probe_backends(topology.outside, V4.node, 30080) == {V4.get_local_ip(1)}

    source.delete(make_shift())
    source.apply(make_web_slice(local_endpoint))
    wait_until(lambda: (query_health_check(topology)[0], get_health_status(topology, "/healthz")) == (200, 200))
    source.apply(make_shift(nodes=[NODE_NAME]))
    wait_until(lambda: (query_health_check(topology)[0], get_health_status(topology, "/healthz")) == (200, 503))
    source.delete(make_node("node-b"))
    source.apply(make_shift(zone="a"))
    wait_until(lambda: get_health_status(topology, "/healthz") == 200)


def test_metrics(topology, api, start_agent):
    escaped_zone = 'b"\\\n'
    api.apply(
        make_service("web", [V4.get_cluster_ip()]),
        make_service("own", [V4.get_cluster_ip(2)], internalTrafficPolicy="Local"),
        make_endpoint_slice(
            "web",
            [
                make_endpoint(V4.get_remote_ip(1), "a"),
                make_endpoint(V4.get_remote_ip(2), escaped_zone),
                make_endpoint(V4.get_remote_ip(3), "c"),
            ],
        ),
        make_endpoint_slice("own", [make_endpoint(V4.get_remote_ip(1))]),
        make_shift(zone="c"),
    )
    agent = start_agent(api)
    in_a = sum(
        reply.backend == V4.get_remote_ip(1)
        for reply in sample_connections(topology.pod, V4.get_cluster_ip(), 80, count=50)
    )
    assert [agent.get_metric("zoneproxy_connections_total", zone=zone) for zone in ("a", "c")] == [in_a, 0]
    assert agent.get_metric("zoneproxy_connections_total") == 50
    assert agent.get_metric("zoneproxy_endpoints_left_out") == agent.get_metric("zoneproxy_shifts_in_force") == 1
    assert agent.get_metric("kubeproxy_sync_proxy_rules_no_local_endpoints_total", traffic_policy="internal") == 1

    def fetch_text(path):
        response = fetch_url(topology.node, "127.0.0.1", 10249, path)
        assert response.status == 200
        return response.text

    for path in "/metrics", "/metrics/slis":
        topology.node.run("promtool", "check", "metrics", input=fetch_text(path))
    assert (fetch_text("/proxyMode"), fetch_text("/healthz")) == ("nftables", "ok")
    assert json.loads(fetch_text("/configz"))["kubeproxy.config.k8s.io"]["hostnameOverride"] == NODE_NAME
    assert fetch_url(topology.outside, V4.node, 10249, "/metrics").status == 0


def test_every_kube_proxy_metric_is_exported_with_its_labels_and_buckets(topology, api, start_agent):
    def list_series():
        text = fetch_url(topology.node, "127.0.0.1", 10249, "/metrics").text
        return {line.rsplit(" ", 1)[0] for line in text.splitlines() if line.startswith("kubeproxy_")}

    api.apply(
        make_service("web", [V4.get_cluster_ip()], [make_port(53, "UDP")]),
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))]),
    )
    agent = start_agent(api)
    agent_series = list_series()
    agent.stop()
    topology.node.spawn(
        "kube-proxy",
        "--proxy-mode=nftables",
        "--conntrack-max-per-core=0",
        "--hostname-override",
        NODE_NAME,
        *api.get_flags(),
    )
    wait_until(lambda: any("duration" in name for name in list_series()), 30)
    assert list_series() - agent_series == set()


def get_accept_queue_length(namespace, listening_port):
    sockets = namespace.run("ss", "-Hltn", f"sport = {listening_port}").splitlines()
    return sum(int(line.split()[1]) for line in sockets)


def test_slow_and_idle_clients_starve_no_port(topology, manifests, start_agent):
    manifests.apply(
        make_local_service(V4.get_cluster_ip()), make_web_slice(make_endpoint(V4.get_local_ip(1), node=NODE_NAME))
    )
    start_agent(manifests)
    wait_until(lambda: query_health_check(topology)[0] == 200)
    connections = []
    for number, address, namespace in (
        (10256, V4.node, topology.outside),
        (CHECK_PORT, V4.node, topology.outside),
        (10249, "127.0.0.1", topology.node),
    ):
        for index in range(300):
            connections.append(namespace.create_socket())
            connections[-1].connect((address, number))
            if index % 2:
                connections[-1].send(b"GET /healthz HTTP/1.1\r\nHost")
        wait_until(lambda: get_accept_queue_length(topology.node, number) == 0)
        # The timeout is below the 30 s after which the agent closes idle connections anyway.
        assert fetch_url(namespace, address, number, "/healthz", WAIT_TIMEOUT).status == 200
    assert get_health_status(topology, "/livez") == 200
    for connection in connections:
        connection.close()


def test_a_healthz_port_in_use_is_fatal_or_retried(topology, manifests, start_agent, run_zoneproxy):
    port_holder = start_backend(topology.node, 10256)
    completed = run_zoneproxy("run", "--conntrack-max-per-core=0", *manifests.get_flags(), "--bind-address-hard-fail")
    assert (
        completed.returncode == 1
        and "cannot listen on [::]:10256" in completed.stderr
        and not topology.node.list_ruleset()
    )
    start_agent(manifests)
    port_holder.kill()
    wait_until(lambda: get_health_status(topology, "/livez") == 200)
