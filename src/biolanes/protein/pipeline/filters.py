"""HMMER's first three filters (Eddy 2011): MSV, the bias filter and Viterbi.

They drop all but a few comparisons in a thousand. MSV starts with the faster SSV, which is nearly always enough.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes, ragged
from biolanes.protein import statistics
from biolanes.protein.pipeline.kernels import bias, viterbi
from biolanes.protein.pipeline.kernels.scores import MSV_SCALE, VITERBI_SCALE
from biolanes.protein.pipeline.profile import FilterPack, LeastGains, ProfilePack
from biolanes.protein.records import Filters, SequenceBlock
from biolanes.protein.statistics import Floats, bits, gumbel_threshold

# For each filter: the integer that stands for a score of 0, the cost of E -> J or C, and the integer that overflows.
MSV_BASE = 190
MSV_EXIT = 3
MSV_CEILING = 255
VITERBI_BASE = 12000
VITERBI_EXIT = 500
_VITERBI_CEILING = 32767
_ROUNDING_NATS = 0.01  # more than float32 can lose of any score that Viterbi can hold
_FEW_PASS = 0.05  # Up to this P-value it pays to score only the diagonals that may pass.
LOOP_NATS = 3  # N, J and C loop for free in these filters, and this is taken off the score instead.

_Units = NDArray[np.int32]
"""Scores in a filter's integers."""


class ModelTargetPairs(NamedTuple):
    """Comparisons of a pack's models with a block's targets. `start` is in the block's residues."""

    model: NDArray[np.int32]
    target: NDArray[np.int32]
    start: NDArray[np.int32]
    length: NDArray[np.int32]

    @classmethod
    def of(cls, block: SequenceBlock, model: NDArray[Any], target: NDArray[Any]) -> "ModelTargetPairs":
        start = block.starts[target]
        return cls(*(column.astype(np.int32) for column in (model, target, start, block.starts[target + 1] - start)))

    def take(self, chosen: Any) -> "ModelTargetPairs":
        return ModelTargetPairs(*(column[chosen] for column in self))


class Survivors(NamedTuple):
    """The comparisons that passed Viterbi, and the counts of each filter."""

    pairs: ModelTargetPairs
    null: Floats  # each one's null score for the Forward filter, in nats
    passed: NDArray[np.int64]  # (models, 3): how many targets passed MSV, the bias filter and Viterbi
    passed_by_target: NDArray[np.int64]  # (targets, 3): how many models did


def apply_filters(pack: FilterPack, block: SequenceBlock, first: int, last: int, filters: Filters) -> Survivors:
    """Run every model against the targets from `first` up to `last`."""
    fit = pack.calibration
    msv_needs = gumbel_threshold(filters.msv, fit.msv_mu, fit.msv_lambda)
    if filters.msv >= 1 and filters.viterbi >= 1:  # no score can matter
        model, target = np.nonzero(np.tile(np.diff(block.starts[first : last + 1]) > 0, (len(pack.nodes), 1)))
        pairs = ModelTargetPairs.of(block, model, target + first)
        score = np.full(len(model), np.inf, np.float32)
    else:
        pairs, score = msv_scores(pack, block, first, last, msv_needs)
    null = statistics.null_score(pairs.length)
    if not len(null):
        return Survivors(pairs, null, np.zeros((len(pack.nodes), 3), np.int64), np.zeros((last - first, 3), np.int64))
    kept = bits(score, null) >= msv_needs[pairs.model]
    pairs = pairs.take(kept)
    null, past_bias, past_viterbi = _bias_and_viterbi(pack, block, pairs, score[kept], null[kept], filters)
    stages = slice(None), past_bias, past_viterbi
    by_model = np.array([np.bincount(pairs.model[kept], minlength=len(pack.nodes)) for kept in stages])
    by_target = np.array([np.bincount(pairs.target[kept] - first, minlength=last - first) for kept in stages])
    return Survivors(pairs.take(past_viterbi), null[past_viterbi], by_model.T, by_target.T)


