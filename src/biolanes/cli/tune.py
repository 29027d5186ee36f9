"""`biolanes tune`: measure the linear-algebra tuning table on this machine."""

import argparse

from biolanes import flow
from biolanes.cli.options import Parser, whole_number


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("--largest", type=whole_number(0), default=4000, metavar="N", help="the largest order; 0 for stacks alone")
    add(
        "--threads", type=whole_number(1), metavar="N", help="threads to tune for (default: every core that it may use)"
    )
    add("--quiet", action="store_true", help="show no progress bar and no notices")


def run(options: argparse.Namespace) -> None:
    from biolanes.linalg.api.tuning import tune
    from biolanes.linalg.tuning.table import table_path

    with flow.Runtime(options.threads, progress=not options.quiet):
        table = tune(largest=options.largest, threads=options.threads)
    print(table.summary())
    print(f"The table is in {table_path()}")
