"""The tables that a pack of nucleotide models needs for long targets, beside those of every search."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes, ragged
from biolanes.protein import statistics
from biolanes.protein.alphabet import DNA
from biolanes.protein.pipeline.filters import LOOP_NATS, MSV_BASE, MSV_CEILING, MSV_EXIT, entry_costs, flank_costs
from biolanes.protein.pipeline.genomes.bounds import ViterbiBound
from biolanes.protein.pipeline.genomes.kernels import backgrounds
from biolanes.protein.pipeline.genomes.kernels.seeds import Reach
from biolanes.protein.pipeline.genomes.kernels.words import ANY_BASE, WORD, WORDS, Diagonals, WordStrip
from biolanes.protein.pipeline.kernels import ssv
from biolanes.protein.pipeline.kernels.layout import STRIPES, StripedOdds
from biolanes.protein.pipeline.kernels.scores import MSV_SCALE, SYMBOLS
from biolanes.protein.pipeline.profile import ProfilePack, aligned
from biolanes.protein.records import II, MI, Model

_RARE_INSERT = 1e-7  # Each node is given room for the insertion that is this unlikely.
_SPARE_ROOM = 0.1  # of MAXL, on each side of a seed
_LEAST_WORD_GAIN = 12
"""If words need to gain less than this many thirds of a bit, too many would be looked at, and SSV takes everything."""

COMPLEMENTS = np.arange(SYMBOLS, dtype=np.uint8)
"""The complement of each symbol."""
COMPLEMENTS[: len(DNA.symbols)] = [DNA.symbols.index(symbol) for symbol in "TGCA-YRKMSWDVBHN*~"]


def gumbel_score(p: float, mu: Any, slope: Any) -> NDArray[np.float64]:
    """The bit score that has this P-value, rounded as HMMER's filters for long targets round it."""
    reduced = math.inf if p >= 1 else math.log(-math.log1p(-p)) if p > 0 else math.nan
    return (mu - reduced / slope).astype(np.float32).astype(np.float64)


def rounded_up(threshold: NDArray[np.float64], dtype: Any) -> NDArray[np.int32]:
    """A threshold in a filter's integers. As in HMMER, it wraps round, and one that is not finite is 0."""
    return np.where(np.isfinite(threshold), np.ceil(threshold), 0).astype(np.int64).astype(dtype).astype(np.int32)


class GenomePack(ProfilePack):
    """Nucleotide models that have their MAXL.

    After each envelope HMMER makes Forward's odds again from their logarithms. The first time, that changes the last
    bit of one in 500, and after that nothing. `settled` asks for those odds, with which nhmmer finds nearly all hits.
    """

    def __init__(self, models: Sequence[Model], settled: bool = False) -> None:
        super().__init__(models)
        self._settled = settled

    @property
    def longest(self) -> NDArray[np.int64]:
        """Each model's MAXL."""
        return self.reach().longest

    def reach(self) -> Reach:
        return self._once(self._reach)

    def diagonals(self, p: float) -> Diagonals:
        """For SSV with this P-value as its threshold."""
        return self._once(self._diagonals, p)

    def is_screened(self, p: float) -> NDArray[np.bool_]:
        """Whether each model's threshold is high enough for its words to be of use."""
        return _word_gains(self.diagonals(p)) >= _LEAST_WORD_GAIN

    def screen(self, p: float, strands: tuple[bool, ...], width: int, largest_Q: int) -> tuple[WordStrip, Diagonals]:
        """The tables of `words.py`. They have all the models for each of `strands`, which is true for the bottom."""
        return self._once(self._screen, p, strands, width, largest_Q)

    def viterbi_bound(self) -> ViterbiBound:
        return self._once(self._viterbi_bound)

    def masked(self) -> NDArray[np.bool_]:
        """Whether each cell of `odds` is of a masked node."""
        marks = "".join(model.mask or "-" * model.nodes for model in self.models) + "-"
        return (np.frombuffer(marks.encode("ascii", "replace"), np.uint8) == ord("m"))[
            self.striped(STRIPES, 2)[1].ravel()
        ]

    def ssv_ceilings(self) -> NDArray[np.int32]:
        """The most that a diagonal can gain in HMMER's bytes."""
        return (MSV_CEILING - self.best_emissions() - self._ssv_begin()).astype(np.int32)

    def _viterbi_bound(self) -> ViterbiBound:
        return ViterbiBound.of(self, self.longest)

    def _odds(self) -> StripedOdds:
        odds = super()._odds()
        if not self._settled:
            return odds
        emissions = lanes.empty(odds.emissions.shape, np.float32)
        backgrounds.settle(1, odds, self.masked(), emissions.reshape(len(emissions), -1))
        return odds._replace(emissions=emissions)

    def _ssv_begin(self) -> NDArray[np.int32]:
        return MSV_BASE - flank_costs(self.longest, MSV_SCALE) - entry_costs(self.nodes)

    def _diagonals(self, p: float) -> Diagonals:
        """The threshold is the score that has this P-value in a target of MAXL residues."""
        bits = gumbel_score(p, self.calibration.msv_mu, self.calibration.msv_lambda)
        nats = statistics.null_score(self.longest) + bits * math.log(2) + LOOP_NATS
        threshold = nats * MSV_SCALE + MSV_BASE + MSV_EXIT + flank_costs(self.longest, MSV_SCALE)
        gains = rounded_up(threshold, np.uint8) - self._ssv_begin()
        return Diagonals(self.tables.msv, self.first_nodes, gains, self.best_emissions())

    def _screen(self, p: float, strands: tuple[bool, ...], width: int, largest_Q: int) -> tuple[WordStrip, Diagonals]:
        scores, first_nodes, gains, best = self.diagonals(p)
        backwards = (first_nodes[:-1] + first_nodes[1:] - 1).repeat(self.nodes) - np.arange(first_nodes[-1])
        tables = [scores[backwards][:, COMPLEMENTS] if is_bottom else scores[:-1] for is_bottom in strands]
        nodes = np.tile(self.nodes, len(strands))
        by_model = np.tile(gains, len(strands)), np.tile(best, len(strands))
        diagonals = Diagonals(aligned(np.concatenate([*tables, scores[-1:]])), ragged.offsets(nodes), *by_model)
        return _word_strip(diagonals, width, largest_Q), diagonals

    def _reach(self) -> Reach:
        """A model's MAXL is shared among its nodes, in proportion to the longest insertion that each may have."""
        opening, extending = self.tables.transitions[:-1, [MI, II]].astype(np.float64).T
        with np.errstate(divide="ignore", invalid="ignore"):
            lengths = np.nan_to_num(np.trunc(np.log(_RARE_INSERT / opening) / np.log(extending)), posinf=0, neginf=0)
        room = (1 + lengths).astype(np.float32)
        longest = np.array([model.max_length for model in self.models], np.int64)
        before = np.zeros(len(room))
        after = np.zeros(len(room))
        for first, end in zip(self.first_nodes[:-1].tolist(), self.first_nodes[1:].tolist(), strict=True):
            if end - first > 1:
                shares = room[first : end - 1] / room[first : end - 1].cumsum()[-1]
                before[first : end - 1] = shares.cumsum()  # HMMER gives the last node none.
                after[first + 1 : end] = shares[::-1].cumsum()[::-1]
                after[first] = after[first + 1]
        scale = longest.repeat(self.nodes)
        return Reach(self.first_nodes, scale * (_SPARE_ROOM + before), scale * (_SPARE_ROOM + after), longest)


