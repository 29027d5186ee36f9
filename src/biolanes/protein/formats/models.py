"""Reads profile HMMs from HMMER3 and HMMER2 text files."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

import numpy as np

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath, open_input
from biolanes.protein.formats import reading
from biolanes.protein.formats.model_header import UNCALIBRATED, ModelError
from biolanes.protein.formats.model_record import parse_models
from biolanes.protein.records import Model

__all__ = ["UNCALIBRATED", "read_models", "read_text"]

T = TypeVar("T")

_PIECE_BYTES = 1 << 21
_AHEAD = 4  # headers are parsed under the GIL, so more threads than this would only wait


def read_models(path: FilePath, *, complete: bool = False, threads: int | None = None) -> list[Model]:
    """Read all the models of a file, which may mix versions of the format but not alphabets.

    HMMER2 models are converted as HMMER 3 converts them. They, and HMMER3 models without STATS lines, have
    `calibration is UNCALIBRATED`, and need `calibrating.calibrated` before a search. Unless `complete`, what a
    search does without is left out: insert emissions, the map, and the lines on how a model was made.
    """
    with open_input(path) as stream:
        models = read_text(stream, partial(parse_models, complete=complete), threads)
    if other := next((model for model in models if model.alphabet != models[0].alphabet), None):
        raise InputError(
            f"{stream.name}: model {other.name} has the {other.alphabet.name} alphabet, "
            f"but {models[0].name} has the {models[0].alphabet.name} alphabet"
        )
    return models


def _check_opening(window: reading.Window) -> None:
    kind = window.recognise()
    if window.final and not window.end:
        raise InputError(f"{window.name}: is empty, and should hold {reading.MODELS}")
    if kind == reading.BINARY_MODELS:
        raise InputError(f"{window.name}: holds {kind}; give the text file, which `hmmconvert` can write")
    if kind != reading.MODELS:
        swapped = kind in (reading.FASTA, reading.EMBL, reading.GENBANK)
        raise window.refusal(kind, reading.MODELS, reading.SWAPPED if swapped else "")


def read_text(stream: reading.Source, read: Callable[[bytes], list[T]], threads: int | None = None) -> list[T]:
    """All that `read` makes of a text file's pieces, each of whole models. It may raise `ModelError`."""
    window = reading.Window(stream, _PIECE_BYTES)
    _check_opening(window)
    models: list[T] = []
    line, pieces, parse = window.first_line, _pieces(window), partial(_parse, read=read)
    serial = (parse(piece) for piece in pieces)
    with closing(serial if window.final else flow.map(parse, pieces, ahead=_AHEAD, threads=threads)) as parsed:
        for found, lines, error in parsed:
            line += lines
            if error:
                raise InputError(f"{window.name}, line {line}: {error}")
            models += found
    return models


def _pieces(window: reading.Window) -> Iterator[bytes]:
    """The file's text, cut after the lines that end models."""
    while not window.final:
        last = window.text.rfind(b"\n//", 0, window.end)
        cut = 0 if last < 0 else window.text.index(b"\n", last + 1) + 1
        if cut:
            yield bytes(memoryview(window.text)[:cut])
        window.advance(cut)
    yield bytes(memoryview(window.text)[: window.end])


def _parse(piece: bytes, read: Callable[[bytes], list[T]]) -> tuple[list[T], int, ModelError | None]:
    """The models of a piece and its number of lines or, with an error, the number of lines before the error."""
    try:
        models, end, error = read(piece), len(piece), None
    except ModelError as caught:
        models, end, error = [], min(caught.position, len(piece) - 1), caught
    return models, int(np.count_nonzero(np.frombuffer(piece, np.uint8, end) == ord("\n"))), error
