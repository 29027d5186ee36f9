"""A kernel that can't be compiled gets a short message, with the line at fault."""

import math

import numpy as np
import pytest

from biolanes import lanes as ln

Floats = ln.Array1[np.float32]


def branches(item: int, x: Floats):
    if ln.load(x, 0) > 0:  # here
        x[0] = 1


def magnitude(vector):
    return vector if vector > 0 else -vector  # here


def branches_in_a_helper(item: int, x: Floats):
    ln.store(x, 0, magnitude(ln.load(x, 0)))


def calls_math(item: int, x: Floats):
    ln.store(x, 0, math.exp(ln.load(x, 0)))  # here


def allocates(item: int, x: Floats):
    x[0] = np.zeros(3)[0]  # here


def omits_an_argument(item: int, x: Floats):
    ln.store(x, 0)  # here


def overflows(item: int, x: Floats):
    x[0] = ln.total(ln.iota(np.int8) + 300)  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (branches, r"Use select\(mask"),
        (branches_in_a_helper, r"Use select\(mask"),
        (calls_math, r"can't call exp\(vector"),
        (allocates, "Use scratch"),
        (omits_an_argument, "missing a required argument: 'value'"),
        (overflows, "300 does not fit int8"),
    ],
)
def test_the_message_is_short_and_shows_the_line(function, message):
    with pytest.raises(ln.KernelError, match=message) as caught:
        ln.kernel(lanes=np.float32)(function)(1, np.zeros(64, np.float32))
    lines = str(caught.value).splitlines()
    first_place = next(number for number, line in enumerate(lines) if __file__ in line)
    assert lines[first_place + 1].endswith("# here")
    assert len(lines) <= 6
