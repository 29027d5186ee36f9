"""`biolanes hmmsearch`."""

import argparse
import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO

from biolanes import InputError, flow
from biolanes.cli import hmmer_options, outputs
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.protein import searching
from biolanes.protein.formats import main_text, tables
from biolanes.protein.ranking import Ranking
from biolanes.protein.settings import Options, Settings, settle

PROGRAM = "hmmsearch"

_BANNER = main_text.banner(PROGRAM, "search profile(s) against a sequence database")
_TABLES = {"--tblout": tables.hit_table, "--domtblout": tables.domain_table, "--pfamtblout": tables.pfam_table}
_OUTPUTS = ("-o", "-A", *_TABLES, "--tsv")


def configure(parser: Parser) -> None:
    parser.banner, parser.usage = _BANNER, "%(prog)s [options] MODELS SEQUENCES"
    parser.add_argument("models", metavar="MODELS", help="profile HMMs as HMMER3 or HMMER2 text; - is standard input")
    parser.add_argument("sequences", metavar="SEQUENCES", help="FASTA, UniProt/EMBL or GenBank; - is standard input")
    hmmer_options.add_to(parser)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    given = hmmer_options.Given(options)
    settings = settle(given.keywords(Options.__annotations__), given.flag)
    if "--cpu" in given:
        if options.threads is not None:
            raise InputError("--cpu and --threads can't be used together")
        options.threads = max(1, given["--cpu"])
    if "--tsvali" in given and "--tsv" not in given:
        raise InputError("--tsvali needs --tsv")
    paths = {"-o": "-"} | {flag: given[flag] for flag in _OUTPUTS if flag in given}
    trace = {"--trace": options.trace} if options.trace else {}
    outputs.refuse_clashes(paths | trace, [options.models, options.sequences])

    with outputs.open_all(paths) as streams, runtime(options) as workers:
        writer = _Writer(streams, given, settings, options.models, options.sequences)
        search = searching.Search(options.models, options.sequences, settings, workers, given.get("--tformat"))
        with ExitStack() as showing:
            bar = showing.enter_context(flow.progress("Searching"))

            def advance(cells: int) -> None:
                bar.total = search.cells
                bar.advance(cells)

            to_terminal = any(stream.isatty() for stream in streams.values())
            for ranking in search.rankings(writer.needs_alignments, advance):
                if to_terminal:
                    showing.close()  # the results would be printed through the bar
                writer.write(ranking)
        writer.finish()


class _Writer:
    """Sends each model's results to every output as soon as they are known."""

    def __init__(
        self, streams: dict[str, BinaryIO], given: hmmer_options.Given, settings: Settings, models: str, sequences: str
    ) -> None:
        self._streams, self._given, self._settings, self._inputs = streams, given, settings, (models, sequences)
        width = None if "--notextw" in given else min(given.get("--textw", 120), 2**31)
        self._style = main_text.Style("--acc" in given, "--noali" not in given, width)
        self._tables: dict[str, Callable[[Ranking, bool], bytes]] = dict(_TABLES)
        if "--tsv" in streams:
            from biolanes.protein.formats import tsv

            self._tables["--tsv"] = partial(tsv.domains, alignments="--tsvali" in given)
        self.needs_alignments = ("-o" in streams and self._style.alignments) or "-A" in streams or "--tsvali" in given
        self._first = True
        self._cells = 0
        self._started = self._last = _times()

    def write(self, ranking: Ranking) -> None:
        main = "-o" in self._streams
        if main:
            self._send("-o", [self._opening() if self._first else b"", main_text.report(ranking, self._style)])
        for flag, table in self._tables.items():
            if flag in self._streams:
                self._send(flag, [table(ranking, self._first)])
        if main:
            self._send("-o", [main_text.statistics(ranking, self._settings, self._timing(ranking))])
        if "-A" in self._streams:
            from biolanes.protein.formats import stockholm

            self._send("-A", stockholm.alignment(ranking, PROGRAM, wrap=self._style.width is not None))
        if main and "-A" in self._given:
            self._send("-o", [main_text.alignment_note(ranking, self._given["-A"])])
        self._first = False

    def finish(self) -> None:
        command_line = " ".join(["biolanes", PROGRAM, *self._given.words(), *self._inputs])
        endings = dict.fromkeys(_TABLES, tables.ending(PROGRAM, *self._inputs, command_line)) | {"-o": main_text.END}
        for flag, ending in endings.items():
            if flag in self._streams:
                self._send(flag, [ending])

    def _send(self, flag: str, pieces: Iterable[bytes]) -> None:
        self._streams[flag].writelines(pieces)
        self._streams[flag].flush()  # several outputs may lead to one pipe, and their lines must not mix

    def _opening(self) -> bytes:
        models, sequences = self._inputs
        files = [f"query HMM file:                  {models}", f"target sequence database:        {sequences}"]
        return main_text.opening(_BANNER, [*files, *self._given.header()])

    def _timing(self, ranking: Ranking) -> main_text.Timing:
        before, self._last = self._last, _times()
        self._cells += ranking.model.nodes * ranking.counts.residues
        user, system, elapsed = (now - then for now, then in zip(self._last, before, strict=True))
        return main_text.Timing(user, system, elapsed, self._cells / (self._last[2] - self._started[2]))


def _times() -> tuple[float, float, float]:
    used = os.times()
    return used.user, used.system, time.perf_counter()
