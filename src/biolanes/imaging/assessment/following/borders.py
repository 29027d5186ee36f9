"""Checks a match at the lesion's border.

A lesion may grow into its surroundings, or recede from them, while its middle stays as it was. The search then finds
the old size with good odds. So the tissue on each side of the matched border is compared with the earlier scan: shell
by shell, and for lobes that have come or gone.
"""

from collections.abc import Callable

import numpy as np

from biolanes.imaging.assessment.following.search import Match, Search
from biolanes.imaging.assessment.measures import axial_axis, diameters
from biolanes.imaging.assessment.records import Spread
from biolanes.imaging.filters import gaussian
from biolanes.imaging.registration.grids import Grid
from biolanes.imaging.segmentation.morphology import Mask, Pieces, dilated, eroded, touching
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats

LEAST_LUMP = 0.015  # a share of the lesion's volume
SHELLS = 4  # on each side, each a cell thick
TELLING = 0.06  # the least share of a shell's cells in which a change would show
CHANGED = 0.3  # the share of those cells from which the shell has changed sides


def spread(search: Search, match: Match) -> Spread:
    """The least and the most that the lesion's diameter may be, as shares of the matched one."""
    template = search.template
    grid = template.grid_with(np.array(template.grid.size) // 2 + 3 * ~template.flat)
    lesion = np.multiply(*template.mask.sample(grid, np.eye(4))) >= min(0.5, template.share.max())
    # The surroundings may have moved with the lesion, or have stayed where they were.
    back = np.linalg.solve(search.transform, match.transform)
    sources = (search.earlier, np.eye(4)), (search.earlier, back), (search.later, match.transform)
    values, covered = zip(*(scan.sample(grid, transform) for scan, transform in sources), strict=True)
    carried, stayed, now = map(template.levels_of, values)
    core = deeper if (deeper := eroded(lesion)).any() else lesion
    low, high = np.quantile(carried[core], (0.25, 0.75))
    changes = (now - carried)[core]
    offset = np.median(changes)
    noise = 0.1 + 4 * np.median(np.abs(changes - offset))

    def unlike(levels: Floats) -> Floats:
        """How far each cell lies from the lesion's usual intensities."""
        return np.maximum(np.maximum(low - levels, levels - high), 0)

    was = np.minimum(unlike(carried), unlike(stayed))
    is_now = unlike(now - offset)
    known = np.logical_and.reduce(covered)
    healthy = known & (was > noise)
    invaded = healthy & (is_now < np.minimum(was / 2, was - noise / 2))
    receded = known & (is_now > unlike(carried) + noise)
    # A change that shows on one side may have happened all round, unseen.
    shell = 2 / int(Box.around(lesion).size.max())
    all_round = Spread(
        max(1 - shell * _changed_shells(lesion, eroded, known, receded), shell),
        1 + shell * _changed_shells(lesion, dilated, healthy, invaded),
    )
    with_lobes = lesion | touching(_lumps(invaded & ~lesion, lesion), dilated(lesion))
    without = lesion & ~_lumps(receded & lesion, lesion)
    return all_round.including(Spread(*(_share_of_diameter(part, lesion, grid) for part in (without, with_lobes))))


def _lumps(changed: Mask, lesion: Mask) -> Mask:
    """The cells that have changed as a body, without the specks of noise and the slivers of a slight misalignment."""
    solid = gaussian(changed, 1) > 0.6
    pieces = Pieces(solid)
    return dilated(pieces.mask(pieces.voxels_in(solid) > LEAST_LUMP * np.count_nonzero(lesion)))


def _share_of_diameter(part: Mask, lesion: Mask, grid: Grid) -> float:
    if not part.any() or np.array_equal(part, lesion):
        return 1.0  # a change of the whole is one of intensity
    affine = np.asarray(grid.affine, np.float64)
    axis = axial_axis(affine, grid.size)
    own, whole = (diameters(np.argwhere(mask.T), affine, axis).longest_mm for mask in (part, lesion))
    return own / whole


def _changed_shells(lesion: Mask, step: Callable[[Mask], Mask], telling: Mask, changed: Mask) -> float:
    """How many cells the border has moved by. The first shell does not count, as any small error changes it."""
    reach = 0.0
    for number in range(1, SHELLS + 1):
        stepped = step(lesion)
        shell = stepped ^ lesion
        lesion = stepped
        if number > 1 and np.count_nonzero(shell & telling) > TELLING * np.count_nonzero(shell):
            if changed[shell & telling].mean() < CHANGED:
                break
            reach = number + 0.5
    return reach
