"""Partial shifts through `zoneproxy shift` and the controller, with the rights that deploy/ grants."""

import json
import re

import pytest
import test_controller
import test_shift_status
import yaml
from test_controller import SHIFTS, get_stored_shifts
from test_outage import create_headless_service, is_zone_b_marked
from test_shift_status import KUBE_PROXY, OUTDATED, count_pod_watches, get_status, patch_spec, wait_for_reasons
from test_weights import ZONE_AWARE, assert_shares, make_web

from lab import ROOT, wait_until
from lab.objects import make_node, make_shift

start_controller = test_controller.start_controller
mock_agents = test_shift_status.mock_agents
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/zoneproxy-controller"


@pytest.fixture
def run_shift(api, run_zoneproxy, operator_role):
    """Returns stdout followed by stderr."""
    kubeconfig = api.write_kubeconfig("operator")

    def run_command(*arguments, status=0):
        completed = run_zoneproxy("shift", *arguments, "--kubeconfig", kubeconfig)
        assert completed.returncode == status, completed.stdout + completed.stderr
        return completed.stdout + completed.stderr

    return run_command


def get_amounts(api):
    return {
        item["spec"]["zone"]: {key: item["spec"][key] for key in ("percent", "maxSharePercent") if key in item["spec"]}
        for item in get_stored_shifts(api).values()
    }


def test_flags_and_the_checks_of_a_second_zone(api, run_shift):
    api.apply(make_node("b1", "b"), make_node("c1", "c"))
    for command in ["start", "b", "--for", "1m"], ["plan", "b"], ["extend", "b"]:
        assert "one of --percent and --max-share" in run_shift(*command, "--percent=1", "--max-share=1", status=2)
    for flag in "--percent", "--max-share":
        for value in "101", "-1", "0.5", "%", "30%%", "":
            assert re.search(f'{flag} must .* 0 to 100.*"{value}"', run_shift("plan", "b", f"{flag}={value}", status=2))

    output = run_shift("start", "b", "--for", "1h", "--percent", "30%", "--drain", "1m")
    assert "30% of the new connections to zone b go elsewhere" in output and "traffic leaves" not in output
    assert "drain waits until the shift is full" in output and "To end them" not in output
    assert re.search("cannot tell whether every agent .* no controller is running", output)
    assert "it marks no EndpointSlice and ends no connection" in output
    assert "already partially shifted" in run_shift("start", "b", "--for", "1h", "--percent", "50", status=1)
    zero_share_start = "start", "a", "--for", "1h", "--max-share", "0"
    run_shift(*zero_share_start)
    assert "zone a is already shifted" in run_shift("start", "c", "--for", "1h", status=1)
    run_shift("cancel", "a")
    run_shift("start", "c", "--for", "1h")
    assert "zone c is already shifted" in run_shift(*zero_share_start, status=1)
    run_shift(*zero_share_start, "--force")
    assert get_amounts(api) == {"a": {"maxSharePercent": 0}, "b": {"percent": 30}, "c": {}}
    assert re.search(r"zone a .* max share 0%\n.*zone b .* 30%\n.*zone c .* 100%\n", run_shift("list"))
    listed = json.loads(run_shift("list", "-o", "json"))
    amounts = [(item.get("percent"), item.get("maxSharePercent")) for item in listed]
    assert amounts == [(None, 0), (30, None), (100, None)]

    assert "at most 10% of each port's" in run_shift("extend", "b", "--max-share", "10")
    assert "is already shifted" in run_shift("extend", "b", "--percent", "100", status=1)
    assert get_amounts(api)["b"] == {"maxSharePercent": 10}
    assert "traffic leaves zone b" in run_shift("extend", "b", "--percent", "100", "--force")
    run_shift("extend", "c", "--percent", "0")
    assert get_amounts(api) == {"a": {"maxSharePercent": 0}, "b": {}, "c": {"percent": 0}}

    published = make_shift("published", zone="d", type="Autoshift")
    published["metadata"]["labels"] = {"zoneproxy.io/source": "arc"}
    api.apply(published)
    assert "the controller has created published" in run_shift("extend", "d", "--percent", "5", status=1)


def test_a_full_shift_starts_beside_a_partial_one(api, run_shift):
    api.apply(make_node("b1", "b"))
    run_shift("start", "b", "--for", "4h", "--percent", "30")
    [(partial_name, partial_shift)] = get_stored_shifts(api).items()
    assert "traffic leaves zone b" in run_shift("start", "b", "--for", "1h")
    [full_name] = set(get_stored_shifts(api)) - {partial_name}
    assert "zone b is already shifted" in run_shift("start", "b", "--for", "1h", status=1)
    assert f"extending {partial_name} to 50%" in run_shift("plan", "b", "--percent", "50")

    assert f"{full_name} now lasts until" in run_shift("extend", "b", "--for", "2h")
    for flag in "--percent", "--min-remaining":
        message = run_shift("extend", "b", flag, "10", "--force", status=1)
        assert partial_name in message and full_name in message
    assert get_stored_shifts(api)[partial_name] == partial_shift
    run_shift("extend", partial_name, "--min-remaining", "10")
    assert get_stored_shifts(api)[partial_name]["spec"] == {**partial_shift["spec"], "minRemainingPercent": 10}
    run_shift("cancel", "b")
    assert not get_stored_shifts(api)


