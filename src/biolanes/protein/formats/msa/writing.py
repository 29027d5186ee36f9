"""The formats in which an alignment can be saved, laid out as HMMER lays them out."""

import string
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.protein.formats.msa import stockholm
from biolanes.protein.formats.msa.records import MASK, MSA, REFERENCE, STRUCTURE
from biolanes.protein.formats.reading import PHYLIP_NAME
from biolanes.protein.formats.writing import encode, widest

Writer = Callable[[MSA], Iterator[bytes]]


class Alignment(MSA):
    """A multiple sequence alignment that can be saved."""

    __slots__ = ()

    def write(self, path: FilePath, format: str = "stockholm") -> None:
        """Save it in one of the formats of `hmmalign --outformat`."""
        writer_of(format)
        with open_output(path, *kinds_of(format)) as stream:
            write_to(stream, self, format)


_WIDTH = 60
_LOWER = string.ascii_lowercase.encode()
_UPPER = string.ascii_uppercase.encode()
_IS_LETTER = np.array([bytes([byte]).isalpha() for byte in range(256)])


def _translated(letters: NDArray[np.uint8], old: bytes, new: bytes) -> NDArray[np.uint8]:
    table = bytes.maketrans(old, new)
    return np.frombuffer(letters.tobytes().translate(table), np.uint8).reshape(letters.shape)


def _wrapped(row: bytes) -> bytes:
    return b"".join([row[start : start + _WIDTH] + b"\n" for start in range(0, len(row), _WIDTH)])


def _records(alignment: MSA, rows: Iterator[bytes]) -> Iterator[bytes]:
    for label, row in zip(alignment.labels, rows, strict=True):
        yield b">%s\n%s" % (encode(" ".join(filter(None, label))), _wrapped(row))


def _blocks(names: list[str], letters: NDArray[np.uint8], margin: int) -> Iterator[bytes]:
    """Interleaved lines, with an empty one between blocks."""
    margins = stockholm.margins_of([encode(name) for name in names], margin)
    for start in range(0, letters.shape[1], _WIDTH):
        yield b"\n" * (start > 0)
        yield from map(bytes, stockholm.lines((margins, letters[:, start : start + _WIDTH])))


def _is_node(alignment: MSA) -> NDArray[np.bool_]:
    marks = alignment.annotation.get(REFERENCE) or alignment.letters[:1].tobytes()
    return np.array([bytes([mark]).isalnum() for mark in marks], np.bool_)


def _by_case(alignment: MSA, inserted_gap: bytes) -> NDArray[np.uint8]:
    return _cased(alignment.letters, _is_node(alignment), inserted_gap)


def _cased(letters: NDArray[np.uint8], is_node: NDArray[np.bool_], inserted_gap: bytes) -> NDArray[np.uint8]:
    """The letters with upper case and dashes in the consensus columns, and lower case in the others."""
    upper = _translated(letters, _LOWER + b"._~*", _UPPER + b"----")
    return np.where(is_node, upper, _translated(upper, _UPPER + b"-", _LOWER + inserted_gap))


def _afa(alignment: MSA) -> Iterator[bytes]:
    return _records(alignment, (row.tobytes() for row in alignment.letters))


def _a2m(alignment: MSA) -> Iterator[bytes]:
    table = bytes.maketrans(b"O", b"X")  # in this format, O is no residue
    return _records(alignment, (row.tobytes().translate(table, b".") for row in _by_case(alignment, b".")))


def _a3m(alignment: MSA) -> Iterator[bytes]:
    """A2M with each row on one line, as HH-suite and AlphaFold write it."""
    is_node = _is_node(alignment)
    for label, row in zip(alignment.labels, alignment.letters, strict=True):
        kept = is_node | _IS_LETTER[row]  # a deep alignment is mostly gaps between the nodes
        letters = _cased(row[kept], is_node[kept], b".")
        yield b">%s\n%s\n" % (encode(f"{label.name} {label.description}".rstrip()), letters.tobytes())


def _psiblast(alignment: MSA) -> Iterator[bytes]:
    return _blocks(alignment.names, _by_case(alignment, b"-"), widest(alignment.names, 0) + 2)


def _clustal(title: bytes, alignment: MSA) -> Iterator[bytes]:
    upper = _translated(alignment.letters, _LOWER, _UPPER)
    same = (upper == upper[:1]).all(axis=0) & _IS_LETTER[upper[:1]].any(axis=0)
    letters = np.vstack([alignment.letters, np.where(same, ord("*"), ord(" ")).astype(np.uint8)])
    yield title + b" multiple sequence alignment\n\n"
    yield from _blocks([*alignment.names, ""], letters, widest(alignment.names, 0) + 1)


def _selex(alignment: MSA) -> Iterator[bytes]:
    tags = {"#=CS": STRUCTURE, "#=RF": REFERENCE, "#=MM": MASK}
    above = {name: alignment.annotation[tag] for name, tag in tags.items() if tag in alignment.annotation}
    letters = np.vstack([*(np.frombuffer(line, np.uint8) for line in above.values()), alignment.letters])
    return _blocks([*above, *alignment.names], letters, widest(alignment.names, 4) + 1)


def _phylip(interleaved: bool, alignment: MSA) -> Iterator[bytes]:
    letters = _translated(alignment.letters, _LOWER + b"._~", _UPPER + b"--?")
    names = [encode(name)[:PHYLIP_NAME].ljust(PHYLIP_NAME + 1) for name in alignment.names]
    yield b" %d %d\n" % letters.shape
    first = letters[:, :_WIDTH] if interleaved else letters
    yield from (name + _wrapped(row.tobytes()) for name, row in zip(names, first, strict=True))
    if first.shape != letters.shape:
        yield b"\n"
        yield from _blocks([""] * len(names), letters[:, _WIDTH:], 0)


WRITERS: dict[str, Writer] = {
    "stockholm": stockholm.text,
    "pfam": partial(stockholm.text, wrap=False),
    "afa": _afa,
    "a2m": _a2m,
    "a3m": _a3m,
    "psiblast": _psiblast,
    "clustal": partial(_clustal, b"CLUSTAL 2.1"),
    "clustallike": partial(_clustal, b"EASEL (0.49)"),
    "selex": _selex,
    "phylip": partial(_phylip, True),
    "phylips": partial(_phylip, False),
}


def writer_of(format: str) -> Writer:
    """The function that yields an alignment's text in this format, whose name may be in any case."""
    if format.lower() not in WRITERS:
        raise InputError(f"{format!r} is not an alignment format that can be written; these are: {', '.join(WRITERS)}")
    return WRITERS[format.lower()]


def write_to(stream: BinaryIO, alignment: MSA, format: str) -> None:
    if format.lower() in ("stockholm", "pfam"):
        stockholm.write(alignment, stream, wrap=format.lower() == "stockholm")
    else:
        stream.writelines(writer_of(format)(alignment))


def kinds_of(format: str) -> tuple[str, ...]:
    """The kinds of file that an alignment in this format may overwrite."""
    return (kinds.ALIGNMENT, kinds.GAPLESS) if format.lower() in ("afa", "a2m", "a3m") else (kinds.ALIGNMENT,)
