"""Filtered back-projection, which for a cone beam is the method of Feldkamp, Davis and Kress (1984)."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.imaging.ct.geometry import Geometry, Grid, orbit
from biolanes.imaging.ct.rays import ADD, Rays, rays_through
from biolanes.imaging.solvers.iteration import Loop, plain_loop
from biolanes.imaging.volume import Floats

OFFSET_DETECTOR = 0.25
"""A detector whose axis is nearer than this share of its width to an edge sees half the object at a time."""

_SECONDS_PER_FREQUENCY = 2e-8
_FILTERED_AT_ONCE = 1 << 15  # this many frequencies stay in the cache


def filtered_back_projection(
    integrals: Floats,
    rays: Rays,
    advance: Callable[[int], None] = lambda views: None,
    loop: Loop = plain_loop,
) -> Floats:
    """Reconstructs attenuation, in the layout of `rays`, from line integrals `[view, row, column]`.

    The host filters the views, a batch at a time, also for a volume that lies on a device.
    """
    geometry = rays.geometry
    grid = rays.grid
    before, after = _extra_columns(geometry, grid)
    columns = before + geometry.columns + after
    wide = replace(geometry, columns=columns, axis=geometry.axis_column + before, size=geometry.grid.size)
    if extra_rows := _extra_rows(integrals, rays):
        wide = replace(wide, rows=geometry.rows + 2 * extra_rows, centre_row=geometry.level_row + extra_rows)
    wide_rays = rays_through(wide, grid)
    length = _fast_length(columns + geometry.columns)
    ramp = _ramp_filter(length)
    redundancy = _redundancy_weights(geometry)
    cosines = 1 / geometry.slant()

    fade = np.cos(np.linspace(0, np.pi / 2, geometry.columns // 4 + 2, dtype=np.float32)[1:-1]) ** 2

    def filtered(views: slice) -> Floats:
        padded = _padded_views(integrals[views] * cosines * redundancy[views, None], before, length, fade)
        spectra = np.fft.rfft(padded)
        spectra *= ramp
        np.fft.irfft(spectra, out=padded)
        return padded[..., :columns]

    gain = 1 / grid.voxel / (grid.thickness / geometry.row_pitch if rays.cone else 1)
    update = ADD._replace(gain=np.float32(gain), magnified=geometry.beam == "fan")
    volume = wide_rays.new_volume()
    batches = wide_rays.batches()
    packed = wide_rays.new_views(batches[0].stop)
    for number in loop(len(batches), volume):
        batch = batches[number]
        views = packed[: batch.stop - batch.start]
        _filter_batch(filtered, batch, geometry.rows * len(ramp), wide_rays.measured(views), extra_rows)
        wide_rays.back_projection(views, wide_rays.beam(batch), volume, update)()
        advance(len(views))
    return volume


def _filter_batch(
    filtered: Callable[[slice], Floats], batch: slice, frequencies: int, out: Floats, extra_rows: int
) -> None:
    """Filters the views, which have so many frequencies each, into `out`, and repeats their first and last rows.

    A worker places its views while they are in its cache. A device is sent them without the repeats.
    """
    step = max(_FILTERED_AT_ONCE // frequencies, 1)
    parts = [slice(first, min(first + step, batch.stop)) for first in range(batch.start, batch.stop, step)]
    seconds = _SECONDS_PER_FREQUENCY * len(out) * frequencies

    def place(part: slice, rows: Floats) -> None:
        views = out[part.start - batch.start : part.stop - batch.start]
        end = extra_rows + rows.shape[1]
        arrays.assign(views[:, extra_rows:end], rows)
        if extra_rows:
            arrays.assign(views[:, :extra_rows], rows[:, :1])
            arrays.assign(views[:, end:], rows[:, -1:])

    if flow.current_device() is None:
        flow.each(lambda part: place(part, filtered(part)), parts, seconds=seconds)
        return
    with flow.on_host():
        rows = np.concatenate(flow.each(filtered, parts, seconds=seconds))
    place(batch, rows)


def _extra_columns(geometry: Geometry, grid: Grid) -> tuple[int, int]:
    """How many columns to add before and after the detector's own.

    A filtered view is not 0 beyond the detector, and the corners of a slice need those values.
    """
    corner = grid.size * grid.voxel * math.sqrt(0.5) / geometry.pitch / math.sqrt(1 - geometry.reach(grid) ** 2)
    sides = geometry.axis_column, geometry.columns - 1 - geometry.axis_column
    before, after = (min(max(math.ceil(corner - side) + 1, 0), 2 * geometry.columns) for side in sides)
    return before, after


def _extra_rows(integrals: Floats, rays: Rays) -> int:
    """How many copies of the first and the last detector row to add.

    Without them, the end slices of a long object would fade where they leave the cone.
    """
    geometry = rays.geometry
    grid = rays.grid
    if not rays.cone:
        return 0
    by_row = integrals[:: math.ceil(len(integrals) / 8)].mean(axis=(0, 2))
    if by_row[[0, -1]].max() <= 0.03 * by_row.max():
        return 0
    nearest = 1 - geometry.reach(grid) * math.sqrt(0.5)
    height = (grid.slices * grid.thickness / 2 + abs(geometry.lift)) / nearest - abs(geometry.lift)
    return min(max(math.ceil(height / geometry.row_pitch - geometry.rows / 2), 0), geometry.rows)


def _fast_length(least: int) -> int:
    """The least even length, from `least` on, whose FFT is fast."""
    return min(factor << max(1, math.ceil(math.log2(least / factor))) for factor in (1, 3, 5, 9, 15))


def _ramp_filter(length: int) -> Floats:
    """The spectrum of the sampled ramp filter. Sampling |frequency| instead would shift every value."""
    distance = np.minimum(np.arange(length), length - np.arange(length))
    taps = np.where(distance % 2, -1 / (np.pi * np.maximum(distance, 1)) ** 2, 0.25 * (distance == 0))
    return np.fft.rfft(taps).real.astype(np.float32)


def _padded_views(views: NDArray[Any], before: int, length: int, fade: Floats) -> NDArray[Any]:
    """Pads each row with zeros to `length`, with its first column at `before`.

    The ends `fade` out instead of stopping, in case the object is wider than the detector.
    """
    columns = views.shape[-1]
    padded = np.zeros((*views.shape[:-1], length), np.float32)
    padded[..., before : before + columns] = views
    padded[..., before + columns : before + columns + len(fade)] = views[..., -1:] * fade
    padded[..., before - 1 - np.arange(len(fade))] = views[..., :1] * fade
    return padded


def _redundancy_weights(geometry: Geometry) -> Floats:
    """The radians that each ray `[view, column]` stands for.

    Rays that measure the same line share its weight. In a short scan the shares change smoothly, as Parker's do.
    """
    offsets = np.arange(geometry.columns) - geometry.axis_column
    overlap = min(-offsets[0], offsets[-1])
    circle = orbit(geometry.angles)
    offset_detector = circle.closed and overlap < OFFSET_DETECTOR * (geometry.columns - 1)
    if offset_detector:
        share = _smooth_step(0.5 + offsets * np.sign(offsets.mean()) / (2 * max(overlap, 0.5)))[None]
    elif geometry.beam == "parallel":
        return np.broadcast_to(_angular_spans(geometry.angles, 180)[:, None], (len(geometry.angles), geometry.columns))
    elif circle.closed:
        share = np.full((1, geometry.columns), 0.5)
    else:
        direct = ((geometry.angles - circle.angles[0] + circle.step / 2) % 360)[:, None]
        opposite = (direct + 180 - 2 * np.degrees(np.arctan(geometry.tangents()))) % 360
        taper = max(min(circle.arc - 180, 30), 2 * circle.step)
        weight, opposite_weight = (_smooth_step(np.minimum(at, circle.arc - at) / taper) for at in (direct, opposite))
        share = weight / np.maximum(weight + opposite_weight, 1e-12)
    return (share * _angular_spans(geometry.angles, 360)[:, None]).astype(np.float32)


def _smooth_step(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sin(np.pi / 2 * np.clip(x, 0, 1)) ** 2


def _angular_spans(angles: NDArray[np.float64], period: float) -> Floats:
    """The radians from each view halfway to its neighbours. A missing wedge is given to no view."""
    circle = orbit(angles, period)
    wrap = circle.angles[0] + period - circle.angles[-1] if circle.closed else circle.step
    gaps = np.concatenate([[wrap], np.diff(circle.angles), [wrap]])
    spans = np.empty(len(angles), np.float32)
    spans[circle.order] = np.radians(gaps[:-1] + gaps[1:]) / 2
    return spans
