"""What the linear-algebra benchmarks share: inputs, each library's best call for each routine, and the checks.

Import it before NumPy, since it settles OpenBLAS's environment. Every call goes from NumPy arrays to NumPy arrays.
"""

import functools
import os
import warnings

os.environ.pop("OPENBLAS_CORETYPE", None)  # it would hold the peers to an older processor's code
os.environ.pop("OPENBLAS_L2_SIZE", None)
if os.environ.get("BIOLANES_ISA") == "avx2":
    os.environ.update(OPENBLAS_CORETYPE="Haswell", ATEN_CPU_CAPABILITY="avx2", MKL_ENABLE_INSTRUCTIONS="AVX2")
# Idle threads spin for about a millisecond, and not through the next contestant's turn.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="21", GOMP_SPINCOUNT="30000")

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from harness import Trial

from biolanes import linalg
from biolanes.linalg import compiling

compiling.COMPILING_SECONDS = 0  # as after `biolanes warm`

Call = Callable[..., Any]

WITH_SIDES = ("solve", "solve pos", "solve_triangular", "lstsq", "matmul", "cholesky_update", "cholesky_downdate")
DEFINITE = ("solve pos", "cholesky", "solve_triangular", "cholesky_update", "cholesky_downdate")
HERMITIAN = ("eigh", "eigvalsh", "ldl", *DEFINITE)
_SHARED = (
    "solve",
    "inv",
    "det",
    "slogdet",
    "cholesky",
    "qr",
    "eigh",
    "eigvalsh",
    "svdvals",
    "pinv",
    "cond",
    "matmul",
    "eig",
)
_SCIPYS = ("lu", "lu_factor", "ldl", "solve_triangular")

LAYOUTS: dict[str, Call] = {
    "": lambda a: a,
    "transposed": lambda a: a.mT.copy().mT,
    "Fortran": np.asfortranarray,
    "strided": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1],
    "sliced": lambda a: np.stack([a, a], axis=-3)[1:, 1:, 0],
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "broadcast": lambda a: a[0],  # one matrix for a stack of right-hand sides
    "mean 100": lambda a: a + 100,
    "low rank": lambda a: a[..., [*range(a.shape[-1] - 1), 0]].copy(),
}


def adjoint(a: Any) -> Any:
    return a.conj().mT


def gaussian(rng: Any, shape: tuple[int, ...], code: str = "d") -> Any:
    if code == "i":
        return rng.integers(-1000, 1000, shape)
    return rng.standard_normal((*shape[:-1], shape[-1] * (1 + code.isupper())), np.dtype(code.lower())).view(code)


def operands(routine: str, shape: tuple[int, ...], code: str, layout: str, sides: int, seed: int) -> tuple[Any, ...]:
    rng = np.random.default_rng([seed, *shape])
    a = gaussian(rng, shape, code)
    order = shape[-1]
    if routine in HERMITIAN:
        a = a + adjoint(a) + np.eye(order, dtype=a.dtype) * int(12 * order**0.5) * (routine in DEFINITE)
    if routine.startswith("cholesky_"):
        a = np.linalg.cholesky(a * order)
    if routine not in WITH_SIDES:
        return (LAYOUTS[layout](a),)
    b = gaussian(rng, (*shape[:-2], shape[-1 if routine == "matmul" else -2], sides), code)
    return LAYOUTS[layout](a), b[1:, 1:] if layout == "sliced" else b


def _variants(library: Any) -> dict[str, Call]:
    return {name: getattr(library, name) for name in _SHARED} | {
        "svd": functools.partial(library.svd, full_matrices=False),
        "qr r": functools.partial(library.qr, mode="r"),
    }


def _refactored(cholesky: Call) -> dict[str, Call]:
    return {
        "cholesky_update": lambda a, x: cholesky(a @ a.conj().mT + x @ x.conj().mT),
        "cholesky_downdate": lambda a, x: cholesky(a @ a.conj().mT - x @ x.conj().mT),
    }


@functools.cache
def ours() -> dict[str, Call]:
    names = (*_SCIPYS, "expm", "lstsq", "cholesky_update", "cholesky_downdate")
    return {name: getattr(linalg, name) for name in names} | {
        **_variants(linalg),
        "solve pos": functools.partial(linalg.solve, assume="pos"),
        "qr pivoted": functools.partial(linalg.qr, pivoting=True),
    }


def _numpy(threads: int) -> dict[str, Call]:
    def lstsq(a: Any, b: Any) -> Any:
        return np.linalg.lstsq(a, b) if a.ndim == 2 else [np.array([x[0] for x in map(np.linalg.lstsq, a, b)])]

    return _variants(np.linalg) | _refactored(np.linalg.cholesky) | {"solve pos": np.linalg.solve, "lstsq": lstsq}


