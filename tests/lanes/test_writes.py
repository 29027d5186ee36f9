"""A kernel refuses a read-only array that it may write, and takes those that it only reads."""

from typing import NamedTuple

import numba
import numpy as np
import pytest

from biolanes import lanes as ln
from biolanes.lanes import Array1, foreign, matrices
from tests.lanes.emulator import EMULATED

Floats = Array1[np.float32]


class Pair(NamedTuple):
    source: Floats
    out: Floats


def put(array, value):
    array[0] = value


@numba.njit
def put_with_numba(source, out):
    out[0] = source[0]


def element(item: int, source: Floats, out: Floats):
    out[item] += source[item]


def helper_and_view(item: int, source: Floats, out: Floats):
    put(ln.view_as(out[1:], np.uint32), source[item])


def masked(item: int, source: Floats, out: Floats):
    ln.store(out, 0, ln.load(source, 0, ln.iota() < 3), ln.iota() < 2)


def scattered(item: int, source: Floats, out: Floats):
    ln.scatter(out, ln.iota(), ln.gather(source, 2 * ln.iota()))


def selected(item: int, source: Floats, out: Floats):
    ln.store_selected(out, 0, ln.load(source, 0), ln.iota() > item)


def atomic(item: int, source: Floats, out: Floats):
    ln.atomic_add(out, 0, source[item])


def copied(item: int, source: Floats, out: Floats):
    for i in range(len(out)):
        out[i] = 0
    out[0] = source[item]


def chosen_from_tuples(item: int, source: Floats, out: Floats):
    (out, out[1:], out[2:])[item % 3][0] = (source, source[1:], source[2:])[item % 3][0]


def matrix(item: int, source: Floats, out: Floats):
    matrices.following(matrices.storage(out, 0), 1, 1)[0, 0] = ln.load(source, 0)


def numba_helper(item: int, source: Floats, out: Floats):
    put_with_numba(source, out)


def frozen(size=256):
    array = ln.full(size, 1, np.float32)
    array.flags.writeable = False
    return array


def check(function):
    kernel = ln.kernel(lanes=np.float32)(function)
    out = ln.full(256, 5, np.float32)
    kernel(1, frozen(), out)
    assert (out != 5).any()
    with pytest.raises(ValueError, match="writes to out, but that array is read-only"):
        kernel(1, ln.full(256, 7, np.float32), out := frozen())
    assert (out == 1).all()


@pytest.mark.parametrize(
    "function", [element, helper_and_view, masked, scattered, selected, atomic, copied, chosen_from_tuples, matrix]
)
@pytest.mark.parametrize("unit", ["cpu", "warp"])
def test_every_way_of_writing_is_seen(function, unit):
    with ln.use(EMULATED[0] if unit == "warp" else ln.host_target()):
        check(function)


def test_a_helper_under_numba_is_followed():
    check(numba_helper)


def test_bounds_checks_write_no_array(monkeypatch):
    monkeypatch.setenv("BIOLANES_CHECK", "1")
    check(scattered)


def test_the_fields_of_a_record_are_told_apart_and_bytes_and_files_stay_whole(tmp_path):
    @ln.kernel()
    def copy(item: int, scale: float, pair: Pair):
        pair.out[item] = scale * pair.source[item]

    np.save(tmp_path / "ones.npy", np.ones(1, np.float32))
    one = np.float32(1)
    for array in (np.load(tmp_path / "ones.npy", "r"), np.frombuffer(one.tobytes(), "f4"), np.broadcast_to(one, 1)):
        copy(1, 2.0, Pair(array, out := np.zeros(1, np.float32)))
        with pytest.raises(ValueError, match="writes to out"):
            copy(1, 2.0, Pair(out, array))
        assert (array[0], out[0]) == (1, 2)


def test_a_foreign_routine_may_write_what_it_is_given():
    @ln.kernel()
    def call(item: int, routine: int, source: Floats, out: Floats):
        foreign.call_fortran(routine, source[item], out[1:])

    call.bind(0, frozen(), np.zeros(2, np.float32))
    with pytest.raises(ValueError, match="writes to out"):
        call.bind(0, frozen(), frozen())
