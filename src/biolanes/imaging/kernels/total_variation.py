"""The two halves of a step of the primal-dual method for total variation (Chambolle and Pock, 2011).

Images are flat, so that thin and odd shapes fill the lanes as well as any other. The dual field is 0 wherever a voxel
has no next neighbour, which makes the boundary reflect without a test in the divergence. A complex image is its
interleaved real and imaginary parts.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import CHUNK, load_masked, store_masked
from biolanes.lanes import Array1, Array2

# The kinds of data term.
QUADRATIC = 0
POISSON = 1
LINEAR = 2


class DualField(NamedTuple):
    """The dual variable p, a vector at each voxel, and the grid on which it lives."""

    dual: Array2[np.float32]  # [axis, margin + element], with whole chunks after the margin
    margin: int  # at least the longest stride
    strides: Array1[np.int64]  # [axis], in elements
    inverse_spacing: Array1[np.float32]  # [axis], 1 / spacing
    links: Array1[np.uint8]  # bit a is set where the element has a next neighbour along axis a; whole chunks
    edges: Array1[np.float32]  # the radius of the dual's ball; empty for 1
    paired: bool  # whether adjacent elements are the two parts of a complex number, which share a ball


class DataTerm(NamedTuple):
    """The sum of fidelity * term(u, target) over the voxels, for u between `low` and `high`."""

    kind: int
    target: Array1[np.float32]
    fidelity: Array1[np.float32]  # empty for 1
    low: np.float32
    high: np.float32


@ln.kernel(lanes=np.float32, constants={"axes": (2, 3)}, flush_to_zero=True)
def dual_step(item: int, axes: int, field: DualField, image: Array1[np.float32], step: np.float32) -> None:
    """p <- p + step grad(image), projected onto |p| <= edges."""
    moved = ln.registers(np.float32, axes)
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(image)), ln.count()):
        here = load_masked(image, at)
        links = ln.convert(ln.load(field.links, at), np.int32)
        square = ln.splat(0, np.float32)
        for axis in range(axes):
            difference = ln.select((links >> axis) & 1 != 0, load_masked(image, at + field.strides[axis]) - here, 0.0)
            moved[axis] = ln.load(field.dual, (axis, field.margin + at)) + difference * (
                step * field.inverse_spacing[axis]
            )
            square += moved[axis] * moved[axis]
        if field.paired:
            square += ln.exchange(square, 1)
        radius = load_masked(field.edges, at) if len(field.edges) else ln.splat(1, np.float32)
        length = ln.sqrt(square)
        shrink = ln.select(length > radius, radius / length, 1.0)
        for axis in range(axes):
            ln.store(field.dual, (axis, field.margin + at), moved[axis] * shrink)


@ln.kernel(lanes=np.float32, constants={"axes": (2, 3)}, flush_to_zero=True)
def primal_step(
    item: int,
    axes: int,
    field: DualField,
    term: DataTerm,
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
    weighted_step = step * weight
    inverse_step = np.float32(1) / weighted_step
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(image)), ln.count()):
        old = load_masked(image, at)
        target = load_masked(term.target, at)
        new = old
        for axis in range(axes):
            before = ln.load(field.dual, (axis, field.margin + at - field.strides[axis]))
            new += (ln.load(field.dual, (axis, field.margin + at)) - before) * (
                weighted_step * field.inverse_spacing[axis]
            )
        data_step = load_masked(term.fidelity, at) * step if len(term.fidelity) else ln.splat(step, np.float32)
        if term.kind == QUADRATIC:
            new = (new + data_step * target) / (1 + data_step)
        elif term.kind == POISSON:
            # The positive root of u^2 - 2 half u - pull target, in the form that doesn't cancel.
            half = (new - data_step) * 0.5
            larger = ln.absolute(half) + ln.sqrt(half * half + data_step * target)
            new = ln.select(half < 0, data_step * target / larger, larger)
        else:
            new -= data_step * target
        new = ln.minimum(ln.maximum(new, term.low), term.high)
        store_masked(image, at, new)
        store_masked(extrapolated, at, new + (new - old))
        moved = ln.select(ln.iota() < len(image) - at, (new - old) * inverse_step, 0.0)
        squares += moved * moved
    change[item] = ln.total(squares)
