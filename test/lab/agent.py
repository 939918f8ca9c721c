"""The agent process under test, and a manifest directory as its object source."""

import contextlib
import json
import os
import pathlib
import re
import time
import zlib
from typing import Any, Iterator

from . import ROOT, WAIT_TIMEOUT, wait_until
from .netns import Argument, Namespace
from .objects import Object
from .topology import CLUSTER_CIDRS, NODE_NAME
from .traffic import fetch_url

RELEASE_PROGRAM = ROOT / "build/zoneproxy"
PROGRAM = pathlib.Path(os.environ.get("ZONEPROXY", RELEASE_PROGRAM))

# An upper bound in seconds: notifications are read every 0.1 s, and a missed one causes a repair 0.5 s later.
DRIFT_DETECTION_DELAY = 0.7

# nf_conntrack_max is global to the machine, so no proxy in a test may set it.
COMMON_FLAGS = ("--hostname-override", NODE_NAME, "--conntrack-max-per-core=0")
DEFAULT_FLAGS = (*COMMON_FLAGS, "--cluster-cidr", CLUSTER_CIDRS)


def get_runtime_directory(node: Namespace) -> pathlib.Path:
    """Its name is short, because the path of the control socket may have at most 107 bytes."""
    return node.directory / f"{zlib.crc32(node.name.encode()):08x}.run"


def get_state_directory(node: Namespace) -> pathlib.Path:
    return node.directory / f"{node.name}.state"


def get_directory_flags(node: Namespace) -> list[Argument]:
    """Returns flags that keep an agent on `node` out of the machine's /run and /var/lib."""
    return ["--runtime-dir", get_runtime_directory(node), "--state-dir", get_state_directory(node)]


class Agent:
    def __init__(self, node: Namespace, *arguments: Argument, **options: Any) -> None:
        """`arguments` is the whole command line."""
        self.node = node
        self.process = node.spawn(*arguments, *get_directory_flags(node), **options)

    def read_log(self) -> str:
        return self.process.read_output()

    def wait_for_log(self, pattern: str, count: int = 1, timeout: float = WAIT_TIMEOUT) -> None:
        def is_logged() -> bool:
            was_running = self.process.is_running()
            log = self.read_log()
            if len(re.findall(pattern, log)) >= count:
                return True
            if not was_running:
                raise RuntimeError(f"the agent has exited:\n{log}")
            raise AssertionError(f"no {pattern!r} in:\n{log[-4000:]}")

        wait_until(is_logged, timeout, interval=0.005)

    def wait_until_serving(self, timeout: float = WAIT_TIMEOUT) -> "Agent":
        self.wait_for_log(r"serving \d+", timeout=timeout)
        return self

    def stop(self) -> None:
        """Requires exit status 0, which also means that no sanitizer has reported an error or a leak."""
        status = self.process.stop()
        assert status == 0, f"the agent exited with {status}:\n{self.read_log()[-8000:]}"

    def get_metrics(self) -> dict[str, float]:
        """Maps each series, such as 'name{label="value"}', to its value."""
        response = fetch_url(self.node, "127.0.0.1", 10249, "/metrics")
        assert response.status == 200, f"GET /metrics returned status {response.status}"
        metrics = {}
        for line in response.text.splitlines():
            if not line.startswith("#"):
                series, value = line.rsplit(" ", 1)
                metrics[series] = float(value)
        return metrics

    def get_metric(self, name: str, **labels: str) -> float:
        """Returns the sum of the series of `name` that have all `labels`. Raises LookupError if there is none."""
        candidates = {series: value for series, value in self.get_metrics().items() if series.split("{")[0] == name}
        pairs = [f'{label}="{value}"' for label, value in labels.items()]
        values = [value for series, value in candidates.items() if all(pair in series for pair in pairs)]
        if not values:
            raise LookupError(f"{name} has no series with the labels {labels}; its series are {list(candidates)}")
        return sum(values)

    def get_sync_count(self) -> float:
        return self.get_metric("kubeproxy_sync_proxy_rules_duration_seconds_count", ip_family="IPv4")

    @contextlib.contextmanager
    def wait_for_sync(self) -> Iterator[None]:
        """At the end of the block, waits until the agent has completed one more sync than at its start."""
        previous_count = self.get_sync_count()
        yield
        wait_until(lambda: self.get_sync_count() > previous_count, interval=0.005)

    def wait_for_event_loop(self) -> None:
        """Returns after the event handler that is running now. The same thread answers HTTP requests."""
        wait_until(self.get_metrics)

    def wait_for_timers(self, max_delay: float) -> None:
        """Returns after all work that is scheduled for the next `max_delay` seconds, including conntrack dumps.

        Use it only for a timer whose expiry has no observable effect in a correct agent.
        """
        self.wait_for_event_loop()
        time.sleep(max_delay)
        self.wait_for_event_loop()
        wait_until(lambda: len(os.listdir(f"/proc/{self.process.pid}/task")) == 1)
        self.wait_for_event_loop()


class Manifests:
    """A manifest directory. `apply`, `delete` and `get_flags` match those of ControlPlane."""

    def __init__(self, directory: pathlib.Path) -> None:
        self.directory = directory
        directory.mkdir(exist_ok=True)

    def get_flags(self) -> list[Argument]:
        return ["--manifests", self.directory]

    def write(self, name: str, content: bytes) -> None:
        temporary_path = self.directory / ".draft"
        temporary_path.write_bytes(content)
        temporary_path.rename(self.directory / name)

    def write_list(self, name: str, items: list[Object]) -> None:
        self.write(name, json.dumps({"kind": "List", "items": items}).encode())

    def _get_file_name(self, item: Object) -> str:
        metadata = item["metadata"]
        return f"{item['kind']}.{metadata.get('namespace', '')}.{metadata['name']}.json"

    def apply(self, *items: Object) -> None:
        for item in items:
            self.write(self._get_file_name(item), json.dumps(item).encode())

    def delete(self, *items: Object) -> None:
        for item in items:
            (self.directory / self._get_file_name(item)).unlink()