def _scipy(threads: int) -> dict[str, Call]:
    def call(name: str, **options: Any) -> Call:
        return functools.partial(getattr(scipy.linalg, name), check_finite=False, **options)

    return {name: call(name) for name in (*_SCIPYS, "det", "svdvals", "pinv")} | {
        "expm": scipy.linalg.expm,
        "solve": call("solve", assume_a="gen"),
        "solve pos": call("solve", assume_a="pos"),
        "inv": call("inv", assume_a="gen"),
        "cholesky": call("cholesky", lower=True),
        "qr": call("qr", mode="economic"),
        "qr r": lambda a: call("qr", mode="raw")(a)[1],
        "qr pivoted": call("qr", mode="economic", pivoting=True),
        "lstsq": call("lstsq", lapack_driver="gelsy", cond=1e-12),
        "eigh": call("eigh", driver="evd"),
        "eigvalsh": call("eigvalsh", driver="evd"),
        "svd": call("svd", full_matrices=False),
    }


def _scipy_by_default(threads: int) -> dict[str, Call]:
    """The calls as most people write them, which check for NaN as biolanes does."""
    return {name: getattr(scipy.linalg, name) for name in ("solve", "inv", "lstsq", "eigh", "eigvalsh")} | {
        "cholesky": functools.partial(scipy.linalg.cholesky, lower=True),
        "qr": functools.partial(scipy.linalg.qr, mode="economic"),
    }


def _torch(threads: int) -> dict[str, Call]:
    import torch

    def through_torch(function: Call) -> Call:
        def call(*arrays: Any) -> Any:
            found = function(*map(torch.from_numpy, arrays))
            if isinstance(found, tuple):
                return [each.resolve_conj().numpy() for each in found]
            return found.resolve_conj().numpy()

        return call

    def lu_factor(a: Any) -> Any:
        factors, swaps = torch.linalg.lu_factor(a)
        return factors, swaps - 1

    torch.set_num_threads(threads)
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    found = _variants(torch.linalg) | _refactored(torch.linalg.cholesky)
    found |= {
        "solve pos": lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(a)),
        "solve_triangular": functools.partial(torch.linalg.solve_triangular, upper=True),
        "lstsq": functools.partial(torch.linalg.lstsq, driver="gels"),
        "qr r": lambda a: torch.linalg.qr(a, "r").R,
        "expm": torch.linalg.matrix_exp,
        "lu": torch.linalg.lu,
        "lu_factor": lu_factor,
    }
    return {name: through_torch(function) for name, function in found.items()}


def _jax(threads: int) -> dict[str, Call]:
    import jax

    def through_jax(function: Call) -> Call:
        return lambda *arrays: jax.tree.map(np.asarray, function(*arrays))

    jax.config.update("jax_enable_x64", True)
    found = _variants(jax.numpy.linalg) | _refactored(jax.numpy.linalg.cholesky)
    found |= {name: getattr(jax.scipy.linalg, name) for name in ("lu", "lu_factor", "solve_triangular", "expm")}
    found["solve pos"] = functools.partial(jax.scipy.linalg.solve, assume_a="pos")
    found["qr pivoted"] = functools.partial(jax.scipy.linalg.qr, mode="economic", pivoting=True)
    return {name: through_jax(jax.jit(function)) for name, function in found.items()}


PEERS = {"NumPy": _numpy, "SciPy": _scipy, "SciPy's defaults": _scipy_by_default, "PyTorch": _torch, "JAX": _jax}


@functools.cache
def peer(name: str, threads: int) -> dict[str, Call]:
    from threadpoolctl import threadpool_limits

    threadpool_limits(threads, "blas")
    return PEERS[name](threads)


def _size(a: Any) -> Any:
    return np.abs(a).max(axis=(-2, -1), keepdims=True)


def _product_error(a: Any, *factors: Any) -> Any:
    """Probed with one vector, which is far cheaper than multiplying out."""
    x = probe = gaussian(np.random.default_rng(0), (a.shape[-1], 1))
    for factor in reversed(factors):
        x = factor @ x
    return (x - a @ probe) / _size(a) / a.shape[-1] ** 0.5


def _lu_error(a: Any, factors: Any, swaps: Any) -> Any:
    swapped = a.copy()
    each = np.arange(len(a))
    steps = swaps.shape[-1]
    for row, other in enumerate(swaps.T):
        swapped[:, row], swapped[each, other] = swapped[each, other], swapped[:, row].copy()
    lower = np.tril(factors[..., :steps], -1) + np.eye(a.shape[1], steps)
    return _product_error(swapped, lower, np.triu(factors[:, :steps]))


