"""Reads an agent's health decisions, and their times, from its log."""

import datetime
import re
import time
from typing import Optional

from lab.netns import Process
from lab.simulated_nodes import SimulatedNode

# The group of each is what was excluded.
NODE_EXCLUSION = r"node (\S+) is dead"
ZONE_EXCLUSION = r"zone (\S+) is (?:unreachable|degraded)"
EJECTION = r"endpoint (\S+) .*is ejected"


def find_log_times(process: Process, pattern: str) -> dict[str, float]:
    """Maps each value of the group in `pattern` to the time of its first line, on the monotonic clock."""
    clock_offset = time.monotonic() - time.time()
    return {
        subject: datetime.datetime.fromisoformat(timestamp + "+00:00").timestamp() + clock_offset
        for timestamp, subject in reversed(re.findall(rf"^(\S+)Z .*?{pattern}", process.read_output(), re.M))
    }


def count_log_lines(process: Process, pattern: str) -> int:
    return len(re.findall(pattern, process.read_output()))


def find_exclusion_times(process: Process, members: list[SimulatedNode]) -> dict[SimulatedNode, float]:
    """Returns when each of `members` was first excluded, alone or with its zone."""
    node_times, zone_times = find_log_times(process, NODE_EXCLUSION), find_log_times(process, ZONE_EXCLUSION)
    exclusion_times = {}
    for member in members:
        candidates: list[Optional[float]] = [node_times.get(member.name), zone_times.get(member.zone)]
        if any(candidates):
            exclusion_times[member] = min(filter(None, candidates))
    return exclusion_times
