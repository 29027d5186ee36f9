"""HMMER's main output: for each query a list of hits, their domains with alignments, and the filters' counts."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.formats.writing import RULE, encode, one_line, shorten, widest
from biolanes.protein.hits import Table
from biolanes.protein.options import Settings
from biolanes.protein.pipeline.tophits import Query, Ranking
from biolanes.protein.records import Label

END_OF_QUERY = b"//\n"
END = b"[ok]\n"

_SHORTEST_DESCRIPTION = 32
_HITS_HEADING = b"""\
Scores for complete sequence%s (score includes all domains):
   --- full sequence ---   --- best 1 domain ---    -#dom-
    E-value  score  bias    E-value  score  bias    exp  N  %-*s Description
    ------- ------ -----    ------- ------ -----   ---- --  %-*s -----------
"""
_DOMAINS_HEADING = b"""\
   #    score  bias  c-Evalue  i-Evalue hmmfrom  hmm to    alifrom  ali to    envfrom  env to     acc
 ---   ------ ----- --------- --------- ------- -------    ------- -------    ------- -------    ----
"""
NO_HITS = b"\n   [No hits detected that satisfy reporting thresholds]\n"
NO_TARGETS = b"\n   [No targets detected that satisfy reporting thresholds]\n"
INCLUSION_RULE = b"  ------ inclusion threshold ------\n"
_NO_DOMAINS = b"   [No individual domains that satisfy reporting thresholds (although complete target did)]\n\n"
_ENDS = (b"..", b".]", b"[.", b"[]")  # by 2 * (it starts at the start) + (it ends at the end)
_COUNTS = b"""\
Internal pipeline statistics summary:
-------------------------------------
%s
%s
%s%s%s%sInitial search space (Z):    %15.0f  [%s]
Domain search space  (domZ): %15.0f  [%s]
"""

Pieces = list[bytes | memoryview]


class Style(NamedTuple):
    """The choices of --acc, --noali and --textw."""

    accessions: bool = False
    alignments: bool = True
    width: int | None = 120


class Timing(NamedTuple):
    """The seconds that a query took since the previous report, and the rate of the run so far."""

    user: float
    system: float
    elapsed: float
    cells_per_second: float


def opening(top: str, settings: Iterable[str]) -> bytes:
    """The top of the output: the banner, then a comment for each of the run's files and options."""
    return encode(top + "".join(f"# {one_line(line)}\n" for line in settings) + RULE + "\n")


def heading(query: Label, length: int, is_sequence: bool) -> bytes:
    """The start of a query's report."""
    text = f"Query:       {query.name}  [{'L' if is_sequence else 'M'}={length}]\n"
    text += f"Accession:   {query.accession}\n" if query.accession else ""
    text += f"Description: {query.description}\n" if query.description else ""
    return encode(text)


def findings(ranking: Ranking, style: Style, marks: bytes | None = None) -> bytes:
    """The hits and their domains, of a ranking with one query. `marks` has a character to stand before each hit."""
    return b"".join(next(_findings(ranking, style, marks)))


def reports(ranking: Ranking, style: Style, settings: Settings, timing: Timing) -> bytes:
    """The whole report of each of a ranking's queries. `timing` is the share of one query."""
    pieces: Pieces = []
    ending = timing_lines(timing) + END_OF_QUERY
    for query, found in zip(ranking.queries, _findings(ranking, style, None), strict=True):
        top = heading(query.label, query.length, ranking.from_sequence)
        pieces += [top, *found, _counts(ranking, query, settings), ending]
    return b"".join(pieces)


def shown_name(label: Label, style: Style) -> str:
    return label.accession if style.accessions and label.accession else label.name


def description_width(style: Style, taken: int) -> int | None:
    """How many bytes of a description fit on a line that has `taken` columns before it. None is no limit."""
    return style.width and max(_SHORTEST_DESCRIPTION, style.width - taken)


