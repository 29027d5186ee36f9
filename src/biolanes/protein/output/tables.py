"""HMMER's space-padded tables: --tblout, --domtblout and --pfamtblout. Column widths change from query to query."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from biolanes.protein.formats.writing import HMMER_DATE, HMMER_VERSION, encode, one_line, widest
from biolanes.protein.pipeline.tophits import Ranking, best_first
from biolanes.protein.records import Label

_RULE = b"-" * 19  # under the targets' names, however long they are
_PFAM_HITS = (
    b"# Sequence scores\n# ---------------\n#\n"
    b"# %-*s   bits   E-value   n   exp  bias    description\n"
    b"# %*s ------ --------- --- ----- -----    ---------------------\n"
)
_PFAM_DOMAINS = (
    b"\n# Domain scores\n# -------------\n#\n"
    b"# %-*s   bits   E-value   hit  bias env-st env-en ali-st ali-en hmm-st hmm-en     description\n"
    b"# %*s ------ --------- ----- ----- ------ ------ ------ ------ ------ ------      ---------------------\n"
)


class _Names(NamedTuple):
    """The padded name and accession columns of a table. The lists have an entry for each hit."""

    targets: list[bytes]  # the name and the accession
    queries: list[bytes]
    headings: tuple[bytes, bytes]  # above the first query's targets, and above that query
    rules: tuple[bytes, bytes]


def _widths(labels: list[Label]) -> tuple[int, int]:
    """The widths of the name column and of the accession column."""
    return widest([label.name for label in labels], 20), widest([label.accession for label in labels], 10)


def _padded(labels: list[Label], widths: tuple[int, int]) -> list[bytes]:
    form = b"%%-%ds %%-%ds" % widths
    return [form % (encode(label.name), encode(label.accession or "-")) for label in labels]


def names_of(ranking: Ranking) -> _Names:
    targets = []
    queries = []
    for query, (first, last) in zip(ranking.queries, ranking.spans(), strict=True):
        if first < last:
            targets += _padded(ranking.labels[first:last], _widths(query.candidates))
            queries += _padded([query.label], _widths([query.label])) * (last - first)
    target = _widths(ranking.queries[0].candidates)
    own = _widths([ranking.query])
    return _Names(
        targets,
        queries,
        (
            b"%%-%ds %%-%ds" % target % (b"# target name", b"accession"),
            b"%%-%ds %%-%ds" % own % (b"query name", b"accession"),
        ),
        (b"#%*s %*s" % (target[0] - 1, _RULE, target[1], b"-" * 10), b"%%%ds %%%ds" % own % (b"-" * 20, b"-" * 10)),
    )


def descriptions_of(ranking: Ranking) -> list[bytes]:
    return [encode(label.description or "-") for label in ranking.labels]


def hit_table(ranking: Ranking, first: bool) -> bytes:
    """--tblout: a row for each hit, under a heading if this is the `first` ranking."""
    if not (first or ranking.labels):
        return b""
    names = names_of(ranking)
    heading = (
        b"#%*s --- full sequence ---- --- best 1 domain ---- --- domain number estimation ----\n"
        b"%s %s   E-value  score  bias   E-value  score  bias   exp reg clu  ov env dom rep inc description of target\n"
        b"%s %s --------- ------ ----- --------- ------ -----   --- --- --- --- --- --- --- --- ---------------------\n"
    ) % (sum(map(len, names.headings)), b"", *names.headings, *names.rules)
    row = b"%s %s %9.2g %6.1f %5.1f %9.2g %6.1f %5.1f %5.1f %3d %3d %3d %3d %3d %3d %3d %s\n"
    scores = ranking.hits.lists("evalue score bias best_evalue best_score best_bias expected")
    counts = ranking.hits.lists("regions clustered overlaps envelopes domains reported_domains included_domains")
    cells = zip(names.targets, names.queries, *scores, *counts, descriptions_of(ranking), strict=True)
    return b"".join([heading if first else b"", *(row % values for values in cells)])


def domain_table(ranking: Ranking, first: bool) -> bytes:
    """--domtblout: a row for each domain, under a heading if this is the `first` ranking."""
    if not (first or ranking.labels):
        return b""
    names = names_of(ranking)
    heading = (
        b"#%*s  --- full sequence --- -------------- this domain -------------   hmm coord   ali coord   env coord\n"
        b"%s  tlen %s  qlen   E-value  score  bias   #  of  c-Evalue  i-Evalue  score  bias"
        b"  from    to  from    to  from    to  acc description of target\n"
        b"%s ----- %s ----- --------- ------ ----- --- --- --------- --------- ------ -----"
        b" ----- ----- ----- ----- ----- ----- ---- ---------------------\n"
    ) % (sum(map(len, names.headings)) + 12, b"", *names.headings, *names.rules)
    lengths, rows, *scores = ranking.hits.lists("target_length query_row evalue score bias")
    hits = zip(
        names.targets, lengths, names.queries, [ranking.queries[row].length for row in rows], *scores, strict=True
    )
    starts = [b"%s %5d %s %5d %9.2g %6.1f %5.1f" % values for values in hits]
    descriptions = descriptions_of(ranking)
    owners, numbers = ranking.domains.lists("hit domain")
    cells = zip(
        [starts[hit] for hit in owners],
        numbers,
        ranking.hits.reported_domains[ranking.domains.hit].tolist(),
        *ranking.domains.lists("c_evalue i_evalue score bias hmm_from hmm_to ali_from ali_to env_from env_to accuracy"),
        [descriptions[hit] for hit in owners],
        strict=True,
    )
    row = b"%s %3d %3d %9.2g %9.2g %6.1f %5.1f %5d %5d %5d %5d %5d %5d %4.2f %s\n"
    return b"".join([heading if first else b"", *(row % values for values in cells)])


def pfam_table(ranking: Ranking, first: bool) -> bytes:
    """--pfamtblout: for each query its hits, and then its domains, best first. Headings are repeated for each query."""
    labels = ranking.labels
    descriptions = descriptions_of(ranking)
    domains = ranking.domains
    cells = zip(*ranking.hits.lists("score evalue domains expected bias"), descriptions, strict=True)
    hit_rows = [b"  %6.1f %9.2g %3d %5.1f %5.1f    %s\n" % values for values in cells]
    owners = domains.hit.tolist()
    numbers = domains.lists("score i_evalue domain bias env_from env_to ali_from ali_to hmm_from hmm_to")
    cells = zip(*numbers, [descriptions[hit] for hit in owners], strict=True)
    domain_rows = [b"  %6.1f %9.2g %5d %5.1f %6d %6d %6d %6d %6d %6d     %s\n" % values for values in cells]
    queries = ranking.hits.query_row[domains.hit]
    targets = [labels[hit].name for hit in owners]
    order = best_first(queries, domains.score, domains.log_p, targets, domains.ali_from, ranking.by_score)
    pieces = []
    bounds = ranking.first_domains()
    for query, (start, end) in zip(ranking.queries, ranking.spans(), strict=True):
        width = widest([label.name for label in query.candidates], 20)
        pieces.append(_PFAM_HITS % (width - 1, b"name", width - 1, _RULE))
        pieces += [encode(labels[hit].name).ljust(width) + hit_rows[hit] for hit in range(start, end)]
        pieces.append(_PFAM_DOMAINS % (width - 1, b" name", width - 1, _RULE))
        pieces += [encode(targets[row]).ljust(width) + domain_rows[row] for row in order[bounds[start] : bounds[end]]]
    return b"".join(pieces)


FORMATS = {
    **dict.fromkeys(("tblout", "targets"), hit_table),
    **dict.fromkeys(("domtblout", "domains"), domain_table),
    **dict.fromkeys(("pfamtblout", "pfam"), pfam_table),
}
"""The tables under HMMER's names and under pyhmmer's."""


def ending(program: str, queries: str, targets: str, command_line: str, scanned: bool = False) -> bytes:
    """The comments that close each table."""
    folder = "[unknown]"
    with suppress(OSError):
        folder = os.getcwd()
    lines = [
        f"Program:         {program}",
        f"Version:         {HMMER_VERSION} ({HMMER_DATE})",
        f"Pipeline mode:   {'SCAN' if scanned else 'SEARCH'}",
        f"Query file:      {queries}",
        f"Target file:     {targets}",
        f"Option settings: {command_line} ",
        f"Current dir:     {folder}",
        f"Date:            {time.ctime()}",
        "[ok]",
    ]
    return encode("#\n" + "".join(f"# {one_line(line)}\n" for line in lines))
