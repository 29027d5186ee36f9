"""The strands of a piece as one run of residues: the top strand, and then its reverse complement."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.protein.alphabet import DNA
from biolanes.protein.pipeline.genomes.kernels.seeds import Segments
from biolanes.protein.pipeline.genomes.pieces import Piece
from biolanes.protein.records import SEQUENCE_PADDING, SequenceBlock

_COMPLEMENTS = np.zeros(32, np.uint8)
_COMPLEMENTS[: len(DNA.symbols)] = [DNA.symbols.index(symbol) for symbol in "TGCA-YRKMSWDVBHN*~"]


class Strands(NamedTuple):
    """Only the strands that are searched have residues."""

    block: SequenceBlock  # the residues, as one sequence
    segments: Segments
    sequence: NDArray[np.intp]  # the index in the piece of each segment's sequence
    bottom: int  # where the bottom strand starts

    def on_top(self, position: NDArray[Any]) -> NDArray[np.int64]:
        """The positions in the piece of residues of either strand."""
        return np.where(position < self.bottom, position, self.block.starts[-1] - 1 - position)


@ln.kernel(lanes=np.uint8, cpu_only=True)
def _reverse_complement(
    item: int, table: ln.Array1[np.uint8], top: ln.Array1[np.uint8], out: ln.Array1[np.uint8]
) -> None:
    """`out` needs a vector of room past the length of `top`."""
    for i in range(len(top)):
        out[i] = top[len(top) - 1 - i]
    for i in range(0, len(top), ln.count()):
        ln.store(out, i, ln.lookup(table, 0, ln.load(out, i), 32))


def strands_of(piece: Piece, top: bool, bottom: bool) -> Strands:
    """Lay out a piece that is loaded."""
    size = int(piece.starts[-1])
    residues = np.empty(2 * size + SEQUENCE_PADDING, np.uint8)
    at = -piece.skipped
    for fragment in piece.fragments:
        first = max(at, 0)
        end = min(at + len(fragment.residues), size)
        if first < end:
            residues[first:end] = fragment.residues[first - at : end - at]
        at += len(fragment.residues)
    if bottom:
        residues[2 * size :] = 0
        _reverse_complement(1, _COMPLEMENTS, residues[:size], residues[size:])
    total = size * (top + bottom)
    residues = residues[0 if top else size :][: total + SEQUENCE_PADDING]
    residues[total:] = 0

    bounds = np.sort(np.concatenate([piece.starts, piece.cuts]), kind="stable")
    is_searched = (bounds[1:] > bounds[:-1]) & (bounds[:-1] >= piece.overlap)
    start = bounds[:-1][is_searched]
    end = bounds[1:][is_searched]
    sequence = piece.starts.searchsorted(start, "right") - 1
    room = start - piece.starts[sequence]
    none = np.zeros_like(room)
    sides = [(start, end, room, none)] * top + [(total - end, total - start, none, room)] * bottom
    segments = Segments(*map(np.concatenate, zip(*sides, strict=True)))
    block = SequenceBlock(0, residues, np.array([0, total]), b"", np.zeros(2, np.int64))
    return Strands(block, segments, np.tile(sequence, len(sides)), size * top)
