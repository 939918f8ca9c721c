"""Manifest syntax, and the ways that editors and ConfigMaps replace files."""

import json

import pytest
import yaml

from lab import wait_until
from lab.objects import make_endpoint, make_endpoint_slice, make_port, make_service, make_shift
from lab.topology import V4
from lab.traffic import probe_backends, wait_for_backends

WEB = (V4.get_cluster_ip(), 80)
ONE, TWO = V4.get_remote_ip(1), V4.get_remote_ip(2)
# Upper bounds, in seconds, for the interval between directory scans and the delay before a missing file is dropped.
POLL_PERIOD = 1.2
DELETION_GRACE_PERIOD = 0.3
HANDWRITTEN_YAML = f"""\
# The web tier
---
apiVersion: v1
kind: Service
metadata:
  name: web   # no namespace
spec:
  clusterIP: {V4.get_cluster_ip()}
  ports:
    - port: 80
---
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web}}
---
apiVersion: serving.knative.dev/v1
kind: Service
metadata: {{name: web}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  creationTimestamp: null
  labels: {{kubernetes.io/service-name: web, version: 1}}
addressType: IPv4
ports: [{{port: "8080"}}]
endpoints:
  - &first {{addresses: [{ONE}], zone: 1, conditions: {{ready: yes}}}}
  - <<: *first
    addresses: [{TWO}]
    conditions: {{ready: False}}
...
"""


def make_web_objects(address=ONE):
    return [
        make_service("web", [V4.get_cluster_ip()], metadata={"annotations": {"note": "🙂"}}),
        make_endpoint_slice("web", [make_endpoint(address)]),
    ]


