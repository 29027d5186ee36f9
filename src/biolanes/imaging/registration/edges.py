"""What two scans have in common whatever their contrasts: the metric "edges", and the measure of fit.

`kernels.structure` defines the descriptor of an edge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from biolanes.flow import arrays
from biolanes.imaging.registration.grids import NO_FIELD, Image, Matrix
from biolanes.imaging.registration.kernels import deformation, structure
from biolanes.imaging.registration.kernels.planes import RAW_CURVATURE, RAW_FORCE
from biolanes.imaging.registration.kernels.structure import CHANNELS
from biolanes.imaging.registration.metrics import Comparison, Overlay
from biolanes.imaging.volume import Floats

FLOOR = 0.1  # an edge counts half if its squared gradient is this share of the square of the image's mean gradient
_SAMPLED_ROWS = 256
_CHANCE = 16  # a search brings unrelated images of n voxels to a fit of nearly this over the root of n
_MOST_CHANCE = 0.8
_ALWAYS_BELIEVED = 0.95


class EdgeComparison(Comparison):
    """A comparison of descriptors. The moving image is described after each warp, so that its edges turn with it."""

    def __init__(self, fixed: Image, moving: Image, field: Floats = NO_FIELD) -> None:
        super().__init__(fixed, moving, "edges", field)
        fixed_edges, warped_edges = _edges(fixed, moving)
        of_fixed = arrays.empty((CHANNELS, *self.grid.shape))
        of_warped = arrays.empty(of_fixed.shape)
        descriptors = structure.Descriptors(of_fixed, of_warped, self.pair.inside)
        self.prepare(structure.describe, self.pair.fixed, fixed_edges, of_fixed)()
        self._describe = self.prepare(structure.describe, self.pair.warped, warped_edges, of_warped)
        self._compare = self.prepare(
            structure.shared_force, descriptors, self.inverse_squares, self.scratch, self._totals
        )

    def measure(self) -> float:
        self._describe()
        self._compare()
        return arrays.total(self._totals)

    def force_launches(self) -> list[Callable[[], None]]:
        return []  # the measurement leaves the force

    def moments_launch(self, out: Floats) -> Callable[[], None]:
        """The curvature is taken to be the same in every direction, which the quasi-Newton steps then correct."""
        powers = np.vander(np.arange(self.grid.shape[2]) - self.grid.centre[0], 3, increasing=True).astype(np.float32)

        def launch() -> None:
            curvature = self.scratch[RAW_CURVATURE] @ powers / 6
            for axis, scale in enumerate(self.inverse_squares):
                slope = deformation.SLOPES[axis]
                weight = deformation.WEIGHTS[axis][axis]
                out[..., slope : slope + 2] = self.scratch[RAW_FORCE + axis] @ powers[:, :2] / scale
                out[..., weight : weight + 3] = curvature / scale

        return launch


class Agreement(NamedTuple):
    """How alike two images are where they overlap. The first three are 1 if they are equal, and about 0 if unrelated.

    Attributes:
        fit: The correlation of their descriptors.
        polarity: Among their common edges, the share that are brighter on the same side, less the share that are not.
        correlation: That of their intensities.
        chance: The fit that unrelated images can reach in so small an overlap.
    """

    fit: float
    polarity: float
    correlation: float
    chance: float

    @property
    def beyond_chance(self) -> float:
        """The fit that is believed even of a fluid, or of a far move."""
        return min(2 * self.chance, _ALWAYS_BELIEVED)


class Judge:
    """Measures the agreement of two images at one level."""

    def __init__(self, fixed: Image, moving: Image) -> None:
        self._overlay = Overlay(fixed, moving)
        self.grid = fixed.grid
        self._edges = _edges(fixed, moving)
        # The overlap is counted in the larger voxels, since interpolation adds no evidence.
        self._voxel_share = min(fixed.grid.step / moving.grid.step, 1) ** len(fixed.grid.axes)

    def __call__(self, transform: Matrix, field: Floats = NO_FIELD) -> Agreement:
        overlay = Overlay(self._overlay.fixed, self._overlay.moving, field) if len(field) else self._overlay
        overlay.warp(self.grid.matrix_to(overlay.moving.grid, transform))
        parts = np.empty((overlay.items, structure.SUMS), np.float32)
        overlay.prepare(structure.agreement, overlay.pair, *self._edges, parts)()
        sums = parts.sum(axis=0, dtype=np.float64)
        mean = sums / (sums[structure.COUNT] or 1)
        fixed = mean[structure.SUM_F : structure.SUM_F + CHANNELS]
        warped = mean[structure.SUM_W : structure.SUM_W + CHANNELS]
        f = mean[structure.VALUE_F]
        w = mean[structure.VALUE_W]
        voxels = min(float(sums[structure.COUNT]) * self._voxel_share, overlay.moving.grid.voxels)
        return Agreement(
            fit=_correlation(
                mean[structure.SUM_FW] - fixed @ warped,
                mean[structure.SUM_FF] - fixed @ fixed,
                mean[structure.SUM_WW] - warped @ warped,
            ),
            polarity=float(mean[structure.SIGNED] / (mean[structure.UNSIGNED] or 1)),
            correlation=_correlation(
                mean[structure.VALUE_FW] - f * w, mean[structure.VALUE_FF] - f * f, mean[structure.VALUE_WW] - w * w
            ),
            chance=min(_CHANCE / (voxels + 1) ** 0.5, _MOST_CHANCE),
        )


def _correlation(covariance: float, variance: float, other_variance: float) -> float:
    return float(covariance / np.sqrt(max(variance * other_variance, 1e-18)))


def _edges(fixed: Image, moving: Image) -> tuple[structure.Edges, structure.Edges]:
    """The scaling of each image's gradient on the fixed grid."""
    to_space = np.linalg.inv(fixed.grid.affine)[:3, :3].T.astype(np.float32, order="C")
    return structure.Edges(to_space, _floor(fixed)), structure.Edges(to_space, _floor(moving))


def _floor(image: Image) -> np.float32:
    grid = image.grid
    planes, rows, _ = grid.shape
    z, y = np.divmod(np.arange(0, planes * rows, planes * rows // _SAMPLED_ROWS | 1), rows)
    values = image.values[..., : grid.size[0]]
    differences = [
        np.gradient(values[z, y], axis=1),
        (values[z, np.minimum(y + 1, rows - 1)] - values[z, np.maximum(y - 1, 0)]) / 2,
        (values[np.minimum(z + 1, planes - 1), y] - values[np.maximum(z - 1, 0), y]) / 2,
    ]
    to_space = np.linalg.inv(grid.affine)[:3, :3].T
    typical = np.linalg.norm(np.tensordot(to_space, differences, 1), axis=0).mean()
    return np.float32(FLOOR * typical**2 + 1e-12)
