"""HMMER's space-padded tables: --tblout, --domtblout and --pfamtblout. Column widths change from model to model."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from biolanes.protein.formats.writing import HMMER_DATE, HMMER_VERSION, encode, one_line, widest
from biolanes.protein.ranking import Ranking, best_first

_RULE = b"-" * 19  # under the targets' names, however long they are


class _Names(NamedTuple):
    """The text columns of a table, padded."""

    targets: list[bytes]  # the name and the accession of each hit
    query: bytes
    descriptions: list[bytes]
    headings: tuple[bytes, bytes]  # above the targets and above the query
    rules: tuple[bytes, bytes]


def _names(ranking: Ranking) -> _Names:
    model = ranking.query
    name = widest((label.name for label in ranking.candidates), 20)
    accession = widest((label.accession for label in ranking.candidates), 10)
    target = b"%%-%ds %%-%ds" % (name, accession)
    query = b"%%-%ds %%-%ds" % (widest([model.name], 20), widest([model.accession or ""], 10))
    return _Names(
        [target % (encode(label.name), encode(label.accession or "-")) for label in ranking.labels],
        query % (encode(model.name), encode(model.accession or "-")),
        _descriptions(ranking),
        (target % (b"# target name", b"accession"), query % (b"query name", b"accession")),
        (b"#%*s %*s" % (name - 1, _RULE, accession, b"-" * 10), query.replace(b"-", b"") % (b"-" * 20, b"-" * 10)),
    )


def _descriptions(ranking: Ranking) -> list[bytes]:
    return [encode(label.description or "-") for label in ranking.labels]


def hit_table(ranking: Ranking, first: bool) -> bytes:
    """--tblout: a row for each hit, under a heading if this is the `first` model."""
    if not (first or ranking.labels):
        return b""
    names = _names(ranking)
    heading = (
        b"#%*s --- full sequence ---- --- best 1 domain ---- --- domain number estimation ----\n"
        b"%s %s   E-value  score  bias   E-value  score  bias   exp reg clu  ov env dom rep inc description of target\n"
        b"%s %s --------- ------ ----- --------- ------ -----   --- --- --- --- --- --- --- --- ---------------------\n"
    ) % (sum(map(len, names.headings)), b"", *names.headings, *names.rules)
    row = b"%s %s %9.2g %6.1f %5.1f %9.2g %6.1f %5.1f %5.1f %3d %3d %3d %3d %3d %3d %3d %s\n"
    scores = ranking.hits.lists("evalue score bias best_evalue best_score best_bias expected")
    counts = ranking.hits.lists("regions clustered overlaps envelopes domains reported_domains included_domains")
    cells = zip(names.targets, [names.query] * len(ranking.labels), *scores, *counts, names.descriptions, strict=True)
    return b"".join([heading if first else b"", *(row % values for values in cells)])


def domain_table(ranking: Ranking, first: bool) -> bytes:
    """--domtblout: a row for each domain, under a heading if this is the `first` model."""
    if not (first or ranking.labels):
        return b""
    names = _names(ranking)
    heading = (
        b"#%*s  --- full sequence --- -------------- this domain -------------   hmm coord   ali coord   env coord\n"
        b"%s  tlen %s  qlen   E-value  score  bias   #  of  c-Evalue  i-Evalue  score  bias"
        b"  from    to  from    to  from    to  acc description of target\n"
        b"%s ----- %s ----- --------- ------ ----- --- --- --------- --------- ------ -----"
        b" ----- ----- ----- ----- ----- ----- ---- ---------------------\n"
    ) % (sum(map(len, names.headings)) + 12, b"", *names.headings, *names.rules)
    query = b"%s %5d" % (names.query, ranking.model.nodes)
    hits = zip(names.targets, *ranking.hits.lists("target_length evalue score bias"), strict=True)
    start = b"%s %5d %s %9.2g %6.1f %5.1f"
    starts = [start % (name, length, query, *scores) for name, length, *scores in hits]
    owners, numbers = ranking.domains.lists("hit domain")
    cells = zip(
        [starts[hit] for hit in owners],
        numbers,
        ranking.hits.reported_domains[ranking.domains.hit].tolist(),
        *ranking.domains.lists("c_evalue i_evalue score bias hmm_from hmm_to ali_from ali_to env_from env_to accuracy"),
        [names.descriptions[hit] for hit in owners],
        strict=True,
    )
    row = b"%s %3d %3d %9.2g %9.2g %6.1f %5.1f %5d %5d %5d %5d %5d %5d %4.2f %s\n"
    return b"".join([heading if first else b"", *(row % values for values in cells)])


def pfam_table(ranking: Ranking, first: bool) -> bytes:
    """--pfamtblout: the hits, and then the domains in an order of their own. Every model has its headings."""
    width = widest((label.name for label in ranking.candidates), 20)
    names, descriptions = [encode(label.name).ljust(width) for label in ranking.labels], _descriptions(ranking)
    hits_heading = (
        b"# Sequence scores\n# ---------------\n#\n"
        b"# %-*s   bits   E-value   n   exp  bias    description\n"
        b"# %*s ------ --------- --- ----- -----    ---------------------\n"
    ) % (width - 1, b"name", width - 1, _RULE)
    hits = zip(names, *ranking.hits.lists("score evalue domains expected bias"), descriptions, strict=True)
    domains_heading = (
        b"\n# Domain scores\n# -------------\n#\n"
        b"# %-*s   bits   E-value   hit  bias env-st env-en ali-st ali-en hmm-st hmm-en     description\n"
        b"# %*s ------ --------- ----- ----- ------ ------ ------ ------ ------ ------      ---------------------\n"
    ) % (width - 1, b" name", width - 1, _RULE)
    domains, owners = ranking.domains, ranking.domains.hit.tolist()
    numbers = domains.lists("score i_evalue domain bias env_from env_to ali_from ali_to hmm_from hmm_to")
    cells = list(zip([names[hit] for hit in owners], *numbers, [descriptions[hit] for hit in owners], strict=True))
    targets = [ranking.labels[hit].name for hit in owners]
    order = best_first(domains.score, domains.log_p, targets, domains.ali_from, ranking.by_score)
    return b"".join(
        [
            hits_heading,
            *(b"%s  %6.1f %9.2g %3d %5.1f %5.1f    %s\n" % values for values in hits),
            domains_heading,
            *(b"%s  %6.1f %9.2g %5d %5.1f %6d %6d %6d %6d %6d %6d     %s\n" % cells[index] for index in order),
        ]
    )


def ending(program: str, queries: str, targets: str, command_line: str) -> bytes:
    """The comments that close each table."""
    folder = "[unknown]"
    with suppress(OSError):
        folder = os.getcwd()
    lines = [
        f"Program:         {program}",
        f"Version:         {HMMER_VERSION} ({HMMER_DATE})",
        "Pipeline mode:   SEARCH",
        f"Query file:      {queries}",
        f"Target file:     {targets}",
        f"Option settings: {command_line} ",
        f"Current dir:     {folder}",
        f"Date:            {time.ctime()}",
        "[ok]",
    ]
    return encode("#\n" + "".join(f"# {one_line(line)}\n" for line in lines))
