"""Turns detector readings into line integrals, and interpolates the faulty ones."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.flow import arrays
from biolanes.imaging.statistics import upper_median
from biolanes.imaging.volume import Floats, shape_text

VALUES = ("counts", "integrals")
_DEAD_SHARE = 0.2
"""A pixel that gives less than this share of its neighbours' signal all through the scan is dead."""


def line_integrals(
    data: NDArray[Any], flat: NDArray[Any] | None, dark: NDArray[Any] | None, values: str | None, name: str
) -> Floats:
    """`-log((data - dark) / (flat - dark))` as a new array `[view, row, column]`, or a copy of line integrals.

    Readings that are not finite or not above the dark level, and dead or stuck pixels, are interpolated.
    """
    if values not in (None, *VALUES):
        raise InputError(f"values must be {' or '.join(VALUES)}, not {values!r}")
    if values == "integrals" and (flat is not None or dark is not None):
        raise InputError(f"{name}: has flat or dark fields, so its values are counts, not integrals")
    integrals = arrays.copy_of(data, np.float32)
    counted = (
        values == "counts" or flat is not None or dark is not None or (not values and _look_like_counts(integrals))
    )
    with np.errstate(all="ignore"):
        constant = _by_pixel(lambda rows: rows.min(axis=1) == rows.max(axis=1), integrals)
        if counted:
            _take_logarithm(
                integrals, _mean_frame(flat, data, "flat", name), _mean_frame(dark, data, "dark", name), name
            )
        bad = np.empty(integrals.shape, np.bool_)
        flow.by_rows(lambda values, out: np.logical_not(np.isfinite(values), out=out), integrals, bad)
        if bad.all():
            raise InputError(f"{name}: has no usable reading: all are NaN, infinite or no brighter than the dark field")
        _interpolate(integrals, bad)
        faulty = _faulty_pixels(integrals, constant, counted)
    if faulty.any():
        bad |= faulty
        _interpolate(integrals, bad)
    if count := np.count_nonzero(bad):
        dead = np.count_nonzero(bad.all(axis=0))
        warnings.warn(
            f"{name}: {count:,} of {bad.size:,} readings are unusable, and were interpolated "
            f"(dead or stuck detector pixels: {dead:,}; other zero counts or NaNs: {count - dead * len(bad):,})",
            InputWarning,
            stacklevel=2,
        )
    return integrals


def _by_pixel(reduce: Callable[[Floats], NDArray[Any]], integrals: Floats) -> NDArray[Any]:
    """An image `[row, column]`, from a function that reduces the views of some rows `[row, view, column]`."""
    return np.concatenate(flow.by_rows(reduce, integrals.swapaxes(0, 1)))


