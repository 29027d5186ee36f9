"""What HMMER's search commands share: their arguments, and the writing of their results to every output."""

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple, Protocol

from biolanes import InputError, flow
from biolanes.cli import outputs
from biolanes.cli.hmmer import hmmer_options
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime
from biolanes.files import kinds
from biolanes.files.writing import Outputs
from biolanes.protein.formats.writing import banner
from biolanes.protein.options import Options, validate
from biolanes.protein.output import main_text, tables
from biolanes.protein.pipeline.tophits import Ranking

_TABLES = {"--tblout": tables.hit_table, "--domtblout": tables.domain_table, "--pfamtblout": tables.pfam_table}
_OUTPUTS = {
    "-o": (kinds.RESULTS,),
    "-A": (kinds.ALIGNMENT,),
    **dict.fromkeys(_TABLES, (kinds.RESULTS,)),
    "--tsv": (kinds.TABLE,),
    "--report": (kinds.PAGE,),
}


class Argument(NamedTuple):
    """One of the two files on a search's command line."""

    name: str
    help: str
    line: str  # in the output's header, with {} for the path


SEQUENCE_HELP = "FASTA, UniProt/EMBL or GenBank; - is standard input"
QUERY_SEQUENCES = Argument("QUERIES", SEQUENCE_HELP, "query sequence file:             {}")
TARGET_SEQUENCES = Argument("SEQUENCES", SEQUENCE_HELP, "target sequence database:        {}")


class Program(NamedTuple):
    """One of HMMER's search commands. Its two files are parsed as `options.queries` and `options.targets`."""

    name: str
    purpose: str  # in HMMER's words, which head the output
    queries: Argument
    targets: Argument
    groups: hmmer_options.Groups
    scans: bool = False  # whether the targets are models, which are then named first

    def configure(self, parser: Parser) -> None:
        arguments = [("queries", self.queries), ("targets", self.targets)][:: -1 if self.scans else 1]
        parser.banner = banner(self.name, self.purpose)
        parser.usage = "%(prog)s [options] " + " ".join(argument.name for _, argument in arguments)
        for key, argument in arguments:
            parser.add_argument(key, metavar=argument.name, help=argument.help)
        hmmer_options.add_to(parser, self.groups)
        add_coarse_options(add_runtime_options(parser))


class Searcher(Protocol):
    """A search that yields its rankings in the order of the queries. `cells` is its total work, once that is known."""

    @property
    def cells(self) -> float | None: ...

    def rankings(self, alignments: bool, advance: Callable[[int], None] | None = None) -> Iterator[Ranking]: ...


@contextmanager
def running(
    program: Program, options: argparse.Namespace, claim_more: Callable[["Writer"], None] | None = None
) -> Iterator[tuple["Writer", flow.Runtime]]:
    """Check the options and open the outputs, which are finished if the block ends well."""
    writer = Writer(program, options)
    paths = {"-o": "-"} | {flag: writer.given[flag] for flag in _OUTPUTS if flag in writer.given}
    inputs = filter(None, [options.queries, options.targets, writer.given.get("--mxfile")])
    with outputs.of_command(options, outputs.with_companions(*inputs)) as writer.files:
        writer.streams = outputs.streams(writer.files, paths, _OUTPUTS)
        if claim_more:
            claim_more(writer)
        with runtime(options) as workers:
            yield writer, workers
            writer.finish()


