"""The helpers for ragged arrays, against plain Python."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pytest

from biolanes import ragged


class Span(NamedTuple):
    ends: np.ndarray


class Rows(NamedTuple):
    values: np.ndarray
    names: list
    span: Span


def rows(first, last):
    values = np.arange(first, last, dtype=np.int32)
    return Rows(values, [str(value) for value in values], Span(np.stack([values, values + 1], axis=1)))


@pytest.mark.parametrize("lengths", [[], [0], [3, 0, 2], [2**31 - 1] * 3])
def test_offsets_are_running_totals_that_do_not_overflow(lengths):
    assert ragged.offsets(np.array(lengths, np.int32)).tolist() == [0, *accumulate(lengths)]


@pytest.mark.parametrize("count", [0, 1, 20])
def test_ranges_follow_one_another(count):
    rng = np.random.default_rng(count)
    starts = rng.integers(-9, 9, count)
    stops = starts + rng.integers(0, 4, count)
    expected = [i for start, stop in zip(starts, stops, strict=True) for i in range(start, stop)]
    assert ragged.ranges(starts, stops).tolist() == expected


@pytest.mark.parametrize("count", [0, 1, 2.5, 7, 500])
def test_equal_runs_cover_the_items_and_exceed_their_share_by_less_than_one_item(count):
    sizes = np.random.default_rng(0).integers(1, 50, 100)
    runs = ragged.equal_runs(sizes, count)
    assert [i for run in runs for i in range(run.start, run.stop)] == list(range(100))
    assert all(run.start < run.stop for run in runs)
    assert all(sizes[run][:-1].sum() < sizes.sum() / max(count, 1) for run in runs)


def test_no_items_make_no_runs():
    assert ragged.equal_runs(np.zeros(0, np.int64), 3) == []


def test_records_are_concatenated_field_by_field():
    joined = ragged.concatenate([rows(0, 2), rows(2, 2), rows(2, 5)])
    expected = rows(0, 5)
    np.testing.assert_array_equal(joined.values, expected.values, strict=True)
    np.testing.assert_array_equal(joined.span.ends, expected.span.ends, strict=True)
    assert joined.names == expected.names


def test_a_single_record_is_not_copied():
    only = rows(0, 3)
    assert ragged.concatenate([only]) is only
