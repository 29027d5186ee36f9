"""Stacks of small matrices, beside NumPy, SciPy, PyTorch and JAX, from NumPy array to NumPy array.

python benchmarks/linalg_stacks.py [--routines solve eigh] [--orders 3 8] [--types d] [--megabytes 8] [--threads N]
python benchmarks/linalg_stacks.py --floor        small batches, against 1.1 x NumPy + 10 microseconds
"""

import argparse
import importlib.util
import os
import sys
import time
from collections.abc import Callable
from typing import Any

for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold the peers to an older processor's code
    os.environ.pop(_name, None)

import numpy as np  # noqa: E402
import scipy.linalg  # noqa: E402

from biolanes import linalg  # noqa: E402

Call = Callable[..., Any]

TARGETS = {
    "solve": {8: 5, 32: 3},
    "cholesky solve": {8: 5, 32: 3},
    "inv": {16: 3},
    "qr": {16: 3},
    "lstsq": {16: 3},
    "eigh": {4: 8, 12: 2},
    "svd": {4: 8, 12: 2},
}
"""The least ratio to the best peer, up to each order."""

OURS: dict[str, Call] = {
    **{name: getattr(linalg, name) for name in ("solve", "inv", "qr", "lstsq", "eigh", "svd")},
    **{name: getattr(linalg, name) for name in ("cholesky", "det", "slogdet", "eigvalsh", "svdvals", "pinv", "matmul")},
    "cond": linalg.cond,
    "cholesky solve": lambda a, b, **options: linalg.solve(a, b, assume="pos", **options),
}


def best_seconds(call: Call, *arguments: Any, budget: float = 0.05, least: int = 3, **options: Any) -> float:
    times: list[float] = []
    while (len(times) < least and sum(times) < 20 * budget) or sum(times) < budget:
        started = time.perf_counter()
        call(*arguments, **options)
        times.append(time.perf_counter() - started)
    return min(times)


def numpy_routines() -> dict[str, Call]:
    def lstsq(a: Any, b: Any) -> Any:
        return np.linalg.lstsq(a, b) if a.ndim == 2 else [np.linalg.lstsq(*each) for each in zip(a, b, strict=True)]

    found = {name: getattr(np.linalg, name) for name in OURS if hasattr(np.linalg, name)}
    return found | {"cholesky solve": np.linalg.solve, "lstsq": lstsq}


def scipy_routines() -> dict[str, Call]:
    options: dict[str, dict[str, Any]] = {"qr": {"mode": "economic"}, "lstsq": {"lapack_driver": "gelsy"}}
    found = {name: (getattr(scipy.linalg, name), options.get(name, {})) for name in TARGETS if " " not in name}
    found["cholesky solve"] = (scipy.linalg.solve, {"assume_a": "pos"})
    return {name: lambda *x, f=f, o=o: f(*x, check_finite=False, **o) for name, (f, o) in found.items()}


def torch_routines() -> dict[str, Call]:
    import torch

    def through_torch(function: Call) -> Call:
        def call(*arrays: Any) -> Any:
            results = function(*map(torch.from_numpy, arrays))
            return [each.numpy() for each in (results if isinstance(results, tuple) else (results,))]

        return call

    found = {name: getattr(torch.linalg, name) for name in TARGETS if " " not in name}
    found["cholesky solve"] = lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(a))
    found["lstsq"] = lambda a, b: torch.linalg.lstsq(a, b, driver="gels")
    return {name: through_torch(function) for name, function in found.items()}


def jax_routines() -> dict[str, Call]:
    import jax

    jax.config.update("jax_enable_x64", True)
    found = {name: getattr(jax.numpy.linalg, name) for name in TARGETS if " " not in name}
    found["cholesky solve"] = lambda a, b: jax.scipy.linalg.cho_solve((jax.numpy.linalg.cholesky(a), True), b)
    found["lstsq"] = jax.vmap(jax.numpy.linalg.lstsq)
    return {name: lambda *x, f=jax.jit(f): jax.tree.map(np.asarray, f(*x)) for name, f in found.items()}  # noqa: B008


PEERS = {"numpy": numpy_routines, "scipy": scipy_routines, "torch": torch_routines, "jax": jax_routines}


def problem(routine: str, count: int, order: int, code: str) -> tuple[Any, ...]:
    rng = np.random.default_rng(order)
    rows = 2 * order if routine == "lstsq" else order
    a, b = (rng.standard_normal((count, rows, width * (1 + code.isupper()))) for width in (order, 1))
    a, b = (each.astype(code.lower()).view(code) for each in (a, b))
    if routine.startswith(("cholesky", "eig")):
        a = a @ a.conj().mT + np.eye(order, dtype=code)
    return (a, a) if routine == "matmul" else (a, b) if routine.endswith(("solve", "lstsq")) else (a,)


