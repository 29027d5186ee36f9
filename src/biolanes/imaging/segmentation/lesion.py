"""`segment`: a lesion's mask, from a box, a point or a rough mask."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.options import chosen
from biolanes.imaging.segmentation import contrast, evidence, points, shapes
from biolanes.imaging.segmentation.contours import checked_method
from biolanes.imaging.segmentation.hints import Hints
from biolanes.imaging.segmentation.morphology import Mask
from biolanes.imaging.segmentation.regions import UNITS, Box, Region, checked_box, crop
from biolanes.imaging.volume import Volume

MARGIN = 0.35  # the surroundings reach this share of a box's size beyond each of its sides
AGREEMENT = 0.8  # the Dice from which the image's own outline is borne out by the box
DOUBTFUL = 0.77  # an outline with less confidence than this is warned of
CLEAR = 0.95  # the confidence of a lesion that stands out alone
VISIBLE = 0.2  # the least `fit` of a lesion's intensities to its box that is more than chance
UNEVEN = 0.25  # the most by which the shares of its box that it spans may differ between axes
GUESSED = 0.5  # the most confidence of an outline whose box is a guess


class Outline(NamedTuple):
    """How a mask came about. It is the `history` of what `segment` returns."""

    method: str
    distinct: bool  # the lesion stands out all round, so the image alone gave its shape
    converged: bool
    confidence: float  # the Dice that it can be expected to have with a reader's outline
    cautions: tuple[str, ...]
    visible: bool = True  # the image shows something in the box, so the outline is more than the box's shape

    def doubted(self, cautions: tuple[str, ...]) -> "Outline":
        """The same, with any doubts about the box that it started from."""
        confidence = min(self.confidence, GUESSED) if cautions else self.confidence
        return self._replace(confidence=confidence, cautions=cautions + self.cautions)

    def __str__(self) -> str:
        leader = "image" if self.distinct else "shape"
        return f"{self.method}, led by the {leader}" + ", unconverged" * (not self.converged)


def segment(
    volume: Any,
    box: Any = None,
    *,
    point: Any = None,
    mask: Any = None,
    include: Any = (),
    exclude: Any = (),
    units: str = "voxels",
    method: str = "chan-vese",
    threads: int | None = None,
    device: Any = "auto",
) -> Volume:
    """Outline one lesion of a 2D or 3D image. Give one of `box`, `point` and `mask`.

    Args:
        volume: A `Volume`, a path or an array.
        box: (i0, j0, k0, i1, j1, k1), or four numbers in 2D: voxel indices, ends exclusive, close around the lesion.
        point: A voxel of the lesion. That is enough if the lesion stands out from all around it.
        mask: A rough outline, as `read_mask` takes it.
        include, exclude: Points that the outline must hold, and must leave out.
        units: Of the box and the points: "voxels", or millimetres in the patient, as "ras" or "lps".
        method: "chan-vese" (two phases) or "geodesic" (which is also drawn to edges).

    Returns:
        A mask of 0 and 1 on the image's grid, whose `history` is an `Outline`. Low confidence gives an `InputWarning`.
    """
    volume = as_volume(volume).measurable()
    method = checked_method(method)
    units = chosen("units", units, UNITS)
    hints = Hints.checked(volume, include, exclude, units)
    if sum(start is not None for start in (box, point, mask)) != 1:
        raise InputError("a segmentation starts from one of a box, a point and a mask")
    rough = clear = None
    cautions: tuple[str, ...] = ()
    with flow.Runtime(threads, device):
        if mask is not None:
            from biolanes.imaging.formats.masks import read_mask

            rough = np.atleast_3d(read_mask(mask, volume).data)
            if not rough.any():
                raise InputError(f"{volume.name}: the mask to start from is empty")
            box = Box.around(rough)
        elif point is not None:
            located = points.locate(volume, point, method, units)
            box, clear, _ = located
            cautions = located.cautions
        else:
            box = checked_box(volume, box, units)
        if clear and clear.converged and not hints:
            outer = box
            found = clear.mask
            history = Outline(method, True, True, CLEAR, ())
        else:
            box = hints.widened(box)
            outer = surroundings(box, volume.shape)
            rough = None if rough is None else rough[outer.slices] > 0
            found, history = outline(
                Region.of(crop(volume, outer)), box.within(outer), method, rough, hints.within(outer)
            )
    history = history.doubted(cautions)
    for caution in history.cautions:
        warnings.warn(f"{volume.name}: {caution}", InputWarning, stacklevel=2)
    labels = np.zeros((*volume.shape, 1)[:3], np.uint8, order="F")
    labels[outer.slices] = found
    return Volume(
        labels.reshape(volume.shape, order="F"),
        volume.affine,
        name=volume.name,
        history=history,
        has_thickness=volume.has_thickness,
    )


def surroundings(box: Box, shape: tuple[int, ...]) -> Box:
    """The box with the margin of normal tissue that the lesion is compared with."""
    return box.grown(MARGIN * box.size + 3, shape)


def outline(
    region: Region,
    box: Box,
    method: str,
    rough: Mask | None = None,
    hints: Hints | None = None,
    weights: evidence.Weights | None = None,
) -> tuple[Mask, Outline]:
    """Segments the lesion in a box: by the image alone if it stands out, and otherwise with the box's evidence too."""
    hints = hints or Hints()
    weights = weights or evidence.fitted()
    clear = contrast.distinct(region, box, method)
    if clear and not (clear.sure and hints.are_met_by(clear.mask) and (rough is None or (clear.mask & rough).any())):
        clear = None
    if clear and contrast.explains_the_box(region, box, clear.mask):
        by_image = visible = True
        confidence = CLEAR if _is_evenly_loose(region, box, clear.mask) else GUESSED
    else:
        mask, converged, signs = shapes.guided(region, box, method, weights, rough, hints)
        confidence = float(np.clip(weights.confidence @ signs, 0, CLEAR))
        by_image = bool(clear and _dice(clear.mask, mask) > AGREEMENT)
        visible = by_image or signs.fit >= VISIBLE
    if clear and by_image:
        mask, converged, _ = clear
    cautions = []
    if confidence < DOUBTFUL:
        cautions.append(
            f"the contour may leak or fall short: its confidence is {confidence:.2f}. "
            "Check the mask, and correct it with points to include or exclude"
        )
    if contrast.span(mask, box).mean() < 0.5:
        confidence = min(confidence, GUESSED)
        cautions.append("what was found spans less than half of its box; check that it is the whole lesion")
    if not converged:
        cautions.append("the contour did not converge")
    return hints.enforced(mask), Outline(method, by_image, converged, confidence, tuple(cautions), visible)


def _is_evenly_loose(region: Region, box: Box, mask: Mask) -> bool:
    """A box may be loose all round. One that is loose along one axis only was perhaps drawn for something else.

    A thick slice to spare at each end is no sign of that.
    """
    spans = contrast.span(mask, box)
    spare = (2 * (region.spacing > 2 * region.step) / box.size)[region.axes or slice(None)]
    return bool(spans.max() - (spans + spare).min() < UNEVEN)


def _dice(one: Mask, other: Mask) -> float:
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))
