"""`consensus`: the objects that most of several segmentations agree on."""

from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow, ragged
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.pathology import placing
from biolanes.pathology.choices import checked
from biolanes.pathology.geometry import overlaps
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.loading import load
from biolanes.pathology.options import transform_of
from biolanes.pathology.regions import clipped, regions_of
from biolanes.pathology.scores.agreement import Agreement, Rule
from biolanes.pathology.scores.classes import class_names
from biolanes.pathology.studies.ranking import named


class Consensus(NamedTuple):
    """What `consensus` returns: for each segmentation, by name, the objects that were taken from it and their votes."""

    objects: dict[str, Segmentation]
    votes: dict[str, NDArray[np.int64]]

    def write(self, stream: BinaryIO) -> None:
        from biolanes.pathology.formats.geojson_writer import Layer, write_layers

        layers = [
            Layer(objects, class_names(objects), {"Votes": self.votes[name]}, {"source": name})
            for name, objects in self.objects.items()
        ]
        write_layers(stream, layers)

    def write_geojson(self, path: FilePath) -> None:
        """The objects, for QuPath to open or for `compare` to read."""
        with open_output(path, kinds.VERDICTS) as stream:
            self.write(stream)


def consensus(
    segmentations: Mapping[str, Any] | Iterable[Any],
    *,
    scale: Any = None,
    offset: Any = None,
    affine: Any = None,
    within: Any = None,
    threads: int | None = None,
    device: Any = "auto",
    **choices: Any,
) -> Consensus:
    """The objects that more than half of the segmentations have, where matches with IoU > 0.5 are the same object.

    Each is given by the outline that agrees best with the others. The options apply to all, and are those of `compare`.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    sources = named(segmentations)
    checked_choices = checked(choices)
    transform = transform_of(scale, offset, affine)
    if len(sources) < 2:
        raise InputError("a consensus needs at least two predictions")
    with flow.Runtime(threads, device):
        regions = regions_of(within)
        sets = [load(source, name, checked_choices, transform) for name, source in sources.items()]
        if points := [objects.name for objects in sets if objects.are_points]:
            raise InputError(f"{points[0]}: it holds points, and a consensus needs outlines or masks")
        if transform is None:
            sets = _in_one_frame(sets)
        regions = regions and placing.in_frame_of(sets[0], regions)
        sets = [clipped(objects, regions) for objects in sets]
        starts = ragged.offsets([len(objects) for objects in sets])
        matches = [_matches(sets, starts, a, b) for a, b in combinations(range(len(sets)), 2)]
        links, ious = map(np.concatenate, zip(*matches, strict=True))
        _, groups = connected_components(coo_array((ious, tuple(links.T)), (starts[-1], starts[-1])), directed=False)
        votes = np.zeros(len(groups), np.int64)
        for members in np.split(groups, starts[1:-1]):
            votes[members] += 1  # once for a set, however many of its objects are in the group
        # Each group is represented by the member whose matches have the greatest total IoU.
        order = np.lexsort((-np.bincount(links.ravel(), ious.repeat(2), len(groups)), groups))
        representatives = np.sort(order[np.diff(groups[order], prepend=-1) > 0])
        representatives = representatives[2 * votes[groups[representatives]] > len(sets)]
        taken = dict(
            zip(sources, np.split(representatives, np.searchsorted(representatives, starts[1:-1])), strict=True)
        )
        objects = {name: sets[at].take(members - starts[at]) for at, (name, members) in enumerate(taken.items())}
    return Consensus(objects, {name: votes[groups[members]] for name, members in taken.items()})


def _in_one_frame(sets: list[Segmentation]) -> list[Segmentation]:
    """Brings the sets into the first one's coordinates, and refuses those that `compare` would refuse."""
    first, *others = sets
    sets = [first, *(placing.placed(first, other) for other in others)]
    for one, other in combinations(sets, 2):
        placing.on_one_grid(one, other)
    return sets


def _matches(sets: list[Segmentation], starts: NDArray[np.int64], a: int, b: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns the matches between two of the sets, and their IoUs. Objects are numbered through all the sets."""
    agreement = Agreement(placing.on_planes(overlaps.find(sets[a], sets[b])), Rule())
    return agreement.pairs[agreement.matches] + starts[[a, b]], agreement.ious[agreement.matches]
