"""`biolanes hmmscan`: look sequences up in a library of profile HMMs."""

import argparse

from biolanes.cli.hmmer.hmmer_options import CUTOFFS, FILTERS, OPTIONS, pick, thresholds
from biolanes.cli.hmmer.search_command import QUERY_SEQUENCES, Argument, Program, running
from biolanes.protein.programs.hmmscan import Scan

_OWN = (
    *(
        OPTIONS[flag]._replace(line=OPTIONS[flag].line.replace("sequence", "profile").replace(": ", ":  "))
        for flag in ("-E", "-T", "--incE", "--incT")
    ),
    OPTIONS["--qformat"]._replace(line="input seqfile format asserted:   {}"),
    OPTIONS["--cpu"]._replace(line="multithread parallelization:     {} workers", default="0"),
)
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
        **thresholds(*_OWN),
        **CUTOFFS,
        **FILTERS,
        "other settings": pick("--nonull2 -Z --domZ --seed --qformat --cpu", *_OWN),
    },
    scans=True,
)
configure = _PROGRAM.configure


def run(options: argparse.Namespace) -> None:
    with running(_PROGRAM, options) as (writer, workers):
        format = writer.given.get("--qformat")
        writer.write_all(Scan(options.targets, options.queries, writer.settings, workers, format))
