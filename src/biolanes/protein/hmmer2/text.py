"""The reports of hmm2search and hmm2pfam, in HMMER 2.3.2's layout."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from biolanes import __version__
from biolanes.protein.formats.writing import encode, one_line, shorten
from biolanes.protein.hits import Table
from biolanes.protein.hmmer2.histogram import draw
from biolanes.protein.hmmer2.kernels.domains import LINES
from biolanes.protein.hmmer2.records import ModelInfo
from biolanes.protein.hmmer2.search import Hmmer2Search, RankedHits
from biolanes.protein.options import CUTOFFS
from biolanes.protein.records import Label

_TITLES = (
    "hmmsearch - search a sequence database with a profile HMM",
    "hmmpfam - search one or more sequences against HMM database",
)
_RULE = "- " * 31 + "-\n"
_NO_HITS = b"\t[no hits above thresholds]\n"
_ENDS = (b"..", b".]", b"[.", b"[]")  # by 2 * (it starts at the start) + (it ends at the end)
_BLOCK_COLUMNS = 50
_LONGEST_DESCRIPTION = 127
_MARGIN = b" " * 19
_DOMAIN_FIELDS = "model sequence length domain domains ali_from ali_to hmm_from hmm_to score evalue reported alignment"

# The sizes in bytes that HMMER's closing lines add up: of a list, of its rows, which come in lots, and of an alignment.
_LIST_BYTES = 32
_ROW_BYTES = 104
_ROWS_IN_LOT = 200
_ALIGNMENT_BYTES = 72


class Style(NamedTuple):
    """The choices of -A, --acc and --compat."""

    alignments: float = math.inf
    accessions: bool = False
    compatible: bool = False


class _Names(NamedTuple):
    """The texts that identify a model or a sequence. `shown` is the name, or with --acc the accession."""

    name: bytes
    shown: bytes
    description: bytes


def _texts(label: Label) -> tuple[bytes, bytes, bytes]:
    """A sequence's name, accession and description as HMMER 2 reads them.

    Only a flat file gives accessions, and HMMER 2 drops the indents of such a file's description lines.
    """
    name, accession, description = map(encode, label)
    description = re.sub(rb" {3,}", b" ", description) if accession else description
    return name, accession, shorten(description.rstrip(), _LONGEST_DESCRIPTION)


def banner(scans: bool) -> str:
    """The top of the output. Parsers recognise the format by its first two lines."""
    return (
        f"{_TITLES[scans]}\nHMMER 2.3.2 (Oct 2003)\n"
        f"This is biolanes {__version__}, an independent program that reproduces that version's results.\n"
        "Distributed under the BSD 3-Clause licence.\n" + "- " * 35 + "-\n"
    )


def search_report(search: Hmmer2Search, ranking: RankedHits, files: Sequence[str], style: Style) -> Iterator[bytes]:
    """All of hmm2search's output."""
    info = search.infos[0]
    settings = search.settings
    yield encode(banner(False) + _search_heading(search, files, style))
    tables = _Tables(search.infos, ranking, style, scans=False)
    yield b"\nScores for complete sequences (score includes all domains):\n"
    yield from tables.write(slice(None), slice(None))
    yield encode(f"\nHistogram of all scores:\n{draw(search.histogram, info.calibration)}")
    yield b"\nTotal sequences searched: %d\n" % search.sequences
    lines = 3 + info.has_reference + info.has_structure
    aligned = sum(
        _ALIGNMENT_BYTES + lines * (columns + 7) + len(encode(info.name + ranking.labels[index].name)) + 2
        for index, columns in zip(*ranking.domains.lists("sequence columns"), strict=True)
    )
    yield b"\nWhole sequence top hits:\n" + _tally(ranking.hits, ranking, search.sequences, settings.E, 0)
    yield b"\nDomain top hits:\n" + _tally(ranking.domains, ranking, search.sequences, settings.domE, aligned)


