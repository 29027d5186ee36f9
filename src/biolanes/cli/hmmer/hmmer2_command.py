"""What `hmm2search` and `hmm2pfam` share: HMMER 2.3.2's arguments, and the start of a search."""

import argparse
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from biolanes import InputError, flow
from biolanes.cli import outputs
from biolanes.cli.hmmer import hmmer_options
from biolanes.cli.hmmer.hmmer_options import CUTOFFS, OPTIONS, Groups, Option, pick
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime
from biolanes.protein.alphabet import AMINO
from biolanes.protein.hmmer2 import text
from biolanes.protein.hmmer2.options import Settings, validate
from biolanes.protein.hmmer2.search import Hmmer2Search

_OWN = (
    Option("-A", "N", "show at most N alignments"),
    Option("--domE", "X", "domains with an E-value of at most X"),
    Option("--compat", "", "name the query as HMMER 2.1 did"),
    Option("--forward", "", "score whole sequences with the Forward algorithm, which is slower"),
    Option("--null2", "", "turn OFF the correction for biased composition"),
    Option("--xnu", "", "mask short tandem repeats in proteins"),
    Option("--pvm", "", "HMMER's cluster mode, which is refused"),
    Option("-n", "", "the models are of nucleotides, which is otherwise recognised"),
    OPTIONS["--tformat"]._replace(flag="--informat"),
)


class Run(NamedTuple):
    """A search that is ready to start, the style of its output, and the function that reports its progress."""

    search: Hmmer2Search
    style: text.Style
    advance: Callable[[float], None]


def _groups(scans: bool, threads: int = 0) -> Groups:
    cpu = OPTIONS["--cpu"]._replace(default=str(threads))
    return {
        "output": pick("-A --compat" + " --acc" * scans, *_OWN),
        "what is reported": pick("-E -T --domE --domT", *_OWN),
        **CUTOFFS,
        "other settings": pick("-Z --forward --null2 --xnu --informat --cpu --pvm" + " -n" * scans, *_OWN, cpu),
    }


def configure(parser: Parser, scans: bool) -> None:
    parser.banner = text.banner(scans)
    parser.usage = "%(prog)s [options] MODELS SEQUENCES"
    parser.add_argument("models", metavar="MODELS", help="a HMMER2 file, as text or binary; - is standard input")
    parser.add_argument("sequences", metavar="SEQUENCES", help="FASTA, UniProt/EMBL or GenBank; - is standard input")
    hmmer_options.add_to(parser, _groups(scans))
    add_coarse_options(add_runtime_options(parser))


def _find(path: str, variable: str) -> str:
    """HMMER 2 looks for a missing file in the folders that an environment variable lists."""
    places = [path, *(os.path.join(folder, path) for folder in os.environ.get(variable, "").split(":") if folder)]
    return next(filter(os.path.exists, places), path) if path != "-" else path


@contextmanager
def running(options: argparse.Namespace, scans: bool) -> Iterator[Run]:
    """Check the options and the inputs, and show progress until the block ends."""
    given = hmmer_options.Given(options, _groups(scans, flow.default_threads() if options.linked else 0))
    if "--pvm" in given:
        raise InputError("--pvm is not supported; --cpu sets the number of threads")
    keywords = given.keywords(Settings._fields) | {"nonull2": "--null2" in given, "Z": given.get("-Z") or None}
    settings = validate(keywords, given.flag)
    style = text.Style(given.get("-A", math.inf), "--acc" in given, "--compat" in given)
    files = _find(options.models, "HMMERDB"), options.sequences if scans else _find(options.sequences, "BLASTDB")
    with outputs.of_command(options, files) as written:
        written.claim("-o", "-")
        with runtime(options) as workers:
            search = Hmmer2Search(*files, settings, workers, given.get("--informat"), scans)
            if "-n" in given and search.alphabet == AMINO:
                raise InputError(f"-n is for nucleotides, but the models of {options.models} are of proteins")
            if scans and os.isatty(1):  # the results would be printed through the bar
                yield Run(search, style, lambda _: None)
                return
            with flow.progress("Searching", total=1) as bar:
                yield Run(search, style, bar.advance)
