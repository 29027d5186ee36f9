"""Images in the layout of the registration kernels, and their pyramids."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import flow, lanes
from biolanes.errors import InputError
from biolanes.flow import arrays
from biolanes.imaging import filters
from biolanes.imaging.registration.kernels import warping
from biolanes.imaging.registration.kernels.bands import ROW_MULTIPLE, band_count
from biolanes.imaging.volume import Floats, Volume, fill_missing, shape_text, spacing_of

Matrix = NDArray[np.floating[Any]]

NO_FIELD: Floats = np.zeros((0, 1, 1, 1), np.float32)
MOST_VOXELS = 2**31 - 1  # the kernels gather with 32-bit indices
COARSEST_SIDE = 24
SHORTEST_HALVED = 12


class Grid(NamedTuple):
    """`size` voxels along x, y and z, which `affine` places in RAS. Arrays on it are `[z, y, x]`, with padded rows."""

    size: tuple[int, ...]
    affine: Matrix

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size[2], self.size[1], -(-self.size[0] // ROW_MULTIPLE) * ROW_MULTIPLE

    @property
    def spacing(self) -> NDArray[np.float64]:
        return spacing_of(self.affine)

    @property
    def axes(self) -> list[int]:
        """The axes along which there is more than one voxel."""
        return [axis for axis in range(3) if self.size[axis] > 1]

    @property
    def long_axes(self) -> list[int]:
        """The axes that are long enough to show a rotation or a stretch.

        A thin slab that was free to tilt would leave its few slices.
        """
        return [axis for axis in range(3) if self.size[axis] >= SHORTEST_HALVED // 2]

    @property
    def step(self) -> float:
        """The geometric mean of the spacings, in millimetres."""
        columns = self.affine[:3].T.tolist()
        axes = self.axes
        return math.pow(math.prod(math.hypot(*columns[axis]) for axis in axes), 1 / len(axes)) if axes else math.nan

    @property
    def voxels(self) -> int:
        return self.size[0] * self.size[1] * self.size[2]

    @property
    def centre(self) -> NDArray[np.float64]:
        """The centre of the grid, in voxels."""
        return (np.array(self.size) - 1) / 2

    @property
    def extent(self) -> NDArray[np.float64]:
        """Millimetres along each axis."""
        return self.spacing * self.size

    def matrix_to(self, other: "Grid", transform: Matrix | None = None) -> Matrix:
        """The matrix from this grid's voxels to the other's, through a transform of RAS."""
        return np.linalg.solve(other.affine, self.affine if transform is None else transform @ self.affine)

    def gaussian(self, sigma: float) -> list[NDArray[np.float64]]:
        """The weights along `[z, y, x]` of a Gaussian that is isotropic in space. `sigma` is in mean voxel sizes."""
        sigmas = sigma * self.step / self.spacing
        return [filters.gaussian_weights(sigmas[axis] if self.size[axis] > 1 else 0, 2.5) for axis in (2, 1, 0)]

    def halved(self) -> "Grid":
        """The next level of a pyramid. The finest axes go first, so voxels become about cubic."""
        size = np.array(self.size)
        spacing = self.spacing
        halved = size >= SHORTEST_HALVED
        halved &= spacing < 1.5 * spacing[halved].min()
        scaling = np.diag([*np.where(halved, 2.0, 1.0), 1.0])
        scaling[:3, 3] = np.where(halved, 0.5, 0.0)
        return Grid(tuple(np.where(halved, (size + 1) // 2, size).tolist()), self.affine @ scaling)


class Image(NamedTuple):
    """Voxels `[z, y, x]` on a grid. The padding repeats each row's last value.

    `mask`, if there is one, is the share of each voxel that counts in a comparison.
    """

    values: Floats
    grid: Grid
    mask: Floats | None = None

    def resampled(self, grid: Grid, matrix: Matrix, field: Floats = NO_FIELD) -> tuple[Floats, NDArray[np.bool_]]:
        """The values at the voxels of another grid, and which of those lie inside this image."""
        out = lanes.empty(grid.shape, np.float32)
        inside = lanes.empty(grid.shape, np.bool_)
        where = positions(matrix, field, self.grid.size[0])
        over_bands(out.shape, warping.interpolate, self.values, where, out, inside)
        return out, inside


def rescale(values: Floats, source: Grid, grid: Grid, out: Floats, gain: float = 1.0) -> Floats:
    """Writes `gain` times the values, which lie on `source`, into `out`, which lies on another level of its pyramid."""
    matrix = grid.matrix_to(source)
    axes = np.stack([matrix.diagonal()[:3], matrix[:3, 3]], axis=1, dtype=np.float32)
    over_bands(out.shape, warping.rescale, values, source.size[0], axes, gain, out, lanes.work(values.shape[2]))
    return out


def pass_seconds(shape: tuple[int, ...]) -> float:
    """About one core's time for a kernel's pass over an array. `flow` chooses the threads by it."""
    return 5e-9 * math.prod(shape)


def over_bands(shape: tuple[int, ...], kernel: Any, *arguments: Any) -> None:
    """Launches a kernel whose items are the bands of an array of that shape."""
    flow.launch(kernel, band_count(shape), *arguments, seconds=pass_seconds(shape))


def positions(matrix: Matrix, field: Floats, width: int) -> warping.Positions:
    return warping.Positions(matrix[:3].astype(np.float32), field, width)


def axis_order(volume: Volume) -> list[int]:
    """The volume's axes that become x, y and z. Short ones go last, since vectors run along x."""
    shape = (*volume.shape, 1)[:3]
    return [0, 1, 2] if min(shape[:2]) >= ROW_MULTIPLE else sorted(range(3), key=lambda axis: -shape[axis])