def _look_like_counts(data: Floats) -> bool:
    """Guesses from the ends of the detector, which see air: the highest counts, but the lowest integrals."""
    sample = data[:: -(-len(data) // 16)]
    ends = max(1, data.shape[2] // 16)
    left, right = (upper_median(part[np.isfinite(part)]) for part in (sample[..., :ends], sample[..., -ends:]))
    finite = sample[np.isfinite(sample)]
    return bool(
        finite.size
        and min(left, right) > 0
        and max(left, right) > finite.mean() > 0
        and (min(left, right) > 0.25 * max(left, right) or finite.mean() > 30)
    )


def _mean_frame(frames: NDArray[Any] | None, data: NDArray[Any], kind: str, name: str) -> Floats | None:
    """The mean of the flat or dark frames, as `[row, column]`."""
    if frames is None or not frames.size:
        return None
    detector = data.shape[1:]
    if frames.ndim == 0:
        return np.full(detector, frames, np.float32)
    if frames.shape[-2:] != detector and not (detector[0] == 1 and frames.shape[-1] == detector[1]):
        raise InputError(
            f"{name}: the {kind} field is {shape_text(frames.shape)}, but the detector is {shape_text(detector)}"
        )
    stack = frames.reshape(-1, *detector)
    usable = np.isfinite(stack)
    if kind == "flat":  # a frame taken while the shutter was closed would darken the mean
        brightness = np.where(usable, stack, 0).mean(axis=(1, 2))
        usable &= (brightness >= 0.5 * upper_median(brightness))[:, None, None]
    return (stack.sum(axis=0, where=usable, dtype=np.float64) / usable.sum(axis=0)).astype(np.float32)


def _take_logarithm(counts: Floats, flat: Floats | None, dark: Floats | None, name: str) -> None:
    """Replaces the counts with -log((counts - dark) / (flat - dark))."""
    offset = np.float32(0) if dark is None else dark
    flow.by_rows(np.subtract, counts, offset, counts)
    if flat is None:
        ends = max(1, counts.shape[2] // 32)
        air = max(upper_median(part[np.isfinite(part)]) for part in (counts[..., :ends], counts[..., -ends:]))
        message = f"{name}: holds counts but no flat field, so the {air:.6g} at the detector's edge is taken for air"
        warnings.warn(message, InputWarning, stacklevel=3)
        gain = np.full(counts.shape[1:], air, np.float32)
    else:
        gain = flat - offset
        if upper_median(gain[np.isfinite(gain)]) <= 0:
            raise InputError(f"{name}: the flat field is no brighter than the dark field; are they swapped?")
        gain[~(gain > np.maximum(_DEAD_SHARE * _local_median(gain), 0.01 * upper_median(gain[np.isfinite(gain)])))] = (
            np.nan
        )
    flow.by_rows(lambda views: np.log(np.divide(gain, views, out=views), out=views), counts, passes=3)


def _local_median(image: Floats) -> Floats:
    """The median of the seven columns around each pixel."""
    padded = np.pad(image, ((0, 0), (3, 3)), mode="edge")
    return np.sort(np.lib.stride_tricks.sliding_window_view(padded, 7, axis=1))[..., 3]


def _faulty_pixels(integrals: Floats, constant: NDArray[np.bool_], counted: bool) -> NDArray[np.bool_]:
    """Marks the pixels `[row, column]` that differ from their neighbours throughout the scan.

    A wire on the axis or a centred tube does that too, so a faulty pixel must also be nearly black, or never change.
    """
    profile = _by_pixel(lambda rows: rows.mean(axis=1), integrals)
    usual = _local_median(profile)
    excess = profile - usual
    peak = np.abs(usual).max()
    alone = _local_median(constant.astype(np.float32)) == 0
    stuck = constant & ((excess < -0.1 * peak) | (excess > peak) | (alone & (np.abs(excess) > 0.02 * peak)))
    stuck &= (len(integrals) > 1) & (peak > 0)
    return stuck | (counted & (excess > -np.log(_DEAD_SHARE)))


def _interpolate(integrals: Floats, bad: NDArray[np.bool_]) -> None:
    """Fills bad readings from the good ones along their row, or else their column, or else from other views."""
    if not bad.any():
        return
    bad = bad.copy()
    for axis in (2, 1, 0):
        values = np.moveaxis(integrals, axis, -1)
        missing = np.moveaxis(bad, axis, -1)
        places = np.arange(values.shape[-1], dtype=np.int32)
        for plane in np.flatnonzero(missing.any(axis=(1, 2))):
            chosen = missing[plane].any(axis=1) & ~missing[plane].all(axis=1)
            lines = values[plane][chosen]
            holes = missing[plane][chosen]
            before = np.maximum.accumulate(np.where(holes, -1, places), axis=1)[holes]
            after = np.minimum.accumulate(np.where(holes, len(places), places)[:, ::-1], axis=1)[:, ::-1][holes]
            before, after = np.where(before < 0, after, before), np.where(after == len(places), before, after)
            line, place = np.nonzero(holes)
            share = (place - before) / np.maximum(after - before, 1)
            lines[holes] = lines[line, before] + share * (lines[line, after] - lines[line, before])
            values[plane][chosen] = lines
            missing[plane][chosen] = False
