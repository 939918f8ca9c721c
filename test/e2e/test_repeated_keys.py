"""Repeated keys have the value that kube-proxy and kubectl give them."""

import json

import pytest
import yaml

from lab.agent import PROGRAM
from lab.objects import make_endpoint, make_endpoint_slice
from lab.topology import V4
from lab.traffic import probe_backends

HEADER = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
JSON_HEADER = '"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration"'
CONFIGS = {
    "scalar": HEADER + "metricsBindAddress: 127.0.0.1:1\nmetricsBindAddress: 127.0.0.1:2\n",
    "mapping": HEADER + "conntrack: {min: 5}\nconntrack: {maxPerCore: 7}\n",
    "null": HEADER + "clusterCIDR: 10.0.0.0/8\nclusterCIDR:\n",
    "merge-key": HEADER + "conntrack: {min: 5, <<: {min: 6, maxPerCore: 7}, <<: {maxPerCore: 8}}\n",
    "concatenated": HEADER + "clusterCIDR: 10.0.0.0/8\n" + HEADER + "conntrack: {min: 5}\n",
    "two-documents": HEADER + "clusterCIDR: 10.0.0.0/8\n---\n" + HEADER + "clusterCIDR: 11.0.0.0/8\n",
    "json": f' {{{JSON_HEADER}, "conntrack": {{"min": 5}}, "conntrack": {{"maxPerCore": 7}},'
    '"clusterCIDR": "11.0.0.0/8", "clusterCIDR": "10.0.0.0/8", "clusterCIDR": null}',
}


@pytest.mark.parametrize("name", CONFIGS)
def test_config_values_equal_those_of_kube_proxy(kubernetes, topology, tmp_path, name):
    def load_settings(*command):
        topology.node.run(*command, "--config", tmp_path / "config", "--write-config-to", tmp_path / "output")
        settings = yaml.safe_load((tmp_path / "output").read_text())
        conntrack = settings["conntrack"]
        return settings["metricsBindAddress"], settings["clusterCIDR"], conntrack["min"], conntrack["maxPerCore"]

    (tmp_path / "config").write_text(CONFIGS[name])
    assert load_settings(PROGRAM, "run") == load_settings("kube-proxy")


def test_repeated_config_keys_are_logged(manifests, start_agent, tmp_path):
    text = HEADER + "mode: ipvs\n" + HEADER + "mode: nftables\nconntrack: {maxPerCore: 0}\n---\nmode: ipvs\n"
    (tmp_path / "config").write_text(text)
    log = start_agent(manifests, "--config", tmp_path / "config").read_log()
    assert 'config: line 5: the key "kind" appears twice; is a --- line missing?' in log
    assert 'config: line 6: the key "mode" appears twice; its last value is used' in log
    assert "config: line 9: ignoring this document" in log


@pytest.mark.parametrize("syntax", ["yaml", "json"])
def test_a_kubeconfig_with_repeated_keys(topology, api, run_zoneproxy, syntax):
    path = api.write_kubeconfig("admin")
    if syntax == "yaml":
        path.write_text(api.write_kubeconfig("nobody", server="https://127.0.0.1:1").read_text() + path.read_text())
    else:
        text = json.dumps(yaml.safe_load(path.read_text()))
        path.write_text(text.replace('[{"cluster"', '[{"cluster": {"tls-server-name": "other.test"}, "cluster"'))
    topology.node.run("kubectl", "--kubeconfig", path, "get", "--raw", "/api/v1/nodes")
    completed = run_zoneproxy("shift", "list", "--kubeconfig", path)
    assert completed.returncode == 0, completed.stderr


def test_a_manifest_with_repeated_keys(topology, manifests, start_agent):
    first_spec = json.dumps({"clusterIP": V4.get_cluster_ip(2), "externalIPs": [V4.get_external_ip()]})
    last_spec = f'{{"clusterIP": "{V4.get_cluster_ip()}", "ports": [{{"port": 81, "port": 80}}]}}'
    text = f'{{"kind": "Service", "metadata": {{"name": "web"}}, "spec": {first_spec}, "spec": {last_spec}}}'
    manifests.write("web.json", text.encode())
    manifests.apply(make_endpoint_slice("web", [make_endpoint(V4.get_remote_ip(1))]))
    start_agent(manifests)
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {V4.get_remote_ip(1)}
    assert V4.get_external_ip() not in topology.node.list_ruleset()
