"""The two halves of a step of Chambolle and Pock's primal-dual method for total variation.

Images are flat, so that thin and odd shapes fill the lanes as well as any other. The dual field is 0 wherever a voxel
has no next neighbour, which makes the boundary reflect without a test in the divergence. A complex image is its
interleaved real and imaginary parts.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.runs import RUN, put, take
from biolanes.lanes import Array1, Array2

QUADRATIC, POISSON, LINEAR = range(3)


class Field(NamedTuple):
    dual: Array2[np.float32]  # [axis, margin + element], with whole runs after the margin
    margin: int  # at least the longest stride
    strides: Array1[np.int64]  # [axis], in elements
    slopes: Array1[np.float32]  # [axis], 1 / spacing
    links: Array1[np.uint8]  # bit a is set where the element has a next neighbour along axis a; whole runs
    edges: Array1[np.float32]  # the radius of the dual's ball; empty for 1
    paired: bool  # whether two adjacent elements share a ball


class Term(NamedTuple):
    kind: int
    target: Array1[np.float32]
    fidelity: Array1[np.float32]  # empty for 1
    low: np.float32
    high: np.float32


@ln.kernel(lanes=np.float32, constants={"axes": (2, 3)}, flush_to_zero=True)
def ascend(item: int, axes: int, field: Field, image: Array1[np.float32], step: np.float32) -> None:
    """p <- p + step grad(image), projected onto |p| <= edges."""
    moved = ln.registers(np.float32, axes)
    for at in range(item * RUN, min((item + 1) * RUN, len(image)), ln.count()):
        here = take(image, at)
        links = ln.convert(ln.load(field.links, at), np.int32)
        square = ln.splat(0, np.float32)
        for axis in range(axes):
            rise = ln.select((links >> axis) & 1 != 0, take(image, at + field.strides[axis]) - here, 0.0)
            moved[axis] = ln.load(field.dual, (axis, field.margin + at)) + rise * (step * field.slopes[axis])
            square += moved[axis] * moved[axis]
        if field.paired:
            square += ln.exchange(square, 1)
        radius = take(field.edges, at) if len(field.edges) else ln.splat(1, np.float32)
        length = ln.sqrt(square)
        shrink = ln.select(length > radius, radius / length, 1.0)
        for axis in range(axes):
            ln.store(field.dual, (axis, field.margin + at), moved[axis] * shrink)


@ln.kernel(lanes=np.float32, constants={"axes": (2, 3)}, flush_to_zero=True)
def descend(
    item: int,
    axes: int,
    field: Field,
    term: Term,
    step: np.float32,
    weight: np.float32,
    image: Array1[np.float32],
    extrapolated: Array1[np.float32],
    change: Array1[np.float32],
) -> None:
    """u' = prox(u + step weight div p) of the data term, held to its bounds; extrapolated = 2 u' - u.

    `change[item]` is the sum of ((u' - u) / (step weight))^2, which is 0 at the optimum and has no unit of intensity.
    """
    squares = ln.splat(0, np.float32)
    push = step * weight
    per_push = np.float32(1) / push
    for at in range(item * RUN, min((item + 1) * RUN, len(image)), ln.count()):
        old = take(image, at)
        target = take(term.target, at)
        new = old
        for axis in range(axes):
            before = ln.load(field.dual, (axis, field.margin + at - field.strides[axis]))
            new += (ln.load(field.dual, (axis, field.margin + at)) - before) * (push * field.slopes[axis])
        pull = take(term.fidelity, at) * step if len(term.fidelity) else ln.splat(step, np.float32)
        if term.kind == QUADRATIC:
            new = (new + pull * target) / (1 + pull)
        elif term.kind == POISSON:
            # The positive root of u^2 - 2 half u - pull target, in the form that doesn't cancel.
            half = (new - pull) * 0.5
            larger = ln.absolute(half) + ln.sqrt(half * half + pull * target)
            new = ln.select(half < 0, pull * target / larger, larger)
        else:
            new -= pull * target
        new = ln.minimum(ln.maximum(new, term.low), term.high)
        put(image, at, new)
        put(extrapolated, at, new + (new - old))
        moved = ln.select(ln.iota() < len(image) - at, (new - old) * per_push, 0.0)
        squares += moved * moved
    change[item] = ln.total(squares)