def _search_heading(search: Hmmer2Search, files: Sequence[str], style: Style) -> str:
    info = search.infos[0]
    settings = search.settings
    scores = []
    for number, bits in enumerate(settings.least_scores(info), 1):
        source = f" [{CUTOFFS[settings.cutoff]}{number}]" if settings.cutoff else ""
        scores.append("[none]" if bits == -math.inf else f">= {array('f', [bits])[0]:.1f}{source}")
    query = f"Query HMM:   {info.name}\nAccession:   {info.accession or '[none]'}\n"
    query += f"Description: {info.description or '[none]'}\n"
    if style.compatible:
        query = f"Query HMM: {info.name}|{info.accession}|{info.description}\n"
    note = "HMM has been calibrated; E-values are empirical estimates"
    return (
        f"HMM file:                   {one_line(files[0])} [{info.name}]\n"
        f"Sequence database:          {one_line(files[1])}\n"
        f"per-sequence score cutoff:  {scores[0]}\n"
        f"per-domain score cutoff:    {scores[1]}\n"
        f"per-sequence Eval cutoff:   {'[none]' if math.inf == settings.E else f'<= {settings.E:<10.2g}'}\n"
        f"per-domain Eval cutoff:     {'[none]' if settings.domE == math.inf else f'<= {settings.domE:10.2g}'}\n"
        f"{_RULE}\n{query}  [{note if info.calibration else 'No calibration for HMM; E-values are upper bounds'}]\n"
    )


