"""nhmmer's queries that are not models yet: reads their sequences or alignments, and builds models of them."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any, SupportsBytes

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.files.reading import open_input
from biolanes.protein.alphabet import AMINO, DNA, RNA, Alphabet
from biolanes.protein.builder import models as builder
from biolanes.protein.builder.batches import build_in_batches
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.builder.substitution import substitutions
from biolanes.protein.formats import reading
from biolanes.protein.formats.msa.reading import GAPS, digitize, read_alignments
from biolanes.protein.formats.msa.writing import Alignment
from biolanes.protein.formats.sequences.fragments import read_fragments
from biolanes.protein.pipeline.calibration import calibrate
from biolanes.protein.programs import hmmbuild
from biolanes.protein.programs.nucleotide_options import QueryOptions
from biolanes.protein.programs.phmmer import QuerySequence, read_queries
from biolanes.protein.records import Label, Model

_SEQUENCE_FORMATS = ("fasta", "embl", "uniprot", "genbank", "ddbj")

Source = Alignment | QuerySequence
Sources = tuple[list[Source], Alphabet]


def read_sources(path: FilePath, kind: str | None, options: QueryOptions) -> Sources:
    """The queries of a file, whose start shows this `kind` of content."""
    format = options.format and options.format.lower()
    name = input_name(path)
    stem, ending = os.path.splitext(os.path.basename(path))
    if not format and kind == reading.FASTA and ending.lower() != ".a2m":
        format = "afa" if options.single else _format_of_fasta(path, ending.lower())
    is_flat = kind in (reading.EMBL, reading.GENBANK)
    try:
        if format in _SEQUENCE_FORMATS or is_flat or (format == "afa" and options.single):
            return _sequences(path, format, options)
        return _alignments(read_alignments(path, format=format), name, "_".join(stem.split()), options)
    except InputError as error:  # Some messages are worded for hmmbuild, or name only a query.
        text = str(error).replace("--informat", "--qformat")
        raise InputError(f"{name}: {text}{reading.SWAPPED}" if text.startswith("query ") else text) from None


def given_sources(queries: Mapping[str, Any] | list[Any], options: QueryOptions) -> Sources:
    """The queries of a mapping, or of a list of alignments or of pyhmmer's sequences."""
    if not isinstance(queries, Mapping) and all(hasattr(each, "names") for each in queries):
        return _alignments(map(hmmbuild.as_alignment, queries), "queries", "Query", options)
    return _sequences(queries, None, options)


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


def _sequences(source: Any, format: str | None, options: QueryOptions) -> Sources:
    alphabet = options.alphabet
    if alphabet is None:
        letters = _first_letters(source, format)
        alphabet = AMINO if letters & set("EFJLOPQZ") else RNA if "U" in letters and "T" not in letters else DNA
    return list(read_queries(source, format, alphabet)), alphabet


def _first_letters(source: Any, format: str | None) -> set[str]:
    """The letters at the start of a file, of a mapping or of a list of pyhmmer's sequences. They show the alphabet."""
    if isinstance(source, list):
        first = source[0].textize() if hasattr(source[0], "textize") else source[0]
        return set(getattr(first, "sequence", "").upper())
    if isinstance(source, Mapping):
        first = next(iter(source.values()), "")
        text = bytes(first).decode("latin-1") if isinstance(first, bytearray | SupportsBytes) else str(first)
        return set(text.upper())
    with warnings.catch_warnings(action="ignore"), closing(read_fragments(source, AMINO, format)) as fragments:
        return {AMINO.symbols[code] for each in islice(fragments, 1) for code in set(each.residues.tobytes())}


def _alignments(each: Iterator[Alignment], source: str, fallback: str, options: QueryOptions) -> Sources:
    alignments = list(each if options.single else hmmbuild.named(each, source, None, fallback))
    alphabet = options.alphabet or hmmbuild.alphabet_of(alignments[0], source)
    sources: list[Source] = []
    for alignment in alignments:
        if options.single or (options.builder.singlemx and len(alignment) == 1):
            for label, codes in zip(alignment.labels, digitize(alignment, alphabet), strict=True):
                if len(residues := codes[builder.is_residue(codes, alphabet)]):
                    sources.append(QuerySequence(Label(label.name, "", ""), residues))
        else:
            sources.append(alignment)
    return sources, alphabet


def build_models(sources: list[Source], alphabet: Alphabet, options: BuilderOptions, name: str) -> list[Model]:
    """Calibrated models. The options of gaps and of substitutions apply to single sequences alone."""
    scores = substitutions(alphabet, options)

    def columns(source: Source) -> int:
        return source.letters.shape[1] if isinstance(source, Alignment) else len(source.residues)

    def build(source: Source) -> Model:
        if not isinstance(source, Alignment):
            return builder.from_sequence(source.label.name, source.residues, alphabet, scores, options)
        try:
            return builder.from_alignment(source, alphabet, options).model
        except InputError as error:
            raise InputError(f"{name}: can't build a model of {source.name}: {error}") from None

    def build_some(batch: list[Source]) -> list[Model]:
        fitted = calibrate(list(map(build, batch)), options.calibration)
        return [hmmbuild.adjusted(model, BuilderOptions()) for model in fitted]

    return build_in_batches(sources, build_some, columns)
