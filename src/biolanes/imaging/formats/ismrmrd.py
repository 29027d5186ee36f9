"""Acquisitions in ISMRMRD's HDF5 files, and the XML header that fastMRI's files carry too."""

import operator
import os
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.imaging.formats import trajectories
from biolanes.imaging.formats.arrays import Arrays, text_of
from biolanes.imaging.formats.stored import checked_frame
from biolanes.imaging.formats.voxels import require_room
from biolanes.imaging.volume import LPS, shape_text

Complex = NDArray[np.complex64]


def _flags(*numbers: int) -> np.uint64:
    """The mask of these acquisition flags, which ISMRMRD numbers from 1."""
    return np.uint64(sum(1 << number - 1 for number in numbers))


_CALIBRATION = _flags(20)
_CALIBRATION_AND_IMAGING = _flags(21)
_REVERSED = _flags(22)
_NOT_IMAGING = _flags(19, 23, 24, 26, 27, 28, 29, 30, 31)  # noise, navigators, feedback, dummy scans and corrections
_FRAME_COUNTERS = ("repetition", "set", "phase", "contrast")
_LINES_AT_ONCE = 4096
_MOST_BYTES_IN_MEMORY = 1 << 28  # a larger file is read a block of lines at a time


class Header:
    """The first encoding of the XML header."""

    def __init__(self, arrays: Arrays, name: str) -> None:
        self._root = ElementTree.fromstring(text_of(arrays.read(name)).strip("\0 \r\n"))
        self._path = arrays.path
        self.trajectory = self.text("trajectory").lower() or "cartesian"

    def require_cartesian(self) -> None:
        if self.trajectory != "cartesian":
            raise InputError(f"{self._path}: its trajectory is {self.trajectory}, but its samples have no positions")

    def text(self, path: str) -> str:
        """The text of an element below the encoding, in any namespace, or "" if there is none."""
        pattern = "/".join(f"{{*}}{part}" for part in f"encoding[1]/{path}".split("/"))
        return (self._root.findtext(pattern) or "").strip()

    def triple(self, path: str) -> NDArray[np.float64]:
        """An element's x, y and z, with 0 for any that the header lacks."""
        return np.array([float(self.text(f"{path}/{axis}") or 0) for axis in "xyz"])

    def _steps(self) -> NDArray[np.float64]:
        """A voxel's millimetres, or 0. Off the grid, the encoded matrix often counts samples and spokes instead."""
        space = "encodedSpace" if self.trajectory == "cartesian" else "reconSpace"
        matrix = self.triple(f"{space}/matrixSize")
        return np.where(matrix > 0, self.triple(f"{space}/fieldOfView_mm") / np.maximum(matrix, 1), 0)

    def spacing(self) -> NDArray[np.float64]:
        """The size of a voxel in millimetres, with 1 where the header does not give it."""
        return np.where(self._steps() > 0, self._steps(), 1)

    def stated(self) -> tuple[bool, ...]:
        return tuple((self._steps() > 0).tolist())

    def shape(self, encoded: tuple[int, ...]) -> tuple[int, ...]:
        """The pixels that cover the field of view of the image, which leaves out oversampling."""
        wanted = self.triple("reconSpace/fieldOfView_mm")
        whole = self.triple("encodedSpace/fieldOfView_mm")
        shares = np.where((wanted > 0) & (wanted < whole), wanted / np.maximum(whole, 1e-30), 1)
        return tuple(max(round(size * share), 1) for size, share in zip(encoded, shares, strict=False))


class Scan(NamedTuple):
    """Fields of a `KSpace`. Cartesian data still has all three spatial axes."""

    data: Complex
    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    stated: tuple[bool, ...]
    calibration: Complex | None = None
    positions: NDArray[np.float32] | None = None


