"""Progress on standard error, tables on standard output, and results kept for `publish`."""

import collections
import json
import os
import pathlib
import sys
import time
from typing import Any, Iterable, Optional, Sequence

from lab import ROOT
from lab.traffic import Load

START_TIME = time.monotonic()
RESULTS = pathlib.Path(os.environ.get("BENCH_RESULTS", ROOT / "build/bench"))


def report_progress(text: str) -> None:
    print(f"[{time.monotonic() - START_TIME:5.0f} s] {text}", file=sys.stderr, flush=True)


def format_duration(value: Optional[float]) -> str:
    if value is None:
        return "over the limit"
    if value >= 0.9995:
        return f"{value:.3g} s"
    return f"{value * 1000:.{2 if value < 0.01 else 3}g} ms"


def format_failures(errors: Iterable[Optional[str]], request_count: int) -> str:
    error_counts = collections.Counter(errors)
    details = ", ".join(f"{count} {error}" for error, count in error_counts.most_common())
    return f"{error_counts.total()} of {request_count}" + (f" ({details})" if details else "")


def format_load_failures(load: Load) -> str:
    return format_failures((request.outcome for request in load.get_failures()), len(load.requests))


def format_markdown(rows: Sequence[Sequence[str]], aligned: bool) -> str:
    widths = [max(len(row[column]) for row in rows) if aligned else 0 for column in range(len(rows[0]))]
    lines = [rows[0], ["-" * (width or 3) for width in widths], *rows[1:]]
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print(format_markdown(rows, aligned=True), flush=True)


def save_results(name: str, versions: str, figures: Any) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps({"versions": versions, "figures": figures}))


def load_results(name: str) -> Any:
    return json.loads((RESULTS / f"{name}.json").read_text())