class Writer:
    """Sends results to every output as soon as they are known.

    `write` sends one ranking to all of them. jackhmmer calls its parts instead, and `say` between the rounds.
    """

    files: Outputs

    def __init__(self, program: Program, options: argparse.Namespace) -> None:
        self.program = program
        self._inputs = (options.queries, options.targets)
        given = hmmer_options.Given(options, program.groups)
        self.given = given
        defaults = {option.flag: option.default for group in program.groups.values() for option in group}
        inclusion = float(defaults["--incE"] or 0)
        self.settings = validate(given.keywords(Options.__annotations__), given.flag, inclusion)
        if "--tsvali" in given and "--tsv" not in given:
            raise InputError("--tsvali needs --tsv")
        width = None if "--notextw" in given else min(given.get("--textw", 120), 2**31)
        self.style = main_text.Style("--acc" in given, "--noali" not in given, width)
        self.streams: dict[str, BinaryIO] = {}
        self._tables: dict[str, Callable[[Ranking, bool], bytes]] = dict(_TABLES)
        if "--tsv" in given:
            from biolanes.protein.output import tsv

            self._tables["--tsv"] = partial(tsv.domains, alignments="--tsvali" in given)
        self._report = None
        if "--report" in given:
            from biolanes.protein.output.domain_report import Report

            self._report = Report(program.name, *self._inputs)
        self._wrote_header = False
        self._wrote_table_headers = False
        self._cells = 0
        self._started = _times()
        self._last = self._started

    @property
    def needs_alignments(self) -> bool:
        return ("-o" in self.streams and self.style.alignments) or "-A" in self.streams or "--tsvali" in self.given

    def write_all(self, search: Searcher) -> None:
        """Run a search under a progress bar, and write all that it finds."""
        with ExitStack() as showing:
            bar = showing.enter_context(flow.progress("Searching"))

            def advance(cells: int) -> None:
                bar.total = search.cells
                bar.advance(cells)

            to_terminal = any(stream.isatty() for stream in self.streams.values())
            for ranking in search.rankings(self.needs_alignments, advance):
                if to_terminal:
                    showing.close()  # the results would be printed through the bar
                self.write(ranking)

    def write(self, ranking: Ranking) -> None:
        if "-o" in self.streams:
            self.say(main_text.reports(ranking, self.style, self.settings, self._timing(ranking)))
        self.tables(ranking)
        if "-A" in self.streams and len(ranking.included):
            from biolanes.protein.formats.msa import stockholm
            from biolanes.protein.pipeline.msa import included

            self.send("-A", stockholm.text(included(ranking, self.program.name), wrap=self.style.width is not None))
        if "-A" in self.given:
            self.say(main_text.alignment_note(ranking, self.given["-A"]))

    def findings(self, ranking: Ranking, marks: bytes | None = None) -> None:
        """Write the hits and their domains. `marks` has a character to stand before each hit."""
        if "-o" in self.streams:
            self.say(main_text.findings(ranking, self.style, marks))

    def statistics(self, ranking: Ranking) -> None:
        if "-o" in self.streams:
            self.say(main_text.statistics(ranking, self.settings, self._timing(ranking)))

    def tables(self, ranking: Ranking) -> None:
        for flag, table in self._tables.items():
            if flag in self.streams:
                self.send(flag, [table(ranking, not self._wrote_table_headers)])
        self._wrote_table_headers = True
        if self._report and "--report" in self.streams:
            self._report.add(ranking)

    def say(self, text: bytes) -> None:
        """Add text to the main output. The first call writes the header before it."""
        if not self._wrote_header:
            self._wrote_header = True
            program = self.program
            files = [program.queries.line.format(self._inputs[0]), program.targets.line.format(self._inputs[1])]
            text = main_text.opening(banner(program.name, program.purpose), [*files, *self.given.header()]) + text
        self.send("-o", [text])

    def send(self, flag: str, pieces: Iterable[bytes]) -> None:
        """Write to the output of this option, if it has one."""
        if flag in self.streams:
            self.streams[flag].writelines(pieces)
            self.streams[flag].flush()  # several outputs may lead to one pipe, and their lines must not mix

    def finish(self) -> None:
        """Write the end of every output."""
        name = self.program.name
        files = self._inputs[:: -1 if self.program.scans else 1]
        command_line = " ".join(["biolanes", name, *self.given.words(), *files])
        for flag in _TABLES:
            scanned = self.program.scans and flag != "--pfamtblout"  # which HMMER always calls a search
            self.send(flag, [tables.ending(name, *self._inputs, command_line, scanned)])
        if self._report:
            self.send("--report", [self._report.page()])
        self.say(main_text.END)

    def _timing(self, ranking: Ranking) -> main_text.Timing:
        before = self._last
        self._last = _times()
        self._cells += sum(query.length for query in ranking.queries) * ranking.counts.residues
        user, system, elapsed = (
            (now - then) / max(1, len(ranking.queries)) for now, then in zip(self._last, before, strict=True)
        )
        return main_text.Timing(user, system, elapsed, self._cells / (self._last.wall - self._started.wall))


class _Times(NamedTuple):
    """The process's clocks, in seconds."""

    user: float
    system: float
    wall: float


def _times() -> _Times:
    used = os.times()
    return _Times(used.user, used.system, time.perf_counter())
