"""Substitution matrices, as the probabilities of residues given the query's."""

import os
from functools import cache

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files import FilePath, input_name, open_input
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.building.recipe import Recipe
from biolanes.protein.profile import symbols_of
from biolanes.protein.statistics import Floats

_LONGEST_FILE = 1 << 20


@cache
def _built_in() -> dict[str, list[str]]:
    with open(os.path.join(os.path.dirname(__file__), "matrices.txt"), encoding="ascii") as file:
        return {name: rows for name, *rows in (record.strip().split("\n") for record in file.read().split(">")[1:])}


def _named(name: str, alphabet: Alphabet) -> NDArray[np.float64]:
    known = {name: rows for name, rows in _built_in().items() if len(rows) == alphabet.size}
    if name.upper() not in known:
        raise InputError(f"there is no {alphabet.name} matrix {name!r}; the matrices are {', '.join(known)}")
    scores = np.zeros((alphabet.size, alphabet.size))
    for residue, row in enumerate(known[name.upper()]):
        scores[residue, : residue + 1] = scores[: residue + 1, residue] = list(map(int, row.split()[1:]))
    return scores


def _read(path: FilePath, alphabet: Alphabet) -> NDArray[np.float64]:
    """NCBI's layout: a line of letters, and then a row of scores for each, which may start with its letter."""
    with open_input(path) as stream:
        lines = stream.read(_LONGEST_FILE).decode("utf-8-sig", "replace").upper().splitlines()
    worded = ((number, line.partition("#")[0].replace(",", " ").split()) for number, line in enumerate(lines, 1))
    (_, heading), *rows = [(number, words) for number, words in worded if words] or [(0, [])]
    letters = [alphabet.symbols[3] if alphabet != AMINO and letter in "TU" else letter for letter in heading]
    if lacking := [residue for residue in alphabet.symbols[: alphabet.size] if residue not in letters]:
        raise InputError(f"{input_name(path)}: the first line must name the matrix's columns, but lacks {lacking[0]}")
    if len(rows) != len(letters):
        raise InputError(f"{input_name(path)}: the matrix has {len(letters)} columns, but {len(rows)} rows")
    scores = np.empty((len(letters), len(letters)))
    for row, (letter, (number, words)) in enumerate(zip(letters, rows, strict=True)):
        try:
            scores[row] = np.array(words[words[0] == heading[row] :], float).reshape(len(letters))
        except ValueError:
            raise InputError(f"{stream.name}, line {number}: expected the {len(letters)} scores of {letter}") from None
    order = [letters.index(residue) for residue in alphabet.symbols[: alphabet.size]]
    return scores[np.ix_(order, order)]


def substitutions(alphabet: Alphabet, recipe: Recipe) -> Floats:
    """(symbols, residues): P(residue | the query's symbol), which is 0 for a gap or a stop.

    A score s stands for the joint probability f(a) f(b) exp(lambda s), with the lambda that makes them add up to 1.
    """
    name = recipe.mx or ("BLOSUM62" if alphabet == AMINO else "DNA1")
    scores = _named(name, alphabet) if recipe.mxfile is None else _read(recipe.mxfile, alphabet)
    background, stands_for = symbols_of(alphabet)
    chance = np.outer(background.astype(np.float64), background)
    if not (np.isfinite(scores).all() and scores.max() > 0 > (chance * scores).sum()):
        raise InputError(f"{recipe.mxfile}: a matrix needs a positive score, and a negative score on average")
    slope = -np.log(chance.min()) / scores.max()  # above the root, from where Newton's method can't miss it
    for _ in range(60):
        joint = chance * np.exp(slope * scores)
        slope -= (joint.sum() - 1) / (joint * scores).sum()
    joint = (stands_for[:, :, None] * joint).sum(axis=1)
    return (joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)).astype(np.float32)
