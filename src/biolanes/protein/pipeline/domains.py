"""From regions to envelopes, and from envelopes to alignments. These stages keep whole matrices, and run on the CPU."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.protein.pipeline import batches as grouping
from biolanes.protein.pipeline.batches import Subsequences
from biolanes.protein.pipeline.forward import Candidates
from biolanes.protein.pipeline.kernels import clusters
from biolanes.protein.pipeline.kernels import optimal_accuracy as alignment
from biolanes.protein.pipeline.kernels import stochastic_trace as sampling
from biolanes.protein.pipeline.kernels.layout import Batches
from biolanes.protein.pipeline.kernels.optimal_accuracy import Alignments
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import SequenceBlock

_MOST_SHARED_CELLS = 1 << 23
_MOST_SPARSE_CELLS = 1 << 20
"""Subsequences that would make a larger matrix together are taken one at a time: sooner if it would be half empty."""

_MOST_RARE_CELLS = 1 << 21
_RARE = 8
"""So are those of a few large matrices, for which touching new memory would cost more than full vectors save."""


class Envelopes(NamedTuple):
    """The envelopes of a set of candidates, in the order of the candidates and then of their first residues."""

    region: NDArray[np.int64]
    first: NDArray[np.int32]  # in the target, from 1
    length: NDArray[np.int32]
    region_bounds: NDArray[np.int64]  # where each region's residues are in `found.corrections`
    found: Alignments


class Step(NamedTuple):
    batches: Batches
    lanes: int
    rows: int  # of the longest matrix, with row 0
    depth: int  # of the deepest
    cells: int  # vectors in one state of the largest

    def alignment_work(self) -> list[tuple[int, int]]:
        """The shapes of the products, the trails, a row and the paths."""
        return [
            (size, self.lanes) for size in (2 * self.cells, 5 * self.rows, alignment.CELLS * self.depth, self.cells)
        ]


def first_random_state(seed: int) -> int:
    """HMMER scrambles the seed, with two constants, by Bob Jenkins' 96-bit mix."""
    words = [seed or int.from_bytes(os.urandom(4)), 87654321, 12345678]
    for turn, shift in enumerate((13, -8, 13, 12, -16, 5, 3, -10, 15)):
        this, following, last = (words[(turn + later) % 3] for later in range(3))
        words[turn % 3] = ((this - following - last) ^ (last >> shift if shift > 0 else last << -shift)) % 2**32
    return words[2] or 42


def plan_steps(
    pack: ProfilePack, subsequences: Subsequences, chosen: NDArray[Any], width: int, threads: int
) -> Iterator[Step]:
    depths = np.diff(pack.odds().first)
    seats = grouping.assign_slots(subsequences, chosen, width)
    work = grouping.work_of(subsequences, seats, depths)
    fill = np.where(seats >= 0, subsequences.length[seats], 0).sum(axis=1) / subsequences.length[seats[:, 0]]
    most = _MOST_SHARED_CELLS if np.count_nonzero(work * width > _MOST_RARE_CELLS) > _RARE else _MOST_RARE_CELLS
    apart = (fill == 1) | (work * width > np.where(fill < seats.shape[1] * 0.6, _MOST_SPARSE_CELLS, most))
    singles = seats[apart].reshape(-1, 1)
    for part in filter(len, (singles[singles[:, 0] >= 0], seats[~apart])):
        for step in grouping.steps_of(part, grouping.work_of(subsequences, part, depths), threads):
            batches = grouping.batches_of(subsequences, step)
            rows = np.diff(batches.first_row)
            depth = depths[batches.model]
            yield Step(batches, 4 * step.shape[1], int(rows.max()), int(depth.max()), int((rows * depth).max()))


def run_steps(function: Callable[[Step], None], steps: Iterator[Step], runtime: flow.Runtime) -> None:
    for _ in runtime.map(function, steps, ahead=16 * runtime.threads):
        pass


