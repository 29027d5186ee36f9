"""What nhmmer and nhmmscan write in their own ways: the main output, --tblout, --dfamtblout and --aliscoresout."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from biolanes.protein.formats.writing import encode, shorten, widest
from biolanes.protein.options import Settings
from biolanes.protein.output import main_text, tables
from biolanes.protein.output.main_text import Pieces, Style, Timing, description_width, shown_name
from biolanes.protein.pipeline.genomes.windows import LongFilters
from biolanes.protein.pipeline.tophits import Query, Ranking

_HITS_HEADING = b"""\
Scores for complete hit%s:
    E-value  score  bias  %-*s %*s %*s  Description
    ------- ------ -----  %-*s %*s %*s  -----------
"""
_HIT_HEADING = b"""\
    score  bias    Evalue   hmmfrom    hmm to     alifrom    ali to      envfrom    env to      %s      acc
   ------ ----- ---------   -------   -------    --------- ---------    --------- ---------    ---------    ----
"""
_COUNTS = b"""\
Internal pipeline statistics summary:
-------------------------------------
%s
%s
Residues passing SSV filter: %s
Residues passing bias filter:%s
Residues passing Vit filter: %s
Residues passing Fwd filter: %s
Total number of hits:        %15d  (%s)
"""
_STRANDS = (b"   +  ", b"   -  ")
_RULE = b"-" * 19


def _position_width(query: Query, least: int) -> int:
    return max(least, len(str(query.farthest)))


def reports(ranking: Ranking, style: Style, settings: Settings, timing: Timing) -> bytes:
    """The whole report of each of a ranking's queries. `timing` is the share of one query."""
    names = [encode(shown_name(label, style)) for label in ranking.labels]
    descriptions = [encode(label.description) for label in ranking.labels]
    annotations = _annotations(ranking, style, names, descriptions) if names else []
    numbers = list(zip(*ranking.hits.lists("evalue score bias"), strict=True))
    starts, ends = ranking.domains.lists("ali_from ali_to")
    included = ranking.hits.included.tolist()
    plural, target = (b"", b"Model") if ranking.scanned else (b"s", b"Sequence")
    between = b"\n\nAnnotation for each hit %s:\n" % (b" (and alignments)" * style.alignments)
    ending = main_text.timing_lines(timing) + main_text.END_OF_QUERY
    pieces: Pieces = []
    for query, (first, last) in zip(ranking.queries, ranking.spans(), strict=True):
        width = widest([shown_name(label, style) for label in query.candidates], 8)
        digits = _position_width(query, 6)
        room = description_width(style, width + 2 * digits + 32)
        row = b"  %%9.2g %%6.1f %%5.1f  %%-%ds %%%dd %%%dd %%s\n" % (width, digits, digits)
        rows = [
            row % (*numbers[hit], names[hit], starts[hit], ends[hit], shorten(descriptions[hit], room))
            for hit in range(first, last)
        ]
        if not all(included[first:last]):
            rows.insert(included.index(False, first) - first, main_text.INCLUSION_RULE)
        titles = width, target, digits, b"start", digits, b"end", width, b"--------", digits, b"-----", digits, b"-----"
        covered = sum(abs(ends[hit] - starts[hit]) + 1 for hit in range(first, last))
        pieces += [main_text.heading(query.label, query.length, ranking.scanned), _HITS_HEADING % (plural, *titles)]
        pieces += [*(rows or [main_text.NO_HITS]), between]
        pieces += chain.from_iterable(annotations[first:last]) if rows else [main_text.NO_TARGETS]
        pieces += [b"\n\n", _counts(ranking, query, settings, last - first, covered), ending]
    return b"".join(pieces)


def _annotations(ranking: Ranking, style: Style, names: list[bytes], descriptions: list[bytes]) -> list[Pieces]:
    """Each hit's coordinates, and its alignment. In a scan, HMMER compares all ends with the model's length."""
    hits = ranking.hits
    domains = ranking.domains
    spans = main_text.coordinate_cells(domains, ranking.lengths()[0], hits.target_length)
    marks = [b"!" if included else b"?" for included in hits.included.tolist()]
    cells = zip(
        marks,
        *hits.lists("score bias evalue"),
        *spans,
        *hits.lists("target_length"),
        domains.accuracy.tolist(),
        strict=True,
    )
    row = b" %s %6.1f %5.1f %9.2g %9d %9d %s %9d %9d %s %9d %9d %s %9d    %4.2f\n"
    heading = _HIT_HEADING % (b"mod len" if ranking.scanned else b" sq len")
    found: list[Pieces] = [
        [b">> %s  %s\n" % (name, shorten(text, description_width(style, len(name) + 5))), heading, row % values, b"\n"]
        for name, text, values in zip(names, descriptions, cells, strict=True)
    ]
    if style.alignments:
        for pieces, score, text in zip(
            found, hits.score.tolist(), main_text.alignments_of(ranking, style), strict=True
        ):
            pieces += [b"  Alignment:\n  score: %.1f bits\n" % score, text]
    return found


