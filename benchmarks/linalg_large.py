"""Large and tall matrices, beside NumPy and SciPy on threaded OpenBLAS. Each answer's error is in epsilons.

python benchmarks/linalg_large.py [CASE ...] [--order 4000]
"""

import argparse
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import linalg_stacks  # noqa: F401  (it clears OpenBLAS's settings, so it comes first)

# isort: split
import numpy as np
import scipy.linalg

from biolanes import linalg

Call = Callable[[], Any]
Case = tuple[str, float, Call, dict[str, Call], Callable[[Any], float]]
"""A name, the least ratio (0 for none), our call, the peers' calls, and the relative error of a result."""

RNG = np.random.default_rng(0)
UNCHECKED = {"check_finite": False}


def product_error(a: Any, *factors: Any) -> float:
    """Probed with one vector, which is far cheaper than multiplying out."""
    x = probe = RNG.standard_normal(a.shape[1])
    for factor in reversed(factors):
        x = factor @ x
    return np.linalg.norm(x - a @ probe) / np.linalg.norm(a @ probe)


def tall(order: int) -> Iterator[Case]:
    for rows, columns, offset in [
        (10**6, 4, 0),
        (200_000, 8, 0),
        (10**5, 32, 0),
        (10**5, 32, 100),
        (10**5, 128, 0),
        (10**5, 128, 100),
    ]:
        a, b = RNG.standard_normal((rows * order // 4000, columns)) + offset, RNG.standard_normal(rows * order // 4000)
        name = f"{len(a)} x {columns}{', mean 100' * bool(offset)}"
        peers = {"scipy": functools.partial(scipy.linalg.qr, a, mode="economic", **UNCHECKED)}
        yield f"qr {name}", 3, functools.partial(linalg.qr, a), peers, lambda qr, a=a: product_error(a, *qr)
        peers = {
            f"scipy {driver}": functools.partial(scipy.linalg.lstsq, a, b, lapack_driver=driver, **UNCHECKED)
            for driver in ("gelsd", "gelsy")
        }

        def error(result: Any, a: Any = a, b: Any = b) -> float:
            return np.linalg.norm(a.T @ (b - a @ result[0])) / np.linalg.norm(a) / np.linalg.norm(b)

        yield f"lstsq {name}", 3, functools.partial(linalg.lstsq, a, b), peers, error


def solve(order: int) -> Iterator[Case]:
    a, b = RNG.standard_normal((order, order)), RNG.standard_normal(order)

    def error(x: Any) -> float:
        return np.abs(a @ x - b).max() / np.linalg.norm(a, np.inf) / np.abs(x).max()

    yield "solve", 2, lambda: linalg.solve(a, b), {"numpy": lambda: np.linalg.solve(a, b)}, error


def tiles(order: int) -> Iterator[Case]:
    a = RNG.standard_normal((order, order))
    symmetric = a + a.T
    definite = symmetric + np.eye(order) * 4 * order**0.5

    def lu_error(result: Any) -> float:
        rows = list(range(order))
        for row, other in enumerate(result[1]):
            rows[row], rows[other] = rows[other], rows[row]
        return product_error(a[rows], np.tril(result[0], -1) + np.eye(order), np.triu(result[0]))

    def r_error(r: Any, columns: Any = slice(None)) -> float:
        return abs(np.linalg.norm(r @ a[0]) / np.linalg.norm(a[:, columns] @ a[0]) - 1)

    cases = [
        ("cholesky", definite, {}, {"lower": True}, lambda lower: product_error(definite, lower, lower.T)),
        ("lu_factor", a, {}, {}, lu_error),
        ("qr", a, {"mode": "r"}, {"mode": "r"}, lambda r: r_error(r[0] if isinstance(r, tuple) else r)),
        ("qr", a, {"mode": "r", "pivoting": True}, {"mode": "r", "pivoting": True}, lambda result: r_error(*result)),
        ("ldl", symmetric, {}, {}, lambda result: product_error(symmetric, *result[:2], result[0].T)),
    ]
    for name, matrix, ours, theirs, error in cases:
        call = functools.partial(getattr(linalg, name), matrix, method="tiles", **ours)
        peers = {"scipy": functools.partial(getattr(scipy.linalg, name), matrix, **theirs, **UNCHECKED)}
        yield name + ", pivoted" * ("pivoting" in ours), 0.9, call, peers, error


def eigenvalues(order: int) -> Iterator[Case]:
    a = RNG.standard_normal((order, order))
    a += a.T

    def error(values: Any) -> float:
        return abs(np.linalg.norm(values) / np.sqrt(np.square(a).sum()) - 1)

    yield "eigvalsh", 1.5, lambda: linalg.eigvalsh(a), {"numpy": lambda: np.linalg.eigvalsh(a)}, error
    yield "svdvals", 0, lambda: linalg.svdvals(a, method="two-stage"), {"numpy": lambda: np.linalg.svdvals(a)}, error


def vectors(order: int) -> Iterator[Case]:
    a = RNG.standard_normal((order, order))
    a += a.T
    errors = {
        "eigh": lambda result: product_error(a, result[1] * result[0], result[1].T),
        "svd": lambda result: product_error(a, result[0] * result[1], result[2]),
    }
    for name, error in errors.items():
        call = functools.partial(getattr(linalg, name), a, method="two-stage")
        yield f"{name}, two stages", 0, call, {"numpy": functools.partial(getattr(np.linalg, name), a)}, error


def strassen(order: int) -> Iterator[Case]:
    for size in (order, 2 * order):
        a = RNG.standard_normal((size, size))
        peers = {"numpy": functools.partial(np.matmul, a, a.T.copy())}
        call = functools.partial(linalg.matmul, *peers["numpy"].args, strassen=order)
        yield f"strassen {size}", 0, call, peers, lambda c, a=a: product_error(c, a, a.T)


CASES = {each.__name__: each for each in (tall, solve, tiles, eigenvalues, vectors, strassen)}


def timed(call: Call, error: Callable[[Any], float]) -> tuple[float, float]:
    time.sleep(0.1)  # an OpenBLAS thread goes on spinning after the other side's call
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1.5:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), error(result) / np.finfo(float).eps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--order", type=int, default=4000)
    options = parser.parse_args()
    linalg.eigvalsh(np.eye(9), method="two-stage"), linalg.svdvals(np.eye(9), method="two-stage")  # compiles them
    for case in options.cases or CASES:
        for name, target, call, peers, error in CASES[case](options.order):
            seconds, ours = timed(call, error)
            (best, theirs), peer = min((timed(each, error), peer) for peer, each in peers.items())
            verdict = "WRONG" if not ours < 30 * options.order else "MISSED" * (best / seconds < target)
            print(
                f"{name:30}{seconds:8.4f} s, error {ours:6.1f} | {peer:12}{best:8.4f} s, error {theirs:6.1f} |",
                f"{best / seconds:5.2f}x, target {target or '-'} {verdict}",
                flush=True,
            )


if __name__ == "__main__":
    main()
