"""pyhmmer's sequences, which are known by their attributes, so that pyhmmer need not be installed."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from biolanes import ragged
from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.sequences.in_memory import read_mapping
from biolanes.protein.formats.writing import encode
from biolanes.protein.records import SEQUENCE_PADDING, SequenceBlock


def read_objects(sequences: Any, alphabet: Alphabet, block_residues: int) -> Iterator[SequenceBlock]:
    """Blocks of one text or digital sequence, or of an iterable of them such as a block or an open file."""
    is_one = _is_sequence(sequences) or not (isinstance(sequences, Iterable) or hasattr(sequences, "__getitem__"))
    first = 0
    for batch in _batches([sequences] if is_one else sequences, block_residues):
        labels = [b"\0".join(map(_one_line, (each.name, each.accession, each.description))) for each in batch]
        rows = _codes(batch, alphabet)
        residues = np.frombuffer(bytearray().join([*rows, bytes(SEQUENCE_PADDING)]), np.uint8)
        starts = ragged.offsets([len(row) for row in rows])
        yield SequenceBlock(first, residues, starts, b"".join(labels), ragged.offsets(list(map(len, labels))))
        first += len(batch)


def _is_sequence(value: object) -> bool:
    return hasattr(value, "textize" if hasattr(value, "alphabet") else "digitize") and hasattr(value, "sequence")


def _batches(sequences: Iterable[Any], residues: int) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for each in sequences:
        if not _is_sequence(each):
            raise TypeError(
                f"sequences must be a path or a mapping from names, or pyhmmer's, not {type(each).__name__}"
            )
        if batch and size + len(each) > residues:
            yield batch
            batch = []
            size = 0
        batch.append(each)
        size += len(each)
    if batch:
        yield batch


def _one_line(text: str | bytes | None) -> bytes:
    """A part of a label. Before version 0.12, pyhmmer has bytes."""
    return (encode(text) if isinstance(text, str) else text or b"").replace(b"\n", b" ")


def _codes(batch: list[Any], alphabet: Alphabet) -> list[Any]:
    """Each sequence's residues as indices into the alphabet, without gaps."""
    is_digital = all(hasattr(each, "alphabet") for each in batch)
    if is_digital and (other := next((each for each in batch if alphabet.size != each.alphabet.K), None)) is not None:
        name = _one_line(other.name).decode(errors="replace")
        raise InputError(f"sequences: {name} does not have the {alphabet.name} alphabet, as the models have")
    if is_digital:  # Easel numbers the symbols as biolanes does
        rows = [bytes(each.sequence) for each in batch]
        joined = b"".join(rows)
        if not joined.translate(
            None, bytes(code for code, symbol in enumerate(alphabet.symbols) if symbol not in "-~")
        ):
            return rows
    texts = [(each.textize() if hasattr(each, "alphabet") else each).sequence for each in batch]
    names = [f"sequence_{number}" for number in range(1, len(batch) + 1)]
    blocks = read_mapping(dict(zip(names, texts, strict=True)), alphabet, sum(map(len, texts)) + 1)
    return [row.data for block in blocks for row in np.split(block.residues, block.starts[1:])[:-1]]
