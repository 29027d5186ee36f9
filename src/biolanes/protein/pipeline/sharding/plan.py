"""How a search is cut into steps. The cut never changes a result.

Steps start large, which is efficient, and shrink with the work that is left, so that the workers end together (guided
self-scheduling; Polychronopoulos and Kuck 1987). A step lays out its models and parses its sequences anew, so it is
cheapest in the shape that makes those two costs equal. Sequences that the parent has parsed cost a step nothing.
"""

import math

from biolanes import flow
from biolanes.flow.granularity import LEAST_PROCESS_SECONDS
from biolanes.protein.pipeline.cascade import SECONDS_PER_FILTERED_CELL
from biolanes.protein.pipeline.domains import SECONDS_PER_CELL
from biolanes.protein.pipeline.run import BLOCK_RESIDUES, is_wide
from biolanes.protein.records import Filters

_SECONDS_PER_NODE = 3e-6  # to read a node and to lay it out
_SECONDS_PER_RESIDUE = 1.5e-9  # to read a residue

_STEPS_PER_WORKER = 2
"""A step takes half of a worker's share of what is left, and its hits may take somewhat more than that."""

_LEAST_SECONDS = 0.025  # a step spends 2 to 3 ms in Python, whatever its size
_MOST_SECONDS = 1.0
_MOST_PARSED_ONCE = 2 * BLOCK_RESIDUES

LEAST_NODES = 700  # fewer would leave much of SSV's last tile empty
_MOST_NODES = 6000  # whose tables take 8 MB


def seconds_for(nodes: float, residues: float, filters: Filters) -> float:
    """About how long one core takes to search so many residues with so many nodes."""
    return nodes * residues * seconds_per_cell(filters) + nodes * _SECONDS_PER_NODE + residues * _SECONDS_PER_RESIDUE


def seconds_per_cell(filters: Filters) -> float:
    """The filters' time, and that of the later stages for the share that passes them by chance."""
    return SECONDS_PER_FILTERED_CELL + SECONDS_PER_CELL * share_by_chance(filters)


def share_by_chance(filters: Filters) -> float:
    """The share of unrelated sequences that reach Forward."""
    return min(filters.msv, filters.viterbi, 1)


def is_worthwhile(runtime: flow.Runtime, nodes: float, residues: float, filters: Filters) -> bool:
    """Whether to shard a job. If not, threads share each stage of the cascade, and a GPU may take some."""
    return is_wide(runtime) and seconds_for(nodes, residues, filters) >= LEAST_PROCESS_SECONDS


class Plan:
    """The sizes of the steps of a job of so many seconds, for so many workers."""

    def __init__(self, seconds: float, workers: int, filters: Filters) -> None:
        self.workers = workers
        self._per_cell = seconds_per_cell(filters)
        self._least = min(seconds / (2 * workers), _LEAST_SECONDS)

    def cells(self, left: float) -> float:
        """The nodes times residues of the next step, when so many are left."""
        return min(max(self._share(left), self._least), _MOST_SECONDS) / self._per_cell

    def patience(self, left: float) -> float:
        """The seconds that the next step may spend on its hits without holding up the end of the job."""
        return max(1.5 * self._share(left), 2 * _LEAST_SECONDS)

    def _share(self, left: float) -> float:
        return left * self._per_cell / (_STEPS_PER_WORKER * self.workers)

    def parses_once(self, nodes: float, residues: float) -> bool:
        """Whether the parent should parse the database: it is small, and each worker would parse as much itself."""
        return residues <= _MOST_PARSED_ONCE and nodes >= LEAST_NODES * self.workers

    def nodes(self, left: float, residues: float, *, parsed: bool) -> int:
        """The nodes of the next group of models, for a slab of so many residues."""
        cells = self.cells(left)
        balanced = 0 if parsed else math.sqrt(cells * _SECONDS_PER_RESIDUE / _SECONDS_PER_NODE)
        return int(min(max(cells / max(residues, 1), balanced, LEAST_NODES), _MOST_NODES))

    def cuts(self, nodes: int, residues: float, later: float) -> list[float]:
        """Where to cut these residues into shards for one group, from 0 to 1. `later` cells follow the group's."""
        cells = (nodes + _SECONDS_PER_RESIDUE / self._per_cell) * residues
        cuts = [0.0]
        left = cells
        while left > 1.5 * (step := self.cells(left + later)):
            left -= step
            cuts.append(1 - left / cells)
        return [*cuts, 1.0]
