"""Every operation against NumPy, on each instruction set of this machine, on the emulated warp and on a GPU."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from biolanes import lanes as ln
from biolanes.lanes.targets import CROSS_TARGETS
from tests.lanes import conformance

ITEMS = 3


def check(out, expected):
    for row, wanted in enumerate(expected):
        assert_array_equal(out[:, row], np.broadcast_to(wanted, out[:, row].shape), err_msg=f"row {row}")


@pytest.mark.parametrize("dtype", conformance.Whole.__constraints__)
def test_integers(any_target, dtype):
    limits = np.iinfo(dtype)
    lanes = conformance.integers.lanes(dtype=dtype)
    x, y = np.random.default_rng(1).integers(limits.min, limits.max, (2, ITEMS, lanes), dtype, endpoint=True)
    x[0, :2] = (limits.min, limits.max)
    y[0, :2] = (limits.min, limits.max)
    x[1, :2] = (0, 7)
    out = np.zeros((ITEMS, 18, lanes), dtype)
    conformance.integers(ITEMS, x, y, 2**40, out)

    wide_x = x.astype(object)
    wide_y = y.astype(object)
    unsigned = wide_x % 2**limits.bits
    each = np.vectorize
    check(
        out,
        [
            *(x + y - 3, -x * y, (x & y) ^ (~x | 5), (x << 2) + (y >> 3), wide_x >> (wide_y & 127)),
            *(np.clip(wide_x + wide_y, limits.min, limits.max), np.clip(wide_x - wide_y, limits.min, limits.max)),
            *(np.minimum(x, y), np.maximum(x, y), np.where((x < y) | (x == 7), x, 1)),
            *((wide_x * wide_y) >> limits.bits, abs(x), each(int.bit_count)(unsigned)),
            limits.bits - each(int.bit_length)(unsigned),
            np.where(x == 0, limits.bits, each(int.bit_length)(unsigned & -unsigned) - 1),
            *(min(2**40, limits.max), (x & 63).astype(int) * 3 // 2, (x >= y) ^ (x != 0)),
        ],
    )


@pytest.mark.parametrize("dtype", conformance.Narrow.__constraints__)
def test_all_pairs_of_bytes_and_the_edges_of_halves(any_target, dtype):
    limits = np.iinfo(dtype)
    lanes = conformance.narrow.lanes()
    values = np.arange(256)
    if limits.bits == 16:
        edges = np.add.outer(np.arange(0, 2**16, 2**14), np.arange(-8, 8))
        values = np.concatenate([edges.ravel(), np.random.default_rng(9).integers(0, 2**16, 192)])
    pairs = np.random.default_rng(10).permutation(np.array(np.meshgrid(values, values)).reshape(2, -1), axis=1)
    x, y = np.ascontiguousarray(pairs, dtype).reshape(2, -1, lanes)
    out = np.zeros((len(x), 9, lanes), dtype)
    conformance.narrow(len(x), x, y, out)

    held_sum, held_difference = (
        np.clip(x.astype(int) + sign * y.astype(int), limits.min, limits.max) for sign in (1, -1)
    )
    check(
        out,
        [
            *(x + y, x - y, held_sum, held_difference, np.maximum(held_sum, np.minimum(x, 5))),
            (x < y) + 2 * (x <= y) + 4 * (x > y) + 8 * (x >= y),
            *(
                np.where(x == y, ~x, x & y),
                np.where((x != y) & (x <= 3), x | y, x ^ y),
                np.hstack([y[:, :5], x[:, :-5]]),
            ),
        ],
    )


def run_floats(values, others):
    lanes = conformance.floats.lanes(dtype=values.dtype)
    x, y = (np.resize(side, (-(-len(values) // lanes), lanes)) for side in (values, others))
    out = np.zeros((len(x), 13, lanes), x.dtype)
    conformance.floats(len(x), x, y, 2.5, out)
    return x, y, out


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats(any_target, dtype):
    rng = np.random.default_rng(2)
    special = [0.0, -0.0, 0.5, 1.5, -2.5, np.inf, -np.inf, np.nan]
    x, y, out = run_floats(np.array([*special, *rng.normal(0, 9, 60)], dtype), rng.normal(0, 9, 68).astype(dtype))
    with np.errstate(all="ignore"):
        check(
            out,
            [
                *(x * y + 2.5, (0.1 - x) / -y, np.where(x < y, x, y), np.where(x > y, x, y), np.sqrt(abs(x))),
                *(np.floor(x), np.rint(x), np.copysign(x, y), np.where((x <= y) | (x != x), 1, y), 2),
            ],
        )
    finite = np.isfinite(x)
    pairs = zip(x[finite], y[finite], strict=True)
    lost = [float(Fraction(float(p)) * Fraction(float(q)) - Fraction(float(p * q))) for p, q in pairs]
    assert_array_equal(out[:, 10][finite], lost)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_and_log_are_within_two_units_in_the_last_place(any_target, dtype):
    rng = np.random.default_rng(3)
    limits = np.finfo(dtype)
    reach = float(np.log(limits.max))
    size = 2000
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    spread = [
        rng.uniform(-1.2 * reach, 1.1 * reach, size),
        rng.uniform(0.5, 2, size),
        np.exp(rng.uniform(-reach, reach, size)),
    ]
    values = np.concatenate([special, *spread]).astype(dtype)
    x, _, out = run_floats(values, values)
    with np.errstate(all="ignore"):
        for row, function in ((11, np.exp), (12, np.log)):
            exact = function(x.astype(np.longdouble))
            rounded = exact.astype(dtype)
            finite = np.isfinite(rounded)
            assert_array_equal(out[:, row][~finite], rounded[~finite])
            assert (abs(out[:, row] - exact) <= 2 * np.spacing(abs(rounded)))[finite].all()


def test_reinterpret(any_target):
    x = np.random.default_rng(4).normal(size=(ITEMS, conformance.bit_patterns.lanes())).astype(np.float32)
    out = np.zeros(x.shape, np.int32)
    conformance.bit_patterns(ITEMS, x, out)
    assert_array_equal(out, x.view(np.int32))


def pairwise(x):
    while x.shape[-1] > 1:
        x = x[..., ::2] + x[..., 1::2]
    return x


@pytest.mark.parametrize("dtype", conformance.Number.__constraints__)
def test_across_lanes(any_target, dtype):
    lanes = conformance.across.lanes(dtype=dtype)
    x = np.random.default_rng(5).uniform(0, 100, (ITEMS, lanes)).astype(dtype)
    x[1] = x[1] / 3
    x[2] = x[2] / 2 + 51
    if np.dtype(dtype).kind != "u":
        x[1, ::3] *= -1
    out = np.zeros((ITEMS, 13, lanes), dtype)
    found = np.zeros((ITEMS, 4), np.int64)
    conformance.across(ITEMS, x, out, found)

    lane = np.arange(lanes)
    mask = x > 50

    def shifted(by, group):
        return np.where((lane % group - by >= 0) & (lane % group - by < group), np.roll(x, by, axis=1), 9)

    check(
        out,
        [
            *(shifted(1, lanes), shifted(-3, lanes), shifted(1, 4), shifted(-1, 4), x[:, lane ^ 3]),
            *(x.diagonal()[:, None], pairwise(x), pairwise(x.reshape(ITEMS, -1, 4))[..., 0].repeat(4, axis=1)),
            *(x.min(1, keepdims=True), x.max(1, keepdims=True), np.maximum(x, x[:, lane ^ 1])),
            *((x.astype(int) & 1).cumsum(1), lane.astype(dtype)),
        ],
    )
    assert_array_equal(found.T, [mask.any(1), mask.all(1), np.where(mask.any(1), mask.argmax(1), lanes), mask.sum(1)])


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_masks_in_memory_and_as_bits(any_target, dtype):
    kernel = ln.kernel(lanes=dtype)(conformance.mask_bits.function)
    flags = np.random.default_rng(6).random((ITEMS, kernel.lanes())) < 0.5
    out = np.zeros(ITEMS, np.uint64)
    negated = np.zeros_like(flags)
    kernel(ITEMS, flags, out, negated)
    assert out.tolist() == [sum(1 << int(lane) for lane in np.flatnonzero(row)) for row in flags]
    assert_array_equal(negated, ~flags)


@pytest.mark.parametrize("dtype", conformance.Number.__constraints__)
def test_reads(any_target, dtype):
    rng = np.random.default_rng(7)
    lanes = conformance.reads.lanes(dtype=dtype)
    a = rng.uniform(1, 100, 200).astype(dtype)
    index = rng.integers(0, 120, (ITEMS, lanes), np.int32)
    lane = np.arange(lanes)
    for length in (0, 1, lanes - 1, lanes):
        out = np.zeros((ITEMS, 12, lanes), dtype)
        conformance.reads(ITEMS, a, index, length, out)
        check(
            out,
            [
                *(
                    a[3 + lane],
                    np.pad(a[200 - length :], (0, lanes - length)),
                    a[index],
                    np.where(index < 60, a[index], 0),
                ),
                *(
                    a[5 + index % 32],
                    a[1 + index % 8],
                    a[7 + lane % 2],
                    a[np.maximum(index, index[:, lane ^ 1]) + 3 + lane % 2],
                ),
                *(a[index + j] for j in range(4)),
            ],
        )


@pytest.mark.parametrize("dtype", conformance.Number.__constraints__)
def test_writes(any_target, dtype):
    rng = np.random.default_rng(8)
    lanes = conformance.writes.lanes(dtype=dtype)
    x = rng.uniform(1, 100, (ITEMS, lanes)).astype(dtype)
    order = np.array([rng.permutation(lanes) for _ in x], np.int32)
    out = np.zeros((ITEMS, 6, 2 * lanes), dtype)
    conformance.writes(ITEMS, x, order, lanes - 1, out)

    expected = np.zeros_like(out)
    for rows, values, index in zip(expected, x, order, strict=True):
        large = values > 50
        rows[0, 1:lanes] = values[:-1]
        rows[1, index] = values
        rows[2, index[large]] = values[large]
        rows[3, : large.sum()] = values[large]
        rows[4, 0] = large.sum()
        rows[5, 2 * index] = values
        rows[5, 2 * index + 1] = values + 1
    assert_array_equal(out, expected)


def test_records_constants_workspace_scratch_and_scalar_stores(any_target):
    lanes = conformance.storage.lanes()
    out = np.zeros((ITEMS, lanes), np.float32)
    tally = np.zeros(1 + ITEMS, np.int32)
    settings = conformance.Settings(np.array([2, 3, 5], np.float32), 7, True)
    conformance.storage(ITEMS, 3, settings, (3, lanes), out, tally)
    assert_array_equal(out, [-np.append(np.arange(1, lanes) * 5 + 7, 7)] * ITEMS)
    assert tally.tolist() == [6, 1, 1, 1]


def test_flush_to_zero_lasts_only_for_the_kernel(any_target):
    a = np.full((1, conformance.flushed.lanes()), 1e-30, np.float32)
    conformance.flushed(1, a)
    assert not a.any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@pytest.mark.parametrize("other", CROSS_TARGETS, ids=lambda other: f"{other.name}-{other.processor}")
def test_compiles_for_processors_that_this_machine_lacks(other):
    machine_field = {"x86_64": 62, "aarch64": 183}[other.triple.split("-")[0]]
    for kernel in conformance.KERNELS:
        code = kernel.build(kernel.recipe(other, next(kernel.variants(other)))).partition(b"\n")[2]
        assert (code[:4], code[18]) == (b"\x7fELF", machine_field)


def test_the_suite_covers_every_operation():
    with open(conformance.__file__) as file:
        source = file.read()
    tested_elsewhere = {"view_as", "reshape", "unrolled", "rolled", "complex"}
    assert {name for name in ln.operations.__all__ if f"ln.{name}(" not in source} == {"Vector", *tested_elsewhere}
