"""`biolanes apply`: carry an image, labels or points through saved transforms."""

import argparse

from biolanes import InputError, imaging
from biolanes.cli.imaging.image_options import add_reading_options, check_tables, read_volume_or_series, write_series
from biolanes.cli.imaging.register import add_resampling_options
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.cli.outputs import of_command
from biolanes.files import kinds
from biolanes.imaging.formats import volumes
from biolanes.imaging.registration.transforms.points import names_a_table
from biolanes.imaging.volume import Volume


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "transforms", nargs="+", metavar="TRANSFORM", help="an ITK linear file or a field; several in the order of ANTs"
    )
    add(
        "input",
        metavar="INPUT",
        help="an image, a series or a table of points (.csv, .tsv), in the moving scan's space",
    )
    add("--like", metavar="REFERENCE", help="the image whose grid the output gets; points need none")
    add("--like-series", metavar="N", help="its series, if it is a DICOM folder that has several")
    add("-o", "--output", required=True, metavar="OUT", help="the input in the fixed scan's space")
    add("--inverse", action="store_true", help="go from the fixed scan's space to the moving scan's")
    add("--labels", action="store_true", help="take the nearest voxel's value, in its own type")
    add_resampling_options(parser)
    add_reading_options(parser)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    with of_command(options, [*options.transforms, options.input, options.like]) as files, runtime(options):
        if names_a_table(options.input):
            output = files.add("-o", options.output, kinds.TABLE)
            imaging.apply(options.transforms, options.input, inverse=options.inverse).write(output)
            return
        if options.like is None:
            raise InputError("an image needs --like, the image whose grid it is to get")
        volumes.check_destination(options.output)
        output = files.add("-o", options.output, kinds.IMAGE)
        image = read_volume_or_series(options.input, options)
        check_tables(image, output, files)
        settings = {name: getattr(options, name) for name in ("inverse", "labels", "interpolation", "outside")}
        write_series(imaging.apply(options.transforms, image, _reference(options), **settings), output, files)


def _reference(options: argparse.Namespace) -> Volume:
    """Only its grid matters, which every frame of a series has."""
    return volumes.read(options.like, series=options.like_series, frame=0, fill_gaps=options.fill_gaps)
