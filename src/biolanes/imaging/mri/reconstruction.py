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
from biolanes.imaging.mri import espirit, sampling, solvers
from biolanes.imaging.mri.encoding import Encoding
from biolanes.imaging.mri.sampling import Complex
from biolanes.imaging.solvers.iteration import Loop, Reconstruction, check_options, plain_loop
from biolanes.imaging.total_variation import Convergence
from biolanes.imaging.volume import Volume, shape_text

METHODS = ("tv", "wavelet", "iht", "cosamp")
PARTS = {"magnitude": np.abs, "complex": np.asarray, "phase": np.angle}

_ITERATIONS = {"tv": (80, 40), "wavelet": (60, 40), "iht": (40, 30), "cosamp": (8, 6)}  # in 2D and in 3D
_FEWEST_VIRTUAL_COILS = 12
_LOST_ENERGY = 0.002  # the share that coil compression may discard
_PHASE_REGION = 33  # samples along an axis
_COPIES = 18  # the peak memory in complex images, besides three for each coil


class _Options(NamedTuple):
    method: str
    strength: float
    iterations: int
    sparsity: int | None


def reconstruct_mri(
    raw: Any,
    *,
    method: str = "tv",
    strength: float = 1.0,
    iterations: int | None = None,
    sparsity: int | None = None,
    maps: Any = None,
    order: str | None = None,
    frame: int | None = None,
    voxel_size: Any = None,
    part: str = "magnitude",
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: Any = None,
) -> Volume:
    """Reconstruct an image from centred Cartesian k-space, whose unsampled points are 0.

    Args:
        raw: A file, or a complex array of two or three spatial axes, with or without one of coils.
        method: "tv" or "wavelet" regularisation, or "iht" or "cosamp" in a wavelet basis.
        strength: For "tv" and "wavelet": more than 1 smooths more, less than 1 less, and 0 not at all.
        sparsity: For "iht" and "cosamp": the wavelets in each slice or volume. By default it follows the samples.
        maps: Coil sensitivities, as an array or a file laid out like the k-space. By default ESPIRiT estimates them.
        order: An array's axes, such as "coil,x,y" or "slice,coil,x,y". By default the data shows which are spatial.
        frame: Which to take of a file's echoes, phases or repetitions.
        voxel_size: Millimetres: one number, or one for each axis. By default the file's, or else 1.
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
    scan = load(raw, maps, order, frame, voxel_size)
    slices, coils, *shape = scan.data.shape
    each = 8 * math.prod(shape) * (3 * coils + _COPIES)
    whole = 12 * slices * math.prod(shape)
    require_memory(each + whole, f"{scan.name}: an image of {shape_text(tuple(shape))} from {coils} coils")
    iterations = iterations or _ITERATIONS[method][len(shape) - 2]
    with (
        flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime,
        flow.progress("Reconstructing", total=slices * iterations) as bar,
    ):
        options = _Options(method, strength, iterations, sparsity)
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
    return Volume(
        np.stack(images, axis=-1) if slices > 1 else images[0], scan.affine, "MR", name=scan.name, history=history
    )


def _slice_of(scan: KSpace, index: int) -> KSpace:
    data, maps, calibration = (
        None if array is None else array[index] for array in (scan.data, scan.maps, scan.calibration)
    )
    return scan._replace(data=data, maps=maps, calibration=calibration)  # type: ignore[arg-type]


def _solve(part: tuple[KSpace, _Options], advance: Callable[[], None], loop: Loop = plain_loop) -> solvers.Solution:
    """Reconstructs one slice, or the whole of a 3D scan."""
    scan, options = part
    kspace = scan.data
    given = scan.maps
    reference = scan.calibration
    if not kspace.any():
        return solvers.Solution(np.zeros(scan.shape, np.complex64), None, Convergence(True, 0, 0.0))
    sampled = sampling.sampling_pattern(kspace)
    uniform = [sampling.is_uniform(sampled, axis) for axis in range(sampled.ndim)]
    if given is None and reference is None:
        kspace = _without_oversampling(kspace, scan.shape, uniform)
    # The FFTs are fastest along the last axes, and the planes of a fully sampled first axis are independent.
    axes = sorted(range(sampled.ndim), key=lambda axis: not uniform[axis])
    order = (0, *(axis + 1 for axis in axes))
    scale = np.abs(kspace).max()
    kspace = np.divide(kspace.transpose(order), scale, order="C")
    if given is not None:
        gain = np.linalg.norm(given, axis=0).max()
        maps = np.divide(given.transpose(order), gain, order="C")
        scale = scale / gain
    else:
        kspace, maps = _with_maps(kspace, None if reference is None else reference.transpose(order) / scale, scan.name)

    phase: Any = 1
    if options.method in ("tv", "wavelet"):
        phase = _smooth_phase(kspace, maps, scan.name)
        maps *= phase
        encoding = Encoding(kspace, maps)
        steps = np.linalg.norm(scan.affine[:3, axes], axis=0)
        del kspace
        make = solvers.variation_step if options.method == "tv" else solvers.wavelet_step
        shrink = make(encoding.adjoint, tuple(steps / steps.min()))
        outcome = solvers.regularised(encoding, shrink, options.strength, options.iterations, advance, loop)
    else:
        outcome = solvers.greedy(Encoding(kspace, maps), options.method, options.sparsity, options.iterations, advance)
    image = (outcome.image * (phase * scale) * maps.any(axis=0)).transpose(np.argsort(axes))
    cropped = image[tuple(map(sampling.middle, image.shape, scan.shape))]
    return outcome._replace(image=cropped, weight=outcome.weight and outcome.weight * float(scale))


def _without_oversampling(kspace: Complex, shape: tuple[int, ...], uniform: list[bool]) -> Complex:
    """Cuts the field of view down to `shape` along the fully sampled axes."""
    for axis, size in enumerate(shape, 1):
        if uniform[axis - 1] and size < kspace.shape[axis]:
            kept = np.arange(kspace.shape[axis])[sampling.middle(kspace.shape[axis], size)]
            kspace = sampling.to_kspace(sampling.to_image(kspace, [axis]).take(kept, axis), [axis])
    return kspace


def _with_maps(kspace: Complex, reference: Complex | None, name: str) -> tuple[Complex, Complex]:
    """Returns the k-space, compressed to fewer virtual coils if it has many, and the coils' sensitivities."""
    if len(kspace) == 1:
        return kspace, np.ones_like(kspace)
    data = espirit.calibration_data(kspace if reference is None else reference, name)
    if len(kspace) > _FEWEST_VIRTUAL_COILS:
        energies, mixtures = espirit.principal_coils(data)
        needed = np.count_nonzero(np.cumsum(energies) < (1 - _LOST_ENERGY) * energies.sum()) + 1
        kspace, data = (
            np.tensordot(mixtures[: max(needed, _FEWEST_VIRTUAL_COILS)], each, 1) for each in (kspace, data)
        )
    return kspace, espirit.sensitivities(data, kspace.shape[1:], name)


def _smooth_phase(kspace: Complex, maps: Complex, name: str) -> Complex:
    """The phase of the low-resolution image from the fully sampled centre, as complex numbers of modulus 1."""
    region = sampling.calibration_region(sampling.sampling_pattern(kspace), _PHASE_REGION)
    if region[0].start == region[0].stop:
        message = f"{name}: has no calibration region: the centre of k-space is not sampled, so contrast will be wrong"
        warnings.warn(message, InputWarning, stacklevel=2)
        return np.ones(kspace.shape[1:], np.complex64)
    matrices = []
    for span, size in zip(region, kspace.shape[1:], strict=True):
        frequencies = np.arange(span.start, span.stop) - size // 2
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
