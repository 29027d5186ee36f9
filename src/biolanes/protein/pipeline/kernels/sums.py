"""Float32 sums in the order in which HMMER adds them, and the gathering of alignments' columns."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.protein.records import Column


def add_compensated(total: np.float32, lost: np.float32, term: np.float32) -> tuple[np.float32, np.float32]:
    """One step of Kahan's sum. Returns the new total, and the rounding error that the next step makes up for."""
    corrected = term - lost
    grown = total + corrected
    return grown, (grown - total) - corrected


@ln.kernel()
def sum_runs(
    item: int, values: Array1[np.float32], first: Array1[np.int64], end: Array1[np.int64], out: Array1[np.float32]
) -> None:
    """The plain sum of values[first[item]:end[item]], from left to right."""
    total = np.float32(0)
    for i in range(first[item], end[item]):
        total += values[i]
    out[item] = total


@ln.kernel()
def sum_compensated(
    item: int,
    values: Array1[np.float32],
    first: Array1[np.int64],
    zeros: Array1[np.int64],
    runs: Array1[np.int64],
    out: Array1[np.float32],
) -> None:
    """Kahan's compensated sum of the runs from runs[item] up to runs[item + 1].

    Run r is values[first[r]:first[r + 1]], followed by zeros[r] zeros. HMMER sums the null2 corrections of a whole
    target in this way, and they are 0 outside its regions.
    """
    total = np.float32(0)
    lost = np.float32(0)
    for run in range(runs[item], runs[item + 1]):
        end = first[run + 1]
        # A zero still adds what was lost, but after a few of them nothing changes.
        for i in range(first[run], end + min(zeros[run], 4)):
            total, lost = add_compensated(total, lost, values[i] if i < end else np.float32(0))
    out[item] = total


@ln.kernel()
def copy_columns(
    item: int, source: Array1[Column], first: Array1[np.int64], bounds: Array1[np.int64], out: Array1[Column]
) -> None:
    """Fill out[bounds[item]:bounds[item + 1]] from source[first[item]:]. Copying bytes lets the loop vectorise."""
    run = ln.view_as(source[first[item] :], np.uint8)
    copy = ln.view_as(out[bounds[item] : bounds[item + 1]], np.uint8)
    for i in range(len(copy)):
        copy[i] = run[i]
