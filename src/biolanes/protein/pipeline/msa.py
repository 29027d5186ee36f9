"""The included domains of a search, as one multiple alignment: what -A saves, and what jackhmmer builds on."""

from dataclasses import replace

import numpy as np

from biolanes import ragged
from biolanes.protein.formats.writing import HMMER_VERSION
from biolanes.protein.multiple import Alignment, joined, merge
from biolanes.protein.pipeline.kernels.merging import LEVELS
from biolanes.protein.pipeline.kernels.optimal_accuracy import StatePaths
from biolanes.protein.pipeline.tophits import Ranking
from biolanes.protein.records import DELETE, INSERT, Label

_PROBABILITIES = np.zeros(256, np.float32)
_PROBABILITIES[list(LEVELS)] = [0.01, *(level / 10 for level in range(1, 11))]


def _domain_paths(ranking: Ranking) -> StatePaths:
    domains = ranking.included
    lengths = domains.alignment_length
    starts = ragged.offsets(domains.alignment_length)
    columns = ranking.columns.take(np.arange(starts[-1]) + (domains.alignment_start - starts[:-1]).repeat(lengths))
    is_node = columns["state"] != INSERT
    emits = columns["state"] != DELETE
    passed = is_node.cumsum(dtype=np.int32)
    node = passed + (domains.hmm_from - passed[starts[:-1]]).repeat(lengths)
    return StatePaths(
        ragged.offsets(domains.ali_to - domains.ali_from + 1),
        (2 * node - is_node)[emits],
        columns["residue"][emits],
        _PROBABILITIES.take(columns["posterior"][emits]),
        np.zeros((len(domains), 2), np.bool_),
    )


def included(ranking: Ranking, program: str, query: StatePaths | None = None) -> Alignment:
    """The included domains, below the path of the query sequence if that is given."""
    labels, parts = ([ranking.query], [query]) if query else ([], [])
    for hit, start, end in zip(*ranking.included.lists("hit ali_from ali_to"), strict=True):
        name, accession, description = ranking.labels[hit]
        labels.append(Label(f"{name}/{start}-{end}", accession, f"[subseq from] {description or name}"))
    paths = joined([*parts, _domain_paths(ranking)])
    model = ranking.model
    merged = merge(paths, labels, model.alphabet, model.nodes, unscored=len(parts))
    name, accession, description = ranking.query
    author = f"{program} (HMMER {HMMER_VERSION})"
    return replace(merged, name=name, accession=accession, description=description, author=author)
