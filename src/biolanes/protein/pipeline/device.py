"""SSV on a GPU, from which only the comparisons that pass come back."""

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.flow import arrays
from biolanes.protein.pipeline.kernels import passing_ssv
from biolanes.protein.pipeline.kernels.passing_ssv import Passed, Targets, passing_diagonals
from biolanes.protein.pipeline.profile import LeastGains, ProfilePack
from biolanes.protein.records import SequenceBlock


def high_diagonals(
    pack: ProfilePack, block: SequenceBlock, first: int, last: int, least: LeastGains
) -> NDArray[np.uint8]:
    """Like `pack.best_diagonals`, with 0 in place of the gains below `least`."""
    spans = np.column_stack([block.starts[first:last], block.starts[first + 1 : last + 1]])
    lengths = spans[:, 1] - spans[:, 0]

    def scan(chosen: NDArray[np.intp]) -> NDArray[np.uint8]:
        largest_Q, Q, strip = pack.strip()
        targets = Targets(block.residues, spans[chosen], least.by_target[chosen], least.by_model)
        work = passing_ssv.Workspace.sized(int(lengths[chosen].max()), strip, passing_diagonals.lanes())
        gains = np.zeros((len(pack.nodes), len(chosen)), np.uint8)
        room = arrays.empty(gains.size, Passed)
        count = np.zeros(1, np.int32)
        passing_diagonals(len(chosen), largest_Q, Q, strip, targets, work, room, count)
        passed = arrays.get(room[: count[0]])
        gains[passed["model"], passed["item"]] = passed["gain"]
        return gains

    return flow.longest_first(scan, lengths)
