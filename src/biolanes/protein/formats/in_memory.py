"""Sequences that a program holds, passed through the FASTA parser so that they mean what they would in a file."""

import io
import re
from collections.abc import Iterator, Mapping
from typing import Any

from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.sequences import read_stream
from biolanes.protein.formats.symbols import describe_stranger
from biolanes.protein.formats.writing import encode
from biolanes.protein.records import SequenceBlock

_STRANGER = re.compile(rb"[^A-Za-z0-9*~._\s-]")  # in a file, some of these would start a record or a comment


class _Fasta(io.BytesIO):
    name = "sequences"

    def __init__(self, records: Mapping[str, Any], alphabet: Alphabet) -> None:
        super().__init__()
        self.size = sum(self.write(self._record(name, letters, alphabet)) for name, letters in records.items())
        self.seek(0)

    def _record(self, name: str, letters: Any, alphabet: Alphabet) -> bytes:
        if not (isinstance(name, str) and name.isprintable() and name.split() == [name]):
            raise InputError(f"{self.name}: a name must be one word of text, not {name!r}")
        if not (isinstance(letters, str | bytes | bytearray) or hasattr(letters, "__bytes__")):
            raise InputError(f"{self.name}: {name} must be text or bytes, not {type(letters).__name__}")
        text = encode(letters) if isinstance(letters, str) else bytes(letters)
        if stranger := _STRANGER.search(text):
            raise InputError(f"{self.name}: {name} has {describe_stranger(text[stranger.start() :], alphabet)}")
        return b">%s\n%s\n" % (name.encode(), text)


def read_mapping(records: Mapping[str, Any], alphabet: Alphabet, block_residues: int) -> Iterator[SequenceBlock]:
    """Blocks as `read_sequences` gives them. A sequence is text, bytes, or has `__bytes__`, as Biopython's has."""
    return read_stream(_Fasta(records, alphabet), alphabet, block_residues)
