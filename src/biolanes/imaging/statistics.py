"""The median that the estimates of noise and of air levels use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def upper_median(values: NDArray[Any]) -> float:
    """The middle value, or the greater of the two middle values. It is 0 for an empty array."""
    middle = values.size // 2
    return float(np.partition(values, middle, axis=None)[middle]) if values.size else 0.0
