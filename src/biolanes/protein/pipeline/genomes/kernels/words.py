"""Finds the few stretches of a genome in which SSV may reach its threshold, by scoring three bases at a time.

A *word* is three bases from a position that is a multiple of 3. With a, b and c for the scores of its three cells on a
diagonal, and `best` for the model's highest score, a table of 64 entries gives each step of

    U(i, k) = max(U(i - 3, k - 3) + max(a + b + c, a + b - best, b + c - best), 0)

A segment consists of whole words and a part of one at each end, and U falls short by at most `best` for each part. So
where a segment reaches the threshold, U comes within 2 best of it. Each such cell is looked at base by base, and if a
segment does reach the threshold there, its stretches are marked. `seeds.py` then runs SSV itself on those alone.

Nodes that differ modulo 3 never meet, so a model falls into three *frames*, each a third as long. They lie in tiles as
the models of `ssv.py` do. For the bottom strand, the model's reverse complement meets the same words.
"""

from typing import NamedTuple, Self

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2, Array3, Work1
from biolanes.protein.alphabet import DNA
from biolanes.protein.pipeline.kernels.ssv import ZERO

WORD = 3
UNKNOWN_WORD, AMBIGUOUS_WORD, WORDS = range(4**WORD, 4**WORD + 3)
"""After the words of four bases come NNN, and any other with an ambiguity code, which gets a node's best word score."""

_SATURATED = 127
ANY_BASE = DNA.symbols.index("N")
STRETCH = 32
"""The residues that share one mark."""


class WordStrip(NamedTuple):
    """The frames of a pack's models, in tiles."""

    scores: Array3[np.int8]  # (tiles, WORDS * Q, lanes), in thirds of a bit
    limits: Array2[np.int8]  # (tiles, lanes): the U above which a cell is looked at
    models: Array2[np.int32]  # (tiles, lanes)
    nodes: Array3[np.int32]  # (tiles, Q, lanes): the row of each word's middle node in `Diagonals.scores`, or -1
    chained: int  # as in `ssv.Strip`


class Diagonals(NamedTuple):
    """What is needed to score a diagonal base by base, in thirds of a bit."""

    scores: Array2[np.int16]  # (nodes of all models, SYMBOLS)
    first_nodes: Array1[np.int64]
    gains: Array1[np.int32]  # for each model, what a segment must score to seed a window
    best: Array1[np.int16]  # for each model, its highest score


class Workspace(NamedTuple):
    """For each word, U of the last node of the tile before."""

    carry: Work1[np.int8]

    @classmethod
    def sized(cls, words: int, lanes: int) -> Self:
        return cls(carry=ln.work(words + lanes))


def largest_Q_on(target: ln.Target) -> int:
    """A tile's scores must stay in the first-level cache."""
    return 12 if target.name in ("avx2", "generic") else 8


@ln.kernel()
def spell(item: int, residues: Array1[np.uint8], words: Array1[np.uint8]) -> None:
    """Fill `words` from three times as many residues."""
    for i in range(len(words)):
        a = residues[WORD * i]
        b = residues[WORD * i + 1]
        c = residues[WORD * i + 2]
        is_unknown = (a == ANY_BASE) & (b == ANY_BASE) & (c == ANY_BASE)
        other = np.uint8(UNKNOWN_WORD if is_unknown else AMBIGUOUS_WORD)
        words[i] = np.uint8(16 * a + 4 * b + c) if np.uint8(a | b | c) < 4 else other


def _advance(
    Q: int,
    chained: bool,
    scores: Array2[np.int8],
    limits: ln.Vector,
    words: Array1[np.uint8],
    carry: Array1[np.int8],
    kept: Array2[np.int8],
    row: ln.Vector,
) -> tuple[int, ln.Vector]:
    """Carry on from the row `kept` until a cell passes its limit. Returns the words taken, and each lane's best U."""
    peak = ln.splat(ZERO, np.int8)
    for q in ln.unrolled(0, Q):
        row[q] = ln.load(kept, q)
    by_word = ln.reshape(scores, (WORDS, Q, ln.count()))
    taken = 0
    while taken < len(words) and not ln.any_of(peak > limits):
        emissions = by_word[words[taken]]
        leaving = ln.extract(row[Q - 1], ln.count() - 1)
        wrapped = ln.shift(row[Q - 1], carry[taken] if chained else leaving)
        if chained:
            carry[taken] = leaving
        for back in ln.unrolled(1, Q):
            row[Q - back] = ln.add_saturated(row[Q - back - 1], ln.load(emissions, Q - back))
        row[0] = ln.add_saturated(wrapped, ln.load(emissions, 0))
        peak = row[0]
        for q in ln.unrolled(1, Q):
            peak = ln.maximum(peak, row[q])
        taken += 1
    ln.sync()
    for q in ln.unrolled(0, Q):
        ln.store(kept, q, row[q])
    ln.sync()
    return taken, peak


