"""The models that nhmmer searches with: read from a file, or built from its alignments or single sequences."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name
from biolanes.files.reading import open_input
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.formats import reading
from biolanes.protein.formats.hmm.reading import read_models, stored_at
from biolanes.protein.formats.hmm.sources import models_of
from biolanes.protein.formats.sequences.reading import NO_FM_INDEX
from biolanes.protein.programs.nucleotide_options import QueryOptions
from biolanes.protein.records import Model

_UNMARKED_ENDINGS = (".slx", ".selex", ".pb")
_FM_INDEX = b"\0\4\2"  # from its second byte: DNA, which has four letters of two bits
_SAMPLE_BYTES = 1 << 16


def query_models(queries: Any, options: QueryOptions) -> list[Model]:
    """Nucleotide models, each with its MAXL."""
    if isinstance(queries, str | os.PathLike):
        with _rereadable(queries) as path:
            return _of_file(path, options)
    if not isinstance(queries, Mapping):
        queries = [queries] if _is_source(queries) or not isinstance(queries, Iterable) else list(queries)
        if queries and all(isinstance(each, str | os.PathLike) for each in queries):
            return models_of([model for path in queries for model in query_models(path, options)], None)
        if not (queries and _is_source(queries[0])):
            return _ready(models_of(queries, None), "queries", options)
    from biolanes.protein.programs.nucleotide_building import given_sources

    return _built(*given_sources(queries, options), "queries", options)


def _is_source(query: object) -> bool:
    """Whether it is an alignment, or one of pyhmmer's sequences."""
    return hasattr(query, "names") or hasattr(query, "sequence")


def prepared(model: Model, alphabet: Alphabet, length: int | None = None, beta: float | None = None) -> Model:
    """The model against this alphabet's background. Its MAXL is `length`, or is made anew if `beta` is given."""
    longest = length or (None if beta else model.max_length)
    if not longest:
        from biolanes.protein.builder.models import longest_match

        longest = longest_match(model.transitions, BuilderOptions(w_beta=beta) if beta else BuilderOptions())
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


def _of_file(path: FilePath, options: QueryOptions) -> list[Model]:
    name = input_name(path)
    kind, window = _kind_of(path)
    if kind in (reading.MODELS, reading.BINARY_MODELS) and not options.format:
        return _ready(read_models(path, complete=True) if options.complete else models_of(path, None), name, options)
    if window and not kind and not options.format and not name.lower().endswith(_UNMARKED_ENDINGS):
        if window.text.startswith(b"INFERNAL"):
            raise InputError(f"{name}: holds covariance models; `cmconvert --fhmm` takes their profile HMMs out")
        if not window.end:
            raise InputError(f"{name}: holds no queries")
        raise window.refusal(kind, "models, an alignment or sequences (SELEX and PSI-BLAST need --qformat)")
    from biolanes.protein.programs.nucleotide_building import read_sources

    return _built(*read_sources(path, kind, options), name, options)


def _built(sources: list[Any], alphabet: Alphabet, name: str, options: QueryOptions) -> list[Model]:
    from biolanes.protein.programs.nucleotide_building import build_models

    if not sources:
        raise InputError(f"{name}: holds no queries")
    return build_models(sources, searchable(alphabet, name, options.background), options.builder, name)


def _ready(models: list[Model], name: str, options: QueryOptions) -> list[Model]:
    """Models that were given or read, with the background and the MAXL that the options ask for."""
    alphabet = searchable(models[0].alphabet, name, options.background)
    if options.alphabet and options.alphabet.name != alphabet.name:
        raise InputError(f"{name}: holds models of {alphabet.name}, so leave out --{options.alphabet.name.lower()}")
    if options.single:
        raise InputError(f"{name}: holds models, which --qsingle_seqs can't be used with")
    return [prepared(model, alphabet, options.builder.w_length, options.w_beta) for model in models]
