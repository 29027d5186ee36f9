"""Parses the text of one model: the header here, and the table of numbers in a kernel."""

import math
import re
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.alphabet import AMINO, DNA, RNA, Alphabet
from biolanes.protein.formats import hmmer2
from biolanes.protein.formats.reading import decode, quote, skip_blank
from biolanes.protein.kernels import parse_models as kernel
from biolanes.protein.kernels.parse_models import COLUMN, EMISSION, END, MARK, NODE, REST, TRANSITION, UNUSED
from biolanes.protein.records import Calibration, Model

UNCALIBRATED = Calibration(*[math.nan] * 6)

MOST_NODES = 100_000
"""HMMER's own limit."""

_HMMER2 = b"HMMER2.0"

# Each version's annotations, in the order in which a node gives them, by the header lines that switch them on.
_ANNOTATIONS = {
    _HMMER2: (b"RF", b"CS"),
    **dict.fromkeys((b"HMMER3/a", b"HMMER3/b", b"HMMER3/c", b"HMMER3/d"), (b"RF", b"CS")),
    b"HMMER3/e": (b"CONS", b"RF", b"CS"),
    b"HMMER3/f": (b"CONS", b"RF", b"MM", b"CS"),
}
_ALPHABETS = {b"amino": AMINO, b"dna": DNA, b"nucleic": DNA, b"rna": RNA}
_CUTOFFS = {b"GA": "gathering", b"NC": "noise", b"TC": "trusted"}
_FAULTS = {
    kernel.TOO_FEW: "the line has too few fields",
    kernel.TOO_MANY: "the line has too many fields",
    kernel.NOT_A_NUMBER: "expected a number, but found {}",
    kernel.OUT_OF_RANGE: "a probability is above 1, at {}",
    kernel.WRONG_NODE: "expected the node's number, but found {}",
}

_HEADER_END = re.compile(rb"\n[ \t]*(?:(HMM)[ \t]|HMMER[23]|//)")


class ModelError(Exception):
    """A fault at a position in the text."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


class _Header:
    """The lines above a model's table, by their tags."""

    def __init__(self, text: bytes, start: int, end: int) -> None:
        self.text, self.start, self.end = text, start, end
        self.values: dict[bytes, bytes] = {}
        for previous, line in pairwise(text[start:end].split(b"\n")):
            words = line.split(None, 1)
            if len(words) == 2:
                tag = words[0].upper()
                if tag == b"NAME" and tag in self.values and b"HMMER" in previous:  # the next model has begun
                    raise self.error("is truncated in its header")
                if tag == b"STATS" and len(parts := words[1].upper().split(None, 2)) == 3:
                    self.values[b"STATS %s %s" % (parts[0], parts[1])] = parts[2]
                else:
                    self.values[tag] = words[1]

    def error(self, message: str, position: int | None = None) -> ModelError:
        name = self.word(b"NAME")
        subject = f"model {decode(name)}" if name else "a model"
        return ModelError(f"{subject} {message}", self.start if position is None else position)

    def invalid(self, tag: bytes, expected: str) -> ModelError:
        if tag not in self.values:
            return self.error(f"has no {decode(tag)} line")
        pattern = re.compile(rb"(?im)^[ \t]*" + tag.replace(b" ", rb"\s+") + rb"\s")
        line = pattern.search(self.text, self.start, self.end)
        found = quote(self.values[tag], 0)
        return self.error(f"has {found} on its {decode(tag)} line, not {expected}", line.start() if line else None)

    def word(self, tag: bytes) -> bytes:
        return self.values[tag].split(None, 1)[0] if tag in self.values else b""

    def flag(self, tag: bytes) -> bool:
        if (answer := self.word(tag).lower()) not in (b"yes", b"no", b""):
            raise self.invalid(tag, "yes or no")
        return answer == b"yes"

    def numbers(self, tag: bytes, count: int) -> list[float]:
        """Rounded to float32, as HMMER holds them. Pfam ends its cutoff lines with a semicolon."""
        try:
            values = [float(word.rstrip(b";,")) for word in self.values.get(tag, b"").split()[:count]]
        except ValueError:
            values = []
        if len(values) < count or not all(abs(value) < 1e30 for value in values):
            raise self.invalid(tag, "a number" if count == 1 else f"{count} numbers")
        return np.array(values, np.float32).tolist()

    def alphabet(self) -> Alphabet:
        if (alphabet := _ALPHABETS.get(self.word(b"ALPH").lower())) is None:
            raise self.invalid(b"ALPH", "amino, DNA or RNA")
        return alphabet

    def nodes(self) -> int:
        digits = self.word(b"LENG")
        if not (digits.isdigit() and len(digits) < 20 and 1 <= int(digits) <= MOST_NODES):
            raise self.invalid(b"LENG", f"a length from 1 to {MOST_NODES:,}")
        return int(digits)

    def cutoffs(self, count: int) -> dict[str, tuple[float, float]]:
        given = {name: self.numbers(tag, count) for tag, name in _CUTOFFS.items() if tag in self.values}
        return {name: (bits[0], bits[-1]) for name, bits in given.items()}

    def calibration(self, version: bytes) -> Calibration:
        if version == _HMMER2 or not any(tag.startswith(b"STATS") for tag in self.values):
            return UNCALIBRATED
        if version == b"HMMER3/a":
            slope, mu, tau = (self.numbers(b"STATS LOCAL " + name, 1)[0] for name in (b"VLAMBDA", b"VMU", b"FTAU"))
            calibration = Calibration(mu, slope, mu, slope, tau, slope)
        else:
            pairs = (self.numbers(b"STATS LOCAL " + name, 2) for name in (b"MSV", b"VITERBI", b"FORWARD"))
            calibration = Calibration(*(value for pair in pairs for value in pair))
        if min(calibration[1::2]) <= 0:
            raise self.error("has a slope on a STATS line that is not positive")
        return calibration


