"""The tables of `kernels/viterbi_bound.py`, and the test of windows by them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes
from biolanes.protein.pipeline.filters import VITERBI_BASE, VITERBI_EXIT, ModelTargetPairs, flank_costs
from biolanes.protein.pipeline.genomes.kernels import viterbi_bound as kernel
from biolanes.protein.pipeline.kernels import scores
from biolanes.protein.pipeline.kernels.ssv import ZERO
from biolanes.protein.pipeline.profile import ProfilePack, aligned

RESTART = VITERBI_BASE + VITERBI_EXIT
"""The E above which a second domain pays. The bound knows of only one, so it can't rule out more than this."""

_RANGE = 255
_LOWEST_MATCH_ON = -2000  # A lower transition is raised to this, so that what is counted from it fits in a byte.
_LEAST_UNIT = 40


class ViterbiBound(NamedTuple):
    """The last two fields have an entry for each model, in Viterbi's integers."""

    tables: kernel.Bounds
    unit: NDArray[np.int32]
    entry: NDArray[np.int32]  # the highest score of B -> M

    @classmethod
    def of(cls, pack: ProfilePack, longest: NDArray[np.int64]) -> "ViterbiBound":
        """For windows whose length counts as at most `longest`."""
        firsts = pack.first_nodes[:-1]
        emissions = pack.tables.viterbi[:-1, : len(pack.symbols.stands_for)].astype(np.int32)
        usual = pack.tables.viterbi_transitions[:-1].astype(np.int32).T
        match_on = np.maximum(usual[scores.MATCH_ON], _LOWEST_MATCH_ON)
        match_on[pack.first_nodes[1:] - 1] = 0
        best = emissions.max(axis=1)
        entry = np.maximum.reduceat(usual[scores.START], firsts)
        most = VITERBI_EXIT + flank_costs(longest, scores.VITERBI_SCALE) - entry
        unit = np.maximum(np.maximum(most // _RANGE, np.maximum.reduceat(best, firsts) // 120) + 1, _LEAST_UNIT)

        # A node's scores are in truth higher than its bytes say by its remainder, which is below one unit.
        units = unit.repeat(pack.nodes)
        remainder = ((best + match_on).cumsum() % units).astype(np.int32)
        before = np.roll(remainder, 1)
        before[firsts] = 0
        onwards = remainder - np.roll(remainder, -1)
        transitions = np.empty((len(units), kernel.COLUMNS), np.int32)
        transitions[:, kernel.LEAVE] = remainder - match_on
        transitions[:, kernel.INSERT_OPEN] = usual[scores.INSERT_OPEN] - match_on
        transitions[:, kernel.INSERT_ON] = usual[scores.INSERT_ON]
        transitions[:, kernel.DELETE_OPEN] = usual[scores.DELETE_OPEN] - match_on + onwards
        transitions[:, kernel.DELETE_ON] = usual[scores.DELETE_ON] + onwards
        first, rows = pack.striped(kernel.may_reach.lanes(), 1)
        by_symbol = _in_bytes(emissions + (match_on + before - remainder)[:, None], units, rows).transpose(2, 0, 1)
        by_column = _in_bytes(transitions, units, rows).transpose(0, 2, 1)
        return cls(kernel.Bounds(first, aligned(by_symbol), aligned(by_column)), unit, entry)

    def may_reach(
        self, residues: NDArray[np.uint8], pairs: ModelTargetPairs, begin: NDArray[np.int32], needs: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """False only where Viterbi's E, from this first B, stays below `needs`."""
        gain = np.minimum(needs, RESTART + 1) - begin - self.entry[pairs.model]
        least = np.minimum(-(-gain // self.unit[pairs.model]), _RANGE)
        limit = (np.maximum(least - 1, 0) + ZERO).astype(np.int8)
        possible = np.empty(len(limit), np.bool_)
        work = lanes.work(int(np.diff(self.tables.first).max()), kernel.CELL_VECTORS, kernel.may_reach.lanes())
        targets = kernel.BoundTargets(pairs.model, pairs.start, pairs.length, limit)
        kernel.may_reach(len(limit), self.tables, residues, targets, work, possible)
        return possible | (least < 1)


def _in_bytes(table: NDArray[np.int32], units: NDArray[np.int32], rows: NDArray[np.int64]) -> NDArray[np.int8]:
    """A table of nodes, rounded up to their units and striped. Row -1 is the padding."""
    rounded = np.ceil(table / units[:, None]).clip(ZERO, 127)
    return np.vstack([rounded, np.full(table.shape[1], ZERO)]).astype(np.int8).take(rows, axis=0)
