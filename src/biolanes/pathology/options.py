"""The options of `compare`, and their checks."""

import csv
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from biolanes import InputError
from biolanes.files.reading import open_input
from biolanes.pathology.choices import Choices, for_both_sides
from biolanes.pathology.geometry.segmentation import class_key, class_name
from biolanes.pathology.geometry.transforms import Transform
from biolanes.pathology.scores.agreement import Rule
from biolanes.pathology.scores.metrics import extras_in
from biolanes.pathology.scores.protocols import PROTOCOLS

NEEDS_FOLDERS = "cluster and resume share out the slides of a study, so they need a folder on each side"


class CompareOptions(NamedTuple):
    """The options of `compare`, once they have been checked."""

    extras: list[str]
    rule: Rule
    transform: Transform | None
    choices: tuple[Choices, Choices]
    protocol: str | None
    class_map: dict[str, str]  # from a `class_key` to a name
    in_study: bool = False


def text_of(path: Any) -> str:
    """Reads a small file of text."""
    with open_input(path) as stream:
        content = stream.read()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: it is not Unicode text. Save it as UTF-8, which Excel calls CSV UTF-8") from error


def rows_of(text: str) -> list[list[str]]:
    """Splits a small table by the commonest of the usual separators, without its empty rows."""
    rows = csv.reader(text.splitlines(keepends=True), delimiter=max(",\t;|", key=text.count), skipinitialspace=True)
    return [cells for row in rows if any(cells := [cell.strip() for cell in row])]


def _affine(affine: Any) -> Transform:
    """Takes 6 or 9 numbers: a matrix, text with commas between them, or a file of such text."""
    numbers = affine
    if isinstance(affine, str | os.PathLike):
        numbers = re.findall(r"[^\s,;\[\]]+", text_of(affine) if os.path.isfile(affine) else os.fspath(affine))
    try:
        values = np.array(numbers, float).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if len(values) >= 6 and values[6:].tolist() in ([], [0, 0, 1]) and np.isfinite(values).all():
        transform = Transform(*values[:6].tolist())
        if transform.xx * transform.yy != transform.xy * transform.yx:
            return transform
    raise InputError(f"affine must be the 6 numbers of an invertible 2 by 3 matrix, row by row, not {affine!r}")


def transform_of(scale: Any, offset: Any, affine: Any = None) -> Transform | None:
    """Checks the options `scale`, `offset` and `affine`, which apply in that order. Returns None if none is given."""
    if scale is None and offset is None:
        return None if affine is None else _affine(affine)
    values: list[float] = []
    for name, value, default in (("scale", scale, 1), ("offset", offset, 0)):
        try:
            values += np.broadcast_to(np.array(default if value is None else value, float), 2).tolist()
        except (TypeError, ValueError):
            values += [math.nan]
        if not all(map(math.isfinite, values)) or 0 in values[:2]:
            raise InputError(f"{name} must be a number, or one for x and one for y, not {value!r}")
    transform = Transform(xx=values[0], yy=values[1], x0=values[2], y0=values[3])
    return transform if affine is None else _affine(affine).after(transform)


def _class_pairs(given: Any) -> Iterable[Any]:
    """Takes a mapping, "OLD=NEW,OLD=NEW", or a file with a JSON object or two columns."""
    if isinstance(given, Mapping):
        return given.items()
    if "=" in os.fspath(given) and not os.path.isfile(given):
        return [part.split("=") for part in os.fspath(given).split(",") if part.strip()]
    text = text_of(given)
    if not text.lstrip().startswith("{"):
        return rows_of(text)
    # HoVer-Net's type_info.json has a name and a colour for each number.
    return [(old, new[0] if isinstance(new, list) else new) for old, new in json.loads(text).items()]


def _class_map(given: Any) -> dict[str, str]:
    try:
        return {class_key(class_name(old)): class_name(new) for old, new in _class_pairs(given or {})}
    except InputError:
        raise
    except (TypeError, ValueError, IndexError, csv.Error):
        raise InputError(f"class_map must be OLD=NEW,... or a file of such pairs, not {given!r}") from None


def checked_options(
    metrics: str | Iterable[str] = (),
    iou: float = 0.5,
    radius: float | None = None,
    protocol: str | None = None,
    class_map: Any = None,
    scale: Any = None,
    offset: Any = None,
    affine: Any = None,
    **choices: Any,
) -> CompareOptions:
    if radius is not None and not (isinstance(radius, Real) and 0 < float(radius) < math.inf):
        raise InputError(f"radius must be a number above 0, not {radius!r}")
    if not (isinstance(iou, Real) and 0 <= float(iou) < 1):
        raise InputError(f"iou must be a number from 0 to below 1, not {iou!r}")
    extras = extras_in(metrics)
    sides = for_both_sides(choices)
    rule = Rule(float(iou), False, None if radius is None else float(radius))
    if protocol is not None:
        if (protocol := str(protocol).lower()) not in PROTOCOLS:
            raise InputError(f"protocol must be {' or '.join(PROTOCOLS)}, not {protocol!r}")
        rule = rule._replace(inclusive=PROTOCOLS[protocol].inclusive)
        extras = extras_in([*extras, "classes"]) if PROTOCOLS[protocol].by_class else extras
        reference, prediction = (side._replace(mask=side.mask or "objects") for side in sides)
        sides = reference, prediction
    return CompareOptions(extras, rule, transform_of(scale, offset, affine), sides, protocol, _class_map(class_map))
