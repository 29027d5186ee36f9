"""The models that nhmmer searches with: read from a file, or built from its alignments or single sequences."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.files.reading import open_input
from biolanes.protein.alphabet import AMINO, DNA, RNA, Alphabet
from biolanes.protein.builder import models as builder
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.builder.substitution import substitutions
from biolanes.protein.formats import reading
from biolanes.protein.formats.hmm.reading import read_models, stored_at
from biolanes.protein.formats.hmm.sources import models_of
from biolanes.protein.formats.msa.reading import GAPS, digitize, read_alignments
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.formats.sequences.fragments import read_fragments
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.programs import hmmbuild
from biolanes.protein.programs.phmmer import QuerySequence, read_queries
from biolanes.protein.records import Label, Model

_SEQUENCE_FORMATS = ("fasta", "embl", "uniprot", "genbank", "ddbj")
_SAMPLE_BYTES = 1 << 16

Source = Model | Alignment | QuerySequence


class QueryOptions(NamedTuple):
    """How the queries are read, and how models are made of them."""

    format: str | None = None
    alphabet: Alphabet | None = None  # if it is asserted
    single: bool = False  # whether an alignment's rows are queries of their own
    builder: BuilderOptions = BuilderOptions()
    w_beta: float | None = None  # if given, models that were read get a new MAXL too
    background: FilePath | None = None
    complete: bool = False  # whether the models are to be written


def query_models(queries: Any, options: QueryOptions) -> list[Model]:
    """Calibrated nucleotide models, each with its MAXL."""
    if isinstance(queries, str | os.PathLike):
        name = input_name(queries)
        with _rereadable(queries) as path:
            sources, alphabet = _read(path, options)
    else:
        name = "queries"
        sources, alphabet = _given(queries, options)
    if not sources:
        raise InputError(f"{name}: holds no queries")
    alphabet = searchable(alphabet, name, options.background)
    if not isinstance(sources[0], Model):
        return _built(sources, alphabet, options.builder, name)
    if options.single:
        raise InputError(f"{name}: holds models, which --qsingle_seqs can't be used with")
    is_given = bool(options.builder.w_length or options.w_beta)
    lengths = options.builder if is_given else BuilderOptions()
    return [prepared(model, alphabet, lengths if is_given or not model.max_length else None) for model in sources]


def prepared(model: Model, alphabet: Alphabet, lengths: BuilderOptions | None) -> Model:
    """The model against this alphabet's background, and with a new MAXL if there are `lengths` to make it by."""
    longest = builder.longest_match(model.transitions, lengths) if lengths else model.max_length
    return replace(model, alphabet=alphabet, max_length=longest)


def searchable(alphabet: Alphabet, source: str, background: FilePath | None) -> Alphabet:
    """Refuse proteins, and give the alphabet the background that a file has."""
    if alphabet == AMINO:
        raise InputError(f"{source}: holds proteins, not DNA or RNA; hmmsearch, hmmscan and phmmer are for those")
    if background is None:
        return alphabet
    from biolanes.protein.formats.background import read_background

    return alphabet._replace(background=read_background(background, alphabet))


@contextmanager
def _rereadable(path: FilePath) -> Iterator[FilePath]:
    """The path itself or, for a pipe, that of a copy, since what a file holds is found out before it is read."""
    if os.fspath(path) != "-" and (os.path.isfile(stored_at(path)) or os.path.isdir(path)):
        yield path
        return
    import tempfile

    with open_input(path) as stream, tempfile.TemporaryDirectory() as folder:
        copy = os.path.join(folder, "Query")
        with open(copy, "wb") as file:
            shutil.copyfileobj(stream, file)
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(copy, stream.name)) from None


def _kind_of(path: FilePath) -> str | None:
    if os.path.isdir(path):
        return reading.MODELS
    with open_input(stored_at(path)) as stream, warnings.catch_warnings(action="ignore"):
        return reading.Window(stream, _SAMPLE_BYTES).recognise()


def _read(path: FilePath, options: QueryOptions) -> tuple[list[Any], Alphabet]:
    format = options.format and options.format.lower()
    kind = _kind_of(path)
    if kind in (reading.MODELS, reading.BINARY_MODELS) and not format:
        found = read_models(path, complete=True) if options.complete else models_of(path, None)
        return found, _agreed(found[0].alphabet, options.alphabet, input_name(path))
    if format in _SEQUENCE_FORMATS or (not format and kind in (reading.EMBL, reading.GENBANK)):
        return _sequences(path, format, options)
    is_plain_fasta = not format and kind == reading.FASTA and not os.fspath(path).lower().endswith((".a2m", ".a3m"))
    if is_plain_fasta and (options.single or not _is_aligned(path)):
        return _sequences(path, "afa" if options.single else None, options)
    stem = os.path.splitext(os.path.basename(path))[0]
    return _alignments(read_alignments(path, format=format), input_name(path), "_".join(stem.split()), options)


