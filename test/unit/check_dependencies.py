"""Checks that files have no dependency cycle, and that directories depend only on lower layers.

A file depends on the headers that it includes, and on the files that define the symbols that its object uses.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import deque
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Each directory may use those listed, and all that they may use.
LOWER_LAYERS = {
    "base": "",
    "aws": "base",
    "cluster": "base",
    "config": "base",
    "host": "base",
    "netlink": "cluster",
    "decode": "cluster",
    "kube": "decode",
    "manifest": "decode",
    "snapshot": "cluster",
    "survey": "cluster",
    "routing": "cluster",
    "dataplane": "routing netlink",
    "health": "netlink",
    "traffic": "netlink",
    "sysctl": "config netlink",
    "firewall": "dataplane",
    "migration": "firewall host",
    "check": "config health kube migration",
    "drain": "dataplane health",
    "readers": "kube",
    "marking": "readers routing",
    "outage": "health kube routing",
    "workloads": "kube",
    "pool": "workloads",
    "controller": "aws marking outage pool survey",
    "agent": "check drain manifest snapshot sysctl traffic",
    "server": "agent survey",
    "cli": "controller server",
    "main.c": "cli",
}

# For each file, the files that it depends on, with a symbol or "#include" as the reason.
Graph = dict[str, dict[str, str]]


def get_layer(path: str) -> str:
    return Path(path).parts[1]


def get_allowed_layers(layer: str) -> set[str]:
    return {layer}.union(*(get_allowed_layers(lower) for lower in LOWER_LAYERS[layer].split()))


def read_includes() -> Graph:
    graph: Graph = {}
    for path in sorted([*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("include/**/*.h")]):
        names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
        headers = [f"include/{name}" for name in names if (ROOT / "include" / name).exists()]
        graph[str(path.relative_to(ROOT))] = dict.fromkeys(headers, "#include")
    return graph


def find_objects(build_directory: Path) -> dict[str, Path]:
    """Maps each source file under src/ to its object file."""
    objects = {}
    for entry in json.loads((build_directory / "compile_commands.json").read_text()):
        source = Path(entry["directory"], entry["file"]).resolve()
        if source.is_relative_to(ROOT / "src"):
            objects[str(source.relative_to(ROOT))] = Path(entry["directory"], entry["output"])
    if not objects:
        sys.exit(f"{build_directory} compiles no file under {ROOT / 'src'}")
    return objects


def list_symbols(objects: dict[str, Path], option: str) -> list[tuple[str, str]]:
    """Returns the source file and the name of each symbol that nm's `option` selects."""
    sources = {str(object_file): source for source, object_file in objects.items()}
    command = ["nm", "--portability", "--print-file-name", "--extern-only", option, *sources]
    lines = [line.rsplit(": ", 1) for line in subprocess.check_output(command, text=True).splitlines()]
    return [(sources[object_file], fields.split()[0]) for object_file, fields in lines]


def add_symbol_references(graph: Graph, objects: dict[str, Path]) -> None:
    definitions = {symbol: source for source, symbol in list_symbols(objects, "--defined-only")}
    for source, symbol in list_symbols(objects, "--undefined-only"):
        if symbol in definitions:
            graph[source].setdefault(definitions[symbol], symbol)


def find_shortest_cycle(graph: Graph, start: str) -> list[str]:
    """Returns the files of the shortest cycle through `start`, or an empty list."""
    paths = deque([[start]])
    visited = {start}
    while paths:
        path = paths.popleft()
        if start in graph[path[-1]]:
            return path
        for dependency in sorted(graph[path[-1]].keys() - visited):
            visited.add(dependency)
            paths.append([*path, dependency])
    return []


def describe_cycles(graph: Graph) -> list[str]:
    descriptions: dict[frozenset[str], str] = {}
    for start in graph:
        cycle = find_shortest_cycle(graph, start)
        if cycle:
            edges = zip(cycle, [*cycle[1:], start])
            steps = "".join(f" -> {target} ({graph[source][target]})" for source, target in edges)
            descriptions.setdefault(frozenset(cycle), f"cycle: {start}{steps}")
    return list(descriptions.values())


def describe_layer_violations(graph: Graph) -> list[str]:
    descriptions = []
    for source, dependencies in graph.items():
        layer = get_layer(source)
        if layer not in LOWER_LAYERS:
            descriptions.append(f"{source}: {layer} is missing from LOWER_LAYERS")
            continue
        allowed_layers = get_allowed_layers(layer)
        for target, reason in dependencies.items():
            if get_layer(target) not in allowed_layers:
                descriptions.append(f"{layer} must not use {get_layer(target)}: {source} -> {target} ({reason})")
    return descriptions


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_directory", type=Path, help="a meson build directory in which zoneproxy is built")
    graph = read_includes()
    add_symbol_references(graph, find_objects(parser.parse_args().build_directory))
    problems = describe_cycles(graph) + describe_layer_violations(graph)
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
