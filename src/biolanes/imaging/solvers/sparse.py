"""Greedy recovery of a sparse x from y = A x: iterative hard thresholding and CoSaMP.

The methods are those of Blumensath and Davies (2009) and of Needell and Tropp (2009). Both see A only as the map
x -> A'A x, and the residual only as the gradient A'(y - A x).
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from biolanes import flow
from biolanes.errors import InputError
from biolanes.imaging.total_variation import Convergence
from biolanes.imaging.volume import shape_text

Signal = NDArray[Any]
Indices = NDArray[np.intp]
_RESTART_FACTORS = (1.5, 2.0, 1.25, 2.5)  # a restart allows this many times the sparsity
_PATIENCE = 12  # CoSaMP stops after this many iterations without a better fit
_ROUGH_TOLERANCE = 1e-3  # the share of the squared gradient that a rough fit leaves


class Problem(NamedTuple):
    """A sparse recovery problem, in the form of its normal equations."""

    normal: Callable[[Signal], Signal]  # x -> A'A x, in a new array
    correlation: Signal  # A'y
    sparsity: int
    iterations: int
    tolerance: float  # the relative change in x at which to stop
    inner_steps: int = 200  # the most steps of each least-squares fit
    advance: Callable[[], None] = lambda: None  # called in each iteration
    columns: Callable[[Indices], Signal] | None = None  # gives columns of A, if it is a dense matrix

    def normal_within(self, support: Indices) -> Callable[[Signal], Signal]:
        """The map A'A, restricted to the entries of `support`."""
        if self.columns:
            block = self.columns(support)
            return lambda values: ((block @ values).conj() @ block).conj()
        return lambda values: self.normal(self.scatter(values, support))[support]

    def scatter(self, values: Signal, support: Indices) -> Signal:
        x = np.zeros_like(self.correlation)
        x[support] = values
        return x


Method = Callable[[Problem, Signal], tuple[Signal, Convergence]]
"""Solves a problem from a sparse starting point."""


def iht(
    matrix: Any,
    measurements: ArrayLike,
    sparsity: int,
    *,
    iterations: int = 3000,
    tolerance: float = 1e-12,
    threads: int | None = None,
    device: Any = "auto",
) -> Signal:
    """The x with at most `sparsity` non-zeros that fits `matrix @ x = measurements`, by iterative hard thresholding.

    Each iteration steps down the squared residual and keeps the largest entries. The step's length is the best one
    on the present support, and its direction is conjugate while the support stays the same, so A may have any scale.

    Args:
        matrix: A real or complex array, a SciPy sparse matrix, or a `LinearOperator` that has `rmatvec`.
        tolerance: It stops when an iteration changes x by less than this share, and warns if none has.
    """
    with flow.Runtime(threads, device):
        return _recover(solve_iht, matrix, measurements, sparsity, iterations, tolerance)


def cosamp(
    matrix: Any,
    measurements: ArrayLike,
    sparsity: int,
    *,
    iterations: int = 200,
    tolerance: float = 1e-12,
    threads: int | None = None,
    device: Any = "auto",
) -> Signal:
    """Like `iht`, by compressive sampling matching pursuit.

    Each iteration joins the gradient's `2 * sparsity` largest entries to the support, fits the measurements there by
    least squares, keeps the largest entries of the fit, and fits those again.
    """
    with flow.Runtime(threads, device):
        return _recover(solve_cosamp, matrix, measurements, sparsity, iterations, tolerance)


