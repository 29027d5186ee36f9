"""Prints the table of numbers that is the bulk of a model's text, into a buffer that is filled with spaces."""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln

MARGIN = 8
FIELD = 9
"""The width of a line's start, and of a number with the space before it."""

_POWERS = 10 ** np.arange(11)
_NEWLINE, _STAR, _MINUS, _POINT, _ZERO = b"\n*-.0"


class Nodes(NamedTuple):
    """What the lines of a model's nodes show."""

    match: ln.Array2[np.float32]  # (nodes + 1, residues); row 0 is the composition
    inserts: ln.Array2[np.float32]
    transitions: ln.Array2[np.float32]
    columns: ln.Array1[np.int32]  # (nodes,): the map, or negative numbers if there is none
    marks: ln.Array2[np.uint8]  # (annotations, nodes)


def print_digits(text: ln.Array1[np.uint8], end: int, value: np.uint32, least: int) -> int:
    """Print at least `least` digits that end at `end`, and return where they start. Unsigned division is fastest."""
    at = end
    while value or end - at < least:
        rest = np.uint32(value // np.uint32(10))
        at -= 1
        text[at] = _ZERO + value - 10 * rest
        value = rest
    return at


def print_integer(text: ln.Array1[np.uint8], at: int, value: int, width: int) -> int:
    """Print right-aligned in `width` columns, or in more if the value needs them. Returns where it ends."""
    while value >= _POWERS[width]:
        width += 1
    print_digits(text, at + width, np.uint32(value), 1)
    return at + width


def print_probabilities(text: ln.Array1[np.uint8], at: int, row: ln.Array1[np.float32]) -> int:
    """Print negative logarithms as " %8.5f" does. A float32 times 10^5 is exact in a double, so rounding agrees."""
    for index in range(len(row)):
        if not row[index] > 0:
            text[at + FIELD - 1] = _STAR
            at += FIELD
            continue
        digits = np.uint32(ln.rint(abs(np.float64(math.log(min(row[index], np.float32(2))))) * 1e5))
        if row[index] > 1:
            text[at + 1] = _MINUS
        at = print_integer(text, at + 1, int(digits // np.uint32(100_000)), 2)
        text[at] = _POINT
        for place in range(5):
            text[at + 5 - place] = _ZERO + np.uint32(digits // np.uint32(_POWERS[place])) % np.uint32(10)
        at += 6
    return at


def end_line(text: ln.Array1[np.uint8], at: int) -> int:
    text[at] = _NEWLINE
    return at + 1


@ln.kernel()
def print_nodes(
    item: int, nodes: Nodes, composition: bool, text: ln.Array1[np.uint8], end: ln.Array1[np.int64]
) -> None:
    """Print the COMPO line, without its tag, and three lines for each node. `end[0]` receives the text's length."""
    at = 0
    for node in range(len(nodes.match)):
        if node:
            print_integer(text, at + 1, node, MARGIN - 2)
            at = print_probabilities(text, at + MARGIN, nodes.match[node])
            if nodes.columns[node - 1] < 0:
                text[at + 6] = _MINUS
                at += 7
            else:
                at = print_integer(text, at + 1, int(nodes.columns[node - 1]), 6)
            for line in range(len(nodes.marks)):
                text[at + 1] = nodes.marks[line, node - 1]
                at += 2
            at = end_line(text, at)
        elif composition:
            at = end_line(text, print_probabilities(text, at + MARGIN, nodes.match[0]))
        at = end_line(text, print_probabilities(text, at + MARGIN, nodes.inserts[node]))
        at = end_line(text, print_probabilities(text, at + MARGIN, nodes.transitions[node]))
    end[0] = at


def print_scores(text: ln.Array1[np.uint8], at: int, scores: ln.Array1[np.float64]) -> int:
    """HMMER2's whole numbers as " %6d" gives them, with "*" for -inf."""
    for index in range(len(scores)):
        score = scores[index]
        at += 7 + (-1e6 < score <= -1e5)
        if not abs(score) < 1e6:
            text[at - 1] = _STAR
            continue
        start = print_digits(text, at, np.uint32(abs(score)), 1)
        if score < 0:
            text[start - 1] = _MINUS
    return at


@ln.kernel()
def print_scored_nodes(
    item: int,
    match: ln.Array2[np.float64],
    inserts: ln.Array2[np.float64],
    transitions: ln.Array2[np.float64],
    columns: ln.Array1[np.int32],
    marks: ln.Array2[np.uint8],
    text: ln.Array1[np.uint8],
    end: ln.Array1[np.int64],
) -> None:
    """Print HMMER2's three lines for each node. `columns` is the map, or empty. `marks` has the RF and CS lines."""
    at = 0
    for node in range(len(match)):
        at = print_scores(text, print_integer(text, at + 1, node + 1, 5) + 1, match[node])
        at = end_line(text, print_integer(text, at + 1, int(columns[node]), 5) if len(columns) else at)
        for line in range(2):
            text[at + 5] = marks[line, node]
            at = end_line(text, print_scores(text, at + 7, transitions[node] if line else inserts[node]))
    end[0] = at