@cache
def _layout(version: bytes, residues: int, composition: bool) -> kernel.Layout:
    number, emissions, inserts, mark = (NODE, 1), (EMISSION, residues), (UNUSED, residues), (MARK, 1)
    transitions, end, rest = (TRANSITION, 7), (END, 1), (REST, 1)
    if version == _HMMER2:
        begin = [(TRANSITION, 3), rest]
        node = [number, emissions, rest, mark, rest, mark, transitions, rest]
    else:
        begin = [mark, emissions, end] * composition + [inserts, end, transitions, end]
        marks = [mark] * len(_ANNOTATIONS[version])
        node = [number, emissions, (COLUMN, 1), *marks, rest, inserts, end, transitions, end]
    return kernel.Layout(np.array(begin + node, np.int32), len(begin), version != _HMMER2)


def _after_line(text: bytes, at: int) -> int:
    """The first word of the next line that has any."""
    return skip_blank(text, text.find(b"\n", at) + 1 or len(text), len(text))


def _read_tables(header: _Header, version: bytes, alphabet: Alphabet) -> tuple[kernel.Tables, int]:
    """The numbers and annotations of all nodes, with the composition as node 0's emissions, and where they end."""
    text, nodes = header.text, header.nodes()
    start = _after_line(text, _after_line(text, header.end + 1))  # two lines name the columns
    tables = kernel.Tables(
        np.empty((nodes + 1, alphabet.size), np.float32),
        np.empty((nodes + 1, 7), np.float32),
        np.empty((len(_ANNOTATIONS[version]), nodes), np.uint8),
    )
    tables.emissions[0] = tables.transitions[0] = 0
    layout = _layout(version, alphabet.size, text.startswith(b"COMPO", start))
    result = np.empty(3, np.int64)
    kernel.parse_nodes(1, np.frombuffer(text, np.uint8), start, layout, tables, result)
    status, at, node = result.tolist()
    if status == kernel.DONE and text.startswith(b"//", at):
        return tables, at + 2
    cut_off = text.find(b"\n", at) in (-1, len(text) - 1) or b"HMMER" in text[at : _after_line(text, at)]
    if status == kernel.NO_MORE_LINES or cut_off:
        raise header.error(f"is truncated at node {node} of {nodes}", at)
    if status == kernel.DONE:
        raise header.error(f"should end with // after its {nodes} nodes, but goes on with {quote(text, at)}", at)
    raise header.error(f"is corrupt at node {node}: {_FAULTS[status].format(quote(text, at))}", at)


def _consensus(match: NDArray[np.float32], alphabet: Alphabet) -> str:
    """Each node's likeliest residue, in upper case where it is well conserved."""
    letters = np.frombuffer(alphabet.symbols.encode(), np.uint8)[match[1:].argmax(axis=1)]
    conserved = match[1:].max(axis=1) >= np.float32(0.5 if alphabet == AMINO else 0.9)
    return np.where(conserved, letters, letters + (ord("a") - ord("A"))).tobytes().decode()


def parse_model(text: bytes, start: int) -> tuple[Model, int]:
    """The model whose first line is at `start`, and the position after it. `text` ends in a line feed."""
    version = text[start : start + len(_HMMER2)]
    if version not in _ANNOTATIONS:
        raise ModelError(f"expected HMMER3/a to HMMER3/f or HMMER2.0, but found {quote(text, start)}", start)
    table = _HEADER_END.search(text, start)
    header = _Header(text, start, table.start() if table else len(text))
    if not (table and table[1]):
        raise header.error("is truncated in its header", header.end)
    if not header.word(b"NAME"):
        raise header.invalid(b"NAME", "a name")
    alphabet = header.alphabet()
    (match, transitions, marks), end = _read_tables(header, version, alphabet)
    if version == _HMMER2:
        composition = np.zeros(alphabet.size, np.float32)  # HMMER gives converted models none
        if not hmmer2.convert(match, transitions, header.numbers(b"NULE", alphabet.size)):
            raise header.error("has a score that is out of range")
    else:
        composition = match[0].copy()
    match[0] = 0
    match[0, 0] = 1
    rows = zip(_ANNOTATIONS[version], marks, strict=True)
    annotations = {tag: row.tobytes().decode("ascii", "surrogateescape") for tag, row in rows if header.flag(tag)}
    model = Model(
        name=decode(header.word(b"NAME")),
        accession=decode(header.word(b"ACC")) or None,
        description=decode(header.values.get(b"DESC", b"").rstrip()) or None,
        alphabet=alphabet,
        match=match,
        transitions=transitions,
        composition=composition,
        calibration=header.calibration(version),
        # Nucleotide models have one cutoff for both sequences and domains.
        cutoffs=header.cutoffs(2 if alphabet == AMINO or version == _HMMER2 else 1),
        consensus=annotations.get(b"CONS") or _consensus(match, alphabet),
        reference=annotations.get(b"RF"),
        structure=annotations.get(b"CS"),
        mask=annotations.get(b"MM"),
    )
    return model, end
