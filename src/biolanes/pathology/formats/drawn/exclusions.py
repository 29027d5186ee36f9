"""Annotations that mark what is not part of the others: Aperio's negative regions, and groups such as CAMELYON's."""

import re

import numpy as np

from biolanes.pathology.formats.drawn.annotations import Annotation, enclosing, listed
from biolanes.pathology.geometry.shapes import listed_rings, prepare_shapes, rings_of

_EXCLUSION = re.compile(r"exclu(sions?|ded?)", re.IGNORECASE)
_NOT_TUMOUR = re.compile(r"_2|negative|normal|none", re.IGNORECASE)
_TUMOUR = re.compile(r"_[01]|tumou?rs?|metastas[ie]s", re.IGNORECASE)


def excluded_groups(annotations: list[Annotation], given: str | None, is_asap: bool) -> set[str]:
    """Returns the groups to cut out: those that were given, or else those that are so in CAMELYON's files.

    A name such as "negative" could be a class. It counts only if the rest is all tumour, and holds most of the group.
    """
    drawn = [annotation for annotation in annotations if annotation.rings and len(annotation.rings[0][0]) > 2]
    groups = {annotation.group for annotation in drawn if annotation.group}
    if given is not None:
        names = {name.strip().casefold() for name in given.split("+")}
        return {group for group in groups if group.casefold() in names}
    if not is_asap:
        return set()
    certain = set(filter(_EXCLUSION.fullmatch, groups))
    possible = set(filter(_NOT_TUMOUR.fullmatch, groups))
    if not possible or not all(map(_TUMOUR.fullmatch, groups - certain - possible)):
        return certain
    tumours = [annotation.rings[0][0] for annotation in drawn if annotation.group not in certain | possible]
    others = [annotation.rings[0][0] for annotation in drawn if annotation.group in possible]
    enclosed = sum(map(bool, enclosing(tumours, others)))
    return certain | possible if 2 * enclosed >= len(others) else certain


def without_exclusions(annotations: list[Annotation], groups: set[str]) -> list[Annotation]:
    """Subtracts the excluded groups from the rest. They may overlap one another, or reach past an object's edge."""
    kept = [annotation for annotation in annotations if annotation.rings and annotation.group not in groups]
    excluded = [annotation for annotation in annotations if annotation.rings and annotation.group in groups]
    kept, _ = _subtracted(kept, excluded, spare_islands=False)
    return kept + [annotation for annotation in annotations if not annotation.rings]


def without_negatives(regions: list[Annotation], negatives: list[Annotation]) -> list[Annotation]:
    """Subtracts a layer's negative regions from the others, except from a region that lies within the negative one.

    A negative region that meets no other becomes an empty object, so that it is counted among those left out.
    """
    kept, unused = _subtracted([region for region in regions if region.rings], negatives, spare_islands=True)
    cut = iter(kept)
    in_order = [next(cut) if region.rings else region for region in regions]
    return in_order + [negative._replace(rings=[]) for negative in unused]


def _subtracted(
    kept: list[Annotation], excluded: list[Annotation], spare_islands: bool
) -> tuple[list[Annotation], list[Annotation]]:
    """Returns what is left of each kept annotation, and the excluded ones that were cut out of none. All have rings."""
    import shapely

    from biolanes.pathology.geometry.polygons import shapely_rings, valid_polygons

    rings = listed_rings(annotation.rings for annotation in kept + excluded)
    polygons, exclusions = np.split(valid_polygons(rings_of(prepare_shapes(rings).shapes)), [len(kept)])
    tree = shapely.STRtree(exclusions)
    is_used = np.zeros(len(excluded), bool)
    left = []
    for annotation, polygon in zip(kept, polygons, strict=True):
        near = tree.query(polygon, "intersects")
        if spare_islands:
            near = np.setdiff1d(near, tree.query(polygon, "within"))
        if len(near):
            (own,) = listed(shapely_rings(np.array([polygon - shapely.union_all(exclusions[near])])))
            annotation = annotation._replace(rings=own)
            is_used[near] = True
        left.append(annotation)
    return left, [excluded[number] for number in np.flatnonzero(~is_used)]
