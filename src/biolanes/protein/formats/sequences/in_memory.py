"""Sequences that a program holds, passed through the FASTA parser so that they mean what they would in a file."""

import io
import string
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from biolanes.errors import InputError
from biolanes.protein.alphabet import Alphabet
from biolanes.protein.formats.sequences.reading import read_stream
from biolanes.protein.formats.symbols import describe_bad_symbol
from biolanes.protein.formats.writing import encode
from biolanes.protein.records import SequenceBlock

# In a file, some other characters would start a record or a comment.
_ALLOWED = (string.ascii_letters + string.digits + string.whitespace + "*~._-").encode()
_BATCH = 512  # records; their text stays in the cache


def _plain(names: list[Any], texts: list[Any]) -> bytes | None:
    """Format a batch as FASTA without a Python loop. Returns None if any record is not plain, valid text."""
    if {*map(type, names), *map(type, texts)} != {str}:
        return None
    words = " ".join(names)
    if not words.isprintable() or words.split() != names or encode("".join(texts)).translate(None, _ALLOWED):
        return None
    return (">%s\n%s\n" * len(names) % tuple(chain.from_iterable(zip(names, texts, strict=True)))).encode()


class _Fasta(io.BytesIO):
    """A mapping's records as a FASTA stream."""

    name = "sequences"

    def __init__(self, records: Mapping[str, Any], alphabet: Alphabet) -> None:
        super().__init__()
        all_names = iter(records)
        all_texts = iter(records.values())
        while names := list(islice(all_names, _BATCH)):
            texts = list(islice(all_texts, _BATCH))
            self.write(_plain(names, texts) or b"".join(map(partial(self._record, alphabet), names, texts)))
        self.size = self.tell()
        self.seek(0)

    def _record(self, alphabet: Alphabet, name: str, letters: Any) -> bytes:
        """Format one record, or raise an error that says what is wrong with it."""
        if not (isinstance(name, str) and name.isprintable() and name.split() == [name]):
            raise InputError(f"{self.name}: a name must be one word of text, not {name!r}")
        if not (isinstance(letters, str | bytes | bytearray) or hasattr(letters, "__bytes__")):
            raise InputError(f"{self.name}: {name} must be text or bytes, not {type(letters).__name__}")
        text = encode(letters) if isinstance(letters, str) else bytes(letters)
        if strangers := text.translate(None, _ALLOWED):
            raise InputError(
                f"{self.name}: {name} has {describe_bad_symbol(text[text.index(strangers[0]) :], alphabet)}"
            )
        return b">%s\n%s\n" % (name.encode(), text)


def read_mapping(records: Mapping[str, Any], alphabet: Alphabet, block_residues: int) -> Iterator[SequenceBlock]:
    """Blocks as `read_sequences` gives them. A sequence is text, bytes, or has `__bytes__`, as Biopython's has."""
    return read_stream(_Fasta(records, alphabet), alphabet, block_residues)
