"""`biolanes hmmsearch`: search a sequence database with profile HMMs."""

import argparse

from biolanes.cli.hmmer.hmmer_options import CUTOFFS, FILTERS, OPTIONS, pick, thresholds
from biolanes.cli.hmmer.search_command import TARGET_SEQUENCES, Argument, Program, running
from biolanes.protein.programs.hmmsearch import Search

_PROGRAM = Program(
    "hmmsearch",
    "search profile(s) against a sequence database",
    Argument(
        "MODELS", "a file or a folder of profile HMMs; - is standard input", "query HMM file:                  {}"
    ),
    TARGET_SEQUENCES,
    {
        "output": pick(
            "-o -A --a3m --tblout --domtblout --pfamtblout --tsv --tsvali --report --best-per-region "
            "--acc --noali --notextw --textw --seq_limit"
        ),
        **thresholds(),
        **CUTOFFS,
        **FILTERS,
        "other settings": pick(
            "--nonull2 -Z --domZ --seed --tformat --cpu",
            OPTIONS["--tformat"]._replace(line="targ <seqfile> format asserted:  {}"),
        ),
    },
)
configure = _PROGRAM.configure


def run(options: argparse.Namespace) -> None:
    with running(_PROGRAM, options) as (writer, workers):
        format = writer.given.get("--tformat")
        search = Search(options.queries, options.targets, writer.settings, workers, format)
        writer.expect(search.least_queries)
        writer.write_all(search)
