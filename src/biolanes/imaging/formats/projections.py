"""Raw CT scans: Data Exchange HDF5, TIFF stacks, npy and npz, and their settings."""

import os
import re
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes.errors import InputError
from biolanes.files.reading import read_whole, refuse_zeros
from biolanes.imaging.formats.arrays import Arrays, blaming, container, is_path, open_arrays, text_of
from biolanes.imaging.formats.voxels import millimetres_in, require_room
from biolanes.imaging.volume import shape_text

_LENGTHS = ("pixel_size", "pixel_height", "source_distance", "detector_distance", "voxel_size")
_NUMBERS = (*_LENGTHS, "axis", "centre_row", "size", "slices", "arc")
_WORDS = ("beam", "angle_unit", "values", "order")
SETTINGS = (*_WORDS, *_NUMBERS, "angles", "flat", "dark")

NAMES = ("exchange/data", "counts", "projections", "proj", "sinogram", "sinograms", "sino")
ANGLES = ("exchange/theta", "theta_deg", "angles_deg", "theta_rad", "angles_rad", "theta", "angles")
_FIELDS = {
    "flat": ("exchange/data_white", "flat", "flats", "data_white", "white"),
    "dark": ("exchange/data_dark", "dark", "darks", "data_dark"),
}
_FIELD_FILES = {"flat": re.compile(r"(?i)(?<![a-z])(flat|white)"), "dark": re.compile(r"(?i)(?<![a-z])dark")}
_PIXEL_SIZES = [f"measurement/instrument/detector/{name}" for name in ("actual_pixel_size_x", "x_actual_pixel_size")]
_EXCHANGE_AXES = {"theta": "view", "y": "row", "x": "column"}
_MOST_TEXT = 16 << 20  # bytes
_MOST_TITLES = 20  # lines


class Scan(NamedTuple):
    """Projections as they are stored, and what is known of how they were taken."""

    name: str
    data: NDArray[Any]
    settings: dict[str, Any]  # by the names in SETTINGS, with arrays in place of the names of files


def load(raw: Any, geometry: Any, given: Mapping[str, Any]) -> Scan:
    """The scan, with its own settings overridden by those of `geometry`, and those by the `given` ones."""
    layers = [
        read_settings(os.fspath(geometry)) if is_path(geometry) else _checked_settings(geometry or {}),
        _checked_settings(given),
    ]
    scan = read(os.fspath(raw)) if is_path(raw) else Scan("the projections", np.asarray(raw), {})
    settings = scan.settings
    for layer in layers:
        if "angles" in layer or "arc" in layer:
            settings = {key: value for key, value in settings.items() if key not in ("angles", "arc", "angle_unit")}
        settings = settings | layer
    if is_path(settings.get("angles")):
        settings["angles"] = read_angles(os.fspath(settings["angles"]))
    for kind in _FIELDS.keys() & settings.keys():
        field = settings[kind]
        settings[kind] = _read_field(os.fspath(field), kind) if is_path(field) else np.asarray(field)
    arrays = {"data": scan.data, "flat field": settings.get("flat"), "dark field": settings.get("dark")}
    for what, array in arrays.items():
        if array is not None and array.dtype.kind not in "iuf":
            raise InputError(f"{scan.name}: the {what} must be real numbers, not {array.dtype}")
    return scan._replace(settings=settings)


