"""Shapes, strides, types and failures: what is the same for every routine and method."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from biolanes import InputError, linalg
from biolanes.flow.testing import SimulatedDevice
from biolanes.linalg import dispatch, routines
from biolanes.linalg.api import orthogonal
from biolanes.linalg.stack import Stack
from biolanes.linalg.tuning.table import packaged_table
from tests.linalg.residuals import gaussian, hard

each_method = pytest.mark.parametrize("method", ["lanes", "lapack"])
NAMES = "inv det slogdet cholesky qr eigh eigvalsh svd svdvals eig eigvals pinv cond"
OF_ONE = {name: getattr(linalg, name) for name in f"{NAMES} lu lu_factor expm".split()}
ROUTINES = OF_ONE | {
    "solve": lambda a, **options: linalg.solve(a, np.ones(a.shape[-1]), **options),
    "definite": lambda a, **options: linalg.solve(a, np.ones(a.shape[-1]), assume="pos", **options),
    "triangular": lambda a, **options: linalg.solve_triangular(a, np.ones(a.shape[-1]), **options),
    "lstsq": lambda a, **options: linalg.lstsq(a, np.ones(a.shape[-2]), **options),
}
NEED_FULL_RANK = ("inv", "cholesky", "solve", "definite", "triangular")


def arrays(result):
    return [np.asarray(each) for each in (result if isinstance(result, tuple) else (result,))]


def is_blank(result):
    return np.isnan(result).all() if result.dtype.kind in "fc" else (result == -1).all()


@each_method
@pytest.mark.parametrize("name", ROUTINES)
def test_a_failure_is_named_and_leaves_the_others_alone(name, method, rng):
    routine, good = ROUTINES[name], hard(rng, "random", (3, 7, 5, 5), np.float64, "definite")
    a, bad = good.copy(), [(0, 0), (1, 4), (2, 6)]
    a[0, 0, 1, 3], a[1, 4, 4, 0], a[2, 6, 0, 0] = np.nan, np.inf, -np.inf
    if name in NEED_FULL_RANK:
        a[2, 1, 2], a[2, 1, :, 2], bad = 0, 0, sorted([*bad, (2, 1)])
    with pytest.raises(np.linalg.LinAlgError, match=r"\(1, 4\) has NaN or infinity") as caught:
        routine(a, method=method)
    assert pickle.loads(pickle.dumps(caught.value)).indices == bad
    with pytest.raises(linalg.MatrixError) as caught:
        routine(a[1], method=method)
    assert caught.value.indices == [4]
    failed = np.zeros((3, 7), bool)
    failed[tuple(np.transpose(bad))] = True
    found, expected = (arrays(routine(each, method=method, errors="nan")) for each in (a, good))
    for ours, clean in zip(found, expected, strict=True):
        assert is_blank(ours[failed])
        assert_allclose(ours[~failed], clean[~failed], rtol=0, atol=1e-13 * (name == "lstsq"))
    for every in (a[0, 0], a[0, :1]):
        assert all(map(is_blank, arrays(routine(every, method=method, errors="nan"))))


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, method) for name in (*NEED_FULL_RANK[:4], "lu", "det") for method in ("rows", "strips")),
        *((name, "tiles") for name in ("solve", "definite", "cholesky", "lu", "qr", "lstsq")),
        *((name, "rows") for name in ("qr", "lstsq")),
        ("triangular", "rows"),
        ("eigvalsh", "bisection"),
        *((name, "mixed") for name in ("solve", "definite")),
        *((name, "two-stage") for name in ("eigh", "svd")),
        *((name, "tall") for name in ("qr", "lstsq", "svdvals")),
    ],
)
def test_failures_of_large_matrices(name, method, rng):
    a = hard(rng, "random", (4, 12, 12), np.float64, "definite")
    a[0, 2, 7], a[2, 9, 1], a[3] = np.nan, np.inf, a[3] * (name not in NEED_FULL_RANK)
    with pytest.raises(linalg.MatrixError) as caught:
        ROUTINES[name](a, method=method, tile=5)
    assert caught.value.indices == [0, 2, 3][: 2 + (name in NEED_FULL_RANK)]
    assert all(map(is_blank, arrays(ROUTINES[name](a[0], method=method, errors="nan"))))


@pytest.mark.parametrize("method", ["auto", "lanes", "rows", "lapack"])
@pytest.mark.parametrize("routine", [linalg.solve, linalg.solve_triangular, linalg.lstsq])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_right_hand_side_spoils_no_other(routine, method, bad):
    b = np.ones((4, 3, 2))
    b[2, 0, 1] = bad
    for each in (b, b[2]):
        x = arrays(routine(np.eye(3) * 2, each, method=method))[0]
        is_good = np.isfinite(each).all(axis=-2)
        assert_array_equal(np.isfinite(x).all(axis=-2), is_good)
        assert_allclose(x.mT[is_good], 0.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_repeated_row_gives_numpys_answer(dtype, rng):
    a = gaussian(rng, (200, 5, 5), dtype)
    a[:, 3] = a[:, 1]
    expected = np.linalg.slogdet(a)
    assert_array_equal(np.isnan(linalg.inv(a, method="lanes", errors="nan")).all(axis=(1, 2)), expected.sign == 0)
    assert_array_equal(linalg.det(a, method="lanes"), np.linalg.det(a))
    assert_array_equal(linalg.slogdet(a, method="lanes"), expected)


@pytest.mark.parametrize(("method", "order"), [("lanes", 5), ("rows", 19)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_any_layout_gives_the_same_bits(method, order, dtype, rng):
    whole = gaussian(rng, (3, 4, 2 * order, 2 * order), dtype)
    square = whole[:, :, :order, :order]
    unaligned = np.zeros((3, 4), [("flag", "u1"), ("matrix", dtype, (order, order))])
    unaligned["matrix"] = square
    views = [square, square.mT, whole[::2, ::3, ::2, 1::2], square[::-1, :, ::-1], np.asfortranarray(square)]
    views += [
        square.transpose(2, 3, 0, 1).copy().transpose(2, 3, 0, 1),
        unaligned["matrix"],
        square.astype(square.dtype.newbyteorder()),
    ]
    for a in views:
        before = a.copy()
        for b in (a[..., :1], a[..., ::2], a[(0,) * (a.ndim - 2)], a[(0,) * (a.ndim - 1)]):
            expected = linalg.solve(np.array(a, dtype, order="C"), np.array(b, dtype, order="C"), method=method)
            assert_array_equal(linalg.solve(a, b, method=method), expected)
        assert_array_equal(a, before)


@each_method
@pytest.mark.parametrize(
    "shapes", [((4, 1, 3, 3), (5, 3, 2)), ((3, 3), (6, 3, 1)), ((6, 3, 3), (3,)), ((2, 3, 3), (3, 0))]
)
def test_broadcasting_is_numpys(shapes, method, rng):
    a, b = hard(rng, "random", shapes[0], np.float64, "definite"), gaussian(rng, shapes[1], np.float64)
    for assume in ("gen", "pos"):
        assert_allclose(linalg.solve(a, b, assume=assume, method=method), np.linalg.solve(a, b), strict=True)
    assert_allclose(linalg.matmul(a, b, method=method), a @ b, strict=True)


@pytest.mark.parametrize("name", ["solve", "inv", "det", "cholesky", "qr", "eigh", "svd"])
def test_one_small_matrix_gives_numpys_bits(name, rng):
    a = hard(rng, "random", (dispatch.LARGEST_SMALL,) * 2, np.float64, "definite")
    operands = (a, a[0]) if name == "solve" else (a,)
    found, expected = (arrays(getattr(module, name)(*operands)) for module in (linalg, np.linalg))
    for ours, theirs in zip(found, expected, strict=True):
        assert_array_equal(np.abs(ours), np.abs(theirs), strict=True)


def test_the_tuner_and_the_routines_name_the_same_methods():
    table = packaged_table()
    for name, routine in routines.BY_NAME.items():
        tuned = routine.tuned_as or name
        assert ("rows" in routine.methods) == (tuned in table.rows), name
        assert routine.methods.keys() - {"lanes", "rows", "strassen", "mixed"} == {
            "lapack",
            *table.least.get(tuned, ()),
        }, name


def test_one_matrix_with_a_stack_of_sides(rng):
    a, b = gaussian(rng, (70, 70), np.float64), gaussian(rng, (2, 3, 70, 2), np.float64)
    assert_allclose(linalg.solve(a, b), np.linalg.solve(a, b), atol=1e-9, strict=True)
    b[1, 2, 5] = np.nan
    assert np.argwhere(np.isnan(linalg.solve(a, b)).any(axis=(2, 3))).tolist() == [[1, 2]]
    with pytest.raises(linalg.MatrixError) as caught:
        linalg.solve(a * 0, b)
    assert len(caught.value.indices) == 6


@pytest.mark.parametrize("count", [3, 200])
def test_one_design_with_a_stack_of_sides_is_factored_once(count, rng, monkeypatch):
    a, b = gaussian(rng, (1, 20, 6), np.float64), gaussian(rng, (count, 20, 1), np.float64)
    expected = linalg.lstsq(a, b, method="lapack")
    sizes = []
    run = dispatch.run
    monkeypatch.setattr(dispatch, "run", lambda stack, **settings: sizes.append(stack.size) or run(stack, **settings))
    for ours, theirs in zip(linalg.lstsq(a, b), expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-12, strict=True)
    assert set(sizes) == {1}


def test_empty_and_extreme_operands():
    assert linalg.pinv(np.zeros((100, 0, 4))).shape == (100, 4, 0)
    assert linalg.matmul(np.zeros((640, 3, 0)), np.zeros((640, 0, 0))).shape == (640, 3, 0)
    for method in ("auto", "lanes", "rows"):
        x = linalg.solve(np.diag(np.float32([1e36, 1e-36])), np.ones(2, np.float32), method=method)
        assert_allclose(x, [1e-36, 1e36], rtol=1e-6)


def test_results_are_the_kind_of_array_that_was_given():
    a = np.ma.masked_array(np.eye(2))
    results = (
        linalg.inv(a),
        linalg.solve(np.eye(2), a),
        *linalg.qr(a),
        linalg.eig(a)[1],
        linalg.svd(a).U,
        linalg.pinv(a),
    )
    assert {type(each) for each in results} == {np.ma.MaskedArray}


@pytest.mark.parametrize("shape", [(3, 3), (1, 3, 3), (0, 3, 3), (2, 0, 3, 3), (2, 0, 0), (0, 0)])
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.complex64])
@pytest.mark.parametrize("method", ["auto", "lanes"])
def test_shapes_and_types_are_numpys(shape, dtype, method):
    a = np.broadcast_to(np.eye(shape[-1]) * 4 + 1, shape).astype(dtype)
    for name in NAMES.split() if a.size else NAMES.split()[:-2]:
        found, expected = OF_ONE[name](a, method=method), getattr(np.linalg, name)(a)
        assert getattr(found, "_fields", type(found)) == getattr(expected, "_fields", type(expected)), name
        assert [(x.shape, x.dtype) for x in arrays(found)] == [(x.shape, x.dtype) for x in arrays(expected)], name
    for name in ROUTINES.keys() - {*NAMES.split()}:
        assert arrays(ROUTINES[name](a, method=method))[0].shape[: a.ndim - 1] == shape[:-1], name


@each_method
@pytest.mark.parametrize("shapes", [((5, 3), (5,)), ((5, 3), (5, 2)), ((3, 3), (3,)), ((2, 4), (2, 3))])
def test_lstsq_of_one_matrix_is_numpys(shapes, method, rng):
    a, b = (gaussian(rng, shape, np.float64) for shape in shapes)
    for each in (a, a[:, [0] * a.shape[1]]):
        for ours, theirs in zip(arrays(linalg.lstsq(each, b, method=method)), np.linalg.lstsq(each, b), strict=True):
            assert_allclose(ours, theirs, atol=1e-12, strict=True)


def test_lstsq_finds_singular_values_only_when_they_are_used(rng, monkeypatch):
    calls, a = [], gaussian(rng, (9, 5, 3), np.float64)
    monkeypatch.setattr(orthogonal, "svdvals", lambda *x, **options: calls.append(1) or linalg.svdvals(*x, **options))
    expected = np.linalg.svdvals(a)
    x, residuals, _, values = linalg.lstsq(a, a[..., 0], method="lanes")
    assert (x.shape, residuals.shape, calls) == ((9, 3), (9,), [])
    a[:] = 0
    assert_allclose(values[:, 0] / values.min(axis=1), expected[:, 0] / expected[:, -1])
    assert_allclose(2 * pickle.loads(pickle.dumps(values)), values + expected)
    assert calls == [1]


def test_single_precision_keeps_the_rank_of_a_very_tall_matrix(rng):
    a = gaussian(rng, (200_000, 2), np.float32) * np.float32([1, 1e-3])
    assert linalg.lstsq(a, a[:, 1], method="tall").rank == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(np.ones(3)), "at least two dimensions"),
        (lambda: linalg.eigh(np.ones((2, 3))), "must be square"),
        (lambda: linalg.solve(np.ones((4, 3, 3)), np.ones((4, 3))), r"b\[..., None\]"),
        (lambda: linalg.solve(np.ones((4, 3, 3)), np.ones((5, 3, 1))), "don't broadcast"),
        (lambda: linalg.solve(np.eye(2), np.ones(2), assume="spd"), "assume must be"),
        (lambda: linalg.inv(np.eye(2), errors="ignore"), "errors must be"),
        (lambda: linalg.inv(np.eye(2), method="tall"), "method must be"),
        (lambda: linalg.inv(np.eye(2), threads=0), "threads must be"),
        (lambda: linalg.inv(np.eye(2), device="tpu"), "tpu"),
        (lambda: linalg.qr(np.eye(2), method="tiles", tile=0), "tile must be"),
        (lambda: linalg.qr(np.eye(2, 3), method="tall"), "at least as many rows"),
        (lambda: linalg.Packed(np.ones(4), "symmetric"), "don't fill a triangle"),
    ],
)
def test_bad_calls_name_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


@each_method
@pytest.mark.parametrize(
    "options", [{"threads": 3}, {"device": SimulatedDevice(), "threads": 2}], ids=["threads", "device"]
)
def test_shared_work_gives_the_same_bits(options, method, rng, monkeypatch):
    a = gaussian(rng, (333, 5, 4), np.float64)
    a[[40, 332], 0, 0] = np.nan
    expected = linalg.svd(a, errors="nan", method=method, threads=1)
    monkeypatch.setattr(Stack, "seconds", lambda stack: 0.1)
    for ours, theirs in zip(linalg.svd(a, errors="nan", method=method, **options), expected, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "name", ["det", "slogdet", "eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals", "pinv", "cond", "qr", "inv"]
)
def test_ours_can_be_assigned_to_the_names_in_numpy(name, monkeypatch):
    a = np.array([[2.0, 1], [1, 3]])
    expected = getattr(linalg, name)(a)
    for each in np.linalg.__all__:
        monkeypatch.setattr(np.linalg, each, getattr(linalg, each))
    np.testing.assert_equal(getattr(np.linalg, name)(a), expected)
    assert np.linalg.matrix_rank(a[0]) == 1
    assert np.allclose(np.linalg.lstsq(a, a)[0], np.eye(2))


@pytest.mark.parametrize("routine", [linalg.eigh, linalg.eigvalsh])
@pytest.mark.parametrize(
    "options", [{"errors": "ignore"}, {"method": "tall"}, {"threads": 0}, {"UPLO": "X"}, {"subset_by_index": (0, 1)}]
)
def test_a_band_refuses_the_options_that_its_full_matrix_does(routine, options):
    band = linalg.Band([[4.0, 4, 4], [1, 1, 0]], "symmetric")
    with pytest.raises((InputError, TypeError)) as expected:
        routine(band.dense(), **options)
    with pytest.raises(expected.type) as found:
        routine(band, **options)
    assert str(found.value) == str(expected.value)


def test_an_unknown_keyword_is_named_beside_the_options():
    with pytest.raises(TypeError, match=r"argument 'assume_a'; the options .* errors"):
        linalg.solve(np.eye(2), np.ones(2), assume_a="pos")
