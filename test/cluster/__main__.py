"""Runs the tests of test/cluster, or a Kubernetes e2e.test, on a cluster whose nodes are namespaces.

Other arguments go to pytest. A cluster that --keep has left running is reused, and stays until --down.
"""

import argparse
import contextlib
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import time
from typing import Iterator, NoReturn, Sequence

from . import KUBECONFIG, RUN_DIRECTORY, SOURCE_DIRECTORY, images, machine, network, provision
from .api import build_admin_environment
from .node import NODES

READY_FILE = RUN_DIRECTORY / "ready"
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
E2E_DEFAULTS = (
    "--provider=skeleton",
    r"--ginkgo.focus=\[sig-network\].*(Services|Networking|EndpointSlice|Conntrack|HostPort|KubeProxy)",
    r"--ginkgo.skip=\[Disruptive\]|\[Serial\]|\[Feature:|LoadBalancer|DNS|ExternalName|evicted",
)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="scripts/test-cluster", description=__doc__, allow_abbrev=False)
    parser.add_argument("--keep", action="store_true", help="leave the cluster running afterwards")
    parser.add_argument(
        "--image",
        action="append",
        default=[],
        type=pathlib.Path,
        metavar="ARCHIVE",
        help="import an OCI or Docker image archive on every node; may be repeated",
    )
    parser.add_argument(
        "--program",
        type=pathlib.Path,
        metavar="FILE",
        help="first replace the agents, the controller and the CLI by this build of zoneproxy",
    )
    actions = parser.add_mutually_exclusive_group()
    actions.add_argument("--short", action="store_true", help="run only the tests that CI runs")
    actions.add_argument("--down", action="store_true", help="delete a kept cluster")
    actions.add_argument("--e2e", nargs=argparse.REMAINDER, help="PROGRAM [ARGS]: run this e2e.test instead")
    actions.add_argument(
        "--shell",
        nargs=argparse.REMAINDER,
        help="[NODE] [COMMAND]: run COMMAND or bash on a node of a kept cluster, or else beside it with kubectl set up",
    )
    options, pytest_arguments = parser.parse_known_args()
    if options.e2e is not None and not (options.e2e and shutil.which(options.e2e[0])):
        parser.error(f"--e2e needs an executable PROGRAM, but got {options.e2e[:1]}")
    for archive in options.image:
        if not archive.is_file():
            parser.error(f"--image {archive} is not a file")
    if options.program and not options.program.is_file():
        parser.error(f"--program {options.program} is not a file")
    return options, pytest_arguments


@contextlib.contextmanager
def enter_switch() -> Iterator[None]:
    """Child processes started in the block reach the cluster, and find its kubeconfig in their environment."""
    os.environ.update(build_admin_environment(), NO_PROXY="*")
    with contextlib.closing(network.open_namespace("switch")) as switch, switch.enter():
        yield


def run_process_group(command: Sequence[str]) -> int:
    """Returns the exit status of `command`. Its descendants are killed on return and on an interrupt."""
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            return process.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def exec_shell(arguments: list[str]) -> NoReturn:
    if not READY_FILE.exists():
        raise SystemExit("No cluster is running. Start one with: scripts/test-cluster --keep")
    node = {node.name: node for node in NODES}.get(arguments[0]) if arguments else None
    command = [*node.build_nsenter_command(), *(arguments[1:] or ["bash"])] if node else arguments or ["bash"]
    with enter_switch():
        os.execvp(command[0], command)


def import_images(archives: list[pathlib.Path]) -> None:
    for archive in archives:
        shutil.copyfile(archive, images.IMAGE_DIRECTORY / "supplied.tar")
        for node in NODES:
            node.import_image("supplied.tar")


def run_tests(options: argparse.Namespace, pytest_arguments: list[str]) -> int:
    if options.e2e:
        # A repeated flag takes its last value, except for focus and skip, which accumulate.
        supplied = {argument.lstrip("-").split("=")[0] for argument in options.e2e[1:]}
        defaults = [flag for flag in E2E_DEFAULTS if flag.lstrip("-").split("=")[0] not in supplied]
        with enter_switch():
            return run_process_group([options.e2e[0], f"--kubeconfig={KUBECONFIG}", *defaults, *options.e2e[1:]])
    selection = ["-m", "short"] if options.short else []
    command = [sys.executable, "-m", "pytest", "-v", str(SOURCE_DIRECTORY), *selection, *pytest_arguments]
    return run_process_group(command)


def main() -> int:
    options, pytest_arguments = parse_arguments()
    if options.shell is not None:
        exec_shell(options.shell)
    if options.down:
        machine.delete_cluster()
        return 0
    machine.check_requirements()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    keep = READY_FILE.exists()
    if keep and not network.find_namespace_roles():
        raise SystemExit("The kept cluster is no longer running. Delete its files with: scripts/test-cluster --down")
    try:
        if not keep:
            start_time = time.monotonic()
            machine.delete_cluster()
            machine.save_snapshot()
            print("Creating the cluster", flush=True)
            provision.create_cluster()
            print(f"The cluster was ready after {time.monotonic() - start_time:.0f} s", flush=True)
            READY_FILE.touch()
            keep = options.keep
        import_images(options.image)
        if options.program:
            provision.replace_program(options.program)
        return run_tests(options, pytest_arguments)
    except KeyboardInterrupt:
        return 130
    finally:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        if keep:
            print("The cluster is still running. Use it with --shell, and delete it with --down.")
        else:
            machine.delete_cluster()
            print("The cluster is deleted. No resource is left, and the machine's ruleset and sysctls are unchanged.")


if __name__ == "__main__":
    sys.exit(main())
