"""The rigid alignment of two visits, and what it says of the part of the patient that a later scan covers."""

from typing import Any, NamedTuple

import numpy as np

from biolanes.imaging.assessment.measures import Points, to_ras
from biolanes.imaging.registration import initialisation, stages
from biolanes.imaging.registration.grids import Matrix
from biolanes.imaging.volume import Volume

LEAST_SHARE_IN_VIEW = 0.9  # the share of a lesion that a later scan must cover
TRUSTED_CORRELATION = 0.5
CHANCE_CORRELATION = 0.2  # a registration that reaches no more has found nothing
_SAMPLES = 8000


class Alignment(NamedTuple):
    """Maps from an earlier scan's RAS to a later one's: the best, and that of the headers."""

    transform: Matrix
    by_headers: Matrix
    trusted: bool  # the two scans show the same anatomy under `transform`
    gain: float = 1.0  # the later scan's units over the earlier one's

    def since(self, other: "Alignment") -> "Alignment":
        """The alignment from another visit to this one, where both start at the baseline."""
        return Alignment(
            self.transform @ np.linalg.inv(other.transform),
            self.by_headers @ np.linalg.inv(other.by_headers),
            self.trusted and other.trusted,
            self.gain / other.gain,
        )

    def coverage(self, points: Points, scan: Volume) -> float:
        """The share of the earlier scan's points that the later one covers. In doubt, the headers must agree."""
        transforms = [self.transform] if self.trusted else [self.transform, self.by_headers]
        return min(share_in_view(to_ras(points, transform), scan) for transform in transforms)


SAME = Alignment(np.eye(4), np.eye(4), True)


def align(baseline: Volume, later: Volume, start: str) -> Alignment:
    """Registers a follow-up to the baseline. The headers' positions stand if that does not improve on them."""
    headers = initialisation.by_headers(baseline, later, start == "headers")
    if any(one.real().min() == one.real().max() for one in (baseline, later)):
        return Alignment(headers, headers, False)
    registered = stages.register(baseline, later, transform="rigid", start=start).affine
    before, after = (_rank_correlation(baseline, later, transform) for transform in (headers, registered))
    failed = not differ_in_modality(baseline, later) and after < max(before - 0.02, CHANCE_CORRELATION)
    transform, correlation = (headers, before) if failed else (registered, after)
    return Alignment(transform, headers, correlation > TRUSTED_CORRELATION, _gain(baseline, later, transform))


def differ_in_modality(*scans: Volume) -> bool:
    return len({scan.modality for scan in scans} - {None}) > 1


def share_in_view(points: Points, scan: Volume) -> float:
    """The share of the points, in the scan's RAS, that lie inside it."""
    return float(_nearest_voxels(points, scan)[1].mean())


def _nearest_voxels(points: Points, scan: Volume) -> tuple[Any, Any]:
    """The voxel at each point, and whether the scan has it."""
    voxels = np.rint(to_ras(points, np.linalg.inv(scan.affine))).astype(np.intp)
    return voxels, ((voxels >= 0) & (voxels < (*scan.shape, 1)[:3])).all(axis=1)


def _paired_values(baseline: Volume, later: Volume, transform: Matrix) -> list[np.ndarray]:
    """Each scan's values at some places that both cover."""
    voxels = np.random.default_rng(0).integers((*baseline.shape, 1)[:3], size=(_SAMPLES, 3))
    matches, inside = _nearest_voxels(to_ras(voxels, transform @ baseline.affine), later)
    pairs = (baseline, voxels), (later, matches)
    return [np.atleast_3d(scan.data)[tuple(at[inside].T)].astype(np.float64) for scan, at in pairs]


def _rank_correlation(baseline: Volume, later: Volume, transform: Matrix) -> float:
    """Spearman's correlation where the scans overlap. Ranks keep a lesion that has changed from deciding it."""
    values = _paired_values(baseline, later, transform)
    if len(values[0]) < 100 or not all(map(np.ptp, values)):
        return 0.0
    return float(np.asarray(np.corrcoef([np.searchsorted(np.sort(one), one) for one in values]))[0, 1])


def _gain(baseline: Volume, later: Volume, transform: Matrix) -> float:
    """The typical ratio of the scans' values in tissue. CT, whose values go far below zero, has fixed units."""
    old, new = _paired_values(baseline, later, transform)
    if len(old) < 100 or "CT" in (baseline.modality, later.modality):
        return 1.0
    least, high = np.quantile(old, (0.03, 0.8))
    tissue = (old > high / 10) & (old <= high) & (new > 0)
    if least <= -0.3 * high or tissue.sum() < 100:
        return 1.0
    # The ratios crowd together where nothing has changed, so the densest quarter of them is taken.
    ratios = np.sort(np.log(new[tissue] / old[tissue]))
    quarter = len(ratios) // 4
    first = int((ratios[quarter:] - ratios[:-quarter]).argmin())
    return float(np.exp(ratios[first : first + quarter].mean()))