def test_an_older_crd_is_detected_before_the_write(api, run_shift):
    definition = next(yaml.safe_load_all((ROOT / "deploy/crd.yaml").read_text()))
    spec = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    del spec["properties"]["percent"], spec["properties"]["maxSharePercent"], spec["x-kubernetes-validations"][0]

    def is_field_stored():
        return "percent" in api.call_api("POST", SHIFTS + "?dryRun=All", make_shift(zone="a", percent=1))["spec"]

    api.apply(definition)
    try:
        wait_until(lambda: not is_field_stored())
        message = run_shift("start", "a", "--for", "1m", "--percent", "30", "--force", status=1)
        assert "does not store --percent" in message and not get_stored_shifts(api)
        run_shift("start", "a", "--for", "1m", "--percent", "100")
        stored = get_stored_shifts(api)
        assert "does not store --max-share" in run_shift("extend", "a", "--for", "1h", "--max-share", "5", status=1)
        assert get_stored_shifts(api) == stored
    finally:
        api.install_manifests("crd.yaml")
        wait_until(is_field_stored)


def test_plan_shows_the_shares(api, run_shift):
    api.apply(
        make_node("b1", "b"),
        make_node("c1", "c"),
        *make_web("abcc", name="plain"),
        *make_web("abcc", name="hinted", index=2, has_hints=True),
        *make_web("abbc", name="aware", index=3, metadata=ZONE_AWARE),
    )

    def plan_shares(*arguments, status=0):
        plan, _ = json.JSONDecoder().raw_decode(run_shift("plan", *arguments, "-o", "json", status=status))
        keys = "effect", "shareBeforePercent", "shareAfterPercent", "extraLoadPercent"
        return {item["service"].split("/")[1]: tuple(map(item.get, keys)) for item in plan["services"]}

    shares = wait_until(lambda: len(result := plan_shares("b", "--percent", "60")) == 3 and result)
    assert shares["plain"] == ("moves", 25, 10, 20)
    assert shares["hinted"] == ("moves", 33.3, 13.3, 40)
    # The limit applies on each node. Before, the nodes of a, b and c send 25%, 100% and 25% to b.
    shares = plan_shares("b", "--max-share", "30")
    assert shares["aware"] == ("moves", 50, 26.7, 47) and shares["plain"] == ("unchanged", 25, 25, 0)

    api.apply(make_shift("active", zone="b", percent=60))
    assert plan_shares("a", "--percent", "60")["plain"] == ("moves", 30, 12, 30)
    output = run_shift("plan", "b")
    assert re.search(r"default/plain +4 +3 +10% -> 0% +\+11%", output) and "extending" not in output
    api.apply(*make_web("ab", name="two-zones", index=6))
    assert plan_shares("a", "--percent", "50")["two-zones"] == ("moves", 80, 40, 200)
    api.delete(make_shift("active"))
    api.apply(make_shift("capped", zone="b", maxSharePercent=80))
    assert plan_shares("a", "--percent", "50")["two-zones"] == ("moves", 50, 25, 50)
    api.delete(make_shift("capped"))

    api.apply(make_node("new", "b"), *make_web("aBBBB", name="canary", index=4))
    canary = "--nodes", "new", "--max-share", "10"
    output = run_shift("plan", *canary, status=3)
    assert "(--min-remaining 0 allows it): default/canary" in output and "do not follow a partial shift" in output
    assert plan_shares(*canary, "--min-remaining", "0") == {"canary": ("moves", 80, 10, 350)}

    # Only one practice run applies at a time, so a second object would have no effect.
    run_shift("start", "c", "--percent", "10", "--for", "1m", "--type", "practice")
    assert "--percent 100" in run_shift("start", "c", "--for", "1m", "--type", "practice", status=1)
    outage = make_shift("detected-outage", zone="a", type="Autoshift")
    outage["metadata"]["labels"] = {"zoneproxy.io/source": "outage"}
    api.apply(outage)
    assert "was not changed, because of an outage" in run_shift("extend", "c", "--percent", "20", status=3)
    run_shift("cancel", "--all")

    name = run_shift("start", "--nodes", "new", "--percent", "10", "--for", "1m", "--type", "practice").split()[1][:-1]
    assert "was not changed, because it has a risk" in run_shift("extend", name, "--percent", "100", status=3)
    run_shift("extend", name, "--percent", "100", "--min-remaining", "0")
    assert "was not changed" in run_shift("extend", name, "--min-remaining", "50", status=3)
    run_shift("cancel", name)
    api.apply(*make_web("B", name="single-endpoint", index=5))
    assert plan_shares(*canary, status=3)["single-endpoint"] == ("fallsBack", 100, 100, 0)


