"""A call with `cluster=` or `resume=`. Slices of a stack are coarse steps, and one large matrix goes by its tiles.

A step runs the method that was chosen for the whole stack on its slice.
"""

from typing import Any

import numpy as np

from biolanes import flow
from biolanes.linalg import routines, running
from biolanes.linalg.arrays import Array
from biolanes.linalg.stack import Options, Results, Stack

SHORTEST = 0.01
LONGEST = 10.0
MOST_BYTES = 1 << 26
"""The bounds on a step's seconds, and on the bytes of its operands."""


def compute(stack: Stack, settings: dict[str, Any]) -> Results:
    options = stack.options
    with flow.Runtime(options.threads, options.device, cluster=options.cluster, resume=options.resume) as runtime:
        if stack.size == 1 and stack.routine.on_grid and stack.method in ("tiles", "mixed"):
            return running.run(stack, settings)  # its plan has the grid
        return _by_slices(stack, settings, runtime)


def _by_slices(stack: Stack, settings: dict[str, Any], runtime: flow.Runtime) -> Results:
    """The cut depends on the operands alone, so a run can be resumed with other workers."""
    operands = [stack.flat(a) for a in stack.operands]
    seconds = stack.seconds()
    longest = min(LONGEST, seconds * MOST_BYTES / sum(a.nbytes for a in operands))
    slices = flow.partition(np.full(stack.size, seconds / stack.size), least=SHORTEST, most=longest)
    options = {name: getattr(stack.options, name) for name in ("precision", "tile", "strassen")}
    options["method"] = stack.method
    calls = [(stack.routine.name, tuple(a[at] for a in operands), options, settings) for at in slices]
    outputs: Results = ()
    status = np.zeros(stack.size, np.uint8)
    for at, (results, failed) in zip(slices, runtime.distribute(_run_slice, calls), strict=True):
        if stack.routine is routines.LSTSQ and stack.method != "lapack" and results[3].ndim == 2:
            results = (*results[:3], running.as_triangles(results[3]))  # LAPACK has redone this whole slice
        outputs = outputs or tuple(stack.empty(*each.shape[1:], dtype=each.dtype) for each in results)
        for output, result in zip(outputs, results, strict=True):
            output.reshape(stack.size, *result.shape[1:])[at] = result
        if failed is not None:
            status[at] = failed
    stack.record(status)
    return outputs


def _run_slice(
    name: str, operands: tuple[Array, ...], options: dict[str, Any], settings: dict[str, Any]
) -> tuple[Results, Array | None]:
    """A step. It takes the threads and the device of the runtime that it is in, and leaves failures to the caller."""
    stack = Stack(routines.BY_NAME[name], operands, Options(errors="nan", **options))
    results = running.run(stack, settings)
    return results, stack.status