@cache
def _headings(scanned: bool, alignments: bool, width: int) -> tuple[bytes, bytes]:
    """The heading of the list of hits, and that of their domains."""
    plural, target = (b"", b"Model") if scanned else (b"s", b"Sequence")
    domains = b"\n\nDomain annotation for each %s%s:\n" % (target.lower(), b" (and alignments)" * alignments)
    return _HITS_HEADING % (plural, width, target, width, b"--------"), domains


def _findings(ranking: Ranking, style: Style, marks: bytes | None) -> Iterator[Pieces]:
    """Yield each query's hits and domains. The numbers of all queries are formatted together, which is faster."""
    names = [encode(shown_name(label, style)) for label in ranking.labels]
    descriptions = [encode(label.description) for label in ranking.labels]
    scores = _hit_scores(ranking, marks) if names else []
    annotations = _annotations(ranking, style, names, descriptions) if names else []
    included = ranking.hits.included.tolist()
    for query, (first, last) in zip(ranking.queries, ranking.spans(), strict=True):
        width = widest([shown_name(label, style) for label in query.candidates], 8)
        above_hits, above_domains = _headings(ranking.scanned, style.alignments, width)
        if first == last:
            yield [above_hits, NO_HITS, above_domains, NO_TARGETS, b"\n\n"]
            continue
        room = description_width(style, width + 61)
        rows = [
            b"%s%s  %s\n" % (scores[hit], names[hit].ljust(width), shorten(descriptions[hit], room))
            for hit in range(first, last)
        ]
        if not all(included[first:last]):
            rows.insert(included.index(False, first) - first, INCLUSION_RULE)
        yield [above_hits, *rows, above_domains, *chain.from_iterable(annotations[first:last]), b"\n\n"]


def _hit_scores(ranking: Ranking, marks: bytes | None) -> list[bytes]:
    row = b"%c %9.2g %6.1f %5.1f  %9.2g %6.1f %5.1f  %5.1f %2d  "
    numbers = ranking.hits.lists("evalue score bias best_evalue best_score best_bias expected reported_domains")
    return [row % values for values in zip(marks or b" " * len(ranking.labels), *numbers, strict=True)]


def coordinate_cells(domains: Table, nodes: NDArray[np.int64], lengths: NDArray[np.int64]) -> list[list[Any]]:
    """Nine columns: the start, the end and the brackets of each domain in its model, its alignment and its envelope.

    `nodes` and `lengths` are those of each domain's model and sequence. A bracket marks an end that is reached.
    """
    cells = []
    for part, length in ("hmm", nodes), ("ali", lengths), ("env", lengths):
        start = domains[f"{part}_from"]
        end = domains[f"{part}_to"]
        cells += [start.tolist(), end.tolist(), [_ENDS[kind] for kind in (2 * (start == 1) + (end == length)).tolist()]]
    return cells


def _domain_rows(ranking: Ranking) -> tuple[list[bytes], list[bytes]]:
    """Each domain's row of its table, and the title of its alignment."""
    domains = ranking.domains
    spans = coordinate_cells(domains, *(each[domains.hit] for each in ranking.lengths()))
    numbers, bias, independent, accuracy = domains.lists("domain bias i_evalue accuracy")
    scores = [b"%.1f" % score for score in domains.score.tolist()]
    conditional = [b"%.2g" % evalue for evalue in domains.c_evalue.tolist()]
    marks = [b"!" if included else b"?" for included in domains.included.tolist()]
    row = b" %3d %s %6s %5.1f %9s %9.2g %7d %7d %s %7d %7d %s %7d %7d %s %4.2f\n"
    title = b"  == domain %d  score: %s bits;  conditional E-value: %s\n"
    cells = zip(numbers, marks, scores, bias, conditional, independent, *spans, accuracy, strict=True)
    return [row % values for values in cells], [title % v for v in zip(numbers, scores, conditional, strict=True)]