def _may_reach(diagonals: Diagonals, model: int, k: int, i: int, before: int, residues: Array1[np.uint8]) -> bool:
    """Whether the true scores of the word around cell (i, k), which took U on from `before`, leave a chance."""
    if k == diagonals.first_nodes[model]:
        return True
    total = before + diagonals.scores[k - 1, residues[i - 1]] + diagonals.scores[k, residues[i]]
    return bool(
        total + _best_ending(diagonals, model, k, i, residues) + diagonals.best[model] >= diagonals.gains[model]
    )


def _best_ending(diagonals: Diagonals, model: int, k: int, i: int, residues: Array1[np.uint8]) -> int:
    """The most that up to two cells after (i, k) add."""
    best = 0
    ahead = 0
    for step in range(1, min(WORD, diagonals.first_nodes[model + 1] - k)):
        ahead += diagonals.scores[k + step, residues[i + step]]
        best = max(best, ahead)
    return best


def _mark_if_reached(
    diagonals: Diagonals, model: int, k: int, i: int, residues: Array1[np.uint8], marks: Array2[np.uint8]
) -> None:
    """Look at the segments that end at residue i and the node in row k, or in one of the next two cells.

    A segment that is the first to reach the threshold, from either end, has a positive score from each of its cells on,
    and passes the threshold by less than one best score. So the walk back can stop when its sum leaves that range.
    """
    gain = int(diagonals.gains[model])
    best = int(diagonals.best[model])
    total = _best_ending(diagonals, model, k, i, residues)
    last = i + WORD - 1
    first = -1
    for step in range(min(i, k - diagonals.first_nodes[model]) + 1):
        total += diagonals.scores[k - step, residues[i - step]]
        first = i - step if total >= gain else first
        if total <= 0 or total >= gain + WORD * best:
            break
    if first >= 0:
        for stretch in range(first // STRETCH, last // STRETCH + 1):
            marks[model, stretch] = 1


def _look_at(
    strip: WordStrip,
    diagonals: Diagonals,
    tile: int,
    row: Array2[np.int8],
    passing: ln.Vector,
    residues: Array1[np.uint8],
    words: Array1[np.uint8],
    step: int,
    marks: Array2[np.uint8],
) -> None:
    """Look at the cells that have passed their limits in the row of this word, in the lanes of `passing`."""
    Q = strip.nodes.shape[1]
    i = WORD * step + 1
    while ln.any_of(passing):
        lane = ln.first_of(passing)
        passing &= ln.iota(np.uint8) != lane
        model = int(strip.models[tile, lane])
        cells = 0
        for q in ln.rolled(0, Q):
            cells |= int(row[q, lane] > strip.limits[tile, lane]) << q
        while cells:
            q = int(ln.trailing_zeros(cells))
            cells &= cells - 1
            k = int(strip.nodes[tile, q, lane])
            before = int(row[q, lane]) - ZERO - strip.scores[tile, words[step] * Q + q, lane]
            if k >= 0 and (row[q, lane] == _SATURATED or _may_reach(diagonals, model, k, i, before, residues)):
                _mark_if_reached(diagonals, model, k, i, residues, marks)


@ln.kernel(lanes=np.int8, constants={"largest_Q": lambda target: [largest_Q_on(target)]})
def mark_stretches(
    item: int,
    largest_Q: int,
    strip: WordStrip,
    diagonals: Diagonals,
    residues: Array1[np.uint8],
    all_words: Array1[np.uint8],
    size: int,
    run_up: int,
    work: Workspace,
    marks: Array2[np.uint8],
) -> None:
    """Set marks[model, i // STRETCH] for each residue i of the segments that end in the item's `size` words.

    An item starts `run_up` words earlier, as many as the longest model has. Several items may set the same mark.
    """
    first = max(item * size - run_up, 0)
    words = all_words[first : min((item + 1) * size, len(all_words))]
    Q = strip.nodes.shape[1]
    row = ln.registers(np.int8, largest_Q)
    kept = ln.scratch(np.int8, (largest_Q, ln.count()))
    for i in range(0, len(words), ln.count()):
        ln.store(work.carry, i, ZERO)
    for tile in range(len(strip.scores)):
        scores = strip.scores[tile]
        limits = ln.load(strip.limits, tile)
        ln.sync()
        for q in range(Q):
            ln.store(kept, q, ZERO)
        at = 0
        while at < len(words):
            taken = 0
            peak = limits
            # Each even Q gets code of its own, in which the loops over registers unroll.
            for pairs in ln.unrolled(1, largest_Q // 2 + 1):
                if 2 * pairs == Q and tile < strip.chained:
                    taken, peak = _advance(2 * pairs, True, scores, limits, words[at:], work.carry[at:], kept, row)
                elif 2 * pairs == Q:
                    taken, peak = _advance(2 * pairs, False, scores, limits, words[at:], work.carry[at:], kept, row)
            at += taken
            _look_at(strip, diagonals, tile, kept, peak > limits, residues, all_words, first + at - 1, marks)
