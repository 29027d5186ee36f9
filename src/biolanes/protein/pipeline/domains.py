"""HMMER's domain definition: from regions to envelopes, and from envelopes to alignments.

These stages keep whole matrices and trace back through them, so they run on the CPU.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.protein import statistics
from biolanes.protein.pipeline.batches import Slots, Subsequences, assign_slots, batches_of, steps_of, work_of
from biolanes.protein.pipeline.forward import Candidates
from biolanes.protein.pipeline.kernels import optimal_accuracy, stochastic_trace
from biolanes.protein.pipeline.kernels.clusters import LEAST_SUPPORT, SAMPLES
from biolanes.protein.pipeline.kernels.layout import STRIPES, Batches
from biolanes.protein.pipeline.kernels.optimal_accuracy import Alignments, Coordinates
from biolanes.protein.pipeline.kernels.rng import Generator, first_random_state
from biolanes.protein.pipeline.kernels.stochastic_trace import Ensembles, Envelope
from biolanes.protein.pipeline.profile import ProfilePack
from biolanes.protein.records import Column, Filters, SequenceBlock
from biolanes.protein.statistics import Floats

SECONDS_PER_CELL = 1e-9
"""About how long one core takes to align a node to a residue."""

_MOST_SHARED_CELLS = 1 << 23
_MOST_SPARSE_CELLS = 1 << 20
_SPARSE_FILL = 0.6
"""A batch whose matrix would be larger is taken one subsequence at a time. The lower limit is for a sparse batch."""

_MOST_RARE_CELLS = 1 << 21
_RARE = 8
"""This lower limit holds if only so many batches pass it, since new memory would cost more than full vectors save."""


class Envelopes(NamedTuple):
    """The envelopes of a set of candidates, in the order of the candidates and then of their first residues."""

    region: NDArray[np.int32]
    first: NDArray[np.int32]  # in the target, from 1
    length: NDArray[np.int32]
    region_bounds: NDArray[np.int64]  # where each region's residues are in `alignments.corrections`
    alignments: Alignments


class Step(NamedTuple):
    """The batches of one kernel call, with the sizes that its workspace depends on."""

    batches: Batches
    lanes: int
    rows: int  # the largest L + 1
    Q: int  # the largest Q
    vectors: int  # the largest (L + 1) Q

    def sampling_work(self) -> stochastic_trace.Workspace:
        return stochastic_trace.Workspace.sized(self.rows, self.Q, self.vectors, self.lanes)

    def alignment_work(self) -> optimal_accuracy.Workspace:
        return optimal_accuracy.Workspace.sized(self.rows, self.Q, self.vectors, self.lanes)


def _go_alone(subsequences: Subsequences, slots: Slots, cells: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether each batch is better taken one subsequence at a time. `cells` is the size of its matrix."""
    busy_quads = np.where(slots >= 0, subsequences.length[slots], 0).sum(axis=1) / subsequences.length[slots[:, 0]]
    most = _MOST_SHARED_CELLS if np.count_nonzero(cells > _MOST_RARE_CELLS) > _RARE else _MOST_RARE_CELLS
    is_sparse = busy_quads < slots.shape[1] * _SPARSE_FILL
    return (busy_quads == 1) | (cells > np.where(is_sparse, _MOST_SPARSE_CELLS, most))


def plan_steps(
    pack: ProfilePack, subsequences: Subsequences, chosen: NDArray[Any], width: int, threads: int, scale: int = 1
) -> Iterator[Step]:
    """The steps for the chosen subsequences: first those with vectors of one quad, then those of `width` lanes."""
    Q = np.diff(pack.odds().first)
    slots = assign_slots(subsequences, chosen, width)
    alone = _go_alone(subsequences, slots, work_of(subsequences, slots, Q) * width)
    singles = slots[alone].reshape(-1, 1)
    for part in filter(len, (singles[singles[:, 0] >= 0], slots[~alone])):
        for step in steps_of(part, work_of(subsequences, part, Q), threads, scale):
            batches = batches_of(subsequences, step)
            rows = np.diff(batches.first_row)
            own_Q = Q[batches.model]
            yield Step(batches, STRIPES * step.shape[1], int(rows.max()), int(own_Q.max()), int((rows * own_Q).max()))


def run_steps(function: Callable[[Step], None], steps: Iterator[Step], runtime: flow.Runtime) -> None:
    for _ in runtime.map(function, steps, ahead=16 * runtime.threads):
        pass


def _split_regions(
    pack: ProfilePack,
    block: SequenceBlock,
    regions: Subsequences,
    chosen: NDArray[Any],
    seed: int,
    bounds: NDArray[np.int64],
    corrections: NDArray[np.float32],
    runtime: flow.Runtime,
) -> NDArray[Envelope]:
    """The envelopes of the chosen regions, by stochastic traceback. It also fills their null2 `corrections`."""
    if not len(chosen):
        return np.zeros(0, Envelope)
    # A path has at most one domain for each residue, and an envelope takes one from each of LEAST_SUPPORT paths.
    most = SAMPLES // LEAST_SUPPORT * int(regions.length[chosen].sum())
    out = Ensembles(bounds, corrections, np.empty(most, Envelope), np.zeros(1, np.int64))
    generator = Generator(first_random_state(seed))

    def sample_paths(step: Step) -> None:
        kernel = stochastic_trace.split_regions_alone if step.lanes == STRIPES else stochastic_trace.split_regions
        kernel(len(step.batches.model), pack.odds(), block.residues, step.batches, generator, step.sampling_work(), out)

    width = stochastic_trace.split_regions.lanes()
    run_steps(sample_paths, plan_steps(pack, regions, chosen, width, runtime.threads), runtime)
    return out.envelopes[: out.filled[0]]


