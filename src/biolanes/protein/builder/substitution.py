"""Substitution matrices, converted to the conditional probabilities that the model of one sequence emits."""

import os
import warnings
from functools import cache
from itertools import dropwhile

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes
from biolanes.errors import InputError, LeniencyWarning
from biolanes.files import FilePath, input_name
from biolanes.files.reading import read_whole
from biolanes.protein.alphabet import AMINO, Alphabet
from biolanes.protein.builder.options import BuilderOptions
from biolanes.protein.pipeline.profile import symbols_of
from biolanes.protein.statistics import Floats

_LONGEST_FILE = 1 << 20
_MOST_TITLE_LINES = 5
_PLAIN = str.maketrans(",;|\"'\N{MINUS SIGN}", "     -")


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
    """Read a matrix in NCBI's layout: a line of letters, then a row of scores for each, which may start with its
    letter.
    """
    name = input_name(path)
    content = read_whole(path, _LONGEST_FILE, "a matrix")
    if b"\0" in content:
        raise InputError(f"{name}: is not a matrix in UTF-8 text")
    text = content.decode("utf-8-sig", "replace").upper().translate(_PLAIN)
    text = text if alphabet == AMINO else text.replace("U", "T").replace("T", alphabet.symbols[3])
    lines = [
        (number, words) for number, line in enumerate(text.splitlines(), 1) if (words := line.partition("#")[0].split())
    ]
    residues = alphabet.symbols[: alphabet.size]
    known = [len({*words} & {*residues}) for _, words in lines[: _MOST_TITLE_LINES + 1]] or [0]
    start = known.index(max(known))
    (_, heading), *rows = lines[start:] or [(0, [])]
    letters = list(dropwhile(lambda word: len(word) > 1, heading))  # the corner may have a name
    if lacking := [residue for residue in residues if residue not in letters]:
        raise InputError(f"{name}: the first line must name the matrix's columns, but lacks {lacking[0]}")
    if start:
        warnings.warn(f"{name}, line {lines[0][0]}: skipped the title", LeniencyWarning, stacklevel=2)
    if len(rows) != len(letters):
        raise InputError(f"{name}: the matrix has {len(letters)} columns, but {len(rows)} rows")
    scores = {}
    for letter, (number, words) in zip(letters, rows, strict=True):
        letter, words = (words[0], words[1:]) if words[0] in letters else (letter, words)
        if letter in scores or letters.count(letter) > 1:
            raise InputError(f"{name}, line {number}: {letter} has more than one row or column")
        try:
            scores[letter] = np.asarray_chkfinite(words, float).reshape(len(letters))
        except ValueError:
            raise InputError(f"{name}, line {number}: expected the {len(letters)} scores of {letter}") from None
    return np.array([scores[residue] for residue in residues])[:, [letters.index(residue) for residue in residues]]


def substitutions(alphabet: Alphabet, options: BuilderOptions) -> Floats:
    """P(residue | the query's symbol), as (symbols, residues). The row of a gap or a stop is 0."""
    if options.mxfile is not None:
        return _conditional(_read(options.mxfile, alphabet), alphabet, input_name(options.mxfile))
    return _of_named(options.mx or ("BLOSUM62" if alphabet == AMINO else "DNA1"), alphabet)


@cache
def _of_named(name: str, alphabet: Alphabet) -> Floats:
    return lanes.frozen(_conditional(_named(name, alphabet), alphabet, name))


def _conditional(scores: NDArray[np.float64], alphabet: Alphabet, source: str) -> Floats:
    """Convert scores to conditional probabilities.

    A score s stands for the joint probability f(a) f(b) exp(lambda s), with the lambda that makes their sum 1.
    """
    background, stands_for = symbols_of(alphabet)
    chance = np.outer(background.astype(np.float64), background)
    if not scores.max() > 0 > (chance * scores).sum():
        raise InputError(f"{source}: a matrix needs a positive score, and a negative score on average")
    slope = -np.log(chance.min()) / scores.max()  # above the root, from where Newton's method can't miss it
    for _ in range(60):
        joint = chance * np.exp(slope * scores)
        slope -= (joint.sum() - 1) / (joint * scores).sum()
    joint = (stands_for[:, :, None] * joint).sum(axis=1)
    return (joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)).astype(np.float32)
