"""`biolanes hmmalign`: make a multiple alignment with a model as the guide."""

import argparse
from contextlib import ExitStack

from biolanes import InputError
from biolanes.cli import outputs
from biolanes.cli.hmmer import building_options, hmmer_options
from biolanes.cli.hmmer.hmmer_options import OPTIONS, Option
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.files import input_name
from biolanes.protein.formats.msa.writing import WRITERS, kinds_of, write_to, writer_of
from biolanes.protein.formats.writing import banner
from biolanes.protein.programs.hmmalign import align_with, only_model

_GROUPS = {
    "output": (
        Option("-o", "FILE", "write the alignment here, not to standard output"),
        Option("--outformat", "FORMAT", ", ".join(WRITERS), default="stockholm"),
        Option("--trim", "", "drop the residues before a sequence's first match and after its last"),
        Option("--allcol", "", "keep a column for every node, which is always done"),
        Option("--mapali", "FILE", "include the alignment that the model was built from"),
    ),
    "what the model must be of": building_options.ALPHABETS,
    "other settings": (
        Option("--informat", "FORMAT", "the sequences' format, which is otherwise recognised"),
        OPTIONS["--cpu"]._replace(default="0"),
    ),
}


def configure(parser: Parser) -> None:
    parser.banner = banner("hmmalign", "make a multiple alignment with a model as the guide")
    parser.usage = "%(prog)s [options] MODEL SEQUENCES"
    parser.add_argument("model", metavar="MODEL", help="a file with one profile HMM; - is standard input")
    parser.add_argument("sequences", metavar="SEQUENCES", help="FASTA, UniProt/EMBL or GenBank; - is standard input")
    hmmer_options.add_to(parser, _GROUPS)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    given = hmmer_options.Given(options, _GROUPS)
    format = given.get("--outformat", "stockholm")
    writer_of(format)  # a wrong format is refused before the work
    alphabet = building_options.alphabet(given)
    path = given.get("-o", "-")
    source = given.get("--mapali")
    with ExitStack() as stack:
        files = stack.enter_context(outputs.of_command(options, [options.model, options.sequences, source]))
        stream = files.add("-o", path, *kinds_of(format)).stream
        workers = stack.enter_context(runtime(options))
        model = only_model(options.model, options.sequences)
        if alphabet not in (None, model.alphabet.name.lower()):
            raise InputError(f"{input_name(options.model)}: has the {model.alphabet.name} alphabet, not --{alphabet}")
        alignment = align_with(model, options.sequences, workers, "--trim" in given, source, given.get("--informat"))
        if len(alignment):
            write_to(stream, alignment, format)
