"""hmmbuild: a profile HMM for each alignment. The command and the library call both run `build_each`."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.protein.alphabet import AMINO, DNA, RNA, Alphabet
from biolanes.protein.builder import models
from biolanes.protein.builder.batches import SECONDS_PER_BATCH, calibration_batches
from biolanes.protein.builder.options import BuilderOptions, validate_builder_options
from biolanes.protein.builder.substitution import substitutions
from biolanes.protein.formats.msa.reading import digitize, read_alignments
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.pipeline.msa import merge
from biolanes.protein.pipeline.profile import symbols_of
from biolanes.protein.records import Label, Model
from biolanes.protein.statistics import Floats

T = TypeVar("T")
Alignments = FilePath | Alignment | Iterable[Alignment]
_Batch = list[tuple[int, Alignment]]  # each with its number in the file

ALPHABETS = {"amino": AMINO, "dna": DNA, "rna": RNA}

_SAMPLED_BATCHES = 4
_COMPRESSION = 3  # a file may hold this many letters in each byte


class BuildResult(NamedTuple):
    """A model, with what hmmbuild's summary and its -O option need of the alignment."""

    model: Model
    source: Label  # the alignment's label
    columns: int
    counted: Alignment | None  # the alignment as it was counted, with its weights, if that was asked for


def build(
    alignments: Alignments,
    *,
    name: str | None = None,
    alphabet: str | None = None,
    informat: str | None = None,
    threads: int | None = None,
    **options: Any,
) -> list[Model]:
    """Make a calibrated profile HMM from each alignment, as HMMER 3.4's hmmbuild does.

    Args:
        alignments: A file of alignments (docs/hmmbuild.md lists the formats), or alignments from `align`,
            `read_alignments` or pyhmmer.
        name: For the only model. By default it has its alignment's name, or else its file's.
        alphabet: "amino", "dna" or "rna". By default the first alignment shows it.
        informat: The file's format, which is otherwise recognised.
        threads: By default, as many as this process may use. The result does not depend on it.
        **options: HMMER's options under their own names, such as hand=True, symfrac=0.6, wgsc=True or eset=5.

    Raises:
        InputError: An alignment or an option can't be used.
    """
    builder_options = validate_builder_options(options)
    with flow.Runtime(threads=threads, device="cpu"):
        return list(build_each(alignments, builder_options, _model_of, name, alphabet, informat))


def _model_of(number: int, result: BuildResult) -> Model:
    return result.model


def build_each(
    alignments: Alignments,
    builder_options: BuilderOptions,
    report: Callable[[int, BuildResult], T],
    name: str | None,
    alphabet_name: str | None,
    format: str | None,
    resave: bool = False,
) -> Iterator[T]:
    """Yield what `report` makes of each model and its number, in order. It may run in a worker process.

    Only a few alignments are in memory at a time.
    """
    if alphabet_name is not None and alphabet_name.lower() not in ALPHABETS:
        raise InputError(f"the alphabet must be one of {', '.join(ALPHABETS)}, not {alphabet_name!r}")
    if name is not None and name.split() != [name]:
        raise InputError(f"a model's name must be one word, not {name!r}")
    each: Iterator[Alignment]
    if isinstance(alignments, str | os.PathLike):
        source = input_name(alignments)
        each = read_alignments(alignments, format=format)
        fallback = "" if alignments == "-" else "_".join(os.path.splitext(os.path.basename(source))[0].split())
    else:
        source = "alignments"
        fallback = "model"
        is_one = hasattr(alignments, "names") or not isinstance(alignments, Iterable)
        each = map(as_alignment, [alignments] if is_one else alignments)  # type: ignore[arg-type]
    with_names = named(each, source, name, fallback)
    first = next(with_names)
    alphabet = ALPHABETS[alphabet_name.lower()] if alphabet_name else alphabet_of(first, source)
    scores = substitutions(alphabet, builder_options) if builder_options.singlemx else None

    def build_some(step: _Batch) -> list[T]:
        results = []
        for _, alignment in step:
            try:
                results.append(_build_one(alignment, alphabet, builder_options, scores, name, resave))
            except InputError as error:
                raise InputError(f"{source}: can't build a model of {alignment.name}: {error}") from None
        fitted = calibrate([result.model for result in results], builder_options.calibration)
        return [
            report(number, result._replace(model=adjusted(model, builder_options)))
            for (number, _), result, model in zip(step, results, fitted, strict=True)
        ]

    numbered = enumerate(chain([first], with_names), 1)
    steps = calibration_batches(numbered, lambda pair: pair[1].letters.shape[1])
    return _shared_out(build_some, steps, alignments)


def as_alignment(alignment: Any) -> Alignment:
    """An alignment of biolanes as it is, or one of pyhmmer by way of Stockholm, which keeps its annotation."""
    if isinstance(alignment, Alignment):
        return alignment
    if not (hasattr(alignment, "names") and hasattr(alignment, "write")):
        raise TypeError(
            "alignments must be a path, or alignments from protein.align, protein.read_alignments or pyhmmer, "
            f"not {type(alignment).__name__}"
        )
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="pyhmmer-", suffix=".sto") as file:
        alignment.write(file, "stockholm")
        file.flush()
        (read,) = read_alignments(file.name, format="stockholm")
    return read


