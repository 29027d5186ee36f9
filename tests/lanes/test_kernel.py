"""Declaring, calling and refusing kernels."""

import math
import threading

import numpy as np
import pytest

from biolanes import lanes as ln
from biolanes.lanes import Array1, Real, Work1


@ln.kernel(constants={"power": (2, 3)})
def raise_to(item: int, values: Array1[Real], power: int, work: Work1[Real]):
    work[0] = 1
    for _ in range(power):
        work[0] *= values[item]
    values[item] = work[0]


def test_a_variant_is_compiled_for_each_type_and_constant():
    assert len(list(raise_to.variants(ln.host_target()))) == 4
    for dtype, power in ((np.float32, 2), (np.float64, 5)):
        values = np.arange(4, dtype=dtype)
        raise_to(3, values, power, 1)
        assert values.tolist() == [0, 1, 2**power, 3]


def test_workspaces_do_not_overlap_when_their_sizes_are_narrow_integers():
    @ln.kernel()
    def keep(item: int, out: Array1[np.int64], first: ln.Work2[np.int64], second: Work1[np.int64]):
        first[1, 0] = 1
        second[16] = 2
        out[item] = first[1, 0]

    out = np.zeros(1, np.int64)
    keep(1, out, (np.uint8(16), np.uint8(16)), 512)
    assert out[0] == 1


def test_one_binding_serves_several_threads():
    values = np.arange(40_000.0)
    run = raise_to.bind(values, 2, 1)
    threads = [threading.Thread(target=run, args=(first, first + 10_000)) for first in range(0, 40_000, 10_000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (values == np.arange(40_000.0) ** 2).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros(4, np.int32), "array of float32, not a 1-D one of int32"),
        (np.zeros(4, ">f8"), "not a 1-D one of >f8"),
        (np.zeros((2, 2)), "not a 2-D one"),
        (np.zeros(8)[::2], "C-contiguous"),
        ([1.0], "NumPy array, not list"),
    ],
)
def test_wrong_arrays_are_refused(values, message):
    with pytest.raises(TypeError, match=f"values must be .*{message}"):
        raise_to(1, values, 2, 1)


def test_scalar_kernels_have_slices_views_and_the_c_library():
    @ln.kernel()
    def read(item: int, text: Array1[np.uint8], out: Array1[np.float64]):
        out[0] = ln.view_as(text[1:], np.uint16)[1]
        out[1] = len(text[2:99])
        out[2] = math.log(text.size)

    out = np.zeros(3)
    read(1, np.arange(9, dtype=np.uint8), out)
    assert out.tolist() == [3 + 4 * 256, 7, math.log(9)]


def too_large(item: int, a: Array1[np.int8]):
    ln.store(a, 0, ln.load(a, 0) + 200)


def mixed(item: int, a: Array1[np.int8]):
    ln.store(a, 0, ln.load(a, 0) + ln.iota())


def allocates(item: int, a: Array1[np.int8]):
    a[0] = np.zeros(3)[item]


@pytest.mark.parametrize(
    ("function", "message"), [(too_large, "200 does not fit int8"), (mixed, "use convert"), (allocates, "allocates")]
)
def test_what_cannot_be_compiled_is_named(function, message):
    with pytest.raises(ln.KernelError, match=message):
        ln.kernel(lanes=np.int8)(function)(1, np.zeros(64, np.int8))


@pytest.mark.parametrize(("element", "vector"), [(64, 0), (-1, 0), (0, 61), (0, -1)])
def test_checked_code_stops_at_the_bounds(monkeypatch, element, vector):
    monkeypatch.setenv("BIOLANES_CHECK", "1")

    @ln.kernel(lanes=np.int32)
    def reach(item: int, a: Array1[np.int32], element: int, vector: int):
        a[element] = ln.total(ln.load(a, vector))

    a = np.ones(64, np.int32)
    reach(1, a, 63, 64 - reach.lanes())
    assert a[63] == reach.lanes()
    with pytest.raises(IndexError, match="out of bounds"):
        reach(1, a, element, vector)


def test_arrays_start_on_a_cache_line():
    assert {ln.empty((size, 3), np.int16).ctypes.data % 64 for size in range(1, 40)} == {0}
