import argparse
import os
import pathlib
import platform
import re
import signal
import subprocess
import sys

from lab.agent import RELEASE_PROGRAM
from lab.control_plane import find_missing_programs

from . import (
    conntrack,
    correlated,
    cost,
    drain,
    ejection,
    false_positives,
    growth,
    limits,
    locality,
    marks,
    neighbours,
    on_call,
    outage,
    packets,
    paths,
    pool_plan,
    publish,
    scale,
    soak,
    top,
    weights,
)
from .cluster import VARIANTS, ClusterSpec
from .proxies import make_kube_proxy, make_zoneproxy
from .workloads import WORKLOADS

SUITES = {
    "scale": scale,
    "packets": packets,
    "locality": locality,
    "weights": weights,
    "conntrack": conntrack,
    "drain": drain,
    "neighbours": neighbours,
    "outage": outage,
    "paths": paths,
    "marks": marks,
    "on-call": on_call,
    "correlated": correlated,
    "ejection": ejection,
    "cost": cost,
    "top": top,
    "pool-plan": pool_plan,
    "calm": false_positives,
    "limits": limits,
    "growth": growth,
    "soak": soak,
    "publish": publish,
}
STEPS_BY_SUITE = {
    "scale": list(scale.STEPS),
    "marks": list(marks.STEPS),
    "on-call": list(on_call.STEPS),
    "weights": list(weights.STEPS),
}


def parse_arguments() -> argparse.Namespace:
    suites = {name: str(suite.__doc__).splitlines()[0] for name, suite in SUITES.items()}
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures zoneproxy beside kube-proxy, with real packets.",
        epilog="\n\n".join(
            heading + "".join(f"\n  {name:11}{text}" for name, text in entries.items())
            for heading, entries in (("suites:", suites), ("variants:", VARIANTS))
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("suite", nargs="?", choices=SUITES, default="scale")
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=ClusterSpec.parse,
        metavar="SERVICESxENDPOINTS[-VARIANT]",
        help="if the suite has any",
    )
    parser.add_argument(
        "--steps",
        nargs="*",
        metavar="STEP",
        help="; ".join(f"of {name}: {', '.join(steps)}" for name, steps in STEPS_BY_SUITE.items()) + " (default: all)",
    )
    parser.add_argument(
        "--scenarios",
        nargs="+",
        metavar="NAME",
        help="of locality, outage, paths, correlated, ejection, cost or top (default: all)",
    )
    parser.add_argument(
        "--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="the clients of outage (default: all sets)"
    )
    parser.add_argument(
        "--modes",
        nargs="*",
        choices=("nftables", "iptables"),
        default=["nftables", "iptables"],
        help="kube-proxy's modes (default: both); give none to leave it out",
    )
    parser.add_argument("--kube-proxy", default="kube-proxy", metavar="PROGRAM")
    parser.add_argument("--zoneproxy", type=pathlib.Path, default=RELEASE_PROGRAM, metavar="PROGRAM")
    parser.add_argument(
        "--limit",
        dest="timeout",
        type=float,
        metavar="SECONDS",
        help="how long to wait for one result (default: 60; packets: 1800)",
    )
    parser.add_argument("--minutes", type=float, help="how long a long suite runs")
    options = parser.parse_args()
    known_steps = STEPS_BY_SUITE.get(options.suite, scale.STEPS)
    if options.steps is None:
        options.steps = list(known_steps)
    for step in options.steps:
        if step not in known_steps:
            parser.error(f"{options.suite} has no step {step}; its steps are {', '.join(known_steps)}")
    return options


def describe_versions(options: argparse.Namespace) -> str:
    def get_version(program: str, word: int = -1) -> str:
        return subprocess.check_output([program, "--version"], text=True).split()[word].lstrip("v")

    processor = re.findall(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return (
        f"{os.cpu_count()} cores ({processor[0]}), "
        f"Linux {platform.release().split('-')[0]}, nft {get_version('nft', 1)}, "
        f"kube-apiserver {get_version('kube-apiserver')} and kube-proxy {get_version(options.kube_proxy)}"
    )


def main() -> None:
    options = parse_arguments()
    if find_missing_programs():
        sys.exit(f"The benchmarks need {', '.join(find_missing_programs())} on PATH, or micromamba to install them.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options.versions = describe_versions(options)
    print(options.versions, end="\n\n", flush=True)
    proxies = [
        make_zoneproxy(options.zoneproxy),
        *(make_kube_proxy(options.kube_proxy, mode) for mode in options.modes),
    ]
    try:
        SUITES[options.suite].run_suite(options, proxies)
    except KeyboardInterrupt:
        sys.exit(130)


main()
