"""Named arrays, in the containers that raw data comes in: npy, npz and HDF5."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files.changes import unwritten
from biolanes.files.reading import open_input
from biolanes.imaging.capacity import require_memory
from biolanes.imaging.formats.voxels import require_room
from biolanes.imaging.volume import shape_text

_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"\x89HDF": "hdf5",
    **dict.fromkeys((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "tiff"),
}


def container(path: str) -> str | None:
    """What kind of file it is, by its content: "npy", "npz", "hdf5", "tiff" or None."""
    with open_input(path) as stream:
        start = stream.peek(8)
        kind = next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), None)
        if kind and stream.size is None:
            raise InputError(f"{path}: raw data is read out of order, so it can't be compressed whole, or a pipe")
    return kind


@contextmanager
def blaming(path: str, fault: str = "can't be read; it may be truncated or corrupt") -> Iterator[None]:
    """Turns whatever a library raises on reading a file into an InputError that names the file."""
    try:
        yield
    except (InputError, ImportError, Warning):
        raise
    except MemoryError:
        raise InputError(f"{path}: is too large for memory, unless it is truncated or corrupt") from None
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path}: {fault} ({cause})") from error


class Arrays:
    """A file's arrays, by their names in lower case. An HDF5 name is a path without the first slash."""

    def __init__(self, path: str, source: Mapping[str, Any], names: Sequence[str]) -> None:
        self.path = path
        self._source = source
        self.names = {name.lower(): name for name in names}

    def find(self, *names: str) -> str | None:
        """The first of these names that the file has."""
        return next((name for name in names if name in self.names), None)

    def stored(self, name: str) -> Any:
        """An array, or an HDF5 dataset that has not been read."""
        return self._source[self.names[name]]

    def read(self, name: str) -> NDArray[Any]:
        """An array in memory. One that would not fit is refused."""
        stored = self.stored(name)
        require_room(self.path, stored.shape or (), stored.dtype)
        if isinstance(stored, np.memmap):  # its pages would vanish if the file were written over during the run
            stored = np.load(self.path)
        return np.asarray(stored)

    def attribute(self, name: str, key: str) -> str:
        """An HDF5 dataset's attribute, as text in lower case, or ""."""
        return text_of(getattr(self.stored(name), "attrs", {}).get(key, "")).lower()

    def main(self, names: Sequence[str], what: str) -> str:
        """The name of the file's main array: the first of `names` that it has, or its only one of two axes or more."""
        if found := self.find(*names):
            return found
        if len(large := [name for name in self.names if len(self.stored(name).shape or ()) >= 2]) == 1:
            return large[0]
        held = ", ".join(list(self.names.values())[:12]) or "nothing"
        raise InputError(
            f"{self.path}: has no array of {what}, which is named one of {', '.join(names)}; it has {held}"
        )


def text_of(value: Any) -> str:
    """The string in an HDF5 attribute or a small array, which may hold it as bytes."""
    item = np.ravel(value)[0] if np.size(value) else ""
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)


@contextmanager
def open_arrays(path: str, kind: str) -> Iterator[Arrays]:
    """Opens a file of the `kind` that `container` found. An npy file's one array is named "data"."""
    with unwritten(path), blaming(path):
        if kind == "npy":
            yield Arrays(path, {"data": np.load(path, mmap_mode="r")}, ["data"])
        elif kind == "npz":
            with open(path, "rb") as stream, np.load(stream) as archive:
                require_memory(sum(member.file_size for member in archive.zip.infolist()), f"{path}: its content")
                names = [member[:-4] for member in archive.zip.namelist() if member.endswith(".npy")]
                yield Arrays(path, archive, names)
        else:
            import h5py

            with h5py.File(path, "r", locking=False) as file:
                links: list[str] = []
                file.visit_links(links.append)
                yield Arrays(path, file, [name for name in links if isinstance(file.get(name), h5py.Dataset)])


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def arranged(
    array: NDArray[Any], order: str | None, axes: Sequence[str], name: str, optional: Sequence[str]
) -> NDArray[Any]:
    """A view of the array with all of `axes`, in that order. Those that it lacks get a length of 1.

    `order` names the array's own axes, as in "view,row,column". Without it, they are taken to be in the order of
    `axes`, and the first ones of `optional` to be absent.
    """
    lacking = len(axes) - array.ndim
    if not 0 <= lacking <= len(optional) or not array.size:
        raise InputError(f"{name}: the data is {shape_text(array.shape) or 'one number'}, not [{', '.join(axes)}]")
    named = [axis for axis in axes if axis not in optional[:lacking]]
    if order is not None:
        named = [word.removesuffix("s") for word in re.findall(r"\w+", str(order).lower())]
        if not (len(named) == len(set(named)) == array.ndim and set(axes) - set(optional) <= set(named) <= set(axes)):
            raise InputError(
                f"{name}: the order must name the {array.ndim} axes, from {', '.join(axes)}, not {order!r}"
            )
    named += [axis for axis in axes if axis not in named]
    return array.reshape(array.shape + (1,) * lacking).transpose([named.index(axis) for axis in axes])
