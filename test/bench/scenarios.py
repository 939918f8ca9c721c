"""Selects a suite's scenarios, and runs them."""

import argparse
import concurrent.futures
import multiprocessing
import sys
from typing import Callable, Iterable, Sequence

Rows = list[list[str]]

# The child processes inherit these, because closures and open namespaces cannot be pickled.
_measurements: list[Callable[[], Rows]] = []


def select_scenarios(options: argparse.Namespace, names: Iterable[str]) -> list[str]:
    """Returns those of `names` that --scenarios lists, or all without that option."""
    known_names = list(names)
    for name in options.scenarios or ():
        if name not in known_names:
            sys.exit(f"{options.suite} has no scenario {name}; its scenarios are {', '.join(known_names)}")
    return [name for name in known_names if not options.scenarios or name in options.scenarios]


def _run_measurement(index: int) -> Rows:
    return _measurements[index]()


def run_side_by_side(measurements: Sequence[Callable[[], Rows]], process_count: int = 2) -> Rows:
    """Runs `measurements` in child processes, and returns their rows in order. Load forks, which rules out threads."""
    _measurements[:] = measurements
    with concurrent.futures.ProcessPoolExecutor(process_count, multiprocessing.get_context("fork")) as executor:
        return [row for rows in executor.map(_run_measurement, range(len(measurements))) for row in rows]
