"""Tiled iteration spaces."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Region = tuple[slice, ...]
Border = Literal["edge", "reflect", "symmetric", "constant"]


class Tiles:
    """A grid cut into tiles, which are numbered from 0 so that a tag has one part for them in any dimension.

    A step reads the tiles `around` its own, which are fewer at a border, and `assemble` gives it the same picture
    wherever it is. So no item is padded and no step is special. Arrays may have more axes after the grid's.

    Args:
        shape: The grid's size along each axis.
        tile: A tile's size, for all axes or for each. The last tile along an axis may be smaller.
        halo: How far a step looks beyond its tile, for all axes or for each. It may be wider than a tile.
    """

    def __init__(self, shape: Sequence[int], tile: int | Sequence[int], halo: int | Sequence[int] = 0) -> None:
        self.shape = tuple(shape)
        self.tile = tuple(np.broadcast_to(tile, len(self.shape)).tolist())
        self.halo = tuple(np.broadcast_to(halo, len(self.shape)).tolist())
        if not self.shape or min(self.tile) < 1 or min(self.halo) < 0 or min(self.shape) < 0:
            raise ValueError(f"can't cut a grid of shape {self.shape} into tiles of {tile} with a halo of {halo}")
        self.counts = tuple(-(-size // step) for size, step in zip(self.shape, self.tile, strict=True))
        self._strides = [math.prod(self.counts[axis + 1 :]) for axis in range(len(self.shape))]

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __getitem__(self, number: int) -> Region:
        """The part of the grid that a tile covers."""
        if not 0 <= number < len(self):
            raise IndexError(f"there is no tile {number} among {len(self)}")
        axes = zip(self._strides, self.counts, self.tile, self.shape, strict=True)
        starts = [(number // stride % count * step, step, size) for stride, count, step, size in axes]
        return tuple(slice(start, min(start + step, size)) for start, step, size in starts)

    def reach(self, number: int) -> Region:
        """The part of the grid that a tile and its halo cover."""
        axes = zip(self[number], self.halo, self.shape, strict=True)
        return tuple(slice(max(own.start - halo, 0), min(own.stop + halo, size)) for own, halo, size in axes)

    def around(self, number: int) -> list[int]:
        """The tiles within a tile's reach, itself included, in order. They are also those that have it in theirs."""
        offsets = [
            range(span.start // step * stride, -(-span.stop // step) * stride, stride)
            for span, step, stride in zip(self.reach(number), self.tile, self._strides, strict=True)
        ]
        return [sum(each) for each in itertools.product(*offsets)]

    def inner(self, number: int) -> Region:
        """Where the tile itself lies in what `assemble` gives with `border=None`."""
        return _within(self[number], self.reach(number))

    def assemble(self, number: int, blocks: Sequence[NDArray[Any]], border: Border | None = "edge") -> NDArray[Any]:
        """A tile with its halo, from the values of the tiles `around` it.

        Beyond the grid, the halo is filled as `numpy.pad` does in the mode `border`; with None it is left off.
        """
        reach = self.reach(number)
        block = self._gather(reach, self.around(number), blocks)
        lacking = [
            (halo - (own.start - span.start), halo - (span.stop - own.stop))
            for own, span, halo in zip(self[number], reach, self.halo, strict=True)
        ]
        if border is None or not any(map(any, lacking)):
            return block
        return np.pad(block, lacking + [(0, 0)] * (block.ndim - len(lacking)), mode=border)

    def split(self, array: NDArray[Any]) -> list[NDArray[Any]]:
        """A view of each tile."""
        if array.shape[: len(self.shape)] != self.shape:
            raise ValueError(f"an array of shape {array.shape} doesn't fit a grid of shape {self.shape}")
        return [array[self[number]] for number in self]

    def join(self, blocks: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """The whole grid, from the value of each tile."""
        if not len(self):
            return np.empty(self.shape)
        return self._gather(tuple(slice(0, size) for size in self.shape), range(len(self)), blocks)

    def _gather(self, region: Region, numbers: Sequence[int], blocks: Sequence[NDArray[Any]]) -> NDArray[Any]:
        shape = _sizes(region) + blocks[0].shape[len(region) :]
        whole = np.empty(shape, np.result_type(*{block.dtype for block in blocks}))
        for number, block in zip(numbers, blocks, strict=True):
            own = self[number]
            if block.shape[: len(own)] != _sizes(own):
                raise ValueError(f"tile {number} has shape {_sizes(own)}, but its value has shape {block.shape}")
            common = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(own, region, strict=True))
            whole[_within(common, region)] = block[_within(common, own)]
        return whole


def _sizes(region: Region) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in region)


def _within(part: Region, whole: Region) -> Region:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True))