def _split(
    pack: ProfilePack,
    block: SequenceBlock,
    regions: Subsequences,
    chosen: NDArray[Any],
    seed: int,
    bounds: NDArray[np.int64],
    corrections: NDArray[np.float32],
    runtime: flow.Runtime,
) -> NDArray[np.int32]:
    """Rows of (region, first, last) for the envelopes of the chosen regions, with residues counted in the region."""
    if not len(chosen):
        return np.zeros((0, 3), np.int32)
    # A kept cluster has 50 of the 200 paths, and a path has at most one domain for each residue.
    envelopes = np.empty((4 * int(regions.length[chosen].sum()), 3), np.int32)
    out = sampling.Ensembles(bounds, corrections, envelopes, np.zeros(1, np.int64))
    sampler = sampling.Sampler(sampling.LEAPS, first_random_state(seed))

    def sample_paths(step: Step) -> None:
        reach = max(step.rows, 4 * step.depth)
        segments = clusters.SAMPLES * step.rows
        (sampling.split_regions_alone if step.lanes == 4 else sampling.split_regions)(
            len(step.batches.model),
            *(pack.odds(), block.residues, step.batches, sampler),
            (3 * step.cells, step.lanes),
            (2 * step.rows, step.lanes),
            (sampling.MEMORY_ROWS, step.rows + 2 * step.lanes),
            (3, reach + 2 * step.lanes),
            clusters.workspace(segments, reach, step.lanes),
            (segments, clusters.FIELDS),
            out,
        )

    run_steps(
        sample_paths,
        plan_steps(pack, regions, chosen, sampling.split_regions.lanes(), runtime.threads),
        runtime,
    )
    return envelopes[: out.filled[0]]


def _align(
    pack: ProfilePack, block: SequenceBlock, envelopes: Subsequences, out: Alignments, runtime: flow.Runtime
) -> None:
    def align(step: Step) -> None:
        kernel = alignment.align_envelopes_alone if step.lanes == 4 else alignment.align_envelopes
        work = step.alignment_work()
        kernel(len(step.batches.model), pack.odds(), block.residues, step.batches, *work, (2, 4 * step.depth), out)

    steps = plan_steps(
        pack, envelopes, np.flatnonzero(envelopes.length), alignment.align_envelopes.lanes(), runtime.threads
    )
    run_steps(align, steps, runtime)


def room_for_alignments(
    room: NDArray[Any], first_correction: NDArray[Any], corrections: NDArray[Any], residues: int
) -> Alignments:
    """For envelopes whose alignments have at most `room` columns each."""
    scores = np.zeros((2, len(room)), np.float32)
    places = np.zeros((len(room), 5), np.int32)
    ends = ragged.offsets(room)
    columns = np.empty((ends[-1], 3), np.uint8)
    slots = np.zeros(residues, np.int32)
    posteriors = np.ones(residues, np.float32)
    return Alignments(scores[0], scores[1], places, ends[1:], columns, first_correction, corrections, slots, posteriors)


def find_envelopes(
    pack: ProfilePack, block: SequenceBlock, candidates: Candidates, seed: int, runtime: flow.Runtime
) -> Envelopes:
    """A region that seems to hold one domain is its own envelope. The others are split by sampling."""
    pairs = candidates.pairs.take(np.repeat(np.arange(len(candidates.score)), candidates.region_count))
    first, last, several = candidates.regions.T
    regions = Subsequences(pairs.model, pairs.start + first - 1, last - first + 1, pairs.length)
    bounds = ragged.offsets(regions.length)
    corrections = np.zeros(bounds[-1], np.float32)

    split = _split(pack, block, regions, np.flatnonzero(several), seed, bounds, corrections, runtime)
    simple = np.flatnonzero(several == 0)
    rows = np.concatenate([split, np.stack([simple, np.ones_like(simple), regions.length[simple]], axis=1)])
    region, start, end = rows[np.lexsort((rows[:, 1], rows[:, 0]))].T
    offset = (start - 1).astype(np.int32)
    length = (end - start + 1).astype(np.int32)

    envelopes = Subsequences(
        regions.model[region], regions.start[region] + offset, length, regions.target_length[region]
    )
    found = room_for_alignments(
        length + pack.nodes[envelopes.model], np.where(several[region], -1, bounds[region]), corrections, 0
    )
    _align(pack, block, envelopes, found, runtime)
    return Envelopes(region, first[region] + offset, length, bounds, found)
