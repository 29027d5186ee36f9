"""Pairs of scans with a known answer, and how `imaging.register` and greedy (NCC 2x2x2, 100x50x10) are run and judged.

Both take two images in memory to a displacement field, which SimpleITK then applies. greedy gets images that are
already aligned by an affine, and runs its deformable stage alone; biolanes runs its rigid and affine stages too.
"""

import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from cases._imaging_peers import greedy, greedy_options, worthwhile
from harness import Setting
from scipy import fft, linalg, ndimage

from biolanes import imaging
from biolanes.imaging.volume import LPS

THIN = 6  # slices: fewer leave greedy no pyramid, so it takes them one at a time


class Pair(NamedTuple):
    fixed: sitk.Image
    moving: sitk.Image
    fixed_labels: sitk.Image
    moving_labels: sitk.Image
    truth: sitk.Image | None = None


def load(setting: Setting, name: str, labels: str | None, side: int | None = None) -> tuple[sitk.Image, sitk.Image]:
    """A scan and its labels, or for want of those its brighter half."""
    image = sitk.ReadImage(setting.data(f"imaging/{name}.nii.gz"), sitk.sitkFloat32)
    regions = sitk.ReadImage(setting.data(f"imaging/{labels}.nii.gz")) if labels else sitk.OtsuThreshold(image, 0, 1)
    if side:
        spacing = (np.array(image.GetSize()) * image.GetSpacing() / side).tolist()
        image = sitk.Resample(
            image, [side] * 3, sitk.Transform(), sitk.sitkLinear, image.GetOrigin(), spacing, image.GetDirection()
        )
    return image, sitk.Resample(regions, image, sitk.Transform(), sitk.sitkNearestNeighbor)


def like(array: np.ndarray, image: sitk.Image) -> sitk.Image:
    result = sitk.GetImageFromArray(array, isVector=array.ndim > image.GetDimension())
    result.CopyInformation(image)
    return result


def as_volume(image: sitk.Image) -> imaging.Volume:
    axes = image.GetDimension()
    affine = np.eye(4)
    affine[:axes, :axes] = np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()
    affine[:axes, 3] = image.GetOrigin()
    return imaging.Volume(sitk.GetArrayFromImage(image).T, LPS @ affine)


def as_image(volume: imaging.Volume) -> sitk.Image:
    image = sitk.GetImageFromArray(volume.data.T)
    affine = LPS @ volume.affine
    axes = volume.ndim
    image.SetSpacing(volume.spacing)
    image.SetDirection((affine[:axes, :axes] / volume.spacing).ravel().tolist())
    image.SetOrigin(affine[:axes, 3].tolist())
    return image


def field_of(matrix: np.ndarray, image: sitk.Image) -> sitk.Image:
    """The displacements of a linear map of RAS, which is how both tools state theirs."""
    axes = image.GetDimension()
    flip = np.diag([-1.0, -1, *[1] * (len(matrix) - 2)])
    matrix = flip @ matrix @ flip
    transform = sitk.AffineTransform(matrix[:axes, :axes].ravel().tolist(), matrix[:axes, -1].tolist())
    grid = image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    return sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *grid)


def known_warp(image: sitk.Image, labels: sitk.Image, seed: int, scale: float = 14, mean: float = 3.7) -> Pair:
    """A smooth random warp with that mean length and correlation scale, in mm."""
    random = np.random.default_rng(seed)
    shape = image.GetSize()[::-1]
    sigmas = scale / np.array(image.GetSpacing())[::-1]
    spectra = (ndimage.fourier_gaussian(fft.fftn(random.normal(size=shape)), sigmas) for _ in sigmas)
    field = np.stack([fft.ifftn(spectrum).real for spectrum in spectra], axis=-1)
    if min(shape) < THIN:  # what left so thin a slab could not be found
        across = np.reshape(image.GetDirection(), (3, 3))[:, np.argmin(image.GetSize())]
        field -= np.multiply.outer(field @ across, across)
    field *= mean / np.linalg.norm(field, axis=-1)[sitk.GetArrayFromImage(labels) > 0].mean()
    return moved(image, labels, like(field, image), random)


def known_motion(image: sitk.Image, labels: sitk.Image, seed: int, stretch: float) -> Pair:
    """A turn of about 6 degrees around the centre, a shift of about 5 mm and, by that share, a stretch."""
    random = np.random.default_rng(seed)
    axes = image.GetDimension()
    volume = as_volume(image)
    turn = random.normal(0, 0.045, (axes, axes))
    centre = volume.affine @ [*np.divide((*volume.shape, 0)[:3], 2), 1]
    matrix = np.eye(4)
    matrix[:axes, :axes] = linalg.expm(turn - turn.T) * (1 + random.uniform(-stretch, stretch, axes))
    matrix[:axes, 3] = (centre - matrix @ centre)[:axes] + random.normal(0, 3, axes)
    return moved(image, labels, field_of(matrix, image), random)