def _tally(rows: Table, ranking: RankedHits, sequences: int, threshold: float, size: int) -> bytes:
    """HMMER's closing summary of a list of hits, with the memory that its own list would have taken."""
    size += sum(len(text) + 1 for index in rows.sequence.tolist() for text in _texts(ranking.labels[index]) if text)
    size += _LIST_BYTES + _ROW_BYTES * _ROWS_IN_LOT * max(1, -(-len(rows) // _ROWS_IN_LOT))
    return (
        b"tophits_s report:\n     Total hits:           %d\n"
        b"     Satisfying E cutoff:  %d\n     Total memory:         %dK\n"
    ) % (len(rows), np.count_nonzero(rows.pvalue * sequences < threshold), size // 1000)


def scan_heading(files: Sequence[str]) -> bytes:
    """The top of hmm2pfam's output."""
    models, sequences = map(one_line, files)
    return encode(f"{banner(True)}HMM file:                 {models}\nSequence file:            {sequences}\n{_RULE}")


def scan_reports(infos: list[ModelInfo], ranking: RankedHits, style: Style) -> Iterator[bytes]:
    """hmm2pfam's output for each of a ranking's sequences."""
    tables = _Tables(infos, ranking, style, scans=True)
    edges = [*ranking.labels, np.iinfo(np.int64).max]
    hits, domains = (pairwise(np.searchsorted(rows.sequence, edges).tolist()) for rows in ranking[:2])
    for label, hit_rows, domain_rows in zip(ranking.labels.values(), hits, domains, strict=True):
        name, accession, description = _texts(label)
        if style.compatible:
            heading = b"Query:  %s  %s\n" % (name, description)
        else:
            heading = b"\nQuery sequence: %s\nAccession:      %s\n" % (name, accession or b"[none]")
            heading += b"Description:    %s\n" % (description or b"[none]")
        heading += b"\nScores for sequence family classification (score includes all domains):\n"
        yield b"".join([heading, *tables.write(slice(*hit_rows), slice(*domain_rows)), b"//\n"])


class _Tables:
    """The hits, the domains and the alignments, which both programs lay out alike."""

    def __init__(self, infos: list[ModelInfo], ranking: RankedHits, style: Style, scans: bool) -> None:
        self._infos = infos
        self._limit = style.alignments
        self._title = b"Model" if scans else b"Sequence"
        self._labels = ranking.labels
        self._key = 0 if scans else 1
        self._hits = list(zip(*ranking.hits.lists("model sequence score evalue domains reported"), strict=True))
        self._domains = list(zip(*ranking.domains.lists(_DOMAIN_FIELDS), strict=True))
        self._names = {}
        for index in {row[self._key] for row in self._hits + self._domains}:
            name, accession, description = map(encode, infos[index][:3]) if scans else _texts(ranking.labels[index])
            self._names[index] = _Names(name, accession if style.accessions and accession else name, description)

    def write(self, hits: slice, domains: slice) -> Iterator[bytes]:
        yield from self._hit_lines(self._hits[hits])
        reported = [row for row in self._domains[domains] if row[-2]]
        yield from self._domain_lines(reported, self._width(self._domains[domains]))
        if self._limit:
            shown = reported[: int(min(self._limit, len(reported)))]
            yield b"\nAlignments of top-scoring domains:\n" + (b"" if shown else _NO_HITS)
            yield from map(self._alignment, shown)
            if len(shown) == self._limit:
                yield b"\t[output cut off at A = %d top alignments]\n" % len(shown)

    def _width(self, rows: list[Any]) -> int:
        return max([8, *(len(self._names[row[self._key]].name) for row in rows)])

    def _hit_lines(self, rows: list[Any]) -> Iterator[bytes]:
        width = self._width(rows)
        room = max(52 - width, 11)
        yield b"%-*s %-*s   Score    E-value  N \n" % (width, self._title, room, b"Description")
        yield b"%-*s %-*s   -----    ------- ---\n" % (width, b"--------", room, b"-----------")
        for row in (reported := [row for row in rows if row[-1]]):
            _, name, description = self._names[row[self._key]]
            _, _, score, evalue, count, _ = row
            fields = width, name, room, shorten(description, room), score, evalue, count
            yield b"%-*s %-*s %7.1f %10.2g %3d\n" % fields
        yield b"" if reported else _NO_HITS

    def _domain_lines(self, rows: list[Any], width: int) -> Iterator[bytes]:
        yield b"\nParsed for domains:\n"
        yield b"%-*s Domain  seq-f seq-t    hmm-f hmm-t      score  E-value\n" % (width, self._title)
        yield b"%-*s ------- ----- -----    ----- -----      -----  -------\n" % (width, b"--------")
        for row in rows:
            model, _, length, number, count, start, end, first, last, score, evalue, _, _ = row
            in_sequence = start, end, _ENDS[2 * (start == 1) + (end == length)]
            in_model = first, last, _ENDS[2 * (first == 1) + (last == self._infos[model].nodes)]
            fields = width, self._names[row[self._key]].shown, number, count, *in_sequence, *in_model, score, evalue
            yield b"%-*s %3d/%-3d %5d %5d %s %5d %5d %s %7.1f %8.2g\n" % fields
        yield b"" if rows else _NO_HITS

    def _alignment(self, row: Any) -> bytes:
        model, sequence, _, number, count, start, end, _, _, score, evalue, _, text = row
        info = self._infos[model]
        name = shorten(encode(self._labels[sequence].name), 10)
        heading = self._names[row[self._key]].shown, number, count, start, end, score, evalue
        parts = [b"%s: domain %d of %d, from %d to %d: score %.1f, E = %.2g\n" % heading]
        structure, reference, consensus, matches, target = lines_of(text)
        lines = [(b"%18s " % b"CS", b"   %s   " % structure)] if info.has_structure else []
        lines += [(b"%18s " % b"RF", b"   %s   " % reference)] if info.has_reference else []
        lines += [(_MARGIN, b"*->%s<-*" % consensus), (_MARGIN, b"   %s   " % matches)]
        target = b"   %s   " % target
        for at in range(0, len(target), _BLOCK_COLUMNS):
            for margin, line in lines:
                parts.append(b"%s%s\n" % (margin, line[at : at + _BLOCK_COLUMNS]))
            piece = target[at : at + _BLOCK_COLUMNS]
            if residues := len(piece.translate(None, b"- ")):
                parts.append(b"  %10s %5d %s %-5d\n\n" % (name, start, piece, start + residues - 1))
            else:
                parts.append(b"  %10s     - %s -    \n\n" % (name, piece))
            start += residues
        return b"".join(parts)


def lines_of(alignment: bytes) -> list[bytes]:
    """The structure, reference, model, match and target lines of a domain."""
    size = len(alignment) // LINES
    return [alignment[at : at + size] for at in range(0, len(alignment), size)]