FORMS = {
    "by hand": HANDWRITTEN_YAML.encode(),
    "CRLF and BOM": HANDWRITTEN_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": HANDWRITTEN_YAML.encode("utf-16"),
    "YAML list": yaml.safe_dump({"apiVersion": "v1", "items": make_web_objects(), "kind": "List"}).encode(),
    "JSON list": json.dumps({"items": make_web_objects(), "kind": "List"}, indent="\t").encode(),
    "JSON array": json.dumps(make_web_objects()).encode("utf-8-sig"),
    "typed list": yaml.safe_dump_all(
        [
            {
                "apiVersion": item["apiVersion"],
                "kind": item["kind"] + "List",
                "items": [{key: value for key, value in item.items() if key != "kind"}],
            }
            for item in make_web_objects()
        ]
    ).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_manifest_formats(topology, manifests, start_agent, form):
    manifests.write("web.yaml", FORMS[form])
    manifests.write("empty.yaml", b"")
    manifests.write("notes.txt", b"{{{")
    agent = start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {ONE}
    assert "error" not in agent.read_log()


def test_kubectl_output_is_a_valid_manifest(topology, api, manifests, start_agent):
    api.apply(*make_web_objects())
    manifests.write(
        "dump.yaml",
        api.run_kubectl(
            "get", "services,endpointslices,nodes", "-A", "-o", "yaml", "--show-managed-fields"
        ).stdout.encode(),
    )
    start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {ONE}


def make_invalid_yaml(change):
    items = make_web_objects(TWO)
    change(*items)
    return yaml.safe_dump_all(items)


@pytest.mark.parametrize(
    "text, message",
    [
        ("kind: Service\n  metadata: [", r"web.yaml: line 2, column 11"),
        ("kind: Service\nkind: Service\n", r"line 2: the key .kind. appears twice; is a --- line missing"),
        ("just words", "line 1: this is not a Kubernetes object"),
        ('// exported\n{"kind": "Service"}', "look for a // comment"),
        (make_invalid_yaml(lambda s, e: e.update(kind="Endpointslice")), '"Endpointslice" is spelled EndpointSlice'),
        (make_invalid_yaml(lambda s, e: s.update(kind="Service.")), "only letters and digits"),
        ("a: \udcff", "save the file as UTF-8"),
        ("[" * 5000, "nested deeper than the limit"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(30)),
            "more than the limit",
        ),
        (
            make_invalid_yaml(lambda s, e: e["endpoints"][0].update(addresses=["10.0.0.300"])),
            r'EndpointSlice default/web-ipv4: "10.0.0.300" is not an IPv4 address',
        ),
        (
            make_invalid_yaml(lambda s, e: e["ports"][0].update(port="http")),
            r'ports\[0\].port: "http" is not a decimal integer',
        ),
        (make_invalid_yaml(lambda s, e: e.update(endpoints={"a": 1})), "endpoints: expected a list"),
        (make_invalid_yaml(lambda s, e: e["ports"][0].update(protocol="tcp")), '"tcp" is not one of TCP, UDP, SCTP'),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_input_is_logged_once_and_the_last_valid_version_stays(topology, manifests, start_agent, text, message):
    manifests.write("web.yaml", yaml.safe_dump_all(make_web_objects()).encode())
    agent = start_agent(manifests)
    manifests.write("web.yaml", text.encode(errors="surrogateescape"))
    agent.wait_for_log(message + ".*last good version stays")
    manifests.apply(make_service("other", [V4.get_cluster_ip(2)]), make_endpoint_slice("other", [make_endpoint(TWO)]))
    wait_for_backends(TWO, topology.pod, V4.get_cluster_ip(2), 80)
    assert probe_backends(topology.pod, *WEB) == {ONE}
    assert agent.read_log().count(" error: ") == 1
    manifests.write("web.yaml", yaml.safe_dump_all(make_web_objects(TWO)).encode())
    wait_for_backends(TWO, topology.pod, *WEB)


def test_an_invalid_object_does_not_block_its_file(topology, manifests, start_agent):
    invalid_objects = [
        make_service("port", [V4.get_cluster_ip(3)], [make_port(70000)]),
        make_service('x" }', [V4.get_cluster_ip(4)]),
        make_shift("both", zone="a", nodes=["n"]),
        make_shift("when", zone="a", expiresAt="2030-02-30T00:00:00Z"),
    ]
    manifests.write_list("all.json", invalid_objects + make_web_objects())
    agent = start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {ONE}
    for cause in "port 70000 is not between", "lower-case letters", "exactly one of zone and nodes", "is not a time":
        assert agent.read_log().count(cause) == 1


def test_a_file_is_not_read_while_it_is_being_written(topology, manifests, start_agent):
    manifests.write("web.yaml", yaml.safe_dump_all(make_web_objects()).encode())
    agent = start_agent(manifests)
    first, second = (yaml.safe_dump(item) for item in make_web_objects(TWO))
    with (manifests.directory / "web.yaml").open("w") as file:
        print(first, "---", sep="", file=file, flush=True)
        manifests.apply(make_service("other", [V4.get_cluster_ip(2)]))
        wait_until(lambda: "default/other" in topology.node.list_ruleset())
        agent.wait_for_timers(POLL_PERIOD)
        assert probe_backends(topology.pod, *WEB) == {ONE}
        file.write(second)
    wait_for_backends(TWO, topology.pod, *WEB)


def test_renaming_and_an_editor_s_backup_remove_nothing(topology, manifests, start_agent):
    text = yaml.safe_dump_all(make_web_objects())
    manifests.write("web.yaml", text.encode())
    agent = start_agent(manifests)
    (manifests.directory / "web.yaml").rename(manifests.directory / "web.yaml~")
    agent.wait_for_event_loop()
    (manifests.directory / "web.yaml").write_text(text)
    agent.wait_for_timers(DELETION_GRACE_PERIOD)
    (manifests.directory / "web.yaml").rename(manifests.directory / "moved.yaml")
    agent.wait_for_timers(DELETION_GRACE_PERIOD)
    assert agent.get_metric("kubeproxy_sync_proxy_rules_service_changes_total") == 1
    assert "warning: Service" not in agent.read_log()
    (manifests.directory / "moved.yaml").unlink()
    wait_until(lambda: "default/web" not in topology.node.list_ruleset())


def test_a_config_map_s_symlinks(topology, manifests, start_agent):
    def publish_version(version, address):
        (manifests.directory / version).mkdir()
        (manifests.directory / version / "web.yaml").write_text(yaml.safe_dump_all(make_web_objects(address)))
        (manifests.directory / "..new").symlink_to(version)
        (manifests.directory / "..new").rename(manifests.directory / "..data")

    publish_version("..1", ONE)
    (manifests.directory / "web.yaml").symlink_to("..data/web.yaml")
    start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {ONE}
    publish_version("..2", TWO)
    wait_for_backends(TWO, topology.pod, *WEB)


def test_a_missing_directory_keeps_its_objects(topology, manifests, start_agent):
    manifests.apply(*make_web_objects())
    agent = start_agent(manifests)
    manifests.directory.rename(manifests.directory.with_name("old"))
    agent.wait_for_log("cannot read the directory")
    assert probe_backends(topology.pod, *WEB) == {ONE}
    manifests.directory.mkdir()
    manifests.apply(*make_web_objects(TWO))
    wait_for_backends(TWO, topology.pod, *WEB)


def test_an_object_in_two_files(topology, manifests, start_agent):
    manifests.write_list("1.json", make_web_objects(ONE))
    manifests.write_list("2.json", make_web_objects(TWO))
    agent = start_agent(manifests)
    assert probe_backends(topology.pod, *WEB) == {TWO}
    assert "1.json:1 and" in agent.read_log()
    (manifests.directory / "2.json").unlink()
    wait_for_backends(ONE, topology.pod, *WEB)
