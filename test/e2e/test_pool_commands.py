"""`zoneproxy pool` under the operator role. No controller runs, so the tests write the statuses and shifts."""

import json
import re

import pytest

from lab import wait_until
from lab.agent import PROGRAM
from lab.objects import make_node, make_shift, make_timestamp

DRAINS = "/apis/zoneproxy.io/v1alpha1/nodepooldrains"
SHIFTS = "/apis/zoneproxy.io/v1alpha1/zoneshifts"
BLUE = "--selector", "pool=blue"


@pytest.fixture
def run_command(api, run_zoneproxy, operator_role):
    """Returns stdout followed by stderr, or with `-o json` the parsed stdout."""
    kubeconfig = api.write_kubeconfig("operator")

    def run_with_status(*arguments, status=0):
        completed = run_zoneproxy(*arguments, "--kubeconfig", kubeconfig)
        assert completed.returncode == status, completed.stdout + completed.stderr
        return json.loads(completed.stdout) if "json" in arguments else completed.stdout + completed.stderr

    wait_until(lambda: run_with_status("shift", "list"))
    return run_with_status


@pytest.fixture
def pools(api):
    api.apply(*(make_node(name, "a", labels={"pool": name[:-2]}) for name in ("blue-1", "blue-2", "green-1")))
    wait_until(lambda: len(list_names(api, "/api/v1/nodes?resourceVersion=0&labelSelector=pool")) == 3)


def list_names(api, path):
    return [item["metadata"]["name"] for item in api.call_api("GET", path)["items"]]


def get_spec(api, name="blue"):
    return api.call_api("GET", f"{DRAINS}/{name}")["spec"]


def set_status(api, phase, name="blue", **fields):
    generation = api.call_api("GET", f"{DRAINS}/{name}")["metadata"]["generation"]
    status = {"phase": phase, "observedGeneration": generation, "blocker": None, **fields}
    api.call_api("PATCH", f"{DRAINS}/{name}/status", {"status": status})


def make_blocker(reason, message="details"):
    return {"reason": reason, "message": message, "since": make_timestamp(-3600)}


def make_drain_shift(name, **spec):
    shift = make_shift(name, nodes=["blue-1"], **spec)
    shift["metadata"]["labels"] = {"zoneproxy.io/source": "pool-drain"}
    return shift


def renew_lease(api, annotations=None):
    api.apply(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "zoneproxy-controller", "namespace": "kube-system", "annotations": annotations},
            "spec": {"holderIdentity": "test", "leaseDurationSeconds": 600, "renewTime": make_timestamp()},
        }
    )


def test_bad_input_gets_one_line_and_changes_nothing(api, run_command, pools):
    for flags, status, cause in [
        ([], 2, "--selector is required"),
        (["--selector="], 2, "--selector is empty"),
        (["--selector", " "], 2, "--selector is empty"),
        (["--selector", "pool in blue"], 2, "--selector, which is like pool=blue"),
        (["--selector", "pool=red"], 1, 'no Node matches "pool=red"'),
        (["--selector", "!absent"], 1, "matches every Node"),
        ([*BLUE, "--batch", "0"], 2, "--batch must be 1 to 100"),
        ([*BLUE, "--batch", "0%"], 2, "--batch must be 1 to 100"),
        ([*BLUE, "--batch", "101"], 2, "--batch must be 1 to 100"),
        *(([*BLUE, f"--steps={steps}"], 2, "--steps must be ascending") for steps in ("", "0", "50,10", "5,5", "101")),
        ([*BLUE, "--soak", "5"], 2, '--soak: "5" is not a duration'),
        ([*BLUE, "--step-soak=-1s"], 2, '--step-soak: "-1s" is not a duration'),
        ([*BLUE, "--batch-soak", "4d"], 2, "--batch-soak must be at most 72h"),
        ([*BLUE, "--eviction-timeout", "0s"], 2, "--eviction-timeout must be at least 1s"),
        ([*BLUE, "--failed-connects", "0.5"], 2, "--failed-connects must be an integer"),
        ([*BLUE, "--max-unconfirmed=-1"], 2, "--max-unconfirmed must be an integer"),
        ([*BLUE, "--name", "Blue"], 2, "--name must be"),
    ]:
        output = run_command("pool", "drain", "--force", *flags, status=status)
        assert cause in output and output.count("\n") == 1, output
    api.call_api("PATCH", "/api/v1/nodes/green-1", {"spec": {"unschedulable": True}})
    wait_until(lambda: "leaves no Node" in run_command("pool", "plan", "-l", "pool!=green", status=1))
    assert "leaves no Node" in run_command("pool", "drain", "--force", "-l", "pool!=green", status=1)
    assert list_names(api, DRAINS) == []
    assert "there is no drain" in run_command("pool", "status", status=1)


