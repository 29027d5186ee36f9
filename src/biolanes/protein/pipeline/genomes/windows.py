"""The filters for long targets: SSV seeds windows, MSV and the bias filter test them, and Viterbi seeds others."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes, ragged
from biolanes.flow import arrays
from biolanes.protein import statistics
from biolanes.protein.pipeline import filters
from biolanes.protein.pipeline.filters import LOOP_NATS, VITERBI_BASE, VITERBI_EXIT, ModelTargetPairs
from biolanes.protein.pipeline.genomes.bounds import RESTART
from biolanes.protein.pipeline.genomes.kernels import seeds, words
from biolanes.protein.pipeline.genomes.kernels.seeds import Window
from biolanes.protein.pipeline.genomes.kernels.words import STRETCH, WORD
from biolanes.protein.pipeline.genomes.profile import GenomePack, gumbel_score, rounded_up
from biolanes.protein.pipeline.genomes.strands import Strands
from biolanes.protein.pipeline.kernels.scores import VITERBI_SCALE
from biolanes.protein.pipeline.kernels.viterbi import StripedScores, ViterbiTargets
from biolanes.protein.records import Filters, SequenceBlock
from biolanes.protein.statistics import Floats

_LONGEST_WINDOW = 80_000
_MOST_OVERLAP = 40_000
"""A longer window goes to Forward in parts, which overlap by MAXL or by this much."""

_SCREENED_CELLS = 5e8  # the least in one step of the screen
_SCREENED_STRETCHES = 1 << 17  # One step of the screen has at most WORD times as many stretches.
_TESTED_CELLS = 5e7  # in one step of the later filters
_BOUND_SLACK = 500  # If the threshold is further above what the bound can test, it lets too many windows through.
_CPU_WORDS = 1 << 16
_GPU_WORDS = 1 << 7
"""The least words in an item of the screen. A core reloads its tiles for each, and a GPU needs thousands of items."""


@dataclass(frozen=True, slots=True)
class LongFilters(Filters):
    """`Filters`, with the defaults and the further options of nhmmer."""

    viterbi: float = 3e-3
    forward: float = 3e-5
    bias_lengths: tuple[int, ...] = (110, 240, 1000)  # --B1 to --B3: the most residues whose bias each filter counts
    top: bool = True
    bottom: bool = True


class Filtered(NamedTuple):
    """SSV's windows and how far each came, and Viterbi's, whose `source` is a row of `tested`."""

    tested: NDArray[Window]
    past_msv: NDArray[np.bool_]
    past_bias: NDArray[np.bool_]
    windows: NDArray[Window]


def pairs_of(windows: NDArray[Window]) -> ModelTargetPairs:
    """The windows as the stages of every search take them. A window's `target` is its row."""
    model, start, length = (np.ascontiguousarray(windows[field]) for field in ("model", "start", "length"))
    return ModelTargetPairs(model, np.arange(len(windows), dtype=np.int32), start, length)


def excess_bias(pack: GenomePack, block: SequenceBlock, pairs: ModelTargetPairs, chosen: LongFilters) -> Floats:
    """How many nats better than the null model the bias filter explains each window."""
    if not (chosen.bias and len(pairs.model)):
        return np.zeros(len(pairs.model), np.float32)
    return filters.bias_scores(pack, block, pairs) - statistics.null_score(pairs.length)


def counted_share(length: NDArray[np.int32], most: int) -> Floats:
    """The share of a window's bias that a filter counts."""
    return np.divide(np.minimum(length, most), length, dtype=np.float32)


def filter_windows(pack: GenomePack, strands: Strands, chosen: LongFilters, runtime: flow.Runtime) -> Filtered:
    """Run the filters up to Viterbi."""
    tested = _ssv_windows(pack, strands, marked_stretches(pack, strands, chosen.msv, runtime), chosen.msv)
    cells = tested["length"] * pack.nodes[tested["model"]].astype(np.int64)
    steps = ragged.equal_runs(cells, min(cells.sum() / _TESTED_CELLS, runtime.threads)) or [slice(0, 0)]

    def test(step: slice) -> Filtered:
        found = _test(pack, strands.block, tested[step], chosen)
        found.windows["source"] += step.start
        return found

    return ragged.concatenate(list(runtime.map(test, steps)))


