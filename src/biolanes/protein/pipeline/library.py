"""The models that hmmscan looks through: pressed files, of which only the needed parts are read, or a list."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import keeping
from biolanes.files.mapping import Mapped
from biolanes.protein.formats.hmm.binary import CUTOFF_BITS, parse_binary
from biolanes.protein.formats.hmm.freshness import is_pressed
from biolanes.protein.formats.hmm.header import ModelError
from biolanes.protein.formats.hmm.index import PRESSED_ENDINGS, Index
from biolanes.protein.formats.hmm.sources import Models, models_of, source_of
from biolanes.protein.pipeline import run
from biolanes.protein.pipeline.database import Sequences
from biolanes.protein.pipeline.prefilter import PressedTables, Screened, screen_models
from biolanes.protein.records import Filters, Model, SequenceBlock

_MOST_MAPPED_NODES = 100_000  # which take 20 MB of the file of models


class Library:
    """Models that are made ready once, for many calls of `scan` with a few sequences each. Threads may share one.

    >>> len(Library("examples/models.hmm"))
    5

    Args:
        models: A file of models, or models from `read_models`, which must not change afterwards. Pressed files
            beside the file are kept open. Other models are pressed in memory, at 0.2 kB for each node.
        threads: For pressing them. By default, as many as this process may use.
    """

    def __init__(self, models: Models, *, threads: int | None = None) -> None:
        with flow.Runtime(threads=threads, device="cpu"):
            self._source = source_of(models)
            self._models = opened(models, {})[1]
            if isinstance(self._models, Listed):
                self._models.press()

    def __len__(self) -> int:
        return len(self._models.nodes)

    def __repr__(self) -> str:
        return f"<Library of {len(self):,} models>"


def opened(models: Models | Library, sequences: Sequences) -> tuple[str, "Listed | Pressed"]:
    """The name that messages give the models, and the models themselves, ready to meet these sequences."""
    if isinstance(models, Library):
        return models._source, models._models
    if isinstance(models, str | os.PathLike):
        path = os.fspath(models)
        if is_pressed(path, PRESSED_ENDINGS):
            files = [path + ending for ending in PRESSED_ENDINGS]
            # Mapped files take no memory of the process's own, but each library holds eight descriptors.
            kept = keeping.shelf and keeping.shelf.get(
                ("pressed", path), files, lambda room: (Pressed(path), room // 16)
            )
            return path, kept or Pressed(path)
    return source_of(models), Listed(models_of(models, sequences))


class Listed:
    """Models in memory. A model's *place* is its index in the library, here and in `Pressed`."""

    def __init__(self, models: list[Model]) -> None:
        self._models = run.with_calibrations(models)
        self._tables: PressedTables | None = None
        self.alphabet = models[0].alphabet
        self.nodes = np.array([model.nodes for model in models])

    def press(self) -> None:
        """Press the models in memory, which makes each later scan of a few sequences faster."""
        from biolanes.protein.pipeline.pressing import in_memory

        self._tables = PressedTables(*in_memory(self._models), len(self._models), lambda _, fault: InputError(fault))

    def load(self, places: Iterable[int]) -> list[Model]:
        return [self._models[place] for place in places]

    def names(self) -> Iterator[tuple[str, str | None]]:
        """Each model's name and accession, in any order."""
        return ((model.name, model.accession) for model in self._models)

    def lacking(self, cutoff: str, places: NDArray[np.intp]) -> list[int]:
        """Those of the places whose models have no score cutoff of this kind."""
        return [place for place in places.tolist() if cutoff not in self._models[place].cutoffs]

    def screen(self, block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime) -> Screened | None:
        """The models that may pass the filters for some sequence, or None if finding them would not pay."""
        if self._tables:
            return self._tables.screen(block, thresholds, runtime)
        return screen_models(self._models, self.nodes.astype(np.int32), block, thresholds, runtime)


class Pressed:
    """The files that hmmpress made of `path`, with the methods of `Listed`.

    They may be replaced by new files meanwhile. But once one is overwritten in place, every call raises an error.
    """

    def __init__(self, path: str) -> None:
        def damage(ending: str, fault: str) -> InputError:
            return InputError(f"{path}{ending}: {fault}; run `hmmpress -f` on the models again")

        whole, first, remainder = (Mapped(path + ending) for ending in (".h3m", ".h3f", ".h3p"))
        index = Index(f"{path}.h3i")
        self.files = whole, first, remainder, index.file
        self._models = whole.data
        self._index = index
        self._loaded_nodes = 0  # since the files' pages were last released
        with self._unchanged():
            profiles = np.frombuffer(first.data, np.uint8), np.frombuffer(remainder.data, np.uint8)
            tables = PressedTables(*profiles, len(index), damage)
        self._tables = tables
        self.alphabet = tables.alphabet
        self.nodes = tables.nodes
        self.load([int(tables.model_offsets.argmax())])  # This finds a truncated file, whatever the queries are.

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        with ExitStack() as stack:
            for file in self.files:
                stack.enter_context(file.unchanged())
            yield

    def screen(self, block: SequenceBlock, thresholds: Filters, runtime: flow.Runtime) -> Screened | None:
        with self._unchanged():
            return self._tables.screen(block, thresholds, runtime)

    def load(self, places: Iterable[int]) -> list[Model]:
        with self.files[0].unchanged():
            models = self._parsed(places)
        self._loaded_nodes += sum(model.nodes for model in models)
        if self._loaded_nodes > _MOST_MAPPED_NODES:
            self._loaded_nodes = 0
            for file in self.files:
                file.release()
        return models

    def names(self) -> Iterator[tuple[str, str | None]]:
        with self._unchanged():
            yield from self._index.models()

    def _parsed(self, places: Iterable[int]) -> list[Model]:
        models = []
        tables = self._tables
        for place in places:
            try:
                model, _ = parse_binary(self._models, int(tables.model_offsets[place]), complete=False)
            except ModelError as error:
                raise tables.damage(".h3m", str(error)) from None
            ours = model.nodes, model.calibration.msv_mu, model.alphabet
            if ours != (self.nodes[place], tables.fits[place, 0], self.alphabet):
                raise tables.damage(".h3m", f"model {model.name} is not the one that the .h3f file has in its place")
            models.append(model)
        return models

    def lacking(self, cutoff: str, places: NDArray[np.intp]) -> list[int]:
        with self.files[0].unchanged():
            flags = np.frombuffer(self._models, np.uint8)[self._tables.model_offsets[places, None] + np.arange(4, 8)]
        return places[flags.view("<u4")[:, 0] & CUTOFF_BITS[cutoff] == 0].tolist()
