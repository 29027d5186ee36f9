"""HMMER's main output: for each model a list of hits, their domains with alignments, and the filters' counts."""

from collections.abc import Iterable
from typing import NamedTuple

from biolanes import __version__
from biolanes.protein.formats.writing import HMMER_DATE, HMMER_VERSION, encode, one_line, shorten, widest
from biolanes.protein.ranking import Ranking
from biolanes.protein.records import Label, Model
from biolanes.protein.settings import Settings

END_OF_QUERY, END = b"//\n", b"[ok]\n"

_RULE = "#" + " -" * 36 + "\n"
_SHORTEST_DESCRIPTION = 32
_HITS_HEADING = b"""\
Scores for complete sequences (score includes all domains):
   --- full sequence ---   --- best 1 domain ---    -#dom-
    E-value  score  bias    E-value  score  bias    exp  N  %-*s Description
    ------- ------ -----    ------- ------ -----   ---- --  %-*s -----------
"""
_DOMAINS_HEADING = b"""\
   #    score  bias  c-Evalue  i-Evalue hmmfrom  hmm to    alifrom  ali to    envfrom  env to     acc
 ---   ------ ----- --------- --------- ------- -------    ------- -------    ------- -------    ----
"""
_NO_DOMAINS = b"   [No individual domains that satisfy reporting thresholds (although complete target did)]\n\n"
_ENDS = (b"..", b".]", b"[.", b"[]")  # by 2 * (it starts at the start) + (it ends at the end)


class Style(NamedTuple):
    """The choices of --acc, --noali and --textw."""

    accessions: bool = False
    alignments: bool = True
    width: int | None = 120


class Timing(NamedTuple):
    """Seconds since the previous model's report, and the rate of the run so far."""

    user: float
    system: float
    elapsed: float
    cells_per_second: float


def banner(program: str, purpose: str) -> str:
    """Pipelines read the format's version from the second line, of the output and of the help alike."""
    return (
        f"# {program} :: {purpose}\n"
        f"# HMMER {HMMER_VERSION} ({HMMER_DATE}); http://hmmer.org/\n"
        f"# This is biolanes {__version__}, an independent program that reproduces that version's results.\n"
        "# Distributed under the BSD 3-Clause licence.\n" + _RULE
    )


def opening(top: str, settings: Iterable[str]) -> bytes:
    """The top of the output: the banner, then a comment for each of the run's files and options."""
    return encode(top + "".join(f"# {one_line(line)}\n" for line in settings) + _RULE + "\n")


def heading(query: Label, length: int, is_sequence: bool) -> bytes:
    """The start of a query's report."""
    text = f"Query:       {query.name}  [{'L' if is_sequence else 'M'}={length}]\n"
    text += f"Accession:   {query.accession}\n" if query.accession else ""
    text += f"Description: {query.description}\n" if query.description else ""
    return encode(text)


def findings(ranking: Ranking, style: Style, marks: bytes | None = None) -> bytes:
    """The hits and their domains. `marks` has a character to stand before each hit."""
    names = [encode(_shown(label, style)) for label in ranking.labels]
    descriptions = [encode(label.description) for label in ranking.labels]
    hits, domains = (
        _hit_list(ranking, style, names, descriptions, marks),
        _annotation(ranking, style, names, descriptions),
    )
    return b"".join([*hits, b"\n\n", *domains, b"\n\n"])


def _shown(named: Label | Model, style: Style) -> str:
    return named.accession if style.accessions and named.accession else named.name


def _room(style: Style, taken: int) -> int | None:
    """How much of a description fits on a line."""
    return style.width and max(_SHORTEST_DESCRIPTION, style.width - taken)


def _hit_list(
    ranking: Ranking, style: Style, names: list[bytes], descriptions: list[bytes], marks: bytes | None
) -> list[bytes]:
    width = widest((_shown(label, style) for label in ranking.candidates), 8)
    heading = _HITS_HEADING % (width, b"Sequence", width, b"--------")
    if not names:
        return [heading, b"\n   [No hits detected that satisfy reporting thresholds]\n"]
    room = _room(style, width + 61)
    row = b"  %9.2g %6.1f %5.1f  %9.2g %6.1f %5.1f  %5.1f %2d  " + b"%%-%ds  %%s\n" % width
    numbers = ranking.hits.lists("evalue score bias best_evalue best_score best_bias expected reported_domains")
    rows = [row % values for values in zip(*numbers, names, [shorten(d, room) for d in descriptions], strict=True)]
    if marks:
        rows = [b"%c%s" % (mark, row[1:]) for mark, row in zip(marks, rows, strict=True)]
    if not ranking.hits.included.all():
        rows.insert(ranking.hits.included.argmin(), b"  ------ inclusion threshold ------\n")
    return [heading, *rows]


