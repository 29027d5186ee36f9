"""Alignments as text. They are most of a search's output, so they are written without the GIL."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.protein.pipeline.kernels.scores import SYMBOLS, Symbols, score_symbols
from biolanes.protein.records import DELETE, INSERT

MODEL, MIDDLE, TARGET, POSTERIOR, STRUCTURE, REFERENCE, LINES = range(7)
"""The lines of a spelled alignment."""

_NEWLINE, _SPACE, _PLUS, _DASH, _DOT, _ZERO = b"\n +-.0"
_LOWER_CASE = 32  # the bit; the symbols that are not letters have it already
_C, _S, _R, _F, _PP = b"CSRFP"

Bytes = ln.Array1[np.uint8]
Integers = ln.Array1[np.int64]


class Spelling(NamedTuple):
    """How the nodes of some models, laid end to end, and their alphabet's symbols are shown."""

    symbols: Bytes  # upper case
    nodes: ln.Array2[np.uint8]  # (3, nodes): the consensus, the structure and the reference
    match: ln.Array2[np.float32]  # (nodes, residues)
    meanings: Symbols


def _favoured(spelling: Spelling, node: int, symbol: int, scores: ln.Array1[np.float32]) -> bool:
    """Whether the symbol's score is positive. Only an ambiguous one needs logarithms."""
    if symbol < len(spelling.meanings.background):
        return spelling.match[node, symbol] > spelling.meanings.background[symbol]
    score_symbols(spelling.match[node], spelling.meanings, scores)
    return scores[symbol] > 0


@ln.kernel()
def spell(
    domain: int,
    spelling: Spelling,
    columns: ln.Array2[np.uint8],
    sources: Integers,
    first_nodes: Integers,
    starts: Integers,
    lines: ln.Array2[np.uint8],
) -> None:
    """Fill `lines[:, starts[domain]:starts[domain + 1]]` from the rows of `columns` that begin at `sources[domain]`.

    A row of `columns` is a state, a residue and a posterior character.
    """
    node = first_nodes[domain] - 1
    scores = ln.scratch(np.float32, SYMBOLS)
    for at in range(starts[domain], starts[domain + 1]):
        source = sources[domain] + at - starts[domain]
        state = columns[source, 0]
        residue = columns[source, 1]
        letter = spelling.symbols[residue]
        lines[MIDDLE, at] = _SPACE
        lines[POSTERIOR, at] = columns[source, 2]
        if state == INSERT:
            lines[MODEL, at] = _DOT
            lines[TARGET, at] = letter | _LOWER_CASE
        else:
            node += 1
            consensus = spelling.nodes[0, node - 1]
            lines[MODEL, at] = consensus
            lines[TARGET, at] = letter
            if (letter | _LOWER_CASE) == (consensus | _LOWER_CASE):
                lines[MIDDLE, at] = consensus
            elif state != DELETE and _favoured(spelling, node - 1, residue, scores):
                lines[MIDDLE, at] = _PLUS
        for annotation in range(1, len(spelling.nodes)):
            lines[POSTERIOR + annotation, at] = _DOT if state == INSERT else spelling.nodes[annotation, node - 1]


class Layout(NamedTuple):
    """Where and how each domain's alignment is printed. All but `names` have an entry for each domain."""

    names: Bytes
    name_bounds: ln.Array2[np.int64]  # where the model's name starts, and where the sequence's starts and ends
    annotated: ln.Array2[np.bool_]  # whether the structure is shown, and the reference
    first_nodes: Integers
    first_residues: Integers
    digits: Integers  # the width of a coordinate
    widths: Integers  # how many alignment columns go in a block
    offsets: Integers  # where in the text it starts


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
    at = _copy(text, at, body)
    text[at + 1] = first
    text[at + 2] = second
    text[at + 3] = _NEWLINE
    return at + 4


def _numbered_line(text: Bytes, at: int, name: Bytes, body: Bytes, first: int, last: int, digits: int) -> int:
    """`at` is where the body goes; the name and the first coordinate stand before it. A `first` of 0 gives dashes."""
    _copy(text, at - digits - 2 - len(name), name)
    end = _copy(text, at, body)
    if first == 0:
        text[at - 2] = text[end + digits] = _DASH
    else:
        _number_before(text, at - 1, first)
        stop = end + 2
        power = 10
        while power <= last:
            stop = stop + 1
            power = power * 10
        _number_before(text, stop, last)
    text[end + digits + 1] = _NEWLINE
    return end + digits + 2


def _count_others(line: Bytes, gap: int) -> int:
    count = 0
    for index in range(len(line)):
        count += line[index] != gap
    return count


@ln.kernel()
def lay_out(domain: int, lines: ln.Array2[np.uint8], starts: Integers, layout: Layout, text: Bytes) -> None:
    """Print a spelled alignment in blocks, with a blank line after each, into `text`, which holds spaces.

    With a margin of `name + digits + 4`, each block takes, beside its letters, a margin for each line, 4 bytes for
    each annotation and `2 * digits + 10` more.
    """
    bounds = layout.name_bounds[domain]
    model_name = layout.names[bounds[0] : bounds[1]]
    name = layout.names[bounds[1] : bounds[2]]
    digits = layout.digits[domain]
    margin = max(len(model_name), len(name)) + digits + 4
    at = layout.offsets[domain]
    node = layout.first_nodes[domain]
    residue = layout.first_residues[domain]
    for start in range(starts[domain], starts[domain + 1], layout.widths[domain]):
        end = min(start + layout.widths[domain], starts[domain + 1])
        model = lines[MODEL][start:end]
        target = lines[TARGET][start:end]
        next_node = node + _count_others(model, _DOT)
        next_residue = residue + _count_others(target, _DASH)
        if layout.annotated[domain, 0]:
            at = _tagged_line(text, at + margin, lines[STRUCTURE][start:end], _C, _S)
        if layout.annotated[domain, 1]:
            at = _tagged_line(text, at + margin, lines[REFERENCE][start:end], _R, _F)
        at = _numbered_line(text, at + margin, model_name, model, node, next_node - 1, digits)
        at = _copy(text, at + margin, lines[MIDDLE][start:end])
        text[at] = _NEWLINE
        first_residue = residue if next_residue > residue else 0
        at = _numbered_line(text, at + 1 + margin, name, target, first_residue, next_residue - 1, digits)
        at = _tagged_line(text, at + margin, lines[POSTERIOR][start:end], _PP, _PP)
        text[at] = _NEWLINE
        at = at + 1
        node = next_node
        residue = next_residue
