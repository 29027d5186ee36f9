"""Filtered back-projection, which for a cone beam is the method of Feldkamp, Davis and Kress."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.imaging.ct.geometry import Geometry, orbit
from biolanes.imaging.ct.rays import ADD, Rays, rays_through
from biolanes.imaging.solvers.proximal import Loop, afresh
from biolanes.imaging.volume import Floats

OFFSET_DETECTOR = 0.25
"""A detector whose axis is nearer than this share of its width to an edge sees half the object at a time."""

_FILTERED_AT_ONCE = 1 << 15  # frequencies, which then stay in the cache


def filtered_back_projection(
    integrals: Floats,
    own: Rays,
    advance: Callable[[int], None] = lambda views: None,
    loop: Loop = afresh,
) -> Floats:
    """Attenuation, laid out as the rays hold a volume, from line integrals `[view, row, column]`."""
    geometry = own.geometry
    grid = own.grid
    # A filtered view is not 0 beyond the detector, and the corners of a slice need those values.
    columns = geometry.columns
    axis = geometry.axis_column
    corner = grid.size * grid.voxel * math.sqrt(0.5) / geometry.pitch / math.sqrt(1 - geometry.reach(grid) ** 2)
    before, after = (min(max(math.ceil(corner - side) + 1, 0), 2 * columns) for side in (axis, columns - 1 - axis))
    wide = replace(geometry, columns=before + columns + after, axis=axis + before, size=geometry.grid.size)
    if above := _rows_beyond(integrals, own):
        wide = replace(wide, rows=geometry.rows + 2 * above, centre_row=geometry.level_row + above)
    rays = rays_through(wide, grid)
    ramp = _ramp(_fast_length(2 * columns + before + after))
    shares, cosines = _shares(geometry), 1 / geometry.slant()

    def filter_views(views: slice, out: Floats) -> None:
        padded = _extended(integrals[views] * cosines * shares[views, None], before, 2 * (len(ramp) - 1))
        spectra = np.fft.rfft(padded)
        spectra *= ramp
        rows = np.fft.irfft(spectra, out=padded)[..., : wide.columns]
        out[:, :above] = rows[:, :1]
        out[:, above : above + geometry.rows] = rows
        out[:, above + geometry.rows :] = rows[:, -1:]

    gain = 1 / grid.voxel / (grid.thickness / geometry.row_pitch if rays.cone else 1)
    update = ADD._replace(gain=np.float32(gain), magnified=geometry.beam == "fan")
    volume = rays.new_volume()
    batches = rays.batches()
    packed = rays.new_views(batches[0].stop)
    step = max(_FILTERED_AT_ONCE // (geometry.rows * len(ramp)), 1)
    for batch in (batches[number] for number in loop(len(batches), volume)):
        views = packed[: batch.stop - batch.start]
        parts = [
            (slice(first, min(first + step, batch.stop)), rays.measured(views)[first - batch.start :][:step])
            for first in range(batch.start, batch.stop, step)
        ]
        list((flow.map if len(parts) > 2 else map)(lambda part: filter_views(*part), parts))
        rays.back_projection(views, rays.beam(batch), volume, update)()
        advance(len(views))
    return volume


def _rows_beyond(integrals: Floats, rays: Rays) -> int:
    """How often to repeat the first and the last row. A long object's end slices would fade where a cone loses them."""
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
    return min(factor << max(1, math.ceil(math.log2(least / factor))) for factor in (1, 3, 5, 9, 15))


def _ramp(length: int) -> Floats:
    """The spectrum of the sampled ramp filter. Sampling |frequency| instead would shift every value."""
    distance = np.minimum(np.arange(length), length - np.arange(length))
    taps = np.where(distance % 2, -1 / (np.pi * np.maximum(distance, 1)) ** 2, 0.25 * (distance == 0))
    return np.fft.rfft(taps).real.astype(np.float32)


def _extended(views: NDArray[Any], before: int, length: int) -> NDArray[Any]:
    """The rows from element `before` on, in a circle. Their ends fade out, in case the object is wider."""
    columns = views.shape[-1]
    fade = np.cos(np.linspace(0, np.pi / 2, columns // 4 + 2, dtype=np.float32)[1:-1]) ** 2
    padded = np.zeros((*views.shape[:-1], length), np.float32)
    padded[..., before : before + columns] = views
    padded[..., before + columns : before + columns + len(fade)] = views[..., -1:] * fade
    padded[..., before - 1 - np.arange(len(fade))] = views[..., :1] * fade
    return padded


def _shares(geometry: Geometry) -> Floats:
    """`[view, column]`: the radians that each ray stands for. Rays that measure the same line share them."""
    offsets = np.arange(geometry.columns) - geometry.axis_column
    overlap = min(-offsets[0], offsets[-1])
    turn = orbit(geometry.angles)
    offset_detector = turn.closed and overlap < OFFSET_DETECTOR * (geometry.columns - 1)
    if offset_detector:
        share = _smooth_step(0.5 + offsets * np.sign(offsets.mean()) / (2 * max(overlap, 0.5)))[None]
    elif geometry.beam == "parallel":
        return np.broadcast_to(_spans(geometry.angles, 180)[:, None], (len(geometry.angles), geometry.columns))
    elif turn.closed:
        share = np.full((1, geometry.columns), 0.5)
    else:
        own = ((geometry.angles - turn.angles[0] + turn.step / 2) % 360)[:, None]
        opposite = (own + 180 - 2 * np.degrees(np.arctan(geometry.tangents()))) % 360
        taper = max(min(turn.arc - 180, 30), 2 * turn.step)
        trust, rival = (_smooth_step(np.minimum(at, turn.arc - at) / taper) for at in (own, opposite))
        share = trust / np.maximum(trust + rival, 1e-12)
    return (share * _spans(geometry.angles, 360)[:, None]).astype(np.float32)


def _smooth_step(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.sin(np.pi / 2 * np.clip(x, 0, 1)) ** 2


def _spans(angles: NDArray[np.float64], period: float) -> Floats:
    """The radians from each view halfway to its neighbours. A missing wedge is no one's."""
    turn = orbit(angles, period)
    wrap = turn.angles[0] + period - turn.angles[-1] if turn.closed else turn.step
    gaps = np.concatenate([[wrap], np.diff(turn.angles), [wrap]])
    spans = np.empty(len(angles), np.float32)
    spans[turn.order] = np.radians(gaps[:-1] + gaps[1:]) / 2
    return spans
