"""`biolanes phmmer`: search a protein database with protein sequences."""

import argparse

from biolanes.cli.hmmer import building_options
from biolanes.cli.hmmer.hmmer_options import FILTERS, OPTIONS, pick, thresholds
from biolanes.cli.hmmer.search_command import QUERY_SEQUENCES, TARGET_SEQUENCES, Program, running
from biolanes.protein.programs.phmmer import SequenceSearch

_PROGRAM = Program(
    "phmmer",
    "search a protein sequence against a protein database",
    QUERY_SEQUENCES,
    TARGET_SEQUENCES,
    {
        "output": pick(
            "-o -A --a3m --tblout --domtblout --pfamtblout --tsv --tsvali --acc --noali --notextw --textw --seq_limit",
            OPTIONS["-A"]._replace(line="MSA of hits saved to file:       {}"),
        ),
        **building_options.SCORING,
        **thresholds(),
        **FILTERS,
        "scores": pick("--nonull2"),
        **building_options.CALIBRATION,
        "other settings": pick("-Z --domZ --seed --qformat --tformat --cpu"),
    },
)
configure = _PROGRAM.configure


def run(options: argparse.Namespace) -> None:
    with running(_PROGRAM, options) as (writer, workers):
        given = writer.given
        builder_options = building_options.builder_options(given)
        formats = (given.get("--qformat"), given.get("--tformat"))
        search = SequenceSearch(options.queries, options.targets, writer.settings, builder_options, workers, *formats)
        writer.expect(len(search.queries))
        writer.write_all(search)
