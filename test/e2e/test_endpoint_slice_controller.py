"""From Pods to packets, through the real EndpointSlice controller and deploy/rbac.yaml."""

import time

from lab.objects import make_node, make_pod, make_port, make_service
from lab.topology import V4
from lab.traffic import Load, wait_for_backends


def test_two_pods_in_two_zones(topology, api, start_agent, run_zoneproxy):
    labels = {"app": "nginx"}
    in_a, in_b = V4.get_remote_ip(1), V4.get_remote_ip(2)
    controllers = api.start_controllers("endpointslice")
    try:
        api.apply(
            make_node("worker-a", "a"),
            make_node("worker-b", "b"),
            make_pod("nginx-a", "worker-a", labels, in_a),
            make_pod("nginx-b", "worker-b", labels, in_b),
            make_service("nginx", [V4.get_cluster_ip()], [make_port(80, targetPort=8080)], selector=labels),
        )
        agent = start_agent(api)
        wait_for_backends([in_a, in_b], topology.pod, V4.get_cluster_ip(), 80, timeout=60)

        with Load(topology.pod, V4.get_cluster_ip(), 80, rate=500) as load:
            completed = run_zoneproxy(
                "shift", "start", "b", "--for", "3s", "--kubeconfig", api.write_kubeconfig("admin")
            )
            assert completed.returncode == 0, completed.stderr
            wait_for_backends([in_a], topology.pod, V4.get_cluster_ip(), 80)
            shifted = time.monotonic()
            load.wait_for_requests(500)
            wait_for_backends([in_a, in_b], topology.pod, V4.get_cluster_ip(), 80)

            api.apply(make_pod("nginx-a", "worker-a", labels, in_a, ready=False))
            wait_for_backends([in_b], topology.pod, V4.get_cluster_ip(), 80)
            api.apply(make_pod("nginx-a", "worker-a", labels, in_a))
            wait_for_backends([in_a, in_b], topology.pod, V4.get_cluster_ip(), 80)
        assert set(load.count_outcomes(shifted, shifted + 1)) == {in_a}
        assert set(load.count_outcomes()) == {in_a, in_b}
        assert "forbidden" not in agent.read_log()
        assert agent.get_metric("kubeproxy_network_programming_duration_seconds_count") > 0
    finally:
        controllers.kill()
