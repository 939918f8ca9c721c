import os

import pytest

from lab import objects
from lab.agent import COMMON_FLAGS, DEFAULT_FLAGS, PROGRAM, Agent, Manifests, get_directory_flags, get_runtime_directory
from lab.control_plane import ControlPlane, find_missing_programs
from lab.topology import FAMILIES, NODE_NAME, V4, V6, Topology


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "kubernetes" in item.fixturenames or parameters.get("source") == "api":
            item.add_marker("cluster")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nIn CI a skipped test is a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(params=FAMILIES, ids=lambda family: family.name)
def family(request):
    return request.param


@pytest.fixture
def topology(tmp_path):
    with Topology(tmp_path) as topology:
        yield topology


@pytest.fixture
def own_node():
    return objects.make_node(NODE_NAME, "a", [V4.node, V6.node], podCIDRs=[V4.pod_range, V6.pod_range])


@pytest.fixture
def manifests(tmp_path, own_node):
    manifests = Manifests(tmp_path / "manifests")
    manifests.apply(own_node)
    return manifests


@pytest.fixture(scope="session")
def kubernetes():
    if find_missing_programs():
        pytest.skip(
            f"{', '.join(find_missing_programs())} not found on PATH; scripts/test installs them with micromamba"
        )


@pytest.fixture(scope="session")
def shared_control_plane(kubernetes, tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control")) as control_plane:
        control_plane.install_manifests()
        control_plane.install_slice_policy()
        yield control_plane


@pytest.fixture
def api(shared_control_plane, topology, own_node):
    """The shared control plane, reachable from `topology.node`. Initially it holds only the Node `own_node`."""
    shared_control_plane.attach_node(topology.node)
    shared_control_plane.apply(own_node)
    yield shared_control_plane
    shared_control_plane.delete_objects()


@pytest.fixture
def create_control_plane(kubernetes, topology, own_node, tmp_path):
    """Returns a factory of private control planes, for tests that stop or reconfigure one. deploy/ is not applied."""
    control_planes = []

    def create(*flags):
        (tmp_path / "control").mkdir()
        control_planes.append(ControlPlane(tmp_path / "control", *flags))
        control_planes[-1].attach_node(topology.node)
        control_planes[-1].apply(own_node)
        return control_planes[-1]

    yield create
    for control_plane in control_planes:
        control_plane.close()


@pytest.fixture(params=["manifests", "api"])
def source(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def start_agent(topology):
    """Returns a function that starts an agent on `topology.node`. Agents left running must exit with status 0."""
    agents = []

    def start(source, *flags, wait=True, cluster_cidr=True, program=PROGRAM, **options):
        agents.append(
            Agent(
                topology.node,
                program,
                "run",
                *(DEFAULT_FLAGS if cluster_cidr else COMMON_FLAGS),
                *(source.get_flags() if source else ()),
                *flags,
                **options,
            )
        )
        return agents[-1].wait_until_serving() if wait else agents[-1]

    yield start
    for agent in agents:
        print(agent.read_log()[-6000:])
        if agent.process.popen.returncode is None:
            agent.stop()


@pytest.fixture
def run_zoneproxy(topology):
    """Returns a function that runs a zoneproxy command on `topology.node` and returns the completed process."""

    def run_command(*arguments, **options):
        command, *flags = arguments
        if command == "run":
            flags = [*get_directory_flags(topology.node), *flags]
        elif command in ("status", "top", "explain", "events") or "--local" in flags:
            flags += ["--runtime-dir", get_runtime_directory(topology.node)]
        return topology.node.try_run(PROGRAM, command, *flags, **options)

    return run_command


@pytest.fixture
def operator_role(api):
    """Binds the user "operator" to the ClusterRole zoneproxy-operator."""
    api.apply(
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "operators"},
            "subjects": [{"kind": "Group", "name": "operators"}],
            "roleRef": {"kind": "ClusterRole", "name": "zoneproxy-operator"},
        }
    )