def check(routine: str, operands: tuple[Any, ...], result: Any) -> None:
    """Requires a small backward error, on some of the matrices."""
    some = slice(None, None, len(operands[0]) // 200 + 1)
    a, b = operands[0][some], operands[-1][some]
    parts = [each[some] for each in result[:3]] if isinstance(result, tuple) else [result[some]]
    x, scale = parts[0], np.abs(a).max(axis=(1, 2), keepdims=True)
    if routine in ("qr", "eigh", "svd"):
        first, second = parts[:2]
        error = {
            "qr": lambda: first @ second - a,
            "eigh": lambda: a @ second - second * first[:, None],
            "svd": lambda: first * second[:, None] @ parts[2] - a,
        }[routine]()
    else:
        error = (a @ x - (np.eye(a.shape[1]) if routine == "inv" else b)) / (np.abs(x).max((1, 2), keepdims=True) + 1)
        error = a.conj().mT @ error / scale if routine == "lstsq" else error
    if not np.abs(error / scale).max() < 30 * a.shape[1] * np.finfo(a.dtype).eps:
        sys.exit(f"{routine} is wrong at the shape {a.shape}")


def compare(options: argparse.Namespace) -> None:
    peers = {name: PEERS[name]() for name in options.peers if importlib.util.find_spec(name)}
    print(f"{'ns a matrix':16}type   n  matrices  biolanes", *(f"{name:>9}" for name in peers), "  ratio target")
    for routine in options.routines or TARGETS:
        for code in options.types:
            for order in options.orders or [n for n in (2, 3, 4, 6, 8, 12, 16, 32) if n <= max(TARGETS[routine])]:
                count = min(options.most, int(options.megabytes * 2**20 / 8 / order**2))
                operands = problem(routine, count, order, code)
                check(routine, operands, OURS[routine](*operands))
                ours = best_seconds(OURS[routine], *operands, threads=options.threads, device=options.device) / count
                times = []
                for name, routines in peers.items():
                    # SciPy and NumPy's lstsq go through Python for each matrix, and would take minutes.
                    size = min(count, 500) if name == "scipy" or (name, routine) == ("numpy", "lstsq") else count
                    times.append(best_seconds(routines[routine], *(x[:size] for x in operands), budget=0.02) / size)
                time.sleep(0.01)  # lets the peers' threads stop spinning
                target = next((ratio for most, ratio in TARGETS[routine].items() if order <= most), 0)
                ratio = min(times, default=0) / ours
                cells = (f"{seconds * 1e9:9.1f}" for seconds in (ours, *times))
                line = f"{routine:16}{code:>4}{order:4}{count:10}"
                print(line, *cells, f"{ratio:7.1f}{target:7}", "MISSED" * (0 < ratio < target), flush=True)


def floor(options: argparse.Namespace) -> None:
    plain, cases = numpy_routines(), []
    for routine in options.routines or OURS:
        for code in options.types:
            for order in options.orders or (2, 3, 5, 8, 16, 33, 64, 128):
                for count in (0, 1, 2, 4, 10, 30, 100, 300)[: 8 if order < 30 else 5]:
                    operands = [x if count else x[0] for x in problem(routine, count or 1, order, code)]
                    pairs = [
                        [best_seconds(side[routine], *operands, budget=3e-4, least=2) for side in (OURS, plain)]
                        for _ in range(3)
                    ]
                    ours, theirs = np.min(pairs, axis=0) * 1e6
                    cases.append((ours / (1.1 * theirs + 10), routine, code, order, count, ours, theirs))
    print(f"{sum(case[0] > 1 for case in cases)} of {len(cases)} cases take more than 1.1 x NumPy + 10 us. The worst:")
    for share, routine, code, order, count, ours, theirs in sorted(cases, reverse=True)[:25]:
        print(f"{share:5.2f}: {routine}, type {code}, n = {order}, batch {count}: {ours:.1f} us, NumPy {theirs:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--routines", nargs="+", choices=OURS)
    parser.add_argument("--orders", nargs="+", type=int)
    parser.add_argument("--types", default="df", help="of f, d, F and D")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--megabytes", type=float, default=8, help="of float64 matrices")
    parser.add_argument("--most", type=int, default=100_000, help="matrices in a stack")
    parser.add_argument("--threads", type=int, help="for biolanes; the peers keep their defaults")
    parser.add_argument("--floor", action="store_true")
    parser.add_argument("--device", default="auto", help="passed to biolanes")
    options = parser.parse_args()
    (floor if options.floor else compare)(options)


if __name__ == "__main__":
    main()
