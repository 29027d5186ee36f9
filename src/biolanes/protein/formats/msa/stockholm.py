"""Writes Stockholm alignments."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.formats.msa.records import CERTAINTY, MASK, MSA, REFERENCE, STRUCTURE
from biolanes.protein.formats.writing import encode

_BLOCK = 200
_PIECE_BYTES = 1 << 19


def margins_of(texts: Sequence[bytes], width: int) -> NDArray[np.uint8]:
    """Pad the starts of lines with spaces, into an array of the shape (texts, width)."""
    return np.frombuffer(b"".join([text.ljust(width) for text in texts]), np.uint8).reshape(len(texts), width)


def lines(*tracks: tuple[NDArray[np.uint8], NDArray[np.uint8]]) -> Iterator[bytes]:
    """Interleave the lines of several tracks, row by row. A track is two arrays: the rows' margins and letters."""
    rows, margin = tracks[0][0].shape
    width = tracks[0][1].shape[1]
    step = _PIECE_BYTES // (margin + width) + 1
    for first in range(0, rows, step):
        piece = np.empty((min(step, rows - first), len(tracks), margin + width + 1), np.uint8)
        for track, (margins, letters) in enumerate(tracks):
            piece[:, track, :margin] = margins[first : first + step]
            piece[:, track, margin:-1] = letters[first : first + step]
        piece[..., -1] = ord("\n")
        yield piece.tobytes()


def _heading(alignment: MSA, names: list[bytes], numbered: bool) -> bytes:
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
            pairs = zip(names, texts, strict=True)
            heading += [*(b"#=GS %s %s %s" % (name, tag, encode(text)) for name, text in pairs if text), b""]
    return b"\n".join(heading) + b"\n"


def text(alignment: MSA, wrap: bool = True) -> Iterator[bytes]:
    """Yield an alignment's Stockholm text in pieces. Unless `wrap`, each sequence is on one line, as in Pfam."""
    names = [encode(name) for name in alignment.names]
    if numbered := len(set(names)) < len(names):
        names = [b"%0*d|%s" % (len(str(len(names))), index, name) for index, name in enumerate(names)]
    longest = max(map(len, names), default=0)
    names = [name.ljust(longest) for name in names]
    yield _heading(alignment, names, numbered)

    letters = alignment.letters
    posteriors = letters[:0] if alignment.posteriors is None else alignment.posteriors
    tags = [tag for tag in (STRUCTURE, CERTAINTY, REFERENCE, MASK) if tag in alignment.annotation]
    margin = max([longest + 1 + len("#=GR  PP") * bool(len(posteriors)), *(len(f"#=GC {tag} ") for tag in tags)])
    unscored = len(letters) - len(posteriors)
    margins = margins_of(names, margin)
    under = margins_of([b"#=GR %s PP" % name for name in names[unscored:]], margin)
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
