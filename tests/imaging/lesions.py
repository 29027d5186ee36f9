"""Made-up scans whose lesions and motion are known, by SciPy alone."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from biolanes.imaging import Volume


def _length(*parts):
    return np.sqrt(sum(part**2 for part in parts))


def _rod(x, y, z):
    along = np.clip((x + y + z) / 3, -13, 13)
    return _length(x - along, y - along, z - along) < 3.5


SHAPES = {
    "ball": lambda x, y, z: _length(x, y, z) < 11,
    "small ball": lambda x, y, z: _length(x, y, z) < 4.5,
    "cube": lambda x, y, z: np.maximum(np.maximum(abs(x), abs(y)), abs(z)) < 9,
    "diagonal rod": _rod,
    "ring": lambda x, y, z: _length(_length(x, (y + z) * 0.707) - 13, (y - z) * 0.707) < 4,
    "crescent": lambda x, y, z: (_length(x, y, z) < 15) & (_length(x - 7, y, z) > 14),
    "cross": lambda x, y, z: (np.sort([abs(x), abs(y), abs(z)], axis=0)[1] < 3) & (_length(x, y, z) < 17),
    "two balls": lambda x, y, z: (_length(x - 9, y - 9, z - 9) < 7) | (_length(x + 9, y + 9, z + 9) < 6),
    "shell": lambda x, y, z: abs(_length(x, y, z) - 12) < 2.5,
}


def dice(a, b):
    return 2 * np.sum((a > 0) & (b > 0)) / (np.sum(a > 0) + np.sum(b > 0))


def box_of(mask, widening=0.0):
    voxels = np.argwhere(mask)
    low, high = voxels.min(axis=0), voxels.max(axis=0) + 1
    margin = np.rint(widening * (high - low)).astype(int)
    return np.concatenate([np.maximum(low - margin, 0), np.minimum(high + margin, mask.shape)])


def pattern(shape, sigma, seed=0):
    """Smooth noise of unit variance."""
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma, mode="wrap")
    return (values / values.std()).astype(np.float32)


def lesion(name, spacing=(1, 1, 1), contrast=100, blur=0.5, noise=8, texture=0.0, side=60, scale=1.0, seed=0):
    """A scan of `side` millimetres with one of SHAPES in it, and the true mask. Two spacings give the middle slice."""
    spacing = np.array(spacing, float)
    shape = tuple((side / spacing).astype(int))
    axes = [(np.arange(size) - size / 2 + 0.3) * step / scale for size, step in zip(shape, spacing, strict=True)]
    mask = SHAPES[name](*np.meshgrid(*[*axes, [0.0]][:3], indexing="ij")).reshape(shape)
    body = mask * contrast * (1 + texture * pattern(shape, 2 / spacing, 1))
    values = 200 + 6 * pattern(shape, 3 / spacing, 2) + ndimage.gaussian_filter(body, blur)
    values += np.random.default_rng(seed).normal(0, noise, shape)
    return Volume(values.astype(np.float32), np.diag([*[*spacing, 1][:3], 1])), mask


def grown(scan, mask, ratio, seed=0, noise=0.02, degrees=4, millimetres=4):
    """The scan, and a second in which the lesion has `ratio` times the volume and the patient has moved.

    All within the lesion's reach is scaled alike, and the scaling fades over as far again. Each scan gets new noise.
    """
    random, linear = np.random.default_rng(seed), scan.affine[:3, :3]
    inner = np.argwhere(mask) @ linear.T
    centre, scale = inner.mean(axis=0), ratio ** (1 / 3)
    reach = np.linalg.norm(inner - centre, axis=1).max() + 2
    axis, shift = (vector / np.linalg.norm(vector) for vector in random.normal(size=(2, 3)))
    places = np.indices(scan.shape).reshape(3, -1).T @ linear.T - centre - millimetres * shift
    places = Rotation.from_rotvec(np.radians(degrees) * axis).apply(places)
    after = np.linalg.norm(places, axis=1, keepdims=True) + 1e-9
    before = np.interp(after, (0, reach * scale, 2.2 * reach, 1e4), (0, reach, 2.2 * reach, 1e4))
    voxels = np.linalg.solve(linear, (places * before / after + centre).T)
    values = scan.data.astype(np.float32)
    moved = ndimage.map_coordinates(values, voxels, order=1, mode="nearest").reshape(scan.shape)
    sigma = noise * np.ptp(np.percentile(values, (1, 99)))
    return [
        scan.with_data((image + random.normal(0, sigma, scan.shape)).astype(np.float32)) for image in (values, moved)
    ]
