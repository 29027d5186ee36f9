"""Makes a method of a function of one matrix, which raises `LinAlgError` if the matrix fails.

The method runs the function over a stack. If that fails, it finds which matrices did. Only those that fail in
LAPACK have failed: after any other function they are DOUBTFUL.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from biolanes import flow
from biolanes.linalg import lapack
from biolanes.linalg.arrays import Array, all_finite
from biolanes.linalg.errors import DOUBTFUL, NOT_FINITE, ShapeError
from biolanes.linalg.plan import Plan, one_blas_thread
from biolanes.linalg.stack import Method, Results, Stack

_FEWEST_SHARED = 4  # with fewer matrices, LAPACK's own threads do as well as slices
_THREADED_BLAS = 64 * 64  # BLAS may use threads of its own for a matrix with this many entries


Screen = Callable[[Array], Array]
"""Tells which matrices of a finite stack would fail, far sooner than trying each one does."""


def by_lapack(function: Callable[..., Any], *, takes_stacks: bool = False, screen: Screen | None = None) -> Method:
    """The method that calls `function(*matrices, **settings)`. Threads share the stack."""

    def method(stack: Stack, **settings: Any) -> Results:
        settled = functools.partial(function, **settings) if settings else function
        if not stack.shape and (results := _of_one_matrix(stack, settled)):
            return results
        return Loop(stack, settled, takes_stacks=takes_stacks, screen=screen).run(in_slices=True)

    return method


def _of_one_matrix(stack: Stack, function: Callable[..., Any]) -> Results:
    """The results if nothing goes wrong, and otherwise none. A `Loop` takes longer than a small matrix does."""
    if _holds_blas(stack) or not all(map(all_finite, stack.operands)):
        return ()
    try:
        results = _as_results(function(*stack.operands))
    except LinAlgError:
        return ()
    return results if not stack.routine.checks_result or all_finite(results[0]) else ()


def _holds_blas(stack: Stack) -> bool:
    return stack.options.threads == 1 and stack.rows * stack.columns >= _THREADED_BLAS


def _as_results(found: Any) -> Results:
    return tuple(map(np.asarray, found)) if isinstance(found, tuple) else (np.asarray(found),)


def by_plan(
    function: Callable[..., Any], *, finds_nan: bool = False, uses_scipy: bool = True, in_slices: bool = False
) -> Method:
    """The method that calls `function(*matrices, plan=plan, **settings)`, an algorithm for one large matrix.

    Args:
        finds_nan: Whether the function itself fails on NaN and infinity, which saves a pass over the matrix.
        uses_scipy: Whether its steps call SciPy's BLAS.
        in_slices: Whether threads share the stack. Otherwise they share each matrix in turn.
    """

    def method(stack: Stack, **settings: Any) -> Results:
        if uses_scipy:
            lapack.load()
        planned = functools.partial(function, plan=Plan.of(stack), **settings)
        return Loop(stack, planned, finds_nan=finds_nan).run(in_slices)

    return method


class Loop:
    """A function of the operands, and the stack that it is to run over."""

    def __init__(
        self,
        stack: Stack,
        function: Callable[..., Any],
        *,
        takes_stacks: bool = False,
        finds_nan: bool = False,
        screen: Screen | None = None,
    ) -> None:
        if _holds_blas(stack):
            function = one_blas_thread()(function)
        self._stack = stack
        self._function = function
        self._takes_stacks = takes_stacks
        self._finds_nan = finds_nan
        self._screen = screen
        self._is_final = stack.method == "lapack"  # no other method is tried after a failure
        # A right-hand side that is not finite then spoils only its own solution.
        self._spares_sides = self._is_final and stack.routine.has_sides
        self._operands = [stack.flat(a) for a in stack.operands]
        self._status = np.zeros(stack.size, np.uint8)

    def run(self, in_slices: bool) -> Results:
        stack = self._stack
        if not stack.size:
            return tuple(stack.empty(*result.shape, dtype=result.dtype) for result in self._placeholders())
        if in_slices and stack.size >= _FEWEST_SHARED:
            pieces = self._on_threads()
        else:
            pieces = [self._run_slice(slice(0, stack.size))]
        stack.record(self._status)
        if self._is_final:
            stack.finish()
        elif self._status.all():
            return ()
        joined = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
        return tuple(result.reshape(stack.shape + result.shape[1:]) for result in joined)

    def _on_threads(self) -> list[Results]:
        stack = self._stack
        with flow.Runtime(stack.options.threads, stack.options.device, seconds=stack.seconds()) as runtime:
            if runtime.threads == 1 or stack.size < 2 * runtime.threads:
                return [self._run_slice(slice(0, stack.size))]  # joining several pieces would cost a copy
            return list(flow.map(self._run_slice, stack.slices(runtime.threads), name=stack.routine.name))

    def _run_slice(self, at: slice) -> Results:
        """The results of these matrices. There are none if some have failed and the results will not be used."""
        operands = [a[at] for a in self._operands]
        status = self._status[at]
        if len(status) > 1:
            if (results := self._attempt(operands)) is not None:
                return results
            if self._takes_stacks and (results := self._attempt(self._screened(operands, status))) is not None:
                return results
        each = []
        for index, matrices in enumerate(zip(*operands, strict=True)):
            each.append(None if status[index] else self._attempt(matrices))
            if each[-1] is None:
                status[index] = self._reason(matrices)
        if status.any() and (self._stack.options.errors == "raise" if self._is_final else self._status.all()):
            return ()
        filler = next(filter(None, each), None) or self._placeholders()
        return _stacked([results or filler for results in each])

    def _screened(self, operands: list[Array], status: Array) -> list[Array]:
        """Sets the status of the matrices that are sure to fail, and puts the identity in their places."""
        a = operands[0].copy()
        status[~np.isfinite(a).all(axis=(1, 2))] = NOT_FINITE
        a[status != 0] = np.eye(*a.shape[1:])
        if self._screen:
            status[self._screen(a)] = self._stack.routine.failure
            a[status != 0] = np.eye(*a.shape[1:])
        return [a, *operands[1:]]

    def _is_finite(self, operands: Sequence[Array]) -> bool:
        return all(map(all_finite, operands[:1] if self._spares_sides else operands))

    def _reason(self, matrices: Sequence[Array]) -> int:
        if not self._is_final:
            return DOUBTFUL
        return self._stack.routine.failure if self._is_finite(matrices) else NOT_FINITE

    def _attempt(self, operands: Sequence[Array]) -> Results | None:
        """The results for single matrices or for stacks, or None if any matrix fails."""
        if not self._finds_nan and not self._is_finite(operands):
            return None
        try:
            if self._takes_stacks or operands[0].ndim == 2:
                results = self._call(operands)
            else:
                results = _stacked([self._call(matrices) for matrices in zip(*operands, strict=True)])
        except ShapeError:
            raise
        except LinAlgError:
            return None
        if not self._stack.routine.checks_result or all_finite(results[0]):
            return results
        if self._spares_sides and (np.isfinite(results[0]).all(axis=-2) >= np.isfinite(operands[1]).all(axis=-2)).all():
            return results
        return None

    def _call(self, operands: Sequence[Array]) -> Results:
        return _as_results(self._function(*operands))

    def _placeholders(self) -> Results:
        """Results of the right shapes and types for one matrix: those of the identity."""
        return self._call([np.eye(*a.shape[-2:], dtype=a.dtype) for a in self._operands])


def _stacked(each: list[Results]) -> Results:
    """The results of several matrices as stacks. Those of a single matrix are not copied."""
    if len(each) == 1:
        return tuple(result[None] for result in each[0])
    return tuple(map(np.array, zip(*each, strict=True)))
