"""`biolanes devices`: the place tree, the instruction set and the GPUs."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from biolanes import InputError, flow, lanes
from biolanes.cli.options import Parser
from biolanes.flow.device.cuda import describe_gpus


def configure(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, for programs")


def run(options: argparse.Namespace) -> None:
    try:
        gpus = describe_gpus()
        no_gpu = None
    except InputError as error:
        gpus = []
        no_gpu = str(error)
    cpu = flow.machine()
    tree = flow.Place(cpu.name, *cpu.children, *(flow.Place(gpu["name"], kind="device") for gpu in gpus), kind=cpu.kind)
    instruction_set = lanes.host_target().name
    threads = flow.default_threads()
    if options.json:
        facts = {"instruction_set": instruction_set, "threads": threads, "gpus": gpus, "places": _as_data(tree)}
        print(json.dumps(facts, indent=2))
        return
    print(*_tree_lines(tree), "", sep="\n")
    print(f"Instruction set: {instruction_set}\nDefault threads: {threads}")
    for gpu in gpus:
        gibibytes = gpu["memory_bytes"] / 2**30
        print(f"{gpu['name']}: {gpu['model']}, compute capability {gpu['compute_capability']}, {gibibytes:.0f} GiB")
    print(f"GPUs: none ({no_gpu})" if no_gpu else "A GPU is used only with --device cuda or cuda:N.")


def _as_data(place: flow.Place) -> dict[str, Any]:
    children = [_as_data(child) for child in place.children]
    return {"name": place.name, "kind": place.kind, "cpus": sorted(place.cpus), "children": children}


def _tree_lines(place: flow.Place) -> Iterator[str]:
    yield place.name
    for child in place.children:
        first, later = ("`-- ", "    ") if child is place.children[-1] else ("|-- ", "|   ")
        for number, line in enumerate(_tree_lines(child)):
            yield (later if number else first) + line
