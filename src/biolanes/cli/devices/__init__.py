"""`biolanes devices`: the place tree, the instruction set and the GPUs."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from biolanes import InputError, flow, lanes
from biolanes.cli.options import Parser, whole_number
from biolanes.flow.device.cuda import describe_gpus


def configure(parser: Parser) -> None:
    only_one = parser.add_mutually_exclusive_group().add_argument
    only_one("--json", action="store_true", help="print one JSON object, for programs")
    only_one("--check", action="store_true", help="run each toolkit on the CPU and a GPU; compare results and times")
    add = parser.add_argument_group("with --check").add_argument
    add("--device", dest="gpu", metavar="D", help="cuda or cuda:N (default: cuda)")
    add("--seconds", type=whole_number(0), metavar="N", help="about how long to run, beside compiling (default: 20)")
    add("--only", action="append", metavar="JOB", help="run just the jobs whose names start so")


def run(options: argparse.Namespace) -> None:
    if not options.check and (options.gpu, options.seconds, options.only) != (None, None, None):
        raise InputError("--device, --seconds and --only go with --check")
    _describe(options)
    if options.check:
        from biolanes.cli.devices.check import check

        check(options.gpu or "cuda", 20 if options.seconds is None else options.seconds, options.only or ())


def _describe(options: argparse.Namespace) -> None:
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
    if not options.check:
        print(*_tree_lines(tree), "", sep="\n")
    print(f"Instruction set: {instruction_set}\nDefault threads: {threads}")
    for gpu in gpus:
        gibibytes = gpu["memory_bytes"] / 2**30
        print(f"{gpu['name']}: {gpu['model']}, compute capability {gpu['compute_capability']}, {gibibytes:.0f} GiB")
    if not options.check:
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
