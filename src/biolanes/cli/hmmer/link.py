"""`biolanes link`: the commands under HMMER's names, for pipelines that call HMMER."""

import argparse
import os
import shlex
import sys
import sysconfig

from biolanes import InputError
from biolanes.cli import LINKED
from biolanes.cli.options import Parser
from biolanes.cli.outputs import tell


def configure(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR", help="made if it does not exist; no file in it is ever replaced")


def run(options: argparse.Namespace) -> None:
    program = _program()
    folder = os.path.abspath(options.folder)
    paths = [os.path.join(folder, name) for name in LINKED]
    wanted = [path for path in paths if os.path.realpath(path) != os.path.realpath(program)]
    if taken := [os.path.basename(path) for path in wanted if os.path.lexists(path)]:
        raise InputError(f"{options.folder} already has {', '.join(taken)}; nothing was linked. Choose another folder")
    os.makedirs(folder, exist_ok=True)
    for path in wanted:
        os.symlink(program, path)  # which fails, and replaces nothing, if a file has appeared since
    tell(
        f"{folder} has {', '.join(LINKED)}.\n"
        f'To use them in place of HMMER\'s: export PATH={shlex.quote(folder)}:"$PATH"\n'
        "Run `biolanes warm` first. Otherwise a pipeline's first call compiles its kernels, slowly and in silence.\n"
    )


def _program() -> str:
    """The installed `biolanes` script, which looks at the name by which it was called."""
    schemes = sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")
    installed = (os.path.join(sysconfig.get_path("scripts", scheme), "biolanes") for scheme in schemes)
    for path in (os.path.abspath(sys.argv[0]), *installed):
        if os.path.basename(path) == "biolanes" and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    raise InputError("there is no installed `biolanes` command to link to; install the package with pip")
