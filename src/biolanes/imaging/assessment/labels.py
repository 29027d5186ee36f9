"""Decides which lesion each piece of a user's mask belongs to.

Where the baseline's mask has several labels, each label is a lesion, at every visit. Where it has one, each separate
piece is a lesion, and the pieces of later masks are matched with those by their place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biolanes.errors import InputError
from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.alignment import Alignment
from biolanes.imaging.assessment.measures import Points, Voxels, axial_axis, diameters, is_speck, pieces_of, to_ras
from biolanes.imaging.assessment.records import Finding, Flag
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Volume

MOST_LESIONS = 100
MOST_PIECES = 2000
BESIDE_MM = 10.0  # a speck this near to a lesion is part of it
FRAGMENT_MM = 5.0  # a piece this near to where a lesion was is a fragment of it
MOTION_MM = 30.0  # how far organs move between scans
_WHITE = (255, 65535)  # what some programs write for "true"


class Piece(NamedTuple):
    """A connected part of a mask, with its value there."""

    value: int
    voxels: Voxels


class Marked(NamedTuple):
    """A lesion of the baseline's mask."""

    value: int
    voxels: Voxels
    target: bool = True
    flags: tuple[Flag, ...] = ()


class Known(NamedTuple):
    """A lesion as the earlier visits showed it. Each finding comes with its alignment to the later scan."""

    value: int
    rank: int  # as `Plan.rank` gives it
    findings: Sequence[tuple[Finding, Alignment]]


class Assignment(NamedTuple):
    """The pieces of a follow-up's mask, by the lesion that they belong to."""

    pieces: dict[int, list[Voxels]]
    flags: dict[int, list[Flag]]
    merged: dict[int, int]  # from a lesion to the one that has taken it in
    unmatched: set[int]  # the lesions that may or may not be a piece far from their place
    new: list[Piece]
    specks: list[Piece]  # these are far from every lesion, and too small to be surely new


def pieces_in(mask: Volume) -> list[Piece]:
    """Every piece of every label, the largest first."""
    labels = np.atleast_3d(mask.data)
    if not labels.any():
        return []
    box = Box.around(labels)
    part = labels[box.slices]
    values = np.unique(part[part > 0]).tolist()
    if len(values) > MOST_LESIONS:
        raise InputError(f"{mask.name}: has {len(values)} labels, but needs 1 to {MOST_LESIONS}, one for each lesion")
    axis = axial_axis(mask.affine, mask.shape)
    pieces = [Piece(value, voxels + box.low) for value in values for voxels in pieces_of(part == value, axis)]
    if len(pieces) > MOST_PIECES:
        raise InputError(f"{mask.name}: has {len(pieces):,} separate pieces, and the limit is {MOST_PIECES:,}")
    return sorted(pieces, key=lambda piece: -len(piece.voxels))


def baseline_lesions(mask: Volume) -> dict[int, Marked]:
    """The lesions of the baseline's mask, by their labels. The pieces of a binary mask are labelled by size, from 1."""
    if not (pieces := pieces_in(mask)):
        raise InputError(f"{mask.name}: has 0 labels, but needs 1 to {MOST_LESIONS}, one for each lesion")
    values = sorted({piece.value for piece in pieces})
    if len(values) > 1:
        return {one: Marked(one, np.vstack([each for value, each in pieces if value == one])) for one in values}
    axis = axial_axis(mask.affine, mask.shape)
    groups: list[list[Voxels]] = []
    for _, voxels in pieces:
        gaps = {
            number: _gap(to_ras(voxels, mask.affine), to_ras(group[0], mask.affine))
            for number, group in enumerate(groups)
            if is_speck(voxels, group[0], mask.affine, axis)
        }
        if gaps and min(gaps.values()) <= BESIDE_MM:
            groups[min(gaps, key=gaps.__getitem__)].append(voxels)
        else:
            groups.append([voxels])
        if len(groups) > MOST_LESIONS:
            raise InputError(f"{mask.name}: has more than {MOST_LESIONS} separate lesions")
    if len(groups) == 1:
        return {values[0]: Marked(values[0], np.vstack(groups[0]))}
    lengths = [diameters(group[0], mask.affine, axis).longest_mm for group in groups]
    measurable = [number for number, length in enumerate(lengths) if recist.Measurement(length).measurable]
    targets = (measurable or list(range(len(groups))))[: recist.MOST_TARGETS]
    lesions = {}
    for number, group in enumerate(groups):
        role = "a lesion of its own" if number in targets else "a non-target lesion"
        flag = Flag("separate_piece", f"it is one of the mask's {len(groups)} separate pieces, and counts as {role}")
        lesions[number + 1] = Marked(values[0], np.vstack(group), number in targets, (flag,))
    return lesions