def marked_stretches(pack: GenomePack, strands: Strands, p: float, runtime: flow.Runtime) -> NDArray[np.uint8]:
    """(models, stretches of both strands): whether SSV may need each."""
    total = strands.bottom
    run_up = int(pack.nodes.max()) // WORD + 2
    margin = -(-run_up // STRETCH) * STRETCH * WORD
    cells = total * float(pack.first_nodes[-1])
    steps = 1 if runtime.threads == 1 or runtime.has_devices else min(2 * runtime.threads, 1 + cells // _SCREENED_CELLS)
    size = min(int(total / steps) // (WORD * STRETCH) + 1, _SCREENED_STRETCHES) * WORD * STRETCH
    bounds = [*range(0, total, size), total]

    def screen(first: int, last: int) -> tuple[int, NDArray[np.uint8]]:
        start = max(first - margin, 0)
        return start, _screened(pack, strands.block.residues[start : last + WORD], strands.searched, p, run_up)

    found = np.zeros((len(strands.searched) * len(pack.nodes), total // STRETCH + 2), np.uint8)
    for start, part in runtime.map_merged(screen, bounds, np.diff(bounds) // (WORD * _GPU_WORDS)):
        found[:, start // STRETCH :][:, : part.shape[1]] |= part
    marks = np.zeros((len(pack.nodes), 2, total // STRETCH), np.uint8)
    for is_bottom, own in zip(strands.searched, np.split(found[:, :-2], len(strands.searched)), strict=True):
        marks[:, int(is_bottom)] = own[:, ::-1] if is_bottom else own
    marks[~pack.is_screened(p)] = 1
    return marks.reshape(len(marks), -1)


def _screened(
    pack: GenomePack, residues: NDArray[np.uint8], strands: tuple[bool, ...], p: float, run_up: int
) -> NDArray[np.uint8]:
    """The marks of all but the last word of the residues. Few are set, so only their places come back from a GPU."""
    target = lanes.current_target()
    width = words.mark_stretches.lanes()
    largest_Q = words.largest_Q_on(target)
    size = max(_CPU_WORDS, 32 * run_up)
    if target.threads > 1:  # Each item repeats the run-up, so there are only enough to fill the GPU well.
        size = max(_GPU_WORDS, len(residues) // WORD // (2 * flow.least_items() or 1))
    tables = pack.screen(p, strands, width, largest_Q)
    work = words.Workspace.sized(size + run_up, width)
    marks = np.zeros((len(strands) * len(pack.nodes), (len(residues) - WORD) // STRETCH + 2), np.uint8)
    if flow.current_device() is None:
        residues, spelled = _with_words(residues)
        out = marks
    else:  # Each group of models lays the strands out anew, so the device knows them by their content.
        import hashlib

        residues, spelled = flow.kept(hashlib.sha256(residues.data).digest(), lambda: _with_words(residues))
        out = arrays.zeros(marks.shape, np.uint8)
    words.mark_stretches(-(-len(spelled) // size), largest_Q, *tables, residues, spelled, size, run_up, work, out)
    if out is not marks:
        marks.flat[arrays.flatnonzero(out)] = 1
    return marks


def _with_words(residues: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    spelled = np.empty(len(residues) // WORD - 1, np.uint8)
    words.spell(1, residues, spelled)
    return arrays.put(residues), arrays.put(spelled)


def _collected(fill: Callable[[seeds.Windows], None], room: int) -> NDArray[Window]:
    """The windows that a kernel adds. If they don't fit, it is run again."""
    out = seeds.Windows(np.empty(room, Window), np.zeros(1, np.int64))
    fill(out)
    return out.rows[: out.filled[0]] if out.filled[0] <= room else _collected(fill, int(out.filled[0]))


def _workspace(striped: StripedScores) -> seeds.Workspace:
    return seeds.Workspace.sized(int(np.diff(striped.first).max()), striped.emissions.shape[2])


def _ssv_windows(pack: GenomePack, strands: Strands, marks: NDArray[np.uint8], p: float) -> NDArray[Window]:
    striped = pack.striped_scores(np.arange(len(marks), dtype=np.int32), gapped=False)
    tables = striped, pack.diagonals(p), pack.ssv_ceilings(), pack.reach()
    targets = strands.block.residues, strands.segments, marks
    return _collected(
        lambda out: seeds.ssv_windows(len(marks), *tables, *targets, _workspace(striped), out), marks.size // 64 + 16
    )


def _p_values(pack: GenomePack, model: NDArray[np.int32], bits: NDArray[Any]) -> NDArray[np.float64]:
    """The P-values of MSV scores."""
    with np.errstate(over="ignore"):
        return -np.expm1(-np.exp(-pack.calibration.msv_lambda[model] * (bits - pack.calibration.msv_mu[model])))


def _test(pack: GenomePack, block: SequenceBlock, tested: NDArray[Window], chosen: LongFilters) -> Filtered:
    """A window's MSV score is at least that of its best seed, so MSV runs only where that seed would not pass."""
    pairs = pairs_of(tested)
    score = filters.msv_scores_of_diagonals(pack, pairs, tested["gained"])
    is_exact = np.zeros(len(tested), np.bool_)

    def passing(rows: NDArray[np.integer], passes: Callable[[Floats], NDArray[np.bool_]]) -> NDArray[np.bool_]:
        doubtful = rows[~passes(score[rows]) & ~is_exact[rows]]
        score[doubtful] = filters.msv_scores_of(pack, block, pairs.take(doubtful))
        is_exact[doubtful] = True
        return passes(score[rows])

    def passes_msv(nats: Floats) -> NDArray[np.bool_]:
        p_values = _p_values(pack, pairs.model, (nats - null).astype(np.float64) / math.log(2))
        return p_values.astype(np.float32).astype(np.float64) <= chosen.msv

    null = statistics.null_score(pairs.length)
    past_msv = passing(np.arange(len(tested)), passes_msv)
    left = pairs.take(past_msv)
    bias = excess_bias(pack, block, left, chosen)
    biased = null[past_msv] + bias * counted_share(left.length, chosen.bias_lengths[0])
    past_bias = past_msv.copy()
    if chosen.bias:
        past_bias[past_msv] = passing(
            left.target, lambda nats: _p_values(pack, left.model, statistics.bits(nats, biased)) <= chosen.msv
        )
    kept = past_bias[past_msv]
    windows = _viterbi_windows(pack, block, left.take(kept), bias[kept], chosen)
    return Filtered(tested, past_msv, past_bias, _in_parts(windows, pack.longest))


def _viterbi_windows(
    pack: GenomePack, block: SequenceBlock, pairs: ModelTargetPairs, bias: Floats, chosen: LongFilters
) -> NDArray[Window]:
    """The threshold is the score that has the filter's P-value in a target of at most MAXL residues.

    Most windows never reach it, which a bound, or else the Viterbi filter of every search, finds out faster.
    """
    length = np.minimum(pairs.length, pack.longest[pairs.model])
    share = counted_share(pairs.length, chosen.bias_lengths[1]).astype(np.float64)
    null = (statistics.null_score(length) + bias * share).astype(np.float32)
    bits = gumbel_score(chosen.viterbi, pack.calibration.viterbi_mu, pack.calibration.viterbi_lambda)[pairs.model]
    flank = filters.flank_costs(length, VITERBI_SCALE)
    needs = (null + math.log(2) * bits + LOOP_NATS) * VITERBI_SCALE + VITERBI_EXIT + flank + VITERBI_BASE
    thresholds = rounded_up(needs, np.int16)
    begin = VITERBI_BASE - flank
    reached = pack.viterbi_bound().may_reach(block.residues, pairs, begin, thresholds)
    loose = reached & (thresholds > RESTART + _BOUND_SLACK)
    reached[loose] = filters.viterbi_reaches(pack, block, pairs.take(loose), begin[loose], thresholds[loose])
    if not reached.any():
        return np.zeros(0, Window)
    pairs = pairs.take(reached)
    striped = pack.striped_scores(pairs.model, gapped=True)
    targets = ViterbiTargets(pairs.model, pairs.start, pairs.length, begin[reached])
    given = striped, pack.reach(), block.residues, targets, thresholds[reached], RESTART
    room = int(pairs.length.sum()) // 8 + 1
    windows = _collected(lambda out: seeds.viterbi_windows(len(pairs.model), *given, _workspace(striped), out), room)
    windows["source"] = pairs.target[windows["source"]]
    return windows


def _in_parts(windows: NDArray[Window], longest: NDArray[np.int64]) -> NDArray[Window]:
    """Cut the windows that are too long. The later parts go after the other windows of the same source."""
    more = []
    for model, source, start, length, _ in windows[windows["length"] > _LONGEST_WINDOW].tolist():
        overlap = min(int(longest[model]), _MOST_OVERLAP)
        for offset in range(_LONGEST_WINDOW - overlap, length - overlap, _LONGEST_WINDOW - overlap):
            more.append((model, source, start + offset, min(length - offset, _LONGEST_WINDOW), 0))
    windows = np.concatenate([windows, np.array(more, windows.dtype)])
    windows["length"] = np.minimum(windows["length"], _LONGEST_WINDOW)
    return windows[windows["source"].argsort(kind="stable")]
