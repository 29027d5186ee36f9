"""Each toolkit takes arrays that can't be written, and gives what it gives for ordinary ones."""

import itertools

import numpy as np
import pytest

from biolanes import imaging, linalg, markov, pathology

rng = np.random.default_rng(0)
MODEL = ([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.9, 0.1], [0.3, 0.7]], rng.integers(0, 2, (3, 40), np.uint8))
LABELS = np.kron(np.arange(1, 17, dtype=np.int32).reshape(4, 4), np.pad(np.ones((10, 10), np.int32), 3))
BALL = np.linalg.norm(np.indices((24, 24, 24)) - 12, axis=0) < 6
SCAN = rng.normal(100 + 80 * BALL, 5).astype(np.float32)
STACK = rng.normal(size=(2000, 4, 4))
MATRIX = rng.normal(size=(40, 40))

CALLS = {
    "viterbi": (lambda *model: markov.viterbi(*model)[0], *MODEL),
    "baum_welch": (lambda *model: markov.baum_welch(*model, iterations=2).emissions, *MODEL),
    "compare": (
        lambda a, b: pathology.compare(a, b).jaccard,
        LABELS,
        np.where(rng.random(LABELS.shape) < 0.9, LABELS, 0),
    ),
    "denoise": (lambda scan: imaging.denoise(imaging.Volume(scan)).data, SCAN),
    "segment": (lambda scan, mask: imaging.segment(imaging.Volume(scan), mask=imaging.Volume(mask)).data, SCAN, BALL),
    "register": (lambda *scans: imaging.register(*map(imaging.Volume, scans)).affine, SCAN, np.roll(SCAN, 1, 0)),
    "reconstruct_ct": (
        lambda raw, angles: imaging.reconstruct_ct(raw, angles, iterations=2, values="integrals").data,
        rng.random((20, 24), np.float32),
        np.arange(20) * 9.0,
    ),
    "iht": (lambda a, b: imaging.iht(a, b, 2), MATRIX[:20], MATRIX[:20, 3]),
    "solve a stack": (linalg.solve, STACK, STACK[::-1]),
    "solve one": (linalg.solve, MATRIX, MATRIX.T),
    "eigh": (lambda a: linalg.eigh(a)[0], STACK),
}


@pytest.mark.parametrize("name", CALLS)
def test_read_only_inputs_give_the_same(name, tmp_path):
    function, *arrays = CALLS[name]
    arrays, numbers = [np.array(array) for array in arrays], itertools.count()

    def mapped(array):
        np.save(path := tmp_path / f"{next(numbers)}.npy", array)
        return np.load(path, mmap_mode="r")

    def from_bytes(array):
        return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)

    expected = function(*arrays)
    for freeze in (mapped, from_bytes, lambda array: np.broadcast_to(array, array.shape)):
        np.testing.assert_allclose(function(*map(freeze, arrays)), expected, rtol=1e-6, atol=1e-9)


def test_one_matrix_may_be_broadcast_over_a_stack():
    repeated = np.broadcast_to(STACK[0], STACK.shape)
    np.testing.assert_allclose(linalg.solve(repeated, STACK), np.linalg.solve(repeated, STACK), atol=1e-9)
