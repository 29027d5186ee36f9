"""Merges paths through a model into a multiple alignment: what hmmalign and -A write, and jackhmmer builds on."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.msa.records import CERTAINTY, REFERENCE
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.formats.writing import HMMER_VERSION
from biolanes.protein.pipeline.kernels import merging
from biolanes.protein.pipeline.kernels.merging import LEVELS
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.pipeline.tophits import Ranking
from biolanes.protein.records import DELETE, INSERT, Label

_SECONDS_PER_LETTER = 2e-9
_ROWS_PER_RUN = 1024

_Run = tuple[int, StatePaths]
"""Consecutive paths, with the row of the first."""

_Measures = tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]

# The probability that HMMER takes each printed posterior to stand for.
_PROBABILITIES = np.zeros(256, np.float32)
_PROBABILITIES[list(LEVELS)] = [0.01, *(level / 10 for level in range(1, 11))]


def _domain_paths(ranking: Ranking) -> StatePaths:
    """The paths of the included domains, from their alignments' columns."""
    domains = ranking.included
    lengths = domains.alignment_length
    starts = ragged.offsets(lengths)
    columns = ranking.columns.take(ragged.ranges(domains.alignment_start, domains.alignment_start + lengths))
    is_node = columns["state"] != INSERT
    emits = columns["state"] != DELETE
    passed = is_node.cumsum(dtype=np.int32)
    node = passed + (domains.hmm_from - passed[starts[:-1]]).repeat(lengths)
    return StatePaths(
        ragged.offsets(abs(domains.ali_to - domains.ali_from) + 1),
        (2 * node - is_node)[emits],
        columns["residue"][emits],
        _PROBABILITIES.take(columns["posterior"][emits]),
        np.zeros((len(domains), 2), np.bool_),
    )


def included(ranking: Ranking, program: str, query: StatePaths | None = None) -> Alignment:
    """The included domains as an alignment. The path of the query sequence, if it is given, is the first row."""
    labels = [ranking.query] if query else []
    parts = [query] if query else []
    for hit, start, end in zip(*ranking.included.lists("hit ali_from ali_to"), strict=True):
        name, accession, description = ranking.labels[hit]
        labels.append(Label(f"{name}/{start}-{end}", accession, f"[subseq from] {description or name}"))
    model = ranking.model
    merged = merge(
        [*parts, _domain_paths(ranking)],
        labels,
        model.alphabet,
        model.nodes,
        unscored=len(parts),
        every_node=not ranking.long_targets,
    )
    name, accession, description = ranking.query
    author = f"{program} (HMMER {HMMER_VERSION})"
    return replace(merged, name=name, accession=accession, description=description, author=author)


def _runs_of(parts: list[StatePaths]) -> list[_Run]:
    """Cut the paths into runs for the threads. The cut depends on the parts alone, and so do the sums over it."""
    runs = []
    before = 0
    for paths in parts:
        rows = len(paths.bounds) - 1
        for first in range(0, rows, _ROWS_PER_RUN):
            end = first + _ROWS_PER_RUN
            own = paths._replace(bounds=paths.bounds[first : end + 1], unknown_ends=paths.unknown_ends[first:end])
            runs.append((before + first, own))
        before += rows
    return runs


def _measured(runs: list[_Run], unscored: int, nodes: int) -> _Measures:
    """What `merging.measure` finds in all the runs."""

    def nothing() -> _Measures:
        return np.zeros(2 * nodes + 1, np.int64), np.zeros(nodes, np.int64), np.zeros(nodes)

    def measure(run: _Run) -> _Measures:
        first, paths = run
        found = nothing()
        merging.measure(1, paths, unscored - first, *found)
        return found

    residues = sum(int(paths.bounds[-1] - paths.bounds[0]) for _, paths in runs)
    widths, visits, totals = zip(
        nothing(), *flow.each(measure, runs, seconds=residues * _SECONDS_PER_LETTER), strict=True
    )
    return np.max(widths, axis=0), np.sum(visits, axis=0), np.sum(totals, axis=0)


def merge(
    parts: list[StatePaths],
    labels: list[Label],
    alphabet: Alphabet,
    nodes: int,
    *,
    unscored: int = 0,
    trim: bool = False,
    every_node: bool = True,
) -> Alignment:
    """Each node gets a column, and after it come as many as the longest insertion there needs.

    The rows are the paths of each part in turn. The first `unscored` paths have no posteriors. `trim` drops
    what lies before the first node and after the last. Unless `every_node`, a node that no path uses has no column.
    """
    runs = _runs_of(parts)
    widths, visits, totals = _measured(runs, unscored, nodes)
    widths[1::2] |= every_node
    widths[[0, -1]] *= not trim
    starts = ragged.offsets(widths)
    node_columns = starts[1:-1:2][widths[1::2] > 0]

    def line(at_nodes: int | NDArray[np.uint8]) -> NDArray[np.uint8]:
        characters = np.full(starts[-1], ord("."), np.uint8)
        characters[node_columns] = at_nodes
        return characters

    letters = np.empty((len(labels), starts[-1]), np.uint8)
    posteriors = np.empty((len(labels) - unscored, starts[-1]), np.uint8)
    spelling = np.frombuffer((alphabet.symbols.lower() + alphabet.symbols).encode(), np.uint8).reshape(2, -1)
    blank = line(ord("-"))

    def place(run: _Run) -> None:
        first, paths = run
        last = first + len(paths.bounds) - 1
        own = letters[first:last], posteriors[max(first - unscored, 0) : max(last - unscored, 0)]
        merging.place(last - first, paths, starts, spelling, blank, *own)

    flow.each(place, runs, seconds=letters.size * _SECONDS_PER_LETTER)
    annotation = {REFERENCE: line(ord("x")).tobytes()}
    if not len(posteriors):
        return Alignment(labels, letters, annotation)
    means = (totals / np.maximum(visits, 1)).astype(np.float32)
    levels = np.frombuffer(merging.LEVELS, np.uint8)[np.minimum((means + np.float64(0.05)) * 10, 10).astype(np.intp)]
    annotation[CERTAINTY] = line(np.where(visits > 0, levels, np.uint8(ord(".")))[widths[1::2] > 0]).tobytes()
    return Alignment(labels, letters, annotation, posteriors)
