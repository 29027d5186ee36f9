"""The models that a scan looks through: pressed files, of which only the needed parts are read, or a list."""

import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.protein import filters, pipeline
from biolanes.protein.formats.model_binary import ALPHABETS, CUTOFF_BITS, mapped, parse_binary
from biolanes.protein.formats.model_header import ModelError
from biolanes.protein.formats.model_index import Index, is_current
from biolanes.protein.kernels import pressed as kernel
from biolanes.protein.records import Filters, Model, SequenceBlock
from biolanes.protein.statistics import gumbel_threshold

PRESSED_ENDINGS = (".h3m", ".h3f", ".h3p", ".h3i")

_MOST_SCREENED = 64
"""Sequences. A few in a hundred models pass the first filter for each, so with more there is little to leave out."""

_MODELS_IN_A_STEP = 1024


class Listed:
    """Models in memory."""

    def __init__(self, models: list[Model]) -> None:
        self._models = pipeline.with_calibrations(models)
        self.alphabet, self.nodes = models[0].alphabet, np.array([model.nodes for model in models])

    def load(self, places: Iterable[int]) -> list[Model]:
        return [self._models[place] for place in places]

    def lacking(self, cutoff: str) -> list[int]:
        return [place for place, model in enumerate(self._models) if cutoff not in model.cutoffs]

    def screen(self, block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime) -> NDArray[np.intp]:
        return np.arange(len(self.nodes))


class Pressed:
    """The files that hmmpress made of `path`. Models come from the .h3m file, so the .h3p file is not needed."""

    def __init__(self, path: str) -> None:
        self._path, count = path, len(Index(f"{path}.h3i"))
        self._models, self._filters = mapped(f"{path}.h3m"), np.frombuffer(mapped(f"{path}.h3f"), np.uint8)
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

    def screen(self, block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime) -> NDArray[np.intp]:
        """The places of the models that may pass the first filter for some sequence of the block."""
        if len(block) > _MOST_SCREENED or thresholds.msv >= 1:
            return np.arange(len(self.nodes))
        data, targets = self._filters.view(np.int8), kernel.Targets(block.residues, block.starts)
        room = int(self.nodes.max()) + 32 * kernel.STRIPES

        def stored_diagonals(first: int) -> NDArray[np.uint8]:
            records = self._records[first : first + _MODELS_IN_A_STEP]
            best = np.empty((len(records), len(block)), np.uint8)
            kernel.stored_diagonals(len(records), data, records, targets, room, best)
            return best

        gains = np.concatenate(list(runtime.map(stored_diagonals, range(0, len(self.nodes), _MODELS_IN_A_STEP))))
        needs = gumbel_threshold(thresholds.msv, *self._fits.T.astype(np.float64))
        return np.flatnonzero((gains >= filters.least_gains(self.nodes, np.diff(block.starts), needs)).any(axis=1))


def pressed_beside(path: FilePath) -> bool:
    name = os.fspath(path)
    return is_current(name, [name + ending for ending in PRESSED_ENDINGS if ending != ".h3p"], "hmmpress -f")