def _bias_and_viterbi(
    pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs, msv: Floats, null: Floats, filters: Filters
) -> tuple[Floats, NDArray[np.bool_], NDArray[np.bool_]]:
    """The null scores, of which only the survivors' are sure to be exact, and which comparisons pass each filter.

    A higher null score never lets more pass. So bounds on the bias filter's score settle nearly all that fail.
    """
    fit = pack.calibration
    msv_needs = gumbel_threshold(filters.msv, fit.msv_mu, fit.msv_lambda)[pairs.model]
    # As in HMMER, an MSV score that already meets Viterbi's P-value skips Viterbi.
    skipping_needs = gumbel_threshold(filters.viterbi, fit.msv_mu, fit.msv_lambda)[pairs.model]
    viterbi_needs = gumbel_threshold(filters.viterbi, fit.viterbi_mu, fit.viterbi_lambda)[pairs.model]
    null, highest = bias_bounds(pack, block, pairs) if filters.bias else (null, null)

    past_bias = bits(msv, null) >= msv_needs
    at_worst = bits(msv, highest)
    gapped = np.full_like(msv, -np.inf)
    needed = np.flatnonzero(past_bias & ~(at_worst >= skipping_needs))
    enough = highest[needed] + viterbi_needs[needed] * math.log(2) + _ROUNDING_NATS
    gapped[needed] = viterbi_scores(pack, block, pairs.take(needed), enough)

    def passes_viterbi() -> NDArray[np.bool_]:
        return past_bias & ((bits(msv, null) >= skipping_needs) | (bits(gapped, null) >= viterbi_needs))

    if filters.bias:
        unsettled = np.flatnonzero(passes_viterbi() | (past_bias & (at_worst < msv_needs)))
        null[unsettled] = bias_scores(pack, block, pairs.take(unsettled))
        past_bias = bits(msv, null) >= msv_needs
    return null, past_bias, passes_viterbi()


def _cost(probability: Any, scale: np.float32) -> NDArray[np.int32]:
    """-log(probability) in a filter's units."""
    return np.floor((-scale * statistics.log(probability).astype(np.float32)).astype(np.float64) + 0.5).astype(np.int32)


def flank_costs(length: NDArray[Any], scale: np.float32) -> NDArray[np.int32]:
    """The cost of N -> B, which is also that of C -> T, for targets of these lengths."""
    return _cost(np.float32(3) / (length + 3).astype(np.float32), scale)


def entry_costs(nodes: NDArray[Any]) -> NDArray[np.int32]:
    """The cost of B -> M in MSV's units. MSV makes all the M (M + 1) / 2 segments of a model equally likely."""
    count = nodes.astype(np.float32)
    return _cost(2 / (count * (count + 1)), MSV_SCALE)


def least_gains(nodes: NDArray[Any], lengths: NDArray[np.int64], needs: NDArray[np.float64]) -> LeastGains:
    """What the best diagonal must gain for the MSV score to have a chance of `needs` bits."""
    longest = int(lengths.max(initial=0))
    if longest + 1 < len(lengths):  # A large block has far fewer lengths than targets.
        by_model, by_length = least_gains(nodes, np.arange(longest + 1), needs)
        return LeastGains(by_model, by_length[lengths])
    flank = flank_costs(lengths, MSV_SCALE)
    # Once entry, exit and one flank are paid for, what a target's length does to its score is almost a constant.
    least_extra = (flank + MSV_SCALE * (LOOP_NATS + statistics.null_score(np.maximum(lengths, 1)))).min(initial=np.inf)
    margin = np.floor(np.fmin(3 * needs + least_extra - 0.01, 1).clip(-1000))
    by_model = (entry_costs(nodes) + MSV_EXIT + margin).astype(np.int16)
    return LeastGains(by_model, np.where(lengths > 0, flank, 2000).astype(np.int16))


def _nats(units: NDArray[Any], scale: np.float32, overflowed: NDArray[np.bool_]) -> Floats:
    """A filter's score in nats. One that overflowed is infinite, and so passes."""
    return np.where(overflowed, np.float32(np.inf), units.astype(np.float32) / scale - LOOP_NATS)


