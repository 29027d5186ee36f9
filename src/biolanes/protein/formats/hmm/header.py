"""The lines of a model above its table of numbers."""

import math
import re
from array import array
from itertools import pairwise
from typing import Any

from biolanes.protein.alphabet import AMINO, DNA, RNA, Alphabet
from biolanes.protein.formats.reading import decode, quote
from biolanes.protein.records import UNCALIBRATED, Calibration

MOST_NODES = 100_000

HMMER2 = b"HMMER2.0"

ANNOTATIONS = {
    HMMER2: (b"RF", b"CS"),
    **dict.fromkeys((b"HMMER3/a", b"HMMER3/b", b"HMMER3/c", b"HMMER3/d"), (b"RF", b"CS")),
    b"HMMER3/e": (b"CONS", b"RF", b"CS"),
    b"HMMER3/f": (b"CONS", b"RF", b"MM", b"CS"),
}
"""The header tags of each version's annotations, in the order in which a node's line gives them."""

_ALPHABETS = {b"amino": AMINO, b"dna": DNA, b"nucleic": DNA, b"rna": RNA}
_CUTOFFS = {b"GA": "gathering", b"NC": "noise", b"TC": "trusted"}
_NO_BREAK_SPACE = b"\xc2\xa0"
_END = re.compile(rb"\n[ \t]*(?:(HMM)[ \t]|HMMER[23]|//)")


class ModelError(Exception):
    """A fault in a model, with its byte position, from which the reader works out the line."""

    def __init__(self, message: str, position: int) -> None:
        super().__init__(message)
        self.position = position


class Header:
    """The header that starts at `start` in a text. `end` is the line feed before the line that names the columns."""

    def __init__(self, text: bytes, start: int) -> None:
        self.text = text
        self.start = start
        self.version = text[start : start + len(HMMER2)]
        if self.version not in ANNOTATIONS:
            raise ModelError(f"expected HMMER3/a to HMMER3/f or HMMER2.0, but found {quote(text, start)}", start)
        table = _END.search(text, start)
        self.end = table.start() if table else len(text)
        self.values: dict[bytes, bytes] = {}
        self._read_lines()
        if not (table and table[1]):
            raise self.error("is truncated in its header", self.end)
        if b"NAME" not in self.values:
            raise self.invalid(b"NAME", "a name")
        self.alphabet = self._alphabet()
        self.nodes = self._nodes()

    def _read_lines(self) -> None:
        values = self.values
        for previous, line in pairwise(self.text[self.start : self.end].split(b"\n")):
            words = line.split(None, 1)
            if words and not words[0].isascii():
                words = line.replace(_NO_BREAK_SPACE, b" ").split(None, 1)
            if len(words) < 2:
                continue
            tag = words[0].upper()
            if tag == b"STATS" and len(parts := words[1].upper().split(None, 2)) == 3:
                values[b"STATS %s %s" % (parts[0], parts[1])] = parts[2]
            elif tag == b"NAME" and tag in values and b"HMMER" in previous:  # the next model has begun
                raise self.error("is truncated in its header")
            else:
                values[tag] = words[1]

    def error(self, message: str, position: int | None = None) -> ModelError:
        name = self.word(b"NAME")
        subject = f"model {decode(name)}" if name else "a model"
        return ModelError(f"{subject} {message}", self.start if position is None else position)

    def invalid(self, tag: bytes, expected: str) -> ModelError:
        """The error for a line that is missing or does not hold what is `expected`."""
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
        """Read a line's numbers, rounded to float32 as in HMMER. Pfam ends its cutoff lines with a semicolon."""
        try:
            words = self.values.get(tag, b"").split()[:count]
            values = array("f", [float(word.rstrip(b";,")) for word in words]).tolist()
        except ValueError:
            values = []
        if len(values) < count or not math.hypot(*values) < 1e30:
            raise self.invalid(tag, "a number" if count == 1 else f"{count} numbers")
        return values

    def _alphabet(self) -> Alphabet:
        if (alphabet := _ALPHABETS.get(self.word(b"ALPH").lower())) is None:
            raise self.invalid(b"ALPH", "amino, DNA or RNA")
        return alphabet

    def _nodes(self) -> int:
        digits = self.word(b"LENG")
        if not (digits.isdigit() and len(digits) < 20 and 1 <= int(digits) <= MOST_NODES):
            raise self.invalid(b"LENG", f"a length from 1 to {MOST_NODES:,}")
        return int(digits)

    def cutoffs(self) -> dict[str, tuple[float, float]]:
        count = 2 if self.alphabet is AMINO or self.version == HMMER2 else 1  # one serves sequences and domains
        given = {name: self.numbers(tag, count) for tag, name in _CUTOFFS.items() if tag in self.values}
        return {name: (bits[0], bits[-1]) for name, bits in given.items()}

    def count(self, tag: bytes, most: int = 2**31 - 1) -> int | None:
        if not (digits := self.word(tag)):
            return None
        if not (digits.isdigit() and len(digits) < 20 and int(digits) <= most):
            raise self.invalid(tag, f"a whole number of at most {most:,}")
        return int(digits)

    def history(self) -> dict[str, Any]:
        """The fields of a `Model` that say how it was made. HMMER2's checksum is another function, and is dropped."""
        number = rb"" if self.version == HMMER2 else rb"(?:\[\d+\][ \t]+)?"
        lines = self.text[self.start : self.end] if b"COM" in self.values else b""
        commands = re.findall(rb"(?im)^[ \t]*COM[ \t]+%s(.*\S)" % number, lines)
        return {
            "sequences": self.count(b"NSEQ"),
            "effective_sequences": self.numbers(b"EFFN", 1)[0] if b"EFFN" in self.values else None,
            "checksum": None if self.version == HMMER2 else self.count(b"CKSUM", 2**32 - 1),
            "date": decode(self.values.get(b"DATE", b"").rstrip()) or None,
            "commands": tuple(map(decode, commands)),
        }

    def calibration(self) -> Calibration:
        if self.version == HMMER2 or b"STATS" not in b" ".join(self.values):
            return UNCALIBRATED
        if self.version == b"HMMER3/a":
            slope, mu, tau = (self.numbers(b"STATS LOCAL " + name, 1)[0] for name in (b"VLAMBDA", b"VMU", b"FTAU"))
            calibration = Calibration(mu, slope, mu, slope, tau, slope)
        else:
            msv = self.numbers(b"STATS LOCAL MSV", 2)
            viterbi = self.numbers(b"STATS LOCAL VITERBI", 2)
            calibration = Calibration(*msv, *viterbi, *self.numbers(b"STATS LOCAL FORWARD", 2))
        if min(calibration[1::2]) <= 0:
            raise self.error("has a slope on a STATS line that is not positive")
        return calibration
