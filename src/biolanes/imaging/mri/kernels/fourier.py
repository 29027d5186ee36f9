"""Fast Fourier transforms of any length, for convolution. Each lane holds one line of a complex image.

A convolution doesn't care in which order the frequencies lie. So the forward transform decimates in frequency and
leaves them with their digits reversed, the inverse decimates in time from there, and nothing is ever sorted.
Neither divides by the length. Images are their interleaved real and imaginary parts.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import load_masked, store_masked
from biolanes.lanes import Array1, Array2, Array3, Vector, Work3

Rows = Array2[np.float32]
"""`[element, lane]`."""


class Plan(NamedTuple):
    radices: Array1[np.int64]  # 4, 2 or odd; their product is the length n
    cos: Array1[np.float32]  # of 2 pi t / n
    sin: Array1[np.float32]


def fetch(plan: Plan, re: Rows, im: Rows, at: int, turn: int) -> tuple[Vector, Vector]:
    """An element times exp(-2 pi i turn / n)."""
    return turned(plan, ln.load(re, at), ln.load(im, at), turn)


def turned(plan: Plan, x: Vector, y: Vector, turn: int) -> tuple[Vector, Vector]:
    if turn == 0:
        return x, y
    return ln.fma(x, plan.cos[turn], y * plan.sin[turn]), ln.fma(y, plan.cos[turn], x * -plan.sin[turn])


def keep(plan: Plan, re: Rows, im: Rows, at: int, turn: int, x: Vector, y: Vector) -> None:
    x, y = turned(plan, x, y, turn)
    ln.store(re, at, x)
    ln.store(im, at, y)


def butterfly_of_2(plan: Plan, re: Rows, im: Rows, at: int, span: int, before: int, after: int) -> None:
    """The transform of elements `span` apart. Number k is turned by `k * before` first, and by `k * after` last."""
    a, b = fetch(plan, re, im, at, 0)
    c, d = fetch(plan, re, im, at + span, before)
    keep(plan, re, im, at, 0, a + c, b + d)
    keep(plan, re, im, at + span, after, a - c, b - d)


def butterfly_of_4(plan: Plan, re: Rows, im: Rows, at: int, span: int, before: int, after: int) -> None:
    x0, y0 = fetch(plan, re, im, at, 0)
    x1, y1 = fetch(plan, re, im, at + span, before)
    x2, y2 = fetch(plan, re, im, at + 2 * span, 2 * before)
    x3, y3 = fetch(plan, re, im, at + 3 * span, 3 * before)
    keep(plan, re, im, at, 0, (x0 + x2) + (x1 + x3), (y0 + y2) + (y1 + y3))
    keep(plan, re, im, at + span, after, (x0 - x2) + (y1 - y3), (y0 - y2) - (x1 - x3))
    keep(plan, re, im, at + 2 * span, 2 * after, (x0 + x2) - (x1 + x3), (y0 + y2) - (y1 + y3))
    keep(plan, re, im, at + 3 * span, 3 * after, (x0 - x2) - (y1 - y3), (y0 - y2) + (x1 - x3))


def odd_butterfly(
    plan: Plan, radix: int, re: Rows, im: Rows, at: int, span: int, before: int, after: int, pairs: Rows
) -> None:
    """Elements k and `radix - k` share a cosine, and their sines differ in sign."""
    x0, y0 = fetch(plan, re, im, at, 0)
    half = radix // 2
    length = len(plan.cos)
    total_x = x0
    total_y = y0
    unit = length // radix
    for k in range(1, half + 1):
        a, b = fetch(plan, re, im, at + k * span, k * before)
        c, d = fetch(plan, re, im, at + (radix - k) * span, (radix - k) * before)
        ln.store(pairs, 2 * k - 2, a + c)
        ln.store(pairs, 2 * k - 1, b + d)
        ln.store(pairs, 2 * (half + k) - 2, a - c)
        ln.store(pairs, 2 * (half + k) - 1, b - d)
        total_x = total_x + (a + c)
        total_y = total_y + (b + d)
    keep(plan, re, im, at, 0, total_x, total_y)
    for q in range(1, half + 1):
        x = x0
        y = y0
        odd_x = ln.splat(0, np.float32)
        odd_y = ln.splat(0, np.float32)
        turn = 0
        for k in range(half):
            turn += q * unit - (length if turn + q * unit >= length else 0)
            x = ln.fma(ln.load(pairs, 2 * k), plan.cos[turn], x)
            y = ln.fma(ln.load(pairs, 2 * k + 1), plan.cos[turn], y)
            odd_x = ln.fma(ln.load(pairs, 2 * (half + k)), plan.sin[turn], odd_x)
            odd_y = ln.fma(ln.load(pairs, 2 * (half + k) + 1), plan.sin[turn], odd_y)
        keep(plan, re, im, at + q * span, q * after, x + odd_y, y - odd_x)
        keep(plan, re, im, at + (radix - q) * span, (radix - q) * after, x - odd_y, y + odd_x)


def transform(plan: Plan, inverse: bool, work: Array3[np.float32]) -> None:
    """Of the parts `work[0]` and `work[1]`. The inverse is the forward one's transpose, with the parts swapped."""
    re = work[int(inverse)]
    im = work[1 - int(inverse)]
    length = len(plan.cos)
    stages = len(plan.radices)
    block = 1 if inverse else length
    for stage in range(stages):
        radix = plan.radices[stages - 1 - stage if inverse else stage]
        span = block if inverse else block // radix
        block = span * radix if inverse else span
        unit = length // (span * radix)
        for j in range(span):
            before, after = (j * unit, 0) if inverse else (0, j * unit)
            for number in range(unit):
                at = number * span * radix + j
                if radix == 4:
                    butterfly_of_4(plan, re, im, at, span, before, after)
                elif radix == 2:
                    butterfly_of_2(plan, re, im, at, span, before, after)
                else:
                    odd_butterfly(plan, radix, re, im, at, span, before, after, work[2])


