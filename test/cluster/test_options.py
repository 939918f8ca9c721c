"""The options of scripts/test-cluster that act on the running cluster. A shell script replaces e2e.test."""

import subprocess

import pytest

from lab import ROOT

from . import images
from .node import NODES

FAKE_E2E_SCRIPT = """#!/bin/sh
printf '%s\\n' "$@"
env -u KUBECONFIG kubectl "$1" get nodes --output=name && exit 7
"""

pytestmark = pytest.mark.short


def run_script(*arguments, **options):
    command = [ROOT / "scripts/test-cluster", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_e2e_gets_the_kubeconfig_the_images_and_the_arguments(tmp_path):
    (tmp_path / "e2e.test").write_text(FAKE_E2E_SCRIPT)
    (tmp_path / "e2e.test").chmod(0o755)
    (tmp_path / "root/data").mkdir(parents=True)
    images.write_archive(tmp_path / "image.tar", "localhost/supplied:test", tmp_path / "root", [])

    result = run_script("--image", "image.tar", "--e2e", "./e2e.test", "-ginkgo.skip=UDP", cwd=tmp_path)
    lines = result.stdout.splitlines()
    assert result.returncode == 7, result.stderr
    assert [line for line in lines if "ginkgo.skip" in line] == ["-ginkgo.skip=UDP"]
    assert any(line.startswith(r"--ginkgo.focus=\[sig-network\]") for line in lines)
    for node in NODES:
        assert f"node/{node.name}" in lines
        assert "localhost/supplied:test" in node.run_command("ctr --namespace k8s.io images list --quiet")


def test_shell_runs_commands_on_a_node_and_beside_the_cluster():
    assert run_script("--shell", "worker-2", "uname", "-n").stdout == "worker-2\n"
    assert "worker-2" in run_script("--shell", "kubectl", "get", "nodes").stdout


@pytest.mark.parametrize("option", ["--e2e", "--image", "--program"])
def test_a_missing_file_is_a_usage_error(option):
    result = run_script(option, "./missing")
    assert result.returncode == 2 and "missing" in result.stderr
