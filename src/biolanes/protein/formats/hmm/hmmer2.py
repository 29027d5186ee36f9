"""Turns the scores of a HMMER2 model into the probabilities that HMMER 3 makes of them."""

import numpy as np
from numpy.typing import NDArray

from biolanes.protein.records import DD, DM, II, IM, MD, MI, MM

_NATS_PER_SCORE = 0.00069314718  # scores are thousandths of a bit; HMMER has ln 2 to these digits


def convert(match: NDArray[np.float32], transitions: NDArray[np.float32], null_scores: list[float]) -> bool:
    """Convert the tables in place, and say whether every score was in range. Infinity stands for "impossible".

    Emission scores are relative to the model's own null, and the null's are relative to equal frequencies.
    """
    with np.errstate(all="ignore"):
        null = (_odds(np.array(null_scores)) * np.float32(1 / len(null_scores))).astype(np.float32)
        match[:] = _odds(match) * null
        transitions[:] = _odds(transitions)
        # HMMER2 has no insert state before the first node or after the last, and no delete state at either end.
        transitions[0, [MI, IM, II, DM, DD]] = 0, 1, 0, 1, 0
        transitions[-1] = 0
        transitions[-1, [MM, IM, DM]] = 1
        for rows in match, transitions[:, MM : MD + 1], transitions[:, IM : II + 1], transitions[:, DM : DD + 1]:
            normalise(rows)
    return bool(np.isfinite(match).all() and np.isfinite(transitions).all())


def _odds(scores: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.where(np.isinf(scores), 0.0, np.exp(np.trunc(scores, dtype=np.float64) * _NATS_PER_SCORE))


def normalise(rows: NDArray[np.float32]) -> None:
    """Divide each row by its Kahan sum in float32, which decides the last bit. A row of zeros becomes uniform."""
    total = lost = np.zeros(len(rows), np.float32)
    for column in rows.T:
        term = column - lost
        previous = total
        total = total + term
        lost = (total - previous) - term
    rows[:] = np.where(total[:, None] == 0, 1 / rows.shape[1], rows / total[:, None])
