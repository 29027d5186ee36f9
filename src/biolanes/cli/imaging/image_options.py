"""The options that say which image of a folder or a 4D file a command reads."""

import argparse

from biolanes.cli.options import Parser, whole_number
from biolanes.imaging.formats.volumes import read
from biolanes.imaging.volume import Volume


def add_reading_options(parser: Parser) -> None:
    add = parser.add_argument_group("which image to read").add_argument
    add("--series", metavar="N", help="the series of a DICOM folder that has several: its number or UID")
    add("--frame", type=whole_number(0), metavar="N", help="the volume of a 4D image, from 0")
    add("--fill-gaps", action="store_true", help="interpolate the slices that a DICOM series lacks")


def read_image(path: str, options: argparse.Namespace) -> Volume:
    return read(path, series=options.series, frame=options.frame, fill_gaps=options.fill_gaps)
