"""Linear filters. A separable one takes one pass over memory, and its boundaries reflect."""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.imaging.kernels.chunks import CHUNK, load_masked, store_masked
from biolanes.lanes import Array1, Array4, Vector, Work1, Work2


class Taps(NamedTuple):
    """A filter along one axis."""

    weights: Array1[np.float32]  # 2 radius + 1 of them
    mirror: Array1[np.int64]  # [radius + index] is the index that lies there after reflection


class Workspace(NamedTuple):
    """A band of rows between the three passes of `correlate`."""

    rows: Work1[np.float32]  # filtered along k: the band, and `radius_j` more rows on each side
    padded: Work2[np.float32]  # filtered along j too: each row, and `radius_i` more columns on each side

    @classmethod
    def sized(cls, band: int, width: int, radius_j: int, radius_i: int, lanes: int) -> Self:
        return cls(
            rows=ln.work((band + 2 * radius_j) * width + lanes), padded=ln.work(band, width + 2 * radius_i + lanes)
        )


def weighted_sum(values: Array1[np.float32], at: int, stride: int, weights: Array1[np.float32]) -> Vector:
    total = ln.load(values, at) * weights[0]
    for tap in range(1, len(weights)):
        total = ln.fma(ln.load(values, at + tap * stride), weights[tap], total)
    return total


def filter_planes(
    source: Array1[np.float32], start: int, stop: int, plane: int, k: int, taps: Taps, out: Array1[np.float32]
) -> None:
    """Elements `start` to `stop` of plane k, filtered across the planes."""
    for at in range(start, stop, ln.count()):
        total = ln.splat(0, np.float32)
        if stop + ln.count() <= plane:
            for tap in range(len(taps.weights)):
                total = ln.fma(ln.load(source, taps.mirror[k + tap] * plane + at), taps.weights[tap], total)
        else:
            for tap in range(len(taps.weights)):
                total = ln.fma(load_masked(source, taps.mirror[k + tap] * plane + at), taps.weights[tap], total)
        ln.store(out, at - start, total)


@ln.kernel(lanes=np.float32, unroll={"avx512": 2, "avx2": 4, "neon": 4, "generic": 4}, flush_to_zero=True)
def correlate(
    item: int,
    sources: Array4[np.float32],
    along_k: Taps,
    along_j: Taps,
    along_i: Taps,
    band: int,
    results: Array4[np.float32],
    work: Workspace,
) -> None:
    """out[k, j, i] = sum of weights_k[a] weights_j[b] weights_i[c] source[k + a - r, j + b - r, i + c - r].

    It does so for each source and its result. An item is `band` rows of a plane, and the next item is the same rows of
    the next plane, whose sources are mostly in the cache.
    """
    _, depth, height, width = sources.shape
    bands = (height + band - 1) // band
    source = sources[item // (depth * bands)]
    out = results[item // (depth * bands)]
    k = item % depth
    first = item // depth % bands * band
    count = min(band, height - first)
    radius_j = len(along_j.weights) >> 1
    radius_i = len(along_i.weights) >> 1
    low = max(first - radius_j, 0)
    high = min(first + count + radius_j, height)
    rows = work.rows
    flat = ln.reshape(source, (-1,))
    inside = rows[(low - first + radius_j) * width :]
    filter_planes(flat, low * width, high * width, height * width, k, along_k, inside)
    ln.sync()
    for row in range(count + 2 * radius_j):
        j = along_j.mirror[first + row]
        if j != first + row - radius_j:
            for i in range(0, width, ln.count()):
                store_masked(
                    rows[row * width : (row + 1) * width],
                    i,
                    load_masked(inside[: (j - low + 1) * width], (j - low) * width + i),
                )
    ln.sync()
    for row in range(count):
        for i in range(0, width, ln.count()):
            ln.store(work.padded, (row, radius_i + i), weighted_sum(rows, row * width + i, width, along_j.weights))
    ln.sync()
    for row in range(count):
        line = work.padded[row]
        for i in range(radius_i):
            line[i] = line[radius_i + along_i.mirror[i]]
            line[radius_i + width + i] = line[radius_i + along_i.mirror[radius_i + width + i]]
    for row in range(count):
        for i in range(0, width, ln.count()):
            store_masked(out[k, first + row], i, weighted_sum(work.padded[row], i, 1, along_i.weights))
    ln.sync()


@ln.kernel(lanes=np.float32, unroll=8, flush_to_zero=True)
def add_taps(
    item: int,
    source: Array1[np.float32],
    offsets: Array1[np.int64],
    weights: Array1[np.float32],
    out: Array1[np.float32],
) -> None:
    """out[at] = sum of weights[tap] source[at + offsets[tap]]. No offset is negative, and none leads past the end."""
    for at in range(item * CHUNK, min((item + 1) * CHUNK, len(out)), ln.count()):
        total = ln.splat(0, np.float32)
        if at + ln.count() <= len(out):
            for tap in range(len(weights)):
                total = ln.fma(ln.load(source, at + offsets[tap]), weights[tap], total)
        else:
            for tap in range(len(weights)):
                total = ln.fma(load_masked(source, at + offsets[tap]), weights[tap], total)
        store_masked(out, at, total)
