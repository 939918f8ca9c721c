"""The real kube-proxy on a topology's node, and a Service whose backend shows which proxy's rules are in effect."""

from . import wait_until
from .agent import DEFAULT_FLAGS
from .control_plane import ControlPlane
from .netns import Process
from .objects import make_endpoint, make_endpoint_slice, make_port, make_service
from .topology import FAMILIES, V4, V6, Topology

LIST_COMMANDS = {
    "nftables": ("nft list table ip kube-proxy", "nft list table ip6 kube-proxy"),
    "iptables": ("iptables-save", "ip6tables-save"),
}


def apply_web_service(api: ControlPlane, *indexes: int) -> None:
    api.apply(
        make_service(
            "web", [V4.get_cluster_ip(), V6.get_cluster_ip()], [make_port(80, nodePort=30080)], type="NodePort"
        ),
        *(make_endpoint_slice("web", [make_endpoint(family.get_remote_ip(i)) for i in indexes]) for family in FAMILIES),
    )


def wait_for_kube_proxy_rules(topology: Topology, mode: str, index: int) -> None:
    """Waits until the rules of `mode` contain the remote backend with `index` in both families."""
    for family, command in zip(FAMILIES, LIST_COMMANDS[mode]):
        wait_until(
            lambda: family.get_remote_ip(index) in topology.node.try_run(*command.split()).stdout, 60, interval=0.1
        )


def start_kube_proxy(topology: Topology, api: ControlPlane, mode: str, index: int) -> Process:
    proxy = topology.node.spawn("kube-proxy", f"--proxy-mode={mode}", *DEFAULT_FLAGS, *api.get_flags())
    wait_for_kube_proxy_rules(topology, mode, index)
    return proxy