def test_drain_stores_its_flags_and_derives_its_name(api, run_command, pools):
    output = run_command("pool", "drain", *BLUE)
    assert "Created the drain blue." in output and "no controller is running" in output
    bare = {"apiVersion": "zoneproxy.io/v1alpha1", "kind": "NodePoolDrain", "metadata": {"name": "bare"}}
    defaults = api.call_api("POST", DRAINS + "?dryRun=All", {**bare, "spec": {"nodeSelector": "pool=blue"}})["spec"]
    assert get_spec(api) == {**defaults, "batchSize": 1}
    assert "the drain blue of pool=blue is unfinished" in run_command("pool", "drain", *BLUE, "--force", status=1)

    set_status(api, "RolledBack")
    assert "already has the name blue" in run_command("pool", "drain", *BLUE, "--name", "blue", status=1)
    survey = {"outdatedCount": 1, "outdatedNodes": ["green-1"]}
    renew_lease(api, {"zoneproxy.io/agents": json.dumps(survey)})
    assert re.search("too old .* green-1; .* --steps 100", run_command("pool", "drain", *BLUE, status=1))
    flags = (
        "--steps 25%,75 --batch 50% --step-soak 2s --batch-soak 3s --soak 1d --eviction-timeout 5s --drain-idle 0 "
        "--connection-timeout 5500ms --rebalance 7s --failed-connects 8 --surge --evict-single-replicas "
        "--evict-unmanaged-pods --delete-emptydir-data --force"
    )
    assert run_command("pool", "drain", *BLUE, *flags.split(), "-o", "json")["name"] == "blue-2"
    assert get_spec(api, "blue-2") == {
        "nodeSelector": "pool=blue",
        "action": "Run",
        "steps": [25, 75],
        "batchPercent": 50,
        "stepSoakSeconds": 2,
        "batchSoakSeconds": 3,
        "soakSeconds": 86400,
        "evictionTimeoutSeconds": 5,
        "connectionTimeoutSeconds": 6,
        "drainIdleSeconds": 0,
        "rebalanceSeconds": 7,
        "failedConnectsPercent": 8,
        **dict.fromkeys(["surge", "evictSingleReplicas", "evictUnmanagedPods", "deleteEmptyDirData"], True),
    }
    assert "Created the drain pool-in-blue." in run_command("pool", "drain", "-l", "pool in (blue)", "--steps=100")

    assert re.search("several drains .* blue-2 .* pool-in-blue ", run_command("pool", "pause", status=2))
    assert "Paused blue-2 before its start" in run_command("pool", "pause", *BLUE)
    assert 'no drain has the name "red"' in run_command("pool", "resume", "red", status=1)


def test_each_command_in_each_phase(api, run_command, pools):
    run_command("pool", "drain", *BLUE)
    renew_lease(api)
    api.apply(make_drain_shift("drain-blue"), make_drain_shift("batch-blue"), make_shift("other", zone="b"))
    batch = {"nodes": ["blue-1"], "remainingPods": 3}
    progress = {"trafficPercent": 100, "totalNodes": 2, "totalBatches": 2, "batch": batch}
    set_status(api, "Draining", **progress, blocker=make_blocker("Budget", "shop/web \x1b[2J --surge"))
    output = run_command("pool", "status")
    for expected in (
        "Phase: +Draining",
        r"Traffic: +100% shifted \(step 3 of 3\)",
        "Progress: +0 of 2 nodes drained, 0 of 2 batches",
        r"Batch: +1 \(blue-1\), 3 Pods left",
        "Time left: at least 6m",
        r"Blocker: +Budget for 1h.*: shop/web \\x1b",
        "Next: .* zoneproxy pool resume blue --surge",
    ):
        assert re.search(expected, output), output
    assert "outdated" not in output
    status = run_command("pool", "status", "blue", "-o", "json")
    assert (status["remainingSeconds"], status["batch"], status["shift"]["poolDrain"]) == (360, batch, "blue")

    assert "100% of the traffic stays shifted" in run_command("pool", "pause")
    assert get_spec(api)["action"] == "Pause"
    assert "has not seen the last change" in run_command("pool", "status")
    assert "Resumed blue. It continues" in run_command("pool", "resume", "--surge", "--batch", "50%")
    resumed = get_spec(api)
    assert (resumed["action"], resumed["surge"], resumed["batchPercent"]) == ("Run", True, 50)
    assert run_command("pool", "resume") == "Updated blue, which was not paused.\n"
    assert {key for key, value in get_spec(api).items() if value != resumed[key]} == {"resumedAt"}
    assert "still waits for budgets" in run_command("pool", "complete", "--surge=false")
    assert (get_spec(api)["action"], get_spec(api)["surge"]) == ("Complete", False)

    output = run_command("pool", "rollback")
    assert "New connections return now" in output and "Evicted Pods do not move back" in output
    assert (get_spec(api)["action"], list_names(api, SHIFTS)) == ("Rollback", ["other"])
    for command in "pause", "resume", "complete":
        assert "because its rollback is final" in run_command("pool", command, status=1)
    set_status(api, "RolledBack")
    assert "already rolled back" in run_command("pool", "rollback")

    run_command("pool", "drain", *BLUE)
    set_status(api, "Drained", "blue-2", drainedNodes=["blue-1", "blue-2"])
    for command in "pause", "resume", "complete":
        assert "because it is already Drained" in run_command("pool", command, status=1)
    api.apply(make_shift("drain-blue-2", zone="c"))
    assert "Rolling back blue-2. The controller uncordons" in run_command("pool", "rollback")
    assert (get_spec(api, "blue-2")["action"], list_names(api, SHIFTS)) == ("Rollback", ["drain-blue-2", "other"])


