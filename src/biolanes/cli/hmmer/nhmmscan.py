"""`biolanes nhmmscan`: look DNA or RNA sequences up in a library of models."""

import argparse

from biolanes.cli.hmmer import nucleotide_options
from biolanes.cli.hmmer.hmmer_options import OF_SCANS, OPTIONS, Given, Option, pick
from biolanes.cli.hmmer.search_command import QUERY_SEQUENCES, Argument, Program, running
from biolanes.protein.programs.nhmmer import GenomeScan
from biolanes.protein.programs.nucleotide_options import SCAN_OPTIONS, LongSettings, validate_long

_SHARED = {option.flag: option for option in nucleotide_options.SHARED}
_OWN: tuple[Option, ...] = (
    *nucleotide_options.SHARED,
    *OF_SCANS,
    _SHARED["--B1"]._replace(line="biased comp MSV window len:      {}"),
    *(
        option._replace(help="has no effect, as in HMMER")
        for option in (OPTIONS["-Z"], _SHARED["--w_beta"], _SHARED["--w_length"])
    ),
)


def _settings(given: Given) -> LongSettings:
    return validate_long(given.keywords(SCAN_OPTIONS), given.flag, scans=True)


_PROGRAM = Program(
    "nhmmscan",
    "search DNA sequence(s) against a DNA profile database",
    QUERY_SEQUENCES,
    Argument("MODELS", "profile HMMs, pressed or not", "target HMM database:             {}"),
    {
        "output": pick("-o --tblout --dfamtblout --tsv --tsvali --acc --noali --notextw --textw", *_OWN),
        **nucleotide_options.thresholds(*_OWN),
        **nucleotide_options.CUTOFFS,
        "filters": pick("--max --F1 --F2 --F3 --nobias --B1 --B2 --B3", *_OWN),
        "other settings": pick(
            "--bgfile --nonull2 --watson --crick -Z --seed --qformat --w_beta --w_length --cpu", *_OWN
        ),
        "accepted as in HMMER": nucleotide_options.UNUSED,
    },
    scans=True,
    long_settings=lambda given: _settings(given).search,
)
configure = _PROGRAM.configure


def run(options: argparse.Namespace) -> None:
    with running(_PROGRAM, options) as (writer, workers):
        writer.write_all(GenomeScan(options.targets, options.queries, _settings(writer.given), workers))
