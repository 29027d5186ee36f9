"""Stacks of small matrices by order, as the best time of NumPy, PyTorch and JAX over that of biolanes.

    python benchmarks/linalg_stacks.py [--routines solve eigh] [--orders 3 8] [--types d] [--megabytes 8] [--threads N]

SciPy, and NumPy's lstsq, go through Python for each matrix. They would take minutes, and are never the fastest.
"""

import argparse
import os

import linalg_problems as problems
from harness import table


def cell(routine: str, order: int, options: argparse.Namespace) -> str:
    count = min(100_000, int(options.megabytes * 2**20 / 8 / order**2))
    shape, peers = (
        ((count, 2 * order, order), ["PyTorch"]) if routine == "lstsq" else ((count, order, order), options.peers)
    )
    inputs = (problems.operands(routine, shape, code, "", 1, 0) for code in options.types)
    trials = (problems.trial(routine, given, peers, options.threads, device=options.device) for given in inputs)
    return " / ".join(problems.gain(trial, 0.05) for trial in trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "--routines",
        nargs="+",
        choices=problems.ours(),
        default=["solve", "solve pos", "inv", "qr", "lstsq", "eigh", "svd"],
    )
    add("--orders", nargs="+", type=int, default=[2, 3, 4, 8, 12, 16, 32])
    add("--types", default="df", help="of f, d, F and D")
    add("--peers", nargs="+", choices=problems.PEERS, default=["NumPy", "PyTorch", "JAX"])
    add("--megabytes", type=float, default=8, help="of float64 matrices")
    add("--threads", type=int, default=os.cpu_count())
    add("--device", default="auto", help="passed to biolanes")
    options = parser.parse_args()
    rows = ([routine, *(cell(routine, order, options) for order in options.orders)] for routine in options.routines)
    table("Stacks", " | ".join(["Order", *map(str, options.orders)]), rows)


if __name__ == "__main__":
    main()