def _align(
    pack: ProfilePack, block: SequenceBlock, envelopes: Subsequences, out: Alignments, runtime: flow.Runtime
) -> None:
    def align(step: Step) -> None:
        kernel = optimal_accuracy.align_envelopes_alone if step.lanes == STRIPES else optimal_accuracy.align_envelopes
        kernel(len(step.batches.model), pack.odds(), block.residues, step.batches, step.alignment_work(), out)

    width = optimal_accuracy.align_envelopes.lanes()
    run_steps(align, plan_steps(pack, envelopes, np.flatnonzero(envelopes.length), width, runtime.threads), runtime)


def room_for_alignments(
    most_columns: NDArray[Any], first_correction: NDArray[Any], corrections: NDArray[Any], residues: int
) -> Alignments:
    """Empty `Alignments`, for envelopes with at most so many columns each, or for paths of so many residues in all."""
    count = len(most_columns)
    bounds = ragged.offsets(most_columns)
    return Alignments(
        score=np.zeros(count, np.float32),
        expected_correct=np.zeros(count, np.float32),
        coordinates=np.zeros(count, Coordinates),
        column_end=bounds[1:],
        first_correction=first_correction,
        columns=np.empty(bounds[-1], Column),
        corrections=corrections,
        slots=np.zeros(residues, np.int32),
        posteriors=np.ones(residues, np.float32),
    )


def _as_envelopes(regions: Subsequences, chosen: NDArray[Any]) -> NDArray[Envelope]:
    envelopes = np.empty(len(chosen), Envelope)
    envelopes["region"] = chosen
    envelopes["first"] = 1
    envelopes["last"] = regions.length[chosen]
    return envelopes


def delimit_envelopes(
    pack: ProfilePack, block: SequenceBlock, candidates: Candidates, seed: int, runtime: flow.Runtime
) -> tuple[Subsequences, NDArray[Envelope], NDArray[np.float32]]:
    """The regions, their envelopes in order, and the null2 corrections of the regions that were sampled.

    A region that seems to hold one domain is its own envelope.
    """
    pairs = candidates.pairs.take(candidates.regions["candidate"])
    first = candidates.regions["first"]
    is_multidomain = candidates.regions["is_multidomain"]
    regions = Subsequences(pairs.model, pairs.start + first - 1, candidates.regions["last"] - first + 1, pairs.length)
    bounds = ragged.offsets(regions.length)
    corrections = np.zeros(bounds[-1], np.float32)

    split = _split_regions(pack, block, regions, np.flatnonzero(is_multidomain), seed, bounds, corrections, runtime)
    found = np.concatenate([split, _as_envelopes(regions, np.flatnonzero(~is_multidomain))])
    return regions, found[np.lexsort((found["first"], found["region"]))], corrections


def highest_scores(candidates: Candidates, owner: NDArray[Any], first: NDArray[Any], length: NDArray[Any]) -> Floats:
    """The most bits that each candidate's hit can get, given the owner, start and length of each envelope, in order.

    A hit scores Forward's score, or else the sum of some of its envelopes', less a null2 correction that is never
    negative. If the n envelopes do not overlap, each choice of a path through each is also one of Forward's paths. The
    sum weighs that path more only by its special states. It lets them loop with L / (L + 2) and not L / (L + 3), which
    adds less than 1 / L for each residue in an envelope. And it moves with (2 / (L + 2))^2n and not
    (3 / (L + 3))^(n + 1) / 2^n, which adds less than 2 / L + log(8 / 9). That logarithm and L / 10^6 cover the
    rounding. Envelopes that overlap can count a domain twice, so there is then no bound.
    """
    L = candidates.pairs.length
    extra = (np.bincount(owner, length, len(L)) + 2) / L + L / 1e6
    overlaps = (owner[1:] == owner[:-1]) & (first[1:] < (first + length)[:-1])
    extra[owner[1:][overlaps]] = np.inf
    return statistics.bits(candidates.score + extra.astype(np.float32), statistics.null_score(L))


def find_envelopes(
    pack: ProfilePack, block: SequenceBlock, candidates: Candidates, filters: Filters, runtime: flow.Runtime
) -> Envelopes:
    """Find the envelopes and align them. Those of a hit that can't reach `filters.least_score` are left out."""
    regions, found, corrections = delimit_envelopes(pack, block, candidates, filters.seed, runtime)
    if filters.least_score:
        own = candidates.regions[found["region"]]
        sizes = found["last"] - found["first"] + 1
        highest = highest_scores(candidates, own["candidate"], own["first"] + found["first"], sizes)
        models, rows = np.unique(regions.model[found["region"]], return_inverse=True)
        least = np.array([filters.least_score(pack.models[model]) for model in models.tolist()])[rows]
        found = found[~(highest[own["candidate"]] < least)]
    first = candidates.regions["first"]
    is_multidomain = candidates.regions["is_multidomain"]
    bounds = ragged.offsets(regions.length)
    region = found["region"]
    offset = found["first"] - 1
    length = found["last"] - offset

    envelopes = Subsequences(
        regions.model[region], regions.start[region] + offset, length, regions.target_length[region]
    )
    first_correction = np.where(is_multidomain[region], -1, bounds[region])
    alignments = room_for_alignments(length + pack.nodes[envelopes.model], first_correction, corrections, 0)
    _align(pack, block, envelopes, alignments, runtime)
    return Envelopes(region, first[region] + offset, length, bounds, alignments)
