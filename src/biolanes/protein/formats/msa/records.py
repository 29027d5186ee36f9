"""A multiple sequence alignment in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.records import Label

REFERENCE = "RF"
MASK = "MM"
STRUCTURE = "SS_cons"
CERTAINTY = "PP_cons"
"""Stockholm's tags for the annotation of columns."""


@dataclass(frozen=True, slots=True, eq=False)
class MSA:
    """A multiple sequence alignment, with the annotation that HMMER uses. Missing text is empty."""

    labels: Sequence[Label]
    letters: NDArray[np.uint8]  # (rows, columns) of ASCII
    annotation: dict[str, bytes] = field(default_factory=dict)  # by tag, a character for each column
    posteriors: NDArray[np.uint8] | None = None  # like `letters`, but only for the last rows, if the first have none
    weights: NDArray[np.float64] | None = None
    name: str = ""
    accession: str = ""
    description: str = ""
    author: str = ""
    cutoffs: dict[str, tuple[float, float]] = field(default_factory=dict)  # as in `Model`

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Alignment of {len(self)} sequences in {self.letters.shape[1]} columns>"

    @property
    def names(self) -> list[str]:
        return [label.name for label in self.labels]

    @property
    def rows(self) -> list[str]:
        """The aligned sequences as text."""
        return [row.tobytes().decode() for row in self.letters]
