"""`biolanes hmmpress`: prepare a library for scans of few sequences."""

import argparse

from biolanes.cli.options import Parser, whole_number
from biolanes.cli.outputs import tell
from biolanes.protein.formats.writing import banner
from biolanes.protein.programs.hmmpress import press


def configure(parser: Parser) -> None:
    parser.banner = banner("hmmpress", "index a library, so that scans of few sequences start sooner")
    parser.add_argument("models", metavar="MODELS", help="profile HMMs; four files are written beside them")
    parser.add_argument("-f", action="store_true", help="replace pressed files that exist already")
    parser.add_argument("--threads", type=whole_number(1), metavar="N", help="default: every core that it may use")
    parser.add_argument("--quiet", action="store_true", help="show no notices; warnings remain")


def run(options: argparse.Namespace) -> None:
    path = options.models
    indexed = press(path, overwrite=options.f, threads=options.threads or (1 if options.linked else None))
    tell(
        f"Working...    done.\nPressed and indexed {indexed}.\n"
        f"Models pressed into binary file:   {path}.h3m\n"
        f"SSI index for binary model file:   {path}.h3i\n"
        f"Profiles (MSV part) pressed into:  {path}.h3f\n"
        f"Profiles (remainder) pressed into: {path}.h3p\n"
    )
