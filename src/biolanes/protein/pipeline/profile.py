"""Search profiles. A *pack* is a group of models that are searched together, with a table for each kernel."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes, ragged
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.pipeline.kernels import paired_ssv, scores, ssv, viterbi
from biolanes.protein.pipeline.kernels.layout import STRIPES, StripedOdds
from biolanes.protein.pipeline.kernels.scores import (
    ENTER,
    LOWEST,
    SYMBOLS,
    TRANSITION_COLUMNS,
    VITERBI_COLUMNS,
    NodeTables,
    Symbols,
)
from biolanes.protein.records import Calibration, Model, SequenceBlock

T = TypeVar("T")

_TARGET_OVERHEAD = 32  # a target costs as much as this many more residues

KEPT_PACKS = 4
"""How many packs are cached. Each takes about 20 MB, and making one takes longer than searching a few proteins."""


@functools.cache
def symbols_of(alphabet: Alphabet) -> Symbols:
    residues = alphabet.symbols[: alphabet.size]
    meanings = (*residues, "", *alphabet.ambiguities, "", "")
    stands_for = np.array([[residue in meaning for residue in residues] for meaning in meanings])
    return Symbols(np.array(alphabet.background, np.float32), stands_for)


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    copy = lanes.empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def cut_targets(starts: NDArray[np.int64], residues: int) -> NDArray[np.int64]:
    """The bounds of runs of consecutive targets, each about as costly as this many residues."""
    cost = starts - starts[0] + _TARGET_OVERHEAD * np.arange(len(starts))
    return np.concatenate([[0], np.flatnonzero(np.diff(cost[:-1] // residues)) + 1, [len(starts) - 1]])


class LeastGains(NamedTuple):
    """What the best diagonal of a comparison must gain to matter: the sum of its model's part and its target's."""

    by_model: NDArray[np.int16]
    by_target: NDArray[np.int16]

    def met_by(self, gains: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """`gains` and the result are (models, targets)."""
        return gains >= self.by_model[:, None] + self.by_target


class FilterPack(ABC):
    """Models of one alphabet, as the filters up to Viterbi need them. Each table is made on first use."""

    def __init__(
        self, alphabet: Alphabet, nodes: NDArray[np.int32], calibrations: NDArray[np.float64], compositions: Any
    ) -> None:
        """`nodes`, `calibrations` and `compositions` have a row for each model."""
        self.symbols = symbols_of(alphabet)
        self.nodes = nodes
        self.first_nodes = ragged.offsets(nodes)
        self.calibration: Any = Calibration(*calibrations.T)  # with an array for each field
        self._compositions = compositions
        self._layouts: dict[Any, Any] = {}
        self._lock = threading.RLock()

    @abstractmethod
    def best_diagonals(self, block: SequenceBlock, first: int, last: int) -> NDArray[np.uint8]:
        """(models, targets): the gain of the best ungapped diagonal, for the targets from `first` up to `last`."""

    def high_diagonals(self, block: SequenceBlock, first: int, last: int, least: LeastGains) -> NDArray[np.uint8]:
        """Like `best_diagonals`, but a gain below `least` may come out lower still. It is for gains that few reach."""
        return self.best_diagonals(block, first, last)

    @abstractmethod
    def striped_scores(self, wanted: NDArray[np.int32], *, gapped: bool) -> viterbi.StripedScores:
        """The tables of Viterbi or of MSV, for the current target. Only the wanted models' parts need be filled."""

    @abstractmethod
    def _best_emissions(self) -> NDArray[np.int16]: ...

    def _once(self, make: Callable[..., T], *arguments: Any) -> T:
        """The result of `make`, which is called only once for these arguments, whichever threads ask."""
        key = make.__name__, arguments
        if key not in self._layouts:
            with self._lock:
                if key not in self._layouts:
                    self._layouts[key] = lanes.frozen(make(*arguments))
        return self._layouts[key]

    def best_emissions(self) -> NDArray[np.int16]:
        """Each model's highest MSV score, which HMMER's bytes must leave room for."""
        return self._once(self._best_emissions)

    def composition_odds(self) -> NDArray[np.float32]:
        """(models, SYMBOLS): each symbol's odds under the model's mean composition."""
        return self._once(self._composition_odds)

    def _composition_odds(self) -> NDArray[np.float32]:
        background, stands_for = self.symbols
        shares = np.vstack([background, np.asarray(self._compositions)])
        totals = np.cumsum(shares[:, None, :] * stands_for, axis=2)[..., -1]  # unlike sum, this adds from left to right
        odds = np.ones((len(self.nodes), SYMBOLS), np.float32)
        np.divide(totals[1:], totals[0], out=odds[:, : len(stands_for)], where=totals[0] > 0)
        return odds


