"""For a scan of a few sequences: runs the first filters on a whole library, to find the few models worth loading."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes, ragged
from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.hmm.binary import ALPHABETS
from biolanes.protein.formats.hmm.header import MOST_NODES
from biolanes.protein.pipeline import filters
from biolanes.protein.pipeline.kernels import prefilter as kernels
from biolanes.protein.pipeline.kernels import pressed, viterbi
from biolanes.protein.pipeline.kernels.prefilter import Costs, Targets
from biolanes.protein.pipeline.kernels.pressed import BYTE_LANES
from biolanes.protein.pipeline.kernels.scores import VITERBI_COLUMNS
from biolanes.protein.pipeline.profile import FilterPack, symbols_of
from biolanes.protein.records import Filters, Model, SequenceBlock
from biolanes.protein.statistics import gumbel_threshold

MOST_SCREENED = 60_000
_USUAL_SHARE = 1e-3
"""Screening so many residues saves about what it costs, if each sequence leaves this share of the models."""

_MOST_SEQUENCES = 2000  # each takes four bytes for each model
_STEP_NODES = 50_000
_SECONDS_PER_CELL = 1e-11  # of SSV
_TWO_AS_BITS = 0x4000_0000  # Read as integers, negative floats and NaN are above this too.
_CLOSING = np.dtype([("calibration", "<f4", 6), ("offsets", "<i8", 3), ("composition", "<f4", 20)])

T = TypeVar("T")
Bytes = NDArray[np.uint8]


class Screened(NamedTuple):
    """The models of a library that are left for one block."""

    places: NDArray[np.intp]  # of the models that may pass every filter for some sequence
    passed: NDArray[np.int64] | None  # (sequences, 3): the filters' counts, or None if they are yet to be taken


def _pays(block: SequenceBlock, thresholds: Filters, share: float) -> bool:
    """Whether screening saves time, if it is expected to leave this share of the models for each sequence."""
    residues = block.starts[-1] * max(share / _USUAL_SHARE, 1)
    return residues < MOST_SCREENED and len(block) <= _MOST_SEQUENCES and thresholds.msv < 1


def _vectors(nodes: NDArray[np.int32]) -> NDArray[np.int64]:
    """Each model's Q in a .h3f file."""
    return np.maximum(-(-nodes // BYTE_LANES), 2, dtype=np.int64)


def _are_sound(fits: NDArray[np.float32]) -> bool:
    """Whether rows of a location and a slope for each stage can be calibrations."""
    return bool((np.abs(fits) < 1e30).all() and (fits[:, 1::2] > 0).all())


def _targets(block: SequenceBlock, alphabet: Alphabet) -> Targets:
    counts = np.bincount(block.residues, minlength=alphabet.gap + 1)
    counts[alphabet.gap] = 1
    return Targets(block.residues, block.starts, counts.nonzero()[0], alphabet.gap)


def _by_steps(function: Callable[[slice], T], nodes: NDArray[np.int32], runtime: flow.Runtime) -> list[T]:
    """What `function` gives for each run of the models that have these sizes."""
    steps = ragged.equal_runs(nodes, round(int(nodes.sum()) / _STEP_NODES))
    return list(runtime.map(function, steps)) if steps[1:] else [function(steps[0])]


class _SSVFilter:
    """SSV on stored costs. `fits` has each model's mu and lambda for MSV."""

    def __init__(self, costs: Costs, fits: NDArray[np.float32]) -> None:
        self._costs = costs
        self._fits = fits.T.astype(np.float64)
        vectors = _vectors(costs.nodes)
        order = vectors.astype(np.uint16).argsort(kind="stable")
        slots = kernels.best_diagonals.lanes() // BYTE_LANES
        slot = (np.arange(len(order)) - vectors[order].searchsorted(vectors[order])) % slots
        self._groups = order[slot == 0, None].repeat(slots, axis=1)  # an empty slot repeats the first
        self._groups[(slot == 0).cumsum() - 1, slot] = order
        self._nodes = int(costs.nodes.sum())
        self._largest_Q = int(vectors[order[-1]])

    def run(self, targets: Targets, threshold: float) -> tuple[NDArray[np.intp], Bytes]:
        """The models whose MSV score may pass for some target, and the gain of each one's best diagonal in each."""
        lengths = np.diff(targets.starts)
        groups = self._groups
        gains = np.empty((len(self._costs.nodes), len(lengths)), np.uint8)
        work = kernels.Workspace.sized(self._largest_Q, int(targets.symbols[-1]) + 1, kernels.best_diagonals.lanes())
        seconds = self._nodes * len(targets.residues) * _SECONDS_PER_CELL
        flow.launch(kernels.best_diagonals, len(groups), self._costs, groups, targets, work, gains, seconds=seconds)
        least = filters.least_gains(self._costs.nodes, lengths, gumbel_threshold(threshold, *self._fits))
        chosen = np.flatnonzero(least.met_by(gains).any(axis=1))
        return chosen, gains[chosen]


def screen_models(
    models: list[Model], nodes: NDArray[np.int32], block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime
) -> Screened | None:
    """Run SSV on rough scores, which are far quicker to make than whole profiles. None if that would not pay."""
    if not _pays(block, thresholds, thresholds.msv / 3):
        return None
    symbols = symbols_of(models[0].alphabet)
    targets = _targets(block, models[0].alphabet)

    def screen_some(span: slice) -> NDArray[np.intp]:
        own = nodes[span]
        starts = ragged.offsets(_vectors(own) * BYTE_LANES * (targets.symbols[-1] + 1))
        costs = Costs(np.empty(starts[-1], np.uint8), starts, np.full(len(own), kernels.BIAS, np.uint8), own)
        match = np.concatenate([model.match for model in models[span]])
        kernels.least_costs(len(own), match, ragged.offsets(own + 1), symbols, targets, costs)
        fits = np.array([model.calibration[:2] for model in models[span]], np.float32)
        return span.start + _SSVFilter(costs, fits).run(targets, thresholds.msv)[0]

    return Screened(np.concatenate(_by_steps(screen_some, nodes, runtime)), None)


class PressedTables:
    """The bytes of a .h3f file (`first`) and of a .h3p file (`remainder`).

    `damage` makes the error for a damaged file, from the file's ending and a description of the fault.
    """

    def __init__(self, first: Bytes, remainder: Bytes, count: int, damage: Callable[[str, str], InputError]) -> None:
        self.first = first
        self.remainder = remainder
        self.damage = damage
        code = int.from_bytes(first[8:12].tobytes(), "little")
        if code not in ALPHABETS or not count:
            raise damage(".h3f", "does not hold pressed profiles")
        self.alphabet = ALPHABETS[code]
        records = pressed.FilterRecords.empty(count)
        reached = np.zeros(1, pressed.Cursor)
        pressed.walk_records(1, first, code, len(self.alphabet.symbols), records, reached)
        offset, read = reached[0].item()
        if offset != len(first) or read != count:
            raise damage(".h3f", f"is truncated, corrupt or of another version after {read} of {count} models")
        self.nodes = records.nodes
        self.closings = records.closings
        self.model_offsets = records.model_offsets
        self.fits = records.fits
        if self.nodes.max() > MOST_NODES or self.model_offsets.min() < 0 or not _are_sound(self.fits):
            raise damage(".h3f", "is corrupt")
        self.costs = Costs(first, records.costs, records.biases, self.nodes.astype(np.int32))

    @cached_property
    def _ssv(self) -> _SSVFilter:
        return _SSVFilter(self.costs, self.fits)

    def screen(self, block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime) -> Screened | None:
        """Run the filters up to Viterbi on the tables in place. None if that would not pay."""
        if not _pays(block, thresholds, thresholds.viterbi):
            return None
        targets = _targets(block, self.alphabet)
        chosen, gains = self._ssv.run(targets, thresholds.msv)
        if not len(chosen):
            return Screened(chosen, np.zeros((len(block), 3), np.int64))

        def screen_some(span: slice) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
            pack = _StoredPack(self, chosen[span], gains[span], targets.symbols)
            survivors = filters.apply_filters(pack, block, 0, len(block), thresholds)
            return chosen[span][survivors.passed[:, 2] > 0], survivors.passed_by_target

        places, passed = zip(*_by_steps(screen_some, self.costs.nodes[chosen], runtime), strict=True)
        return Screened(np.concatenate(places), np.sum(passed, axis=0))


class _StoredPack(FilterPack):
    """The pressed models at some places, whose best diagonals in a block are known. It has only the `used` symbols."""

    def __init__(self, tables: PressedTables, places: NDArray[np.intp], gains: Bytes, used: NDArray[np.intp]) -> None:
        first, starts, biases, nodes = tables.costs
        alphabet = tables.alphabet
        closings = first[tables.closings[places, None] + np.arange(_CLOSING.itemsize)].view(_CLOSING)[:, 0]
        if closings["composition"].view(np.uint32).max() > _TWO_AS_BITS or not _are_sound(closings["calibration"]):
            raise tables.damage(".h3f", "is corrupt")
        calibrations = closings["calibration"].astype(np.float64)
        offsets = closings["offsets"][:, 2].copy()
        super().__init__(alphabet, nodes[places], calibrations, closings["composition"][:, : alphabet.size])
        pressed.find_viterbi_scores(len(places), tables.remainder, len(alphabet.symbols), self.nodes, offsets)
        if offsets.min() < 0:
            raise tables.damage(".h3p", "is truncated, or does not belong with the .h3f file")
        self._gains = gains
        own = biases[places].astype(np.int16)
        self._stored = pressed.StoredTables(self.nodes, first, starts[places], own, tables.remainder, offsets, used)

    def best_diagonals(self, block: SequenceBlock, first: int, last: int) -> Bytes:
        return self._gains[:, first:last]

    def _best_emissions(self) -> NDArray[np.int16]:
        return self._stored.biases

    def striped_scores(self, wanted: NDArray[np.int32], *, gapped: bool) -> viterbi.StripedScores:
        width = viterbi.best_paths.lanes()
        longest = int(self.nodes.max())
        chosen = np.bincount(wanted, minlength=len(self.nodes)) > 0
        first = ragged.offsets(-(-self.nodes // width) * chosen)
        models = chosen.nonzero()[0]
        emissions = lanes.empty((len(self.symbols.stands_for), int(first[-1]), width), np.int16)
        out = viterbi.StripedScores(first, emissions, lanes.empty((int(first[-1]), VITERBI_COLUMNS, width), np.int16))
        pressed.restripe(len(models), models, self._stored, gapped, pressed.Workspace.sized(longest, width), out)
        return out
