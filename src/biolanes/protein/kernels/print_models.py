"""Prints the table of numbers that is the bulk of a model's text, into a text that is full of spaces."""

import math
from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln

MARGIN, FIELD = 8, 9
"""The width of a line's start, and of a number with the space before it."""

_NEWLINE, _STAR, _MINUS, _POINT, _ZERO = b"\n*-.0"


class Nodes(NamedTuple):
    match: ln.Array2[np.float32]  # (nodes + 1, residues); row 0 is the composition
    inserts: ln.Array2[np.float32]
    transitions: ln.Array2[np.float32]
    columns: ln.Array1[np.int32]  # (nodes,): the map, or negative numbers if there is none
    marks: ln.Array2[np.uint8]  # (annotations, nodes)


def print_integer(text: ln.Array1[np.uint8], at: int, value: int, width: int) -> int:
    """Right-aligned in `width` columns, or in as many more as it needs. Returns where it ends."""
    while value >= 10**width:
        width += 1
    for place in range(at + width - 1, at - 1, -1):
        text[place] = _ZERO + value % 10
        value //= 10
        if value == 0:
            break
    return at + width


def print_probabilities(text: ln.Array1[np.uint8], at: int, row: ln.Array1[np.float32]) -> int:
    """Their negative logarithms, as " %8.5f" gives them: a float32 times 10^5 is exact in a double."""
    for index in range(len(row)):
        if not row[index] > 0:
            text[at + FIELD - 1] = _STAR
            at += FIELD
            continue
        exact = abs(np.float64(math.log(min(row[index], np.float32(2))))) * 1e5
        digits = int(exact + 0.5)
        if digits - exact == 0.5:
            digits -= digits & 1
        if row[index] > 1:
            text[at + 1] = _MINUS
        at = print_integer(text, at + 1, digits // 100_000, 2)
        text[at] = _POINT
        for place in range(5, 0, -1):
            text[at + place] = _ZERO + digits % 10
            digits //= 10
        at += 6
    return at


def end_line(text: ln.Array1[np.uint8], at: int) -> int:
    text[at] = _NEWLINE
    return at + 1


@ln.kernel()
def print_nodes(
    item: int, nodes: Nodes, composition: bool, text: ln.Array1[np.uint8], end: ln.Array1[np.int64]
) -> None:
    """The composition's line, without its title, and three lines for each node. `end[0]` is where they end."""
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


@ln.kernel()
def print_scores(item: int, scores: ln.Array2[np.float64], text: ln.Array1[np.uint8], end: ln.Array1[np.int64]) -> None:
    """HMMER2's whole numbers as " %6d" gives them, with "*" for -inf, and a line for each row."""
    at = 0
    for row in range(len(scores)):
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if not abs(score) < 1e6:
                text[at + 6] = _STAR
                at += 7
                continue
            at = sign = print_integer(text, at + (2 if score <= -1e5 else 1), int(abs(score)), 6)
            while text[sign - 1] >= _ZERO:
                sign -= 1
            if score < 0:
                text[sign - 1] = _MINUS
        at = end_line(text, at)
    end[0] = at
