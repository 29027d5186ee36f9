"""Reads profile HMMs from HMMER3's text and binary files, and from HMMER2's text."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple, TypeVar

from biolanes import flow
from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.files.reading import Input, open_input
from biolanes.protein.formats import reading
from biolanes.protein.formats.hmm.header import ModelError
from biolanes.protein.formats.hmm.parsing import outlines_of, parse_models
from biolanes.protein.records import Model

T = TypeVar("T")

BINARY_MARK = b"\xed\xed\xe8"
"""Follows the first byte of a binary model, which gives its version."""

_PIECE_BYTES = 1 << 20
_SECONDS_PER_BYTE = 3e-10  # the part of the parsing that runs without the GIL
_AHEAD = 4  # headers are parsed under the GIL, so more threads than this would only wait


class Entry(NamedTuple):
    """A model of a file, whose numbers may not have been read yet."""

    name: str
    accession: str | None
    offset: int  # in bytes
    read: Callable[[], Model]  # the complete model


def read_models(path: FilePath, *, complete: bool = False, threads: int | None = None) -> list[Model]:
    """Read all the models of a file, or of a folder's .hmm files. They may mix versions of the format, not alphabets.

    HMMER2 models are converted as HMMER 3 converts them. They, and HMMER3 models without STATS lines, have
    `calibration is UNCALIBRATED`, and are calibrated when a search starts. Unless `complete`, what a search does
    without is left out: insert emissions, the map, and the lines on how a model was made.
    """

    def read_file(file: FilePath) -> list[Model]:
        return [model for batch in model_batches(file, complete=complete, threads=threads) for model in batch]

    if os.fspath(path) != "-" and os.path.isdir(path):
        from biolanes.protein.formats.hmm.folders import read_folder

        return read_folder(os.fspath(path), read_file)
    return read_file(path)


def stored_at(path: FilePath) -> str:
    """The path to read: the file itself or, if it was deleted or emptied after pressing, its .h3m file."""
    name = os.fspath(path)
    if name == "-" or not os.path.exists(f"{name}.h3m"):
        return name
    is_gone = not os.path.exists(name) or (os.path.isfile(name) and not os.path.getsize(name))
    return f"{name}.h3m" if is_gone else name


def model_batches(
    path: FilePath, *, complete: bool = False, threads: int | None = None
) -> Generator[list[Model], None, None]:
    """Yield the models of `read_models` in batches of a few megabytes."""
    with open_input(stored_at(path)) as stream, reading.within_memory(stream.name):
        first = None
        if _is_binary(stream):
            batches = ([model for _, model in part] for part in _binary_parts(stream, complete))
        else:
            batches = _text_batches(stream, partial(parse_models, complete=complete), threads)
        with closing(batches):
            for batch in filter(None, batches):
                first = first or batch[0]
                if other := next((model for model in batch if model.alphabet != first.alphabet), None):
                    raise InputError(
                        f"{stream.name}: model {other.name} has the {other.alphabet.name} alphabet, "
                        f"but {first.name} has the {first.alphabet.name} alphabet"
                    )
                yield batch


def model_entries(path: FilePath) -> Iterator[Entry]:
    """Yield each model's name and offset. Of a text file only the headers are parsed, which is many times faster."""
    with open_input(stored_at(path)) as stream, reading.within_memory(stream.name):
        if _is_binary(stream):
            for part in _binary_parts(stream, complete=True):
                yield from (Entry(each.name, each.accession, at, partial(_itself, each)) for at, each in part)
            return
        window = _opened(stream)
        line = window.first_line
        offset = window.dropped

        def read(piece: bytes, line: int, start: int, end: int) -> Model:
            models, lines, error = _parse(piece[start:end] + b"\n", partial(parse_models, complete=True))
            if error:
                raise InputError(f"{stream.name}, line {line + reading.line_count(piece, start) + lines}: {error}")
            return models[0]

        for piece in _pieces(window):
            outlines, error = outlines_of(piece)
            for header, _, end, _ in outlines:
                name, accession = (reading.decode(header.word(tag)) for tag in (b"NAME", b"ACC"))
                entry = Entry(
                    name, accession or None, offset + header.start, partial(read, piece, line, header.start, end + 2)
                )
                if end == len(piece) or piece.find(b"HMMER", header.end, end) >= 0:
                    entry.read()  # which names the truncated model
                yield entry
            if error:
                raise InputError(f"{stream.name}, line {line + reading.line_count(piece, error.position)}: {error}")
            line += reading.line_count(piece, len(piece))
            offset += len(piece)


