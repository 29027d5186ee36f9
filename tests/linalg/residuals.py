"""Seeded hard matrices, and LAPACK's scaled residuals, computed in extended precision so that nothing overflows."""

import numpy as np

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
KINDS = ["random", "graded", "nearly singular", "huge", "tiny", "repeated"]
LIMIT = 30


def gaussian(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def hard(rng, kind, shape, dtype, form="general"):
    """Matrices of one of `KINDS`. `form` is "general", "hermitian" or "definite"."""
    *stack, rows, columns = shape
    order, facts, double = min(rows, columns), np.finfo(dtype), np.result_type(dtype, np.float64)
    u, v = (np.linalg.qr(gaussian(rng, (*stack, size, order), double)).Q for size in (rows, columns))
    values = rng.uniform(0.1, 1, (*stack, order))
    if kind == "nearly singular":
        values = np.geomspace(1, 10 * order * facts.eps, order) * np.ones_like(values)
    elif kind == "repeated":
        values = rng.choice([0.25, 1.0], values.shape)
    if form == "hermitian":
        values = values * rng.choice([-1, 1], values.shape)
    a = (u * values[..., None, :]) @ adjoint(v if form == "general" else u)
    if kind == "graded":
        grades = np.geomspace(1, facts.eps**0.75, max(rows, columns))[:: rng.choice([-1, 1])]
        a = a * grades[:rows, None] * grades[:columns]
    if form != "general":
        a = (a + adjoint(a)) / 2
    return (a * {"huge": float(facts.max * facts.eps), "tiny": float(facts.tiny / facts.eps)}.get(kind, 1)).astype(
        dtype
    )


def mixture(rng, count, shape, dtype, form="general"):
    """A stack with every kind in it, so that neighbouring lanes differ."""
    each = [hard(rng, kind, (-(-count // len(KINDS)), *shape), dtype, form) for kind in KINDS]
    return np.stack(each, axis=1).reshape(-1, *shape)[:count]


def adjoint(a):
    return a.conj().mT


def wide(a):
    """Large matrices get only double precision, since BLAS has no more; their tests keep clear of overflow."""
    a = np.asarray(a)
    return a.astype(np.result_type(a, np.longdouble if min(a.shape[-2:]) <= 40 else np.float64))


def norm(a):
    return np.abs(wide(a)).sum(axis=-2).max(axis=-1)


def assert_small(difference, scale, dtype):
    ratios = norm(difference) / np.where(scale == 0, 1, scale) / np.finfo(dtype).eps
    assert np.all(ratios < LIMIT), ratios.max()


def assert_solves(a, x, b):
    assert x.dtype == a.dtype
    assert_small(wide(a) @ wide(x) - b, norm(a) * norm(x), a.dtype)


def assert_product(a, *factors):
    product = wide(factors[0])
    for factor in factors[1:]:
        product = product @ wide(factor)
    assert_small(product - a, norm(a) * max(a.shape[-2:]), a.dtype)


def assert_orthonormal(q):
    assert_small(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1]), np.array(q.shape[-2]), q.dtype)


def diagonal(values):
    return values[..., None] * np.eye(values.shape[-1], dtype=values.dtype)


def assert_qr(a, q, r):
    assert q.dtype == r.dtype == a.dtype
    assert not np.tril(r, -1).any()
    assert_orthonormal(q)
    assert_product(a, q, r)


def assert_eigh(a, values, vectors):
    assert (values.dtype, vectors.dtype) == (a.real.dtype, a.dtype)
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors)
    assert_product(a, vectors, diagonal(values), adjoint(vectors))


def assert_svd(a, u, values, vh):
    assert (u.dtype, values.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype)
    assert (np.diff(values) <= 0).all() and (values >= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_product(a, u[..., : values.shape[-1]], diagonal(values), vh[..., : values.shape[-1], :])


def assert_same_values(found, expected):
    scale = np.abs(wide(expected[..., None])).max(axis=(-2, -1)) * expected.shape[-1]
    assert_small(np.abs(np.asarray(found) - expected).max(axis=-1)[..., None, None], scale, np.asarray(found).dtype)


def assert_least_squares(a, x, b):
    """The residual is orthogonal to a's columns, up to a backward error in a and b."""
    residual = wide(b) - wide(a) @ wide(x)
    scale = norm(a) * (norm(b) + norm(a) * norm(x)) * max(a.shape[-2:])
    assert_small(adjoint(wide(a)) @ residual, scale, a.dtype)
