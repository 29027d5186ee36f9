"""The models that nhmmer searches with: read from a file, or built from its alignments or single sequences."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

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
from biolanes.protein.formats.sequences.reading import NO_FM_INDEX
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.programs import hmmbuild
from biolanes.protein.programs.phmmer import QuerySequence, read_queries
from biolanes.protein.records import Label, Model

_SEQUENCE_FORMATS = ("fasta", "embl", "uniprot", "genbank", "ddbj")
_UNMARKED_ENDINGS = (".slx", ".selex", ".pb")
_FM_INDEX = b"\0\4\2"  # from its second byte: DNA, which has four letters of two bits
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
    """Nucleotide models, each with its MAXL."""
    if isinstance(queries, list | tuple) and queries and all(isinstance(each, str | os.PathLike) for each in queries):
        return models_of([model for path in queries for model in query_models(path, options)], None)
    if isinstance(queries, str | os.PathLike):
        name = input_name(queries)
        with _rereadable(queries) as path:
            try:
                sources, alphabet = _read(path, options)
            except InputError as error:  # Some messages are worded for hmmbuild, or name only a query.
                text = str(error).replace("--informat", "--qformat")
                raise InputError(f"{name}: {text}{reading.SWAPPED}" if text.startswith("query ") else text) from None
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


def _kind_of(path: FilePath) -> tuple[str | None, reading.Window | None]:
    """What a file holds, and its start."""
    if os.path.isdir(path):
        return reading.MODELS, None
    with open_input(stored_at(path)) as stream, warnings.catch_warnings(action="ignore"):
        window = reading.Window(stream, _SAMPLE_BYTES)
        return window.recognise(), window


def check_targets(sequences: object) -> None:
    """Refuse two kinds of target file before the queries are read, which would take long or fail less clearly."""
    if not (isinstance(sequences, str | os.PathLike) and os.fspath(sequences) != "-" and os.path.isfile(sequences)):
        return
    with open_input(sequences) as stream:
        start = stream.read(8)
    if start[1:4] == _FM_INDEX:
        raise InputError(f"{stream.name}: {NO_FM_INDEX}")
    if start.startswith(b"HMMER"):
        raise InputError(f"{stream.name}: holds {reading.MODELS}, not sequences{reading.SWAPPED}")


def _read(path: FilePath, options: QueryOptions) -> tuple[list[Any], Alphabet]:
    format = options.format and options.format.lower()
    name = input_name(path)
    stem, ending = os.path.splitext(os.path.basename(path))
    kind, window = _kind_of(path)
    if kind in (reading.MODELS, reading.BINARY_MODELS) and not format:
        found = read_models(path, complete=True) if options.complete else models_of(path, None)
        return found, _agreed(found[0].alphabet, options.alphabet, name)
    if window and not kind and not format and ending.lower() not in _UNMARKED_ENDINGS:
        if window.text.startswith(b"INFERNAL"):
            raise InputError(f"{name}: holds covariance models; `cmconvert --fhmm` takes their profile HMMs out")
        if not window.end:
            raise InputError(f"{name}: holds no queries")
        raise window.refusal(kind, "models, an alignment or sequences (SELEX and PSI-BLAST need --qformat)")
    if not format and kind == reading.FASTA and ending.lower() != ".a2m":
        format = "afa" if options.single else _format_of_fasta(path, ending.lower())
    if format in _SEQUENCE_FORMATS or kind in (reading.EMBL, reading.GENBANK) or (format == "afa" and options.single):
        return _sequences(path, format, options)
    return _alignments(read_alignments(path, format=format), name, "_".join(stem.split()), options)


def _format_of_fasta(path: FilePath, ending: str) -> str:
    """Whether FASTA holds sequences or an alignment. Rows of one length without gaps may be either, and are refused.

    One sequence is never an alignment, though AlphaFold 3 calls its file query.a3m.
    """
    with open_input(path) as stream:
        rows = [b"".join(record.split(b"\n")[1:]).translate(None, b" \t\r") for record in stream.read().split(b"\n>")]
    has_gaps = any(gap in row for row in rows for gap in GAPS)
    if len(rows) > 1 and has_gaps and ending == ".a3m":
        return "a3m"
    if len(rows) == 1 or len(set(map(len, rows))) > 1:
        return "fasta"
    if not has_gaps:
        raise InputError(
            f"{stream.name}: its sequences are equally long, so they may be an alignment or separate queries; "
            "say which with --qformat afa or --qformat fasta"
        )
    return "afa"


def _agreed(alphabet: Alphabet, asserted: Alphabet | None, source: str) -> Alphabet:
    if asserted and alphabet not in (asserted, AMINO):
        raise InputError(f"{source}: holds models of {alphabet.name}, so leave out --{asserted.name.lower()}")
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
    is_one = hasattr(queries, "names") or hasattr(queries, "sequence") or not isinstance(queries, Iterable)
    listed = [queries] if is_one else list(queries)
    if listed and hasattr(listed[0], "names"):
        return _alignments(map(hmmbuild.as_alignment, listed), "queries", "Query", options)
    if listed and hasattr(listed[0], "sequence"):  # pyhmmer's sequences
        texts = (each.textize() if hasattr(each, "textize") else each for each in listed)
        return _sequences({os.fsdecode(each.name): each.sequence for each in texts}, None, options)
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
