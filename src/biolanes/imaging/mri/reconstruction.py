"""`reconstruct_mri`: finds the coil maps and the phase, and reconstructs each slice or the whole volume."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.flow.limits import available_memory
from biolanes.imaging.capacity import require_memory
from biolanes.imaging.formats.kspace import KSpace, load
from biolanes.imaging.mri import espirit, gridding, sampling, solvers
from biolanes.imaging.mri.encoding import Cartesian, Encoding, NonCartesian
from biolanes.imaging.mri.sampling import Complex
from biolanes.imaging.solvers.iteration import Loop, Reconstruction, check_options, plain_loop
from biolanes.imaging.total_variation import Convergence
from biolanes.imaging.volume import Volume, shape_text

METHODS = ("tv", "wavelet", "iht", "cosamp")
PARTS = {"magnitude": np.abs, "complex": np.asarray, "phase": np.angle}

_ITERATIONS = {"tv": (62, 32), "wavelet": (48, 32), "iht": (40, 30), "cosamp": (8, 6)}  # in 2D and in 3D
_AVERAGED = {"tv": 0.0, "wavelet": 0.25}
_OFF_GRID = solvers.Schedule(30, 0.2, longer=120)  # spokes soon settle, but sparse spirals take five times as long
_FEWEST_VIRTUAL_COILS = 12
_LOST_ENERGY = 0.002  # the share that coil compression may discard
_PHASE_REGION = 33  # samples along an axis
_COPIES = 18  # the peak memory in complex images, besides three for each coil


class _Options(NamedTuple):
    method: str
    strength: float
    schedule: solvers.Schedule
    sparsity: int | None


def reconstruct_mri(
    raw: Any,
    *,
    method: str = "tv",
    strength: float = 1.0,
    iterations: int | None = None,
    sparsity: int | None = None,
    maps: Any = None,
    trajectory: Any = None,
    size: Any = None,
    order: str | None = None,
    frame: int | None = None,
    voxel_size: Any = None,
    part: str = "magnitude",
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: Any = None,
) -> Volume:
    """Reconstruct an image from centred Cartesian k-space, whose unsampled points are 0, or from any trajectory.

    Args:
        raw: A file, or a complex array of two or three spatial axes, with or without one of coils.
        method: "tv" or "wavelet" regularisation, or "iht" or "cosamp" in a wavelet basis.
        strength: For "tv" and "wavelet": more than 1 smooths more, less than 1 less, and 0 not at all.
        sparsity: For "iht" and "cosamp": the wavelets in each slice or volume. By default it follows the samples.
        maps: Coil sensitivities, as an array or a file laid out like the k-space. By default ESPIRiT estimates them.
        trajectory: The samples' positions `[..., 2 or 3]` in cycles across the field of view, as an array or a file.
            The k-space is then `[coil, ...]`. An ISMRMRD file has its own.
        size: With a trajectory, the image's pixels: one number, or one for each axis. By default it just holds them.
        order: An array's axes, such as "coil,x,y" or "slice,coil,x,y". By default the data shows which are spatial.
        frame: Which to take of a file's echoes, phases or repetitions.
        voxel_size: Millimetres: one number, or one for each axis. By default the file's, or else unknown.
        part: "magnitude", "complex" or "phase".
        cluster, resume: Dask workers for the slices, and a folder of checkpoints (docs/clusters.md).

    Returns:
        The image on the scale of the unitary FFT, with its axes in the order of the k-space's, and slices last. Its
        `history` is a `Reconstruction`.
    """
    check_options(method, METHODS, strength, iterations)
    if part not in PARTS:
        raise InputError(f"the part must be one of {', '.join(PARTS)}, not {part!r}")
    if sparsity is not None and not (hasattr(sparsity, "__index__") and sparsity >= 1):
        raise InputError(f"the sparsity must be a whole number of at least 1, not {sparsity!r}")
    scan = load(raw, maps, order, frame, voxel_size, trajectory, size)
    slices, coils = scan.data.shape[:2]
    shape = scan.data.shape[2:] if scan.positions is None else scan.shape
    padded = 0 if scan.positions is None else 2 ** len(shape) * (coils + 4)
    each = 8 * math.prod(shape) * (3 * coils + _COPIES + padded)
    whole = 12 * slices * math.prod(shape)
    require_memory(each + whole, f"{scan.name}: an image of {shape_text(tuple(shape))} from {coils} coils")
    schedule = solvers.Schedule(iterations or _ITERATIONS[method][len(shape) - 2], _AVERAGED.get(method, 0))
    if scan.positions is not None and iterations is None and method in _AVERAGED:
        schedule = _OFF_GRID
    iterations = schedule.iterations
    with (
        flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime,
        flow.Runtime(device="cpu"),  # or the coil maps' small matrices alone would go to a device
        flow.progress("Reconstructing", total=slices * iterations) as bar,
    ):
        flow.kept_on_cpu("MRI is reconstructed with NumPy's FFT")
        options = _Options(method, strength, schedule, sparsity)
        parts = [(_slice_of(scan, index), options) for index in range(slices)]
        at_once = max(int((available_memory() - whole) / 2 // each), 1)
        if runtime.is_distributed:
            from biolanes.imaging.distributed import solve_parts

            outcomes = list(solve_parts(_solve, parts, lambda: bar.advance(iterations)))
        else:
            outcomes = list(flow.map(lambda part: _solve(part, bar.advance), parts, name="slice", ahead=at_once))
    images = [PARTS[part](outcome.image) for outcome in outcomes]  # type: ignore[operator]
    worst = max(outcomes, key=lambda outcome: outcome.convergence.residual)
    history = Reconstruction(
        method, "phase in radians" if part == "phase" else part, worst.weight, worst.convergence, coils=coils
    )
    data = np.stack(images, axis=-1) if slices > 1 else images[0]
    return Volume(data, scan.affine, "MR", name=scan.name, history=history).with_stated_steps(scan.stated)


def _slice_of(scan: KSpace, index: int) -> KSpace:
    arrays = {name: getattr(scan, name) for name in ("data", "maps", "calibration", "positions")}
    return scan._replace(**{name: array[index] for name, array in arrays.items() if array is not None})


class _Problem(NamedTuple):
    """A slice or a volume as the solvers see it."""

    encoding: Encoding
    axes: list[int]  # the scan's own, in the solver's order
    scale: float  # of the solver's image
    phase: Any  # which has been moved from the image into the coil maps


def _solve(part: tuple[KSpace, _Options], advance: Callable[[], None], loop: Loop = plain_loop) -> solvers.Solution:
    """Reconstructs one slice, or the whole of a 3D scan."""
    scan, options = part
    if not scan.data.any():
        return solvers.Solution(np.zeros(scan.shape, np.complex64), None, Convergence(True, 0, 0.0))
    is_regularised = options.method in ("tv", "wavelet")
    encoding, axes, scale, phase = (_on_grid if scan.positions is None else _off_grid)(scan, is_regularised)
    if is_regularised:
        steps = np.linalg.norm(scan.affine[:3, axes], axis=0)
        make = solvers.variation_step if options.method == "tv" else solvers.wavelet_step
        shrink = make(encoding.adjoint, tuple(steps / steps.min()))
        outcome = solvers.regularised(encoding, shrink, options.strength, options.schedule, advance, loop)
    else:
        outcome = solvers.greedy(encoding, options.method, options.sparsity, options.schedule.iterations, advance)
    image = (outcome.image * (phase * np.float32(scale)) * encoding.maps.any(axis=0)).transpose(np.argsort(axes))
    cropped = image[tuple(map(sampling.middle, image.shape, scan.shape))]
    return outcome._replace(image=cropped, weight=outcome.weight and outcome.weight * scale)


def _on_grid(scan: KSpace, without_phase: bool) -> _Problem:
    kspace = scan.data
    reference = scan.calibration
    sampled = sampling.sampling_pattern(kspace)
    uniform = [sampling.is_uniform(sampled, axis) for axis in range(sampled.ndim)]
    if scan.maps is None and reference is None:
        kspace = _without_oversampling(kspace, scan.shape, uniform)
    # The FFTs are fastest along the last axes, and the planes of a fully sampled first axis are independent.
    axes = sorted(range(sampled.ndim), key=lambda axis: not uniform[axis])
    order = (0, *(axis + 1 for axis in axes))
    scale = float(np.abs(kspace).max())
    kspace = np.divide(kspace.transpose(order), scale, order="C")
    if scan.maps is not None:
        maps, gain = _normalised(scan.maps.transpose(order))
        scale /= gain
    else:
        centre = kspace if reference is None else reference.transpose(order) / scale
        maps, (kspace,) = _estimate_maps(centre, kspace.shape[1:], [kspace], scan.name)
    phase = _smooth_phase(kspace, maps, scan.name) if without_phase else np.complex64(1)
    maps *= phase
    return _Problem(Cartesian(kspace, maps), axes, scale, phase)


def _off_grid(scan: KSpace, without_phase: bool) -> _Problem:
    assert scan.positions is not None
    # The grid can't hold what lies beyond its k-space. Samples that are all 0 were not measured.
    kept = (np.abs(scan.positions) <= np.array(scan.shape) / 2 + 0.5).all(axis=1) & scan.data.any(axis=0)
    if not kept.any():
        raise InputError(f"{scan.name}: no sample lies in the k-space of {shape_text(scan.shape)} pixels")
    positions = scan.positions[kept]
    scale = float(np.abs(scan.data).max())
    samples = scan.data[:, kept] / scale
    weights = gridding.density_weights(positions, scan.shape)
    centre = gridding.gridded_centre(samples, positions, weights, scan.shape)
    if scan.maps is not None:
        maps, gain = _normalised(scan.maps)
        scale /= gain
    else:
        maps, (samples, centre) = _estimate_maps(centre, scan.shape, [samples, centre], scan.name)
    phase = _smooth_phase(centre, maps, scan.name) if without_phase else np.complex64(1)
    maps *= phase
    return _Problem(NonCartesian(samples, positions, weights, maps), list(range(len(scan.shape))), scale, phase)


def _normalised(maps: Complex) -> tuple[Complex, float]:
    """A copy of the maps whose greatest norm over the coils is 1, and what they were divided by."""
    gain = float(np.linalg.norm(maps, axis=0).max()) or 1.0
    return np.divide(maps, gain, order="C"), gain


def _without_oversampling(kspace: Complex, shape: tuple[int, ...], uniform: list[bool]) -> Complex:
    """Cuts the field of view down to `shape` along the fully sampled axes."""
    for axis, size in enumerate(shape, 1):
        if uniform[axis - 1] and size < kspace.shape[axis]:
            kept = np.arange(kspace.shape[axis])[sampling.middle(kspace.shape[axis], size)]
            kspace = sampling.to_kspace(sampling.to_image(kspace, [axis]).take(kept, axis), [axis])
    return kspace


def _estimate_maps(
    centre: Complex, shape: tuple[int, ...], arrays: list[Complex], name: str
) -> tuple[Complex, list[Complex]]:
    """The coils' sensitivities, and `arrays`, all compressed to fewer virtual coils if there are many."""
    if len(centre) == 1:
        return np.ones((1, *shape), np.complex64), arrays
    data = espirit.calibration_data(centre, name)
    if len(data) > _FEWEST_VIRTUAL_COILS:
        energies, mixtures = espirit.principal_coils(data)
        needed = np.count_nonzero(np.cumsum(energies) < (1 - _LOST_ENERGY) * energies.sum()) + 1
        data, *arrays = (
            np.tensordot(mixtures[: max(needed, _FEWEST_VIRTUAL_COILS)], each, 1) for each in (data, *arrays)
        )
    return espirit.sensitivities(data, shape, name), arrays