def _checked_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that have a value, with words in lower case. An unknown name is refused."""
    if unknown := [key for key in settings if key not in SETTINGS]:
        raise InputError(f"there is no setting {unknown[0]!r}; the settings are {', '.join(SETTINGS)}")
    return {
        key: value.strip().lower() if key in _WORDS and isinstance(value, str) else value
        for key, value in settings.items()
        if value is not None
    }


def read(path: str) -> Scan:
    if os.path.isdir(path):
        return _read_folder(path)
    if (kind := container(path)) is None:
        raise InputError(f"{path}: is not CT projections in HDF5, TIFF, npy or npz")
    if kind == "tiff":
        return Scan(path, _read_tiff(path), {})
    with open_arrays(path, kind) as arrays:
        return Scan(path, arrays.read(arrays.main((*NAMES, "data"), "projections")), _own_settings(arrays))


def _own_settings(arrays: Arrays) -> dict[str, Any]:
    """The settings that the file of projections holds itself."""
    settings: dict[str, Any] = {}
    for kind, names in _FIELDS.items():
        if (name := arrays.find(*names)) and (frames := arrays.read(name)).size:
            settings[kind] = frames
    if arrays.find(NAMES[0]):
        axes = [_EXCHANGE_AXES.get(axis, "") for axis in arrays.attribute(NAMES[0], "axes").split(":")]
        if all(axes) and len(axes) == arrays.stored(NAMES[0]).ndim:
            settings["order"] = ",".join(axes)
    if name := arrays.find(*ANGLES):
        settings["angles"] = arrays.read(name)
        # Writers of Data Exchange label angles as degrees whatever they are, so only radians are taken at their word.
        if name.endswith("_rad") or arrays.attribute(name, "units").startswith("rad"):
            settings["angle_unit"] = "radians"
    if (name := arrays.find(*_PIXEL_SIZES)) and (unit := millimetres_in(arrays.attribute(name, "units"))):
        settings["pixel_size"] = arrays.read(name).item() * unit or None
    for key in (*_WORDS, *_NUMBERS):
        if (name := arrays.find(key, f"{key}_mm")) and arrays.stored(name).size == 1:
            settings[key] = text_of(arrays.read(name)) if key in _WORDS else arrays.read(name).item()
    return _checked_settings(settings)


def _read_field(path: str, kind: str) -> NDArray[Any]:
    """The frames of a flat or a dark field, from a file or a folder of their own."""
    if os.path.isdir(path):
        return _read_stack(path, tiff_names(path))
    scan = read(path)
    return scan.settings.get(kind, scan.data)


def _read_tiff(path: str) -> NDArray[Any]:
    import tifffile

    with blaming(path), tifffile.TiffFile(path) as file:
        first = file.series[0]
        if "S" in first.axes and not first.kind == "shaped":
            raise InputError(f"{path}: is a colour image, but projections are single numbers")
        if len({(series.shape, series.dtype) for series in file.series}) > 1:
            raise InputError(f"{path}: its pages differ in size or type")
        require_room(path, (len(file.series), *first.shape), first.dtype)
        return first.asarray() if len(file.series) == 1 else np.stack([series.asarray() for series in file.series])


def tiff_names(folder: str) -> list[str]:
    """The folder's TIFF files in the order of their numbers, so that 2 comes before 10."""
    names = [name for name in os.listdir(folder) if name.lower().endswith((".tif", ".tiff")) and name[0] != "."]
    return sorted(names, key=lambda name: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", name.lower())])


def _read_folder(folder: str) -> Scan:
    """A TIFF file for each view. Those named flat, white or dark are the fields."""
    names = tiff_names(folder)
    fields = {kind: list(filter(pattern.search, names)) for kind, pattern in _FIELD_FILES.items()}
    fields = {kind: found for kind, found in fields.items() if 0 < len(found) < len(names)}
    views = [name for name in names if not any(name in found for found in fields.values())]
    if len(series := sorted({re.sub(r"\d+", "#", os.path.splitext(name.lower())[0]) for name in views})) > 1:
        raise InputError(f"{folder}: holds more than one series of projections: {', '.join(series[:5])}")
    return Scan(
        folder, _read_stack(folder, views), {kind: _read_stack(folder, found) for kind, found in fields.items()}
    )


def _read_stack(folder: str, names: list[str]) -> NDArray[Any]:
    if not names:
        raise InputError(f"{folder}: holds no TIFF files of projections")
    first = _read_tiff(os.path.join(folder, names[0]))
    require_room(folder, (len(names), *first.shape), first.dtype)
    stack = np.empty((len(names), *first.shape), first.dtype)
    for index, name in enumerate(names):
        image = _read_tiff(os.path.join(folder, name)) if index else first
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{os.path.join(folder, name)}: is {shape_text(image.shape)} of {image.dtype}, "
                f"but {names[0]} is {shape_text(first.shape)} of {first.dtype}"
            )
        stack[index] = image
    return stack.reshape(-1, *first.shape[-2:]) if first.ndim == 3 else stack


