"""Pads the insertions of parsed A2M rows with gaps, and takes the gaps out of parsed rows."""

import numpy as np

from biolanes import lanes as ln
from biolanes.protein.formats.kernels.parse_sequences import BLANK, Ends

_SMALL_A, _SMALL_Z = b"az"


@ln.kernel()
def measure_insertions(
    row: int,
    letters: ln.Array1[np.uint8],
    ends: ln.Array1[Ends],
    room: ln.Array1[np.int64],
    nodes: ln.Array1[np.int64],
) -> None:
    """Count an A2M row's nodes, and widen the room before each node to hold the row's insertion there.

    The rows share `room`, so they must run in turn.
    """
    node = run = 0
    for at in range(ends[row].residues, ends[row + 1].residues):
        inserted = int(_SMALL_A <= letters[at] <= _SMALL_Z)
        run = (run + 1) * inserted
        room[node] = max(room[node], run)
        node += 1 - inserted
    nodes[row] = node


@ln.kernel()
def place_a2m_row(
    row: int,
    letters: ln.Array1[np.uint8],
    ends: ln.Array1[Ends],
    columns: ln.Array1[np.int64],
    out: ln.Array2[np.uint8],
) -> None:
    """Put an A2M row's nodes in their `columns`, of which there is one more, and each insertion after its node."""
    node = column = 0
    for at in range(ends[row].residues, ends[row + 1].residues):
        inserted = int(_SMALL_A <= letters[at] <= _SMALL_Z)
        column = ln.select(inserted > 0, column, columns[node])
        out[row, column] = letters[at]
        node = node + 1 - inserted
        column += 1


@ln.kernel()
def drop_gaps(item: int, codes: ln.Array1[np.uint8], letters: ln.Array1[np.uint8], ends: ln.Array1[Ends]) -> None:
    """Turn the rows into their codes, in place, without those that are BLANK."""
    start = size = 0
    for row in range(1, len(ends)):
        for at in range(start, ends[row].residues):
            code = letters[size] = codes[letters[at]]
            size += code != BLANK
        start = ends[row].residues
        ends[row].residues = size
