"""What each byte of a sequence means."""

from functools import cache

import numpy as np

from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.formats.kernels.parse_sequences import BLANK, DASH, DIGIT, OTHER, Coding

# Maskers write X for N, and I is inosine.
_SYNONYMS = {"DNA": {"U": "T", "X": "N", "I": "A"}, "RNA": {"T": "U", "X": "N", "I": "A"}}
_WHITE_SPACE = " \t\r\v\f\x1a"  # the last is the end-of-file mark of DOS


@cache
def coding(alphabet: Alphabet, ignored: str) -> Coding:
    """The code of each byte. The characters of `ignored` count as white space.

    The codes are HMMER's, except that digits and dashes, which HMMER refuses, have their own.
    """
    symbols = {symbol: code for code, symbol in enumerate(alphabet.symbols)}
    symbols |= {synonym: symbols[symbol] for synonym, symbol in _SYNONYMS.get(alphabet.name, {}).items()}
    symbols |= {symbol.lower(): code for symbol, code in symbols.items()}
    symbols |= {".": alphabet.gap, "_": alphabet.gap, "-": DASH}
    symbols |= dict.fromkeys("0123456789", DIGIT) | dict.fromkeys(_WHITE_SPACE + ignored, BLANK)
    codes = np.full(256, OTHER, np.uint8)
    codes[list(map(ord, symbols))] = list(symbols.values())
    return Coding(codes, alphabet.gap, alphabet.symbols.index("~"))


def describe_bad_symbol(text: bytes | bytearray, alphabet: Alphabet) -> str:
    """Describe, for an error message, the first character of `text`, which is not in the alphabet."""
    character = text.decode(errors="replace")[0]
    if alphabet != AMINO and character.isascii() and character.isalpha():
        return f"the amino acid {character!r}, but the models are of {alphabet.name}"
    return f"{character!r} in its sequence, which is not a residue"
