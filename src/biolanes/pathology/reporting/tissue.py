"""The picture of the tissue that lies under the outlines. Its pixels are the reference's coordinates."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError
from biolanes.pathology.formats.arrays import decoding

_MOST_PIXELS_ACROSS = 600
_MOST_READ_ACROSS = 8000
"""A slide with no smaller levels is not read for a window that is wider than this."""


class Window(NamedTuple):
    """A square of the slide. In a volume it lies in the plane at `z`."""

    left: float
    top: float
    side: float
    z: float = 0.0


class Backdrop(NamedTuple):
    """Pixels, and the left, right, bottom and top of what they cover."""

    pixels: NDArray[Any]
    extent: tuple[float, float, float, float]


Tissue = Callable[[Window], Backdrop | None]


def _from_slide(name: str, slide: Any, window: Window) -> Backdrop | None:
    level = slide.get_best_level_for_downsample(window.side / _MOST_PIXELS_ACROSS)
    scale = slide.level_downsamples[level]
    if (across := math.ceil(window.side / scale) + 1) > _MOST_READ_ACROSS:
        return None
    left = math.floor(window.left)
    top = math.floor(window.top)
    with decoding(name):
        region = slide.read_region((left, top), level, (across, across))
    region.thumbnail((2 * _MOST_PIXELS_ACROSS,) * 2)
    return Backdrop(np.asarray(region), (left, left + across * scale, top + across * scale, top))


def _from_array(pixels: NDArray[Any], window: Window) -> Backdrop | None:
    """Cuts a window from (rows, columns) or (rows, columns, colours), and stretches what is not 8-bit to its range."""
    left, top = (max(math.floor(edge), 0) for edge in window[:2])
    step = math.ceil(window.side / _MOST_PIXELS_ACROSS / 2)
    part = np.array(
        pixels[top : math.ceil(window.top + window.side) : step, left : math.ceil(window.left + window.side) : step]
    )
    if not part.size:
        return None
    if part.dtype != np.uint8:
        part = np.nan_to_num(part.astype(float))
        part = (part - part.min()) / (np.ptp(part) or 1)
    part = np.dstack([part] * 3) if part.ndim == 2 else part
    return Backdrop(part, (left, left + step * part.shape[1], top + step * part.shape[0], top))


@contextmanager
def open_tissue(source: Any) -> Iterator[Tissue]:
    """Opens a slide, a picture or an array; or a patch, given as an array of patches and its number."""
    source, patch = source if isinstance(source, tuple) else (source, ())
    if source is None:
        yield lambda _: None
        return
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    if name == "the image" or name.lower().endswith(".npy"):
        with decoding(name):
            pixels = (np.asarray(source) if name == "the image" else np.load(name, mmap_mode="r"))[patch]
        if pixels.ndim != 2 and pixels.shape[2:] not in ((3,), (4,)):
            raise InputError(f"{name}: its shape is {pixels.shape}, but a picture is grey or RGB, in one plane")
        yield lambda window: _from_array(pixels, window)
        return
    import openslide
    import PIL.Image

    with decoding(name):
        if openslide.OpenSlide.detect_format(name):
            slide = openslide.OpenSlide(name)
        else:
            slide = None
            with PIL.Image.open(name) as picture:
                pixels = np.asarray(picture if picture.mode[0] in "IF" else picture.convert("RGB"))
    if slide is None:
        yield lambda window: _from_array(pixels, window)
    else:
        with slide:
            yield lambda window: _from_slide(name, slide, window)
