"""NRRD, with its voxels attached (.nrrd) or in another file (.nhdr). pynrrd parses the header."""

import gzip
import io
import os
import warnings
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError, InputWarning
from biolanes.imaging.formats.voxels import modality_in, only_volume, read_voxels, write_voxels
from biolanes.imaging.volume import LPS, Volume

_SIGNS = {"ras": (1, 1, 1), "las": (-1, 1, 1)}  # to RAS; ITK takes every other space for LPS
_MILLIMETRES = {"m": 1000, "cm": 10, "um": 0.001, "µm": 0.001, "micron": 0.001, "microns": 0.001}
_TYPES = {"f4": "float", "f8": "double"}


def recognises(start: bytes) -> bool:
    return start.startswith(b"NRRD")


def read(path: str, stream: BinaryIO, frame: int | None) -> Volume:
    import nrrd
    from nrrd.reader import _determine_datatype

    try:
        lines = [line.decode("latin-1") for line in iter(lambda: stream.readline().rstrip(), b"")]
        header = nrrd.read_header(lines)
        sizes, dtype = tuple(header["sizes"].tolist()), _determine_datatype(header)
        spatial, affine = _geometry(path, header)
        data = _voxels(path, stream, header, sizes, dtype)
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:  # pynrrd and each decompressor have exception classes of their own
        fault = f"its header has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: the NRRD file is corrupt or truncated: {fault}") from error
    data = np.moveaxis(data, spatial, range(len(spatial)))
    shape = data.shape if len(spatial) == 3 or data.ndim <= 2 else (*data.shape[:2], 1, *data.shape[2:])
    shape, index = only_volume(path, shape, frame)
    data = np.asfortranarray(data.reshape(*shape, -1, order="F")[..., index])
    return Volume(data, affine, modality_in(header.get("content", "")), name=path)


def _geometry(path: str, header: dict[str, Any]) -> tuple[list[int], NDArray[np.float64]]:
    """The axes that lie in space, and their affine."""
    directions = header.get("space directions")
    if directions is None:
        kinds = header.get("kinds", ["domain"] * len(header["sizes"]))
        spatial = [axis for axis, kind in enumerate(kinds) if kind in ("domain", "space", "???", "none")][:3]
        if "spacings" not in header:
            warnings.warn(f"{path}: the header lacks a voxel size, so 1 mm is used", InputWarning, stacklevel=2)
        steps = np.diag(np.nan_to_num(header.get("spacings", np.ones(len(kinds)))[spatial], nan=1))
    else:
        spatial = [axis for axis, row in enumerate(directions) if row is not None and np.isfinite(row).all()][:3]
        steps = np.array([directions[axis][:3] for axis in spatial])
    affine, origin = np.eye(4), np.nan_to_num(header.get("space origin", np.zeros(3))[:3])
    affine[: steps.shape[1], : len(steps)] = steps.T
    affine[: len(origin), 3] = origin
    affine[:3] *= _MILLIMETRES.get(header.get("space units", ["mm"])[0].lower(), 1)
    if len(spatial) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / (np.linalg.norm(normal) or 1)
    space = header.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    return spatial, np.diag([*_SIGNS.get(initials[:3], (-1, -1, 1)), 1]) @ affine


def _voxels(
    path: str, stream: Any, header: dict[str, Any], sizes: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    fields = {name.replace(" ", ""): value for name, value in header.items()}
    encoding, gap = header["encoding"].lower(), fields.get("byteskip", 0)
    with ExitStack() as stack:
        if "datafile" in fields:
            stream = stack.enter_context(open(os.path.join(os.path.dirname(path), fields["datafile"]), "rb"))
        for _ in range(fields.get("lineskip", 0)):
            if not stream.readline():
                break
        if encoding in ("gzip", "gz"):
            stream = gzip.GzipFile(fileobj=stream)
        elif encoding in ("bzip2", "bz2"):
            import bz2

            stream = bz2.BZ2File(stream)
        elif encoding in ("ascii", "text", "txt"):
            stream = io.BytesIO(np.array(stream.read().replace(b",", b" ").split(), dtype).tobytes())
        elif encoding != "raw":
            raise InputError(f"{path}: the NRRD encoding {encoding!r} is not supported")
        if gap < 0:  # the voxels are the end of the file
            stream = io.BytesIO(stream.read()[-int(np.prod(sizes)) * dtype.itemsize :])
        return read_voxels(path, stream, sizes, dtype, gap)


def write(stream: BinaryIO, data: NDArray[Any], affine: NDArray[np.float64], note: str) -> None:
    """Compressed, in LPS. pynrrd's writer is not used, since it stamps the file with the time."""
    from xopen import xopen

    if data.dtype.kind == "c":
        raise InputError("NRRD can't hold complex voxels: write NIfTI")
    affine = LPS @ affine
    if data.ndim == 2 and affine[2, (0, 1, 3)].any():  # ITK wants as many axes as the space has
        data = data[..., None]

    def vector(column: int) -> str:
        return f"({','.join(map(repr, affine[: data.ndim, column].tolist()))})"

    lines = [
        "NRRD0004",
        f"content: {note}",
        f"type: {_TYPES.get(data.dtype.str[1:], data.dtype.name)}",
        f"dimension: {data.ndim}",
        "space: left-posterior-superior" if data.ndim == 3 else "space dimension: 2",
        f"sizes: {' '.join(map(str, data.shape))}",
        f"space directions: {' '.join(map(vector, range(data.ndim)))}",
        f"kinds:{' domain' * data.ndim}",
        f"endian: {'little' if np.little_endian else 'big'}",
        "encoding: gzip",
        f"space origin: {vector(3)}",
    ]
    stream.write("\n".join([*lines, "", ""]).encode())
    with xopen(stream, "wb", compresslevel=1, threads=0, format="gz") as compressed:
        write_voxels(compressed, data)
