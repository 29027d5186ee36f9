"""`biolanes hmmfetch`: take models out of a library by name or accession."""

import argparse
import os

from biolanes import InputError
from biolanes.cli.options import Parser
from biolanes.cli.outputs import of_command, tell, with_companions
from biolanes.files import kinds
from biolanes.protein.formats.writing import banner
from biolanes.protein.programs.hmmconvert import convert
from biolanes.protein.programs.hmmfetch import fetch_each, read_keys, write_index


def configure(parser: Parser) -> None:
    parser.banner = banner("hmmfetch", "take models out of a library by name or accession")
    parser.add_argument("models", metavar="MODELS", help="profile HMMs; - is standard input")
    parser.add_argument("key", metavar="KEY", nargs="?", help="a model's name or accession")
    parser.add_argument("-f", action="store_true", help="KEY is a file with a key at the start of each line")
    only_one = parser.add_mutually_exclusive_group().add_argument
    only_one("-o", metavar="FILE", help="write the models here, not to standard output")
    only_one("-O", action="store_true", help="write the model to a file named KEY")
    only_one("--index", action="store_true", help="write MODELS.ssi, which makes fetching fast; takes no KEY")
    parser.add_argument("--quiet", action="store_true", help="show no notices; warnings remain")


def run(options: argparse.Namespace) -> None:
    models = options.models
    key = options.key
    if options.f and (options.index or options.O):
        raise InputError(f"-f and {'-O' if options.O else '--index'} can't be used together")
    if options.index != (key is None):
        raise InputError("--index takes no KEY" if options.index else "a KEY is needed, or --index")
    if options.index:
        tell(f"Working...    done.\nIndexed {write_index(models)}.\nSSI index written to file {models}.ssi\n")
        return
    if options.f and models == key == "-":
        raise InputError("the models and the keys can't both come from standard input")
    if options.O and os.path.basename(key) != key:
        raise InputError(f"-O can't name a file {key}; use -o")
    output = os.path.join(os.curdir, key) if options.O else options.o or "-"
    with of_command(options, [*with_companions(models), *[key] * options.f]) as files:
        destination = files.add("-O" if options.O else "-o", output, kinds.MODELS)
        count = convert(fetch_each(models, read_keys(key) if options.f else [key], lenient=options.f), destination)
    if output != "-":
        tell(f"\nRetrieved {count} HMMs.\n" if options.f else f"\n\nRetrieved HMM {key}.\n")