def _probabilities_of(models: Sequence[Model]) -> list[NDArray[np.float32]]:
    tables = ((model.match, model.transitions, model.composition) for model in models)
    return [np.concatenate(arrays) for arrays in zip(*tables, strict=True)]


def _on_device(tables: T) -> T:
    """Move the tables that are laid out in lanes. Those with fewer axes are small, and the CPU reads them too."""
    from biolanes.flow import arrays, device

    return device.with_leaves(tables, lambda leaf: arrays.put(leaf) if getattr(leaf, "ndim", 0) >= 3 else leaf)


class ProfilePack(FilterPack):
    """Whole models, with the tables of every stage."""

    def __init__(self, models: Sequence[Model]) -> None:
        nodes = np.array([model.nodes for model in models], np.int32)
        calibrations = np.array([model.calibration for model in models])
        super().__init__(models[0].alphabet, nodes, calibrations, [model.composition for model in models])
        self.models = models
        self._probabilities = _probabilities_of(models)
        self.tables = self._score(*self._probabilities[:2])

    def is_current(self) -> bool:
        """Whether the models' arrays still hold the values that the pack was made from."""
        return all(map(np.array_equal, self._probabilities, _probabilities_of(self.models)))

    @functools.cached_property
    def _digest(self) -> bytes:
        import hashlib

        digest = hashlib.sha256(self.nodes.data)
        for table in self._probabilities:
            digest.update(table.data)
        digest.update(repr([(model.calibration, model.max_length) for model in self.models]).encode())
        return digest.digest()

    def _once(self, make: Callable[..., T], *arguments: Any) -> T:
        """A device knows its tables by the models' content, so it keeps them though a pack is made for each block."""
        if flow.current_device() is None:
            return super()._once(make, *arguments)
        return flow.kept((self._digest, make.__name__, arguments), lambda: _on_device(lanes.frozen(make(*arguments))))

    def _score(self, match: NDArray[np.float32], transitions: NDArray[np.float32]) -> NodeTables:
        def table(columns: int, dtype: Any, padding: Any) -> NDArray[Any]:
            array = lanes.empty((int(self.first_nodes[-1]) + 1, columns), dtype)
            array[-1] = padding
            return array

        tables = NodeTables(
            scores=table(SYMBOLS, np.float32, -np.inf),
            msv=table(SYMBOLS, np.int16, LOWEST),
            viterbi=table(SYMBOLS, np.int16, LOWEST),
            odds=table(SYMBOLS, np.float32, 0),
            transition_scores=table(ENTER + 1, np.int16, LOWEST),
            viterbi_transitions=table(VITERBI_COLUMNS, np.int16, scores.VITERBI_PADDING),
            transitions=table(TRANSITION_COLUMNS, np.float32, 0),
        )
        work = scores.Workspace.sized(int(self.nodes.max()))
        scores.score_nodes(len(self.models), match, transitions, self.first_nodes, self.symbols, tables, work)
        return tables

    def best_diagonals(self, block: SequenceBlock, first: int, last: int) -> NDArray[np.uint8]:
        width = ssv.best_diagonals.lanes()
        largest_Q, Q, strip = self.strip()
        starts = block.starts[first : last + 1]
        bounds = cut_targets(starts, 16384)  # A core keeps a tile in its cache for many targets.
        work = ssv.Workspace.sized(
            int(np.diff(starts[bounds]).max()), int(np.diff(bounds).max()), len(strip.scores), width
        )
        best = np.empty((len(self.nodes), last - first), np.uint8)
        ssv.best_diagonals(len(bounds) - 1, largest_Q, Q, strip, block.residues, starts, bounds, work, best)
        return best

    def high_diagonals(self, block: SequenceBlock, first: int, last: int, least: LeastGains) -> NDArray[np.uint8]:
        starts = block.starts[first : last + 1]
        pays = paired_ssv.pays(lanes.current_target(), int(starts[-1] - starts[0]))
        if not (pays and least.by_model.min() + least.by_target.min() > 2 * paired_ssv.SLACK):
            return self.best_diagonals(block, first, last)
        strip = self._once(self._paired_strip, paired_ssv.high_diagonals.lanes())
        tiles, _, Q, _ = strip.scores.shape
        by_stripe = least.by_model[strip.owners].reshape(tiles, -1, 2 * Q).min(axis=2)
        thresholds = paired_ssv.Thresholds(*least, by_stripe.repeat(2, axis=1))
        bounds = cut_targets(starts, paired_ssv.RUN_RESIDUES)
        work = paired_ssv.Workspace.sized(strip, int(np.diff(starts[bounds] + bounds).max()) // 2)
        best = np.zeros((last - first, len(self.nodes)), np.uint8)
        paired_ssv.high_diagonals(len(bounds) - 1, strip, thresholds, block.residues, starts, bounds, work, best)
        return best.T

    def striped_scores(self, wanted: NDArray[np.int32], *, gapped: bool) -> viterbi.StripedScores:
        return self._once(self._striped_scores, viterbi.best_paths.lanes(), gapped)

    def strip(self) -> tuple[int, int, ssv.Strip]:
        """For the current target: the largest Q that SSV is compiled for, this pack's Q, and its table."""
        largest_Q = ssv.largest_Q_on(lanes.current_target())
        return largest_Q, *self._once(self._strip, ssv.best_diagonals.lanes(), largest_Q)

    def odds(self) -> StripedOdds:
        """The tables of Forward and of the stages after it."""
        return self._once(self._odds)

    def _strip(self, width: int, largest_Q: int) -> tuple[int, ssv.Strip]:
        """SSV's Q and its table. Row -1 of the node tables is the padding between the models."""
        Q, tiles, spans, chained = ssv.lay_out(self.nodes, width, largest_Q)
        rows = np.full(tiles * width * Q, -1)
        nodes = np.arange(self.first_nodes[-1])
        rows[nodes + np.repeat(spans[:, 0] * Q - self.first_nodes[:-1], self.nodes)] = nodes
        table = np.clip(self.tables.msv, ssv.ZERO, 127).astype(np.int8)
        tiled = table.take(rows, axis=0).reshape(tiles, width, Q, SYMBOLS)[..., : len(self.symbols.stands_for)]
        return Q, ssv.Strip(aligned(tiled.transpose(0, 3, 2, 1)).reshape(tiles, -1, width), spans, chained)

    def _paired_strip(self, width: int) -> paired_ssv.Strip:
        first = ragged.offsets(self.nodes + paired_ssv.PADDING)
        tiles, Q = paired_ssv.lay_out(int(first[-1]), width)
        by_node = np.full((tiles * width * Q, SYMBOLS), ssv.ZERO, np.int8)
        by_node[ragged.ranges(first[:-1], first[:-1] + self.nodes)] = np.clip(self.tables.msv[:-1], ssv.ZERO, 127)
        owners = first[1:-1].searchsorted(np.arange(len(by_node)), "right").astype(np.int32)

        def tiled(table: NDArray[np.int8]) -> NDArray[np.int8]:
            stripes = table.reshape(tiles, width // 2, Q, 2, SYMBOLS)[..., : len(self.symbols.stands_for)]
            return aligned(stripes.transpose(0, 4, 2, 1, 3)).reshape(tiles, -1, Q, width)

        return paired_ssv.Strip(tiled(by_node), tiled(np.roll(by_node, 1, axis=0)), by_node, owners)

    def striped(self, width: int, least: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Stripe the models (Farrar 2007) over vectors of `width` lanes, with a Q of at least `least`.

        Returns each model's first vector, and the row of the node tables that each lane of each vector holds.
        """
        Q = np.maximum(-(-self.nodes // width), least)
        first = ragged.offsets(Q)
        model = np.repeat(np.arange(len(Q)), Q)
        node = (np.arange(first[-1]) - first[model])[:, None] + Q[model, None] * np.arange(width)
        return first, np.where(node < self.nodes[model, None], node + self.first_nodes[model, None], -1)

    def _by_column(self, table: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
        """A node table as (vectors, columns, lanes)."""
        return aligned(table.take(rows, axis=0).transpose(0, 2, 1))

    def _by_symbol(self, table: NDArray[Any], rows: NDArray[np.int64]) -> NDArray[Any]:
        """A node table as (symbols, vectors, lanes)."""
        return aligned(table.take(rows, axis=0).transpose(2, 0, 1)[: len(self.symbols.stands_for)])

    def _striped_scores(self, width: int, gapped: bool) -> viterbi.StripedScores:
        first, rows = self.striped(width, 1)
        emissions = self._by_symbol(self.tables.viterbi if gapped else self.tables.msv, rows)
        return viterbi.StripedScores(first, emissions, self._by_column(self.tables.viterbi_transitions, rows))

    def _odds(self) -> StripedOdds:
        first, rows = self.striped(STRIPES, 2)
        emissions = self._by_symbol(self.tables.odds, rows)
        transitions = self._by_column(self.tables.transitions, rows)
        return StripedOdds(first, emissions, transitions, self.first_nodes, self.tables.odds, self.symbols)

    def _best_emissions(self) -> NDArray[np.int16]:
        return np.maximum(np.maximum.reduceat(self.tables.msv.ravel(), self.first_nodes[:-1] * SYMBOLS), 0)


_recent = functools.lru_cache(KEPT_PACKS)(ProfilePack)


def kept_pack(models: list[Model]) -> ProfilePack:
    """A pack that is kept for the next block, and for the next call with the same loaded models."""
    key = tuple(models)
    pack = _recent(key)
    if pack.models is key or pack.is_current():  # one that was made just now needs no check
        return pack
    _recent.cache_clear()
    return _recent(key)