def _is_aligned(path: FilePath) -> bool:
    """Whether a FASTA file is an alignment. One that has rows of one length but no gaps is refused."""
    try:
        with warnings.catch_warnings(action="ignore"):
            (rows,) = read_alignments(path, format="afa")
    except InputError:
        return False
    if len(rows) > 1 and not np.isin(rows.letters, list(GAPS)).any():
        raise InputError(
            f"{input_name(path)}: its sequences are equally long, so they may be an alignment or separate queries; "
            "say which with --qformat afa or --qformat fasta"
        )
    return len(rows) > 1


def _agreed(alphabet: Alphabet, asserted: Alphabet | None, source: str) -> Alphabet:
    if asserted and alphabet not in (asserted, AMINO):
        raise InputError(f"{source}: holds models of {alphabet.name}, but {asserted.name} was asserted")
    return alphabet


def _sequences(source: Any, format: str | None, options: QueryOptions) -> tuple[list[Any], Alphabet]:
    alphabet = options.alphabet
    if alphabet is None:
        letters = _first_letters(source, format)
        alphabet = AMINO if letters & set("EFJLOPQZ") else RNA if "U" in letters and "T" not in letters else DNA
    return list(read_queries(source, format, alphabet)), alphabet


def _first_letters(source: Any, format: str | None) -> set[str]:
    """The letters at the start of a file or of a mapping, which show its alphabet."""
    if isinstance(source, Mapping):
        return set(str(next(iter(source.values()), "")).upper())
    with warnings.catch_warnings(action="ignore"), closing(read_fragments(source, AMINO, format)) as fragments:
        return {AMINO.symbols[code] for each in islice(fragments, 1) for code in set(each.residues.tobytes())}


def _alignments(
    each: Iterator[Alignment], source: str, fallback: str, options: QueryOptions
) -> tuple[list[Any], Alphabet]:
    alignments = list(each if options.single else hmmbuild.named(each, source, None, fallback))
    alphabet = options.alphabet or hmmbuild.alphabet_of(alignments[0], source)
    sources: list[Source] = []
    for alignment in alignments:
        if options.single or (options.builder.singlemx and len(alignment) == 1):
            for label, codes in zip(alignment.labels, digitize(alignment, alphabet), strict=True):
                is_residue = (codes != alphabet.gap) & (codes != len(alphabet.symbols) - 1)
                sources += [QuerySequence(Label(label.name, "", ""), codes[is_residue])] * bool(is_residue.any())
        else:
            sources.append(alignment)
    return sources, alphabet


def _given(queries: Any, options: QueryOptions) -> tuple[list[Any], Alphabet]:
    if isinstance(queries, Mapping):
        return _sequences(queries, None, options)
    is_one = hasattr(queries, "names") or not isinstance(queries, Iterable)
    listed = [queries] if is_one else list(queries)
    if listed and hasattr(listed[0], "names"):
        return _alignments(map(hmmbuild.as_alignment, listed), "queries", "Query", options)
    found = models_of(listed, None)
    return found, _agreed(found[0].alphabet, options.alphabet, "queries")


def _built(sources: list[Any], alphabet: Alphabet, options: BuilderOptions, name: str) -> list[Model]:
    """The options of gaps and of substitutions apply to single sequences alone."""
    scores = substitutions(alphabet, options)

    def columns(source: Any) -> int:
        return source.letters.shape[1] if isinstance(source, Alignment) else len(source.residues)

    def build(source: Any) -> Model:
        if not isinstance(source, Alignment):
            return builder.from_sequence(source.label.name, source.residues, alphabet, scores, options)
        try:
            return builder.from_alignment(source, alphabet, options).model
        except InputError as error:
            raise InputError(f"{name}: can't build a model of {source.name}: {error}") from None

    def build_some(step: list[int]) -> list[Model]:
        fitted = calibrate([build(sources[number]) for number in step], options.calibration)
        return [hmmbuild.adjusted(model, BuilderOptions()) for model in fitted]

    steps = hmmbuild.calibration_batches(range(len(sources)), lambda number: columns(sources[number]))
    with flow.Processes(build_some, seconds=hmmbuild.SECONDS_PER_COLUMN * sum(map(columns, sources))) as workers:
        return list(chain.from_iterable(workers.map(build_some, steps)))
