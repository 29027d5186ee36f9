"""Made CT and MRI scans of known objects: ellipsoids, and a real brain."""

import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from harness import ROOT, Setting

from biolanes import imaging

sys.path.insert(0, str(ROOT))

from tests.imaging import phantoms

PHOTONS = 1e5  # for each ray
WATER = 0.02  # the attenuation of a pixel of a slice that is 256 wide


class CT(NamedTuple):
    geometry: imaging.Geometry
    integrals: np.ndarray  # [view, row, column], with the noise of counting
    truth: np.ndarray  # [x, y, z]

    def settings(self) -> dict[str, Any]:
        """What a user would tell of the scan. The axis is left to be found."""
        geometry = self.geometry
        names = ("source_distance", "detector_distance")
        distances = {} if geometry.beam == "parallel" else {name: getattr(geometry, name) for name in names}
        return {"angles": geometry.angles, "beam": geometry.beam, "pixel_size": geometry.pixel_size, **distances}

    def distances(self) -> list[float]:
        """From the source to the axis and on to the detector, unless the beam is parallel."""
        return [value for name, value in self.settings().items() if name.endswith("distance")]

    def error(self, volume: Any) -> float:
        """The root mean square in Hounsfield units, within the circle that every view sees."""
        size = len(self.truth)
        seen = np.hypot(*(np.indices((size, size)) - (size - 1) / 2)) < 0.48 * size
        difference = (np.reshape(volume, self.truth.shape) - self.truth)[seen]
        return float(np.sqrt(np.mean(np.square(difference)))) * 1000 / WATER * size / 256


class MRI(NamedTuple):
    kspace: np.ndarray  # [coil, ...]
    truth: np.ndarray

    def psnr(self, image: Any) -> float:
        return phantoms.psnr(np.reshape(image, self.truth.shape), self.truth)


@cache
def _brain(path: Any) -> np.ndarray:
    data = imaging.read(path).data.astype(np.float32)
    return np.pad(data / data.max(), [((240 - size) // 2, (241 - size) // 2) for size in data.shape])


def brain(setting: Setting, shape: tuple[int, ...], depth: float = 1.0) -> np.ndarray:
    """An oblique block of a brain that the seed chooses. Its third axis spans `depth` times the head."""
    from scipy import ndimage
    from scipy.spatial.transform import Rotation

    random = np.random.default_rng([setting.seed, *shape])
    full = np.array((*shape, 1)[:3])
    whole = _brain(setting.data(f"imaging/brains/{random.choice(['a', 'b'])}_t1.nii.gz"))
    turn = Rotation.from_euler("xyz", random.uniform(-20, 20, 3) + 90 * random.integers(2) * np.eye(3)[0], degrees=True)
    matrix = turn.as_matrix() * 215 * (1, 1, depth) / full
    offset = 119.5 + random.uniform(-4, 4, 3) - matrix @ (full - 1) / 2
    return ndimage.affine_transform(whole, matrix, offset, tuple(full), order=1).reshape(shape)


def held_out_brain(setting: Setting, shape: tuple[int, ...], depth: float = 1.0) -> np.ndarray:
    """The middle slices of a brain on which no default was chosen. Its third axis spans `depth` times the scan."""
    from scipy import ndimage

    whole = imaging.read(setting.data("imaging/contrasts/t1w.nii.gz")).data.astype(np.float32)
    full = np.array((*shape, 1)[:3])
    steps = np.multiply(whole.shape, (0.85, 0.85, depth)) / full
    offset = (np.subtract(whole.shape, 1) - steps * (full - 1)) / 2
    return ndimage.affine_transform(whole / whole.max(), steps, offset, tuple(full), order=1).reshape(shape)


BRAINS = {"brain": brain, "held-out brain": held_out_brain}


def ellipsoids(random: np.random.Generator) -> list[tuple[Any, ...]]:
    """A skull, with its parts turned and moved at random, and a few small ones more."""
    turn = random.uniform(-30, 30)
    parts = [(density, centre, axes, angle + turn) for density, centre, axes, angle in phantoms.HEAD[:2]]
    for density, centre, axes, _ in phantoms.HEAD[2:]:
        parts.append((density, 0.8 * np.array(centre) + random.uniform(-0.03, 0.03, 3), axes, random.uniform(-20, 20)))
    for _ in range(4):
        centre = random.uniform(-0.35, 0.35, 3) * (1, 1, 0.1)
        axes = random.uniform(0.03, 0.12, 3)
        parts.append((random.uniform(0.05, 0.3), centre, axes, random.uniform(0, 180)))
    return parts


def ct(setting: Setting, subject: str, beam: str, size: int, slices: int, views: int, judged: bool = True) -> CT:
    """Exact chords of "ellipsoids", or ASTRA's projections of one of BRAINS on a grid that is twice as fine.

    A scan of ellipsoids that will not be `judged` is made sooner, and has no truth.
    """
    random = np.random.default_rng([setting.seed, size, slices, views])
    angles = np.arange(views) * (180 if beam == "parallel" else 360) / views + random.uniform(0, 1)
    distances = {} if beam == "parallel" else {"source_distance": 2.5 * size, "detector_distance": 1.5 * size}
    geometry = imaging.Geometry(angles, size, slices, beam, 1.6 if distances else 1.0, **distances)
    if subject == "ellipsoids":
        parts = ellipsoids(random)
        radius = 0.48 * size
        truth = phantoms.voxels((size, size, slices * judged), (1, 1, 1), radius, 2 if slices > 8 else 3, parts)
        exact = phantoms.integrals(geometry, radius, 1 + (judged and views * size * slices < 1e6), parts)
    else:
        from cases._reconstruction_peers import astra_projections

        fine = BRAINS[subject](setting, (2 * size, 2 * size, slices), slices / size)
        truth = fine.reshape(size, 2, size, 2, slices).mean(axis=(1, 3))
        exact = astra_projections(fine, angles, *distances.values()).reshape(views, slices, size, 2).mean(axis=3)
    scale = 2 * WATER * 256 / size
    counts = np.maximum(random.poisson(PHOTONS * np.exp(-scale * exact)), 1)
    return CT(geometry, np.log(PHOTONS / counts).astype(np.float32), scale * truth)


def mri(setting: Setting, shape: tuple[int, ...], coils: int, axes: int = 2, subject: str = "brain") -> MRI:
    """A brain with a smooth phase and 1% noise, undersampled four times over its last `axes` axes."""
    truth = BRAINS[subject](setting, shape, 1.0 if len(shape) > 2 and shape[2] > 32 else 0.1)
    truth /= truth.max()
    sampled = phantoms.pattern(shape[-axes:], centre=min(24, min(shape[-2:]) // 3), seed=setting.seed)
    return MRI(phantoms.kspace(truth * phantoms.smooth_phase(shape), coils, sampled, 0.01, setting.seed), truth)


def mri_name(shape: tuple[int, ...], coils: int, axes: int) -> str:
    return f"{'x'.join(map(str, shape))}, {coils} coil{'s' * (coils > 1)}, {'lines' if axes == 1 else 'points'}"