def read(arrays: Arrays, group: str, frame: int | None, size: Any) -> Scan:
    """One frame. `size` replaces the header's matrix for a non-Cartesian scan, in the same field of view."""
    header = Header(arrays, f"{group}xml")
    acquisitions = arrays.stored(f"{group}data")
    require_room(arrays.path, acquisitions.shape, acquisitions.dtype)
    # HDF5 reads the samples even if only the heads are asked for, so a small file is read just once.
    if os.path.getsize(arrays.path) < _MOST_BYTES_IN_MEMORY:
        acquisitions = acquisitions[...]
    heads = acquisitions["head"]
    wanted = (heads["flags"] & _NOT_IMAGING == 0) & (heads["encoding_space_ref"] == 0)
    reference = heads["flags"] & (_CALIBRATION | _CALIBRATION_AND_IMAGING) == _CALIBRATION
    if not (imaging := wanted & ~reference).any():
        raise InputError(f"{arrays.path}: holds no imaging acquisitions")
    counters = np.stack([heads["idx"][name] for name in _FRAME_COUNTERS], axis=1)
    frames = np.unique(counters[imaging], axis=0)
    if frame is None and len(frames) > 1:
        raise InputError(
            f"{arrays.path}: holds {len(frames)} echoes, phases or repetitions; choose one with --frame, or frame="
        )
    in_frame = (counters == frames[checked_frame(arrays.path, frame, len(frames))]).all(axis=1)
    imaging = imaging & in_frame
    reference = wanted & reference
    reference &= in_frame | ~(reference & in_frame).any()
    slices, affine = _slice_geometry(heads[imaging], header)
    if header.trajectory != "cartesian":
        data, positions, matrix = _off_grid(arrays.path, header, acquisitions, heads, imaging, slices)
        shape = trajectories.image_shape(arrays.path, positions, matrix if size is None else size)
        affine[:3, : len(shape)] *= np.divide(matrix, shape)
        affine[:3, 3] -= affine[:3, : len(shape)] @ (np.array(shape) // 2)
        return Scan(data, shape, affine, header.stated(), positions=positions)
    separate = header.text("parallelImaging/calibrationMode") in ("separate", "external")
    data = _fill_kspace(arrays.path, header, acquisitions, heads, imaging if separate else imaging | reference, slices)
    calibration = (
        _fill_kspace(arrays.path, header, acquisitions, heads, reference, slices)
        if separate and reference.any()
        else None
    )
    shape = header.shape(data.shape[2:])
    affine[:3, 3] -= affine[:3, :3] @ (np.array(shape) // 2)
    return Scan(data, shape, affine, header.stated(), calibration)


def _off_grid(
    path: str, header: Header, acquisitions: Any, heads: NDArray[Any], chosen: NDArray[np.bool_], slices: list[int]
) -> tuple[Complex, NDArray[np.float32], tuple[int, ...]]:
    """The samples `[slice, coil, sample]`, their positions `[slice, sample, axis]`, and the image's matrix."""
    if header.trajectory == "epi":
        raise InputError(f"{path}: its trajectory is epi, whose corrections are not supported")
    if heads["trajectory_dimensions"][chosen].min() < 2:
        header.require_cartesian()
    matrix = tuple(header.triple("reconSpace/matrixSize").astype(int).tolist())
    if min(matrix[:2]) < 2:
        raise InputError(f"{path}: its header gives no matrix to reconstruct")
    matrix = matrix if matrix[2] > 1 else matrix[:2]
    coils = int(heads["active_channels"][chosen][0])
    lengths = np.bincount(heads["idx"]["slice"][chosen], heads["number_of_samples"][chosen])
    require_room(path, (len(slices), coils + 2, int(lengths.max())), np.dtype(np.complex64))
    data = np.zeros((len(slices), coils, int(lengths.max())), np.complex64)
    positions = np.zeros((len(slices), data.shape[2], len(matrix)), np.float32)
    # A stack of stars or spirals has two coordinates, and counts its partitions. In 2D a third one is a weight.
    is_stack = len(matrix) == 3 and heads["trajectory_dimensions"][chosen].min() == 2
    axes = 2 if is_stack else len(matrix)
    middle = int(header.text("encodingLimits/kspace_encoding_step_2/center") or matrix[-1] // 2)
    filled = dict.fromkeys(slices, 0)
    for number in np.flatnonzero(chosen).tolist():
        head, trajectory, values = operator.itemgetter("head", "traj", "data")(acquisitions[number])
        count = int(head["number_of_samples"])
        if values.size != 2 * coils * count or trajectory.size != count * int(head["trajectory_dimensions"]):
            raise InputError(f"{path}: acquisition {number} lacks some of its {count} positions or samples")
        kept = slice(int(head["discard_pre"]), max(count - int(head["discard_post"]), 0))
        line = values.astype(np.float32).view(np.complex64).reshape(coils, count)[:, kept]
        plane = int(head["idx"]["slice"])
        span = slice(filled[plane], filled[plane] + line.shape[1])
        filled[plane] = span.stop
        data[slices.index(plane), :, span] = line
        positions[slices.index(plane), span, :axes] = trajectory.reshape(count, -1)[kept, :axes]
        if is_stack:
            positions[0, span, 2] = int(head["idx"]["kspace_encode_step_2"]) - middle
    if not np.isfinite(positions).all() or (len(slices) > 1 and len(matrix) > 2):
        raise InputError(f"{path}: its trajectory is not finite, or it holds several slabs")
    positions[..., :axes] = _in_cycles(path, header, positions[..., :axes], matrix[:axes])
    if is_stack:  # oversampled partitions are that much closer
        encoded, wanted = (header.triple(f"{space}Space/fieldOfView_mm")[2] for space in ("encoded", "recon"))
        positions[..., 2] *= wanted / encoded if encoded > 0 < wanted else 1
    return data, positions, matrix


def _in_cycles(path: str, header: Header, positions: NDArray[np.float32], matrix: tuple[int, ...]) -> NDArray[Any]:
    """ISMRMRD leaves the unit open. It is whichever ends the trajectory near the edge of the matrix's k-space."""
    positions = trajectories.in_cycles(path, positions, matrix)
    reach = np.abs(positions).max() / (max(matrix) / 2)
    oversampling = header.triple("encodedSpace/matrixSize")[0] / matrix[0]
    for unit in (1, oversampling):
        if 0.5 * unit < reach < 1.1 * unit:
            return positions / unit
    raise InputError(f"{path}: its trajectory reaches {reach:.3g} times its matrix's k-space, so its unit is unknown")


def _slice_geometry(heads: NDArray[Any], header: Header) -> tuple[list[int], NDArray[np.float64]]:
    """The slices' numbers in their order in space, and an affine whose origin is the middle of the first."""
    numbers, firsts = np.unique(heads["idx"]["slice"], return_index=True)
    directions = np.stack([heads[0][name] for name in ("read_dir", "phase_dir", "slice_dir")], axis=1).astype(float)
    if not abs(np.linalg.det(directions)) > 0.5:
        return numbers.tolist(), np.diag([*header.spacing(), 1])
    positions = heads["position"][firsts].astype(float)
    order = np.argsort(positions @ directions[:, 2], kind="stable")
    affine = np.eye(4)
    affine[:3, :3] = directions * header.spacing()
    affine[:3, 3] = positions[order[0]]
    if (span := positions[order[-1]] - positions[order[0]]) @ directions[:, 2] > 0:
        affine[:3, 2] = span / (len(order) - 1)
    return numbers[order].tolist(), LPS @ affine


def _line_positions(
    path: str,
    header: Header,
    heads: NDArray[Any],
    chosen: NDArray[np.bool_],
    slices: list[int],
    matrix: tuple[int, ...],
) -> NDArray[np.int64]:
    """Where each acquired line goes, as one row of eight integers.

    They are its slice, z, y and first x; its number of samples; the start and stop of those that are kept; and -1 if
    it was read out in reverse, or else 1.
    """
    steps = []
    for step, size in zip((1, 2), matrix[1:], strict=True):
        middle = int(header.text(f"encodingLimits/kspace_encoding_step_{step}/center") or 0)
        steps.append(
            heads["idx"][f"kspace_encode_step_{step}"].astype(np.int64) + (size // 2 - middle if middle else 0)
        )
    names = "number_of_samples", "discard_pre", "discard_post", "center_sample"
    y, z = steps
    samples, before, after, centre = (heads[name].astype(np.int64) for name in names)
    direction = np.where(heads["flags"] & _REVERSED, -1, 1)
    kept = samples - before - after
    x = np.where(direction < 0, after, before)
    x += np.where(samples == matrix[0], 0, matrix[0] // 2 - np.where(centre, centre, samples // 2))
    ranks = np.full(1 << 16, -1)
    ranks[slices] = range(len(slices))
    planes = ranks[heads["idx"]["slice"]]
    within = (np.min([planes, z, y, x, kept - 1], axis=0) >= 0) & (np.c_[x + kept - 1, y, z] < matrix).all(axis=1)
    if (outside := np.flatnonzero(chosen & ~within)).size:
        raise InputError(f"{path}: acquisition {outside[0]} lies outside the encoded space of {shape_text(matrix)}")
    return np.stack([planes, z, y, x, samples, before, samples - after, direction], axis=1)


def _fill_kspace(
    path: str, header: Header, acquisitions: Any, heads: NDArray[Any], chosen: NDArray[np.bool_], slices: list[int]
) -> Complex:
    """K-space with the chosen lines in their positions. Those that were acquired more than once are averaged."""
    matrix = tuple(max(int(size), 1) for size in header.triple("encodedSpace/matrixSize"))
    coils = int(heads["active_channels"][chosen][0])
    require_room(path, (len(slices), coils + 1, *matrix), np.dtype(np.complex64))
    data = np.zeros((len(slices), *matrix[:0:-1], coils, matrix[0]), np.complex64)
    counts = np.zeros((*data.shape[:3], 1, matrix[0]), np.float32)
    positions = _line_positions(path, header, heads, chosen, slices, matrix)
    repeated = np.bincount(np.ravel_multi_index(positions[chosen, :3].T, data.shape[:3])).max() > 1
    for first in range(0, len(heads), _LINES_AT_ONCE):
        if not (numbers := np.flatnonzero(chosen[first : first + _LINES_AT_ONCE])).size:
            continue
        block = acquisitions[first : first + _LINES_AT_ONCE]["data"][numbers]
        for number, values, place in zip(numbers + first, block, positions[numbers + first].tolist(), strict=True):
            plane, z, y, x, samples, start, stop, direction = place
            if values.size != 2 * coils * samples:
                raise InputError(f"{path}: acquisition {number} doesn't hold {samples} samples of {coils} coils")
            line = values.astype(np.float32, copy=False).view(np.complex64).reshape(coils, samples)
            if repeated:
                data[plane, z, y, :, x : x + stop - start] += line[:, start:stop][:, ::direction]
                counts[plane, z, y, 0, x : x + stop - start] += 1
            else:
                data[plane, z, y, :, x : x + stop - start] = line[:, start:stop][:, ::direction]
    if repeated:
        data /= np.maximum(counts, 1)
    return data.transpose(0, 3, 4, 2, 1)
