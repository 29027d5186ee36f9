"""Runs a call's method in this process, by the one rule: what a fast method can't be trusted with goes to LAPACK.

A kernel flags a matrix that has a tiny pivot, a doubtful rank or widely graded values (see `limits`), and any other
method flags one that it fails on. Those are done again as NumPy does them, and only then can they fail.
"""

from typing import Any

import numpy as np

from biolanes.linalg.arrays import Array, in_double, in_precision
from biolanes.linalg.errors import DOUBTFUL, INDEFINITE, SINGULAR
from biolanes.linalg.gpu import memory
from biolanes.linalg.stack import Method, Results, Stack


def run(stack: Stack, settings: dict[str, Any]) -> Results:
    """The results of the stack's method. Those of the matrices that are left with a status are meaningless."""
    if stack.method == "lapack":
        return by_lapack(stack, settings)
    results = memory.on_gpu(stack.home, _by_method, stack, settings) if stack.home else _by_method(stack, settings)
    return results if stack.status is None else _with_flagged_redone(stack, results, settings)


def _by_method(stack: Stack, settings: dict[str, Any]) -> Results:
    method = stack.routine.methods[stack.method]
    if stack.method == "lanes":  # its kernels compute in double precision, and set the signs of vectors themselves
        return method(stack, **settings)
    return _turned(stack, _widened(stack, method, settings) if stack.widens else method(stack, **settings))


def by_lapack(stack: Stack, settings: dict[str, Any], method: Method | None = None) -> Results:
    if stack.home:
        stack.move_to_host()
    stack.method = "lapack"
    stack.status = None
    return _turned(stack, (method or stack.routine.methods["lapack"])(stack, **settings))


def _turned(stack: Stack, results: Results) -> Results:
    """The results, in which eigenvectors and singular vectors have been given the standard signs."""
    if stack.routine.turn and results:
        stack.routine.turn(*results)
    return results


def _widened(stack: Stack, method: Method, settings: dict[str, Any]) -> Results:
    """Runs a method for large matrices in double precision. "tall" may be streaming, and widens a piece at a time."""
    wide = (
        stack if stack.method == "tall" else Stack(stack.routine, tuple(map(in_double, stack.operands)), stack.options)
    )
    wide.method = stack.method
    results = tuple(in_precision(stack.real, each) for each in method(wide, **settings))
    status = np.zeros(stack.size, np.uint8) if wide.status is None else wide.status
    if stack.routine.checks_result and results:
        status[memory.has_infinities(results[0]).ravel()] = DOUBTFUL
    stack.record(status)
    return results


def _with_flagged_redone(stack: Stack, results: Results, settings: dict[str, Any]) -> Results:
    status = stack.status
    assert status is not None
    flagged = (status != 0) & (status != SINGULAR) & (status != INDEFINITE)
    if flagged.all():
        return by_lapack(stack, settings)
    if flagged.any():
        mask = flagged.reshape(stack.shape)
        operands = tuple(memory.taken(memory.broadcast(a, stack.shape + a.shape[-2:]), mask) for a in stack.operands)
        again = Stack(stack.routine, operands, stack.options._replace(errors="nan"))
        for result, redone in zip(results, by_lapack(again, settings), strict=True):
            memory.store(result, mask, redone if redone.ndim - 1 == result.ndim - mask.ndim else as_triangles(redone))
        status[flagged] = 0 if again.status is None else again.status
        stack.record(status)
    return results


def as_triangles(values: Array) -> Array:
    """Where LAPACK's `lstsq` gives singular values, the other methods give a triangle that has them."""
    return values[..., None] * np.eye(values.shape[-1], dtype=values.dtype)
