"""`biolanes hmmscan`: look sequences up in a library of profile HMMs."""

import argparse

from biolanes.cli.hmmer.hmmer_options import CUTOFFS, FILTERS, OF_SCANS, pick, thresholds
from biolanes.cli.hmmer.search_command import QUERY_SEQUENCES, Argument, Program, running
from biolanes.protein.programs.hmmscan import Scan

_PROGRAM = Program(
    "hmmscan",
    "search sequence(s) against a profile database",
    QUERY_SEQUENCES,
    Argument("MODELS", "profile HMMs, pressed or not", "target HMM database:             {}"),
    {
        "output": pick(
            "-o --tblout --domtblout --pfamtblout --tsv --tsvali --report --best-per-region "
            "--acc --noali --notextw --textw"
        ),
        **thresholds(*OF_SCANS),
        **CUTOFFS,
        **FILTERS,
        "other settings": pick("--nonull2 -Z --domZ --seed --qformat --cpu", *OF_SCANS),
    },
    scans=True,
)
configure = _PROGRAM.configure


def run(options: argparse.Namespace) -> None:
    with running(_PROGRAM, options) as (writer, workers):
        format = writer.given.get("--qformat")
        writer.write_all(Scan(options.targets, options.queries, writer.settings, workers, format))