def alignments_of(ranking: Ranking, style: Style) -> list[memoryview]:
    """Each reported domain's alignment as it is printed."""
    from biolanes.protein.output.alignment_text import blocks

    models, sequences = (
        [encode(shown_name(label, style)) for label in labels] for labels in ranking.model_and_sequence_labels()
    )
    return blocks(ranking, models, sequences, style.width)


def _annotations(ranking: Ranking, style: Style, names: list[bytes], descriptions: list[bytes]) -> list[Pieces]:
    """Each hit's table of domains, and their alignments."""
    rows, titles = _domain_rows(ranking)
    alignments: Pieces = []
    if style.alignments and rows:
        alignments = [piece for pair in zip(titles, alignments_of(ranking, style), strict=True) for piece in pair]
    between = b"\n  Alignments for each domain:\n" if style.alignments else b"\n"
    hits: list[Pieces] = []
    for name, description, (first, last) in zip(names, descriptions, pairwise(ranking.first_domains()), strict=True):
        title = b">> %s  %s\n" % (name, shorten(description, description_width(style, len(name) + 5)))
        if first < last:
            hits.append([title, _DOMAINS_HEADING, *rows[first:last], between, *alignments[2 * first : 2 * last]])
        else:
            hits.append([title, _NO_DOMAINS])
    return hits


def statistics(ranking: Ranking, settings: Settings, timing: Timing) -> bytes:
    """The pipeline's counts and the timing, which close the report of a ranking with one query."""
    return _counts(ranking, ranking.queries[0], settings) + timing_lines(timing)


@lru_cache(maxsize=4096)
def _passed(stage: str, passed: int, targets: int, threshold: float) -> bytes:
    share = passed / max(1, targets)
    expected = threshold * targets
    return f"Passed {stage:22}{passed:15}  ({share:.6g}); expected {expected:.1f} ({threshold:.6g})\n".encode()


def _counts(ranking: Ranking, query: Query, settings: Settings) -> bytes:
    targets, size, msv, bias, viterbi, forward = query.counts
    filters = settings.filters
    if ranking.scanned:
        query_line = b"Query sequence(s):                         1  (%d residues searched)" % query.length
        target_line = b"Target model(s):             %15d  (%d nodes)" % (targets, size)
    else:
        query_line = b"Query model(s):                            1  (%d nodes)" % query.length
        target_line = b"Target sequences:            %15d  (%d residues searched)" % (targets, size)
    return _COUNTS % (
        query_line,
        target_line,
        _passed("MSV filter:", msv, targets, filters.msv),
        _passed("bias filter:", bias, targets, filters.msv),
        _passed("Vit filter:", viterbi, targets, filters.viterbi),
        _passed("Fwd filter:", forward, targets, filters.forward),
        ranking.Z,
        b"as set by --Z on cmdline" if settings.Z else b"actual number of targets",
        query.domZ,
        b"as set by --domZ on cmdline" if settings.domZ else b"number of targets reported over threshold",
    )


def timing_lines(timing: Timing) -> bytes:
    user, system, elapsed, rate = timing
    return f"{cpu_time(user, system, elapsed)}\n# Mc/sec: {rate / 1e6:.2f}\n".encode()


def cpu_time(user: float, system: float, elapsed: float) -> str:
    return f"# CPU time: {user:.2f}u {system:.2f}s {_clock(user + system)} Elapsed: {_clock(elapsed)}"


def _clock(seconds: float) -> str:
    minutes, hundredths = divmod(int(seconds * 100), 6000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{hundredths / 100:05.2f}"


def alignment_note(ranking: Ranking, path: str) -> bytes:
    """What follows a model's report when its included domains are saved as an alignment."""
    if count := len(ranking.included):
        return encode(f"# Alignment of {count} hits satisfying inclusion thresholds saved to: {one_line(path)}\n")
    return b"# No hits satisfy inclusion thresholds; no alignment saved\n"
