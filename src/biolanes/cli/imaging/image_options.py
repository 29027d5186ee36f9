"""The options that say which image of a folder or a 4D file a command reads."""

import argparse
from functools import partial
from typing import Any

from biolanes.cli.options import Parser, whole_number
from biolanes.errors import InputError
from biolanes.files.writing import Output, Outputs
from biolanes.imaging.formats import gradients, volumes
from biolanes.imaging.series import Series
from biolanes.imaging.volume import Volume


def add_reading_options(parser: Parser, *inputs: str, frames: bool = True) -> None:
    """Each of several named `inputs` also gets a series and a frame of its own, such as --moving-frame."""
    add = parser.add_argument_group("which image to read").add_argument
    add("--series", metavar="N", help="the series of a DICOM folder that has several: its number or UID")
    if frames:
        add("--frame", type=whole_number(0), metavar="N", help="the volume of a 4D image, from 0")
    for name in inputs:
        add(f"--{name}-series", metavar="N", help=f"the series of {name.upper()} alone")
        add(f"--{name}-frame", type=whole_number(0), metavar="N", help=f"the volume of {name.upper()} alone")
    add("--fill-gaps", action="store_true", help="interpolate the slices that a DICOM series lacks")


def add_scan_options(parser: Parser) -> None:
    """The same options for any number of scans, which `scan_readings` shares out."""
    add = parser.add_argument_group("which image to read").add_argument
    each = "; or one for each scan, with commas"
    add("--series", type=_listed, metavar="N", help=f"the series of a DICOM folder: its number or UID{each}")
    add("--frame", type=_frames, metavar="N", help=f"the volume of a 4D image, from 0{each}")
    add("--fill-gaps", action="store_true", help="interpolate the slices that a DICOM series lacks")


def _listed(text: str) -> list[str | None]:
    return [part.strip() or None for part in text.split(",")]


def _frames(text: str) -> list[int | None]:
    return [None if part is None else whole_number(0)(part) for part in _listed(text)]


def scan_readings(options: argparse.Namespace, count: int) -> list[dict[str, Any]]:
    """The keywords with which to read each of so many scans."""
    readings = [{"fill_gaps": options.fill_gaps} for _ in range(count)]
    for name in ("series", "frame"):
        values = getattr(options, name) or [None]
        if len(values) not in (1, count):
            raise InputError(f"--{name} takes one value{f', or one for each of the {count} scans' * (count > 1)}")
        for reading, value in zip(readings, values * count, strict=False):
            reading[name] = value
    return readings


def read_image(path: str, options: argparse.Namespace, name: str | None = None) -> Volume:
    """The command's only image or, by its `name`, one of several. Those share a plain --series or --frame."""
    reading = {"series": options.series, "frame": options.frame, "fill_gaps": options.fill_gaps}
    if name is None:
        return volumes.read(path, **reading)
    own = {key: value for key in ("series", "frame") if (value := getattr(options, f"{name}_{key}")) is not None}
    shared = {key: value for key, value in reading.items() if key not in own}
    return volumes.read_one_of_several(path, partial(volumes.read, **own), **shared)


def read_volume_or_series(path: str, options: argparse.Namespace) -> Volume | Series:
    """All the frames of the command's only image, unless --frame chooses one."""
    if options.frame is not None:
        return read_image(path, options)
    return volumes.read_any(path, series=options.series, fill_gaps=options.fill_gaps)


def read_whole_series(path: str, options: argparse.Namespace) -> Series:
    return volumes.read_series(path, series=options.series, fill_gaps=options.fill_gaps)


def check_tables(image: Volume | Series, output: Output, files: Outputs) -> None:
    """Refuses an output whose gradient table would overwrite the input's, or other data. Call it before the work."""
    files.add_inputs(gradients.files_beside(image.name))
    volumes.claim_tables(image, output, files)


def write_series(image: Volume | Series, output: Output, files: Outputs) -> None:
    """Writes an image, and adds its gradient table to the command's outputs."""
    check_tables(image, output, files)
    volumes.write_among(image, output, files)
