"""Simple passes over whole float32 arrays, which run wherever the arrays lie: on all threads, or on a device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging.kernels import elements
from biolanes.imaging.kernels.chunks import chunk_count, pass_seconds
from biolanes.imaging.volume import Floats


def flat_floats(image: NDArray[Any]) -> Floats:
    """A flat float32 view of a real or complex image."""
    return image.reshape(-1).view(np.float32)


def over_chunks(kernel: Any, size: int, *arguments: Any) -> None:
    """Launches a kernel whose items are the chunks of `size` elements."""
    flow.launch(kernel, chunk_count(size), *arguments, seconds=pass_seconds(size))


def prepare_over_chunks(kernel: Any, size: int, *arguments: Any) -> Callable[[], None]:
    """Prepares `over_chunks` for a solver to repeat."""
    return flow.prepare(kernel, chunk_count(size), *arguments, seconds=pass_seconds(size))


def add(first: Floats, factor: float, second: Floats, out: Floats, floor: float = -math.inf) -> None:
    """out = max(first + factor * second, floor). `out` may be either of the others."""
    over_chunks(elements.add, out.size, first.reshape(-1), factor, second.reshape(-1), floor, out.reshape(-1))


def raise_to(image: Floats, floor: float) -> None:
    """image = max(image, floor)."""
    add(image, 0, image, image, floor)


def padded(image: Floats, padding: Sequence[tuple[int, int]], mode: Literal["reflect", "symmetric"]) -> Floats:
    """`np.pad` of an image with three axes."""
    sides = zip(image.shape, padding, strict=True)
    indices = [np.pad(np.arange(size, dtype=np.int32), ends, mode) for size, ends in sides]
    out = arrays.empty(tuple(map(len, indices)))
    flow.launch(
        elements.pick, len(out) * out.shape[1], arrays.put(image), *indices, out, seconds=pass_seconds(out.size)
    )
    return out


def overlap(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether two arrays may share memory. On a device, only an array and itself are taken to."""
    on_host = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.may_share_memory(first, second) if on_host else first is second
