"""Arrays of records, views of another shape, and loops with a hint."""

from typing import Annotated, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import NDArray

from biolanes import lanes as ln
from biolanes.lanes import matrices
from biolanes.lanes.compiler import optimised_module
from biolanes.lanes.link import fingerprint


class Ends(ln.Record):
    first: np.int16
    last: Annotated[int, np.int32]


class Segment(ln.Record):
    kept: bool
    score: np.float32
    ends: Ends
    counts: Annotated[NDArray[np.uint8], 3]
    log_p: float


class Workspace(NamedTuple):
    segments: ln.Work1[Segment]

    @classmethod
    def sized(cls, segments):
        return cls(segments=ln.work(segments))


def test_a_record_is_an_aligned_structured_dtype():
    ends = np.dtype([("first", "i2"), ("last", "i4")], align=True)
    fields = [("kept", "?"), ("score", "f4"), ("ends", ends), ("counts", "u1", 3), ("log_p", "f8")]
    assert np.zeros(2, Segment).dtype == ln.empty(2, Segment).dtype == np.dtype(fields, align=True)
    with pytest.raises(TypeError, match=r"Named\.name needs an annotation"):
        type("Named", (ln.Record,), {"__annotations__": {"name": str}})


def extend(ends, by):
    ends.last += by
    return ends


@ln.kernel(lanes=np.float32)
def revise(item: int, given: ln.Array2[Segment], work: Workspace, out: ln.Array1[Segment]):
    cursor = ln.scratch(Ends)
    cursor.first = item
    cursor.last = 0
    pair = ln.scratch(Segment, 2)
    for j in range(given.shape[1]):
        work.segments[j] = given[item, j]
        extend(cursor, work.segments[j].ends.last)
    pair[1] = work.segments[1:][0]
    out[item] = pair[1]
    segment = out[item]
    segment.ends = extend(cursor, 100)
    segment.kept = not segment.kept
    segment.score *= 2
    segment.counts[2] = len(segment.counts) + segment.counts[0]


def segments(shape):
    random = np.random.default_rng(0)
    made = np.zeros(shape, Segment)
    for column in (made["score"], made["log_p"], made["counts"], made["ends"]["first"], made["ends"]["last"]):
        column[...] = random.integers(0, 100, column.shape)
    made["kept"] = random.random(shape) < 0.5
    return made


def revised(given):
    wanted = given[:, 1].copy()
    wanted["ends"]["first"] = np.arange(len(given))
    wanted["ends"]["last"] = given["ends"]["last"].sum(axis=1) + 100
    wanted["kept"] ^= True
    wanted["score"] *= 2
    wanted["counts"][:, 2] = 3 + wanted["counts"][:, 0]
    return wanted


def test_fields_are_read_and_written_by_name(any_target):
    given = segments((5, 3))
    given.flags.writeable = False
    out = np.zeros(5, Segment)
    revise(5, given, Workspace.sized(3), out)
    assert_array_equal(out, revised(given))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="writes to out"):
        revise(5, given, Workspace.sized(3), out)


def test_records_reach_a_gpu_as_bytes(gpu):
    given = segments((5, 3))
    out = np.zeros(5, Segment)
    revise(5, given, Workspace.sized(3), out, target=ln.cuda_target())
    assert_array_equal(out, revised(given))


@ln.kernel(lanes=np.float32)
def reverse_scores(item: int, given: ln.Array1[Segment], out: ln.Array1[Segment]):
    backwards = ln.count() - 1 - ln.iota()
    ln.scatter(out["score"], backwards, ln.gather(given["score"], ln.iota()))
    ln.atomic_add(out["ends"]["last"], 1, given["ends"]["first"][2])


def test_a_column_is_gathered_and_scattered(any_target):
    given = segments(reverse_scores.lanes())
    out = np.zeros_like(given)
    reverse_scores(1, given, out)
    wanted = np.zeros_like(given)
    wanted["score"] = given["score"][::-1]
    wanted["ends"]["last"][1] = given["ends"]["first"][2]
    assert_array_equal(out, wanted)