def assign(mask: Volume, lesions: dict[int, Known], trusted: bool) -> Assignment:
    """Shares out the pieces of a follow-up's mask. `trusted` says whether its alignment can be relied on."""
    pieces = _with_the_baselines_value(pieces_in(mask), {lesion.value for lesion in lesions.values()})
    shares = [{label: _overlap(voxels, mask, lesion) for label, lesion in lesions.items()} for _, voxels in pieces]
    result = Assignment({label: [] for label in lesions}, {label: [] for label in lesions}, {}, set(), [], [])
    owners = [_owner(piece, share, lesions) for piece, share in zip(pieces, shares, strict=True)]
    vacant = set(lesions) - set(owners)
    for number, (piece, share) in enumerate(zip(pieces, shares, strict=True)):
        if owners[number] is None and (label := max(vacant, key=share.__getitem__, default=0)) and share[label] > 0.5:
            owners[number] = label
            text = f"the mask has the label {piece.value} in its place, which was taken to be this lesion"
            result.flags[label].append(Flag("relabelled", text))
    for piece, share, owner in zip(pieces, shares, owners, strict=True):
        if owner is not None:
            result.pieces[owner].append(piece.voxels)
            if not share[owner] and _distance(piece.voxels, mask, lesions[owner]) > MOTION_MM:
                result.flags[owner].append(Flag("moved", "its label lies far from where it was; check the mask"))
            absorbed = (label for label in lesions if label not in owners and share[label] > 0.3)
            result.merged.update(dict.fromkeys(absorbed, owner))
    for piece in (piece for piece, owner in zip(pieces, owners, strict=True) if owner is None):
        _place_by_distance(piece, mask, lesions, trusted, result)
    return result


def _with_the_baselines_value(pieces: list[Piece], values: set[int]) -> list[Piece]:
    """A binary mask may have 1 for its lesions at one visit, and 255 at the next."""
    later = {piece.value for piece in pieces}
    if len(values) == len(later) == 1 and (values | later) & set(_WHITE):
        return [Piece(min(values), piece.voxels) for piece in pieces]
    return pieces


def _owner(piece: Piece, shares: dict[int, float], lesions: dict[int, Known]) -> int | None:
    """The lesion that the piece's label names or, in a binary mask, that it overlaps. The lowest rank comes first."""
    named = [label for label, lesion in lesions.items() if lesion.value == piece.value]
    if len(named) == 1 < len(lesions):
        return named[0]
    overlapped = [label for label in named if shares[label]]
    well = [label for label in overlapped if shares[label] > 0.3]
    first = min(well, key=lambda label: (lesions[label].rank, label), default=None)
    return first or max(overlapped, key=shares.__getitem__, default=None)


def _place_by_distance(
    piece: Piece, mask: Volume, lesions: dict[int, Known], trusted: bool, result: Assignment
) -> None:
    """Files a piece that overlaps no lesion of its label: as a fragment, a lesion that has moved, or a new one."""
    gaps = {label: _distance(piece.voxels, mask, one) for label, one in lesions.items() if one.value == piece.value}
    if not gaps:
        return result.new.append(piece)
    axis = axial_axis(mask.affine, mask.shape)
    missing = {label for label in gaps if not result.pieces[label] and label not in result.merged}
    for label in sorted(gaps, key=gaps.__getitem__):
        own = result.pieces[label]
        is_its_speck = (
            own
            and is_speck(piece.voxels, own[0], mask.affine, axis)
            and _gap(to_ras(piece.voxels, mask.affine), to_ras(own[0], mask.affine)) <= BESIDE_MM
        )
        if is_its_speck or gaps[label] <= (MOTION_MM if label in missing else FRAGMENT_MM):
            if label in missing:
                result.flags[label].append(Flag("moved", "it has moved; check that this is the same lesion"))
            return own.append(piece.voxels)
    if diameters(piece.voxels, mask.affine, axis).longest_mm < recist.TOO_SMALL_MM:
        result.specks.append(piece)
    elif missing and not trusted:
        result.unmatched.update(missing)
    else:
        result.new.append(piece)


def _overlap(voxels: Voxels, mask: Volume, lesion: Known) -> float:
    """The volume that a piece shares with an earlier outline of the lesion, over that of the smaller of the two."""
    voxel_ml = abs(np.linalg.det(mask.affine[:3, :3])) / 1000
    shares = []
    for finding, alignment in lesion.findings:
        there = np.rint(to_ras(voxels, np.linalg.solve(alignment.transform @ finding.patch.affine, mask.affine)))
        there = there[((there >= 0) & (there < finding.mask.shape)).all(axis=1)].astype(np.intp)
        shared = np.count_nonzero(finding.mask[tuple(there.T)])
        shares.append(shared / min(len(voxels), finding.size.volume_ml / voxel_ml))
    return float(max(shares))


def _distance(voxels: Voxels, mask: Volume, lesion: Known) -> float:
    """Millimetres from a piece to the nearest earlier outline of the lesion."""
    places = [to_ras(np.argwhere(one.mask), moved.transform @ one.patch.affine) for one, moved in lesion.findings]
    return _gap(to_ras(voxels, mask.affine), np.vstack(places))


def _gap(points: Points, others: Points) -> float:
    """The least distance between two sets of points, or infinity if that is more than organs move."""
    reach = MOTION_MM + 1
    near = others[((others > points.min(axis=0) - reach) & (others < points.max(axis=0) + reach)).all(axis=1)]
    if not len(near):
        return np.inf
    from scipy.spatial import KDTree

    return float(KDTree(near).query(points, distance_upper_bound=reach)[0].min())
