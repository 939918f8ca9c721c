import json
import os
import subprocess
import sys

from lab import ROOT


def test_the_benchmark_runs_and_measures_its_baselines(kubernetes, tmp_path):
    steps = ["--steps", "change", "service", "shift"]
    subprocess.run(
        [sys.executable, "-m", "bench", "scale", "--sizes", "10x3-mixed", "--modes", *steps],
        cwd=ROOT / "test",
        env={**os.environ, "BENCH_RESULTS": str(tmp_path)},
        check=True,
    )
    figures = json.loads((tmp_path / "scale-10x3-mixed.json").read_text())["figures"]
    for path in "cold start", "endpoint change", "Service added", "Service removed", "zone shift":
        assert figures[path]["zoneproxy"] and figures[path]["baseline"]
