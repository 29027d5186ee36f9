"""A `Stack` with `cluster=` or `resume=`: slices of it are coarse steps, and one large matrix goes by its tiles.

A step is the same `launch` or `apply` on a smaller stack, with the method that was chosen for the whole.
"""

import functools
import math
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow
from biolanes.linalg.arrays import Array
from biolanes.linalg.dispatch import Stack

LEAST_STEPS = 32
SHORTEST = 0.01
LONGEST = 10.0
MOST_BYTES = 1 << 26
"""So many steps, unless one would then be outside these seconds, or have more bytes."""
TILED_FROM = 1024
MOST_TILES = 48
"""From that order, one matrix is factored by tiles. They are widened until there are at most that many."""

_ON_A_GRID = ("cholesky", "lu", "qr", "pivoted_qr", "solve", "solve_definite")


class Coarse(NamedTuple):
    """Those options of a stack. The methods stand in for the stack's own."""

    cluster: Any
    resume: Any
    grid: tuple[int, int] | None

    def method(self, stack: Stack, chosen: str, methods: tuple[str, ...]) -> str:
        """LAPACK's factorization of one matrix would be a single step."""
        large = stack.size == 1 and min(stack.rows, stack.columns) >= TILED_FROM and stack.routine in _ON_A_GRID
        return "tiles" if chosen in ("lapack", "rows", "strips") and large and "tiles" in methods else chosen

    def launch(self, stack: Stack, kernel: Any, entries: int, outputs: tuple[Array, ...], options: Any) -> None:
        forms = [(out.size // stack.size, out.dtype.char) for out in outputs]
        name = kernel.function.__module__, kernel.function.__name__
        _gather(stack, self._by_slices(stack, _launch_slice, *name, entries, forms, options), outputs)

    def apply(self, stack: Stack, function: Any, reason: int, stacked: bool, checked: bool) -> tuple[Array, ...]:
        if (plan := getattr(function, "keywords", {}).get("plan")) is not None:
            # A step takes the threads and the device of the runtime that it is in, and is the same with any.
            plan = plan._replace(threads=None, device="auto")
            if stack.size == 1 and stack.routine in _ON_A_GRID and stack.method in ("tiles", "mixed"):
                tile = plan.tile * (1 if stack.tile else math.ceil(stack.columns / plan.tile / MOST_TILES))
                function = functools.partial(function, plan=plan._replace(tile=tile, grid=self.grid or ()))
                with self._runtime(stack):
                    stack.coarse = None
                    return stack.apply(function, reason, stacked=stacked, checked=checked)
            function = functools.partial(function, plan=plan)
        outputs = _gather(stack, self._by_slices(stack, _apply_slice, function, reason, stacked, checked))
        stack.finish()
        return outputs

    def multiply(self, stack: Stack) -> Array:
        """`matmul` by the methods other than the lanes."""
        return _gather(stack, self._by_slices(stack, _multiply_slice, stack.tile, stack.strassen))[0]

    def _runtime(self, stack: Stack) -> flow.Runtime:
        return flow.Runtime(stack.threads, stack.device, cluster=self.cluster, resume=self.resume)

    def _by_slices(self, stack: Stack, step: Callable[..., Any], *arguments: Any) -> Iterator[tuple[slice, Any]]:
        """The cut depends on the operands alone, so a run can be resumed with other workers."""
        operands = list(map(stack.flat, stack.operands))
        seconds = stack.seconds()
        least = max(seconds / LONGEST, sum(a.nbytes for a in operands) / MOST_BYTES, 1)
        size = math.ceil(stack.size / max(min(LEAST_STEPS, seconds / SHORTEST), least))
        slices = [slice(first, first + size) for first in range(0, stack.size, size)]
        calls = [(stack.routine, stack.method, tuple(a[at] for a in operands), *arguments) for at in slices]
        with self._runtime(stack) as runtime:
            yield from zip(slices, runtime.distribute(step, calls), strict=True)


def _gather(stack: Stack, parts: Iterator[tuple[slice, Any]], outputs: tuple[Array, ...] = ()) -> tuple[Array, ...]:
    status = np.zeros(stack.size, np.uint8)
    for at, (results, failed) in parts:
        outputs = outputs or tuple(np.empty(stack.shape + each.shape[1:], each.dtype) for each in results)
        for output, result in zip(outputs, results, strict=True):
            output.reshape(stack.size, *result.shape[1:])[at] = result
        status[at] = 0 if failed is None else failed
    stack.status = status if status.any() else None
    return outputs


def _slice(routine: str, method: str, operands: tuple[Array, ...]) -> Stack:
    return Stack(routine, operands, (method,), errors="nan", method=method)


def _launch_slice(
    routine: str,
    method: str,
    operands: tuple[Array, ...],
    module: str,
    kernel: str,
    entries: int,
    forms: list[tuple[int, str]],
    options: tuple[Any, ...],
) -> tuple[tuple[Array, ...], Array | None]:
    stack = _slice(routine, method, operands)
    outputs = tuple(np.empty((stack.size, size), code) for size, code in forms)
    stack.launch(getattr(import_module(module), kernel), entries, outputs, *options)
    return outputs, stack.status


def _apply_slice(
    routine: str, method: str, operands: tuple[Array, ...], function: Any, reason: int, stacked: bool, checked: bool
) -> tuple[tuple[Array, ...], Array | None]:
    stack = _slice(routine, method, operands)
    return stack.apply(function, reason, stacked=stacked, checked=checked), stack.status


def _multiply_slice(
    routine: str, method: str, operands: tuple[Array, ...], tile: int | None, strassen: int
) -> tuple[tuple[Array, ...], None]:
    from biolanes.linalg.api.systems import matmul

    return (matmul(*operands, method=method, tile=tile, strassen=strassen),), None
