"""Each request takes the route to the API server that kubectl's takes."""

import os

import pytest

from lab.agent import PROGRAM
from lab.control_plane import ADDRESS
from lab.relay import Relay

HOST = "kubernetes.default.test"
IPV6_ADDRESS = "fd00:443::1"


@pytest.fixture
def get_routes(api, tmp_path):
    """Returns the targets that zoneproxy and kubectl each request from `proxy`. Both must succeed."""
    (tmp_path / "hosts").write_text(f"{ADDRESS} {HOST} api.test\n")
    with_hosts = "unshare", "--mount", "sh", "-c", f'mount --bind {tmp_path}/hosts /etc/hosts && exec "$@"', "-"
    api.namespace.run_ip(f"address replace {IPV6_ADDRESS}/128 dev lo")

    def run_clients(proxy, host, variables, **cluster):
        cluster |= {"server": f"https://{host}:6443", "tls-server-name": "api.test"}
        kubeconfig = api.write_kubeconfig("admin", **cluster)
        routes = []
        for command in (PROGRAM, "shift", "list"), ("kubectl", "get", "--raw", "/version"):
            proxy.targets.clear()
            environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), **variables}
            api.namespace.run(*with_hosts, *command, "--kubeconfig", kubeconfig, env=environment)
            routes.append(set(proxy.targets))
        return routes

    return run_clients


def test_no_proxy(api, get_routes):
    with Relay(api, as_proxy=True) as proxy:
        for host, no_proxy, is_proxied in (
            (HOST, "*.default.test", False),
            (HOST, "other.test, .DEFAULT.test:6443", False),
            (HOST.upper(), "default.test", False),
            (HOST, f"{HOST}:6443", False),
            (HOST, "other.test,*", False),
            (HOST, f"{HOST}:443,.{HOST},*.{HOST},fault.test,*:6443,:6443,,{HOST}.", True),
            (HOST, f"api.test,{ADDRESS},172.31.0.0/16,other.test {HOST}", True),
            (ADDRESS, f"{ADDRESS}:6443", False),
            (ADDRESS, ADDRESS, False),
            (ADDRESS, "172.31.9.9/16", False),
            (ADDRESS, f"{ADDRESS}:443,.255.1,172.30.0.0/16,::/0,api.test", True),
            (f"[{IPV6_ADDRESS}]", "FD00:443:0::1", False),
            (f"[{IPV6_ADDRESS}]", f"[{IPV6_ADDRESS}]:6443", False),
            (f"[{IPV6_ADDRESS}]", "fd00::/16", False),
            (f"[{IPV6_ADDRESS}]", f"[{IPV6_ADDRESS}],[{IPV6_ADDRESS}]:443,0.0.0.0/0", True),
            ("127.0.0.1", "", False),
        ):
            variables = {"HTTPS_PROXY": f"{ADDRESS}:{proxy.port}", "NO_PROXY": no_proxy}
            expected = {f"{host}:6443"} if is_proxied else set()
            assert get_routes(proxy, host, variables) == [expected] * 2, (host, no_proxy)
        variables = {"https_proxy": f"{ADDRESS}:{proxy.port}", "NO_PROXY": "other.test", "no_proxy": "*"}
        assert get_routes(proxy, HOST, variables) == [{f"{HOST}:6443"}] * 2


@pytest.mark.parametrize("scheme, port", [("socks5", 1080), ("http", 80), ("https", 443)])
def test_proxy_schemes_have_their_default_port_and_resolve_the_name(api, get_routes, scheme, port):
    url, host = f"{scheme}://{ADDRESS}", "api.test"
    with Relay(api, as_proxy=True, port=port, use_tls=scheme == "https") as proxy:
        assert get_routes(proxy, host, {"NO_PROXY": "*"}, **{"proxy-url": url}) == [{f"{host}:6443"}] * 2
        assert get_routes(proxy, HOST, {"HTTPS_PROXY": url}) == [{f"{HOST}:6443"}] * 2


def test_an_invalid_proxy_variable_is_ignored_and_not_logged(api, run_zoneproxy):
    variables = {"HTTPS_PROXY": f"http://user:secret@{ADDRESS}:port"}
    completed = run_zoneproxy("shift", "list", "--kubeconfig", api.write_kubeconfig("admin"), env=variables)
    assert (
        completed.returncode == 0 and "HTTPS_PROXY is invalid" in completed.stderr and "secret" not in completed.stderr
    )
