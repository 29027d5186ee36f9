"""HMMER 2's models and alphabets."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.alphabet import AMINO, DNA, Alphabet
from biolanes.protein.hmmer2.kernels.scores import SYMBOLS, Probabilities

NUCLEIC = Alphabet("nucleotides", "ACGT-URYMKSWHBVDNX*~", 4, ("T", *DNA.ambiguities, "ACGT"), DNA.background)
"""HMMER2 has one alphabet for DNA and RNA, in which U is a symbol of its own."""

MAGIC = 0xE8EDEDB5
"""Starts each model of a binary file."""

_AMBIGUOUS_AMINO_ACIDS = {"U": "S", "B": "DN", "Z": "EQ"}


class ModelInfo(NamedTuple):
    """What a model's header says. Missing text is ""."""

    name: str
    accession: str
    description: str
    nodes: int
    has_reference: bool
    has_structure: bool
    cutoffs: dict[str, tuple[float, float]]
    calibration: tuple[float, float] | None  # mu and lambda of the Gumbel distribution of random scores


class ModelPack(NamedTuple):
    """Consecutive models of a file, whose probabilities share arrays."""

    alphabet: Alphabet
    infos: list[ModelInfo]
    models: Probabilities


@cache
def symbols(alphabet: Alphabet) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """For each symbol, HMMER 2's letter and a bit mask of the residues that it stands for. Unknown symbols are X."""
    residues = alphabet.symbols[: alphabet.size]
    ambiguous = zip(alphabet.symbols[alphabet.gap + 1 :], alphabet.ambiguities, strict=False)
    meanings = {residue: residue for residue in residues} | {"X": residues}
    meanings |= _AMBIGUOUS_AMINO_ACIDS if alphabet == AMINO else dict(ambiguous)
    letters = "".join(symbol if symbol in meanings else "X" for symbol in alphabet.symbols.ljust(SYMBOLS))
    masks = [sum(1 << residues.index(residue) for residue in meanings[letter]) for letter in letters]
    return np.array(list(letters.encode()), np.uint8), np.array(masks, np.int32)