def _shared_out(build_some: Callable[[_Batch], list[T]], steps: Iterator[_Batch], source: Alignments) -> Iterator[T]:
    """Build the batches in parallel. The first few, and the size of the file, tell how long that will take."""
    opening = list(islice(steps, _SAMPLED_BATCHES))
    sampled = [alignment.letters for step in opening for _, alignment in step]
    letters = sum(each.size for each in sampled)
    seconds: float | None = None
    if len(opening) < _SAMPLED_BATCHES:
        seconds = 0 if len(opening) == 1 else SECONDS_PER_BATCH
    elif isinstance(source, str | os.PathLike) and os.path.isfile(source):
        seconds = SECONDS_PER_BATCH * len(opening) * max(_COMPRESSION * os.path.getsize(source) / max(letters, 1), 1)
    steps = chain(iter(opening), steps)
    del opening, sampled
    with (
        flow.Processes(build_some, seconds=seconds) as workers,
        closing(workers.map(build_some, steps, ahead=3 * workers.count)) as built,
    ):
        yield from chain.from_iterable(built)


def named(each: Iterator[Alignment], source: str, name: str | None, fallback: str) -> Iterator[Alignment]:
    """Give each alignment the name that its model will have. Only a lone alignment may lack one of its own."""
    opening = list(islice(each, 2))
    if not opening:
        raise InputError(f"{source}: holds no alignment")
    if len(opening) == 1:
        if not (name := name or opening[0].name or fallback):
            raise InputError(f"{source}: the alignment has no name; give it one with -n")
        yield replace(opening[0], name=name)
        return
    if name:
        raise InputError(f"{source}: holds several alignments, so one name can't be given to its model")
    for number, alignment in enumerate(chain(opening, each), 1):
        if not alignment.name:
            raise InputError(f"{source}: alignment {number} has no name (#=GF ID), which each of several needs")
        yield alignment


def alphabet_of(alignment: Alignment, source: str) -> Alphabet:
    """Guess the alphabet from the composition of about a million letters."""
    sample = alignment.letters[:: alignment.letters.size // 1_000_000 + 1].tobytes().upper()
    counts = np.bincount(np.frombuffer(sample, np.uint8), minlength=128)

    def count(letters: bytes) -> int:
        return int(counts[list(letters)].sum())

    letters = int(counts[ord("A") : ord("Z") + 1].sum()) - count(b"NX")
    if letters > 10 and count(b"ACGTU") >= 0.9 * letters and all(map(count, (b"A", b"C", b"G", b"TU"))):
        return RNA if count(b"U") > count(b"T") else DNA
    if count(b"EFIJLOPQZ") or not sample:
        return AMINO
    raise InputError(f"{source}: can't tell whether it holds protein, DNA or RNA; say so with --amino, --dna or --rna")


def _build_one(
    alignment: Alignment,
    alphabet: Alphabet,
    builder_options: BuilderOptions,
    scores: Floats | None,
    name: str | None,
    resave: bool,
) -> BuildResult:
    """Build one uncalibrated model. With substitution `scores`, a lone sequence is modelled as phmmer models it."""
    source = Label(alignment.name, alignment.accession, alignment.description)
    columns = alignment.letters.shape[1]
    if scores is not None and len(alignment) == 1:
        (codes,) = digitize(alignment, alphabet)
        if not len(residues := codes[models.is_residue(codes, alphabet)]):
            raise InputError("it is empty")
        model = models.from_sequence(name or alignment.labels[0].name, residues, alphabet, scores, builder_options)
        return BuildResult(replace(model, effective_sequences=1), source, columns, None)
    model, paths, weights = models.from_alignment(alignment, alphabet, builder_options)
    if not resave:
        return BuildResult(model, source, columns, None)
    labels = [Label(label.name, "", "") for label in alignment.labels]
    weighted = alignment.weights is not None or (
        len(labels) > 1 and not (builder_options.wnone or builder_options.wgiven)
    )
    counted = replace(
        merge([paths], labels, alphabet, model.nodes, unscored=len(labels), every_node=False),
        weights=weights if weighted else None,
        **source._asdict(),
    )
    return BuildResult(model, source, columns, counted)


def adjusted(model: Model, builder_options: BuilderOptions) -> Model:
    """Apply the changes that HMMER makes after calibration.

    Masked nodes, except the last node, emit the background. --popen and --pextend set the gap probabilities.
    """
    if model.mask:
        model.match[1:-1][[mark == "m" for mark in model.mask[:-1]]] = symbols_of(model.alphabet).background
    if builder_options.popen is None and builder_options.pextend is None:
        return model
    return replace(
        model, transitions=models.with_gaps(model.transitions, builder_options.popen, builder_options.pextend)
    )
