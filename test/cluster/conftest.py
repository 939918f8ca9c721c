"""Every test starts from, and restores, the state of agents.start_agents()."""

import pytest

from . import pools
from .api import run_kubectl
from .applications import delete_applications
from .node import NODES, PACKAGE_NODE
from .traffic import open_paths, wait_for_path_backends


@pytest.fixture
def paths():
    """All paths of all nodes, verified to work."""
    with open_paths(NODES) as opened:
        wait_for_path_backends(opened)
        yield opened


@pytest.fixture(scope="module")
def module_pools():
    with pools.create_pools():
        yield


@pytest.fixture
def node_pools(module_pools):
    """A blue and a green pool, without applications, cordons or a controller."""
    yield
    pools.reset_pools()
    delete_applications()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """Attaches the cluster's state to a failure, because the cluster is deleted afterwards."""
    report = (yield).get_result()
    if report.failed:
        logs = "logs --namespace=kube-system --selector=app=zoneproxy --prefix --tail=25 --ignore-errors"
        for title, read_text in (
            ("Pods", lambda: run_kubectl("get", "pods", "--all-namespaces", "--output=wide")),
            ("drains", lambda: run_kubectl("get", "nodepooldrains,zoneshifts", "--output=yaml")),
            ("DaemonSet log", lambda: run_kubectl(*logs.split())),
            ("unit log", lambda: PACKAGE_NODE.run_command("journalctl --unit 'zoneproxy*' --lines 25")),
        ):
            try:
                report.sections.append((title, read_text()))
            except AssertionError as error:
                report.sections.append((title, str(error)))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("load")
    for report in terminalreporter.getreports("passed"):
        for line in report.capstdout.splitlines():
            terminalreporter.line(f"{report.head_line} ({report.duration:.0f} s): {line}")