def _read_text(path: str) -> str:
    content = read_whole(path, _MOST_TEXT, "settings or angles")
    refuse_zeros(path, content)
    return content.decode("utf-8-sig", errors="replace")


def read_settings(path: str) -> dict[str, Any]:
    """A TOML file of settings, which may be grouped in tables. Files that it names are looked for beside it."""
    import tomllib

    text = _read_text(path)
    try:
        settings: dict[str, Any] = {}
        for name, entry in tomllib.loads(text).items():
            for key, value in entry.items() if isinstance(entry, dict) else [(name, entry)]:
                if (key := key.lower().replace("-", "_")) in settings:
                    raise InputError(f"{key} is given twice")
                is_file = key in ("angles", *_FIELDS) and isinstance(value, str)
                settings[key] = os.path.join(os.path.dirname(path), value) if is_file else value
        return _checked_settings(settings)
    except (tomllib.TOMLDecodeError, InputError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def read_angles(path: str) -> NDArray[Any]:
    """Reads angles from an array, or from text: one on each line, all on one line, or a table's named column."""
    if os.path.isfile(path) and (kind := container(path)) in ("npy", "npz", "hdf5"):
        with open_arrays(path, kind) as arrays:
            return np.array(arrays.read(arrays.main((*ANGLES, "data"), "angles")))
    text = unicodedata.normalize("NFKC", _read_text(path)).replace("\N{MINUS SIGN}", "-").replace("\N{DEGREE SIGN}", "")
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;")]
    rows: list[tuple[int, list[float]]] = []
    for number, line in _column_of_angles(lines) or lines:
        words = re.findall(r"""[^\s,;"'\[\]]+""", line.partition("#")[0])
        try:
            rows += [(number, [float(word) for word in words])] if words else []
        except ValueError:
            if rows or re.fullmatch(r"\([\d.]+\)|[\d.]+-", " ".join(words)):  # a title, unless a spreadsheet's negative
                raise InputError(f"{path}: line {number} is not an angle: {line.strip()[:40]!r}") from None
    if not rows:
        raise InputError(f"{path}: holds no angles: no line is a number, and no column is named angle or theta")
    if len(rows) > 1 and (crowded := next((number for number, values in rows if len(values) > 1), None)):
        raise InputError(
            f"{path}: line {crowded} has several numbers; give one angle on each line, with a decimal point"
        )
    return np.array([value for _, values in rows for value in values])


def _column_of_angles(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """The numbered cells under the one heading that names angles, if the lines end in such a table."""
    for index, (_, heading) in enumerate(lines[:_MOST_TITLES]):
        separator = next((mark for mark in "\t;," if mark in heading), None)
        names = (heading if separator else heading.lstrip("# ")).split(separator)
        named = [column for column, name in enumerate(names) if re.search(r"(?i)angle|theta|tilt|deg|\brad", name)]
        if len(names) > 1 and len(named) == 1:
            cells = [(number, line.split(separator)) for number, line in lines[index + 1 :]]
            # A title such as "Angles, first scan" may stand above decimal commas, or above all the angles in a row.
            if len(cells) > 1 and ", " not in heading and all(len(row) == len(names) for _, row in cells):
                return [(number, row[named[0]].replace(",", ".")) for number, row in cells]
    return []
