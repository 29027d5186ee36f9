"""Alignments as text. They are most of a search's output, so they are written without the GIL."""

from typing import NamedTuple

import numpy as np

from biolanes import lanes as ln
from biolanes.protein.records import DELETE, INSERT

MODEL, MIDDLE, TARGET, POSTERIOR = range(4)
"""The lines of a spelled alignment. The model's annotations follow them."""

_NEWLINE, _SPACE, _PLUS, _DASH, _DOT, _ZERO = b"\n +-.0"
_LOWER_CASE = 32  # the bit; the symbols that are not letters have it already
_PP = ord("P")

Bytes = ln.Array1[np.uint8]
Integers = ln.Array1[np.int64]


class Spelling(NamedTuple):
    """How a model's nodes and its alphabet's symbols are shown."""

    symbols: Bytes  # upper case
    nodes: ln.Array2[np.uint8]  # (1 + annotations, nodes): the consensus, then each annotation
    scores: ln.Array2[np.float32]  # (nodes + 1, symbols): log odds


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

    A row of `columns` is a state, a residue and a posterior character. `lines` has 4 rows and one for each annotation.
    """
    node = first_nodes[domain] - 1
    for at in range(starts[domain], starts[domain + 1]):
        source = sources[domain] + at - starts[domain]
        state, residue = columns[source, 0], columns[source, 1]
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
            elif state != DELETE and spelling.scores[node, residue] > 0:
                lines[MIDDLE, at] = _PLUS
        for annotation in range(1, len(spelling.nodes)):
            lines[POSTERIOR + annotation, at] = _DOT if state == INSERT else spelling.nodes[annotation, node - 1]


class Layout(NamedTuple):
    """Where and how each domain's alignment is printed. All but `names` and `tags` have an entry for each domain."""

    names: Bytes  # the model's name, then the targets'
    model_name_end: int
    name_starts: Integers
    name_ends: Integers
    tags: Bytes  # two letters for each annotation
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
    text[at + 1], text[at + 2], text[at + 3] = first, second, _NEWLINE
    return at + 4


def _numbered_line(text: Bytes, at: int, name: Bytes, body: Bytes, first: int, last: int, digits: int) -> int:
    """`at` is where the body goes; the name and the first coordinate stand before it. A `first` of 0 gives dashes."""
    _copy(text, at - digits - 2 - len(name), name)
    end = _copy(text, at, body)
    if first == 0:
        text[at - 2] = text[end + digits] = _DASH
    else:
        _number_before(text, at - 1, first)
        stop, power = end + 2, 10
        while power <= last:
            stop, power = stop + 1, power * 10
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
    model_name = layout.names[: layout.model_name_end]
    name = layout.names[layout.name_starts[domain] : layout.name_ends[domain]]
    digits = layout.digits[domain]
    margin = max(len(model_name), len(name)) + digits + 4
    at, node, residue = layout.offsets[domain], layout.first_nodes[domain], layout.first_residues[domain]
    for start in range(starts[domain], starts[domain + 1], layout.widths[domain]):
        end = min(start + layout.widths[domain], starts[domain + 1])
        model, target = lines[MODEL][start:end], lines[TARGET][start:end]
        next_node, next_residue = node + _count_others(model, _DOT), residue + _count_others(target, _DASH)
        for line in range(POSTERIOR + 1, len(lines)):
            tag = 2 * (line - POSTERIOR - 1)
            at = _tagged_line(text, at + margin, lines[line][start:end], layout.tags[tag], layout.tags[tag + 1])
        at = _numbered_line(text, at + margin, model_name, model, node, next_node - 1, digits)
        at = _copy(text, at + margin, lines[MIDDLE][start:end])
        text[at] = _NEWLINE
        first_residue = residue if next_residue > residue else 0
        at = _numbered_line(text, at + 1 + margin, name, target, first_residue, next_residue - 1, digits)
        at = _tagged_line(text, at + margin, lines[POSTERIOR][start:end], _PP, _PP)
        text[at] = _NEWLINE
        at, node, residue = at + 1, next_node, next_residue