def _word_gains(diagonals: Diagonals) -> NDArray[np.int32]:
    """What each model's words must gain to be looked at."""
    return diagonals.gains - 2 * diagonals.best.astype(np.int32)


def _word_strip(diagonals: Diagonals, width: int, largest_Q: int) -> WordStrip:
    """Each node is the middle of a word."""
    nodes = np.diff(diagonals.first_nodes)
    counts = (nodes[:, None] + np.arange(WORD)[::-1]) // WORD  # of the words in each frame
    Q, tiles, spans, chained = ssv.lay_out(counts.ravel().astype(np.int32), width, largest_Q)
    model = np.arange(len(nodes)).repeat(nodes)
    middle = np.arange(len(model))
    place, frame = np.divmod(middle - diagonals.first_nodes[model], WORD)
    cells = spans[WORD * model + frame, 0] * Q + place
    scores = np.full((tiles * width * Q, WORDS), ssv.ZERO, np.int8)
    scores[cells] = _word_scores(diagonals, model)
    rows = np.full(len(scores), -1, np.int32)
    rows[cells] = middle
    models = np.zeros(tiles * width, np.int32)
    models[cells // Q] = model
    gains = _word_gains(diagonals)
    limits = np.where(gains >= _LEAST_WORD_GAIN, np.minimum(gains - 1 + ssv.ZERO, 126), 127)
    return WordStrip(
        aligned(scores.reshape(tiles, width, Q, WORDS).transpose(0, 3, 2, 1)).reshape(tiles, -1, width),
        aligned(limits[models].astype(np.int8).reshape(tiles, width)),
        models.reshape(tiles, width),
        aligned(rows.reshape(tiles, width, Q).transpose(0, 2, 1)),
        chained,
    )


def _word_scores(diagonals: Diagonals, model: NDArray[np.intp]) -> NDArray[np.int16]:
    """(nodes, WORDS), for the word that has each node in its middle. No word reaches into another model."""
    never = 2 * ssv.ZERO
    middle = np.maximum(diagonals.scores[:-1, [*range(DNA.size), ANY_BASE]].T, never, order="C")
    first = np.roll(middle, 1, axis=1)
    first[:, diagonals.first_nodes[:-1]] = never
    last = np.roll(middle, -1, axis=1)
    last[:, diagonals.first_nodes[1:] - 1] = never
    a = first[:, None, None]
    c = last[None, None]
    sums = middle[None, :, None] + np.maximum(a + c, np.maximum(a, c) - diagonals.best[model])
    known = sums[:-1, :-1, :-1].reshape(-1, len(model))
    return np.vstack([known, sums[-1, -1, -1], known.max(axis=0)]).clip(ssv.ZERO, 127).T
