"""Reads the file of nhmmer's --bgfile: the alphabet's name, and then a line with the frequency of each base."""

import re

import numpy as np

from biolanes.errors import InputError
from biolanes.files import FilePath
from biolanes.files.reading import open_input, refuse_zeros
from biolanes.protein.alphabet import Alphabet

_LONGEST_FILE = 1 << 16
_TOLERANCE = 0.001


def read_background(path: FilePath, alphabet: Alphabet) -> tuple[float, ...]:
    """The frequencies in the alphabet's order, scaled to a sum of 1. DNA's serve for RNA."""
    with open_input(path) as stream:
        content = stream.read(_LONGEST_FILE + 1)
    if len(content) > _LONGEST_FILE:
        raise InputError(f"{stream.name}: is longer than the limit of {_LONGEST_FILE:,} bytes for a background")
    refuse_zeros(stream.name, content)
    bases = alphabet.symbols[: alphabet.size]
    found: dict[str, float] = {}
    for number, line in enumerate(content.decode("utf-8-sig", "replace").upper().splitlines(), 1):
        words = re.findall(r"""[^\s,;|"']+""", line.partition("#")[0])
        if not words or (not found and len(words[0]) > 1):  # the alphabet's name, or a title
            continue
        base = bases[3] if words[0] in ("T", "U") else words[0]
        if base in found:
            raise InputError(f"{stream.name}, line {number}: {base} is given twice")
        if base not in list(bases) or len(words) != 2 or not re.fullmatch(r"(\d+\.?\d*|\.\d+)(E-?\d+)?", words[1]):
            raise InputError(f"{stream.name}, line {number}: expected one of {', '.join(bases)} and its frequency")
        found[base] = float(words[1])
    if lacking := [base for base in bases if not found.get(base)]:
        raise InputError(f"{stream.name}: gives no frequency above 0 for {lacking[0]}")
    if abs(sum(found.values()) - 1) > _TOLERANCE:
        raise InputError(f"{stream.name}: the frequencies add up to {sum(found.values()):g}, not to 1")
    frequencies = np.array([found[base] for base in bases], np.float32)
    return tuple((frequencies / np.float32(frequencies.sum(dtype=np.float64))).tolist())