def _domain_rows(ranking: Ranking) -> tuple[list[bytes], list[bytes]]:
    """Each domain's row of its table, and the title of its alignment."""
    domains = ranking.domains
    lengths = ranking.hits.target_length[domains.hit]
    spans = []
    for part, length in (("hmm", ranking.model.nodes), ("ali", lengths), ("env", lengths)):
        start, end = domains[f"{part}_from"], domains[f"{part}_to"]
        spans += [start.tolist(), end.tolist(), [_ENDS[kind] for kind in (2 * (start == 1) + (end == length)).tolist()]]
    numbers, bias, independent, accuracy = domains.lists("domain bias i_evalue accuracy")
    scores = [b"%.1f" % score for score in domains.score.tolist()]
    conditional = [b"%.2g" % evalue for evalue in domains.c_evalue.tolist()]
    marks = [b"!" if included else b"?" for included in domains.included.tolist()]
    row = b" %3d %s %6s %5.1f %9s %9.2g %7d %7d %s %7d %7d %s %7d %7d %s %4.2f\n"
    title = b"  == domain %d  score: %s bits;  conditional E-value: %s\n"
    cells = zip(numbers, marks, scores, bias, conditional, independent, *spans, accuracy, strict=True)
    return [row % values for values in cells], [title % v for v in zip(numbers, scores, conditional, strict=True)]


def _annotation(
    ranking: Ranking, style: Style, names: list[bytes], descriptions: list[bytes]
) -> list[bytes | memoryview]:
    pieces: list[bytes | memoryview] = [
        b"Domain annotation for each sequence%s:\n" % (b" (and alignments)" if style.alignments else b"")
    ]
    if not names:
        return [*pieces, b"\n   [No targets detected that satisfy reporting thresholds]\n"]
    rows, titles = _domain_rows(ranking)
    alignments: list[bytes | memoryview] = []
    if style.alignments and rows:
        from biolanes.protein.formats.alignment_text import blocks

        texts = blocks(ranking, _shown(ranking.model, style), names, style.width)
        alignments = [piece for pair in zip(titles, texts, strict=True) for piece in pair]
    between = b"\n  Alignments for each domain:\n" if style.alignments else b"\n"
    first = 0
    for name, description, count in zip(names, descriptions, ranking.hits.reported_domains.tolist(), strict=True):
        pieces.append(b">> %s  %s\n" % (name, shorten(description, _room(style, len(name) + 5))))
        last = first + count
        if count:
            pieces += [_DOMAINS_HEADING, *rows[first:last], between, *alignments[2 * first : 2 * last]]
        else:
            pieces.append(_NO_DOMAINS)
        first = last
    return pieces


def statistics(ranking: Ranking, settings: Settings, timing: Timing) -> bytes:
    """The end of a model's report."""
    counts, filters = ranking.counts, settings.filters
    lines = [
        "Internal pipeline statistics summary:",
        "-------------------------------------",
        f"Query model(s):              {1:15}  ({ranking.model.nodes} nodes)",
        f"Target sequences:            {counts.targets:15}  ({counts.residues} residues searched)",
    ]
    for stage, passed, threshold in (
        ("MSV filter:", counts.past_msv, filters.msv),
        ("bias filter:", counts.past_bias, filters.msv),
        ("Vit filter:", counts.past_viterbi, filters.viterbi),
        ("Fwd filter:", counts.past_forward, filters.forward),
    ):
        share, expected = passed / max(1, counts.targets), threshold * counts.targets
        lines.append(f"Passed {stage:22}{passed:15}  ({share:.6g}); expected {expected:.1f} ({threshold:.6g})")
    space = "as set by --Z on cmdline" if settings.Z else "actual number of targets"
    domain_space = "as set by --domZ on cmdline" if settings.domZ else "number of targets reported over threshold"
    user, system, elapsed, rate = timing
    lines += [
        f"Initial search space (Z):    {ranking.Z:15.0f}  [{space}]",
        f"Domain search space  (domZ): {ranking.domZ:15.0f}  [{domain_space}]",
        cpu_time(user, system, elapsed),
        f"# Mc/sec: {rate / 1e6:.2f}",
        "",
    ]
    return "\n".join(lines).encode()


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
