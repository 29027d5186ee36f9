"""Raw MRI scans: ISMRMRD, fastMRI's HDF5, BART's cfl and hdr, npy and npz."""

import math
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.files.mapping import Mapped
from biolanes.files.reading import TextInput, open_input
from biolanes.imaging.formats import trajectories
from biolanes.imaging.formats.arrays import Arrays, arranged, blaming, container, is_path, open_arrays
from biolanes.imaging.formats.stored import checked_frame
from biolanes.imaging.formats.voxels import beside, require_room
from biolanes.imaging.volume import shape_text

Complex = NDArray[np.complex64]

AXES = ("slice", "coil", "x", "y", "z")
NAMES = ("kspace", "k_space", "ksp")
_MAPS = ("maps", "sensitivities", "sens", "mps")
_MOST_COILS = 128
_BART_COIL_AXIS = 3
_BART_SLICE_AXIS = 13
_BART_AXES = 16


class KSpace(NamedTuple):
    """A scan's centred Cartesian k-space, in which a point that was not sampled is 0; or its samples and positions."""

    name: str
    data: Complex  # [slice, coil, x, y], [1, coil, x, y, z], or with positions [slice, coil, sample]
    shape: tuple[int, ...]  # of a slice or the volume, cut from the middle of the field of view
    affine: NDArray[np.float64]
    maps: Complex | None = None  # [slice, coil, x, y] or [1, coil, x, y, z]
    calibration: Complex | None = None  # like data, from a scan of its own
    positions: NDArray[np.float32] | None = None  # [slice, sample, axis], in cycles across the field of view
    stated: tuple[bool, ...] = (False, False, False)  # whether each step of the affine is in millimetres


