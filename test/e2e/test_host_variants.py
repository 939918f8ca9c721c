"""A kernel without an IPv6 feature, and directories owned by another user."""

import json
import os

from lab.agent import DEFAULT_FLAGS, PROGRAM, RELEASE_PROGRAM, Agent, get_runtime_directory, get_state_directory
from lab.kube_proxy import apply_web_service
from lab.objects import make_endpoint, make_endpoint_slice
from lab.topology import V4
from lab.traffic import wait_for_backends

PACKAGE_USER_ID = 998


def test_a_missing_ipv6_feature_does_not_stop_ipv4(topology, manifests, start_agent):
    environment = {
        "LD_PRELOAD": str(RELEASE_PROGRAM.parent / "test/unit/rejecting_kernel.so"),
        "MISSING_FEATURE": "fib",
    }
    apply_web_service(manifests, 1)
    agent = start_agent(manifests, program=RELEASE_PROGRAM, env=environment)
    assert "IPv6 Services are not served" in agent.read_log()
    apply_web_service(manifests, 2)
    wait_for_backends(V4.get_remote_ip(2), topology.outside, V4.node, 30080)
    assert agent.get_metric("zoneproxy_repairs_total") == 0

    for cluster_cidr, expected in ("10.128.0.0/9", "warning"), ("10.128.0.0/9,fd00:10::/32", "problem"):
        flags = (*manifests.get_flags(), "--cluster-cidr", cluster_cidr, "-o", "json")
        findings = json.loads(topology.node.try_run(RELEASE_PROGRAM, "check", *flags, env=environment).stdout)["checks"]
        assert [item["result"] for item in findings if item["topic"] == "kernel"] == [expected]


def test_a_container_s_root_takes_over_the_package_s_directories(topology, manifests, start_agent, run_zoneproxy):
    apply_web_service(manifests, 1)
    manifests.apply(
        make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1), "a"), make_endpoint(V4.get_remote_ip(2), "b")])
    )
    agent = start_agent(manifests)
    assert run_zoneproxy("shift", "start", "b", "--for", "1h", "--local").returncode == 0
    agent.stop()
    for directory in get_runtime_directory(topology.node), get_state_directory(topology.node):
        for path in directory, *directory.iterdir():
            os.chown(path, PACKAGE_USER_ID, PACKAGE_USER_ID)

    as_in_a_container = ("setpriv", "--bounding-set=-all,+net_admin,+chown")
    agent = Agent(
        topology.node, *as_in_a_container, PROGRAM, "run", *DEFAULT_FLAGS, *manifests.get_flags()
    ).wait_until_serving()
    wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
    assert run_zoneproxy("shift", "cancel", "b", "--local").returncode == 0
    wait_for_backends([V4.get_remote_ip(1), V4.get_remote_ip(2)], topology.pod, V4.get_cluster_ip(), 80)
    agent.stop()
