"""Follow-ups with a known response, made from a real scan and its published outline."""

import zlib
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
NOISE = 0.01  # as a share of the image's range, drawn anew for each visit


class FollowUp(NamedTuple):
    scans: list[Volume]
    mask: np.ndarray  # the lesion at the follow-up
    in_view: bool  # the follow-up holds all of it


def follow_up(case: Case, kind: str, draw: int) -> FollowUp:
    """In an even draw the lesion carries the tissue around it along. In an odd one it is painted out and pasted back.

    The patient also turns by 3 degrees and moves by 4 mm, and the units of MR and PET change by up to a fifth.
    """
    random = np.random.default_rng([zlib.crc32(case.name.encode()), KINDS.index(kind), draw])
    values = case.scan.data.astype(np.float32)
    spacing = np.array(case.scan.spacing)
    inner = np.argwhere(case.mask) * spacing
    centre = inner.mean(axis=0)
    reach = np.linalg.norm(inner - centre, axis=1).max() + 2
    axis, shift, way = (vector / np.linalg.norm(vector) for vector in random.normal(size=(3, 3)))
    scale = random.uniform(*SCALES.get(kind, (1, 1)))
    moved = way * random.uniform(10, 30) * (kind == "moved")
    places = np.indices(values.shape).reshape(3, -1).T * spacing - centre - 4 * shift
    places = Rotation.from_rotvec(np.radians(3) * axis).apply(places)

    def sample(image: np.ndarray, at: np.ndarray, mode: str = "nearest") -> np.ndarray:
        found = ndimage.map_coordinates(image, ((at + centre) / spacing).T, np.float32, order=1, mode=mode)
        return found.reshape(values.shape)

    own = (places - moved) / scale
    share = sample(case.mask, own, "grid-constant") * (kind != "gone")
    if kind == "gone" or (draw % 2 and kind in ("shrunk", "grown", "moved")):
        later = share * sample(values, own) + (1 - share) * sample(painted_out(case, random, draw % 2), places)
    else:
        distance = np.linalg.norm(places - moved, axis=1, keepdims=True)
        weight = np.interp(distance, (reach * scale, 2.2 * reach + 2 * np.linalg.norm(moved)), (1, 0))
        later = sample(values, weight * own + (1 - weight) * places)
    mask = share > 0.5
    sigma = NOISE * np.ptp(np.percentile(values, (1, 99)))
    before, later = (image + sigma * random.standard_normal(values.shape, np.float32) for image in (values, later))
    later *= 1 if "_ct" in case.name else random.uniform(0.8, 1.2)
    in_view = kind == "gone" or share.sum() > 0.95 * scale**3 * case.mask.sum()
    if kind == "out of view":
        slices = np.flatnonzero(mask.any(axis=(0, 1)))
        stop = max(int(slices[0] + random.uniform(-0.1, 0.5) * len(slices)), 4)
        return FollowUp([case.scan.with_data(before), case.scan.with_data(later[..., :stop])], mask[..., :stop], False)
    return FollowUp([case.scan.with_data(before), case.scan.with_data(later)], mask, in_view)


def painted_out(case: Case, random: np.random.Generator, flat: bool) -> np.ndarray:
    """The scan with the lesion replaced by the tissue nearest to each voxel or, if `flat`, by its median; and noise."""
    values = case.scan.data.astype(np.float32)
    hole = ndimage.binary_dilation(case.mask, iterations=2)  # with the glow that blur gives it
    ring = ndimage.binary_dilation(hole, iterations=3) & ~hole
    if flat:
        filling = np.median(values[ring])
    else:
        nearest = ndimage.distance_transform_edt(hole, case.scan.spacing, return_distances=False, return_indices=True)
        filling = gaussian(values[tuple(nearest)], 3 / np.array(case.scan.spacing))
    grain = 1.5 * np.median(np.abs(values - gaussian(values, 1))[ring])
    return np.where(hole, filling + grain * random.standard_normal(values.shape, np.float32), values)
