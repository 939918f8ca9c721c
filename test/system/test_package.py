"""The package and its units under real systemd. The container uses the network namespace of `topology.node`."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from lab import ROOT, wait_until
from lab.agent import DEFAULT_FLAGS, Agent
from lab.objects import make_endpoint, make_endpoint_slice, make_service, make_shift
from lab.topology import CLUSTER_CIDRS, NODE_NAME, V4
from lab.traffic import Load, fetch_url, wait_for_backends

BUILD_DIRECTORY = ROOT / "build-system"
WEB = (
    make_service("web", [V4.get_cluster_ip()]),
    make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1), "a"), make_endpoint(V4.get_remote_ip(2), "b")]),
)
ALL_BACKENDS = {V4.get_remote_ip(1), V4.get_remote_ip(2)}


class Host:
    def __init__(self, node, root_directory):
        self.root_directory = root_directory
        subprocess.run(["cp", "-a", BUILD_DIRECTORY / "tree", root_directory], check=True)
        (root_directory / "etc/hostname").write_text(NODE_NAME)
        self.nspawn = node.spawn(
            *("systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--capability=CAP_NET_ADMIN"),
            *(f"--network-namespace-path=/run/netns/{node.name}", f"--directory={root_directory}"),
            env={**os.environ, "SYSTEMD_NSPAWN_API_VFS_WRITABLE": "network"},
        )
        self.init = wait_until(self.find_init, 30)
        wait_until(lambda: self.try_run("systemctl is-system-running").stdout.strip() in ("running", "degraded"), 60)

    def find_init(self):
        assert self.nspawn.is_running(), self.nspawn.read_output()
        children = subprocess.run(["pgrep", "-x", "systemd", "-P", str(self.nspawn.pid)], capture_output=True)
        return children.stdout.decode().strip()

    def try_run(self, command):
        arguments = ["nsenter", "--all", "--target", self.init, "sh", "-ec", command]
        return subprocess.run(
            arguments, capture_output=True, text=True, timeout=120, env={"PATH": "/usr/sbin:/usr/bin"}
        )

    def run(self, command):
        completed = self.try_run(command)
        assert completed.returncode == 0, f"{command}: {completed.stdout}{completed.stderr}"
        return completed.stdout.strip()

    def get_unit_property(self, key, name="zoneproxy"):
        return self.run(f"systemctl show --value -p {key} {name}")

    def wait_until_active(self, name="zoneproxy"):
        wait_until(lambda: self.get_unit_property("ActiveState", name) == "active", 30)

    def write_file(self, path, text, mode="600", group="root"):
        (self.root_directory / "root/draft").write_text(text)
        self.run(f"install -D -m {mode} -g {group} /root/draft {path}.new; mv {path}.new {path}")


def make_portable_kubeconfig(api, user):
    """A kubeconfig that needs no file from outside the container."""
    authority = subprocess.check_output(["base64", "-w0", api.authority.certificate], text=True)
    return api.write_kubeconfig(
        user, **{"certificate-authority": None, "certificate-authority-data": authority}
    ).read_text()


@pytest.fixture
def host(topology, api, tmp_path):
    api.apply(*WEB)
    host = Host(topology.node, tmp_path / "tree")
    try:
        host.run("apt-get install -y /root/zoneproxy.deb")
        # nf_conntrack_max is global to the machine.
        host.run("echo 'conntrack: {maxPerCore: 0}' >>/etc/zoneproxy/config.yaml")
        yield host
    finally:
        print(host.try_run("journalctl -u 'zoneproxy*' -n 60").stdout)
        host.nspawn.stop()
        shutil.rmtree(host.root_directory)


def join_cluster(host, api):
    host.run(f"""sed -i 's|^clusterCIDR: .*|clusterCIDR: "{CLUSTER_CIDRS}"|' /etc/zoneproxy/config.yaml""")
    host.run("systemctl --no-block restart zoneproxy")
    wait_until(lambda: host.get_unit_property("StatusText") == "Waiting for credentials")
    assert host.get_unit_property("ActiveState") == "activating"
    host.write_file("/etc/zoneproxy/kubeconfig", make_portable_kubeconfig(api, "zoneproxy"), "640", "zoneproxy")
    host.wait_until_active()


def test_lintian_reports_no_warning():
    completed = subprocess.run(
        ["lintian", "--fail-on=error,warning", *BUILD_DIRECTORY.glob("*.deb")], capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stdout


def test_install_upgrade_watchdog_and_purge(topology, api, host):
    join_cluster(host, api)
    wait_for_backends(ALL_BACKENDS, topology.pod, V4.get_cluster_ip(), 80)
    assert host.get_unit_property("StatusText").startswith("Serving ")
    status = host.run(f"cat /proc/{host.get_unit_property('MainPID')}/status")
    assert "CapEff:\t0000000000003000" in status and "Uid:\t0" not in status
    assert topology.node.run("cat", "/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close_wait").strip() == "3600"
    host.run("zoneproxy check --config /etc/zoneproxy/config.yaml; zoneproxy --version; kubectl-zoneshift --help")
    host.run("zoneproxy shift start b --for 1h --local")
    wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
    # A conntrack dump needs a thread, which the sandbox has to allow.
    passes = r'conntrack_reconciler_sync_duration_seconds_count{ip_family="IPv4"} [1-9]'
    wait_until(lambda: re.search(passes, fetch_url(topology.node, "127.0.0.1", 10249, "/metrics").text))

    with Load(topology.pod, V4.get_cluster_ip(), 80, rate=100) as load:
        previous_pid = host.get_unit_property("MainPID")
        host.run("dpkg -i /root/zoneproxy.deb")
        wait_until(lambda: host.get_unit_property("MainPID") not in ("0", previous_pid))
        host.wait_until_active()
        host.run("systemctl reload zoneproxy")
        wait_until(lambda: "starting again" in host.run("journalctl -u zoneproxy"))
        host.wait_until_active()

        stopped_pid = host.get_unit_property("MainPID")
        host.run(f"kill -STOP {stopped_pid}")
        wait_until(lambda: host.get_unit_property("MainPID") not in ("0", stopped_pid), 60, interval=1)
        host.wait_until_active()
    assert set(load.count_outcomes()) == {V4.get_remote_ip(1)} and not load.get_stalls()
    assert "Watchdog timeout" in host.run("journalctl -u zoneproxy")

    host.run("echo 'bindAddress: nonsense' >>/etc/zoneproxy/config.yaml")
    wait_until(lambda: "nonsense" in host.run("journalctl -u zoneproxy -p err"))
    host.run("apt-get purge -y zoneproxy; test ! -e /var/lib/zoneproxy; test ! -e /etc/zoneproxy/config.yaml")
    assert "zoneproxy" not in topology.node.list_ruleset()


def test_the_controller_s_unit_the_sandboxes_and_zsh(topology, api, host):
    join_cluster(host, api)
    host.write_file("/etc/zoneproxy/controller.kubeconfig", make_portable_kubeconfig(api, "zoneproxy-controller"))
    host.run("systemctl start zoneproxy-controller")
    shift = make_shift(zone="b")
    api.apply(shift)
    path = f"/apis/zoneproxy.io/v1alpha1/zoneshifts/{shift['metadata']['name']}"
    wait_until(lambda: api.call_api("GET", path).get("status", {}).get("confirmedNodes") == 1, 30)
    host.run("systemd-analyze security --threshold=25 zoneproxy zoneproxy-controller")

    script = "compadd() { print -l -- $@ }; words=(zoneproxy shift start --) CURRENT=4 PREFIX=--; autoload _zoneproxy"
    assert "--for" in host.run(f"zsh -c '{script}; _zoneproxy'").split()


def test_a_host_that_joins_with_the_kubelet_s_credentials_and_is_released(topology, api, host):
    def rotate_certificate(name):
        paths = api.authority.issue_certificate(name, f"/O=system:nodes/CN=system:node:{NODE_NAME}")
        host.write_file(f"/var/lib/kubelet/pki/{name}.pem", "".join(file.read_text() for file in paths))
        host.run(f"cd /var/lib/kubelet/pki; rm -f $(readlink {current}); ln -sf $PWD/{name}.pem {current}")

    current = "/var/lib/kubelet/pki/kubelet-client-current.pem"
    binding = yaml.safe_load((ROOT / "deploy/hosts/kubelet-binding.yaml").read_text())
    api.apply(binding)
    try:
        rotate_certificate("first")
        host.write_file(
            "/etc/kubernetes/kubelet.conf",
            make_portable_kubeconfig(api, {"client-certificate": current, "client-key": current}),
        )
        host.write_file("/var/lib/kubelet/config.yaml", "kind: KubeletConfiguration\n")
        host.run(f"/usr/share/zoneproxy/deploy/hosts/join {CLUSTER_CIDRS}")
        host.wait_until_active()
        wait_for_backends(ALL_BACKENDS, topology.pod, V4.get_cluster_ip(), 80)
        host.run("systemd-analyze security --threshold=25 zoneproxy")

        rotate_certificate("second")
        api.api_server.kill()
        api.start_api_server()
        api.apply(make_shift(zone="b"))
        wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80, timeout=60)

        host.run("rm -r /etc/kubernetes/kubelet.conf /var/lib/kubelet/*")
        wait_until(lambda: "zoneproxy" not in topology.node.list_ruleset(), 30, interval=0.5)
        assert host.get_unit_property("UnitFileState") == "disabled"
        host.run("apt-get purge -y zoneproxy")
        assert not host.run("find /etc/systemd/system -path '*zoneproxy*' ! -type d")
    finally:
        api.delete(binding)


def test_iptables_legacy_leftovers_are_reported_without_root(topology, api, host):
    topology.node.run("iptables-legacy", "--table", "nat", "--new-chain", "KUBE-SERVICES")
    join_cluster(host, api)
    wait_until(lambda: "iptables-legacy" in host.run("journalctl -u zoneproxy"))


def test_a_build_from_a_clone_installed_elsewhere(topology, api, tmp_path):
    api.apply(*WEB, make_shift(zone="b"))
    clone, target = tmp_path / "clone", tmp_path / "target"
    subprocess.run(["git", "clone", "-q", f"file://{ROOT}", clone], check=True)
    for arguments in ["setup", "build"], ["install", "-C", "build", "--destdir", target]:
        subprocess.run(["meson", *arguments], cwd=clone, check=True, capture_output=True)
    shutil.rmtree(clone)
    Agent(
        topology.node, target / "usr/local/bin/zoneproxy", "run", *DEFAULT_FLAGS, *api.get_flags()
    ).wait_until_serving()
    wait_for_backends(V4.get_remote_ip(1), topology.pod, V4.get_cluster_ip(), 80)
