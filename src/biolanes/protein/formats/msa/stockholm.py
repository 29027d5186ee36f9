"""Writes Stockholm alignments."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, ragged
from biolanes.files.writing import reserved
from biolanes.protein.formats.msa.records import CERTAINTY, MASK, MSA, REFERENCE, STRUCTURE
from biolanes.protein.formats.writing import encode

_BLOCK = 200
_PIECE_BYTES = 1 << 20
_SECONDS_PER_BYTE = 1e-9
_SPACE = ord(" ")

Track = tuple[NDArray[np.uint8], NDArray[np.uint8]]
"""The rows' margins, and their letters."""


def margins_of(texts: Sequence[bytes], width: int) -> NDArray[np.uint8]:
    """Pad the starts of lines with spaces, into an array of the shape (texts, width)."""
    if not width:
        return np.empty((len(texts), 0), np.uint8)
    margins = np.array(texts, f"S{width}").view(np.uint8).reshape(len(texts), width)
    margins[margins == 0] = _SPACE
    return margins


@dataclass(frozen=True, slots=True)
class Lines:
    """The lines of several tracks, interleaved row by row. Their size is known before they are laid out."""

    tracks: list[Track]

    @property
    def shape(self) -> tuple[int, int, int]:
        margins, letters = self.tracks[0]
        return len(margins), len(self.tracks), margins.shape[1] + letters.shape[1] + 1

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __bytes__(self) -> bytes:
        return self.laid_out().tobytes()

    def laid_out(self) -> memoryview:
        text = np.empty(self.shape, np.uint8)
        for track, (margins, letters) in enumerate(self.tracks):
            text[:, track, : margins.shape[1]] = margins
            text[:, track, margins.shape[1] : -1] = letters
        text[..., -1] = ord("\n")
        return text.ravel().data


def lines(*tracks: Track) -> Iterator[Lines]:
    """The tracks' lines, about a megabyte of each at a time."""
    rows, margin = tracks[0][0].shape
    step = _PIECE_BYTES // (margin + tracks[0][1].shape[1]) + 1
    for first in range(0, rows, step):
        yield Lines([(margins[first : first + step], letters[first : first + step]) for margins, letters in tracks])


def _encoded(texts: list[str]) -> list[bytes]:
    """One call encodes them all, unless one holds a NUL."""
    parts = encode("\0".join(texts)).split(b"\0")
    return parts if len(parts) == len(texts) else list(map(encode, texts))


def _heading(alignment: MSA, names: list[bytes], longest: int, numbered: bool) -> bytes:
    heading = [b"# STOCKHOLM 1.0"]
    if numbered:
        heading.append(b'# WARNING: seq names have been made unique by adding a prefix of "<seq#>|"')
    fields = {"ID": alignment.name, "AC": alignment.accession, "DE": alignment.description, "AU": alignment.author}
    heading += [*(encode(f"#=GF {tag} {text}") for tag, text in fields.items() if text), b""]
    for tag, texts in (
        (b"WT", [] if alignment.weights is None else [f"{weight:.2f}" for weight in alignment.weights.tolist()]),
        (b"AC", [label.accession for label in alignment.labels]),
        (b"DE", [label.description for label in alignment.labels]),
    ):
        if any(texts):
            line = b"#=GS %%-%ds %s %%s" % (longest, tag)
            heading += [line % pair for pair in zip(names, _encoded(texts), strict=True) if pair[1]]
            heading.append(b"")
    return b"\n".join(heading) + b"\n"


def text(alignment: MSA, wrap: bool = True) -> Iterator[bytes]:
    """Yield an alignment's Stockholm text in pieces. Unless `wrap`, each sequence is on one line, as in Pfam."""
    return map(bytes, _pieces(alignment, wrap))


def write(alignment: MSA, stream: BinaryIO, wrap: bool = True) -> None:
    """Write `text`. In a regular file, each thread lays out and writes its own pieces."""
    pieces = list(_pieces(alignment, wrap))
    offsets = ragged.offsets(list(map(len, pieces))).tolist()
    if (write_at := reserved(stream, offsets[-1])) is None:
        stream.writelines(map(bytes, pieces))
        return

    def write_piece(number: int) -> None:
        piece = pieces[number]
        write_at(piece.laid_out() if isinstance(piece, Lines) else memoryview(piece), offsets[number])

    flow.each(write_piece, range(len(pieces)), seconds=_SECONDS_PER_BYTE * offsets[-1])


def _pieces(alignment: MSA, wrap: bool) -> Iterator[bytes | Lines]:
    names = _encoded(alignment.names)
    if numbered := len(set(names)) < len(names):
        names = [b"%0*d|%s" % (len(str(len(names))), index, name) for index, name in enumerate(names)]
    longest = max(map(len, names), default=0)
    yield _heading(alignment, names, longest, numbered)

    letters = alignment.letters
    posteriors = letters[:0] if alignment.posteriors is None else alignment.posteriors
    tags = [tag for tag in (STRUCTURE, CERTAINTY, REFERENCE, MASK) if tag in alignment.annotation]
    margin = max([longest + 1 + len("#=GR  PP") * bool(len(posteriors)), *(len(f"#=GC {tag} ") for tag in tags)])
    unscored = len(letters) - len(posteriors)
    margins = margins_of(names, margin)
    under = np.tile(margins_of([b"#=GR %*s PP" % (longest, b"")], margin), (len(posteriors), 1))
    if len(under):
        under[:, len("#=GR ") :][:, :longest] = margins[unscored:, :longest]
    step = _BLOCK if wrap else max(letters.shape[1], 1)
    for start in range(0, letters.shape[1], step):
        block = slice(start, start + step)
        if start:
            yield b"\n"
        yield from lines((margins[:unscored], letters[:unscored, block]))
        yield from lines((margins[unscored:], letters[unscored:, block]), (under, posteriors[:, block]))
        for tag in tags:
            yield f"#=GC {tag}".ljust(margin).encode() + alignment.annotation[tag][block] + b"\n"
    yield b"//\n"
