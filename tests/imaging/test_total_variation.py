import numpy as np
import pytest
from skimage.restoration import denoise_tv_chambolle

from biolanes.imaging.total_variation import NON_NEGATIVE, TotalVariation


def plain_steps(image, target, weight, spacing, term, fidelity, edges, bounds, step, steps):
    """Chambolle and Pock's iteration, in double precision."""
    axes = [axis for axis, size in enumerate(image.shape) if size > 1]
    dual_step = 1 / (step * weight * sum(4 / spacing[axis] ** 2 for axis in axes))
    u = ahead = image.astype(np.result_type(image, float))
    dual = np.zeros((len(axes), *u.shape), u.dtype)
    for _ in range(steps):
        dual += dual_step * np.array([np.diff(ahead, axis=a, append=ahead.take([-1], a)) / spacing[a] for a in axes])
        dual /= np.maximum(1, np.linalg.norm(dual, axis=0) / edges)
        v = u + step * weight * sum(np.diff(p, axis=a, prepend=0) / spacing[a] for a, p in zip(axes, dual, strict=True))
        pull = step * fidelity
        if term == "quadratic":
            v = (v + pull * target) / (1 + pull)
        elif term == "poisson":
            v = (v - pull + np.sqrt((v - pull) ** 2 + 4 * pull * target)) / 2
        else:
            v = v - pull * target
        v = v if np.iscomplexobj(v) else v.clip(*bounds)
        u, ahead = v, 2 * v - u
    return u


CASES = [
    ("quadratic", (3, 4, 7), np.float32, (0.2, 0.8)),
    ("quadratic", (5, 1, 7), np.complex64, (-np.inf, np.inf)),
    ("poisson", (5, 13), np.float32, NON_NEGATIVE),
    ("linear", (2, 3, 11), np.float32, (0, 1)),
]


def check_against_plain_steps(term, shape, dtype, bounds, steps):
    random = np.random.default_rng(0)
    target, other, fidelity, edges = random.random((4, *shape), np.float32)
    target = (target + 1j * other if dtype == np.complex64 else target - 0.5 * (term == "linear")).astype(dtype)
    spacing, image = (2.5, 1.0, 0.7)[: len(shape)], np.full(shape, 0.5, dtype)
    expected = plain_steps(image, target, 0.1, spacing, term, fidelity, edges, bounds, 0.5, steps)
    options = {"term": term, "fidelity": fidelity, "bounds": bounds, "step": 0.5, "steps": steps, "tolerance": 0}
    report = TotalVariation(shape, spacing, dtype=dtype, edges=edges).minimise(image, target, 0.1, **options)
    np.testing.assert_allclose(image, expected, atol=1e-5)
    assert (report.converged, report.steps) == (False, steps)


@pytest.mark.parametrize("case", [*CASES, ("quadratic", (9, 31, 33), np.float32, NON_NEGATIVE)])
def test_steps_equal_the_plain_iteration(target, case):
    check_against_plain_steps(*case, steps=8)


@pytest.mark.parametrize("case", CASES)
def test_a_warp_takes_the_same_steps(warp, case):
    check_against_plain_steps(*case, steps=3)


@pytest.mark.parametrize("shape", [(30, 41), (9, 12, 17)])
def test_the_minimum_is_scikit_images(shape):
    noisy = np.random.default_rng(1).random(shape, np.float32)
    image = noisy.copy()
    assert TotalVariation(shape).minimise(image, image, 0.1, tolerance=1e-4).converged
    np.testing.assert_allclose(image, denoise_tv_chambolle(noisy, 0.1, eps=1e-12, max_num_iter=1500), atol=5e-3)


def test_a_second_call_starts_warm():
    noisy = np.random.default_rng(2).random((40, 40), np.float32)
    image, solver = noisy.copy(), TotalVariation(noisy.shape)
    cold = solver.minimise(image, noisy, 0.3)
    assert solver.minimise(image, noisy, 0.3).steps == 3 < cold.steps


def test_the_linear_term_keeps_a_disc_and_drops_a_speck():
    y, x = np.ogrid[:40, :40]
    disc = np.hypot(y - 20, x - 20) < 10
    cost = np.where(disc, -1, 1).astype(np.float32)
    cost[3, 3] = -1
    inside = np.full(disc.shape, 0.5, np.float32)
    assert TotalVariation(disc.shape).minimise(inside, cost, 0.8, term="linear", bounds=(0, 1)).converged
    np.testing.assert_array_equal(inside > 0.5, disc)
