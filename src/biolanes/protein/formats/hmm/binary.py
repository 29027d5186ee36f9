"""HMMER3's binary form of a model: the records of a .h3m file, and of `hmmconvert -b`. They are little-endian."""

import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.alphabet import AMINO, DNA, RNA
from biolanes.protein.formats.hmm.header import MOST_NODES, ModelError
from biolanes.protein.formats.hmm.parsing import consensus_of
from biolanes.protein.formats.reading import decode
from biolanes.protein.formats.writing import encode
from biolanes.protein.records import UNCALIBRATED, Calibration, Model

ALPHABETS = {1: RNA, 2: DNA, 3: AMINO}
ALPHABET_CODES = {alphabet.name: code for code, alphabet in ALPHABETS.items()}
UNSET = -99999.0

CUTOFF_BITS = {"gathering": 1 << 10, "trusted": 1 << 11, "noise": 1 << 12}
"""The bit of each cutoff in a record's flags, in the order in which the record stores the cutoffs."""

_MAGICS = {f"3/{letter}": 0xE8EDED00 + last for letter, last in zip("abcdef", b"\xb6\xb7\xb8\xb9\xb0\xba", strict=True)}
_VERSIONS = {magic: version for version, magic in _MAGICS.items()}
_DESCRIPTION, _STATISTICS, _MAP, _ACCESSION, _COMPOSITION, _CHECKSUM = (1 << bit for bit in (1, 7, 8, 9, 14, 15))
_LINE_BITS = {"reference": 1 << 2, "mask": 1 << 17, "consensus": 1 << 16, "structure": 1 << 3}
_ACCESSIBILITY = 1 << 13  # a line that no version writes as text, and that nothing uses
_BITS = np.dtype("<u4")
_BEGIN = np.eye(1, AMINO.size, dtype=np.float32)[0].view(np.uint32)  # the emissions of node 0, which are not stored


class Truncated(ModelError):
    """The record goes on past the end of the bytes at hand."""


class _Cursor:
    """Reads the fields of one record in turn."""

    def __init__(self, data: Any, at: int) -> None:
        self.data = data
        self.start = at
        self.at = at

    def skip(self, size: int) -> int:
        """Advance by `size` bytes, and return where they start."""
        start = self.at
        self.at += size
        if size < 0:
            raise ModelError("a binary model is corrupt", self.start)
        if self.at > len(self.data):
            raise Truncated("a binary model is truncated", self.start)
        return start

    def numbers(self, form: str) -> tuple[Any, ...]:
        return struct.unpack_from(form, self.data, self.skip(struct.calcsize(form)))

    def array(self, count: int, dtype: Any = _BITS) -> NDArray[Any]:
        return np.frombuffer(self.data, dtype, count, self.skip(4 * count))

    def text(self) -> str | None:
        start = self.skip(self.numbers("<i")[0])
        return decode(self.data[start : self.at].partition(b"\0")[0]) or None

    def line(self, nodes: int) -> str:
        start = self.skip(nodes + 2)
        return self.data[start + 1 : self.at - 1].decode("ascii", "surrogateescape")


def parse_binary(data: Any, at: int, complete: bool) -> tuple[Model, int]:
    """Parse the record at offset `at` of bytes or of a mapped file. Returns the model and the record's end."""
    cursor = _Cursor(data, at)
    magic, flags, nodes, code = cursor.numbers("<Iiii")
    if magic not in _VERSIONS or not 1 <= nodes <= MOST_NODES or code not in ALPHABETS:
        raise ModelError("expected the start of a binary model", at)
    version = _VERSIONS[magic]
    alphabet = ALPHABETS[code]
    size = alphabet.size
    cells = (nodes + 1) * alphabet.size
    stored = cursor.array(2 * cells - size + 7 * (nodes + 1))
    name = cursor.text()
    accession, description = (cursor.text() if flags & bit else None for bit in (_ACCESSION, _DESCRIPTION))
    fields: dict[str, Any] = {line: cursor.line(nodes) for line, bit in _LINE_BITS.items() if flags & bit}
    cursor.skip(nodes + 2 if flags & _ACCESSIBILITY else 0)
    history = _history(cursor, version, flags, nodes)
    fields["max_length"] = history.pop("max_length")
    fit = cursor.numbers("<3f" if version == "3/a" else "<6f")
    fit = (fit[1], fit[0], fit[1], fit[0], fit[2], fit[0]) if version == "3/a" else fit
    bits = cursor.numbers("<6f")
    cutoffs = {kind: bits[2 * n : 2 * n + 2] for n, (kind, bit) in enumerate(CUTOFF_BITS.items()) if flags & bit}
    mean = cursor.array(size) if flags & _COMPOSITION else np.zeros(size, _BITS)
    # One copy holds the composition, the match emissions from node 0 on, any insert emissions and the transitions.
    kept = (stored,) if complete else (stored[: cells - size], stored[2 * cells - size :])
    numbers = np.concatenate([mean, _BEGIN[:size], *kept], dtype=np.uint32)
    damaged = numbers.max() > 0x3F81_0000  # a little over 1; as integers, negative floats and NaN lie above it
    floats = numbers.view(np.float32)
    composition = floats[:size]
    match = floats[size : size + cells].reshape(-1, size)
    transitions = floats[-7 * (nodes + 1) :].reshape(-1, 7)
    if damaged or not name or (flags & _STATISTICS and not (math.isfinite(sum(fit)) and min(fit[1::2]) > 0)):
        raise ModelError(f"binary model {name or 'without a name'} is corrupt", at)
    if "consensus" not in fields:
        fields["consensus"] = consensus_of(match, alphabet)
    if complete:
        fields.update(history, inserts=floats[size + cells : size + 2 * cells].reshape(-1, size))
    calibration = Calibration(*fit) if flags & _STATISTICS else UNCALIBRATED
    model = Model(
        name, accession, description, alphabet, match, transitions, composition, calibration, cutoffs, **fields
    )
    return model, cursor.at