def grid_of(volume: Volume) -> Grid:
    order = axis_order(volume)
    shape = (*volume.shape, 1)[:3]
    grid = Grid(tuple(shape[axis] for axis in order), volume.affine[:, [*order, 3]])
    if np.prod(grid.shape) > MOST_VOXELS:
        raise InputError(
            f"{volume.name}: {shape_text(shape)} voxels are more than the {MOST_VOXELS:,} that can be warped"
        )
    return grid


def to_grid(volume: Volume, data: NDArray[Any]) -> NDArray[Any]:
    """A view as `[z, y, x]`, unpadded, of an array that is indexed like the volume."""
    return np.atleast_3d(data).transpose(axis_order(volume)[::-1])


def from_grid(volume: Volume, values: NDArray[Any]) -> NDArray[Any]:
    """The reverse of `to_grid`, which also drops the padding. An axis of components goes from first to last."""
    extra = values.ndim - 3
    axes = np.argsort(axis_order(volume)[::-1]) + extra
    view = values[..., : grid_of(volume).size[0]].transpose(*axes, *range(extra))
    return view if volume.ndim == 3 else view[:, :, 0]


def image_of(volume: Volume) -> Image:
    """Copies a volume, whose voxels must be finite, into the kernels' layout."""
    grid = grid_of(volume)
    values = lanes.empty(grid.shape, np.float32)
    width = grid.size[0]
    flow.by_rows(np.copyto, values[..., :width], to_grid(volume, volume.real()))
    values[..., width:] = values[..., width - 1 : width]
    return Image(values, grid)


def finite(volume: Volume) -> Volume:
    """Fills any NaN voxels from their neighbours, with a warning."""
    if volume.data.dtype.kind in "biu":
        return volume
    filled, missing = fill_missing(volume.planes(), volume.name)
    return volume if missing is None else volume.with_planes(filled)


def pyramid(image: Image) -> list[Image]:
    """The image and ever coarser copies of it. Sampling halfway between two voxels averages them."""
    levels = [image]
    while max(image.grid.size) > COARSEST_SIDE:
        grid = image.grid.halved()
        mask = None if image.mask is None else rescale(image.mask, image.grid, grid, arrays.empty(grid.shape))
        image = Image(rescale(image.values, image.grid, grid, arrays.empty(grid.shape)), grid, mask)
        image.values[..., grid.size[0] :] = image.values[..., grid.size[0] - 1 : grid.size[0]]
        levels.append(image)
    return levels
