"""The queries of a sharded search, as groups of models that each worker loads for itself."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from biolanes import ragged
from biolanes.errors import InputError
from biolanes.protein.formats.hmm.parsing import parse_models
from biolanes.protein.formats.hmm.reading import read_models, read_text
from biolanes.protein.formats.ranges import RecordFile
from biolanes.protein.pipeline.run import with_calibrations
from biolanes.protein.records import Label, Model


class Group(NamedTuple):
    """Consecutive queries. `start` and `end` count models in a list, and bytes in a file."""

    start: int
    end: int
    nodes: int  # an estimate, in a file


class Queries(Protocol):
    """Models that can be loaded group by group."""

    nodes: int
    end: int  # where the last group ends

    def group(self, start: int, nodes: int) -> Group:
        """The group of about so many nodes that starts here."""

    def load(self, group: Group) -> list[Model]: ...

    def sequences(self, group: Group) -> Sequence[Label] | None:
        """The labels of the sequences that the group's models stand for, if they do."""


class ModelList:
    """Models in memory."""

    def __init__(self, models: list[Model], sequences: Sequence[Label] | None = None) -> None:
        self._models = with_calibrations(models)
        self._sequences = sequences
        self._before = ragged.offsets([model.nodes for model in models])
        self.nodes = int(self._before[-1])
        self.end = len(models)

    def group(self, start: int, nodes: int) -> Group:
        end = min(int(self._before.searchsorted(self._before[start] + nodes)), self.end)
        return Group(start, end, int(self._before[end] - self._before[start]))

    def load(self, group: Group) -> list[Model]:
        return self._models[group.start : group.end]

    def sequences(self, group: Group) -> Sequence[Label] | None:
        return self._sequences and self._sequences[group.start : group.end]


class ModelFile:
    """A text file of models, of which only the first is read at once. Parsing all of Pfam takes one core seconds.

    `prepare` checks or adapts any run of the models.
    """

    def __init__(self, file: RecordFile, prepare: Callable[[list[Model]], list[Model]]) -> None:
        self._file = file
        self._prepare = prepare
        self.end = file.size
        self.alphabet = self._parse(Group(0, 1, 0))[0].alphabet
        self._bytes_per_node = 18 * self.alphabet.size + 110  # two lines of emissions, and one of transitions
        self.nodes = file.size // self._bytes_per_node

    def group(self, start: int, nodes: int) -> Group:
        end = min(start + nodes * self._bytes_per_node, self.end)
        return Group(start, end, (end - start) // self._bytes_per_node)

    def load(self, group: Group) -> list[Model]:
        """The models that start in the group's bytes, of which there may be none."""
        models = self._parse(group)
        if any(model.alphabet != self.alphabet for model in models):
            self._read_all()
            raise InputError(f"{self._file.name}: has models of several alphabets")
        return with_calibrations(models)

    def sequences(self, group: Group) -> None:
        return None

    def _read_all(self) -> list[Model]:
        """All the models. Only this gives a fault its line number, and counts all the models that lack a cutoff."""
        return self._prepare(read_models(self._file.path))

    def _parse(self, group: Group) -> list[Model]:
        text = self._file.records(group.start, group.end)
        try:
            return self._prepare(read_text(text, parse_models, threads=1)) if text.size else []
        except InputError:
            self._read_all()
            raise
