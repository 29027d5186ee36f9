"""Measures an image's noise, and tells which model it follows.

Small blocks from all over the image go through a discrete cosine transform. The coarsest coefficients show which blocks
are flat, and the next finer ones give the noise there. For white noise the two sets are independent, so choosing blocks
by one does not bias the other. The finest coefficients serve only as a check, because scanners' interpolation and
reconstruction kernels remove much of their noise. But they also hold the least anatomy. So if they are far stronger in
tissue than the noise of the air, the scanner has suppressed the background, and tissue decides.

Where the voxels of MR are coarse, anatomy reaches even those in nearly every block. It is patchy, though, and noise is
not, so many smaller blocks are then searched for the few that lie within one tissue.

An edge has fine coefficients too. Unlike noise, it leaves most neighbouring voxels alike and makes no specks (local
extremes), which tells the two apart where no block is flat.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.imaging.statistics import upper_median

MODELS = ("rician", "poisson", "gaussian")
_BY_MODALITY = {"MR": "rician", "PT": "poisson", "NM": "poisson"}
_FEWEST_BLOCKS = 1536
_MOST_BLOCKS = 4096
_FLAT_SHARE = 0.25
_FEWEST_IN_A_GROUP = 8
_FEWEST_SPECKS = 0.025  # a share of the voxels: white noise gives 22%, and 0.1 counts a voxel give 4%
_FEW_LEVELS = 7
_FINEST_SHARE = 0.02  # of the tissue's blocks, in which the finest coefficients are measured
_FINEST_LOSS = 1.1  # the noise's variance is taken to be at most this many times what they show
_SMALL_CUBES = 1 << 15
_EVEN_SHARE = 0.004  # of the small cubes in tissue, which are taken to hold no anatomy
_FEWEST_EVEN_CUBES = 24
_MOST_SPREAD = 2.2  # between the first and the fourth quintile of blocks' variances; white noise gives 1.7
_MOST_ANATOMY = 8  # times the noise's variance; a patch that is quieter still has been painted over
_LEAST_MOTTLE = 0.2  # the power with which noise grows, times the noise's share of the intensity, in PET
_EDGE_RATIO = 5  # at an edge, the steps' mean square is this many times what their median implies for noise
# A magnitude's mean^2 / variance, and its variance / sigma^2, at signals of 0, 1, 1.5, 2, 3, 4 and 8 sigmas.
_RICIAN_RATIOS = (3.660, 3.984, 4.785, 6.175, 10.77, 17.63, 65.53)
_RICIAN_SHARES = (0.4292, 0.6019, 0.7346, 0.8363, 0.9348, 0.9663, 0.9921)


class Sampled(NamedTuple):
    """The image that the blocks come from."""

    voxels: NDArray[Any]  # [k, j, i]
    is_planar: bool  # whether its blocks are squares, not cubes
    is_coarse: bool  # whether its voxels are so large that anatomy varies from each to the next


class BlockStatistics(NamedTuple):
    """The statistics of each sampled block that is not constant."""

    least: NDArray[np.float64]
    mean: NDArray[np.float64]
    coarse: NDArray[np.float64]  # the mean square of the coarse coefficients
    fine: NDArray[np.float64]  # the mean square of the fine coefficients
    finest: NDArray[np.float64]  # and of the finest
    grain: NDArray[np.float64]  # the least difference between two of its values
    unmasked: NDArray[np.bool_]  # whether the block is free of masking, padding and clipping

    def where(self, chosen: NDArray[Any]) -> "BlockStatistics":
        return BlockStatistics(*(column[chosen] for column in self))

    def flattest(self) -> "BlockStatistics":
        """The flattest quarter of the blocks, or fewer if edges are so common that even those differ."""
        order = np.argsort(self.coarse, kind="stable")[: math.ceil(_FLAT_SHARE * len(self.mean))]
        typical = self.coarse[order[min(max(len(order) // 5, _FEWEST_IN_A_GROUP), len(order) - 1)]]
        return self.where(order[self.coarse[order] <= 2.5 * typical])

    def tissue(self, least: float = 0.15) -> "BlockStatistics":
        """The blocks that are brighter than the air by that share of the image's range."""
        air, brightest = np.sort(self.mean)[[len(self.mean) // 50, -1 - len(self.mean) // 50]]
        return self.where(self.mean >= air + least * (brightest - air))

    def finest_variance(self) -> float:
        """The variance that the finest coefficients show, in the blocks that all the others show to be flattest."""
        count = max(round(_FINEST_SHARE * len(self.mean)), _FEWEST_IN_A_GROUP)
        return upper_median(self.finest[np.argsort(self.coarse + 2 * self.fine, kind="stable")[:count]])

    def darkest(self) -> "BlockStatistics":
        """The blocks near the lowest common intensity. All are kept, or their mean would be biased."""
        rank = min(max(len(self.mean) // 50, _FEWEST_IN_A_GROUP), len(self.mean) - 1)
        return self.where(self.mean <= 1.4 * np.sort(self.mean)[rank])

    def brightest(self) -> "BlockStatistics":
        return self.where(self.mean >= 0.7 * np.sort(self.mean)[-_FEWEST_IN_A_GROUP])

    def per_count(self) -> "BlockStatistics":
        """Divides the squares by the mean, which under Poisson noise makes them the same everywhere."""
        lit = self.where(self.mean > 0)
        return lit._replace(coarse=lit.coarse / lit.mean, fine=lit.fine / lit.mean, finest=lit.finest / lit.mean)

    def is_steady(self) -> bool:
        """Whether the fine coefficients are about as strong in every block, as noise is and anatomy is not."""
        ranked = np.sort(self.fine[self.unmasked] if self.unmasked.any() else self.fine)
        weak, strong = ranked[[len(ranked) // 5, -1 - len(ranked) // 5]]
        return bool(strong <= _MOST_SPREAD * weak)

    def variance(self) -> float:
        return upper_median(self.fine) / 0.965  # the median of a mean of about twenty squares is this much too low


def sample_blocks(sampled: Sampled) -> BlockStatistics:
    image = sampled.voxels
    shape = tuple(np.minimum((1, 8, 8) if sampled.is_planar else (4, 4, 4), image.shape).tolist())
    windows = np.lib.stride_tricks.sliding_window_view(image, shape)
    count = min(max(image.size >> 9, _FEWEST_BLOCKS), _MOST_BLOCKS, math.prod(windows.shape[:3]))
    count = min(count, 64 + (image.size >> 5))  # more would only hold the same voxels again
    cubes = windows[*_spread(count, windows.shape[:3])]
    ranked = np.sort(cubes.reshape(count, -1))
    varied = ranked[:, 0] < ranked[:, -1]
    cubes = cubes[varied]
    ranked = ranked[varied]
    quarter = max(ranked.shape[1] // 4, 1)
    plateau = (ranked[:, quarter:] == ranked[:, :-quarter]).any(axis=1)  # a quarter of the block has one value
    if plateau.sum() > 0.7 * len(cubes) and (_is_binary(ranked) or _speck_share(cubes) < _FEWEST_SPECKS):
        # The image is a drawing, such as a phantom or a mask, and has no noise.
        cubes = cubes[:0]
        ranked = ranked[:0]
        plateau = plateau[:0]
    gaps = ranked[:, 1:] - ranked[:, :-1]
    means = ranked.mean(axis=1, dtype=np.float64)
    unmasked = _unmasked(gaps[plateau], plateau)
    gaps[gaps == 0] = np.inf
    return BlockStatistics(ranked[:, 0], means, *_band_energies(cubes), gaps.min(axis=1, initial=np.inf), unmasked)


def _spread(count: int, shape: tuple[int, ...]) -> NDArray[np.intp]:
    """Indices `[axis, point]`. Multiples of these irrationals spread evenly, and follow no pattern of an image."""
    multiples = np.outer(1.2207440846 ** -np.arange(1.0, 4), np.arange(count))
    return np.asarray((multiples - np.floor(multiples)) * np.array(shape)[:, None], np.intp)


def _cosines(cubes: NDArray[Any]) -> NDArray[np.float64]:
    """The DCT coefficients of each block after the constant, from the coarsest on."""
    basis = _dct_basis(cubes.shape[1:])
    voxels = cubes.reshape(len(cubes), len(basis)).astype(np.float64)
    # One large product would wake BLAS's own threads, which then spin on the cores that the kernels need.
    return np.concatenate([voxels[start : start + 64] @ basis for start in range(0, len(voxels) or 1, 64)])


def _band_energies(cubes: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
    """The mean squares of each block's coarse, fine and finest DCT coefficients."""
    cosines = _cosines(cubes)
    squares = np.split(np.square(cosines), [min(9, cosines.shape[1] // 2), 31], axis=1)
    coarse, fine, finest = (part.sum(axis=1) / max(part.shape[1], 1) for part in squares)
    if not squares[2].size:
        finest = fine
    flattest = np.argsort(coarse)[: math.ceil(_FLAT_SHARE * len(coarse)) : 1 + len(coarse) // 128]
    if len(flattest) and np.isfinite(_variance_beside_edges(cubes[flattest])).mean() > 0.25:
        np.minimum(fine, _variance_beside_edges(cubes), out=fine)
    return coarse, fine, finest


def _unmasked(gaps: NDArray[Any], plateau: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Marks the blocks that have not been overwritten with a constant.

    Noise makes a plateau only where it has few levels, as counts do. A plateau beside many levels is a mask.
    """
    unmasked = ~plateau | (np.count_nonzero(gaps) < _FEW_LEVELS * len(gaps))
    return unmasked if unmasked.sum() >= _FEWEST_IN_A_GROUP else np.ones_like(unmasked)


def _is_binary(ranked: NDArray[Any]) -> bool:
    return bool(((ranked == ranked[0, 0]) | (ranked == ranked[0, -1])).all())


def _speck_share(cubes: NDArray[Any]) -> float:
    """The share of voxels that are brighter or darker than all eight neighbours in their plane."""
    if min(cubes.shape[2:]) < 3:
        return 1.0
    around = np.lib.stride_tricks.sliding_window_view(np.moveaxis(cubes, 0, -1).copy(), (3, 3), axis=(1, 2))
    others = [around[..., j, i] for j in range(3) for i in range(3)]
    middle = others.pop(4)
    return float(np.mean((middle > np.maximum.reduce(others)) | (middle < np.minimum.reduce(others))))


def _variance_beside_edges(cubes: NDArray[Any]) -> NDArray[np.float64]:
    """For a block with an edge, the variance that the median step between unequal neighbours implies.

    It is infinite for a block without an edge.
    """
    steps = np.hstack([np.diff(cubes, axis=axis).reshape(len(cubes), -1) for axis in (1, 2, 3)], dtype=np.float64)
    squares = np.sort(np.square(steps))
    unequal = np.count_nonzero(steps, axis=1)
    median = squares[np.arange(len(squares)), -1 - unequal // 2] / 0.455  # the median of chi-squared
    return np.where(squares.sum(axis=1) > _EDGE_RATIO * median * unequal, median / 2, np.inf)


@functools.cache
def _dct_basis(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """The basis functions after the constant, from the coarsest on, as `[voxel, function]`."""
    ranked = np.argsort(np.indices(shape).sum(axis=0).ravel(), kind="stable")[1:]
    return np.kron(np.kron(_dct_matrix(shape[0]), _dct_matrix(shape[1])), _dct_matrix(shape[2]))[ranked].T


def _dct_matrix(size: int) -> NDArray[np.float64]:
    basis = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


def _rician_variance(flat: BlockStatistics) -> float:
    """Estimates sigma^2 from flat blocks of a magnitude image.

    A magnitude's variance is sigma^2 in bright tissue, and falls to (2 - pi / 2) sigma^2 without a signal.
    """
    shares = np.interp(flat.mean**2 / (flat.variance() or 1), _RICIAN_RATIOS, _RICIAN_SHARES)
    return flat._replace(fine=flat.fine / shares).variance()


def _background_variance(blocks: BlockStatistics) -> float | None:
    """sigma^2 from the darkest blocks, if they are white Rayleigh noise: a magnitude without any signal."""
    dark = blocks.darkest()
    if len(dark.mean) < max(2 * _FEWEST_IN_A_GROUP, len(blocks.mean) / 25) or upper_median(dark.least) <= 0:
        return None  # three or four counts have Rayleigh's ratio of mean to variance too, but they have zeros
    square = upper_median(dark.mean) ** 2
    variance = dark.variance()
    is_rayleigh = (
        abs(square - _RICIAN_RATIOS[0] * variance) < 0.15 * square and upper_median(dark.coarse) < 1.5 * variance
    )
    return square * 2 / math.pi if is_rayleigh else None


def _variance_in_even_tissue(sampled: Sampled, dimmest: float) -> float:
    """The variance in the most even small blocks that are at least that bright; infinite if there are few.

    The blocks are cubes of 3 x 3 x 3 voxels, or squares of 4 x 4. The coefficients of degree 2 and 3
    choose them, and those above give the variance. A slope is allowed.
    """
    image = sampled.voxels
    shape = (1, 4, 4) if sampled.is_planar else (3, 3, 3)
    if np.less(image.shape, shape).any():
        return math.inf
    windows = np.lib.stride_tricks.sliding_window_view(image, shape)
    corners = _spread(min(_SMALL_CUBES, math.prod(windows.shape[:3])), windows.shape[:3])
    middles = corners + np.array(shape)[:, None] // 2
    cubes = windows[*corners[:, image[*middles] >= dimmest]]
    voxels = cubes.reshape(-1, math.prod(shape))
    highest = voxels.max(axis=1)
    cubes = cubes[(voxels.min(axis=1) < highest) & (highest < np.fmax.reduce(highest, initial=0))]  # not clipped
    if len(cubes) < 20 * _FEWEST_EVEN_CUBES:
        return math.inf
    degrees = np.sort(np.indices(shape).sum(axis=0), axis=None)[1:]
    _, curves, finest = np.split(np.square(_cosines(cubes)), np.searchsorted(degrees, [2, 4]), axis=1)
    count = max(round(_EVEN_SHARE * len(cubes)), _FEWEST_EVEN_CUBES)
    even = np.argpartition(curves.sum(axis=1), count)[:count]
    return upper_median(finest[even].mean(axis=1)) / _median_share(finest.shape[1])


def _median_share(count: int) -> float:
    """The median of a mean of that many squares of noise, over their variance (Wilson and Hilferty)."""
    return (1 - 2 / (9 * count)) ** 3


def estimate_variance(blocks: BlockStatistics, model: str, sampled: Sampled) -> float:
    """sigma^2, or under Poisson noise the variance per unit of intensity. It is 0 if there is no noise to be seen."""
    blocks = blocks.per_count() if model == "poisson" else blocks
    # A mask's edge passes for noise. But the masked blocks may also be the flattest, so both samples are tried.
    samples = [blocks] if blocks.unmasked.all() else [blocks, blocks.where(blocks.unmasked)]
    return min((_variance(sample, model, sampled) for sample in samples if len(sample.mean)), default=0.0)


def _variance(blocks: BlockStatistics, model: str, sampled: Sampled) -> float:
    quiet = blocks.flattest()
    tissue = blocks.tissue()
    flat = tissue.flattest()
    low, high = map(_rician_variance if model == "rician" else BlockStatistics.variance, (quiet, flat))
    finest = min(high, _FINEST_LOSS * tissue.finest_variance())
    background = _background_variance(blocks) if model == "rician" else None
    # Fine anatomy can pass for a few times the noise. Beyond that, or if it is as white as noise, it is noise.
    if background and finest < (6 if finest > high / 2 else 36) * background:
        return min(background, high)  # a faint signal can only raise the first, and texture the second
    # What makes the fine coefficients stronger than the finest is anatomy in MR, whose noise is nearly white. In CT and
    # PET it is the reconstruction's kernel, unless the tissue is far from flat.
    texture = 1 if model == "rician" else np.interp(upper_median(flat.coarse) / (flat.variance() or 1), (4, 8), (0, 1))
    in_tissue = float(finest**texture * high ** (1 - texture))
    # The flattest blocks have the least texture to mistake for noise. But those of air are often clipped or filtered.
    untouched = upper_median(quiet.least) > quiet.least.min() and upper_median(quiet.coarse) < quiet.variance()
    is_all_anatomy = model == "rician" and sampled.is_coarse and low > in_tissue and not quiet.is_steady()
    if is_all_anatomy:
        low = 0  # There is no air, as in a masked image, and even the flattest blocks hold anatomy.
    if in_tissue <= (6 if untouched else 2) * low:
        return low
    is_textured = finest <= high / 2 and (sampled.is_coarse or not sampled.is_planar)
    if model != "rician" or not (is_textured or is_all_anatomy):
        return in_tissue
    # The dim rim of the tissue is left out, as its noise is suppressed along with the background.
    even = _FINEST_LOSS * _variance_in_even_tissue(sampled, 0.75 * upper_median(tissue.mean))
    return min(max(even, low, in_tissue / _MOST_ANATOMY), in_tissue)


def _are_counts(blocks: BlockStatistics) -> bool:
    """Whether the voxels are whole numbers, in any unit, whose variance is their mean."""
    white = blocks.where(blocks.coarse < 2 * blocks.fine)
    if len(white.mean) < max(2 * _FEWEST_IN_A_GROUP, len(blocks.mean) / 8):
        return False
    count = upper_median(white.grain)
    return all(abs(part.per_count().variance() - count) < 0.25 * count for part in (white, white.brightest()))


def _grows_as_emission(blocks: BlockStatistics) -> bool:
    """Whether the noise grows with the tissue's intensity, as in PET. Air is left out, as it may have been suppressed.

    The texture of MR grows too. But unlike counts it is not white, and unlike the mottle of PET it is faint or sharp.
    """
    tissue = blocks.tissue(0.04)
    if len(tissue.mean) < 8 * _FEWEST_IN_A_GROUP:
        return False
    groups = [tissue.where(ranks).flattest() for ranks in np.array_split(np.argsort(tissue.mean), 6)]
    means, fine, finest = np.array([[upper_median(each) for each in (g.mean, g.fine, g.finest)] for g in groups]).T
    if means[-1] < 1.8 * means[0] or not finest.all():
        return False
    power = np.polyfit(np.log(means), np.log(finest), 1)[0]  # 1 for counts, and more in PET
    whiteness = np.median(finest / fine)
    if whiteness > 0.7:
        return bool(power > 0.6)
    return bool(power > 1 and whiteness < 0.4 and power * np.median(np.sqrt(fine) / means) > _LEAST_MOTTLE)


def has_noise_floor(blocks: BlockStatistics, sigma: float) -> bool:
    """Whether the darkest parts are as bright as Rice's law makes them, which is 1.25 sigma without any signal."""
    blocks = blocks.where(blocks.unmasked)
    return bool(np.count_nonzero(blocks.mean < 0.9 * sigma) <= len(blocks.mean) / 100)


def choose_model(blocks: BlockStatistics, modality: str | None) -> str:
    """The model for an image with no negative voxel. With no modality, it is Poisson if noise grows with intensity."""
    if modality not in (None, "OT"):
        return _BY_MODALITY.get(modality, "gaussian")
    blocks = blocks.where(blocks.unmasked)
    if not len(blocks.mean) or _background_variance(blocks):
        return "rician"
    return "poisson" if _are_counts(blocks) or _grows_as_emission(blocks) else "rician"