def _recover(
    method: Method,
    matrix: Any,
    measurements: ArrayLike,
    sparsity: int,
    iterations: int,
    tolerance: float,
) -> Signal:
    """Checks the arguments, scales A's columns to unit length, and solves."""
    implicit = hasattr(matrix, "rmatvec")
    matrix = matrix if implicit or hasattr(matrix, "tocsr") else np.asarray(matrix)
    y = np.asarray(measurements)
    if len(matrix.shape) != 2 or y.shape not in ((matrix.shape[0],), (matrix.shape[0], 1)):
        raise InputError(f"a matrix of {shape_text(matrix.shape)} can't give {shape_text(y.shape)} measurements")
    if not hasattr(sparsity, "__index__") or not 0 <= sparsity <= matrix.shape[1]:
        raise InputError(f"the sparsity must be a whole number from 0 to {matrix.shape[1]}, not {sparsity!r}")
    dtype = np.result_type(matrix.dtype, y.dtype, np.float64)
    scales: Any = 1.0
    dense = isinstance(matrix, np.ndarray)
    if not implicit:  # long columns would be chosen for their length alone
        matrix = matrix.astype(np.result_type(matrix.dtype, np.float64), copy=False)
        squares = np.einsum("ij,ij->j", matrix, matrix.conj()).real if dense else abs(matrix).power(2).sum(0)
        lengths = np.sqrt(np.ravel(squares))
        scales = 1 / np.where(lengths > 0, lengths, 1)

    def adjoint(residual: Signal) -> Signal:
        return scales * (matrix.rmatvec(residual) if implicit else (matrix.T @ residual.conj()).conj())

    with np.errstate(invalid="ignore"):
        correlation = adjoint(y.ravel().astype(dtype)).astype(dtype)
    if not np.isfinite(correlation).all():
        raise InputError("the matrix or the measurements hold NaN or infinity")
    if not sparsity or not correlation.any():
        return np.zeros_like(correlation)
    # An operator in single precision can't settle to the last digits of double.
    tolerance = max(tolerance, 1e-6 * (matrix.dtype in (np.float32, np.complex64)))
    problem = Problem(lambda x: adjoint(matrix @ (scales * x)), correlation, sparsity, iterations, tolerance)
    if dense:
        columns = _columns_of(matrix, scales)
        problem = problem._replace(
            normal=lambda x: adjoint(columns(used := np.flatnonzero(x)) @ x[used]), columns=columns
        )
    x, outcome = _with_restarts(method, problem, matrix.shape[0])
    if not outcome.converged:
        warnings.warn(
            f"sparse recovery had not converged after {outcome.steps} iterations", RuntimeWarning, stacklevel=3
        )
    return x * scales


def _columns_of(matrix: Signal, scales: Signal) -> Callable[[Indices], Signal]:
    """Gives scaled columns of a dense matrix. It keeps the last set, since the support seldom changes."""

    @functools.lru_cache(maxsize=1)
    def scaled(support: bytes) -> Signal:
        chosen = np.frombuffer(support, np.intp)
        block = matrix[:, chosen]
        block *= scales[chosen]
        return block

    return lambda support: scaled(support.tobytes())


def _with_restarts(method: Method, problem: Problem, rows: int) -> tuple[Signal, Convergence]:
    """Solves, and restarts from a larger support while the fit is not exact.

    Either method can settle on a wrong support. Allowing more entries for a while usually frees it.
    """
    x, outcome = method(problem, np.zeros_like(problem.correlation))
    for factor in _RESTART_FACTORS:
        gradient = problem.correlation - problem.normal(x)
        exact = np.linalg.norm(gradient) <= 1e3 * problem.tolerance * np.linalg.norm(problem.correlation)
        if exact or not outcome.converged or (wider := round(factor * problem.sparsity + 1)) >= rows:
            break
        relaxed, _ = method(problem._replace(sparsity=wider, tolerance=1e-4, iterations=100), x)
        other, ending = method(problem, relaxed * _largest_entries(relaxed, problem.sparsity))
        if ending.converged and _dot(other - x, gradient + problem.correlation - problem.normal(other)) > 0:
            x = other
            outcome = ending
    return x, outcome


def _largest_entries(x: Signal, count: int) -> NDArray[np.bool_]:
    chosen = np.zeros(len(x), bool)
    chosen[np.argpartition(np.abs(x), -min(count, len(x)))[-count:]] = True
    return chosen


def _dot(x: Signal, y: Signal) -> float:
    return float(np.vdot(x, y).real)


def _relative_change(old: Signal, new: Signal) -> float:
    return float(np.linalg.norm(new - old) / (np.linalg.norm(new) or 1))


