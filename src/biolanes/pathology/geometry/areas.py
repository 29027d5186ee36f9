"""The areas that pairs of shapes share. Each pair is given a method, and each method's pairs are one launch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow
from biolanes.pathology.geometry.kernels import areas as kernels
from biolanes.pathology.geometry.kernels.layout import MOST_ROWS, OFF_GRID, ROW_BITS, Shapes

METHODS = {"bitmask": kernels.BITMASK, "pixelbox": kernels.PIXELBOX, "edges": kernels.EDGES, "index": kernels.INDEX}

_SECONDS_PER_VERTEX = 1e-9
"""What a pair costs one core, for each vertex of the longest path."""


class MethodGroup(NamedTuple):
    """The pairs that one method takes."""

    method: int
    chosen: NDArray[np.int64]  # rows of the pairs
    longest: int  # the most vertices in any of their paths


class AreaPlan(NamedTuple):
    """Pairs of shapes, grouped by method."""

    pairs: NDArray[np.int32]  # (n, 2)
    groups: list[MethodGroup]


def plan_areas(a: Shapes, b: Shapes, pairs: NDArray[np.int32], method: str = "auto") -> AreaPlan:
    if method != "auto":
        return _forced(a, b, pairs, method)
    chosen = np.empty(len(pairs), np.uint8)
    longest = np.array([-1] * len(METHODS))
    kernels.choose_methods(len(pairs), a, b, pairs, chosen, longest)
    present = [(number, most) for number, most in enumerate(longest.tolist()) if most >= 0]
    return AreaPlan(pairs, [MethodGroup(number, (chosen == number).nonzero()[0], most) for number, most in present])


def plan_squares(shapes: Shapes, objects: NDArray[np.int32]) -> AreaPlan:
    """Plans the edge-pair sum of paths with themselves. No other method has a meaning for paths that may cross."""
    firsts, lasts = shapes.paths[objects].T
    group = MethodGroup(kernels.EDGES, np.arange(len(objects)), int((lasts - firsts).max()))
    return AreaPlan(objects.repeat(2).reshape(-1, 2), [group])


def _forced(a: Shapes, b: Shapes, pairs: NDArray[np.int32], method: str) -> AreaPlan:
    """Plans one method for all pairs, and refuses shapes that it can't take."""
    if method not in METHODS:
        raise InputError(f"method must be auto, {', '.join(METHODS)}, not {method!r}")
    longest = 0
    for shapes, objects in ((a, pairs[:, 0]), (b, pairs[:, 1])):
        bitmask_starts = shapes.bitmask_starts[objects]
        lengths = np.diff(shapes.paths[objects]).ravel()
        if method in ("bitmask", "pixelbox") and (bitmask_starts == OFF_GRID).any():
            raise InputError(f"the {method} method needs outlines that follow pixel edges and don't cross themselves")
        if method == "bitmask" and ((bitmask_starts < 0) & (lengths > 0)).any():
            raise InputError(f"the bitmask method needs outlines of at most {ROW_BITS} by {MOST_ROWS} pixels")
        longest = max(longest, int(lengths.max(initial=0)))
    return AreaPlan(pairs, [MethodGroup(METHODS[method], np.arange(len(pairs)), longest)])


def _kernel_for(method: int, longest: int) -> tuple[Any, ...]:
    """Returns a method's kernel, and its workspace if it has one."""
    if method == kernels.BITMASK:
        return (kernels.bitmask_areas,)
    if method == kernels.PIXELBOX:
        return kernels.pixelbox_areas, kernels.PixelBoxWorkspace.sized(longest)
    return kernels.edge_areas, kernels.EdgeWorkspace.sized(longest)


def planned_areas(a: Shapes, b: Shapes, plan: AreaPlan) -> NDArray[np.float64]:
    """Computes the area of each pair. In a portable step on a device, the kernels run there."""
    if not plan.groups:
        return np.empty(0)
    out = flow.empty(len(plan.pairs), np.float64)
    arguments = flow.resident((a, b, plan.pairs))
    for method, chosen, longest in plan.groups:
        kernel, *work = _kernel_for(method, longest)
        seconds = len(chosen) * longest * _SECONDS_PER_VERTEX
        flow.launch(kernel, len(chosen), *arguments, flow.resident(chosen), out, *work, seconds=seconds)
    return flow.to_host(out)


def shared_areas(a: Shapes, b: Shapes, pairs: NDArray[np.int32], method: str = "auto") -> NDArray[np.float64]:
    return planned_areas(a, b, plan_areas(a, b, pairs, method))
