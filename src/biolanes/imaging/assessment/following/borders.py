"""Checks a match at the lesion's border.

A lesion may grow into its surroundings, or recede from them, while its middle stays as it was. The search then finds
the old size with good odds. So shells of tissue on each side of the matched border are compared with the earlier scan.
"""

from collections.abc import Callable

import numpy as np

from biolanes.imaging.assessment.following.search import Match, Search
from biolanes.imaging.assessment.records import Spread
from biolanes.imaging.segmentation.morphology import Mask, dilated, eroded
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats

SHELLS = 4  # on each side, each a cell thick
TELLING = 0.06  # the least share of a shell's cells in which a change would show
CHANGED = 0.3  # the share of those cells from which the shell has changed sides


def spread(search: Search, match: Match) -> Spread:
    """The least and the most that the lesion's diameter may be, as shares of the matched one."""
    template = search.template
    grid = template.grid_with(np.array(template.grid.size) // 2 + 2 * ~template.flat)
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
    gained = _changed_shells(lesion, dilated, known & (was > noise), is_now < np.minimum(was / 2, was - noise / 2))
    lost = _changed_shells(lesion, eroded, known, is_now > unlike(carried) + noise)
    # What shows on one side may have happened on the other too, unseen.
    shell = 2 / int(Box.around(lesion).size.max())
    return Spread(max(1 - lost * shell, shell), 1 + gained * shell)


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
