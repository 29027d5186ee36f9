"""`biolanes hmmbuild`: make profile HMMs from multiple alignments."""

import argparse
import os
import time
from contextlib import ExitStack

from biolanes import InputError
from biolanes.cli import outputs
from biolanes.cli.hmmer import building_options, hmmer_options
from biolanes.cli.hmmer.building_options import BUILDING
from biolanes.cli.hmmer.hmmer_options import OPTIONS, Groups, Option
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.files import kinds
from biolanes.protein.alphabet import AMINO
from biolanes.protein.formats.hmm.text import model_text
from biolanes.protein.formats.msa import stockholm
from biolanes.protein.formats.writing import banner, encode
from biolanes.protein.output import main_text
from biolanes.protein.pipeline.calibration import information
from biolanes.protein.programs.hmmbuild import BuildResult, build_each

_BANNER = banner("hmmbuild", "profile HMM construction from multiple sequence alignments")
_LABEL_WIDTH = 34  # in the header, where the searches have 33
_KINDS = {"MODELS": (kinds.MODELS,), "-o": (kinds.RESULTS,), "-O": (kinds.ALIGNMENT,)}

_GROUPS: Groups = {
    "output": (
        Option("-n", "NAME", "name the only model", "name (the single) HMM: {}"),
        Option("-o", "FILE", "write the summary here, not to standard output", "output directed to file: {}"),
        Option("-O", "FILE", "save the alignments as they were counted", "processed alignment resaved to: {}"),
    ),
    "the alphabet, which is otherwise recognised": building_options.ALPHABETS,
    "the model's columns": (
        Option("--fast", "", "those with enough residues (the default)"),
        Option(
            "--hand", "", "those that #=GC RF marks", "model architecture construction: hand-specified by RF annotation"
        ),
        Option(
            "--symfrac", "X", "the share of residues that is enough", "sym fraction for model structure: {:.3f}", "0.5"
        ),
        BUILDING["--fragthresh"]._replace(line="seq called frag if L <= x*alen: {:.3f}"),
    ),
    **{
        title: (*options, Option("--wgiven", "", "those of the #=GS WT lines"))
        for title, options in building_options.WEIGHTS.items()
    },
    **building_options.ESTIMATION,
    **{
        title: tuple(option._replace(line=option.line.replace(",", " for")) for option in options)
        for title, options in building_options.CALIBRATION.items()
    },
    "alignments of one sequence, and gaps": (
        Option("--singlemx", "", "build their models from a matrix", "use score matrix for 1-seq MSAs: on"),
        BUILDING["--popen"]._replace(help="the probability of opening a gap, at every node of any model", default=None),
        BUILDING["--pextend"]._replace(default=None),
        BUILDING["--mx"],
        BUILDING["--mxfile"],
        Option("--maxinsertlen", "N", "count no insertion as longer than N on average", "max insert length: {}"),
    ),
    "other settings": (
        OPTIONS["--cpu"],
        OPTIONS["--seed"]._replace(help="for the random sequences; 0 picks one at random"),
        Option("--informat", "FORMAT", "any that hmmalign writes; otherwise it is recognised by content or name"),
        Option("--w_beta", "X", "the share of matches that may exceed MAXL", "window length tail mass: {:g} bits"),
        Option("--w_length", "N", "MAXL, the longest match of a nucleotide model", "window length : {}"),
    ),
}


def configure(parser: Parser) -> None:
    parser.banner = _BANNER
    parser.usage = "%(prog)s [options] MODELS ALIGNMENTS"
    parser.add_argument("models", metavar="MODELS", help="the file to write")
    parser.add_argument("alignments", metavar="ALIGNMENTS", help="Stockholm, aligned FASTA, A2M or Clustal; or -")
    hmmer_options.add_to(parser, _GROUPS)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    started = time.perf_counter()
    used = os.times()
    given = hmmer_options.Given(options, _GROUPS)
    given.refuse_together("--fast", "--hand")
    builder_options = building_options.builder_options(given)
    alphabet = building_options.alphabet(given)
    paths = {"MODELS": options.models, "-o": "-"} | {flag: given[flag] for flag in ("-o", "-O") if flag in given}
    if options.models == paths["-o"] == "-":
        raise InputError("the models and the summary can't both go to standard output; send the summary away with -o")
    with ExitStack() as stack:
        files = stack.enter_context(outputs.of_command(options, [options.alignments, given.get("--mxfile")]))
        streams = outputs.streams(files, paths, _KINDS)
        stack.enter_context(runtime(options))

        def send(flag: str, *pieces: bytes) -> None:
            if flag in streams:
                streams[flag].writelines(pieces)
                streams[flag].flush()

        def texts(number: int, product: BuildResult) -> dict[str, list[bytes]]:
            return {
                "-o": [_opening(options, given, product) if number == 1 else b"", _row(number, product)],
                "MODELS": [model_text(product.model)],
                "-O": list(stockholm.text(product.counted)) if product.counted else [],
            }

        choices = given.get("-n"), alphabet, given.get("--informat"), "-O" in streams
        for printed in build_each(options.alignments, builder_options, texts, *choices):
            for flag, pieces in printed.items():
                send(flag, *pieces)
        user, system = (now - then for now, then in zip(os.times()[:2], used[:2], strict=True))
        send("-o", f"\n{main_text.cpu_time(user, system, time.perf_counter() - started)}\n".encode())


def _opening(options: argparse.Namespace, given: hmmer_options.Given, first: BuildResult) -> bytes:
    lines = f"input alignment file: {options.alignments}", f"output HMM file: {options.models}", *given.header()
    settings = [f"{label}:".ljust(_LABEL_WIDTH) + text.lstrip() for label, text in (s.split(":", 1) for s in lines)]
    window = first.model.alphabet != AMINO
    return main_text.opening(_BANNER, settings) + (
        b"# idx name                  nseq  alen  mlen %seff_nseq re/pos description\n" % (b"    W " * window)
        + b"#---- -------------------- ----- ----- ----- %s-------- ------ -----------\n" % (b"----- " * window)
    )


def _row(number: int, product: BuildResult) -> bytes:
    model = product.model
    source = product.source
    sizes = model.sequences, product.columns, model.nodes, *([model.max_length] if model.alphabet != AMINO else [])
    numbers = "".join(f"{size:5} " for size in sizes)
    numbers += f"{model.effective_sequences:8.2f} {information(model) / model.nodes:6.3f}"
    return b"%-5d %-20s %s %s\n" % (number, encode(source.name), numbers.encode(), encode(source.description))