def _itself(model: Model) -> Model:
    return model


def _is_binary(stream: Input) -> bool:
    return stream.peek(4)[1:4] == BINARY_MARK and stream.peek(1)[0] in b"\xb0\xb6\xb7\xb8\xb9\xba"


def _binary_parts(stream: Input, complete: bool) -> Iterator[list[tuple[int, Model]]]:
    """Yield the models of a binary file in batches, each model with its offset."""
    from biolanes.protein.formats.hmm.binary import Truncated, parse_binary

    data = bytearray(min(_PIECE_BYTES, (stream.size or _PIECE_BYTES) + 1))
    filled = 0
    offset = 0
    while True:
        filled += stream.readinto(memoryview(data)[filled:])
        more = filled == len(data)
        at = 0
        part = []
        del data[filled:]
        try:
            while at < filled:
                model, end = parse_binary(data, at, complete)
                part.append((offset + at, model))
                at = end
        except ModelError as error:
            if not (more and isinstance(error, Truncated) and filled < reading.LONGEST_RECORD):
                raise InputError(f"{stream.name}, byte {offset + at}: {error}") from None
        yield part
        if not more:
            return
        filled -= at
        offset += at
        if at:
            data[:filled] = data[at:]
        else:
            data += bytes(filled)


def _opened(stream: reading.Source) -> reading.Window:
    """Open a window on a text file, and refuse one that does not hold models."""
    window = reading.Window(stream, _PIECE_BYTES * (4 if (stream.size or math.inf) > 64 * _PIECE_BYTES else 1))
    kind = window.recognise()
    if window.final and not window.end:
        raise InputError(f"{window.name}: is empty, and should hold {reading.MODELS}")
    if kind == reading.BINARY_MODELS:
        raise InputError(f"{window.name}: holds {kind} of a kind that can't be read; give the text or the .h3m file")
    if kind != reading.MODELS:
        swapped = kind in (reading.FASTA, reading.EMBL, reading.GENBANK)
        raise window.refusal(kind, reading.MODELS, reading.SWAPPED if swapped else "")
    return window


def read_text(stream: reading.Source, read: Callable[[bytes], list[T]], threads: int | None = None) -> list[T]:
    """Apply `read` to pieces of a text file, each of whole models, and join the results. It may raise `ModelError`."""
    return [model for batch in _text_batches(stream, read, threads) for model in batch]


def _text_batches(
    stream: reading.Source, read: Callable[[bytes], list[T]], threads: int | None
) -> Generator[list[T], None, None]:
    window = _opened(stream)
    line = window.first_line
    pieces = _pieces(window)
    parse = partial(_parse, read=read)
    if window.final:
        parsed = (parse(piece) for piece in pieces)
    else:
        seconds = None if stream.size is None else _SECONDS_PER_BYTE * stream.size
        parsed = flow.map(parse, pieces, ahead=_AHEAD, threads=threads, seconds=seconds)
    with closing(parsed):
        for found, lines, error in parsed:
            line += lines
            if error:
                raise InputError(f"{window.name}, line {line}: {error}")
            yield found


def _pieces(window: reading.Window) -> Iterator[bytes]:
    """The file's text, cut after the lines that end models."""
    while not window.final:
        if cut := window.cut_after(b"\n//"):
            yield bytes(memoryview(window.text)[:cut])
        window.advance(cut)
    yield bytes(memoryview(window.text)[: window.end])


def _parse(piece: bytes, read: Callable[[bytes], list[T]]) -> tuple[list[T], int, ModelError | None]:
    """The models of a piece and its number of lines or, with an error, the number of lines before the error."""
    try:
        return read(piece), reading.line_count(piece, len(piece)), None
    except ModelError as error:
        return [], reading.line_count(piece, min(error.position, len(piece) - 1)), error
