"""Made scans with known motions, for the tests of registration."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from biolanes.imaging import Volume
from tests.imaging.lesions import pattern


def motion(degrees, shift=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift
    return matrix


def scan(shape=(44, 40, 22), spacing=(1.2, 1.2, 2.4), degrees=(0, 0, 0)):
    """Textured anatomy, centred on the origin."""
    affine = motion(degrees) @ np.diag([*spacing, 1])
    affine[:3, 3] = -affine[:3, :3] @ (np.array((*shape, 1)[:3]) - 1) / 2
    sigmas = 1 / np.array(spacing[: len(shape)])
    return Volume(100 + 20 * pattern(shape, 2 * sigmas) + 20 * pattern(shape, 5 * sigmas, 1), affine)


def places(volume):
    return np.moveaxis(np.indices((*volume.shape, 1)[:3]), 0, -1) @ volume.affine[:3, :3].T + volume.affine[:3, 3]


def displaced(moving, displacement):
    """The fixed image whose voxels match the moving image's at that displacement."""
    inverse = np.linalg.inv(moving.affine)
    voxels = np.moveaxis((places(moving) + displacement) @ inverse[:3, :3].T + inverse[:3, 3], -1, 0)
    values = ndimage.map_coordinates(np.atleast_3d(moving.data), voxels, order=3, mode="nearest")
    return moving.with_data(values.reshape(moving.shape))


def waves(volume, millimetres=2.0):
    """A smooth displacement within the image's own axes that have some length."""
    long = np.array((*volume.shape, 1)[:3]) > 8
    axes = volume.affine[:3, :3] / np.linalg.norm(volume.affine[:3, :3], axis=0)
    along = places(volume) @ axes
    return (millimetres * np.sin((along + np.roll(along, 1, axis=-1)) / 12) * long) @ axes.T


def error(found, truth):
    inner = tuple(slice(size // 6, size - size // 6) for size in truth.shape[:3])
    return np.linalg.norm(found.displacement.reshape(truth.shape) - truth, axis=-1)[inner].mean()


def shift_of(matrix, volume):
    """The displacement of each voxel under a linear map of RAS."""
    return places(volume) @ (matrix[:3, :3] - np.eye(3)).T + matrix[:3, 3]


def head(levels=(30, 60, 100), shape=(56, 64, 48), seed=0):
    """An egg of three tissues with those intensities, in air, with noise. Its voxels are 2 mm."""
    volume = scan(shape, (2, 2, 2))
    anatomy = pattern(shape, 2.2, seed)
    tissues = np.array(levels, np.float32)[np.digitize(anatomy / anatomy.std(), (-0.5, 0.5))]
    inside = np.linalg.norm(places(volume) / np.multiply(shape, 0.85), axis=-1) < 1
    noise = np.random.default_rng(levels).normal(0, 1.5, shape)
    return volume.with_data(ndimage.gaussian_filter(tissues * inside, 0.6) + noise)
