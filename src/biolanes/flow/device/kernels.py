"""The copies and reductions of arrays in a GPU's memory. They stand in for CuPy's, which need NVRTC."""

from typing import NamedTuple, TypeVar

import numpy as np

from biolanes import lanes as ln

From = TypeVar(
    "From", np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int16, np.int32, np.int64, np.float32, np.float64
)
To = TypeVar(
    "To", np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int16, np.int32, np.int64, np.float32, np.float64
)

RUN = 512
"""The elements that one warp reduces, and the most that it copies."""


class Extent(NamedTuple):
    """The sizes of the last three of four axes. The number of items gives the first."""

    planes: int
    rows: int
    columns: int
    run: int  # the columns of an item


class Walk(NamedTuple):
    """Where a view of four axes starts in a flat array, and its strides, in elements."""

    start: int
    block: int
    plane: int
    row: int
    column: int


@ln.kernel(lanes=np.float32)
def copy(item: int, extent: Extent, source: ln.Array1[From], reading: Walk, out: ln.Array1[To], writing: Walk) -> None:
    """Copies one strided view to another, and converts its elements. An item is a run of a row."""
    line, run = divmod(item, (extent.columns + extent.run - 1) // extent.run)
    sheet, row = divmod(line, extent.rows)
    block, plane = divmod(sheet, extent.planes)
    read = reading.start + block * reading.block + plane * reading.plane + row * reading.row
    write = writing.start + block * writing.block + plane * writing.plane + row * writing.row
    end = min(extent.columns, (run + 1) * extent.run)
    for first in range(run * extent.run, end, ln.count()):
        column = ln.iota(np.int64) + first
        inside = column < end
        value = ln.gather(source, column * reading.column + read, inside)
        ln.scatter(out, column * writing.column + write, ln.convert(value, out.dtype), inside)


@ln.kernel(lanes=np.float32)
def list_set(
    item: int, run: int, flags: ln.Array1[np.uint8], places: ln.Array1[np.int64], count: ln.Array1[np.int64]
) -> None:
    """Append the places of the flags that are not 0 to the count[0] so far. Past the room, only the count goes on."""
    end = min(len(flags), (item + 1) * run)
    for first in range(item * run, end, ln.count()):
        is_set = ln.load(flags, first, ln.iota() < end - first) != 0
        if ln.any_of(is_set):
            at = ln.atomic_add(count, 0, ln.total(is_set))
            if at + ln.total(is_set) <= len(places):
                ln.store_selected(places, at, ln.iota(np.int64) + first, is_set)


@ln.kernel(lanes=np.float32)
def add_up(item: int, values: ln.Array1[From], factors: ln.Array1[From], sums: ln.Array1[np.float64]) -> None:
    """The sum of each run of the values, each times its factor unless there are none."""
    end = min(len(values), (item + 1) * RUN)
    subtotal = ln.splat(0, np.float64)
    for first in range(item * RUN, end, ln.count()):
        inside = ln.iota() < end - first
        term = ln.convert(ln.load(values, first, inside), np.float64)
        if len(factors):
            term *= ln.convert(ln.load(factors, first, inside), np.float64)
        subtotal += term
    sums[item] = ln.total(subtotal)


@ln.kernel(lanes=np.float32)
def bound(item: int, values: ln.Array1[From], bounds: ln.Array2[np.float64]) -> None:
    """The least and the greatest value of each run. Both are NaN if any value is."""
    end = min(len(values), (item + 1) * RUN)
    low = ln.splat(np.inf, np.float64)
    high = ln.splat(-np.inf, np.float64)
    undefined = False
    for first in range(item * RUN, end, ln.count()):
        inside = ln.iota() < end - first
        value = ln.convert(ln.load(values, first, inside), np.float64)
        low = ln.select(inside, ln.minimum(low, value), low)
        high = ln.select(inside, ln.maximum(high, value), high)
        undefined |= ln.any_of(value != value)
    least = ln.smallest(low)
    greatest = ln.largest(high)
    bounds[item, 0] = np.nan if undefined else least
    bounds[item, 1] = np.nan if undefined else greatest
