"""A damaged shifts.json."""

import json

import pytest

from lab.agent import get_state_directory
from lab.objects import make_endpoint, make_endpoint_slice, make_service, make_shift
from lab.topology import V4
from lab.traffic import probe_backends

BACKENDS = {zone: V4.get_remote_ip(index) for index, zone in enumerate("abc", 1)}
VALID = make_shift("valid", seconds=86400, zone="b")


def format_file(shifts):
    return json.dumps({"version": 1, "shifts": shifts})


DAMAGED_FILES = {
    "scalar-items": (format_file([7, VALID, None]), True),
    "no-name": (format_file([VALID, {"spec": VALID["spec"]}]), True),
    "invalid-spec": (format_file([make_shift("invalid", zone="a", expiresAt="soon"), VALID]), True),
    "repeated-name": (format_file([VALID, make_shift("valid", zone="a")]), True),
    "no-list": (format_file(VALID), False),
    "trailing-data": (format_file([]) + format_file([VALID]), False),
}


@pytest.mark.parametrize("name", DAMAGED_FILES)
def test_a_corrupt_file_is_renamed_and_its_valid_shifts_apply(topology, manifests, start_agent, run_zoneproxy, name):
    content, has_valid_shift = DAMAGED_FILES[name]
    state_directory = get_state_directory(topology.node)
    state_directory.mkdir()
    (state_directory / "shifts.json").write_text(content)
    endpoints = [make_endpoint(address, zone) for zone, address in BACKENDS.items()]
    manifests.apply(make_service("web", [V4.get_cluster_ip()]), make_endpoint_slice("web", endpoints))
    agent = start_agent(manifests)
    assert agent.read_log().count("shifts.json is invalid") == 1

    listed = run_zoneproxy("shift", "list", "--local")
    assert (listed.returncode, listed.stderr) == (0, "") and ("valid" in listed.stdout) == has_valid_shift
    started = run_zoneproxy("shift", "start", "c", "--for", "1m", "--local", "--force")
    assert started.returncode == 0, started.stderr
    assert probe_backends(topology.pod, V4.get_cluster_ip(), 80) == {
        BACKENDS[zone] for zone in ("a" if has_valid_shift else "ab")
    }
    assert (state_directory / "shifts.json.unreadable").read_text() == content
    assert len(json.loads((state_directory / "shifts.json").read_text())["shifts"]) == (2 if has_valid_shift else 1)
