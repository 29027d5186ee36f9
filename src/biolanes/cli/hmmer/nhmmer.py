"""`biolanes nhmmer`: search genomes with DNA or RNA models, alignments or sequences."""

import argparse

from biolanes.cli.hmmer import nucleotide_options
from biolanes.cli.hmmer.building_options import BUILDING
from biolanes.cli.hmmer.hmmer_options import OPTIONS, Given, Option, pick
from biolanes.cli.hmmer.search_command import TARGET_SEQUENCES, Argument, Program, running
from biolanes.protein.programs.nhmmer import GenomeSearch
from biolanes.protein.programs.nucleotide_options import SEARCH_OPTIONS, LongSettings, validate_long

# fmt: off
_OWN = (
    *nucleotide_options.SHARED,
    OPTIONS["-A"]._replace(help="write the included hits as a Stockholm alignment"),
    OPTIONS["--tblout"]._replace(line="hits tabular output:             {}"),
    Option("--aliscoresout", "FILE", "write the score of each column of each alignment",
           "alignment scores output:         {}"),
    Option("--hmmout", "FILE", "write the models that are searched with", "hmm output:                      {}"),
    Option("--singlemx", "", "treat an alignment of one row as a sequence", "Use score matrix for 1-seq MSAs:  on"),
    BUILDING["--popen"]._replace(default="0.03125"),
    BUILDING["--pextend"]._replace(default="0.75"),
    BUILDING["--mx"]._replace(help="a built-in matrix", default="DNA1"),
    BUILDING["--mxfile"],
    OPTIONS["--F1"]._replace(help="the largest P-value that passes SSV", line="SSV filter P threshold:       <= {:g}"),
    Option("--dna", "", "the queries are DNA", "input query is asserted as:      DNA"),
    Option("--rna", "", "the queries are RNA", "input query is asserted as:      RNA"),
    Option("-Z", "X", "compute E-values as if the targets had X megabases",
           "database size is set to:         {:.1f} Mb"),
    OPTIONS["--qformat"]._replace(line="query format asserted:           {}"),
    Option("--qsingle_seqs", "", "search with each row of an alignment", "query contains individual seqs:  on"),
    OPTIONS["--tformat"]._replace(line="target format asserted:          {}"),
    Option("--block_length", "N", "the residues in each of HMMER's blocks", "block length :                   {}"),
    OPTIONS["--cpu"]._replace(help="the same as --threads; 0 means 1, with the blocks of HMMER's --cpu 0"),
)
# fmt: on
_OF_THE_INDEX = "max_depth sc_thresh sc_density drop_max_len drop_lim req_pos consens_match ssv_length"


def _settings(given: Given) -> LongSettings:
    settings = validate_long(
        given.keywords(SEARCH_OPTIONS) | {"serial": given.get("--cpu") == 0}, given.flag, scans=False
    )
    return settings._replace(queries=settings.queries._replace(complete="--hmmout" in given))


_PROGRAM = Program(
    "nhmmer",
    "search a DNA model, alignment, or sequence against a DNA database",
    Argument("QUERIES", "models, alignments or sequences; - is standard input", "query file:                      {}"),
    TARGET_SEQUENCES,
    {
        "output": pick(
            "-o -A --a3m --tblout --dfamtblout --aliscoresout --hmmout --tsv --tsvali "
            "--acc --noali --notextw --textw --seq_limit",
            *_OWN,
        ),
        "the model of a single sequence": pick("--singlemx --popen --pextend --mx --mxfile", *_OWN),
        **nucleotide_options.thresholds(),
        **nucleotide_options.CUTOFFS,
        "filters": pick("--max --F1 --F2 --F3 --nobias --B1 --B2 --B3", *_OWN),
        "other settings": pick(
            "--bgfile --dna --rna --nonull2 --watson --crick -Z --seed --qformat --qsingle_seqs --tformat "
            "--w_beta --w_length --block_length --cpu",
            *_OWN,
        ),
        "accepted as in HMMER": (
            *nucleotide_options.UNUSED,
            *(Option(f"--seed_{name}", "X", "is for an FM-index, and has no effect") for name in _OF_THE_INDEX.split()),
        ),
    },
    long_settings=lambda given: _settings(given).search,
)
configure = _PROGRAM.configure


def run(options: argparse.Namespace) -> None:
    with running(_PROGRAM, options) as (writer, workers):
        search = GenomeSearch(options.queries, options.targets, _settings(writer.given), workers)
        writer.expect(len(search.models))
        if "--hmmout" in writer.streams:
            from biolanes.protein.formats.hmm.text import model_text

            writer.send("--hmmout", map(model_text, search.models))
        writer.write_all(search)
