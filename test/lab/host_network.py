"""An iptables firewall, and the real CNI plugins bridge and portmap, on a topology's node."""

import json
import os
from typing import Any, Iterable

from .netns import Namespace
from .topology import FAMILIES, V4, V6, Topology

CNI_DIRECTORY = "/usr/lib/cni"
BRIDGE = "cni0"
LOCAL_POD_COUNT = 120


def run_iptables(node: Namespace, *commands: str) -> None:
    """Runs each command in both families."""
    for command in commands:
        for program in "iptables", "ip6tables":
            node.run(program, *command.split())


def drop_input(node: Namespace) -> None:
    node.run("ip6tables", "-A", "INPUT", "-p", "ipv6-icmp", "-j", "ACCEPT")
    run_iptables(
        node,
        "-A INPUT -i lo -j ACCEPT",
        "-A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT",
        "-P INPUT DROP",
    )


def add_foreign_rules(node: Namespace, rule_count: int) -> None:
    """Adds `rule_count` iptables rules in 200 unreferenced chains, which no packet traverses."""
    chains = "".join(f":c{index} -\n" for index in range(200))
    rules = "".join(f"-A c{index % 200} -s {V4.get_remote_ip(index)} -j ACCEPT\n" for index in range(rule_count))
    node.run("iptables-restore", input=f"*filter\n{chains}{rules}COMMIT\n")


def _get_environment(pod: Namespace) -> dict[str, str]:
    return {
        "PATH": os.environ["PATH"],
        "CNI_COMMAND": "ADD",
        "CNI_CONTAINERID": pod.name,
        "CNI_NETNS": f"/run/netns/{pod.name}",
        "CNI_IFNAME": "eth0",
        "CNI_PATH": CNI_DIRECTORY,
    }


def _run_plugin(topology: Topology, pod: Namespace, plugin: str, **config: Any) -> None:
    request = {"cniVersion": "1.0.0", "name": "lab", "type": plugin, **config}
    topology.node.run(f"{CNI_DIRECTORY}/{plugin}", input=json.dumps(request), env=_get_environment(pod))


def _get_ip_configs(addresses: Iterable[str]) -> list[dict[str, str]]:
    return [
        {"address": f"{address}/{family.pod_range.split('/')[1]}", "gateway": family.pod_gateway}
        for family, address in zip(FAMILIES, addresses)
    ]


def attach_pods_to_bridge(topology: Topology) -> None:
    """Replaces the routed links of `pod` and `local`."""
    topology.node.run_ip("link delete pod0", "link delete pod1")
    topology.node.set_sysctls({"bridge/bridge-nf-call-iptables": 1, "bridge/bridge-nf-call-ip6tables": 1})
    for pod, addresses in (topology.pod, (V4.pod, V6.pod)), (topology.local, (V4.get_local_ip(1), V6.get_local_ip(1))):
        ipam = {"type": "static", "addresses": _get_ip_configs(addresses)}
        _run_plugin(topology, pod, "bridge", bridge=BRIDGE, isDefaultGateway=True, hairpinMode=True, ipam=ipam)
    # Neighbour discovery answers only for assigned addresses.
    topology.local.run_ip(
        *(f"address add {V6.get_local_ip(index)}/48 dev eth0 nodad" for index in range(2, LOCAL_POD_COUNT + 1))
    )


def add_host_ports(topology: Topology, host_ports: Iterable[int], protocol: str = "tcp") -> None:
    """Maps `host_ports` to port 8080 of `pod`."""
    mappings = [{"hostPort": number, "containerPort": 8080, "protocol": protocol} for number in host_ports]
    previous_result = {"cniVersion": "1.0.0", "ips": _get_ip_configs((V4.pod, V6.pod))}
    _run_plugin(topology, topology.pod, "portmap", runtimeConfig={"portMappings": mappings}, prevResult=previous_result)