def test_a_canary_from_start_to_full_and_back(topology, api, start_agent, start_controller, run_shift):
    canary_node = make_node("new", "b", labels={"pool": "green"})
    canary_node["status"]["conditions"][0]["status"] = "False"  # exempt, as it runs no agent
    api.apply(canary_node, *make_web("aB"))
    create_headless_service(api, "new")
    watch_count = count_pod_watches(api)
    start_agent(api)
    controller = start_controller()
    wait_until(lambda: "has its effect" in controller.read_output(), 30)

    output = run_shift("start", "-l", "pool=green", "--for", "1h", "--max-share", "10%", "--drain", "1h", "--wait")
    [name] = get_stored_shifts(api)
    assert f"{name}: applied.\n" in output
    assert_shares(topology, [90, 10])
    conditions = wait_for_reasons(api, name, Applied="Confirmed", Covered="PartialShift", Drained="PartialShift")
    assert conditions["Covered"]["status"] == conditions["Drained"]["status"] == "False"
    assert not {"slices", "remainingConnections"} & set(get_status(api, name))
    assert not is_zone_b_marked(api) and count_pod_watches(api) <= watch_count
    assert re.search(r"Manual +10 +True", api.run_kubectl("get", "zoneshifts").stdout)

    run_shift("extend", name, "--percent", "100", "--drain", "never", "--wait")
    assert is_zone_b_marked(api)
    assert_shares(topology, [100, 0])
    run_shift("extend", name, "--percent", "50", "--wait")
    assert_shares(topology, [75, 25])
    wait_until(lambda: not is_zone_b_marked(api))
    assert "slices" not in get_status(api, name)


def test_outdated_agents_and_other_proxies(api, mock_agents, start_controller, run_shift):
    mock_agents.set_node(1, "a", 0)
    mock_agents.set_node(2, "b", OUTDATED)
    mock_agents.set_node(3, "c", KUBE_PROXY)
    api.apply(make_node("no-address", "c"))
    start_controller("--autoshift=false")
    expected_survey = {"outdatedCount": 1, "outdatedNodes": ["b2"], "unknownCount": 1}

    def get_survey():
        metadata = (api.find_object(LEASE) or {}).get("metadata", {})
        return json.loads(metadata.get("annotations", {}).get("zoneproxy.io/agents", "null"))

    wait_until(lambda: get_survey() == expected_survey, 30)
    api.delete(make_node("no-address"))
    start = "start", "a", "--for", "1h", "--percent", "30"
    warning = "1 node runs an agent too old for --percent, which applies this shift in full: b2"
    assert warning in run_shift(*start, status=1) and not get_stored_shifts(api)
    output = run_shift(*start, "--force", "--wait", status=4)
    assert warning in output and "OutdatedAgents" in output
    [name] = get_stored_shifts(api)
    wait_until(lambda: get_status(api, name)["unconfirmedNodes"] == ["b2 (agent too old)", "c3 (not zoneproxy)"])
    assert warning in run_shift("extend", "a", "--percent", "40")

    mock_agents.set_node(2, "b", 0)
    patch_spec(api, name, comment="poll now")
    assert "does not follow a partial shift" in wait_for_reasons(api, name, Applied="OtherProxy")["Applied"]["message"]
    api.apply(make_node("silent-in-the-target", "a"))
    wait_for_reasons(api, name, Applied="NodesPending")


def test_a_local_partial_shift_survives_a_restart(topology, manifests, start_agent, run_zoneproxy):
    manifests.apply(*make_web("ab"))
    agent = start_agent(manifests)
    started = run_zoneproxy("shift", "start", "b", "--for", "1h", "--percent", "50", "--local")
    assert started.returncode == 0 and not started.stderr
    assert_shares(topology, [75, 25])
    assert run_zoneproxy("shift", "extend", "b", "--max-share", "10%", "--local").returncode == 0
    agent.stop()
    [stored_file] = topology.directory.rglob("shifts.json")
    assert json.loads(stored_file.read_text())["shifts"][0]["spec"]["maxSharePercent"] == 10
    start_agent(manifests)
    assert_shares(topology, [90, 10])
    assert run_zoneproxy("shift", "start", "b", "--for", "1h", "--local").returncode == 0
    assert_shares(topology, [100, 0])
    listed = run_zoneproxy("shift", "list", "--local").stdout
    assert "max share 10%" in listed and "100%" in listed
