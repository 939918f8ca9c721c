"""The steps `ramp` and `start` of the suite `weights`: an agent's syncs with a real API server."""

import collections
import contextlib
import re
import statistics
import time
from typing import Iterator

from lab import objects
from lab.agent import DEFAULT_FLAGS, Agent
from lab.control_plane import ControlPlane
from lab.objects import Object
from lab.topology import Topology

from .cluster import NODE_COUNT, SHIFTED_ZONE, ClusterSpec
from .prober import Prober
from .proxies import ZONE_AWARE_FLAG, Proxy, get_cpu_time, get_peak_memory, wait_until_idle
from .report import format_duration
from .scenarios import Rows

RAMP_REPETITIONS = 3
START_REPETITIONS = 5
FULL_SHIFT_SECONDS = 1.5
# The ramp has a step every 0.5 s.
RETURN_SECONDS = 3
TIMEOUT = 60
# An agent delays a read of Nodes by up to 5 ms for each Node. The rest is for the response.
MAX_NODE_READ_DELAY = NODE_COUNT * 0.005 + 0.25
SHIFT_START_MESSAGE = "shift shift applies"
FULL_SHIFT = "start of a full shift"


class MeasuredAgent:
    """A new agent on a node without rules. The constructor returns when it has read the Nodes and is idle."""

    def __init__(self, control_plane: ControlPlane, topology: Topology, spec: ClusterSpec, proxy: Proxy) -> None:
        self.control_plane, self.spec = control_plane, spec
        control_plane.attach_node(topology.node)
        flags = control_plane.get_flags()
        wait_until_idle(control_plane.api_server, 0.1)
        start_time = time.monotonic()
        self.agent = Agent(topology.node, *proxy.arguments, *DEFAULT_FLAGS, *flags, "--v=4")
        prober = Prober(topology, spec.family.get_cluster_ip(spec.probed_index), TIMEOUT)
        start_duration = prober.measure_until(start_time, bool)
        assert start_duration, f"the agent has no rules after {TIMEOUT} s:\n{self.agent.read_log()[-3000:]}"
        self.start_duration = start_duration
        # The list of Nodes follows the first sync, and a zone-aware agent has no weights before it.
        self.wait_for_node_reads()

    def wait_for_node_reads(self) -> None:
        self.agent.wait_for_timers(MAX_NODE_READ_DELAY)
        wait_until_idle(self.agent.process, 0.1)

    def list_sync_durations(self, after: str = "serving") -> list[float]:
        """Returns the durations of the syncs that follow the last log line with the text `after`."""
        _, separator, log = self.agent.read_log().rpartition(after)
        assert separator, f"no {after!r} in:\n{log[-3000:]}"
        return [float(value) / 1000 for value in re.findall(r"synced \d+ changed \w+ in (\S+) ms", log)]

    def apply_and_wait(self, item: Object) -> None:
        with self.agent.wait_for_sync():
            self.control_plane.apply(item)
        wait_until_idle(self.agent.process, 0.1)

    def delete_and_wait(self, item: Object) -> None:
        with self.agent.wait_for_sync():
            self.control_plane.delete(item)
        wait_until_idle(self.agent.process, 0.1)

    def measure_ramp(self, target: Object) -> dict[str, float]:
        shift = objects.make_shift(seconds=FULL_SHIFT_SECONDS, returnSeconds=RETURN_SECONDS, **target)
        self.control_plane.apply(shift)
        time.sleep(FULL_SHIFT_SECONDS + RETURN_SECONDS)
        wait_until_idle(self.agent.process, 0.2)
        final_syncs = self.list_sync_durations(after="no longer applies")
        first_step, *later_steps = self.list_sync_durations(after="has expired")[: -len(final_syncs)]
        durations = {
            FULL_SHIFT: self.list_sync_durations(after=SHIFT_START_MESSAGE)[0],
            "first step of the ramp": first_step,
            "later step of the ramp": statistics.median(later_steps),
            "end of the ramp": final_syncs[0],
        }
        self.delete_and_wait(shift)
        return durations

    def measure_partial_shift(self, target: Object) -> dict[str, float]:
        shift = objects.make_shift(percent=30, **target)
        self.apply_and_wait(shift)
        duration = self.list_sync_durations(after=SHIFT_START_MESSAGE)[0]
        self.delete_and_wait(shift)
        return {"start of a partial shift": duration}

    def measure_node_addition(self) -> float:
        """Returns the time in the syncs for a new Node and its first endpoint."""
        family = self.spec.family
        node = objects.make_node("joined", "a", [family.get_peer_ip(1000)])
        service = objects.make_service("joined", [family.get_cluster_ip(self.spec.probed_index + 2)])
        endpoint = objects.make_endpoint(family.get_remote_ip(2), "a", "joined")
        endpoints = objects.make_endpoint_slice("joined", [endpoint])
        self.apply_and_wait(service)
        previous_count = len(self.list_sync_durations())
        self.control_plane.apply(node, endpoints)
        self.wait_for_node_reads()
        duration = sum(self.list_sync_durations()[previous_count:])
        self.control_plane.delete(endpoints, service, node)
        return duration


