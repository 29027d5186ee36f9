"""Linear algebra, beside NumPy, SciPy, PyTorch and JAX. Each case has the peers that can win it; `--large` has all."""

import functools
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from harness import Case, Growth, Process, Setting, Trial

TYPES = {"d": "float64", "f": "float32", "D": "complex128", "F": "complex64", "i": "int64"}
PEERS = {"N": "NumPy", "S": "SciPy", "P": "PyTorch", "J": "JAX"}
MILLION = 1_000_000


class Row(NamedTuple):
    routine: str
    shape: tuple[int, ...]
    peers: str
    code: str = "d"
    layout: str = ""
    sides: int = 1
    avx2: bool = False


EVERY_ROUTINE = {
    **dict.fromkeys(("solve", "inv", "slogdet", "qr", "eigh", "eigvalsh", "svd", "svdvals", "pinv", "cond"), "NP"),
    **dict.fromkeys(("solve pos", "det", "cholesky", "lstsq"), "NSP"),
    **dict.fromkeys(("lu", "lu_factor", "solve_triangular"), "SP"),
    **dict.fromkeys(("matmul", "cholesky_update", "cholesky_downdate"), "NP"),
    **dict.fromkeys(("ldl", "qr pivoted"), "S"),
}
STACKS = [
    *(Row("solve", (4096 // order, order, order), "P") for order in (1, 2, 5, 11, 23, 47, 64)),
    Row("solve", (MILLION, 3, 3), "P", avx2=True),
    Row("solve pos", (MILLION, 2, 2), "NP", "f"),
    Row("eigh", (MILLION // 10, 3, 3), "PJ", "f", avx2=True),
    Row("det", (MILLION, 3, 3), "PJ"),
    Row("slogdet", (20_000, 6, 6), "P"),
    Row("matmul", (MILLION // 10, 3, 3), "NP", sides=3),
    Row("matmul", (3000, 24, 24), "NP", sides=24),
    Row("matmul", (20_000, 4, 4), "NP", "F", sides=4),
    *(Row("inv", (5000, 7, 7), "P", layout=each) for each in ("transposed", "Fortran", "strided", "reversed")),
    Row("solve", (70, 70, 6, 6), "P", layout="sliced"),
    Row("solve", (5000, 9, 9), "NP", layout="broadcast"),
    Row("solve", (300, 150, 150), "P", layout="broadcast"),
    Row("cholesky", (5000, 9, 9), "NP", layout="read-only"),
    Row("inv", (5000, 5, 5), "N", "i"),
    Row("solve", (2000, 13, 13), "P", "D", avx2=True),
    Row("eigh", (1000, 8, 8), "P", "F"),
    Row("svd", (300, 12, 20), "P", "D"),
    Row("svdvals", (2000, 30, 5), "P", "f"),
    Row("pinv", (1000, 33, 7), "P"),
    Row("qr", (300, 300, 4), "P"),
    Row("qr", (2000, 5, 17), "P", "f"),
    Row("qr pivoted", (2000, 10, 6), "J"),
    Row("lstsq", (3000, 65, 7), "P", avx2=True),
    Row("lstsq", (300, 20, 6), "S", layout="low rank"),
    Row("lu", (3000, 10, 7), "P"),
    Row("ldl", (200, 12, 12), "S"),
    Row("solve", (500, 6, 6), "P", sides=200),
    Row("solve_triangular", (3000, 12, 12), "P", sides=5),
    Row("cholesky_update", (3000, 10, 10), "NP", sides=2),
    Row("cholesky", (200, 60, 60), "NP"),
    Row("eigh", (64, 50, 50), "NP", avx2=True),
    Row("eigh", (10, 150, 150), "NP"),
    Row("inv", (30, 130, 130), "SP", "f"),
]
MIDDLE = [
    *(Row(name, (75, 75), peers) for name, peers in EVERY_ROUTINE.items() if name != "matmul"),
    Row("solve", (190, 190), "NP", avx2=True),
    Row("solve", (450, 450), "NP", "D"),
    Row("solve", (100, 100), "NP", sides=3000),
    Row("solve pos", (333, 333), "SP", "f", "Fortran"),
    Row("solve_triangular", (400, 400), "SP"),
    Row("solve_triangular", (400, 400), "SP", sides=400),
    Row("inv", (260, 260), "SP", avx2=True),
    Row("cholesky", (500, 500), "SP"),
    Row("qr", (310, 170), "SP", "F"),
    Row("qr pivoted", (250, 250), "S"),
    Row("lstsq", (420, 230), "P"),
    Row("lstsq", (90, 400), "P"),
    Row("eigh", (240, 240), "SP", "f"),
    Row("eigvalsh", (300, 300), "NP"),
    Row("svd", (200, 140), "NP"),
]
TALL = [
    Row("qr", (MILLION, 4), "P"),
    Row("qr", (200_000, 7), "P", "f"),
    Row("qr", (20_000, 3), "SP"),
    Row("qr", (100_000, 32), "P", layout="mean 100", avx2=True),
    Row("qr r", (60_000, 100), "P", layout="Fortran"),
    Row("lstsq", (MILLION, 5), "P", layout="mean 100"),
    Row("lstsq", (50_000, 40), "P", "D", sides=3),
    Row("lstsq", (12_000, 300), "P"),
    Row("svd", (16, 100_000), "P"),
    Row("svdvals", (80_000, 24), "P", "f"),
]
LARGE = [
    Row("solve", (1100, 1100), "NP"),
    Row("solve", (3000, 3000), "N"),
    Row("solve pos", (2500, 2500), "SP"),
    Row("inv", (1800, 1800), "S", "f"),
    Row("slogdet", (2000, 2000), "NP"),
    Row("cholesky", (2500, 2500), "S"),
    Row("lu_factor", (2500, 2500), "S"),
    Row("qr", (1500, 1500), "P"),
    Row("lstsq", (2400, 1200), "P"),
    Row("ldl", (1500, 1500), "S"),
    Row("eigvalsh", (2200, 2200), "N"),
    Row("svdvals", (1600, 1600), "N"),
]
LARGEST = [Row(name, (4000, 4000), "NSP") for name in ("solve", "cholesky", "eigvalsh", "eigh", "svd", "qr pivoted")]

DRIVERS = ("gsvd", "svd_subset", "constrained_lstsq", "glm", "polyeig", "factor", "Reflectors")
COMPACT = ("Packed solve", "Packed eigvalsh", "Band solve, width 1", "Band solve, width 12", "Band eigvalsh")

GROWING = {
    "solve of 200,000 of order 6": "linalg.solve(a := normal((200_000 * n, 6, 6)), a[..., :1])",
    "eigh of 200,000 of order 3": "linalg.eigh(normal((200_000 * n, 3, 3)))",
    "lstsq of 200,000 x 20": "linalg.lstsq(normal((200_000 * n, 20)), normal(200_000 * n))",
    "solve of order 1,500, by its arithmetic": "linalg.solve(a := normal([int(1500 * n ** (1 / 3))] * 2), a[0])",
}


def race_row(row: Row, setting: Setting) -> Trial:
    from cases import _linalg_problems as problems

    given = problems.operands(row.routine, row.shape, row.code, row.layout, row.sides, setting.seed)
    # PyTorch takes neither negative steps nor integers, and its least squares need full rank.
    unable = "P" * (row.layout in ("reversed", "low rank") or row.code == "i")
    letters = ("NSPJ" if setting.large else row.peers).replace(unable, "") or "N"
    if setting.large and len(row.shape) > 2 and row.shape[0] > 20_000:
        letters = letters.replace("S", "")  # it goes through Python for each matrix
    return problems.trial(row.routine, given, [PEERS[letter] for letter in letters], setting.threads)


def race_driver(name: str, order: int, setting: Setting) -> Trial:
    from cases import _linalg_drivers as drivers

    return drivers.trial(name, order, setting)


def race_tensors(interface: str, setting: Setting) -> Trial:
    from cases import _tensor_fit as fit

    return (fit.as_commands if interface == "command" else fit.as_calls)(setting)


def growing(call: str, setting: Setting, scale: int) -> Process:
    start = "import numpy as np; from biolanes import flow, linalg"
    inputs = f"n, normal = {scale}, np.random.default_rng({setting.seed}).standard_normal"
    return Process([sys.executable, "-c", f"{start}\n{inputs}\nwith flow.Runtime({setting.threads}): {call}"])


def cases(setting: Setting) -> Iterator[Case | Growth]:
    os.environ.pop("OPENBLAS_CORETYPE", None)  # for the processes too
    few = [Row(name, shape, peers) for name, peers in EVERY_ROUTINE.items() for shape in ((3, 3), (10, 8, 8))]
    for row in (*few, *STACKS, *MIDDLE, *TALL, *LARGE, *LARGEST * setting.large):
        facts = [" x ".join(f"{size:,}" for size in row.shape), TYPES[row.code], row.layout]
        shape = ", ".join(filter(None, [*facts, f"{row.sides} sides" * (row.sides > 1)]))
        yield Case(f"linalg {row.routine}", shape, "library", functools.partial(race_row, row, setting), row.avx2)
    for name in (*DRIVERS, *COMPACT):
        for order in (12, 300):
            yield Case(
                f"linalg {name}", f"size {order}", "library", functools.partial(race_driver, name, order, setting)
            )
    for interface in ("library", "command"):
        yield Case("tensor fit", "27,000 voxels", interface, functools.partial(race_tensors, interface, setting))
    for shape, call in GROWING.items():
        yield Growth("linalg", shape, functools.partial(growing, call, setting))
