"""nhmmer's correction for biased composition: an envelope is scored against a background that leans towards its own.

    f(x) = smoothing background(x) + (1 - smoothing) share of x in the envelope
    odds(k, x) = emission(k, x) / f(x)

So each envelope has emissions of its own. Forward and the alignment look those up by symbol, and need not know: the
envelope in quad r is recoded with the symbols from r NUCLEOTIDE_SYMBOLS on.
"""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.lanes import Array1, Array2
from biolanes.protein.alphabet import DNA
from biolanes.protein.pipeline.kernels.forward import MatrixWorkspace, fill_forward, matrix_in
from biolanes.protein.pipeline.kernels.layout import STRIPES, UNROLL, Batches, StripedOdds, batch_of
from biolanes.protein.pipeline.kernels.scores import SYMBOLS, Symbols, odds_of, score_symbols
from biolanes.protein.pipeline.kernels.sums import add_compensated

BASES = DNA.size
NUCLEOTIDE_SYMBOLS = len(DNA.symbols)


class Compositions(NamedTuple):
    """The background that each envelope is scored against, and the weight that the usual one has in it."""

    smoothing: Array1[np.float32]
    backgrounds: Array2[np.float32]  # (envelopes, BASES): f, which `adjust` fills


def _lean(sequence: Array1[np.uint8], symbols: Symbols, smoothing: np.float32, f: Array1[np.float32]) -> bool:
    """Fill f, and return whether the sequence has anything but the four bases. An ambiguity code counts in shares."""
    is_ambiguous = False
    for x in range(BASES):
        f[x] = 0
    for i in range(len(sequence)):
        if sequence[i] < BASES:
            f[sequence[i]] += np.float32(1)
            continue
        is_ambiguous = True
        meaning = symbols.stands_for[sequence[i]]
        members = np.float32(int(meaning[0]) + int(meaning[1]) + int(meaning[2]) + int(meaning[3]))
        for x in range(BASES):
            if meaning[x]:
                f[x] += np.float32(1) / members
    total = np.float32(0)
    lost = np.float32(0)
    for x in range(BASES):
        total, lost = add_compensated(total, lost, f[x])
    for x in range(BASES):
        share = f[x] / total if total else np.float32(1 / BASES)
        f[x] = smoothing * symbols.background[x] + (1.0 - smoothing) * share
    return is_ambiguous


def _fill_odds(
    odds: StripedOdds,
    masked: Array1[np.bool_],
    cells: tuple[int, int],
    f: Array1[np.float32],
    is_ambiguous: bool,
    out: Array2[np.float32],
    at: int,
) -> None:
    """Write the odds against f of a range of cells to out[symbol, at:]. A masked node emits f itself."""
    first, end = cells
    usual = ln.reshape(odds.emissions, (NUCLEOTIDE_SYMBOLS, -1))
    hidden = masked[first:end]
    for x in range(BASES):
        source = usual[x][first:end]
        target = out[x][at:]
        chance = odds.symbols.background[x]
        own = f[x]
        for j in range(end - first):
            emission = own if hidden[j] else source[j] * chance
            target[j] = odds_of(np.float32(ln.log(np.float64(emission) / own)))
    for j in range(end - first):
        out[BASES, at + j] = 0
    match = ln.scratch(np.float32, BASES)
    scores = ln.scratch(np.float32, SYMBOLS)
    for j in range(end - first if is_ambiguous else 0):
        for x in range(BASES):
            match[x] = f[x] if hidden[j] else usual[x, first + j] * odds.symbols.background[x]
        score_symbols(match, Symbols(f, odds.symbols.stands_for), scores)
        for x in range(BASES + 1, NUCLEOTIDE_SYMBOLS):
            out[x, at + j] = odds_of(scores[x])


@ln.kernel()
def adjust(
    item: int,
    odds: StripedOdds,
    masked: Array1[np.bool_],
    residues: Array1[np.uint8],
    batches: Batches,
    compositions: Compositions,
    own: StripedOdds,
    own_residues: Array1[np.uint8],
    own_starts: Array2[np.int32],
) -> None:
    """Fill in the emissions of a batch, which is model number `item` of `own`, and copy and recode its residues.

    `masked` has a flag for each lane of each quad of `odds`.
    """
    model = batches.model[item]
    cells = STRIPES * odds.first[model], STRIPES * odds.first[model + 1]
    table = ln.reshape(own.emissions, (len(own.emissions), -1))
    for lane in range(0, batches.member.shape[1], STRIPES):
        envelope = batches.member[item, lane]
        if envelope < 0:
            continue
        sequence = residues[batches.start[item, lane] :][: batches.length[item, lane]]
        f = compositions.backgrounds[envelope]
        is_ambiguous = _lean(sequence, odds.symbols, compositions.smoothing[envelope], f)
        first_symbol = lane // STRIPES * NUCLEOTIDE_SYMBOLS
        _fill_odds(odds, masked, cells, f, is_ambiguous, table[first_symbol:], STRIPES * own.first[item])
        copy = own_residues[own_starts[item, lane] :]
        for i in range(len(sequence)):
            copy[i] = sequence[i] + first_symbol


@ln.kernel()
def settle(item: int, odds: StripedOdds, masked: Array1[np.bool_], out: Array2[np.float32]) -> None:
    """Fill out[symbol] with the odds against the usual background, as they are made again after an envelope."""
    _fill_odds(odds, masked, (0, len(masked)), odds.symbols.background, True, out, 0)


@ln.kernel(lanes=np.float32, unroll=UNROLL, flush_to_zero=True, cpu_only=True)
def score_envelopes(
    item: int,
    odds: StripedOdds,
    residues: Array1[np.uint8],
    batches: Batches,
    work: MatrixWorkspace,
    specials: ln.Work3[np.float32],
    scores: Array1[np.float32],
) -> None:
    """Forward's score in nats of each envelope of a batch, as a single domain."""
    batch = batch_of(odds, batches, item, False)
    found = fill_forward(odds, residues, batch, matrix_in(work, 1, batch.Q), specials)
    for lane in range(0, ln.count(), STRIPES):
        if batches.member[item, lane] >= 0:
            scores[batches.member[item, lane]] = ln.extract(found, lane)


score_envelopes_alone = score_envelopes.with_lanes(STRIPES)
