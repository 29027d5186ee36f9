"""Trials of the routines that SciPy has no function for, and of the compact types, beside LAPACK's own drivers."""

import ctypes
from typing import Any

from cases._linalg_problems import gaussian, peer

# isort: split
import numpy as np
import scipy.linalg
import scipy.sparse.linalg
from harness import Setting, Trial
from scipy.linalg import lapack

from biolanes import linalg
from biolanes.linalg import lapack as fortran

UNCHECKED = {"check_finite": False}


def close(ours: Any, theirs: Any) -> bool:
    return bool(np.abs(ours - theirs).max() <= 1e-8 * np.abs(theirs).max())


def _ggsvd(a: Any, b: Any) -> Any:
    """It is in SciPy's OpenBLAS, with no wrapper."""
    (m, n) = a.shape
    p = len(b)
    a, b, u, v, q = (np.array(each, order="F") for each in (a, b, np.eye(m), np.eye(p), np.eye(n)))
    alpha = np.empty(n)
    beta = np.empty(n)
    work = np.empty(100 * (m + n + p))
    ints = np.zeros(n + 3, np.int32)
    given = [m, n, p, ints[n:], ints[n + 1 :], a, m, b, p, alpha, beta, u, m, v, p, q, n, work, len(work), ints]
    arrays = [np.array(each, np.int32) if isinstance(each, int) else each for each in (*given, ints[n + 2 :])]
    ctypes.CDLL(scipy.linalg._flapack.__file__).scipy_dggsvd3_(b"U", b"V", b"Q", *(each.ctypes for each in arrays))
    return np.sort(alpha / beta)[::-1]


def _ggglm(a: Any, b: Any, d: Any) -> Any:
    x = np.empty(a.shape[1])
    y = np.empty(b.shape[1])
    fortran.run("ggglm", a.dtype, *a.shape, len(y), a.copy("F"), b.copy("F"), d.copy(), x, y, fortran.WORK)
    return x


def _by_companion(k: Any, c: Any, m: Any) -> Any:
    one = np.eye(len(m))
    zero = np.zeros_like(m)
    return scipy.linalg.eig(np.block([[zero, one], [-k, -c]]), np.block([[one, zero], [zero, m]]), **UNCHECKED)[0]


def _drivers(name: str, n: int, rng: Any) -> tuple[Any, dict[str, Any]]:
    square, tall, b, long = (gaussian(rng, shape) for shape in ((n, n), (3 * n, n), (n,), (3 * n,)))
    c = square[: n // 4]
    few = square[:, : n // 4]
    match name:
        case "gsvd":
            half = square[:, : n // 2], tall[:n, : n // 2]
            return lambda: linalg.gsvd(*half).values, {"LAPACK": lambda: _ggsvd(*half)}
        case "svd_subset":
            return lambda: linalg.svd_subset(tall, by_index=(0, 4)).S, {
                "NumPy": lambda: np.linalg.svd(tall, full_matrices=False).S[:5],
                "ARPACK": lambda: scipy.sparse.linalg.svds(tall, 5)[1][::-1],
            }
        case "constrained_lstsq":
            return lambda: linalg.constrained_lstsq(tall, long, c, b[: len(c)]), {
                "SciPy": lambda: lapack.dgglse(tall, c, long, b[: len(c)], lwork=400 * n)[3]
            }
        case "glm":
            return lambda: linalg.glm(few, tall.T, b)[0], {"LAPACK": lambda: _ggglm(few, tall.T, b)}
        case "polyeig":
            terms = gaussian(rng, (3, n // 3, n // 3))
            return lambda: np.sort(abs(linalg.polyeig(*terms)[0])), {
                "SciPy": lambda: np.sort(abs(_by_companion(*terms)))
            }
        case "factor":
            ours = linalg.factor(square)
            theirs = scipy.linalg.lu_factor(square)
            return lambda: ours.solve(b), {"SciPy": lambda: scipy.linalg.lu_solve(theirs, b, **UNCHECKED)}
    h, tau = np.linalg.qr(square, "raw")
    q = linalg.Reflectors(h, tau)
    packed = np.asfortranarray(h.T)
    return lambda: q @ few, {"SciPy": lambda: lapack.dormqr("L", "N", packed, tau, few, 128 * n)[0]}


def _compact(name: str, n: int, rng: Any) -> tuple[Any, dict[str, Any]]:
    if name.startswith("Packed"):
        a = np.cov(gaussian(rng, (n, 2 * n)))
        b = gaussian(rng, (n, 1))
        packed = linalg.Packed.from_dense(a, "positive definite")

        def unpacked() -> Any:
            return lapack.dtpttr(n, packed.data, "L")[0]

        if name == "Packed eigvalsh":
            return lambda: linalg.eigvalsh(packed), {"NumPy": lambda: np.linalg.eigvalsh(unpacked())}
        return lambda: linalg.solve(packed, b), {
            "SciPy": lambda: lapack.dppsv(n, packed.data.copy(), b, lower=1)[0],
            "SciPy, unpacked": lambda: lapack.dposv(unpacked(), b, lower=1, overwrite_a=1)[1],
        }
    width, order = (int(name.split()[-1]), n * n) if "solve" in name else (5, 3 * n)
    data = rng.random((width + 1, order))
    b = gaussian(rng, (order,))
    data[0] += 2 * width
    band = linalg.Band(data, "positive definite")
    if name == "Band eigvalsh":
        return lambda: linalg.eigvalsh(band), {"SciPy": lambda: scipy.linalg.eigvals_banded(data, True, **UNCHECKED)}
    return lambda: linalg.solve(band, b), {
        "SciPy": lambda: scipy.linalg.solveh_banded(data, b, lower=True, **UNCHECKED)
    }


def trial(name: str, size: int, setting: Setting) -> Trial:
    peer("SciPy", setting.threads)  # which sets BLAS's threads
    make = _compact if name.startswith(("Packed", "Band")) else _drivers
    return Trial(*make(name, size, np.random.default_rng(setting.seed)), close)
