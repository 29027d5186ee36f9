"""Searches a later scan for a lesion, at every size and over the distance that organs move.

The earlier lesion is a template. Masked correlation by FFT (Padfield, 2012) proposes places and sizes on a coarse
grid, and Gauss-Newton steps (Baker and Matthews, 2004) refine the best on a finer one. A proposal has only seven
degrees of freedom, so how well it fits is honest evidence; a fluid registration can make anything look like the lesion.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.assessment.labels import MOTION_MM
from biolanes.imaging.filters import gaussian
from biolanes.imaging.registration.grids import Grid, Matrix, image_of, pyramid
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats, Volume, spacing_of

SCALES = 1.15 ** np.arange(-11, 7)  # of the lesion's diameter
COARSE_CELLS = 8  # across the lesion
FINE_CELLS = 18
SMALLEST_MM = 4.0
PROPOSALS = 3  # of each kind
WEIGHTS = (-7.65, 9.59, -4.57, 3.0, 5.36, -5.88, -4.9)
"""Of `Match.cues`, by logistic regression on made follow-ups of real scans; benchmarks/fit_weights.py prints them."""
PATTERN = (0.9, 2.5)  # cells; the sigmas between which a lesion's pattern lies. What is finer is mostly noise
OTHER_LEVEL = 0.6  # tissue whose mean intensity is so far from the lesion's is plainly unlike it
STANDS_OUT = 0.8  # the separation from which a lesion can be known by its contrast alone
SAME_SHAPE = 0.86  # the correlation over such a lesion and its rim from which it has kept its shape
LEVELS_BLUR = 0.5  # cells
_STEPS = 12


class Scan:
    """A part of a scan, in the baseline's units, that can be sampled on a grid of any step without aliasing."""

    def __init__(self, volume: Volume, gain: float = 1.0) -> None:
        self._levels = pyramid(image_of(volume))
        self._gain = np.float32(gain)
        self.grid = self._levels[0].grid

    def sample(self, grid: Grid, transform: Matrix) -> tuple[Floats, NDArray[np.bool_]]:
        """The values `[z, y, x]` at the transformed cells of a grid, and which of those lie in the scan."""
        step = Grid(grid.size, transform @ grid.affine).step
        image = next((level for level in self._levels[::-1] if level.grid.step <= 1.1 * step), self._levels[0])
        values, inside = image.resampled(grid, grid.matrix_to(image.grid, transform))
        return values[..., : grid.size[0]] / self._gain, inside[..., : grid.size[0]]


class Match(NamedTuple):
    """A place and size for the lesion, and the evidence for them."""

    transform: Matrix  # from the earlier scan's RAS to the later one's
    scale: float
    in_view: float  # the share of the lesion that the scan covers there
    outline: float  # the correlation over the lesion and a rim around it
    texture: float  # that within the lesion
    pattern: float  # that without the noise and the slow changes, which any tissue may share
    edges: float  # that of the fine detail along its surface
    level: float  # how far the lesion's mean intensity has moved, in units of the template's range
    separation: float  # of its intensities from those of the rim, as a share of the earlier one
    voxels: float  # how many of the later scan's the lesion covers
    cells: float  # how many separate measurements the correlations rest on
    stood_out: bool

    @property
    def cues(self) -> list[float]:
        """Fisher's transform of each correlation. Some count for more the more cells they rest on."""
        correlations = self.pattern, self.texture, self.outline, self.edges
        pattern, texture, outline, edges = np.arctanh(np.clip(correlations, 0, 0.98))
        weight = np.sqrt(self.cells / 1000)
        return [1, pattern, texture, weight * outline, edges, weight * edges, min(abs(self.level), OTHER_LEVEL)]

    @property
    def odds(self) -> float:
        """The log odds that this is the lesion, by the pattern of its tissue."""
        return float(np.dot(WEIGHTS, self.cues))

    @property
    def has_lost_its_contrast(self) -> bool:
        """If so, a pattern that matches is that of the tissue which showed through the lesion."""
        return self.stood_out and self.separation < 0.4

    @property
    def stands_out_still(self) -> bool:
        """Whether this has the earlier lesion's contrast and outline, whatever has become of its inside."""
        kept = self.separation > 0.9 and abs(self.level) < 0.5
        shaped = self.outline > SAME_SHAPE or (self.outline > 0.8 and self.edges > 0.55)
        return self.stood_out and kept and shaped and self.voxels >= 30


