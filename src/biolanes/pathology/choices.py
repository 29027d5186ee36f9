"""The options that settle what a file leaves open, such as which of a cell's two outlines to score."""

import math
from collections.abc import Sized
from numbers import Integral, Real
from typing import Any, NamedTuple

from biolanes import InputError

ALLOWED = {
    "outline": ("cell", "nucleus"),
    "objects": ("cells", "annotations", "all"),
    "mask": ("objects", "classes"),
    "vertices": ("corners", "centres"),
    "parts": ("together", "apart"),
}


class OpenChoiceError(InputError):
    """A doubt that an option must settle. It stops a study, whose other images might be misread without a sign."""


class Choices(NamedTuple):
    """How to read one file. A file ignores the choices that don't apply to it.

    None leaves the choice to the file, which is refused if it leaves any doubt.
    """

    outline: str | None = None  # of QuPath's cells
    objects: str | None = None  # of a QuPath file; by default its cells if it has any, and otherwise its annotations
    mask: str | None = None  # whether a mask's values number objects or classes
    z_plane: int | None = None  # of outlines on several planes or of a stack of masks, from 0
    vertices: str | None = None  # whether outlines pass through pixels' corners or centres; by default as the format's
    parts: str | None = None  # whether a multipolygon is one object, as by default, or an object for each part
    axes: str | None = None  # of an array: Y and X, with Z for a volume, N for patches and C for channels
    spacing: tuple[float, float, float] | None = None  # of a volume's voxels, along z, y and x
    variable: str | None = None  # the array to read from a MATLAB or npz file
    exclusions: str | None = None  # the groups of XML annotations to cut out of the others, joined by "+"; or "none"
    void: int | str | None = None  # the value of a mask's pixels that were not annotated, or "none"


def checked(options: dict[str, Any]) -> Choices:
    """Makes `Choices` from keywords, and refuses values that are not allowed."""
    choices = Choices(**options)
    for name, allowed in ALLOWED.items():
        if getattr(choices, name) not in (None, *allowed):
            raise InputError(f"{name} must be {' or '.join(allowed)}, not {getattr(choices, name)!r}")
    if choices.z_plane is not None and not (isinstance(choices.z_plane, Integral) and choices.z_plane >= 0):
        raise InputError(f"z_plane must be a whole number from 0, not {choices.z_plane!r}")
    if choices.axes is not None:
        axes = str(choices.axes).upper()
        if not set("YX") <= set(axes) <= set("NZYXC") or len(set(axes)) < len(axes) or set("NZ") <= set(axes):
            raise InputError(f"axes must be such as ZYX, NYX, YXC or NYXC, not {choices.axes!r}")
        choices = choices._replace(axes=axes)
    if (spacing := choices.spacing) is not None:
        is_triple = isinstance(spacing, Sized) and len(spacing) == 3
        if not is_triple or not all(isinstance(size, Real) and 0 < float(size) < math.inf for size in spacing):
            raise InputError(f"spacing must be three numbers above 0, for z, y and x, not {spacing!r}")
        choices = choices._replace(spacing=(float(spacing[0]), float(spacing[1]), float(spacing[2])))
    if choices.void not in (None, "none"):
        if not str(choices.void).isdecimal() or not int(str(choices.void)):
            raise InputError(f"void must be a whole number from 1, or none, not {choices.void!r}")
        choices = choices._replace(void=int(str(choices.void)))
    return choices


def for_both_sides(options: dict[str, Any]) -> tuple[Choices, Choices]:
    """Returns the reference's choices and the prediction's. Each option is one value for both, or a pair."""
    pairs = {
        name: value if isinstance(value, tuple | list) and name != "spacing" else (value, value)
        for name, value in options.items()
    }
    for name, pair in pairs.items():
        if len(pair) != 2:
            raise InputError(f"{name} takes one value, or one for the reference and one for the prediction")
    reference, prediction = (checked({name: pair[side] for name, pair in pairs.items()}) for side in (0, 1))
    return reference, prediction


def ask(name: str, *values: object) -> str:
    """Words the advice to set an option, for users of the command and of the library alike."""
    option = name.replace("_", "-")
    return f"{' or '.join(f'--{option} {value}' for value in values)} (in Python, {name}=)"
