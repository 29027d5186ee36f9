"""The models that a scan looks through: pressed files, of which only the needed parts are read, or a list."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein import filters, pipeline
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.model_binary import ALPHABETS, CUTOFF_BITS, mapped, parse_binary
from biolanes.protein.formats.model_header import ModelError
from biolanes.protein.formats.model_index import Index, is_current
from biolanes.protein.kernels import pressed as kernel
from biolanes.protein.kernels import viterbi
from biolanes.protein.kernels.scores import ENTER, STEPS
from biolanes.protein.profile import FilterPack, bounds_of
from biolanes.protein.records import Filters, Model, SequenceBlock
from biolanes.protein.statistics import gumbel_threshold

PRESSED_ENDINGS = (".h3m", ".h3f", ".h3p", ".h3i")

_MOST_PASSES, _MOST_RESIDUES = 0.2, 40_000
"""Beyond this many expected passes of Viterbi for each model, or this many residues, whole packs are faster."""

_MODELS_IN_A_STEP = 4096  # for one sequence
_CLOSING = np.dtype([("calibration", "<f4", 6), ("offsets", "<i8", 3), ("composition", "<f4", 20)])

Bytes = NDArray[np.uint8]


class Screened(NamedTuple):
    """What the cheap filters leave of a library for one block."""

    places: NDArray[np.intp]  # of the models that passed them all for some sequence
    passed: NDArray[np.int64]  # (sequences, 3): how many models passed each


class Listed:
    """Models in memory."""

    def __init__(self, models: list[Model]) -> None:
        self._models = pipeline.with_calibrations(models)
        self.alphabet, self.nodes = models[0].alphabet, np.array([model.nodes for model in models])

    def load(self, places: Iterable[int]) -> list[Model]:
        return [self._models[place] for place in places]

    def lacking(self, cutoff: str) -> list[int]:
        return [place for place, model in enumerate(self._models) if cutoff not in model.cutoffs]

    def screen(self, block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime) -> None:
        return None


class Pressed:
    """The files that hmmpress made of `path`."""

    def __init__(self, path: str) -> None:
        self._path, count = path, len(Index(f"{path}.h3i"))
        self._models = mapped(f"{path}.h3m")
        self._filters, self._profiles = (np.frombuffer(mapped(path + end), np.uint8) for end in (".h3f", ".h3p"))
        code = int.from_bytes(self._filters[8:12].tobytes(), "little")
        if code not in ALPHABETS or not count:
            raise self._damage(".h3f", "does not hold pressed profiles")
        self.alphabet, cursor = ALPHABETS[code], np.zeros(2, np.int64)
        self._records, self._fits = np.empty((count, kernel.RECORD_FIELDS), np.int64), np.empty((count, 2), np.float32)
        kernel.walk_records(1, self._filters, code, len(self.alphabet.symbols), self._records, self._fits, cursor)
        if cursor.tolist() != [len(self._filters), count]:
            raise self._damage(
                ".h3f", f"is truncated, corrupt or of another version after {cursor[1]} of {count} models"
            )
        self.nodes, self._offsets = self._records[:, kernel.NODES], self._records[:, kernel.MODEL_OFFSET]
        if self._offsets.min() < 0:
            raise self._damage(".h3f", "is corrupt")
        self.load([int(self._offsets.argmax())])  # a truncated file is named whatever the queries are

    def _damage(self, ending: str, fault: str) -> InputError:
        return InputError(f"{self._path}{ending}: {fault}; run `hmmpress -f` on the models again")

    def load(self, places: Iterable[int]) -> list[Model]:
        models = []
        for place in places:
            try:
                model, _ = parse_binary(self._models, int(self._offsets[place]), complete=False)
            except ModelError as error:
                raise self._damage(".h3m", str(error)) from None
            ours = model.nodes, model.calibration.msv_mu, model.alphabet
            if ours != (self.nodes[place], self._fits[place, 0], self.alphabet):
                raise self._damage(".h3m", f"model {model.name} is not the one that the .h3f file has in its place")
            models.append(model)
        return models

    def lacking(self, cutoff: str) -> list[int]:
        # Each record is on a page of its own, and reading four bytes costs less than mapping it.
        with open(f"{self._path}.h3m", "rb") as file:
            flags = b"".join([os.pread(file.fileno(), 4, offset + 4) for offset in self._offsets.tolist()])
        return np.flatnonzero(np.frombuffer(flags, "<u4") & CUTOFF_BITS[cutoff] == 0).tolist()

    def screen(self, block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime) -> Screened | None:
        """Run the cheap filters on the stored tables, if that is likely to cost less than loading every model."""
        if len(block) * thresholds.viterbi > _MOST_PASSES or block.starts[-1] > _MOST_RESIDUES or thresholds.msv >= 1:
            return None
        targets, lengths = kernel.Targets(block.residues, block.starts, self.alphabet.size), np.diff(block.starts)
        needs = gumbel_threshold(thresholds.msv, *self._fits.T.astype(np.float64))
        used = np.flatnonzero(np.bincount(block.residues))
        room = int(self.nodes.max()) + 32 * kernel.STRIPES

        def screen_models(span: slice) -> Screened:
            records = self._records[span]
            gains = np.empty((len(records), len(block)), np.uint8)
            kernel.stored_diagonals(len(records), self._filters.view(np.int8), records, targets, room, gains)
            chosen = np.flatnonzero((gains >= filters.least_gains(self.nodes[span], lengths, needs[span])).any(axis=1))
            if not len(chosen):
                return Screened(chosen, np.zeros((len(block), 3), np.int64))
            pack = _StoredPack(self.alphabet, self._filters, self._profiles, records[chosen], gains[chosen], used)
            if not pack.intact:
                raise self._damage(".h3p", "is truncated, or does not belong with the .h3f file")
            survivors = filters.apply_filters(pack, block, 0, len(block), thresholds)
            return Screened(span.start + chosen[survivors.passed[:, 2] > 0], survivors.passed_by_target)

        size = max(_MODELS_IN_A_STEP // len(block), 256)
        spans = [slice(first, first + size) for first in range(0, len(self.nodes), size)]
        places, passed = zip(*runtime.map(screen_models, spans), strict=True)
        return Screened(np.concatenate(places), np.sum(passed, axis=0))


class _StoredPack(FilterPack):
    """Some pressed models, whose best diagonals in a block are known.

    `records` are their rows of `walk_records`, and `used` are the symbols that the block has.
    """

    def __init__(
        self,
        alphabet: Alphabet,
        filters: Bytes,
        profiles: Bytes,
        records: NDArray[np.int64],
        gains: Bytes,
        used: NDArray[np.intp],
    ) -> None:
        closings = filters[records[:, kernel.CLOSING, None] + np.arange(_CLOSING.itemsize)].view(_CLOSING)[:, 0]
        nodes, calibrations = records[:, kernel.NODES].astype(np.int32), closings["calibration"].astype(np.float64)
        super().__init__(alphabet, nodes, calibrations, closings["composition"][:, : alphabet.size])
        symbols, words = len(alphabet.symbols), closings["offsets"][:, 2].copy()
        kernel.find_words(len(nodes), profiles, symbols, nodes, words)
        self._gains, self.intact = gains, bool(words.min() >= 0)
        costs = records[:, kernel.CLOSING] - symbols * kernel.STRIPES * np.maximum(-(-nodes // kernel.STRIPES), 2)
        biases = filters[records[:, kernel.COSTS] - 1].astype(np.int16)
        self._stored = kernel.Stored(nodes, filters, costs, biases, profiles, words, used)

    def best_diagonals(self, block: SequenceBlock, first: int, last: int) -> Bytes:
        return self._gains[:, first:last]

    def _best_emissions(self) -> NDArray[np.int16]:
        return self._stored.biases

    def stripes(self, wanted: NDArray[np.int32], *, gapped: bool) -> viterbi.Stripes:
        width, longest = viterbi.best_paths.lanes(), int(self.nodes.max())
        chosen = np.bincount(wanted, minlength=len(self.nodes)) > 0
        first, models = bounds_of(-(-self.nodes // width) * chosen), np.flatnonzero(chosen)
        scores = lanes.empty((len(self.symbols.stands_for), int(first[-1]), width), np.int16)
        out = viterbi.Stripes(first, scores, lanes.empty((STEPS * int(first[-1]), width), np.int16))
        kernel.restripe(len(models), models, self._stored, gapped, longest + width, (2, longest, ENTER + 1), out)
        return out


def pressed_beside(path: FilePath) -> bool:
    name = os.fspath(path)
    return is_current(name, [name + ending for ending in PRESSED_ENDINGS], "hmmpress -f")