def test_misused_records_are_refused():
    def misspelt(item: int, x: ln.Array1[Ends]):
        x[0].frist = 1

    def loaded(item: int, x: ln.Array1[Ends]):
        ln.load(x["last"], 0)

    def whole(item: int, x: ln.Array1[Ends]):
        ln.gather(x, ln.iota())

    for function, complaint in ((misspelt, "no field frist"), (loaded, "not consecutive"), (whole, "take a column")):
        with pytest.raises(ln.KernelError, match=complaint):
            ln.kernel(lanes=np.int32)(function)(1, np.zeros(64, Ends))
    with pytest.raises(TypeError, match="given must be a 1-D array of"):
        reverse_scores(1, np.zeros(64, Ends), np.zeros(64, Segment))


def test_the_fingerprint_covers_a_record_s_layout():
    def user_of(dtype):
        class Cursor(ln.Record):
            at: dtype

        return lambda item: ln.scratch(Cursor)

    assert fingerprint.of_function(user_of(np.int32)) == fingerprint.of_function(user_of(np.int32))
    assert fingerprint.of_function(user_of(np.int32)) != fingerprint.of_function(user_of(np.int64))


@ln.kernel(lanes=np.int16, constants={"ways": (2,)})
def sum_ways(item: int, ways: int, flat: ln.Array1[np.int16], rows: int, out: ln.Array2[np.int16]):
    cells = ln.reshape(flat[1:], (-1, ways, ln.count()))
    sums = ln.reshape(out, (rows, 1, ln.count()))
    for row in ln.rolled(0, len(cells)):
        total = ln.splat(0, np.int16)
        for way in ln.unrolled(0, ways):
            total += ln.load(cells, (row, way))
        ln.store(sums, (row, 0), total)


def test_reshape_views_an_array_that_starts_anywhere(any_target):
    lanes = sum_ways.lanes()
    flat = np.arange(6 * lanes + 5, dtype=np.int16)
    out = ln.empty((3, lanes), np.int16)
    sum_ways(1, 2, flat, 3, out)
    assert_array_equal(out, flat[1 : 6 * lanes + 1].reshape(3, 2, lanes).sum(axis=1))


def test_checked_code_refuses_a_shape_larger_than_its_array(monkeypatch):
    monkeypatch.setenv("BIOLANES_CHECK", "1")
    checked = sum_ways.with_lanes(4)
    with pytest.raises(IndexError, match="larger than its array"):
        checked(1, 2, np.zeros(9, np.int16), 4, np.zeros((3, 4), np.int16))


@pytest.mark.parametrize(
    ("loop", "trips", "whole"),
    [(ln.unrolled, 200, True), (range, 200, False), (ln.rolled, 12, False), (range, 12, True)],
)
def test_a_loop_is_unrolled_as_it_asks(loop, trips, whole, monkeypatch):
    monkeypatch.delenv("BIOLANES_CHECK", raising=False)

    @ln.kernel(lanes=np.float32)
    def roots(item: int, x: ln.Array2[np.float32]):
        for row in loop(0, trips):
            ln.store(x, row, ln.sqrt(ln.load(x, row)))

    code = str(optimised_module(roots.function, roots.recipe(ln.host_target(), {})))
    assert (code.count("store <") >= trips) == whole


@ln.kernel(lanes=np.float64)
def multiply(item: int, z: ln.Array2[np.float64]):
    product = ln.complex(ln.load(z, 0), ln.load(z, 1)) * ln.complex(2, ln.load(z, 1))
    ln.store(z, 0, matrices.real(product))
    ln.store(z, 1, matrices.imaginary(product))


@ln.kernel(lanes=np.float64, constants={"form": (0, matrices.COMPLEX)})
def keep_parts(item: int, form: int, work: ln.Work2[np.float64], z: ln.Array2[np.float64]):
    entry = matrices.entry(matrices.storage(work, form), ln.complex(ln.load(z, 0), 5))
    ln.store(z, 1, matrices.imaginary(entry))


@pytest.mark.parametrize(("form", "imaginary"), [(0, 0), (matrices.COMPLEX, 5)])
def test_a_real_entry_keeps_only_the_real_part(form, imaginary):
    z = np.ones((2, keep_parts.lanes()))
    keep_parts(1, form, z.shape, z)
    assert (z[1] == imaginary).all()


def test_complex_joins_two_vectors(any_target):
    z = np.arange(2.0 * multiply.lanes()).reshape(2, -1)
    wanted = (z[0] + 1j * z[1]) * (2 + 1j * z[1])
    multiply(1, z)
    assert_array_equal(z[0] + 1j * z[1], wanted)
