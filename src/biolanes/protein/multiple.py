"""Multiple alignments, and how the paths of sequences through a model are merged into one."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from biolanes import ragged
from biolanes.files import FilePath
from biolanes.files.writing import open_output
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.pipeline.kernels import merging
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.records import Label

REFERENCE = "RF"
MASK = "MM"
STRUCTURE = "SS_cons"
CERTAINTY = "PP_cons"
"""Stockholm's tags for the annotation of columns."""


@dataclass(frozen=True, slots=True, eq=False)
class Alignment:
    """Aligned sequences, with the annotation that HMMER uses. Missing text is empty."""

    labels: Sequence[Label]
    letters: NDArray[np.uint8]  # (rows, columns) of ASCII
    annotation: dict[str, bytes] = field(default_factory=dict)  # by tag, a character for each column
    posteriors: NDArray[np.uint8] | None = None  # like `letters`, but only for the last rows, if the first have none
    weights: NDArray[np.float64] | None = None
    name: str = ""
    accession: str = ""
    description: str = ""
    author: str = ""
    cutoffs: dict[str, tuple[float, float]] = field(default_factory=dict)  # as in `Model`

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Alignment of {len(self)} sequences in {self.letters.shape[1]} columns>"

    @property
    def names(self) -> list[str]:
        return [label.name for label in self.labels]

    @property
    def rows(self) -> list[str]:
        """The aligned sequences as text."""
        return [row.tobytes().decode() for row in self.letters]

    def write(self, path: FilePath, format: str = "stockholm") -> None:
        """Save it in one of the formats of `hmmalign --outformat`."""
        from biolanes.protein.formats.msa.writing import kinds_of, writer_of

        writer = writer_of(format)
        with open_output(path, *kinds_of(format)) as stream:
            stream.writelines(writer(self))


def joined(parts: list[StatePaths]) -> StatePaths:
    """The rows of several sets of paths, in order."""
    if len(parts) == 1:
        return parts[0]
    bounds = ragged.offsets(np.concatenate([np.diff(part.bounds) for part in parts]))
    return StatePaths(bounds, *(np.concatenate(column) for column in zip(*(part[1:] for part in parts), strict=True)))


def merge(
    paths: StatePaths,
    labels: list[Label],
    alphabet: Alphabet,
    nodes: int,
    *,
    unscored: int = 0,
    trim: bool = False,
    every_node: bool = True,
) -> Alignment:
    """Each node gets a column, and after it come as many as the longest insertion there needs.

    The first `unscored` paths have no posteriors. `trim` drops what lies before the first node and after the last.
    Unless `every_node`, a node that no path uses has no column.
    """
    room = np.zeros(2 * nodes + 1, np.int64)
    visits = np.zeros(nodes, np.int64)
    totals = np.zeros(nodes)
    merging.measure(1, paths, unscored, room, visits, totals)
    room[1::2] |= every_node
    room[[0, -1]] *= not trim
    starts = ragged.offsets(room)
    node_columns = starts[1:-1:2][room[1::2] > 0]

    def line(at_nodes: int | NDArray[np.uint8]) -> NDArray[np.uint8]:
        characters = np.full(starts[-1], ord("."), np.uint8)
        characters[node_columns] = at_nodes
        return characters

    letters, posteriors = (np.empty((rows, starts[-1]), np.uint8) for rows in (len(labels), len(labels) - unscored))
    spelling = np.frombuffer((alphabet.symbols.lower() + alphabet.symbols).encode(), np.uint8).reshape(2, -1)
    merging.place(len(labels), paths, starts, spelling, line(ord("-")), letters, posteriors)
    annotation = {REFERENCE: line(ord("x")).tobytes()}
    if not len(posteriors):
        return Alignment(labels, letters, annotation)
    means = (totals / np.maximum(visits, 1)).astype(np.float32)
    levels = np.frombuffer(merging.LEVELS, np.uint8)[np.minimum((means + np.float64(0.05)) * 10, 10).astype(np.intp)]
    annotation[CERTAINTY] = line(np.where(visits > 0, levels, np.uint8(ord(".")))[room[1::2] > 0]).tobytes()
    return Alignment(labels, letters, annotation, posteriors)
