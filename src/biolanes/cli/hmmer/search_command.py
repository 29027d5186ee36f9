"""What HMMER's search commands share: their arguments, and the writing of their results to every output."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple, Protocol

from biolanes import InputError, flow
from biolanes.cli import outputs
from biolanes.cli.hmmer import hmmer_options
from biolanes.cli.hmmer.printer import TABLES, Printed, Printer, Text
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime
from biolanes.files import kinds
from biolanes.files.writing import Outputs
from biolanes.protein.formats.writing import banner
from biolanes.protein.options import Options, Settings, validate
from biolanes.protein.output import main_text, tables
from biolanes.protein.pipeline.tophits import Report

_OUTPUTS = {
    "-o": (kinds.RESULTS,),
    "-A": (kinds.ALIGNMENT,),
    "--a3m": (kinds.ALIGNMENT, kinds.GAPLESS),
    **dict.fromkeys((*TABLES, "--dfamtblout", "--aliscoresout"), (kinds.RESULTS,)),
    "--hmmout": (kinds.MODELS,),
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
    long_settings: Callable[[hmmer_options.Given], Settings] | None = None  # of a program for long targets

    def configure(self, parser: Parser) -> None:
        arguments = [("queries", self.queries), ("targets", self.targets)][:: -1 if self.scans else 1]
        parser.banner = banner(self.name, self.purpose)
        parser.usage = "%(prog)s [options] " + " ".join(argument.name for _, argument in arguments)
        for key, argument in arguments:
            parser.add_argument(key, metavar=argument.name, help=argument.help)
        hmmer_options.add_to(parser, self.groups)
        add_coarse_options(add_runtime_options(parser))


class Searcher(Protocol):
    """A search that reports its rankings in the order of the queries. `cells` is its total work, once that is known."""

    @property
    def cells(self) -> float | None: ...

    def results(
        self, report: Report[Printed], alignments: bool, advance: Callable[[int], None] | None = None
    ) -> Iterator[Printed]: ...


@contextmanager
def running(
    program: Program, options: argparse.Namespace, claim_more: Callable[["Writer"], None] | None = None
) -> Iterator[tuple["Writer", flow.Runtime]]:
    """Check the options and open the outputs, which are finished if the block ends well."""
    writer = Writer(program, options)
    paths = {"-o": "-"} | {flag: writer.given[flag] for flag in _OUTPUTS if flag in writer.given}
    inputs = filter(
        None, [options.queries, options.targets, *map(writer.given.get, ("--mxfile", "--thresholds", "--bgfile"))]
    )
    with outputs.of_command(options, outputs.with_companions(*inputs)) as writer.files:
        writer.streams = outputs.streams(writer.files, paths, _OUTPUTS)
        writer.printer = Printer(
            program.name, writer.given, writer.settings, writer.streams, bool(program.long_settings)
        )
        if claim_more:
            claim_more(writer)
        with runtime(options) as workers:
            yield writer, workers
            writer.finish()


class Writer:
    """Sends what its `printer` makes to every output, as soon as it is known."""

    files: Outputs
    printer: Printer

    def __init__(self, program: Program, options: argparse.Namespace) -> None:
        self.program = program
        self._inputs = (options.queries, options.targets)
        given = hmmer_options.Given(options, program.groups)
        self.given = given
        defaults = {option.flag: option.default for group in program.groups.values() for option in group}
        inclusion = float(defaults["--incE"] or 0)
        if given.get("--thresholds") == "-" and "-" in self._inputs:
            raise InputError("the thresholds and another input can't both come from standard input")
        if program.long_settings:
            self.settings = program.long_settings(given)
        else:
            self.settings = validate(given.keywords(Options.__annotations__), given.flag, inclusion)
        if "--tsvali" in given and "--tsv" not in given:
            raise InputError("--tsvali needs --tsv")
        self.streams: dict[str, BinaryIO] = {}
        self._page = None
        if "--report" in given:
            from biolanes.protein.output import domain_report

            self._page = domain_report.Report(program.name, *self._inputs)
        self._wrote_header = False

    def expect(self, queries: int) -> None:
        """Refuse an output that can't hold the results of so many queries."""
        if queries > 1 and "--a3m" in self.given:
            raise InputError("--a3m holds one alignment, but there are several queries; -A holds any number")

    def write_all(self, search: Searcher) -> None:
        """Run a search, and write all that it finds."""
        results = partial(search.results, self.printer.texts, self.printer.needs_alignments)
        self.write_under_bar(results, lambda: search.cells, self.write)

    def write_under_bar(
        self,
        results: Callable[[Callable[[int], None]], Iterator[Printed]],
        total: Callable[[], float | None],
        write: Callable[[Printed], None],
    ) -> None:
        """Call `results` with a function that advances a progress bar, and `write` each."""
        with ExitStack() as showing:
            bar = showing.enter_context(flow.progress("Searching"))

            def advance(cells: int) -> None:
                bar.total = total()
                bar.advance(cells)

            to_terminal = any(stream.isatty() for stream in self.streams.values())
            for printed in results(advance):
                if to_terminal:
                    showing.close()  # the results would be printed through the bar
                write(printed)

    def write(self, printed: Printed) -> None:
        if not isinstance(printed, Text):
            assert self._page is not None
            self._page.add(printed)
        elif printed.flag == "-o":
            self.say(printed.data)
        else:
            self.send(printed.flag, [printed.data])

    def say(self, text: bytes) -> None:
        """Add text to the main output. The first call writes the header before it."""
        if not self._wrote_header:
            self._wrote_header = True
            program = self.program
            files = [program.queries.line.format(self._inputs[0]), program.targets.line.format(self._inputs[1])]
            self.send("-o", [main_text.opening(banner(program.name, program.purpose), [*files, *self.given.header()])])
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
        for flag in TABLES:
            scanned = self.program.scans and flag != "--pfamtblout"  # which HMMER always calls a search
            self.send(flag, [tables.ending(name, *self._inputs, command_line, scanned)])
        if self._page:
            self.send("--report", [self._page.page()])
        self.say(main_text.END)