def _errors(routine: str, a: Any, b: Any, x: Any, *rest: Any) -> Any:
    """Relative errors, backward where that is possible, for stacks with one axis."""
    match routine:
        case "solve" | "solve pos" | "solve_triangular" | "lstsq":
            a = np.triu(a) if routine == "solve_triangular" else a
            residual = (a @ x - b) / (_size(a) * _size(x) + _size(b))
            return adjoint(a) @ residual / _size(a) / a.shape[1] ** 0.5 if routine == "lstsq" else residual
        case "inv" | "pinv":
            return _product_error(a, a, x, a) / _size(a) / _size(x) / a.shape[-1]
        case "cholesky":
            return _product_error(a, np.tril(x), adjoint(x))
        case "cholesky_update" | "cholesky_downdate":
            sign = 1 if routine == "cholesky_update" else -1
            return _product_error(a @ adjoint(a) + sign * b @ adjoint(b), np.tril(x), adjoint(x))
        case "matmul":
            return _product_error(x, a, b)
        case "lu":
            return _product_error(a, x, np.tril(rest[0]), np.triu(rest[1]))
        case "lu_factor":
            return _lu_error(a, x, rest[0])
        case "ldl":
            return _product_error(a, x, rest[0], adjoint(x)) / 10  # the pivots allow more growth
        case "qr r":
            return _product_error(adjoint(a) @ a, adjoint(x), np.triu(x))
        case "qr" | "qr pivoted":
            a = np.take_along_axis(a, rest[1][:, None], 2) if routine == "qr pivoted" else a
            return _product_error(a, x, np.triu(rest[0])) + _product_error(rest[0], adjoint(x), a).max()
        case "eigh":
            return _product_error(a, rest[0] * x[:, None], adjoint(rest[0]))
        case "eig":
            return (a @ rest[0] - rest[0] * x[:, None]) / _size(a) / a.shape[-1]
        case "expm":
            return (x - scipy.linalg.expm(a)) / _size(x) / 100  # SciPy's own error is up to thousands of epsilons
        case "svd":
            return _product_error(a, x * rest[0][:, None], rest[1])
        case "eigvalsh" | "svdvals":  # the first moments of the spectrum
            total = np.linalg.norm(a, axis=(1, 2))
            trace = abs(x.sum(1) - np.trace(a, axis1=1, axis2=2)) / total if routine == "eigvalsh" else 0
            return abs(np.linalg.norm(x, axis=1) / total - 1) + trace
        case "cond":
            return 1 / x - 1 / np.linalg.cond(a)
    sign, logarithm = np.linalg.slogdet(a)
    ratio = x / sign * np.exp(rest[0] - logarithm if rest else -logarithm)
    return (ratio - 1) / np.linalg.cond(a, 1)


def is_right(routine: str, given: tuple[Any, ...], answer: Any) -> bool:
    """Whether some of the matrices, spread over the stack, have errors of a few epsilons for each row."""
    stack = np.broadcast_shapes(*(each.shape[:-2] for each in given))
    some = np.unravel_index(np.linspace(0, np.prod(stack) - 1, min(100, int(np.prod(stack))), dtype=int), stack or 1)
    parts = list(answer[: 1 if routine == "lstsq" else 3]) if isinstance(answer, tuple | list) else [answer]
    arrays = [np.broadcast_to(each, stack + each.shape[-2:]) for each in (given[0], given[-1])] + parts
    a, *others = (np.asarray(each)[some] if stack else np.asarray(each)[None] for each in arrays)
    limit = 30 * (min(a.shape[1:]) + max(a.shape[1:]) ** 0.5) * np.finfo(a.dtype if a.dtype.kind in "fc" else float).eps
    return bool(np.abs(_errors(routine, a.astype(np.result_type(a, float)), *others)).max() < limit)


def trial(routine: str, given: tuple[Any, ...], peers: list[str], threads: int, **options: Any) -> Trial:
    """`options` are biolanes's. A peer that lacks the routine is left out."""
    calls = {name: peer(name, threads).get(routine) for name in peers}
    if threads != os.cpu_count():
        options["threads"] = threads
    return Trial(
        functools.partial(ours()[routine], *given, **options),
        {name: functools.partial(call, *given) for name, call in calls.items() if call},
        lambda *answers: all(is_right(routine, given, answer) for answer in answers),
    )