def _counts(ranking: Ranking, query: Query, settings: Settings, hits: int, covered: int) -> bytes:
    targets, size, *passed = query.counts
    filters = settings.filters
    assert isinstance(filters, LongFilters)
    if ranking.scanned:
        residues = query.length * (1 + filters.bottom)  # HMMER counts the top strand even if it is left out.
        searched = residues * targets
        query_line = b"Query sequence(s):                         1  (%d residues searched)" % residues
        target_line = b"Target model(s):             %15d  (%d nodes)" % (targets, size)
    else:
        searched = size
        query_line = b"Query model(s):                            1  (%d nodes)" % query.length
        target_line = b"Target sequences:            %15d  (%d residues searched)" % (targets, size)

    def share(residues: int) -> bytes:
        return b"%.3g" % (residues / searched) if searched else b"-nan"

    expected = filters.msv, filters.msv, filters.viterbi, filters.forward
    lines = [b"%15d  (%s); expected (%.3g)" % (each, share(each), p) for each, p in zip(passed, expected, strict=True)]
    return _COUNTS % (query_line, target_line, *lines, hits, share(covered))


def _cells(ranking: Ranking) -> Iterator[tuple[Any, ...]]:
    """For each hit: its scores, its nodes, its padded coordinates, its strand and its description."""
    widths = np.array([_position_width(query, 7) for query in ranking.queries])[ranking.hits.query_row].tolist()
    domains = ranking.domains
    scores = zip(*ranking.hits.lists("evalue score bias"), strict=True)
    nodes = zip(*domains.lists("hmm_from hmm_to"), strict=True)
    places = zip(*domains.lists("ali_from ali_to env_from env_to"), *ranking.hits.lists("target_length"), strict=True)
    strands = [_STRANDS[is_bottom] for is_bottom in (domains.ali_from > domains.ali_to).tolist()]
    for width, *cells, own, strand, text in zip(
        widths, scores, nodes, places, strands, tables.descriptions_of(ranking), strict=True
    ):
        yield *cells, b" ".join(b"%*d" % (width, place) for place in own), strand, text


def _titles(words: bytes, width: int) -> tuple[bytes, bytes]:
    """The titles of the five columns of coordinates, and the rules under them."""
    return b" ".join(word.rjust(width) for word in words.split(b",")), b" ".join([b"-------".rjust(width)] * 5)


def hit_table(ranking: Ranking, first: bool) -> bytes:
    """--tblout: a row for each hit, under a heading if this is the `first` ranking."""
    if not (first or ranking.labels):
        return b""
    names = tables.names_of(ranking)
    words = b"alifrom,ali to,envfrom,env to," + (b"modlen" if ranking.scanned else b"sq len")
    titles, rules = _titles(words, _position_width(ranking.queries[0], 7))
    heading = (
        b"%s %s hmmfrom hmm to %s strand   E-value  score  bias  description of target\n"
        b"%s %s ------- ------- %s ------ --------- ------ ----- ---------------------\n"
    ) % (*names.headings, titles, *names.rules, rules)
    row = b"%s %s %7d %7d %s %s %9.2g %6.1f %5.1f  %s\n"
    cells = zip(names.targets, names.queries, _cells(ranking), strict=True)
    rows = (
        row % (target, query, *nodes, places, strand, *scores, text)
        for target, query, (scores, nodes, places, strand, text) in cells
    )
    return b"".join([heading if first else b"", *rows])


def dfam_table(ranking: Ranking, first: bool) -> bytes:
    """--dfamtblout: for each query a heading and its hits. The accession is always the model's."""
    cells = list(_cells(ranking))
    models = ranking.labels if ranking.scanned else [ranking.query] * len(cells)
    words = b"ali-st,ali-en,env-st,env-en," + (b"modlen" if ranking.scanned else b"sq-len")
    pieces = []
    for query, (start, end) in zip(ranking.queries, ranking.spans(), strict=True):
        name = encode(query.label.name)
        target = widest([label.name for label in query.candidates], 20)
        others = b"%%-%ds %%-%ds" % (widest([label.accession for label in query.candidates], 20), max(len(name), 20))
        titles, rules = _titles(words, _position_width(query, 7))
        pieces += [
            b"# hit scores\n# ----------\n#\n",
            b"# %-*s %s" % (target - 1, b"target name", others % (b"acc", b"query name")),
            b"   bits   e-value  bias  hmm-st  hmm-en strand %s   description of target\n" % titles,
            b"# %-*s %s" % (target - 1, _RULE, others % (_RULE, _RULE)),
            b" ------ --------- ----- ------- ------- ------ %s   ---------------------\n" % rules,
        ]
        for hit in range(start, end):
            (evalue, score, bias), nodes, places, strand, text = cells[hit]
            own = encode(ranking.labels[hit].name), others % (encode(models[hit].accession or "-"), name)
            numbers = b"%6.1f %9.2g %5.1f %7d %7d" % (score, evalue, bias, *nodes)
            pieces.append(b"%-*s  %s %s %s %s   %s\n" % (target, *own, numbers, strand, places, text))
    return b"".join(pieces)


def column_scores(ranking: Ranking, first: bool) -> bytes:
    """--aliscoresout: a line for each hit, with the bits of each column of its alignment."""
    if not ranking.labels:
        return b""
    from biolanes.protein.output.column_scores import ColumnScorer

    scorer = ColumnScorer(ranking.model)
    query = encode(ranking.query.name)
    lines = []
    hits = zip(
        ranking.labels, *ranking.domains.lists("ali_from ali_to hmm_from alignment_start alignment_length"), strict=True
    )
    for label, start, end, node, at, length in hits:
        bits = scorer.bits(ranking.columns[at : at + length], node).tolist()
        text = (b" %.3f" * length % tuple(bits)).replace(b"-inf", b">")
        lines.append(b"%s %s %d %d :%s\n" % (query, encode(label.name), start, end, text))
    return b"".join(lines)


FORMATS = {**dict.fromkeys(("tblout", "targets"), hit_table), "dfamtblout": dfam_table}
"""The tables under HMMER's names and under pyhmmer's."""
