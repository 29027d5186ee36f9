"""Values as plain data: a JSON tree and a list of arrays. Reading one back runs no code that the data names."""

import dataclasses
import functools
import hashlib
import json
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.flow.coarse.files import File

Arrays = list[NDArray[Any]]

_CONTAINERS = {"list": list, "tuple": tuple}


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


def _field_names(kind: Any) -> list[str]:
    return list(kind._fields) if hasattr(kind, "_fields") else [field.name for field in dataclasses.fields(kind)]


def flatten(value: Any, arrays: Arrays) -> Any:
    """The tree of a value, whose arrays are appended to `arrays`."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if hasattr(kind, "mask") and isinstance(value, np.ma.MaskedArray):  # the first test spares the import of np.ma
        return ["masked", *(flatten(part, arrays) for part in (value.data, value.mask, value.fill_value))]
    if isinstance(value, np.ndarray | np.generic | bytes):
        array = np.frombuffer(value, np.uint8) if kind is bytes else np.asarray(value)
        if not array.dtype.hasobject:
            arrays.append(array)
            form = "bytes" if kind is bytes else "array" if isinstance(value, np.ndarray) else "scalar"
            return [form, len(arrays) - 1]
    if kind is File:
        return ["file", value.digest]
    if kind in (list, tuple):
        return [kind.__name__, *(flatten(part, arrays) for part in value)]
    if kind is dict:
        return ["dict", *(flatten(part, arrays) for pair in value.items() for part in pair)]
    if _is_record(kind):
        fields = (flatten(getattr(value, name), arrays) for name in _field_names(kind))
        return ["record", kind.__module__, kind.__qualname__, *fields]
    if kind is functools.partial:
        return ["partial", *(flatten(part, arrays) for part in (value.func, value.args, value.keywords))]
    if callable(value) and "<" not in getattr(value, "__qualname__", "<") and not hasattr(value, "__self__"):
        return ["function", value.__module__, value.__qualname__]  # like a file, only ever an argument
    raise TypeError(f"a coarse step's arguments and result must be plain data, and {kind.__name__} is not")


def _record(module: str, name: str, values: list[Any]) -> Any:
    kind = getattr(sys.modules.get(module), name, None)
    if defaults := getattr(kind, "_field_defaults", None):  # a NamedTuple may have gained fields since it was stored
        values = values + [defaults[field] for field in _field_names(kind)[len(values) :]]
    if not _is_record(kind) or len(values) != len(_field_names(kind)):
        raise ValueError(f"{module}.{name} is not a record with {len(values)} fields")
    assert kind is not None
    if issubclass(kind, tuple):
        return tuple.__new__(kind, values)
    record: Any = object.__new__(kind)
    for field, value in zip(_field_names(kind), values, strict=True):
        object.__setattr__(record, field, value)
    return record


def rebuild(tree: Any, arrays: Arrays) -> Any:
    """The value that `flatten` made this tree and these arrays of."""
    if not isinstance(tree, list):
        return tree
    kind, *parts = tree
    if kind in ("array", "scalar", "bytes"):
        array = arrays[parts[0]]
        return array if kind == "array" else array[()] if kind == "scalar" else array.tobytes()
    values = [rebuild(part, arrays) for part in parts]
    if kind == "masked":
        data, mask, fill_value = values
        return np.ma.MaskedArray(data, mask, fill_value=fill_value)
    if kind == "dict":
        return dict(zip(values[::2], values[1::2], strict=True))
    return _record(values[0], values[1], values[2:]) if kind == "record" else _CONTAINERS[kind](values)


def digest(value: Any) -> str:
    """A hash that is equal only for values of the same types and content. A `File` counts by its bytes alone."""
    arrays: Arrays = []
    total = hashlib.sha256(json.dumps(flatten(value, arrays)).encode())
    for array in arrays:
        total.update(f"{array.dtype!r}{array.shape}".encode())
        total.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return total.hexdigest()