def test_status_of_a_step_that_is_not_confirmed(api, run_command, pools):
    run_command("pool", "drain", *BLUE)
    api.apply(make_drain_shift("drain-blue", percent=10))
    blocker = make_blocker("ShiftPending", "green-1 (no answer). --max-unconfirmed accepts such nodes.")
    set_status(api, "Shifting", blocker=blocker)
    output = run_command("pool", "status")
    assert re.search(r"Traffic: +shifting 10% \(step 1 of 3\), not confirmed", output) and "Next:" not in output
    set_status(api, "Paused", resumePhase="Shifting", blocker=blocker)
    assert "zoneproxy pool resume blue --max-unconfirmed COUNT;" in run_command("pool", "status")


def test_repeated_rollback_does_not_select_the_next_drain(api, run_command, pools):
    run_command("pool", "drain", *BLUE)
    run_command("pool", "drain", "-l", "pool=green")
    # A node that has got a new Pod is removed from drainedNodes.
    set_status(api, "Draining", finishedBatches=1)
    assert "Evicted Pods do not move back" in run_command("pool", "rollback", "blue")
    assert "several drains are unfinished" in run_command("pool", "rollback", status=2)
    assert get_spec(api, "green")["action"] == "Run"


def test_shift_commands_with_the_shifts_of_a_drain(api, run_command, pools):
    run_command("pool", "drain", *BLUE)
    shifts = make_drain_shift("drain-blue"), make_drain_shift("batch-blue"), make_shift("other", zone="b")
    api.apply(*shifts)
    output = run_command("shift", "list")
    assert "drain-blue belongs to a pool drain" in output and "shift extend drain-blue" not in output
    for command in ["extend", "drain-blue", "--for=1h"], ["extend", "batch-blue", "--for=1h"], ["cancel", "batch-blue"]:
        assert "zoneproxy pool pause, resume or rollback blue" in run_command("shift", *command, status=1)
    assert "the pool drain blue pauses" in run_command("shift", "cancel", "drain-blue")
    assert (get_spec(api)["action"], list_names(api, SHIFTS)) == ("Pause", ["other"])
    api.apply(*shifts)
    assert run_command("shift", "cancel", "--all").count("the pool drain blue pauses") == 1
    assert list_names(api, SHIFTS) == []


def test_watch_prints_each_change_and_survives_api_errors(api, topology, run_command, pools):
    run_command("pool", "drain", *BLUE)
    renew_lease(api)
    set_status(api, "Paused", resumePhase="Shifting", blocker=make_blocker("FailedConnects"))
    output = run_command("pool", "status", "--watch", status=4)
    assert "Paused, and resumes with Shifting" in output
    assert "zoneproxy pool resume blue; or zoneproxy pool rollback blue" in output
    assert "begins with the first step" in run_command("pool", "resume")

    watch = topology.node.spawn(PROGRAM, "pool", "status", "-w", "--kubeconfig", api.write_kubeconfig("operator"))
    wait_until(lambda: "has not seen the last change" in watch.read_output())
    shift = make_drain_shift("drain-blue")
    uncovered = {"uncoveredCount": 1, "uncoveredServices": [{"service": "default/db", "reason": "ForeignSlice"}]}
    api.apply(shift)
    set_status(api, "Soaking", trafficPercent=100)
    wait_until(lambda: "blue: Soaking; traffic: 100% shifted" in watch.read_output())
    api.call_api("PATCH", f"{SHIFTS}/drain-blue/status", {"status": {"observedGeneration": 1, **uncovered}})
    wait_until(lambda: "does not cover" in watch.read_output())
    assert "does not cover 1 Service: default/db" in run_command("pool", "status")

    binding_path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/operators"
    subjects = api.call_api("GET", binding_path)["subjects"]
    api.call_api("PATCH", binding_path, {"subjects": None})
    wait_until(lambda: "retrying" in watch.read_output())
    set_status(api, "Drained")
    api.call_api("PATCH", binding_path, {"subjects": subjects})
    wait_until(lambda: not watch.is_running())
    assert watch.popen.returncode == 0
    assert re.findall(r"Z blue: (\w+)", watch.read_output()) == ["Paused", "Soaking", "Drained"]
    assert watch.read_output().count("does not cover") == 1
    assert run_command("pool", "status", "--watch", "-o", "json")["phase"] == "Drained"
