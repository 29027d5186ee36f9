"""Float32 sums whose order matters, and the copying of runs."""

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2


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
    """Kahan's sum over each r from runs[item] up to runs[item + 1] of values[first[r]:first[r + 1]], then zeros[r] 0s.

    HMMER sums a whole target this way, with zeros outside its regions.
    """
    total = lost = np.float32(0)
    for run in range(runs[item], runs[item + 1]):
        end = first[run + 1]
        # A zero still adds what was lost, but after a few of them nothing changes.
        for i in range(first[run], end + min(zeros[run], 4)):
            corrected = (values[i] if i < end else np.float32(0)) - lost
            total, lost = total + corrected, ((total + corrected) - total) - corrected
    out[item] = total


@ln.kernel()
def copy_runs(
    item: int, source: Array2[np.uint8], first: Array1[np.int64], bounds: Array1[np.int64], out: Array2[np.uint8]
) -> None:
    """out[bounds[item]:bounds[item + 1]] = as many rows of `source`, from first[item]."""
    run = ln.view_as(source[first[item] :], np.uint8)
    place = ln.view_as(out[bounds[item] : bounds[item + 1]], np.uint8)
    for i in range(len(place)):
        place[i] = run[i]