def load(
    raw: Any, maps: Any, order: str | None, frame: int | None, voxel_size: Any, trajectory: Any = None, size: Any = None
) -> KSpace:
    """The k-space in a file or an array. `reconstruct_mri` describes the options."""
    is_vouched_for = order is not None
    trajectory = _within(raw, *trajectories.NAMES) if trajectory is None else trajectory
    voxel_size = _within(raw, "voxel_size") if voxel_size is None else voxel_size
    if trajectory is not None:
        if is_vouched_for:
            raise InputError("with a trajectory, the k-space has its layout, and no order is needed")
        scan = _with_trajectory(raw, trajectory, frame, size)
    elif is_path(raw):
        scan, order = _read(os.fspath(raw), order, frame, size)
    else:
        checked_frame("the k-space", frame, 1)
        scan, order = _from_array("the k-space", np.asarray(raw), order)
    if size is not None and scan.positions is None:
        raise InputError(f"{scan.name}: is Cartesian, so its image's size can't be chosen")
    parts = scan.data.ravel("K").view(np.float32)
    with np.errstate(all="ignore"):
        energy = np.einsum("i,i", parts, parts)  # one quick pass, which shows that most scans need no closer look
    if not np.isfinite(energy) and (lost := ~np.isfinite(scan.data).all(axis=1, keepdims=True)).any():
        message = f"{scan.name}: {np.count_nonzero(lost):,} samples are NaN or infinite, and count as not sampled"
        warnings.warn(message, InputWarning, stacklevel=3)
        scan = scan._replace(data=np.where(lost, np.complex64(0), scan.data))
    if not 0 < energy < np.inf and not scan.data.any():
        raise InputError(f"{scan.name}: every sample is 0")
    if scan.data.ndim == 4 and trajectories.lacks_trajectory(scan.data[len(scan.data) // 2]):
        fault = f"{scan.name}: looks radial or spiral, not Cartesian: each of its lines passes the centre of k-space"
        if not is_vouched_for:
            raise InputError(f"{fault}. Give its --trajectory or, if it is Cartesian after all, its --order")
        warnings.warn(fault, InputWarning, stacklevel=3)
    if voxel_size is not None:
        affine = _with_voxel_size(scan.affine, voxel_size)
        scan = scan._replace(affine=affine, stated=(True, True, np.size(voxel_size) != 2))
    return scan if maps is None else scan._replace(maps=_load_maps(maps, scan, order))


def _within(raw: Any, *names: str) -> NDArray[Any] | None:
    """The array of one of these names, if the source is an npz or HDF5 file that has it beside its samples."""
    if not is_path(raw) or bart_stem(path := os.fspath(raw)) or (kind := container(path)) not in ("npz", "hdf5"):
        return None
    with open_arrays(path, kind or "") as arrays:
        return arrays.read(name) if (name := arrays.find(*names)) else None


def _read_array(source: Any, names: tuple[str, ...], what: str) -> tuple[str, NDArray[Any]]:
    """What messages call an array or a file other than BART's, and its values."""
    if not is_path(source):
        return f"the {what}", np.asarray(source)
    if (kind := container(name := os.fspath(source))) in (None, "tiff"):
        raise InputError(f"{name}: is not {what} in BART's cfl, HDF5, npy or npz")
    with open_arrays(name, kind or "") as arrays:
        return name, arrays.read(arrays.main(names, what))


def _with_trajectory(raw: Any, trajectory: Any, frame: int | None, size: Any) -> KSpace:
    """Samples and positions from two sources. BART's layouts are [1, sample, spoke, coil] and [3, sample, spoke]."""
    if is_path(trajectory) and (stem := bart_stem(source := os.fspath(trajectory))):
        # One trajectory may serve every frame, and every slice.
        given = [np.moveaxis(each[0], 0, -1) for each in _read_bart(stem, frame, shared=True)]
    else:
        source, array = _read_array(trajectory, trajectories.NAMES, "trajectory")
        given = [array]
    positions = np.stack([trajectories.coordinates(source, each) for each in given])
    if is_path(raw) and (stem := bart_stem(name := os.fspath(raw))):
        slices = _read_bart(stem, frame)
    else:
        name, array = _read_array(raw, (*NAMES, "data"), "k-space")
        checked_frame(name, frame, 1)
        slices = _as_complex(name, array)[None]
    data = np.stack([trajectories.by_coil(name, each, positions[0]) for each in slices])
    if data.shape[1] > _MOST_COILS:
        raise InputError(f"{name}: would have {data.shape[1]} coils, over the limit of {_MOST_COILS}")
    shape = trajectories.image_shape(source, positions, size)
    if len(positions) not in (1, len(data)) or (len(data) > 1 and len(shape) > 2):
        raise InputError(f"{name}: has {len(data)} slices, for {len(positions)} trajectories in {len(shape)}D")
    positions = trajectories.in_cycles(source, positions, shape).reshape(len(positions), -1, len(shape))
    return KSpace(name, data, shape, np.eye(4), positions=np.broadcast_to(positions, (len(data), *positions.shape[1:])))


def bart_stem(path: str) -> str | None:
    """The name that BART's .cfl and .hdr files share, if the path is either of them or is that name."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() == ".cfl" or (suffix.lower() == ".hdr" and beside(stem, ".cfl")):
        return stem
    return path if not os.path.exists(path) and beside(path, ".cfl") else None


def _read(path: str, order: str | None, frame: int | None, size: Any) -> tuple[KSpace, str | None]:
    """The scan, and the order of the file's axes, which separate coil maps are taken to share."""
    if stem := bart_stem(path):
        return _from_array(path, _read_bart(stem, frame), ",".join(AXES))
    if (kind := container(path)) in (None, "tiff"):
        raise InputError(f"{path}: is not k-space in ISMRMRD, fastMRI's HDF5, BART's cfl, npy or npz")
    with open_arrays(path, kind or "") as arrays:
        if group := ismrmrd_group(arrays):
            from biolanes.imaging.formats import ismrmrd

            found = ismrmrd.read(arrays, group, frame, size)
            scan = KSpace(path, **found._asdict())
            return scan if scan.positions is not None else _squeezed(scan), order
        checked_frame(path, frame, 1)
        array = arrays.read(arrays.main((*NAMES, "data"), "k-space"))
        if arrays.find("ismrmrd_header"):
            from biolanes.imaging.formats import ismrmrd

            header = ismrmrd.Header(arrays, "ismrmrd_header")
            scan, order = _from_array(path, array, order or ("slice,coil,x,y" if array.ndim == 4 else "slice,x,y"))
            header.require_cartesian()
            affine = np.diag([*header.spacing(), 1])
            return scan._replace(shape=header.shape(scan.shape), affine=affine, stated=header.stated()), order
        return _from_array(path, array, order, "slice" if kind == "hdf5" else "coil")


def ismrmrd_group(arrays: Arrays) -> str | None:
    groups = [name.removesuffix("xml") for name in arrays.names if name.endswith("/xml")]
    return next((group for group in groups if arrays.find(f"{group}data")), None)


def _as_complex(name: str, array: NDArray[Any]) -> Complex:
    if array.dtype.names and len(array.dtype.names) == 2:  # as MATLAB stores complex numbers in HDF5
        array = np.stack([array[part] for part in array.dtype.names], axis=-1)
    if array.dtype.kind in "if" and array.shape[-1:] == (2,):
        array = np.ascontiguousarray(array, np.float32).view(np.complex64)[..., 0]
    if array.dtype.kind != "c":
        raise InputError(f"{name}: must be complex numbers, or pairs of real and imaginary parts, not {array.dtype}")
    return array.astype(np.complex64, copy=False)


def _from_array(
    name: str, array: NDArray[Any], order: str | None, extra_axis: str = "coil"
) -> tuple[KSpace, str | None]:
    array = _as_complex(name, array)
    if order is None and array.size:
        order = _infer_order(name, array, extra_axis)
    data = arranged(array, order, AXES, name, optional=("slice", "z", "coil"))
    if data.shape[1] > _MOST_COILS:
        raise InputError(f"{name}: would have {data.shape[1]} coils, over the limit of {_MOST_COILS}; give its order")
    return _squeezed(KSpace(name, data, data.shape[2:], np.eye(4))), order


def _infer_order(name: str, array: Complex, extra_axis: str) -> str:
    """Names the array's axes. The spatial ones are those along which the energy gathers in the middle.

    If one other axis remains it is called `extra_axis`. If two remain, they are slices and coils.
    """
    if not 2 <= array.ndim <= len(AXES):
        raise InputError(f"{name}: is {shape_text(array.shape) or 'one number'}, not k-space of 2 or 3 spatial axes")
    energy = np.nan_to_num(np.abs(array), copy=False, posinf=0)
    energy = np.square(energy / (energy.max() or 1), out=energy)
    profiles = [energy.sum(axis=tuple(set(range(array.ndim)) - {axis})) for axis in range(array.ndim)]

    def ends_over_middle(profile: NDArray[np.float32]) -> float:
        size = len(profile)
        return max(profile[0], profile[-1]) / max(profile[size // 4 : size - size // 4].max(), 1e-30) if size > 2 else 1

    ratios = [ends_over_middle(profile) for profile in profiles]
    if sum(ratio > 10 and size >= 16 for ratio, size in zip(ratios, array.shape, strict=True)) >= 2:
        raise InputError(f"{name}: its energy is in the corners, but k-space must be centred; apply fftshift")
    spatial = [axis for axis, ratio in enumerate(ratios) if ratio < 0.1]
    if len(spatial) < 2:  # noise, or an image of a few points
        spatial = [axis for axis in range(array.ndim) if array.shape[axis] >= min(sorted(array.shape)[-2], 33)]
    others = [axis for axis in range(array.ndim) if axis not in spatial]
    if len(spatial) > 3 or sum(array.shape[axis] > 1 for axis in others) > 2:
        raise InputError(f"{name}: is {shape_text(array.shape)}, and which axis is which doesn't show; give its order")
    names = dict(zip(spatial, "xyz", strict=False))
    if len(others) == 3:  # one of them has a single element, and stands for z
        spare = next(axis for axis in others if array.shape[axis] == 1)
        names[spare] = "z"
        others.remove(spare)
    if len(others) == 1:
        names[others[0]] = extra_axis if len(spatial) == 2 else "coil"
    else:
        names |= dict(zip(others, AXES, strict=False))
    return ",".join(names[axis] for axis in range(array.ndim))


def _squeezed(scan: KSpace) -> KSpace:
    """The scan without its spatial axis of one sample, if it has such an axis."""
    sizes = scan.data.shape[2:]
    if sum(size > 1 for size in sizes) < 2:
        raise InputError(f"{scan.name}: its k-space is {shape_text(sizes)}, but two or three spatial axes are needed")
    if 1 not in sizes:
        if len(scan.data) > 1:
            raise InputError(f"{scan.name}: holds {len(scan.data)} volumes of {shape_text(sizes)}, but one is needed")
        return scan
    axis = sizes.index(1)
    return scan._replace(
        data=scan.data.squeeze(axis + 2),
        calibration=None if scan.calibration is None else scan.calibration.squeeze(axis + 2),
        shape=scan.shape[:axis] + scan.shape[axis + 1 :],
    )


def _with_voxel_size(affine: NDArray[np.float64], voxel_size: Any) -> NDArray[np.float64]:
    steps = np.ravel(voxel_size)
    if steps.dtype.kind not in "iuf" or not 1 <= len(steps) <= 3 or not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(f"the voxel size must be one to three numbers above 0, not {voxel_size!r}")
    scaled = affine.copy()
    scaled[:3, :3] *= np.resize(steps, 3) / np.linalg.norm(affine[:3, :3], axis=0)
    return scaled


def _load_maps(source: Any, scan: KSpace, order: str | None) -> Complex:
    """Coil sensitivities from a file or an array, in the shape of the scan's k-space."""
    if is_path(source) and (stem := bart_stem(name := os.fspath(source))):
        given = _read_bart(stem, 0)
        order = ",".join(AXES)
    else:
        name, given = _read_array(source, _MAPS, "coil maps")
    if given.dtype.kind not in "iufc" or not np.isfinite(given).all() or not given.any():
        raise InputError(f"{name}: must be finite numbers, and not all 0")
    maps = given
    if order is not None and given.ndim == order.count(",") + 1:
        maps = arranged(given, order, AXES, name, optional=("slice", "z", "coil"))
    shape = scan.data.shape if scan.positions is None else (*scan.data.shape[:2], *scan.shape)
    if maps.squeeze().shape != (needed := tuple(size for size in shape if size > 1)):
        what = "k-space" if scan.positions is None else "coils and an image"
        raise InputError(f"{name}: are {shape_text(given.shape)}, for {what} of {shape_text(needed)}")
    return maps.astype(np.complex64).reshape(shape)


def bart_files(stem: str) -> list[str]:
    """The names of the file of values and of the header."""
    return [beside(stem, ending) or stem + ending for ending in (".cfl", ".hdr")]


def _read_bart(stem: str, frame: int | None, shared: bool = False) -> Complex:
    """One frame as `[slice, coil, x, y, z]`. The frames are numbered over all of BART's other axes.

    If it is `shared`, a file's only frame stands for any.
    """
    values, header = bart_files(stem)
    with open_input(header) as stream:
        text = TextInput(stream, b"").read(1 << 16).decode("utf-8-sig", errors="replace")
    lines = [line.strip() for line in text.splitlines()]
    marked = next((number for number, line in enumerate(lines) if line.lower().strip("# ") == "dimensions"), 0)
    words = next((line.split() for line in lines[marked:] if line and not line.startswith("#")), [])
    if (
        not words
        or len(words) > 2 * _BART_AXES
        or not all(word.isdecimal() and len(word) < 12 and int(word) for word in words)
    ):
        raise InputError(f"{header}: has no line of dimensions, as a BART header does")
    shape = tuple(map(int, words)) + (1,) * (_BART_AXES - len(words))
    with open_input(values) as stream:
        if stream.size != 8 * math.prod(shape):
            raise InputError(
                f"{values}: the header claims {shape_text(tuple(size for size in shape if size > 1))} values "
                f"({8 * math.prod(shape):,} bytes), but the file has {stream.size or 0:,} bytes"
            )
    axes = (_BART_SLICE_AXIS, _BART_COIL_AXIS, 0, 1, 2)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    frames = [shape[axis] for axis in others]
    if shared and math.prod(frames) == 1:
        frame = 0
    if frame is None and math.prod(frames) > 1:
        raise InputError(f"{values}: holds {math.prod(frames)} frames; choose one with --frame, or frame=")
    require_room(values, tuple(shape[axis] for axis in axes), np.dtype(np.complex64))
    chosen: Any = np.unravel_index(checked_frame(values, frame, math.prod(frames)), frames, order="F")
    file = Mapped(values)
    with file.unchanged(), blaming(values):
        return np.array(np.ndarray(shape, "<c8", file.data, order="F").transpose(*axes, *others)[..., *chosen])