def _history(cursor: _Cursor, version: str, flags: int, nodes: int) -> dict[str, Any]:
    """Read the fields that say how a model was made."""
    commands = cursor.text()
    sequences, effective = cursor.numbers("<if")
    longest = cursor.numbers("<i")[0] if version >= "3/c" else -1
    date = cursor.text()
    columns = cursor.array(nodes + 1, "<i4")[1:].copy() if flags & _MAP else None
    (checksum,) = cursor.numbers("<I")
    return {
        "commands": tuple(commands.rstrip("\n").split("\n")) if commands else (),
        "sequences": sequences if sequences >= 0 else None,
        "effective_sequences": effective if effective >= 0 else None,
        "max_length": longest if longest > 0 else None,
        "date": date,
        "map": columns,
        "checksum": checksum if flags & _CHECKSUM else None,
    }


def _text(text: str | None) -> bytes:
    """Encode a string as its length, which counts the closing NUL, and its bytes."""
    content = encode(text) + b"\0" if text else b""
    return struct.pack("<i", len(content)) + content


def line_bytes(line: str) -> bytes:
    """Encode an annotation line, which has a character for each node."""
    return b" %s\0" % encode(line)


def cutoff_bytes(model: Model) -> bytes:
    return struct.pack("<6f", *(bits for kind in CUTOFF_BITS for bits in model.cutoffs.get(kind, (UNSET, UNSET))))


def model_binary(model: Model, version: str = "3/f") -> bytes:
    """A whole record, as HMMER 3.4 writes it."""
    from biolanes.protein.formats.hmm.text import inserts_of

    lines = {bit: line for name, bit in _LINE_BITS.items() if (line := getattr(model, name))}
    calibrated = not math.isnan(model.calibration.msv_mu)
    composed = bool(model.composition.any())
    present = {_ACCESSION: model.accession, _DESCRIPTION: model.description, _STATISTICS: calibrated, **lines}
    present |= {_MAP: model.map is not None, _CHECKSUM: model.checksum is not None, _COMPOSITION: composed}
    flags = sum(bit for bit, has in present.items() if has) + sum(CUTOFF_BITS[kind] for kind in model.cutoffs)
    fit = model.calibration if calibrated else (UNSET,) * 6
    counts = (-1 if count is None else count for count in (model.sequences, model.effective_sequences))
    parts = [
        struct.pack("<Iiii", _MAGICS[version], flags, model.nodes, ALPHABET_CODES[model.alphabet.name]),
        *(np.asarray(table, "<f4").tobytes() for table in (model.match[1:], inserts_of(model), model.transitions)),
        *(_text(text) for text in model.label if text),
        *map(line_bytes, lines.values()),
        _text("\n".join(model.commands)),
        struct.pack("<if", *counts),
        struct.pack("<i", model.max_length or -1) if version >= "3/c" else b"",
        _text(model.date),
        b"" if model.map is None else bytes(4) + np.asarray(model.map, "<i4").tobytes(),
        struct.pack("<I", model.checksum or 0),
        struct.pack("<3f", fit[1], fit[0], fit[4]) if version == "3/a" else struct.pack("<6f", *fit),
        cutoff_bytes(model),
        np.asarray(model.composition, "<f4").tobytes() if composed else b"",
    ]
    return b"".join(parts)