def solve_iht(problem: Problem, x: Signal) -> tuple[Signal, Convergence]:
    """Iterative hard thresholding from x: x <- the largest entries of x + step * direction."""
    gradient = problem.correlation - problem.normal(x)
    support = _largest_entries(x if x.any() else gradient, problem.sparsity)
    direction = gradient
    before = 0.0
    change = np.inf
    for done in range(problem.iterations):
        problem.advance()
        gradient_square = _dot(gradient[support], gradient[support])
        direction = gradient + gradient_square / before * direction if before else gradient
        chosen = np.flatnonzero(support | (not gradient_square))
        within = direction[chosen]
        curvature = _dot(within, problem.normal_within(chosen)(within))
        step = _dot(within, gradient[chosen]) / curvature if curvature > 0 else 0.0
        while True:
            moved = x + step * direction
            kept = _largest_entries(moved, problem.sparsity)
            moved *= kept
            if problem.columns and before and np.array_equal(kept, support):  # the support has settled
                moved = _least_squares(problem, moved, kept)
            following = problem.correlation - problem.normal(moved)
            # The fall in the squared residual, in a form that doesn't cancel.
            if (change := _relative_change(x, moved)) <= problem.tolerance or not _dot(
                moved - x, gradient + following
            ) < 0:
                break
            step = step / 2
            direction = gradient
        before = gradient_square * np.array_equal(kept, support)
        x = moved
        gradient = following
        support = kept
        if change <= problem.tolerance:
            return x, Convergence(True, done + 1, change)
    return x, Convergence(False, problem.iterations, change)


def _least_squares(problem: Problem, start: Signal, support: NDArray[np.bool_], rough: bool = False) -> Signal:
    """Least squares on the support, by conjugate gradients. A rough fit only has to show which entries are large."""
    chosen = np.flatnonzero(support)
    normal = problem.normal_within(chosen)
    x = start[chosen]
    gradient = problem.correlation[chosen] - normal(x)
    direction = gradient
    gradient_square = _dot(gradient, gradient)
    enough = max(
        (0.01 * problem.tolerance) ** 2 * _dot(problem.correlation, problem.correlation),
        rough * _ROUGH_TOLERANCE * gradient_square,
    )
    for _ in range(problem.inner_steps):
        if gradient_square <= enough:
            break
        product = normal(direction)
        curvature = _dot(direction, product)
        if curvature <= 0:
            break
        x = x + gradient_square / curvature * direction
        gradient = gradient - gradient_square / curvature * product
        before = gradient_square
        gradient_square = _dot(gradient, gradient)
        direction = gradient + gradient_square / before * direction
    return problem.scatter(x, chosen)


def solve_cosamp(problem: Problem, x: Signal) -> tuple[Signal, Convergence]:
    """CoSaMP from x. It returns the best fit, since the residual need not fall, and wanders under noise."""
    gradient = problem.correlation - problem.normal(x)
    best = x
    best_gradient = gradient
    best_at = 0
    change = np.inf
    rough = not x.any()  # until the first setback
    for done in range(1, problem.iterations + 1):
        problem.advance()
        # After a setback it joins fewer entries: with few measurements, three times the sparsity can't be fitted.
        joined = max(2 * problem.sparsity >> min(done - 1 - best_at, 2), 1)
        rough = rough and done - 1 == best_at
        wide = _least_squares(problem, x, (x != 0) | _largest_entries(gradient, joined), rough=rough)
        kept = _largest_entries(wide, problem.sparsity)
        moved = _least_squares(problem, wide, kept, rough=rough and not np.array_equal(kept, x != 0))
        change = _relative_change(x, moved)
        x = moved
        gradient = problem.correlation - problem.normal(x)
        if _dot(x - best, gradient + best_gradient) > 0 and _relative_change(best, x) > problem.tolerance:
            best = x
            best_gradient = gradient
            best_at = done
        if change <= problem.tolerance or done - best_at >= _PATIENCE:
            return best, Convergence(True, done, change)
    return best, Convergence(False, problem.iterations, change)
