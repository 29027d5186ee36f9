"""Kernels that between them use every operation. Each writes one row of `out` for each thing that it tries."""

from typing import NamedTuple, TypeVar

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Real, Work2

Whole = TypeVar("Whole", np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64)
Narrow = TypeVar("Narrow", np.int8, np.uint8, np.int16, np.uint16)
Number = TypeVar("Number", np.int8, np.uint8, np.int16, np.int32, np.float32, np.float64)


@ln.kernel(lanes=Whole)
def integers(item: int, a: Array2[Whole], b: Array2[Whole], large: int, out: Array3[Whole]):
    x = ln.load(a, item)
    y = ln.load(b, item)
    out = out[item]
    ln.store(out, 0, x + y - 3)
    ln.store(out, 1, -x * y)
    ln.store(out, 2, (x & y) ^ (~x | 5))
    ln.store(out, 3, (x << 2) + (y >> 3))
    ln.store(out, 4, x >> (y & 127))
    ln.store(out, 5, ln.add_saturated(x, y))
    ln.store(out, 6, ln.subtract_saturated(x, y))
    ln.store(out, 7, ln.minimum(x, y))
    ln.store(out, 8, ln.maximum(x, y))
    ln.store(out, 9, ln.select((x < y) | (x == 7), x, 1))
    ln.store(out, 10, ln.multiply_high(x, y))
    ln.store(out, 11, abs(x))
    ln.store(out, 12, ln.count_ones(x))
    ln.store(out, 13, ln.leading_zeros(x))
    ln.store(out, 14, ln.trailing_zeros(x))
    ln.store(out, 15, ln.splat(large, x.dtype))
    ln.store(out, 16, ln.convert(ln.convert(x & 63, np.float32) * 1.5, x.dtype))
    ln.store(out, 17, ln.convert((x >= y) ^ (x != 0), x.dtype))


@ln.kernel(lanes=Real)
def floats(item: int, a: Array2[Real], b: Array2[Real], scale: Real, out: Array3[Real]):
    x = ln.load(a, item)
    y = ln.load(b, item)
    out = out[item]
    ln.store(out, 0, x * y + scale)
    ln.store(out, 1, (0.1 - x) / -y)
    ln.store(out, 2, ln.minimum(x, y))
    ln.store(out, 3, ln.maximum(x, y))
    ln.store(out, 4, ln.sqrt(ln.absolute(x)))
    ln.store(out, 5, ln.floor(x))
    ln.store(out, 6, ln.rint(x))
    ln.store(out, 7, ln.copysign(x, y))
    ln.store(out, 8, ln.select((x <= y) | (x != x), 1.0, y))
    ln.store(out, 9, ln.maximum(ln.sqrt(scale), ln.floor(scale)))
    ln.store(out, 10, ln.fma(x, y, -(x * y)))
    ln.store(out, 11, ln.exp(x))
    ln.store(out, 12, ln.log(x))


@ln.kernel(lanes=np.float32)
def bit_patterns(item: int, a: Array2[np.float32], out: Array2[np.int32]):
    ln.store(out, item, ln.reinterpret(ln.load(a, item), np.int32))


@ln.kernel(lanes=np.int8)
def narrow(item: int, a: Array2[Narrow], b: Array2[Narrow], out: Array3[Narrow]):
    """A GPU has code of its own for each of these, and more for halves beside bytes."""
    x = ln.load(a, item)
    y = ln.load(b, item)
    out = out[item]
    ln.store(out, 0, x + y)
    ln.store(out, 1, x - y)
    ln.store(out, 2, ln.add_saturated(x, y))
    ln.store(out, 3, ln.subtract_saturated(x, y))
    ln.store(out, 4, ln.maximum(ln.add_saturated(x, y), ln.minimum(x, 5)))
    order = ln.select(x < y, 1, 0) + ln.select(x <= y, 2, 0) + ln.select(x > y, 4, 0) + ln.select(x >= y, 8, 0)
    ln.store(out, 5, ln.convert(order, x.dtype))
    ln.store(out, 6, ln.select(x == y, ~x, x & y))
    ln.store(out, 7, ln.select((x != y) & ~(ln.convert(x, np.float32) > 3.0), x | y, x ^ y))
    ln.store(out, 8, ln.shift(x, y, by=5))