class Template:
    """The earlier lesion on a grid with so many `cells` across it, which are no smaller than `finest` millimetres."""

    def __init__(self, scan: Scan, mask: Volume, cells: int, finest: NDArray[np.float64]) -> None:
        box = Box.around(mask.data)
        self.flat = np.array((*mask.shape, 1)[:3]) == 1
        spacing = spacing_of(mask.affine)
        self.steps = np.where(self.flat, spacing, np.maximum(box.size * spacing / cells, finest))
        half = np.where(self.flat, 0, np.ceil(box.size * spacing / self.steps / 2) + 1 + cells // 8).astype(int)
        self.frame = mask.affine @ scaling(1 / spacing, (box.low + box.high - 1) / 2)
        """From millimetres along the mask's axes, counted from the lesion's middle, to RAS."""
        self.grid = self.grid_with(half)
        self.mask = Scan(mask)
        self.share = np.multiply(*self.mask.sample(self.grid, np.eye(4)))
        values, self.known = scan.sample(self.grid, np.eye(4))
        self.zone = (gaussian(self.share, cells / 14) > 0.06) & self.known
        self.core = self.share >= min(0.85, 0.9 * self.share.max())
        depth = gaussian(self.share, 1)
        self.heart = depth >= np.quantile(depth[self.core], 0.4)
        """The part of the core into which no tissue from outside is blurred."""
        low, high = np.quantile(values[self.zone], (0.15, 0.85))
        self._middle = np.float32(np.median(values[self.core]))
        self._range = np.float32(max(high - low, 0.05 * np.ptp(values[self.zone])) or 1)
        self.levels = self.levels_of(values)

    def grid_with(self, half: NDArray[np.int_]) -> Grid:
        """A grid of the template's cells, with so many on each side of the lesion's middle."""
        return Grid(tuple((2 * half + 1).tolist()), self.frame @ scaling(self.steps, -half * self.steps))

    def levels_of(self, values: Floats) -> Floats:
        return self.compressed(gaussian(values, LEVELS_BLUR))

    def compressed(self, values: Floats) -> Floats:
        """Compresses intensities far from the lesion's, so that bone and air don't decide a correlation."""
        return np.arcsinh((values - self._middle) * (2 / self._range)) * np.float32(0.5)

    def moved(self, transform: Matrix, scale: float, shift: NDArray[np.float64]) -> Matrix:
        """The transform after scaling the lesion about its middle, and shifting it by millimetres."""
        return transform @ self.frame @ scaling(np.where(self.flat, 1, scale), shift) @ np.linalg.inv(self.frame)


def scaling(factors: NDArray[Any], shift: NDArray[Any]) -> Matrix:
    """The matrix that scales along each axis, and then shifts."""
    matrix = np.diag([*factors, 1.0])
    matrix[:3, 3] = shift
    return matrix


def proposals(earlier: Scan, mask: Volume, later: Scan, transform: Matrix) -> Iterator[Matrix]:
    """The best places and sizes for the lesion with its rim, and for its inside alone."""
    extent = Box.around(mask.data).size * spacing_of(mask.affine)
    finest = np.full(3, max(later.grid.spacing[later.grid.axes].min(), 1.5))
    usual = Template(earlier, mask, COARSE_CELLS, finest)
    found: list[list[tuple[float, Matrix]]] = [[], []]
    for scale in SCALES[SCALES * extent.max() >= min(max(SMALLEST_MM, 2.5 * finest[0]), extent.max())]:
        template = (
            usual if (scale * usual.steps >= finest).all() else Template(earlier, mask, COARSE_CELLS, finest / scale)
        )
        # A lesion that has shrunk may lie anywhere in its old place.
        reach = np.where(template.flat, 0, MOTION_MM + max(1 - scale, 0) * extent / 4)
        margin = np.ceil(reach / (scale * template.steps)).astype(int)
        grid = template.grid_with(np.array(template.grid.size) // 2 + margin)
        values, inside = later.sample(grid, template.moved(transform, scale, np.zeros(3)))
        levels = template.levels_of(values)
        shifts = [
            np.arange(-cells, cells + 1) * step * scale for cells, step in zip(margin, template.steps, strict=True)
        ]
        x, y, z = (shift / max(limit, 1) for shift, limit in zip(shifts, reach, strict=True))
        distance = np.sqrt(x**2 + y[:, None] ** 2 + z[:, None, None] ** 2)
        covered = inside[
            tuple(
                slice(size // 2, size // 2 + 2 * m + 1)
                for size, m in zip(template.levels.shape, margin[::-1], strict=True)
            )
        ]
        for best, scores in zip(found, _agreements(levels, template), strict=True):
            scores = np.where(covered & (distance < 1.25), scores - 0.05 * distance, -1)
            peak = np.unravel_index(scores.argmax(), scores.shape)
            shift = np.array([along[at] for along, at in zip(shifts, peak[::-1], strict=True)])
            best.append((float(scores[peak]), template.moved(transform, scale, shift)))
    for best in found:
        # Neighbouring sizes lead to the same place, so only those that beat their neighbours are kept.
        scores = np.array([-1, *(score for score, _ in best), -1])
        peaks = np.flatnonzero((scores[1:-1] >= scores[:-2]) & (scores[1:-1] > scores[2:]))
        yield from (best[peak][1] for peak in sorted(peaks, key=lambda peak: -best[peak][0])[:PROPOSALS])


def _agreements(levels: Floats, template: Template) -> Iterator[NDArray[Any]]:
    """For the zone and for the heart, at every shift: the mean of Pearson's correlation and Lin's concordance."""
    shape = [_smooth_size(size) for size in levels.shape]
    valid = tuple(slice(size - own + 1) for size, own in zip(levels.shape, template.levels.shape, strict=True))
    plain, squares = (np.fft.rfftn(each, shape, (0, 1, 2)) for each in (levels, levels**2))
    for where in (template.zone, template.heart):
        weights = where / np.float32(where.sum())
        own_mean = float((weights * template.levels).sum())
        centred = template.levels - own_mean
        own_variance = float((weights * centred**2).sum()) + 1e-6
        window, pattern = (np.fft.rfftn(each, shape, (0, 1, 2)).conj() for each in (weights, weights * centred))
        products = plain * window, squares * window, plain * pattern
        mean, mean_square, covariance = (np.fft.irfftn(each, shape, (0, 1, 2))[valid] for each in products)
        variance = np.maximum(mean_square - mean**2, 0.01 * own_variance)
        concordance = 2 * covariance / (variance + own_variance + (mean - own_mean) ** 2)
        yield (covariance / np.sqrt(variance * own_variance) + concordance) / 2


def _smooth_size(size: int) -> int:
    """The next length whose FFT is quick."""
    return next(each for each in itertools.count(size) if 30**8 % each == 0)


class Search:
    """Refines and judges proposals with a fine template. `transform` aligns the two scans as wholes."""

    def __init__(self, earlier: Scan, mask: Volume, later: Scan, transform: Matrix) -> None:
        self.earlier = earlier
        self.mask = mask
        self.later = later
        self.transform = transform
        self.template = template = Template(earlier, mask, FINE_CELLS, 0.7 * spacing_of(mask.affine))
        depth = gaussian(template.share, 0.8)
        self.inner = depth >= min(0.9, float(np.quantile(depth[template.core], 0.6)))
        self._inner_weights = [gaussian(self.inner, sigma) + 1e-6 for sigma in PATTERN]
        self.pattern = self._pattern(template.levels)
        self.rim = template.zone & (template.share < 0.15)
        self.surface = template.zone & ~template.core
        self.details = _details(template.levels)
        self.separation = _separation(template.levels, template.core, self.rim)
        self._voxels = float(template.share.sum() * abs(np.linalg.det(template.grid.affine)))
        smooth = gaussian(template.levels, 0.5)
        axes = zip(template.steps, template.flat, strict=True)
        gx, gy, gz = (
            0 * smooth if flat else np.gradient(smooth, step, axis=2 - n) for n, (step, flat) in enumerate(axes)
        )
        offsets = (
            (np.arange(size) - size // 2) * step for size, step in zip(template.grid.size, template.steps, strict=True)
        )
        z, y, x = np.ix_(*list(offsets)[::-1])
        turns = y * gz - z * gy, z * gx - x * gz, x * gy - y * gx
        self._slopes = np.stack([gx, gy, gz, x * gx + y * gy + z * gz, *turns], axis=-1)

    def refined(self, transform: Matrix, where: NDArray[np.bool_]) -> Matrix:
        """The nearest shift, scale and rotation under which those cells correlate best."""
        template = self.template
        own = template.levels[where]
        slopes = self._slopes[where]
        slopes = slopes - slopes.mean(axis=0)
        curvature = slopes.T @ slopes
        # A ball looks the same however it is turned, so rotation is damped the most.
        damping = 0.01 * np.diag(curvature)
        damping[4:] += 0.03 * curvature[3, 3]
        solver = np.linalg.solve(curvature + np.diag(damping + 1e-9), slopes.T)
        for _ in range(_STEPS):
            values, inside = self.later.sample(template.grid, transform)
            seen = template.compressed(gaussian(values, LEVELS_BLUR)[where])
            known = inside[where]
            if known.mean() < 0.3 or not seen[known].std():
                break
            errors = (seen - seen[known].mean()) * (own[known].std() / seen[known].std()) - (own - own[known].mean())
            change = solver @ (errors * known)
            cells = max(np.abs(change[:3] / template.steps).max(), FINE_CELLS / 2 * np.abs(change[3:]).max())
            change /= max(cells, 1)
            step = scaling(np.where(template.flat, 1, 1 + change[3]), change[:3])
            step[:3, :3] += np.cross(np.eye(3), change[4:])
            transform = transform @ template.frame @ np.linalg.inv(template.frame @ step)
            if cells < 0.02:
                break
        return transform

    def judged(self, scan: Scan, transform: Matrix) -> Match:
        template = self.template
        values, inside = scan.sample(template.grid, transform)
        levels = template.levels_of(values)
        core = template.core & inside
        growth = abs(float(np.linalg.det(transform)))
        in_view = float(np.average(inside, weights=template.share))
        voxels = self._voxels * growth / abs(float(np.linalg.det(scan.grid.affine)))
        return Match(
            transform,
            scale=growth ** (1 / np.count_nonzero(~template.flat)),
            in_view=in_view,
            outline=correlation(template.levels, levels, template.zone & inside),
            texture=correlation(template.levels, levels, self.inner & inside),
            pattern=correlation(self.pattern, self._pattern(levels), self.inner & inside),
            edges=correlation(self.details, _details(levels), self.surface & inside),
            level=float((levels - template.levels)[core].mean()) if core.any() else 0.0,
            separation=_separation(levels, core, self.rim & inside) / (self.separation or 1),
            voxels=voxels,
            cells=min(voxels * in_view, int(np.count_nonzero(core))),
            stood_out=abs(self.separation) >= STANDS_OUT,
        )

    def matches(self) -> list[Match]:
        """The places and sizes that fit best. A lesion that is plainly where it was is not looked for elsewhere."""
        found = self.in_place()
        first = found[0]
        if (first.outline > 0.85 and first.odds > 5) or (first.outline > 0.95 and first.stands_out_still):
            return found
        found += self.elsewhere()
        possible = (match for match in found if match.in_view > 0.3 and not match.has_lost_its_contrast)
        return [match for match in possible if not self._is_a_neighbour(match)]

    def in_place(self) -> list[Match]:
        return self._nearest_to(self.transform)

    def elsewhere(self) -> list[Match]:
        starts = proposals(self.earlier, self.mask, self.later, self.transform)
        return [match for start in starts for match in self._nearest_to(start)]

    def _nearest_to(self, start: Matrix) -> list[Match]:
        """The best fits near a start: of the lesion with its rim, and of its inside alone."""
        parts = self.template.zone, self.template.heart
        return [self.judged(self.later, self.refined(start, where)) for where in parts]

    def _is_a_neighbour(self, match: Match) -> bool:
        """Whether it lies clear of the lesion's place, where the earlier scan had something as like the lesion."""
        template = self.template
        back = np.linalg.solve(self.transform, match.transform)
        cell = np.rint(np.linalg.solve(template.grid.affine, back @ template.frame[:, 3])[2::-1]).astype(int)
        in_place = ((cell >= 0) & (cell < template.zone.shape)).all() and template.zone[tuple(cell)]
        return not in_place and match.outline > 0.5 and self.judged(self.earlier, back).outline > match.outline - 0.12

    def _pattern(self, levels: Floats) -> Floats:
        """A band-pass filter of the lesion's inside, into which nothing leaks from beyond it."""
        inside = levels * self.inner
        fine, coarse = (
            gaussian(inside, sigma) / weights for sigma, weights in zip(PATTERN, self._inner_weights, strict=True)
        )
        return fine - coarse


def _details(levels: Floats) -> Floats:
    return levels - gaussian(levels, 1.2)


def _separation(levels: Floats, core: NDArray[np.bool_], rim: NDArray[np.bool_]) -> float:
    """From -1 to 1: the chance that a cell of the core is brighter than one of the rim, less that it is darker."""
    if not (core.any() and rim.any()):
        return 0.0
    around = np.sort(levels[rim])
    ranks = sum(np.searchsorted(around, levels[core], side).mean() for side in ("left", "right"))
    return float(ranks / len(around) - 1)


def correlation(one: Floats, other: Floats, where: NDArray[np.bool_]) -> float:
    """Pearson's correlation over some cells, or 0 if it is undefined."""
    if np.count_nonzero(where) < 3:
        return 0.0
    a, b = (values - values.mean() for values in (one[where], other[where]))
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1e-12))
