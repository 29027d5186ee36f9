"""Groups of annotations that mark what is not part of the others, as CAMELYON's mark normal tissue in a metastasis."""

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
    import shapely

    from biolanes.pathology.geometry.polygons import shapely_rings, valid_polygons

    drawn = [annotation for annotation in annotations if annotation.rings]
    polygons = valid_polygons(rings_of(prepare_shapes(listed_rings(annotation.rings for annotation in drawn)).shapes))
    is_excluded = np.array([annotation.group in groups for annotation in drawn])
    exclusions = polygons[is_excluded]
    tree = shapely.STRtree(exclusions)
    kept = []
    for annotation, polygon in zip(drawn, polygons, strict=True):
        if annotation.group in groups:
            continue
        if len(near := tree.query(polygon, "intersects")):
            (rings,) = listed(shapely_rings(np.array([polygon - shapely.union_all(exclusions[near])])))
            annotation = annotation._replace(rings=rings)
        kept.append(annotation)
    return kept + [annotation for annotation in annotations if not annotation.rings]
