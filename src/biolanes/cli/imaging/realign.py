"""`biolanes realign`: undo the motion between the frames of a series."""

import argparse

from biolanes import imaging
from biolanes.cli.imaging.image_options import add_reading_options, check_tables, read_whole_series, write_series
from biolanes.cli.options import Parser, add_runtime_options, runtime, whole_number
from biolanes.cli.outputs import of_command, summary_stream
from biolanes.files import kinds
from biolanes.imaging.formats.volumes import check_destination
from biolanes.imaging.registration.resampling import INTERPOLATIONS


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("input", metavar="SERIES", help="a 4D image or a DICOM folder; NAME.bval and NAME.bvec beside it are read too")
    add("-o", "--output", required=True, metavar="OUT", help="the realigned series, with its gradient table turned")
    add("--motion", metavar="FILE", help="write each frame's shifts, turns and framewise displacement as TSV")
    add("--reference", type=whole_number(0), default=0, metavar="N", help="the frame that stays (default: 0)")
    add("--interpolation", type=str.lower, choices=INTERPOLATIONS, default="cubic", help="(default: cubic)")
    add_reading_options(parser, frames=False)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    check_destination(options.output)
    with of_command(options, [options.input]) as files, runtime(options):
        output = files.add("-o", options.output, kinds.IMAGE)
        motion = options.motion and files.add("--motion", options.motion, kinds.TABLE)
        series = read_whole_series(options.input, options)
        check_tables(series, output, files)
        found = imaging.realign(series, reference=options.reference, interpolation=options.interpolation)
        write_series(found.series, output, files)
        if motion:
            found.write_motion(motion)
    print(found, file=summary_stream(filter(None, [options.output, options.motion])))