def _best_paths(
    pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs, begin: _Units, ceiling: _Units, *, gapped: bool
) -> _Units:
    """E of each comparison in the filter's integers, by Viterbi if `gapped` and else by MSV.

    `begin` is its first B. An E that reaches `ceiling` may come out too low, though not below that.
    """
    if flow.current_device() is None:
        return _launch_best_paths(pack, block, pairs, begin, ceiling, gapped)
    cells = pairs.length * pack.nodes[pairs.model].astype(np.int64)
    return flow.longest_first(
        lambda some: _launch_best_paths(pack, block, pairs.take(some), begin[some], ceiling[some], gapped), cells
    )


def _launch_best_paths(
    pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs, begin: _Units, ceiling: _Units, gapped: bool
) -> _Units:
    best = np.empty(len(begin), np.int32)
    if not len(best):
        return best
    interleave = viterbi.interleave_on(lanes.current_target())
    # With the shortest last, interleaved targets finish together.
    order = np.lexsort((-pairs.length, pairs.model)) if interleave > 1 else np.arange(len(best))
    targets = viterbi.ViterbiTargets(pairs.model[order], pairs.start[order], pairs.length[order], begin[order])
    counts = np.bincount(targets.model)
    bounds = ragged.offsets(counts[counts > 0]) if interleave > 1 else np.arange(len(order) + 1)
    striped = pack.striped_scores(pairs.model, gapped=gapped)
    restart = VITERBI_BASE + VITERBI_EXIT if gapped else MSV_BASE + MSV_EXIT
    work = viterbi.Workspace.sized(int(np.diff(striped.first).max()), interleave, viterbi.best_paths.lanes())
    in_order = lanes.output(np.empty_like(best))
    items = len(bounds) - 1
    viterbi.best_paths(
        items, gapped, interleave, striped, block.residues, targets, bounds, restart, ceiling[order], work, in_order
    )
    best[order] = in_order
    return best


def msv_scores(
    pack: FilterPack, block: SequenceBlock, first: int, last: int, needs: NDArray[np.float64]
) -> tuple[ModelTargetPairs, Floats]:
    """The comparisons that may reach their model's bit score in `needs`, with their MSV scores in nats.

    The best single diagonal is the whole score, unless it gains more than starting a second one would cost.
    """
    lengths = np.diff(block.starts[first : last + 1])
    entry = entry_costs(pack.nodes)
    least = least_gains(pack.nodes, lengths, needs)
    if flow.current_device() is not None and isinstance(pack, ProfilePack):
        from biolanes.protein.pipeline import device

        diagonals = device.high_diagonals(pack, block, first, last, least)
    elif (needs >= gumbel_threshold(_FEW_PASS, pack.calibration.msv_mu, pack.calibration.msv_lambda)).all():
        diagonals = pack.high_diagonals(block, first, last, least)
    else:
        diagonals = pack.best_diagonals(block, first, last)
    model, target = np.divmod(np.flatnonzero(least.met_by(diagonals)), max(last - first, 1))

    pairs = ModelTargetPairs.of(block, model, target + first)
    flank = flank_costs(pairs.length, MSV_SCALE)
    gain = diagonals[model, target]
    begin = MSV_BASE - entry[model] - flank
    best = begin + gain
    unsure = (best > MSV_BASE + MSV_EXIT) | (gain > 127)  # SSV's bytes can't hold a drop of more than 128.
    ceiling = MSV_CEILING - pack.best_emissions()[model].astype(np.int32)
    best[unsure] = _best_paths(pack, block, pairs.take(unsure), begin[unsure], ceiling[unsure], gapped=False)
    return pairs, _nats(best - MSV_EXIT - flank - MSV_BASE, MSV_SCALE, best >= ceiling)


