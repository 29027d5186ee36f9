"""HMMER2's models and alphabets, and the options of its searches."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from biolanes.protein import options as settings
from biolanes.protein.alphabet import AMINO, DNA, Alphabet
from biolanes.protein.hmmer2.kernels.scores import SYMBOLS, Models

NUCLEIC = Alphabet("nucleotides", "ACGT-URYMKSWHBVDNX*~", 4, ("T", *DNA.ambiguities, "ACGT"), DNA.background)
"""HMMER2 has one alphabet for DNA and RNA, in which U is a symbol of its own."""

_AMBIGUOUS_AMINO_ACIDS = {"U": "S", "B": "DN", "Z": "EQ"}


class Card(NamedTuple):
    """What a model's header says; "" where it says nothing."""

    name: str
    accession: str
    description: str
    nodes: int
    has_reference: bool
    has_structure: bool
    cutoffs: dict[str, tuple[float, float]]
    calibration: tuple[float, float] | None  # mu and lambda of the Gumbel distribution of random scores


class Pack(NamedTuple):
    """Consecutive models of a file, whose probabilities share arrays."""

    alphabet: Alphabet
    cards: list[Card]
    models: Models


@cache
def symbols(alphabet: Alphabet) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """For each code of a sequence, HMMER2's letter and a bit mask of its residues. What it doesn't know is an X."""
    residues = alphabet.symbols[: alphabet.size]
    ambiguous = zip(alphabet.symbols[alphabet.gap + 1 :], alphabet.ambiguities, strict=False)
    meanings = {residue: residue for residue in residues} | {"X": residues}
    meanings |= _AMBIGUOUS_AMINO_ACIDS if alphabet == AMINO else dict(ambiguous)
    letters = "".join(symbol if symbol in meanings else "X" for symbol in alphabet.symbols.ljust(SYMBOLS))
    masks = [sum(1 << residues.index(residue) for residue in meanings[letter]) for letter in letters]
    return np.array(list(letters.encode()), np.uint8), np.array(masks, np.int32)


class Options(TypedDict, total=False):
    """The keywords of a search. None leaves the default."""

    E: float | None
    T: float | None
    domE: float | None
    domT: float | None
    Z: float | None
    cutoff: Literal["gathering", "noise", "trusted"] | None
    forward: bool
    nonull2: bool
    xnu: bool


class Settings(NamedTuple):
    """Checked `Options`. Unlike HMMER 3, a hit has to meet both its E-value and its score."""

    E: float = 10.0
    T: float = -math.inf
    domE: float = math.inf
    domT: float = -math.inf
    Z: float | None = None
    cutoff: str | None = None
    forward: bool = False
    nonull2: bool = False
    xnu: bool = False

    def least_scores(self, card: Card) -> tuple[float, float]:
        """For a sequence and for a domain."""
        return card.cutoffs[self.cutoff] if self.cutoff else (self.T, self.domT)


def validate(options: Mapping[str, Any], spell: Callable[[str], str] = str) -> Settings:
    """`spell` gives an option's name as the user wrote it. A cutoff takes the place of all four thresholds."""
    if unknown := options.keys() - Settings._fields:
        raise TypeError(f"there is no option {min(unknown)!r}; the options are {', '.join(Settings._fields)}")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & settings.Options.__optional_keys__:
        settings.validate({name: given[name]}, spell)
    if "cutoff" in given:
        given |= {"E": math.inf, "domE": math.inf, "T": -math.inf, "domT": -math.inf}
    return Settings(**given)