def moved(image: sitk.Image, labels: sitk.Image, truth: sitk.Image, random: np.random.Generator) -> Pair:
    """Both images get 2% noise."""
    voxels = sitk.GetArrayFromImage(image)
    transform = sitk.DisplacementFieldTransform(sitk.Image(truth))

    def noisy(clean: sitk.Image) -> sitk.Image:
        real, imaginary = random.normal(0, 0.02 * np.percentile(voxels, 99.9), (2, *voxels.shape))
        values = sitk.GetArrayFromImage(clean) + real
        return like((values if voxels.min() < 0 else np.hypot(values, imaginary)).astype(np.float32), image)

    warped = sitk.Resample(image, transform, sitk.sitkLinear, useNearestNeighborExtrapolator=True)
    return Pair(noisy(warped), noisy(image), sitk.Resample(labels, transform, sitk.sitkNearestNeighbor), labels, truth)


def pair(fixed: tuple[sitk.Image, sitk.Image], moving: tuple[sitk.Image, sitk.Image]) -> Pair:
    """Two people's brains, after greedy's affine registration."""
    with tempfile.TemporaryDirectory() as folder:
        command = f"-a -dof 12 -i fixed moving -ia-image-centers -m NCC 2x2x2 -n 100x50x0 -o {folder}/affine.mat"
        greedy(3, 1, command, fixed=fixed[0], moving=moving[0])
        affine = sitk.DisplacementFieldTransform(field_of(np.loadtxt(f"{folder}/affine.mat"), fixed[0]))
    labels = sitk.Resample(moving[1], fixed[0], affine, sitk.sitkNearestNeighbor)
    return Pair(fixed[0], sitk.Resample(moving[0], fixed[0], affine), fixed[1], labels)


class Score(NamedTuple):
    """The mean Dice of the labels, the mean error inside them in mm, and the folded voxels in the whole image."""

    dice: float
    error: float
    folds: int


def judge(case: Pair, field: sitk.Image) -> Score:
    field = sitk.Cast(field, sitk.sitkVectorFloat64)
    vectors = sitk.GetArrayFromImage(field)
    wanted = sitk.GetArrayFromImage(case.fixed_labels)
    transform = sitk.DisplacementFieldTransform(field)
    found = sitk.GetArrayFromImage(sitk.Resample(case.moving_labels, case.fixed, transform, sitk.sitkNearestNeighbor))
    a, b, both = (np.bincount(labels.ravel(), minlength=256)[1:] for labels in (wanted, found, wanted[wanted == found]))
    kept = (a > 100) & (np.bincount(sitk.GetArrayFromImage(case.moving_labels).ravel(), minlength=256)[1:] > 100)
    error = np.nan
    if case.truth is not None:
        error = np.linalg.norm(vectors - sitk.GetArrayFromImage(case.truth), axis=-1)[wanted > 0].mean()
    axes = wanted.ndim
    to_world = np.reshape(case.fixed.GetDirection(), (axes, axes)) * case.fixed.GetSpacing()
    in_voxels = (vectors @ np.linalg.inv(to_world).T).astype(np.float32)
    slopes = np.stack(np.gradient(in_voxels, axis=tuple(range(axes)))[::-1], axis=-1) + np.eye(axes, dtype=np.float32)
    return Score((2 * both[kept] / (a + b)[kept]).mean(), error, np.count_nonzero(np.linalg.det(slopes) <= 0))


def as_field(displacement: np.ndarray, image: sitk.Image) -> sitk.Image:
    """From `Registration.displacement` to ITK's form."""
    return like(np.moveaxis((displacement * [-1, -1, 1]).T, 0, -1)[..., : image.GetDimension()].copy(), image)


def calls(case: Pair, metric: str, threads: int) -> tuple[Callable[[], np.ndarray], Callable[[], sitk.Image]]:
    """The fluid registration by biolanes, and greedy's."""
    volumes = (as_volume(case.fixed), as_volume(case.moving))
    size = case.fixed.GetSize()

    def deform(fixed: sitk.Image, moving: sitk.Image) -> sitk.Image:
        words = f"{greedy_options(fixed.GetSize(), 'fluid', metric)} -i fixed moving -o field"
        return greedy(fixed.GetDimension(), worthwhile(threads, fixed), words, fixed=fixed, moving=moving, field=None)[
            "field"
        ]

    def by_slices() -> sitk.Image:
        across = int(np.argmin(size))
        field = np.zeros((*size, 3))
        for number, out in enumerate(np.moveaxis(field, across, 0)):
            part = tuple(number if axis == across else slice(None) for axis in range(3))
            vectors = sitk.GetArrayFromImage(deform(case.fixed[part], case.moving[part]))
            out[..., np.delete(range(3), across)] = vectors.swapaxes(0, 1)
        return like(field.swapaxes(0, 2).copy(), case.fixed)

    other = by_slices if min(size) < THIN else lambda: deform(case.fixed, case.moving)
    return lambda: imaging.register(*volumes, metric=metric, threads=threads).displacement, other
