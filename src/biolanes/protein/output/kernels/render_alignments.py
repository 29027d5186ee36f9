"""Prints alignments. They are most of a search's output, so kernels write them, without the GIL."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.protein.pipeline.kernels.scores import SYMBOLS, Symbols, score_symbols
from biolanes.protein.records import DELETE, INSERT, Column

MODEL, MIDDLE, TARGET, POSTERIOR, STRUCTURE, REFERENCE, LINES = range(7)
"""The lines of an alignment."""

_NEWLINE, _SPACE, _PLUS, _DASH, _DOT, _ZERO = b"\n +-.0"
_LOWER_CASE = 32  # the bit; the symbols that are not letters have it already
_C, _S, _R, _F, _PP = b"CSRFP"

Bytes = ln.Array1[np.uint8]
Integers = ln.Array1[np.int64]


class Letters(NamedTuple):
    """The characters that show an alphabet's symbols, and the nodes of some models laid end to end."""

    symbols: Bytes  # upper case
    consensus: Bytes  # a character for each node
    structure: Bytes
    reference: Bytes
    match: ln.Array2[np.float32]  # (nodes, residues)
    stands_for: ln.Array2[np.bool_]  # as in `Symbols`
    backgrounds: ln.Array2[np.float32]  # one row for all domains, or one for each


def _scores_positive(
    letters: Letters, meanings: Symbols, node: int, symbol: int, scores: ln.Array1[np.float32]
) -> bool:
    """Whether the symbol's score is positive. Only an ambiguous one needs logarithms."""
    if symbol < len(meanings.background):
        return letters.match[node, symbol] > meanings.background[symbol]
    score_symbols(letters.match[node], meanings, scores)
    return scores[symbol] > 0


@ln.kernel()
def fill_lines(
    domain: int,
    letters: Letters,
    columns: ln.Array1[Column],
    sources: Integers,
    first_nodes: Integers,
    starts: Integers,
    lines: ln.Array2[np.uint8],
) -> None:
    """Fill `lines[:, starts[domain]:starts[domain + 1]]` from the `columns` that begin at `sources[domain]`."""
    node = first_nodes[domain] - 1
    scores = ln.scratch(np.float32, SYMBOLS)
    meanings = Symbols(letters.backgrounds[min(domain, len(letters.backgrounds) - 1)], letters.stands_for)
    for at in range(starts[domain], starts[domain + 1]):
        column = columns[sources[domain] + at - starts[domain]]
        state = column.state
        residue = column.residue
        letter = letters.symbols[residue]
        lines[MIDDLE, at] = _SPACE
        lines[POSTERIOR, at] = column.posterior
        if state == INSERT:
            lines[MODEL, at] = _DOT
            lines[TARGET, at] = letter | _LOWER_CASE
        else:
            node += 1
            consensus = letters.consensus[node - 1]
            lines[MODEL, at] = consensus
            lines[TARGET, at] = letter
            if (letter | _LOWER_CASE) == (consensus | _LOWER_CASE):
                lines[MIDDLE, at] = consensus
            elif state != DELETE and _scores_positive(letters, meanings, node - 1, residue, scores):
                lines[MIDDLE, at] = _PLUS
        lines[STRUCTURE, at] = _DOT if state == INSERT else letters.structure[node - 1]
        lines[REFERENCE, at] = _DOT if state == INSERT else letters.reference[node - 1]


class Layout(ln.Record):
    """Where and how one domain's alignment is printed."""

    model_name: int  # where it starts among the names
    sequence_name: int  # where it starts, and the model's ends
    names_end: int
    first_node: int
    first_residue: int
    direction: int  # of the residues' numbers: 1, or -1 on the bottom strand
    digits: int  # the width of a coordinate
    width: int  # how many alignment columns go in a block
    offset: int  # where it starts in the text
    has_structure: bool
    has_reference: bool


def _copy(text: Bytes, at: int, source: Bytes) -> int:
    for index in range(len(source)):
        text[at + index] = source[index]
    return at + len(source)


def _number_before(text: Bytes, end: int, value: int) -> None:
    while value > 0:
        end -= 1
        text[end] = _ZERO + value % 10
        value //= 10


def _tagged_line(text: Bytes, at: int, body: Bytes, first: int, second: int) -> int:
    """Print a line that ends in a tag of two letters, such as PP, and return where it ends."""
    at = _copy(text, at, body)
    text[at + 1] = first
    text[at + 2] = second
    text[at + 3] = _NEWLINE
    return at + 4


def _numbered_line(text: Bytes, at: int, name: Bytes, body: Bytes, first: int, last: int, digits: int) -> int:
    """Print `body` at `at`, between its coordinates and after its name. A `first` of 0 prints dashes for them."""
    _copy(text, at - digits - 2 - len(name), name)
    end = _copy(text, at, body)
    if first == 0:
        text[at - 2] = text[end + digits] = _DASH
    else:
        _number_before(text, at - 1, first)
        stop = end + 2
        power = 10
        while power <= last:
            stop += 1
            power *= 10
        _number_before(text, stop, last)
    text[end + digits + 1] = _NEWLINE
    return end + digits + 2


def _count_others(line: Bytes, gap: int) -> int:
    count = 0
    for index in range(len(line)):
        count += line[index] != gap
    return count


@ln.kernel()
def lay_out(
    domain: int, lines: ln.Array2[np.uint8], starts: Integers, names: Bytes, layouts: ln.Array1[Layout], text: Bytes
) -> None:
    """Print a domain's lines in blocks, with a blank line after each, into `text`, which holds spaces.

    With a margin of `name + digits + 4`, each block takes, beside its letters, a margin for each line, 4 bytes for
    each annotation and `2 * digits + 10` more.
    """
    layout = layouts[domain]
    model_name = names[layout.model_name : layout.sequence_name]
    name = names[layout.sequence_name : layout.names_end]
    digits = layout.digits
    margin = max(len(model_name), len(name)) + digits + 4
    at = layout.offset
    node = layout.first_node
    residue = layout.first_residue
    for start in range(starts[domain], starts[domain + 1], layout.width):
        end = min(start + layout.width, starts[domain + 1])
        model = lines[MODEL][start:end]
        target = lines[TARGET][start:end]
        next_node = node + _count_others(model, _DOT)
        next_residue = residue + layout.direction * _count_others(target, _DASH)
        if layout.has_structure:
            at = _tagged_line(text, at + margin, lines[STRUCTURE][start:end], _C, _S)
        if layout.has_reference:
            at = _tagged_line(text, at + margin, lines[REFERENCE][start:end], _R, _F)
        at = _numbered_line(text, at + margin, model_name, model, node, next_node - 1, digits)
        at = _copy(text, at + margin, lines[MIDDLE][start:end])
        text[at] = _NEWLINE
        first_residue = residue if next_residue != residue else 0
        at = _numbered_line(text, at + 1 + margin, name, target, first_residue, next_residue - layout.direction, digits)
        at = _tagged_line(text, at + margin, lines[POSTERIOR][start:end], _PP, _PP)
        text[at] = _NEWLINE
        at += 1
        node = next_node
        residue = next_residue
