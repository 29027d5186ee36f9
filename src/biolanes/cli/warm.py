"""`biolanes warm`: compile every kernel ahead of use."""

import argparse
import re
from pathlib import Path

from biolanes import InputError, lanes
from biolanes.cli.compiling import helpers_for
from biolanes.cli.options import Parser, whole_number
from biolanes.files import kinds
from biolanes.files.guarding import Guard
from biolanes.files.writing import open_output
from biolanes.lanes import catalogue
from biolanes.lanes.ahead import entries_of
from biolanes.lanes.link import cache


def configure(parser: Parser) -> None:
    parser.add_argument("--only", choices=catalogue.toolkits(), action="append", help="compile just this toolkit")
    parser.add_argument(
        "--target", default="cpu", metavar="T", help="cpu, cuda (this machine's GPU) or such as cuda:90"
    )
    parser.add_argument("--emit", metavar="DIR", help="also write each GPU kernel to DIR, as NAME.ptx")
    parser.add_argument(
        "--threads", type=whole_number(1), metavar="N", help="cores to compile on (default: every one that it may use)"
    )
    parser.add_argument("--quiet", action="store_true", help="show no notices")


def _target(text: str) -> lanes.Target:
    if text.lower() == "cpu":
        return lanes.host_target()
    if not (match := re.fullmatch(r"cuda(?::(?:sm_)?(\d+)(?:\.(\d))?)?", text.lower())):
        raise InputError(f"--target must be cpu, cuda, or cuda with a compute capability as in cuda:90, not {text!r}")
    return lanes.cuda_target(int(match[1] + (match[2] or "")) if match[1] else None)


def run(options: argparse.Namespace) -> None:
    target = _target(options.target)
    cache.prepare()
    if reason := cache.objection():
        raise InputError(reason)
    if options.emit:
        if target.threads == 1:
            raise InputError("--emit writes PTX, so it needs a GPU target, such as --target cuda:90")
        Guard().claim_folder("--emit", options.emit)
        Path(options.emit).mkdir(parents=True, exist_ok=True)
    kernels = {
        toolkit: [kernel for kernel in catalogue.kernels(toolkit) if kernel.portable or target.threads == 1]
        for toolkit in options.only or catalogue.toolkits()
    }
    entries = [entry for own in kernels.values() for kernel in own for entry in entries_of(kernel, target)]
    with helpers_for(options.threads) as helpers:
        helpers.give(entries)
        helpers.take_part(entries)
        for entry in entries:
            with helpers.claim(entry.name):
                entry.kernel.build(entry.recipe)
    for toolkit, own in kernels.items():
        for kernel in own if options.emit else ():
            for name, recipe in catalogue.recipes(kernel, target):
                with open_output(Path(options.emit, f"{name}.ptx"), kinds.PTX) as stream:
                    stream.write(kernel.build(recipe))
        print(f"{toolkit}: {len(own)} kernels are ready for {target.name} in {cache.folder()}", flush=True)
