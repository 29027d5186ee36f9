"""hmm2search and hmm2pfam as library calls: HMMER 2's searches, with their results as columns."""

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from biolanes import flow
from biolanes.files import FilePath
from biolanes.protein.formats.reading import decode
from biolanes.protein.hits import Hits, Table
from biolanes.protein.hmmer2.kernels.domains import MATCH_LINE, MODEL_LINE, TARGET_LINE
from biolanes.protein.hmmer2.options import Options, validate
from biolanes.protein.hmmer2.pipeline import HitTables, join
from biolanes.protein.hmmer2.records import ModelInfo
from biolanes.protein.hmmer2.search import Hmmer2Search, RankedHits, Sequences
from biolanes.protein.hmmer2.text import lines_of
from biolanes.protein.output.columns import text_column

_HIT_COLUMNS = "evalue score domains"
_DOMAIN_COLUMNS = "sequence_evalue sequence_score domain domains evalue score hmm_from hmm_to ali_from ali_to"
_LINE_COLUMNS = {"model_line": MODEL_LINE, "match_line": MATCH_LINE, "sequence_line": TARGET_LINE}


def hmm2search(
    model: FilePath,
    sequences: Sequences,
    *,
    alignments: bool = False,
    informat: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Unpack[Options],
) -> Hits:
    """Search sequences with a HMMER2 model, and get what HMMER 2.3.2's hmmsearch reports as columns, best first.

    Args:
        model: A HMMER2 file, text or binary. As in HMMER, only its first model is used.
        sequences: A sequence file, which may be compressed, or a mapping from names to sequences.
        alignments: Whether `domains` gets each alignment's three lines as columns.
        informat: The sequence file's format, which is otherwise recognised.
        threads: By default, as many as this process may use. The result does not depend on it.
        device: "auto", "cpu", "cuda" or "cuda:N".
        cluster, resume: Dask workers to run on, and a folder of checkpoints (docs/clusters.md).
        **options: HMMER's E, T, domE, domT, Z, forward and xnu. `nonull2` is its --null2, and `cutoff` is "gathering",
            "noise" or "trusted".

    Raises:
        InputError: A file, a model or an option can't be used.
    """
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        search = Hmmer2Search(model, sequences, validate(options), runtime, informat, scans=False)
        return _gather(search.infos, [search.rank_sequences(alignments)], alignments)


def hmm2pfam(
    models: FilePath,
    sequences: Sequences,
    *,
    alignments: bool = False,
    informat: str | None = None,
    threads: int | None = None,
    device: str = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Unpack[Options],
) -> Hits:
    """Search each sequence with all the models of a HMMER2 file, as HMMER 2.3.2's hmmpfam does.

    The arguments are those of `hmm2search`, but E-values count the models. Rows come sequence by sequence: in
    `sequences` the best model first, and in `domains` from left to right.
    """
    with flow.Runtime(threads=threads, device=device, cluster=cluster, resume=resume) as runtime:
        search = Hmmer2Search(models, sequences, validate(options), runtime, informat, scans=True)
        return _gather(search.infos, search.rank_models(alignments), alignments)


def _gather(infos: list[ModelInfo], rankings: Iterable[RankedHits], alignments: bool) -> Hits:
    """Join the reported rows of the rankings into the two public tables."""
    parts = []
    for ranking in rankings:
        hits, domains = (rows[rows.reported] for rows in ranking[:2])
        lines = [lines_of(text) for text in domains.alignment] if alignments else []
        wanted = _LINE_COLUMNS if alignments else {}
        aligned = {name: text_column([decode(each[line]) for each in lines]) for name, line in wanted.items()}
        tables = (
            _table(infos, ranking, hits, _HIT_COLUMNS, {}),
            _table(infos, ranking, domains, _DOMAIN_COLUMNS, aligned),
        )
        parts.append(HitTables(*tables))
    return Hits(*join(parts))


def _table(
    infos: list[ModelInfo], ranking: RankedHits, rows: Table, names: str, more: dict[str, NDArray[Any]]
) -> Table:
    """Add the names of the models and sequences to the columns `names` of `rows`."""
    models = [infos[index] for index in rows.model.tolist()]
    labels = [ranking.labels[index] for index in rows.sequence.tolist()]
    return Table(
        sequence=text_column([label.name for label in labels]),
        sequence_accession=text_column([label.accession for label in labels]),
        sequence_length=rows.length,
        model=text_column([info.name for info in models]),
        model_accession=text_column([info.accession for info in models]),
        model_length=np.array([info.nodes for info in models], np.int64),
        **{name: rows[name] for name in names.split()},
        **more,
        Z=np.full(len(rows), float(ranking.Z)),
        sequence_index=rows.sequence,
        description=text_column([label.description for label in labels]),
    )
