"""The area step: a method for each pair, and a launch for each method."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow
from biolanes.pathology.geometry.kernels import areas as kernels
from biolanes.pathology.geometry.kernels.edge_sum import TABLE_ROWS
from biolanes.pathology.geometry.kernels.layout import MOST_ROWS, OFF_GRID, PADDING, ROW_BITS, SHORT, Shapes

METHODS = {"bitmask": kernels.BITMASK, "pixelbox": kernels.PIXELBOX, "edges": kernels.EDGES, "index": kernels.INDEX}

_FEW_PAIRS = 1 << 16
"""Sharing out fewer pairs of short paths would only cost time."""


class MethodGroup(NamedTuple):
    method: int
    chosen: NDArray[np.int64]  # rows of the pairs
    longest: int  # vertices in a path


class AreaPlan(NamedTuple):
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


def plan_edges(shapes: Shapes, pairs: NDArray[np.int32]) -> AreaPlan:
    """The edge-pair sum within one set, which alone has a meaning for paths that cross themselves."""
    return _forced(shapes, shapes, pairs, "edges")


def _forced(a: Shapes, b: Shapes, pairs: NDArray[np.int32], method: str) -> AreaPlan:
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


def planned_areas(a: Shapes, b: Shapes, plan: AreaPlan) -> NDArray[np.float64]:
    """The area of each pair. In a portable step on a device, it is computed there."""
    if not plan.groups:
        return np.empty(0)
    out = flow.empty(len(plan.pairs), np.float64)
    arguments = flow.resident((a, b, plan.pairs))
    for method, chosen, longest in plan.groups:
        # Rows that start on cache lines, and of few lengths.
        length = -(-max(longest, SHORT) // PADDING) * PADDING + PADDING + 8
        launches: dict[int, tuple[Any, ...]] = {
            kernels.BITMASK: (kernels.bitmask_areas,),
            kernels.PIXELBOX: (kernels.pixelbox_areas, (4, length), (kernels.STACK_DEPTH, 4), (2, 64)),
        }
        kernel, *work = launches.get(method, (kernels.edge_areas, (TABLE_ROWS, length), (4, SHORT + PADDING)))
        is_brief = longest <= SHORT and len(chosen) < _FEW_PAIRS and flow.current_device() is None
        launch: Any = kernel if is_brief else partial(flow.launch, kernel)
        launch(len(chosen), *arguments, flow.resident(chosen), out, *work)
    return flow.to_host(out)


def shared_areas(a: Shapes, b: Shapes, pairs: NDArray[np.int32], method: str = "auto") -> NDArray[np.float64]:
    return planned_areas(a, b, plan_areas(a, b, pairs, method))
