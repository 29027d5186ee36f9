"""SSV for a GPU's launch: one target for each item, in any order, and only the comparisons that pass are written."""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Work1, Work2
from biolanes.protein.pipeline.kernels import ssv

_best_diagonals = ssv.best_diagonals.function


class Passed(ln.Record):
    """A comparison whose best diagonal gains enough."""

    item: np.int32
    model: np.uint16
    gain: np.uint8


class Targets(NamedTuple):
    """Each item's target, and each model's part of the least gain that passes."""

    residues: Array1[np.uint8]
    spans: Array2[np.int64]  # (items, 2): where it starts and ends in the residues
    least: Array1[np.int16]  # the target's part of the least gain
    least_by_model: Array1[np.int16]


class Workspace(NamedTuple):
    """What `passing_diagonals` needs for one target."""

    scan: ssv.Workspace
    bounds: Work1[np.int64]
    gains: Work2[np.uint8]

    @classmethod
    def sized(cls, residues: int, strip: ssv.Strip, lanes: int) -> Self:
        scan = ssv.Workspace.sized(residues, 1, len(strip.scores), lanes)
        return cls(scan, bounds=ln.work(2), gains=ln.work(len(strip.spans), 1))


@ln.kernel(lanes=np.int8, constants={"largest_Q": lambda target: [ssv.largest_Q_on(target)]})
def passing_diagonals(
    item: int,
    largest_Q: int,
    Q: int,
    strip: ssv.Strip,
    targets: Targets,
    work: Workspace,
    passed: Array1[Passed],
    count: Array1[np.int32],
) -> None:
    """Append the item's comparisons that pass to the count[0] so far."""
    work.bounds[0] = 0
    work.bounds[1] = 1
    _best_diagonals(0, largest_Q, Q, strip, targets.residues, targets.spans[item], work.bounds, work.scan, work.gains)
    for model in range(len(work.gains)):
        if work.gains[model, 0] >= targets.least_by_model[model] + targets.least[item]:
            entry = passed[ln.atomic_add(count, 0, 1)]
            entry.item = item
            entry.model = model
            entry.gain = work.gains[model, 0]
