"""`biolanes hmmconvert`: write models in another of HMMER's formats."""

import argparse

from biolanes import InputError
from biolanes.cli.options import Parser
from biolanes.protein.formats.hmm.text import VERSIONS
from biolanes.protein.formats.writing import banner
from biolanes.protein.programs.hmmconvert import convert


def configure(parser: Parser) -> None:
    parser.banner = banner("hmmconvert", "write models in another of HMMER's formats")
    parser.add_argument("models", metavar="MODELS", help="profile HMMs; - is standard input")
    only_one = parser.add_mutually_exclusive_group().add_argument
    only_one("-a", dest="format", action="store_const", const="text", help="write HMMER3 text (the default)")
    only_one("-b", dest="format", action="store_const", const="binary", help="write HMMER3's binary format")
    only_one("-2", dest="format", action="store_const", const="hmmer2", help="write HMMER2 text, for its ls mode")
    parser.add_argument("--outfmt", choices=VERSIONS, metavar="V", help="HMMER3's format, 3/a to 3/f (default: 3/f)")
    parser.add_argument("--quiet", action="store_true", help="show no notices; warnings remain")


def run(options: argparse.Namespace) -> None:
    if options.outfmt and options.format == "hmmer2":
        raise InputError("-2 and --outfmt can't be used together")
    convert(options.models, "-", format=options.format or "text", version=options.outfmt or VERSIONS[-1])
