"""Lays out paths through a model as the rows of a multiple alignment, as hmmalign and the option -A do."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths, posterior_character

LEVELS = b"0123456789*"
"""Posteriors as they are printed, in tenths."""

_DOT, _MISSING = b".~"


@ln.kernel()
def measure(
    item: int,
    paths: StatePaths,
    unscored: int,
    widths: Array1[np.int64],
    visits: Array1[np.int64],
    totals: Array1[np.float64],
) -> None:
    """Find each slot's width: the most residues that one path has in it.

    For each node, `visits` counts the residues that have posteriors, and `totals` sums those. The first `unscored`
    paths have none.
    """
    for row in range(len(paths.bounds) - 1):
        previous = -1
        run = 0
        for i in range(paths.bounds[row], paths.bounds[row + 1]):
            slot = paths.slots[i]
            run = run + 1 if slot == previous else 1
            previous = slot
            widths[slot] = max(widths[slot], run)
            if slot & 1 and row >= unscored:
                visits[slot >> 1] += 1
                totals[slot >> 1] += paths.posteriors[i]


def _fill(line: Array1[np.uint8], character: int) -> None:
    for column in range(len(line)):
        line[column] = character


@ln.kernel()
def place(
    row: int,
    paths: StatePaths,
    starts: Array1[np.int64],
    spelling: Array2[np.uint8],
    blank: Array1[np.uint8],
    letters: Array2[np.uint8],
    posteriors: Array2[np.uint8],
) -> None:
    """Write one row. Slot s has the columns from starts[s] up to starts[s + 1].

    The flanks stand close to the nodes. Half of any other insertion stands at the left of its slot, and the rest at the
    right. `spelling` has the symbols in lower case, then in upper case. `posteriors` may lack the first rows.
    """
    line = letters[row]
    scored = row - (len(letters) - len(posteriors))
    for column in range(len(blank)):
        line[column] = blank[column]
    if scored >= 0:
        _fill(posteriors[scored], _DOT)
    i = paths.bounds[row]
    end = paths.bounds[row + 1]
    stop = spelling.shape[1] - 2
    reached = 0
    if paths.unknown_ends[row, 0]:
        _fill(line[: starts[paths.slots[i]] if i < end else len(line)], _MISSING)
    while i < end:
        slot = paths.slots[i]
        first = i
        proper = 0
        while i < end and paths.slots[i] == slot:
            proper += paths.residues[i] != stop
            i += 1
        spare = starts[slot + 1] - starts[slot] - (i - first)
        at_end = slot == len(starts) - 2 or (i == end and paths.unknown_ends[row, 1])
        left = 0 if slot == 0 else i - first if at_end else proper // 2
        for j in range(i - first if spare >= 0 else 0):  # a trimmed flank has no columns
            column = starts[slot] + j + spare * (j >= left)
            line[column] = spelling[slot & 1, paths.residues[first + j]]
            reached = column + 1
            if scored >= 0:
                posteriors[scored, column] = posterior_character(paths.posteriors[first + j])
    if paths.unknown_ends[row, 1]:
        _fill(line[reached:], _MISSING)
