"""The region finder, against a residue-by-residue reading of its definition."""

import numpy as np
import pytest

from biolanes.protein.pipeline.kernels.layout import SCALE, B, C, E, J, N
from biolanes.protein.pipeline.kernels.regions import ParserResults, Posteriors, Region, find_regions

UNIT = 64  # Probabilities are multiples of 1 / UNIT, so that their sums are exact.


def found(begins, ends, occupancy, longest):
    """Runs the kernel on special states with unequal scales that decode to these posteriors, indexed from 1."""
    length = len(begins) - 1
    forward, backward = np.zeros((2, length + 1, 8), np.float32)
    forward[:, SCALE], backward[:, SCALE] = 2.0 ** np.random.default_rng(0).integers(0, 2, (2, length + 1))
    norm = np.cumprod(np.r_[0.5, (forward[:, SCALE] / backward[:, SCALE])[:-1]])
    backward[:, [B, E]] = (1 / norm / forward[:, SCALE])[:, None]
    backward[:, [N, J, C]] = 1 / norm[:, None]
    forward[:-1, B] = begins[1:]
    forward[:, E] = ends
    forward[:-1, [N, J, C]] = ((1 - occupancy[1:]) * (length + 3) / length / 3)[:, None]
    results = [ParserResults(each.reshape(-1, 2, 4), *np.zeros((2, 1), np.int64)) for each in (forward, backward)]
    expected = np.empty(1, np.float32)
    regions = np.empty(length, Region)
    count = np.zeros(1, np.int64)
    find_regions(
        1, *results, np.int32([length]), np.int64([longest]), Posteriors.sized(length), expected, regions, count
    )
    assert expected[0] == begins[1:].sum()
    return [list(region[1:]) for region in regions[: count[0]].tolist()]


def naive(begins, ends, occupancy, longest):
    spans = []
    first = None
    for i in range(1, len(begins)):
        if first is None:
            if occupancy[i] >= 0.25:
                free = range(spans[-1][1] + 1 if spans else 1, i + 1)
                first = max((r for r in free if occupancy[r] - begins[r] < 0.1), default=free[0])
        elif occupancy[i] - ends[i] < 0.1:
            spans.append((first, i))
            first = None
        elif i - first >= longest:
            cut = max([i, *range((first + i) // 2, i)], key=lambda r: ends[r])
            spans.append((first, cut))
            first = cut + 1
    return [
        [a, z, any(min(ends[a : r + 1].sum(), begins[r : z + 1].sum()) >= 0.2 for r in range(a, z + 1))]
        for a, z in spans
    ]


@pytest.mark.parametrize("longest", [4, 9, 1000])
def test_regions_follow_their_definition(longest):
    rng = np.random.default_rng(longest)
    several = set()
    for length in range(1, 80):
        begins, ends = rng.integers(0, 6, (2, length + 1)) / UNIT
        occupancy = (rng.integers(0, 40, length + 1) + 0.75) / UNIT
        regions = found(begins, ends, occupancy, longest)
        assert regions == naive(begins, ends, occupancy, longest)
        several |= {region[2] for region in regions}
    assert several == {0, 1}
