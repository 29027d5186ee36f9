"""`biolanes jackhmmer`: search in rounds, each with a model of the last one's hits."""

import argparse
import os
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from biolanes import InputError
from biolanes.cli.hmmer import building_options
from biolanes.cli.hmmer.hmmer_options import FILTERS, OPTIONS, Given, Option, pick, thresholds
from biolanes.cli.hmmer.printer import Printed, Text
from biolanes.cli.hmmer.search_command import QUERY_SEQUENCES, TARGET_SEQUENCES, Program, Writer, running
from biolanes.files import kinds
from biolanes.protein.formats.msa import stockholm
from biolanes.protein.formats.writing import encode, one_line
from biolanes.protein.output import main_text
from biolanes.protein.programs.jackhmmer import INCLUSION, iterate
from biolanes.protein.programs.phmmer import SequenceSearch
from biolanes.protein.programs.rounds import Round

_ROUNDS = 5
_ENDINGS = {"--chkhmm": "hmm", "--chkali": "sto"}
_KINDS = {"--chkhmm": kinds.MODELS, "--chkali": kinds.ALIGNMENT}
_OWN = (
    Option("-N", "N", "the most rounds", "maximum iterations set to:       {}", str(_ROUNDS)),
    Option("-A", "FILE", "write the last round's alignment, in Stockholm", "MSA of hits saved to file:       {}"),
    Option("--chkhmm", "START", "save round i's models as START-i.hmm", "HMM checkpoint files output:     {}-<i>.hmm"),
    Option("--chkali", "START", "save its alignments as START-i.sto", "MSA checkpoint files output:     {}-<i>.sto"),
    *(OPTIONS[flag]._replace(line=OPTIONS[flag].line.replace(">=", "<=")) for flag in ("-T", "--domT")),  # as in HMMER
    *(OPTIONS[flag]._replace(default=str(INCLUSION)) for flag in ("--incE", "--incdomE")),
)
_PROGRAM = Program(
    "jackhmmer",
    "iteratively search a protein sequence against a protein database",
    QUERY_SEQUENCES,
    TARGET_SEQUENCES,
    {
        "rounds": pick("-N", *_OWN),
        "output": pick(
            "-o -A --a3m --tblout --domtblout --tsv --tsvali --chkhmm --chkali --acc --noali --notextw --textw "
            "--seq_limit",
            *_OWN,
        ),
        **building_options.SCORING,
        **thresholds(*_OWN),
        **FILTERS,
        "fragments": (building_options.BUILDING["--fragthresh"],),
        **building_options.WEIGHTS,
        **building_options.ESTIMATION,
        **building_options.CALIBRATION,
        "other settings": pick("--nonull2 -Z --domZ --seed --qformat --tformat --cpu"),
    },
)
configure = _PROGRAM.configure


def run(options: argparse.Namespace) -> None:
    with running(_PROGRAM, options, _claim_checkpoints) as (writer, workers):
        given = writer.given
        max_rounds = given.get("-N", _ROUNDS)
        builder_options = building_options.builder_options(given)
        report = _Report(writer, max_rounds)
        formats = given.get("--qformat"), given.get("--tformat")
        search = SequenceSearch(
            options.queries,
            options.targets,
            writer.settings,
            builder_options,
            workers,
            *formats,
            iterated=max_rounds > 1,
        )
        writer.expect(len(search.queries))
        results = partial(iterate, search, max_rounds, report.texts)
        writer.write_under_bar(results, lambda: search.cells and search.cells * max_rounds, report.write)


def _path(given: Given, flag: str, number: int) -> str:
    return f"{given[flag]}-{number}.{_ENDINGS[flag]}"


def _claim_checkpoints(writer: Writer) -> None:
    """Refuse bad paths for --chkhmm and --chkali before the search. The files are opened when their rounds come."""
    given = writer.given
    for flag in (flag for flag in _ENDINGS if flag in given):
        first = _path(given, flag, 1)
        if not os.path.isdir(os.path.dirname(first) or "."):
            raise InputError(f"{first}: can't be written: its folder does not exist")
        for number in range(1, min(given.get("-N", _ROUNDS), 1000) + 1):
            writer.files.claim(flag, _path(given, flag, number), _KINDS[flag])


class _Report:
    """Formats and writes all the rounds of one query at a time."""

    def __init__(self, writer: Writer, max_rounds: int) -> None:
        self._writer = writer
        self._given = writer.given
        self._max_rounds = max_rounds
        self._checkpoints: dict[str, BinaryIO] = {}

    def texts(self, rounds: list[Round], first: bool) -> Iterator[Printed]:
        """All the outputs of one query. It writes nothing, so worker processes may call it."""
        printer = self._writer.printer
        last = rounds[-1]
        yield Text("-o", main_text.heading(last.query.label, len(last.query.residues), True) + b"\n")
        for each in rounds:
            if "-o" in printer.flags:
                yield Text("-o", _opening(each).encode())
                yield from printer.findings(each.ranking, each.marks())
                yield Text("-o", _closing(each, self._max_rounds).encode())
            if "--chkhmm" in self._given:
                from biolanes.protein.formats.hmm.text import model_text

                yield Text("--chkhmm", model_text(each.ranking.model), each.number)
            if "--chkali" in self._given:
                pieces = stockholm.text(each.saved_alignment(), wrap=False)
                yield from (Text("--chkali", piece, each.number) for piece in pieces)
        yield from printer.tables(last.ranking, first)
        if printer.saves_alignment:
            yield from printer.alignment(last.saved_alignment())
        if "-A" in self._given:
            path = one_line(self._given["-A"])
            note = f"# Alignment of {last.rows} hits satisfying inclusion thresholds saved to: {path}\n"
            yield Text("-o", encode(note))
        yield Text("-o", main_text.END_OF_QUERY)

    def write(self, printed: Printed) -> None:
        if not (isinstance(printed, Text) and printed.round):
            self._writer.write(printed)
            return
        if (path := _path(self._given, printed.flag, printed.round)) not in self._checkpoints:
            self._checkpoints[path] = self._writer.files.add(printed.flag, path, _KINDS[printed.flag]).stream
        self._checkpoints[path].write(printed.data)


def _opening(iteration: Round) -> str:
    if iteration.number == 1:
        return ""
    rows = iteration.rows_before
    targets = len(iteration.before)
    return (
        f"@@\n@@ Round:                  {iteration.number}\n"
        f"@@ Included in MSA:        {rows} subsequences (query + {rows - 1} subseqs from {targets} targets)\n"
        f"@@ Model size:             {iteration.ranking.model.nodes} positions\n@@\n\n"
    )


def _closing(iteration: Round, max_rounds: int) -> str:
    text = (
        f"\n@@ New targets included:   {iteration.new}\n"
        f"@@ New alignment includes: {iteration.rows} subseqs (was {iteration.rows_before}), including original query\n"
    )
    if iteration.converged:
        return text + f"@@\n@@ CONVERGED (in {iteration.number} rounds). \n@@\n\n"
    return text + "@@ Continuing to next round.\n\n" * (iteration.number < max_rounds)
