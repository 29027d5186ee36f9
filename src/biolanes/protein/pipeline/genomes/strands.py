"""The strands of a piece as one run of residues: the top strand, and then its reverse complement."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import Array1
from biolanes.protein.pipeline.genomes.kernels.seeds import Segments
from biolanes.protein.pipeline.genomes.kernels.words import STRETCH, WORD
from biolanes.protein.pipeline.genomes.pieces import Piece
from biolanes.protein.pipeline.genomes.profile import COMPLEMENTS
from biolanes.protein.records import SEQUENCE_PADDING, SequenceBlock


class Strands(NamedTuple):
    """Each strand is padded to whole stretches. The bottom one is left out if it is not searched."""

    block: SequenceBlock  # the residues, as one sequence
    segments: Segments
    sequence: NDArray[np.intp]  # the index in the piece of each segment's sequence
    bottom: int  # where the bottom strand starts
    searched: tuple[bool, ...]  # for each strand that is searched, whether it is the bottom one

    def on_top(self, position: NDArray[Any]) -> NDArray[np.int64]:
        """The positions in the piece of residues of either strand."""
        return np.where(position < self.bottom, position, 2 * self.bottom - 1 - position)


@ln.kernel(lanes=STRETCH)
def _reverse_complement(item: int, table: Array1[np.uint8], top: Array1[np.uint8], out: Array1[np.uint8]) -> None:
    """`top` is whole stretches. To exchange lanes at every distance is to reverse them."""
    for i in range(0, len(top), STRETCH):
        symbols = ln.load(top, len(top) - STRETCH - i)
        symbols = ln.exchange(ln.exchange(ln.exchange(ln.exchange(ln.exchange(symbols, 1), 2), 4), 8), 16)
        ln.store(out, i, ln.lookup(table, 0, symbols, 32))


def strands_of(piece: Piece, top: bool, bottom: bool) -> Strands:
    """Lay out a piece that is loaded."""
    size = int(piece.starts[-1])
    half = (size + 2 * WORD) // STRETCH * STRETCH + STRETCH
    total = 2 * half if bottom else half
    residues = np.empty(total + SEQUENCE_PADDING, np.uint8)
    at = -piece.skipped
    for fragment in piece.fragments:
        first = max(at, 0)
        last = min(at + len(fragment.residues), size)
        if first < last:
            residues[first:last] = fragment.residues[first - at : last - at]
        at += len(fragment.residues)
    residues[size:half] = 0
    if bottom:
        _reverse_complement(1, COMPLEMENTS, residues[:half], residues[half:])
    residues[total:] = 0

    bounds = np.sort(np.concatenate([piece.starts, piece.cuts]), kind="stable")
    is_searched = (bounds[1:] > bounds[:-1]) & (bounds[:-1] >= piece.overlap)
    start = bounds[:-1][is_searched]
    end = bounds[1:][is_searched]
    sequence = piece.starts.searchsorted(start, "right") - 1
    room = start - piece.starts[sequence]
    none = np.zeros_like(room)
    sides = [(start, end, room, none)] * top + [(total - end[::-1], total - start[::-1], none, room[::-1])] * bottom
    segments = Segments(*map(np.concatenate, zip(*sides, strict=True)))
    block = SequenceBlock(0, residues, np.array([0, total]), b"", np.zeros(2, np.int64))
    return Strands(
        block,
        segments,
        np.concatenate([sequence] * top + [sequence[::-1]] * bottom),
        half,
        (False,) * top + (True,) * bottom,
    )