def regrouped(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """From two vectors of complex numbers to one of each part, and back."""
    even = ln.iota() & 1 == 0
    return ln.select(even, first, ln.exchange(second, 1)), ln.select(even, ln.exchange(first, 1), second)


@ln.kernel(lanes=np.float32, constants={"inverse": (0, 1)}, flush_to_zero=True)
def transform_across(item: int, inverse: int, plan: Plan, image: Array3[np.float32], work: Work3[np.float32]) -> None:
    """Along the middle axis, for a vector of complex numbers of the last.

    Work: `(3, rows, lanes)`, with as many rows as the length, and as twice the largest radix.
    """
    blocks = (image.shape[2] + 2 * ln.count() - 1) // (2 * ln.count())
    plane = image[item // blocks]
    at = item % blocks * 2 * ln.count()
    for i in range(len(plane)):
        ln.prefetch(plane, (i, at + 2 * ln.count()))
        x, y = regrouped(load_masked(plane[i], at), load_masked(plane[i], at + ln.count()))
        keep(plan, work[0], work[1], i, 0, x, y)
    transform(plan, inverse != 0, work)
    for i in range(len(plane)):
        first, second = regrouped(ln.load(work, (0, i)), ln.load(work, (1, i)))
        store_masked(plane[i], at, first)
        store_masked(plane[i], at + ln.count(), second)


@ln.kernel(lanes=np.float32, flush_to_zero=True)
def convolve_lines(
    item: int, plan: Plan, spectra: Array3[np.float32], image: Array2[np.float32], work: Work3[np.float32]
) -> None:
    """Transforms a vector of lines, multiplies them by `spectra[item, frequency, lane]`, and transforms them back.

    Lanes beyond the last line repeat it, and their spectra must too.
    """
    lines = image[item * ln.count() :]
    length = len(plan.cos)
    index = ln.minimum(ln.iota(), min(len(lines), ln.count()) - 1) * (2 * length)
    whole = length // 4 * 4
    for i in range(0, whole, 4):
        parts = ln.gather_rows(lines, index + 2 * i, 8)
        for k in range(4):
            keep(plan, work[0], work[1], i + k, 0, parts[2 * k], parts[2 * k + 1])
    for i in range(whole, length):
        keep(plan, work[0], work[1], i, 0, ln.gather(lines, index + 2 * i), ln.gather(lines, index + 2 * i + 1))
    transform(plan, False, work)
    for i in range(length):
        gain = ln.load(spectra, (item, i))
        keep(plan, work[0], work[1], i, 0, ln.load(work, (0, i)) * gain, ln.load(work, (1, i)) * gain)
    transform(plan, True, work)
    ln.sync()
    for i in range(0, whole, 4):
        values = fetch(plan, work[0], work[1], i, 0) + fetch(plan, work[0], work[1], i + 1, 0)
        more = fetch(plan, work[0], work[1], i + 2, 0) + fetch(plan, work[0], work[1], i + 3, 0)
        ln.scatter_rows(lines, index + 2 * i, values + more)
    for i in range(whole, length):
        ln.scatter(lines, index + 2 * i, ln.load(work, (0, i)))
        ln.scatter(lines, index + 2 * i + 1, ln.load(work, (1, i)))