def _smooth_phase(kspace: Complex, maps: Complex, name: str) -> Complex:
    """The phase of the low-resolution image from the fully sampled centre, as complex numbers of modulus 1."""
    region = sampling.calibration_region(sampling.sampling_pattern(kspace), _PHASE_REGION)
    if region[0].start == region[0].stop:
        message = f"{name}: has no calibration region: the centre of k-space is not sampled, so contrast will be wrong"
        warnings.warn(message, InputWarning, stacklevel=2)
        return np.ones(maps.shape[1:], np.complex64)
    matrices = []
    for span, length, size in zip(region, kspace.shape[1:], maps.shape[1:], strict=True):
        frequencies = np.arange(span.start, span.stop) - length // 2
        # A triangle's transform is nowhere negative, so a positive image stays positive beside its edges.
        window = np.maximum(1 - np.abs(frequencies) / (min(-frequencies[0], frequencies[-1]) + 1), 0)
        matrices.append(
            sampling.fourier_matrix(sampling.pixel_positions(size), frequencies) * window.astype(np.float32)
        )
    image = sum(
        sampling.along_axes(coil[region], matrices) * weights.conj() for coil, weights in zip(kspace, maps, strict=True)
    )
    magnitude = np.abs(image)
    return np.divide(image, magnitude, out=np.ones_like(image), where=magnitude > 1e-20)
