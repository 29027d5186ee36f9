"""Bringing two sides into one frame, and saying so when they seem to be in different ones."""

import math
from typing import Any

import numpy as np

from biolanes import InputError
from biolanes.pathology.choices import ask
from biolanes.pathology.geometry import overlaps
from biolanes.pathology.geometry.kernels.layout import Rings
from biolanes.pathology.geometry.neighbours import Grid
from biolanes.pathology.geometry.overlaps import Overlaps
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.geometry.shapes import prepare_shapes
from biolanes.pathology.geometry.transforms import Transform
from biolanes.pathology.loading import transformed
from biolanes.pathology.scores.agreement import Agreement, Rule, radii_of
from biolanes.pathology.scores.offset import misalignment

_SAMPLE = 500
_CLEAR_FIT = 0.5
"""A mean best IoU that densely packed cells don't reach by chance."""
_POINT_SIDE = 1e-3
"""A point is looked for as a square of this side, in radii of the objects that may hold it."""
_STACKED = 0.1
"""Outlines on different planes are a stack, and not a flat set, if they share this much of their area."""


def _fit(reference: Segmentation, prediction: Segmentation, transform: Transform) -> float:
    """Returns the mean best IoU that a sample of the predictions has under a transform."""
    sample = transformed(prediction.take(np.arange(0, len(prediction), len(prediction) // _SAMPLE + 1)), transform)
    possible = len(sample) * min(1, len(reference) / len(prediction))
    if len(reference) > 4 * _SAMPLE:  # of a whole slide, only the objects near the sample and the large ones are needed
        radii = radii_of(reference)
        reach = 3 * float(radii.mean()) or 1.0
        is_needed = radii > reach
        is_needed[Grid(reference.centroids(), reach).near(sample.centroids(), reach)[1]] = True
        reference = reference.take(np.flatnonzero(is_needed))
    agreement = Agreement(overlaps.find(sample, reference), Rule())
    return float(agreement.ious[agreement.best].sum()) / possible


def in_frame_of(reference: Segmentation, other: Segmentation) -> Segmentation:
    """Moves a segmentation into the reference's coordinates, if the files of both say where they lie."""
    if reference.placement is None or other.placement is None:
        return other
    return transformed(other, reference.placement.inverse().after(other.placement))


def placed(reference: Segmentation, prediction: Segmentation) -> Segmentation:
    """Returns the prediction in the reference's coordinates, as far as the files' own transforms tell.

    If only one file has a transform, the other may be in its pixels or in the units that it leads to. Masks of one size
    share their pixels. Otherwise the objects must clearly meet in the one frame and not in the other.
    """
    sides = reference, prediction
    if all(side.placement for side in sides):
        return in_frame_of(reference, prediction)
    transform = reference.placement.inverse() if reference.placement else prediction.placement
    if transform is None or transform.is_identity or any(side.is_volume or not len(side) for side in sides):
        return prediction
    if reference.mask is not None and prediction.mask is not None and reference.mask.size == prediction.mask.size:
        return prediction
    source, other = sides if reference.placement else sides[::-1]
    if all(side.areas.any() for side in sides):
        unmoved = _fit(reference, prediction, Transform())
        moved = _fit(reference, prediction, transform)
        if unmoved > max(2 * moved, _CLEAR_FIT):
            return prediction
        if moved > max(2 * unmoved, _CLEAR_FIT):
            prediction = transformed(prediction, transform)
            prediction.warnings.append(
                f"{source.name} has a coordinate transform, which was applied, since the sides overlap only with it"
            )
            return prediction
    raise InputError(
        f"{source.name} has a coordinate transform, but {other.name} has none, and their overlap does not show whether "
        f"it applies. Give {_as_options(transform)} to apply it, or --offset 0,0 to ignore it"
    )


def on_one_grid(reference: Segmentation, prediction: Segmentation) -> tuple[Segmentation, Segmentation]:
    """Refuses masks that can't be laid on each other. Two volumes get the voxel size that either has."""
    if reference.is_volume != prediction.is_volume and len(reference) and len(prediction):
        volume, flat = (reference, prediction) if reference.is_volume else (prediction, reference)
        raise InputError(
            f"{volume.name} is a volume, but {flat.name} is not. Choose a plane with {ask('z_plane', 'N')}"
        )
    first = reference.mask
    second = prediction.mask
    if first is None or second is None:
        return reference, prediction
    if first.size != second.size or first.planes[:2] != second.planes[:2]:
        one, other = (
            " by ".join(map(str, [*mask.size[::-1], *[mask.planes.number][: mask.planes.kind == "volume"]]))
            for mask in (first, second)
        )
        advice = ". Bring them together with --scale or --offset (0,0 if they share their corner)"
        advice = advice if first.planes.kind == "image" else ""
        raise InputError(f"{reference.name} is {one} pixels, but {prediction.name} is {other}{advice}")
    if (spacing := first.planes.spacing or second.planes.spacing) is None:
        return reference, prediction
    if not np.allclose(spacing, second.planes.spacing or spacing, 1e-4, 0):
        raise InputError(
            f"{reference.name} and {prediction.name} have voxels of different sizes, {spacing} and "
            f"{second.planes.spacing}. If they are the same grid, give its size with {ask('spacing', 'Z,Y,X')}"
        )
    return (
        reference if first.planes.spacing == spacing else reference.with_content(first.with_spacing(spacing)),
        prediction if second.planes.spacing == spacing else prediction.with_content(second.with_spacing(spacing)),
    )


def as_squares(points: Segmentation, other: Segmentation) -> Segmentation:
    """Gives each point a tiny square, with the point at its corner, so that the objects that hold it overlap it."""
    if not points.are_points:
        return points
    x, y = points.centroids().T
    side = 1e-7 * max(abs(x).max(initial=0), abs(y).max(initial=0)) or 1e-7
    if not other.are_points and other.areas.any():
        side = _POINT_SIDE * float(np.median(radii_of(other)[other.areas > 0]))
    corners = (x[:, None] + [0, side, side, 0]).ravel(), (y[:, None] + [0, 0, side, side]).ravel()
    objects = np.arange(len(x) + 1)
    return points.with_content(prepare_shapes(Rings(*corners, 4 * objects, np.zeros(len(x), bool), objects)).shapes)


def on_planes(found: Overlaps) -> Overlaps:
    """Drops the pairs of outlines that lie on different z planes. A stack can't be scored against a flat set."""
    sides = found.first, found.second
    planes = [side.planes for side in sides]
    if planes[0] is None and planes[1] is None:
        return found
    if all(side.is_from_qupath for side in sides):  # which gives no plane to objects on the first
        planes = [np.zeros(len(side), int) if own is None else own for side, own in zip(sides, planes, strict=True)]
    if planes[0] is not None and planes[1] is not None:
        return found.among_equals(planes[0], planes[1])
    for side, own, within in zip(sides, planes, (found.within_first, found.within_second), strict=True):
        across = 0 if own is None else within.areas[own[within.objects[:, 0]] != own[within.objects[:, 1]]].sum()
        if own is not None and across > _STACKED * side.areas.sum():
            listed = ", ".join(map(str, np.unique(own)[:100]))
            raise InputError(f"{side.name}: choose among its z planes, {listed}, with {ask('z_plane', 'N')}")
    return found


def _as_options(transform: Transform) -> str:
    if not transform.is_axis_aligned:
        return "--affine=" + ",".join(f"{value:.9g}" for value in transform)
    offsets = np.array([transform.x0, transform.y0])
    largest = abs(offsets).max()
    decimals = max(2, 3 - math.floor(math.log10(largest + 1e-9))) if largest > 1e-6 else 2
    x, y = (f"{value:.12g}" for value in offsets.round(min(decimals, 6)) + 0.0)  # adding 0.0 turns -0.0 into 0.0
    if transform.xx == transform.yy == 1:
        return f"--offset {x},{y}"
    scales: Any = dict.fromkeys(f"{factor:.6g}" for factor in (transform.xx, transform.yy))
    return f"--scale {','.join(scales)} --offset {x},{y}"


def advice(agreement: Agreement, given: Transform | None) -> str | None:
    """Words the options that would align the sides, once a trial on a sample has shown that they raise the overlap."""
    reference, prediction = agreement.sides
    is_flat = all(side.mask is None or side.mask.planes.kind == "image" for side in agreement.sides)
    if agreement.has_points or not is_flat or not (estimate := misalignment(agreement)):
        return None
    scale, (x, y) = estimate
    correction = Transform(xx=scale, yy=scale, x0=float(x), y0=float(y))
    before = _fit(reference, prediction, Transform())
    after = _fit(reference, prediction, correction)
    if after < max(before + 0.01, 0.2) or (before < 0.3 and after < 1.5 * before):
        return None
    return (
        f"{prediction.name} seems to be {'shifted' if scale == 1 else 'scaled'} against {reference.name}: an estimated "
        f"{_as_options(correction.after(given or Transform()))} raises the mean best IoU of a sample from {before:.2f} "
        f"to {after:.2f}"
    )
