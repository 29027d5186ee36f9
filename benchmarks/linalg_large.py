"""Single matrices, as the best time of NumPy, SciPy and PyTorch over that of biolanes.

python benchmarks/linalg_large.py orders      the default methods, from order 4 to 2,000
python benchmarks/linalg_large.py tall
python benchmarks/linalg_large.py methods     each method at one order, whether or not it is the default
"""

import argparse
import os
from typing import Any

import linalg_problems as problems
from harness import table

ORDERS = (4, 16, 64, 200, 500, 1000, 2000)
TALL = ((1_000_000, 4), (200_000, 8), (100_000, 32), (100_000, 128))
METHODS = {
    "solve": "mixed",
    **dict.fromkeys(("cholesky", "lu_factor", "ldl", "qr", "qr pivoted"), "tiles"),
    **dict.fromkeys(("eigvalsh", "svdvals", "eigh", "svd"), "two-stage"),
    "matmul": "strassen",
}


def gain(routine: str, shape: tuple[int, int], code: str = "d", peers: Any = None, **options: Any) -> str:
    given = problems.operands(routine, shape, code, "", shape[0] if routine == "matmul" else 1, 0)
    peers = peers or (["PyTorch"] if routine == "lstsq" else ["NumPy", "SciPy", "PyTorch"])
    return problems.gain(problems.trial(routine, given, peers, os.cpu_count(), **options), 0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=("orders", "tall", "methods"))
    parser.add_argument("routines", nargs="*", metavar="ROUTINE")
    parser.add_argument("--order", type=int, default=4000, help="for `methods`")
    options = parser.parse_args()
    if options.table == "orders":
        names = options.routines or ("solve", "inv", "cholesky", "qr", "lstsq", "eigvalsh", "eigh")
        rows: Any = ([name, *(gain(name, (order, order)) for order in ORDERS)] for name in names)
        table("One matrix", " | ".join(["Order", *(f"{order:,}" for order in ORDERS)]), rows)
    elif options.table == "tall":
        rows = (
            [name, *(" / ".join(gain(name, shape, code, ["SciPy", "PyTorch"]) for code in "df") for shape in TALL)]
            for name in options.routines or ("qr", "lstsq", "svd")
        )
        table("Tall matrices", " | ".join(["Shape", *(f"{m:,} x {n}" for m, n in TALL)]), rows)
    else:
        shape = (options.order, options.order)
        peers = ["NumPy", "SciPy"]
        rows = (
            [name, METHODS[name], gain(name, shape, "d", peers, method=METHODS[name])]
            for name in options.routines or METHODS
        )
        table(f"Order {options.order:,}", "Routine | Method | Gain", rows)


if __name__ == "__main__":
    main()
