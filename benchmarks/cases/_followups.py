"""Follow-ups with a known response, made from a real scan and its published outline."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from cases._sarcomas import Case
from scipy import ndimage
from scipy.spatial.transform import Rotation

from biolanes.imaging import Volume
from biolanes.imaging.filters import gaussian

KINDS = ("gone", "shrunk", "grown", "unchanged", "moved", "out of view")
RESPONSES = dict(zip(KINDS, ("CR", "PR", "PD", "SD", "SD", "NE"), strict=True))
SCALES = {"shrunk": (0.35, 0.6), "grown": (1.3, 1.45)}  # of the diameter
WAYS = ("warped", "pasted", "at its rim", "with a new inside")
"""A warped lesion carries the tissue around it along, and a pasted one is painted out and put back. One that changes at
its rim keeps its middle as it was. A new inside has the old intensities in another pattern."""
LEAST_NOISE = 0.01  # as a share of the image's range
BEND_MM = 1.5


class Recipe(NamedTuple):
    case: Case
    kind: str
    way: str


class FollowUp(NamedTuple):
    scans: list[Volume]
    mask: np.ndarray  # the lesion at the follow-up
    in_view: bool  # the follow-up holds all of it


def usual(cases: Sequence[Case]) -> Iterator[Recipe]:
    """Each kind of each case, warped or pasted in turn; and of every fourth case in both ways."""
    for number, case in enumerate(cases):
        for turn, kind in enumerate(KINDS):
            yield Recipe(case, kind, WAYS[(number + turn) % 2])
            if number % 4 == 0:
                yield Recipe(case, kind, WAYS[(number + turn + 1) % 2])


def misleading(cases: Sequence[Case]) -> Iterator[Recipe]:
    """Lesions whose inside does not change as their outline does."""
    for number, case in enumerate(cases):
        yield Recipe(case, KINDS[1 + number % 2], "at its rim")
        yield Recipe(case, KINDS[1 + number % 4], "with a new inside")


def follow_up(case: Case, kind: str, way: str) -> FollowUp:
    """The patient also turns by 3 degrees, moves by 4 mm and bends, so the slices are new ones.

    The scan's own grain is smoothed away, and each visit gets fresh noise as strong. The units of MR and PET change by
    up to a fifth.
    """
    random = np.random.default_rng([zlib.crc32(case.name.encode()), KINDS.index(kind), WAYS.index(way)])
    values = gaussian(case.scan.data, (0.7, 0.7, 0))
    grain = 1.5 * np.median(np.abs(case.scan.data - values)[case.mask])
    sigma = np.float32(max(grain, LEAST_NOISE * np.ptp(np.percentile(values, (1, 99)))))
    scale = random.uniform(*SCALES.get(kind, (1, 1)))
    later, share = _changed(case._replace(scan=case.scan.with_data(values)), kind, way, scale, random)
    before, later = (image + sigma * random.standard_normal(values.shape, np.float32) for image in (values, later))
    later *= 1 if "_ct" in case.name else random.uniform(0.8, 1.2)
    mask = share > 0.5
    in_view = kind == "gone" or share.sum() > 0.95 * scale**3 * case.mask.sum()
    if kind == "out of view":
        slices = np.flatnonzero(mask.any(axis=(0, 1)))
        stop = max(int(slices[0] + random.uniform(-0.1, 0.5) * len(slices)), 4)
        return FollowUp([case.scan.with_data(before), case.scan.with_data(later[..., :stop])], mask[..., :stop], False)
    return FollowUp([case.scan.with_data(before), case.scan.with_data(later)], mask, in_view)


def _changed(case: Case, kind: str, way: str, scale: float, random: np.random.Generator) -> list[np.ndarray]:
    """The later scan without noise, and the lesion's share of each of its voxels."""
    values = case.scan.data
    spacing = np.float32(case.scan.spacing)
    inner = np.argwhere(case.mask) * spacing
    centre = inner.mean(axis=0)
    axis, shift, course = (vector / np.linalg.norm(vector) for vector in random.normal(size=(3, 3)))
    moved = np.float32(course * random.uniform(10, 30) * (kind == "moved"))
    places = np.indices(values.shape, np.float32).reshape(3, -1).T * spacing - np.float32(centre + 4 * shift)
    places = places @ np.float32(Rotation.from_rotvec(np.radians(3) * axis).as_matrix())
    places += BEND_MM * np.sin(places @ np.float32(random.normal(0, 0.02, (3, 3))))

    def sample(image: np.ndarray, at: np.ndarray, mode: str = "nearest") -> np.ndarray:
        found = ndimage.map_coordinates(image, ((at + centre) / spacing).T, np.float32, order=1, mode=mode)
        return found.reshape(values.shape)

    if kind == "gone":
        return [sample(painted_out(case, way == "pasted"), places), np.zeros(values.shape)]
    own = (places - moved) / np.float32(scale)
    share = sample(case.mask, own, "grid-constant")
    if way == "warped" or (way == "pasted" and scale == 1 and kind != "moved"):
        reach = np.linalg.norm(inner - centre, axis=1).max() + 2
        distance = np.linalg.norm(places - moved, axis=1, keepdims=True)
        weight = np.interp(distance, (reach * scale, 2.2 * reach + 2 * np.linalg.norm(moved)), (1, 0))
        return [sample(values, weight * own + (1 - weight) * places), share]
    inside = sample(values, own)
    if way != "pasted":
        source = places if way == "at its rim" else -own
        inside += sample(case.mask, source) * (sample(values, source) - inside)
    return [share * inside + (1 - share) * sample(painted_out(case, random.random() < 0.5), places), share]


def painted_out(case: Case, flat: bool) -> np.ndarray:
    """The scan with the lesion replaced by the tissue nearest to each voxel or, if `flat`, by the median around it."""
    values = case.scan.data
    hole = ndimage.binary_dilation(case.mask, iterations=2)  # with the glow that blur gives it
    if flat:
        return np.where(hole, np.median(values[ndimage.binary_dilation(hole, iterations=3) & ~hole]), values)
    nearest = ndimage.distance_transform_edt(hole, case.scan.spacing, return_distances=False, return_indices=True)
    smooth = gaussian(values[tuple(nearest)], 3 / np.array(case.scan.spacing))
    # The filling borrows fine texture from beyond the rim, so that it is not known by being smooth.
    mirrored = np.clip(2 * nearest - np.indices(hole.shape), 0, np.reshape(hole.shape, (3, 1, 1, 1)) - 1)
    texture = np.where(hole, 0, values - gaussian(values, 1.5))
    usual_size = np.median(np.abs(texture[~hole]))
    return np.where(hole, smooth + np.clip(texture, -2 * usual_size, 2 * usual_size)[tuple(mirrored)], values)
