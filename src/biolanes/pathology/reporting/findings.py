"""Sentences that name the plainest faults of a prediction: confused classes, a bad region, and sizes that fail."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from biolanes.pathology.reporting.maps import Errors
from biolanes.pathology.scores.summaries import Nested

_FEWEST_OBJECTS = 10
_NOTABLE_SHARE = 0.15
"""A finding needs errors in this much more of its objects than elsewhere."""
_MOST_OF_A_KIND = 3


def of_classes(scores: Nested) -> Iterator[str]:
    matches = [cell for cell in scores.get("confusion", ()) if cell["reference"] and cell["prediction"]]
    totals: Counter[str] = Counter()
    for cell in matches:
        totals[cell["reference"]] += cell["objects"]
    confused = [
        (cell["objects"] / totals[cell["reference"]], cell["objects"], cell["reference"], cell["prediction"])
        for cell in matches
        if cell["reference"] != cell["prediction"] and scores["classes"]
    ]
    for share, count, true, predicted in sorted(confused, reverse=True)[:_MOST_OF_A_KIND]:
        if share >= _NOTABLE_SHARE and (count >= _FEWEST_OBJECTS or share == 1):
            yield f"{true} is taken for {predicted} in {share:.0%} of its matches ({count:,} objects)."


def of_sizes(scores: Nested) -> Iterator[str]:
    """Finds the size that best divides the objects that fail from those that don't."""
    sizes = scores.get("sizes", [])
    for side, error in (("reference", "missed"), ("prediction", "extra")):
        objects, errors = (list(accumulate(size[key] for size in sizes)) for key in (side, error))
        cuts = [
            (wrong / below, (errors[-1] - wrong) / (objects[-1] - below), below, size["least_area"])
            for below, wrong, size in zip(objects, errors, sizes[1:], strict=False)
            if min(below, objects[-1] - below) >= _FEWEST_OBJECTS
        ]
        if not cuts:
            continue
        small, large, below, area = max(cuts, key=lambda cut: (cut[0] - cut[1]) ** 2 * cut[2] * (objects[-1] - cut[2]))
        if abs(small - large) >= _NOTABLE_SHARE:
            yield (
                f"{'Small' if small > large else 'Large'} objects are {error}: {small:.0%} of the {below:,} in "
                f"the {side} with a size under {area:,.4g}, and {large:.0%} of the rest."
            )


def of_regions(errors: Errors) -> Iterator[str]:
    """Finds the patches of tiles in which far more objects are missed, or extra, than is usual."""
    from scipy import ndimage

    for what, among in (("missed", errors.is_reference), ("extra", ~errors.is_reference)):
        if not among.any():
            continue
        usual = errors.unmatched[among].mean()
        patches, _ = ndimage.label(np.nan_to_num(errors.means(errors.unmatched, among)) > (1 + usual) / 2)
        patch_of = np.where(among, patches.ravel()[errors.tiles], 0)
        wrong = np.bincount(patch_of, errors.unmatched)[1:]
        for patch in np.argsort(-wrong, kind="stable")[:_MOST_OF_A_KIND]:
            inside = patch_of == patch + 1
            # Among thousands of tiles, one or two are that bad by chance.
            if wrong[patch] >= 4 * _FEWEST_OBJECTS and (among & ~inside).any():
                decimals = max(0, 1 - int(np.log10(errors.width) // 1))
                left, top = errors.points[inside, :2].min(axis=0).round(decimals)
                right, bottom = errors.points[inside, :2].max(axis=0).round(decimals)
                yield (
                    f"In the region from x = {left:,.9g} to {right:,.9g} and y = {top:,.9g} to {bottom:,.9g}, "
                    f"{errors.unmatched[inside].mean():.0%} of {np.count_nonzero(inside):,} objects are {what}. "
                    f"Elsewhere {errors.unmatched[among & ~inside].mean():.0%} are."
                )