def msv_scores_of(pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs) -> Floats:
    """The MSV scores in nats of comparisons that SSV has not seen."""
    flank = flank_costs(pairs.length, MSV_SCALE)
    begin = MSV_BASE - entry_costs(pack.nodes)[pairs.model] - flank
    ceiling = MSV_CEILING - pack.best_emissions()[pairs.model].astype(np.int32)
    best = _best_paths(pack, block, pairs, begin, ceiling, gapped=False)
    return _nats(best - MSV_EXIT - flank - MSV_BASE, MSV_SCALE, best >= ceiling)


def msv_scores_of_diagonals(pack: FilterPack, pairs: ModelTargetPairs, gains: _Units) -> Floats:
    """The least that the MSV scores can be, if the comparisons have diagonals that gain so much."""
    costs = entry_costs(pack.nodes)[pairs.model] + 2 * flank_costs(pairs.length, MSV_SCALE) + MSV_EXIT
    return _nats(gains - costs, MSV_SCALE, np.zeros(len(gains), np.bool_))


def viterbi_reaches(
    pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs, begin: _Units, needs: NDArray[Any]
) -> NDArray[np.bool_]:
    """Whether Viterbi's E reaches `needs`, in the filter's integers. `begin` is each comparison's first B."""
    return _best_paths(pack, block, pairs, begin, _viterbi_ceiling(needs), gapped=True) >= needs


def _viterbi_ceiling(enough: NDArray[Any]) -> _Units:
    return np.fmin(np.ceil(enough), _VITERBI_CEILING).clip(0).astype(np.int32)


def viterbi_scores(pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs, enough: Any = np.inf) -> Floats:
    """The Viterbi filter's scores in nats. They are infinite where they reach `enough`, or 16 bits can't hold them."""
    flank = flank_costs(pairs.length, VITERBI_SCALE)
    zero = VITERBI_BASE + VITERBI_EXIT + flank
    ceiling = _viterbi_ceiling(zero + (enough + LOOP_NATS) * VITERBI_SCALE)
    best = _best_paths(pack, block, pairs, VITERBI_BASE - flank, ceiling, gapped=True)
    return _nats(best - zero, VITERBI_SCALE, best >= ceiling)


def bias_scores(pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs) -> Floats:
    """The score of a null model that allows for biased composition, in nats."""
    return _with_length_model(_composition_scores(pack, block, pairs, exact=True), pairs.length)


def bias_bounds(pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs) -> Floats:
    """(2, pairs): the lowest and the highest that `bias_scores` can be, in a fraction of its time."""
    estimate = _composition_scores(pack, block, pairs, exact=False)
    error = bias.error_bound(estimate, pairs.length)
    return _with_length_model(np.array([estimate - error, estimate + error]), pairs.length)


def _with_length_model(scores: Floats, length: NDArray[np.int32]) -> Floats:
    stay = np.minimum(statistics.stay_probability(length, 1), np.nextafter(np.float32(1), np.float32(0)))
    staying = statistics.log(stay).astype(np.float32)
    leaving = statistics.log(1 - stay).astype(np.float32)
    return scores + length.astype(np.float32) * staying + leaving


def _composition_scores(pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs, *, exact: bool) -> Floats:
    if flow.current_device() is None:
        return _launch_bias(pack, block, pairs, exact)
    warps_each = 1 / bias.composition_scores.lanes()
    return flow.longest_first(lambda some: _launch_bias(pack, block, pairs.take(some), exact), pairs.length, warps_each)


def _launch_bias(pack: FilterPack, block: SequenceBlock, pairs: ModelTargetPairs, exact: bool) -> Floats:
    order = np.argsort(-pairs.length)
    width = bias.composition_scores.lanes()
    scores = np.empty(len(order), np.float32)
    # The last vector is filled up with copies of the last comparison.
    slots = order[np.minimum(np.arange(-(-len(order) // width) * width), len(order) - 1)].reshape(-1, width)
    model = pairs.model[slots]
    found = np.empty(slots.shape, np.float32)
    comparisons = bias.BiasTargets(model, pairs.start[slots], pairs.length[slots], pack.nodes[model])
    bias.composition_scores(
        len(slots), exact, pack.composition_odds(), block.residues, comparisons, lanes.output(found)
    )
    scores[slots] = found
    return scores
