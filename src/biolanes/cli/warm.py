"""`biolanes warm`: compile every kernel ahead of use."""

import argparse

from biolanes import lanes
from biolanes.cli.options import Parser
from biolanes.lanes import cache, catalogue


def configure(parser: Parser) -> None:
    parser.add_argument("--only", choices=catalogue.toolkits(), action="append", help="compile just this toolkit")
    parser.add_argument("--quiet", action="store_true", help="show no notices")


def run(options: argparse.Namespace) -> None:
    target = lanes.host_target()
    for toolkit in options.only or catalogue.toolkits():
        kernels = list(catalogue.kernels(toolkit))
        for kernel in kernels:
            for variant in kernel.variants(target):
                kernel.build(kernel.recipe(target, variant))
        print(f"{toolkit}: {len(kernels)} kernels are ready for {target.name} in {cache.folder()}", flush=True)