@ln.kernel(lanes=Number, unroll=2)
def across(item: int, a: Array2[Number], out: Array3[Number], found: Array2[np.int64]):
    x = ln.load(a, item)
    out = out[item]
    found = found[item]
    ln.store(out, 0, ln.shift(x, 9))
    ln.store(out, 1, ln.shift(x, 9, by=-3))
    ln.store(out, 2, ln.shift(x, 9, group=4))
    ln.store(out, 3, ln.shift(x, 9, by=-1, group=4))
    ln.store(out, 4, ln.exchange(x, 3))
    ln.store(out, 5, ln.extract(x, item % ln.count()))
    ln.store(out, 6, ln.total(x))
    ln.store(out, 7, ln.total(x, 4))
    ln.store(out, 8, ln.smallest(x))
    ln.store(out, 9, ln.largest(x))
    ln.store(out, 10, ln.largest(x, group=2))
    ln.store(out, 11, ln.running_total(ln.convert(ln.convert(x, np.int32) & 1, x.dtype)))
    ln.store(out, 12, ln.iota(x.dtype))
    mask = x > 50
    found[0] = ln.any_of(mask)
    found[1] = ln.all_of(mask)
    found[2] = ln.first_of(mask)
    found[3] = ln.total(mask)


@ln.kernel(lanes=np.float32)
def mask_bits(item: int, flags: Array2[np.bool_], out: Array1[np.uint64], negated: Array2[np.bool_]):
    mask = ln.load(flags, item)
    out[item] = ln.bits_of(mask)
    ln.store(negated, item, ~mask)


@ln.kernel(lanes=Number)
def reads(item: int, a: Array1[Number], indices: Array2[np.int32], length: int, out: Array3[Number]):
    index = ln.load(indices, item)
    out = out[item]
    ln.prefetch(a, 10_000)
    ln.store(out, 0, ln.load(a, 3))
    ln.store(out, 1, ln.load(a, len(a) - length, ln.iota() < length))
    ln.store(out, 2, ln.gather(a, index))
    ln.store(out, 3, ln.gather(a, index + ln.select(index < 60, 0, 100_000), index < 60))
    ln.store(out, 4, ln.lookup(a, 5, index & 31, 32))
    ln.store(out, 5, ln.lookup(a, 1, ln.convert(index & 7, np.uint8), 8))
    ln.store(out, 6, ln.load_repeated(a, 7, 2))
    ln.store(out, 7, ln.gather_groups(a, ln.largest(index, 2), 3, 2))
    columns = ln.gather_rows(a, index, 4)
    for j in range(4):
        ln.store(out, 8 + j, columns[j])


@ln.kernel(lanes=Number)
def writes(item: int, a: Array2[Number], order: Array2[np.int32], length: int, out: Array3[Number]):
    x = ln.load(a, item)
    index = ln.load(order, item)
    out = out[item]
    ln.store(out, (0, 1), x, ln.iota() < length)
    ln.scatter(out[1], index, x)
    ln.scatter(out[2], index, x, x > 50)
    out[4, 0] = ln.store_selected(out, (3, 0), x, x > 50)
    ln.scatter_rows(out[5], index * 2, (x, x + 1))


class Settings(NamedTuple):
    weights: Array1[np.float32]
    offset: int
    negate: bool


def weighted(x, settings, row):
    return x * settings.weights[row] + settings.offset


@ln.kernel(lanes=np.float32, constants={"depth": (3,)})
def storage(
    item: int, depth: int, settings: Settings, work: Work2[np.float32], out: Array2[np.float32], tally: Array1[np.int32]
):
    bank = ln.registers(np.float32, depth)
    shared = ln.scratch(np.float32, (2, ln.count()))
    for row in range(depth):
        bank[row] = weighted(ln.iota(np.float32), settings, row)
        ln.store(work, row, bank[row])
    ln.store(shared, 0, bank[depth - 1])
    ln.store(shared, 1, ln.load(work, 0))
    ln.sync()
    x = ln.load(shared, (0, 1))
    ln.store(out, item, -x if settings.negate else x)
    tally[1 + item] += 1
    ln.atomic_add(tally, 0, item + 1)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def flushed(item: int, a: Array2[np.float32]):
    ln.store(a, item, ln.load(a, item) * 1e-10)


KERNELS = [value for value in list(globals().values()) if isinstance(value, ln.Kernel)]
