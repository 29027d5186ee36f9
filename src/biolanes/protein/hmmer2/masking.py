"""Masks short tandem repeats in proteins, for --xnu."""

from dataclasses import replace

import numpy as np

from biolanes import flow
from biolanes.protein.alphabet import AMINO
from biolanes.protein.hmmer2.kernels.repeats import mask_repeats
from biolanes.protein.hmmer2.kernels.scores import SYMBOLS
from biolanes.protein.records import SequenceBlock

# The lower triangle of Dayhoff's PAM120, in half bits and in the alphabet's order.
_PAM120 = """
 3
-3  9
 0 -7  5
 0 -7  3  5
-4 -6 -7 -7  8
 1 -4  0 -1 -5  5
-3 -4  0 -1 -3 -4  7
-1 -3 -3 -3  0 -4 -4  6
-2 -7 -1 -1 -7 -3 -2 -3  5
-3 -7 -5 -4  0 -5 -3  1 -4  5
-2 -6 -4 -3 -1 -4 -4  1  0  3  8
-1 -5  2  1 -4  0  2 -2  1 -4 -3  4
 1 -4 -3 -2 -5 -2 -1 -3 -2 -3 -3 -2  6
-1 -7  1  2 -6 -3  3 -3  0 -2 -1  0  0  6
-3 -4 -3 -3 -5 -4  1 -2  2 -4 -1 -1 -1  1  6
 1  0  0 -1 -3  1 -2 -2 -1 -4 -2  1  1 -2 -1  3
 1 -3 -1 -2 -4 -1 -3  0 -1 -3 -1  0 -1 -2 -2  2  4
 0 -3 -3 -3 -3 -2 -3  3 -4  1  1 -3 -2 -3 -3 -2  0  5
-7 -8 -8 -8 -1 -8 -3 -6 -5 -3 -6 -4 -7 -6  1 -2 -6 -8 12
-4 -1 -5 -5  4 -6 -1 -2 -5 -2 -4 -2 -6 -5 -5 -3 -3 -3 -2  8
"""


def masked(block: SequenceBlock) -> SequenceBlock:
    """The proteins with X in place of their short tandem repeats. Ambiguous residues score 0."""
    similarity = np.zeros((SYMBOLS, SYMBOLS), np.int8)
    rows, columns = np.tril_indices(AMINO.size)
    similarity[rows, columns] = similarity[columns, rows] = [int(score) for score in _PAM120.split()]
    residues = block.residues.copy()
    flow.launch(mask_repeats, len(block), block.residues, block.starts, similarity, AMINO.symbols.index("X"), residues)
    return replace(block, residues=residues)
