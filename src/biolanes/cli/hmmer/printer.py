"""Turns rankings into the text of a search's outputs. It writes nothing, so worker processes may call it."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from biolanes.cli.hmmer.hmmer_options import Given
from biolanes.protein.options import Settings
from biolanes.protein.output import main_text, tables
from biolanes.protein.pipeline.tophits import Ranking

if TYPE_CHECKING:
    from biolanes.protein.formats.msa.records import MSA

TABLES = {"--tblout": tables.hit_table, "--domtblout": tables.domain_table, "--pfamtblout": tables.pfam_table}


class Text(NamedTuple):
    """Bytes for the output of one option."""

    flag: str
    data: bytes
    round: int = 0  # of jackhmmer, for an option that has a file for each


Printed = Text | Ranking
"""The page of --report is drawn at the end, so it gets the rankings themselves."""


class Printer:
    """Formats results for the outputs that are open."""

    def __init__(
        self, program: str, given: Given, settings: Settings, streams: Mapping[str, BinaryIO], is_long: bool = False
    ) -> None:
        self._program = program
        self._given = given
        self._settings = settings
        self.flags = frozenset(streams)
        width = None if "--notextw" in given else min(given.get("--textw", 120), 2**31)
        self.style = main_text.Style("--acc" in given, "--noali" not in given, width)
        self._tables: dict[str, Callable[[Ranking, bool], bytes]] = dict(TABLES)
        self._reports = main_text.reports
        if is_long:
            from biolanes.protein.output import long_targets

            self._reports = long_targets.reports
            self._tables["--tblout"] = long_targets.hit_table
            self._tables["--dfamtblout"] = long_targets.dfam_table
            self._tables["--aliscoresout"] = long_targets.column_scores
        if "--tsv" in given:
            from biolanes.protein.output import tsv

            self._tables["--tsv"] = partial(tsv.domains, alignments="--tsvali" in given)
        self._interleaved = _share_a_file(streams.values())
        self._clock = _Clock()

    @property
    def needs_alignments(self) -> bool:
        in_tables = "--tsvali" in self._given or "--aliscoresout" in self.flags
        return ("-o" in self.flags and self.style.alignments) or self.saves_alignment or in_tables

    @property
    def saves_alignment(self) -> bool:
        return "-A" in self.flags or "--a3m" in self.flags

    def texts(self, rankings: list[Ranking], first: bool) -> Iterable[Printed]:
        """All the outputs of consecutive rankings. The tables get their headings if these are the `first`."""
        texts = (text for number, each in enumerate(rankings) for text in self._texts(each, first and not number))
        return texts if len(rankings) == 1 else self.joined(texts)

    def joined(self, printed: Iterable[Printed]) -> list[Printed]:
        """One text for each output, which is quicker to write, unless outputs take turns in one file."""
        if self._interleaved:
            return list(printed)
        rankings = []
        pieces: dict[tuple[str, int], list[bytes]] = {}
        for each in printed:
            if isinstance(each, Text):
                pieces.setdefault((each.flag, each.round), []).append(each.data)
            else:
                rankings.append(each)
        return [*(Text(flag, b"".join(data), round) for (flag, round), data in pieces.items()), *rankings]

    def _texts(self, ranking: Ranking, first: bool) -> Iterator[Printed]:
        if "-o" in self.flags:
            yield Text("-o", self._reports(ranking, self.style, self._settings, self._clock.timing(ranking)))
        yield from self.tables(ranking, first)
        if self.saves_alignment and len(ranking.included):
            from biolanes.protein.pipeline.msa import included

            yield from self.alignment(included(ranking, self._program))
        if "-A" in self._given:
            yield Text("-o", main_text.alignment_note(ranking, self._given["-A"]))

    def alignment(self, alignment: "MSA") -> Iterator[Text]:
        from biolanes.protein.formats.msa.writing import WRITERS

        for flag, format in ("-A", "stockholm" if self.style.width else "pfam"), ("--a3m", "a3m"):
            if flag in self.flags:
                yield from (Text(flag, piece) for piece in WRITERS[format](alignment))

    def findings(self, ranking: Ranking, marks: bytes) -> Iterator[Text]:
        """The hits, their domains and the statistics of one query. `marks` has a character to stand before each hit."""
        yield Text("-o", main_text.findings(ranking, self.style, marks))
        yield Text("-o", main_text.statistics(ranking, self._settings, self._clock.timing(ranking)))

    def tables(self, ranking: Ranking, first: bool) -> Iterator[Printed]:
        for flag, table in self._tables.items():
            if flag in self.flags and (text := table(ranking, first)):
                yield Text(flag, text)
        if "--report" in self.flags:
            yield ranking


def _share_a_file(streams: Iterable[BinaryIO]) -> bool:
    try:
        files = [os.fstat(stream.fileno()) for stream in streams]
    except OSError:  # a stream in memory has no descriptor
        return True
    return any(os.path.samestat(*pair) for pair in combinations(files, 2))


class _Times(NamedTuple):
    """The process's clocks, in seconds."""

    user: float
    system: float
    wall: float

    @classmethod
    def now(cls) -> "_Times":
        used = os.times()
        return cls(used.user, used.system, time.perf_counter())


class _Clock:
    """The time from one report to the next. A worker process has a copy, which counts that worker's reports."""

    def __init__(self) -> None:
        self._cells = 0
        self._started = _Times.now()
        self._last = self._started

    def timing(self, ranking: Ranking) -> main_text.Timing:
        before = self._last
        self._last = now = _Times.now()
        self._cells += sum(query.length for query in ranking.queries) * ranking.counts.residues
        # A fork sets the CPU's clocks back to 0.
        user, system, elapsed = (
            max(later - earlier, 0) / max(1, len(ranking.queries)) for later, earlier in zip(now, before, strict=True)
        )
        return main_text.Timing(user, system, elapsed, self._cells / (now.wall - self._started.wall))