@contextlib.contextmanager
def start_agent(control_plane: ControlPlane, spec: ClusterSpec, proxy: Proxy) -> Iterator[MeasuredAgent]:
    with Topology(control_plane.directory) as topology:
        yield MeasuredAgent(control_plane, topology, spec, proxy)
    time.sleep(0.5)  # the kernel is still freeing the rules


def measure_ramps(control_plane: ControlPlane, spec: ClusterSpec, proxy: Proxy) -> Rows:
    """Each node shift has a new agent, because a second one would find the first one's chains."""
    targets: dict[str, Object] = {"zone": {"zone": SHIFTED_ZONE}, "node pool": {"nodes": spec.list_pool_nodes()}}
    samples: dict[str, dict[str, list[float]]] = {name: collections.defaultdict(list) for name in targets}
    for _ in range(RAMP_REPETITIONS):
        for measure in MeasuredAgent.measure_ramp, MeasuredAgent.measure_partial_shift:
            with start_agent(control_plane, spec, proxy) as agent:
                for name, target in targets.items():
                    for path, duration in measure(agent, target).items():
                        samples[name][path].append(duration)
    rows = [[f"sync at {spec}", *targets]]
    for path in samples["zone"]:
        medians = [(statistics.median(paths[path]), statistics.median(paths[FULL_SHIFT])) for paths in samples.values()]
        rows.append([path, *(f"{format_duration(value)} ({value / base:.2f})" for value, base in medians)])
    return rows


def measure_starts(control_plane: ControlPlane, spec: ClusterSpec, proxy: Proxy) -> Rows:
    proxies = {"plain": proxy, "zone-aware": proxy.add_flags(ZONE_AWARE_FLAG)}
    samples: dict[str, dict[str, list[float]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for _ in range(START_REPETITIONS):
        for name, variant_proxy in proxies.items():
            with start_agent(control_plane, spec, variant_proxy) as agent:
                figures = {
                    "cold start": agent.start_duration,
                    "syncs after the Node list": sum(agent.list_sync_durations()),
                    "CPU to start": get_cpu_time(agent.agent.process),
                    "peak RSS": get_peak_memory(agent.agent.process),
                    "syncs for a new Node": agent.measure_node_addition(),
                }
            for path, value in figures.items():
                samples[path][name].append(value)
    rows = [[f"median of {START_REPETITIONS} at {spec}", *proxies, "ratio"]]
    for path, values in samples.items():
        plain, zone_aware = (statistics.median(values[name]) for name in proxies)
        cells = (f"{value:.1f} MiB" if "RSS" in path else format_duration(value) for value in (plain, zone_aware))
        rows.append([path, *cells, f"{zone_aware / plain:.2f}"])
    return rows
