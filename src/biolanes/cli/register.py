"""`biolanes register`: align one scan with another."""

import argparse
from functools import partial

from biolanes import InputError, flow, imaging
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.imaging.formats.volumes import check_destination
from biolanes.imaging.registration import result, stages


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("fixed", metavar="FIXED", help="the scan that stays: NIfTI, NRRD or a DICOM folder")
    add("moving", metavar="MOVING", help="the scan that is moved onto it")
    add("-o", "--output", required=True, metavar="WARPED", help="the moving scan on the fixed scan's grid")
    add("--field", metavar="FILE", help="write the displacement field, as ITK and 3D Slicer read it (NIfTI)")
    add("--jacobian", metavar="FILE", help="write each voxel's volume in the moving scan over that in the fixed one")
    add("--labels", metavar="FILE", help="a label image of the moving scan")
    add("--warped-labels", metavar="FILE", help="write those labels on the fixed scan's grid")
    add("--transform", type=str.lower, choices=stages.TRANSFORMS, default="fluid", help="last stage (default: fluid)")
    add(
        "--metric",
        type=str.lower,
        choices=stages.METRICS,
        help="local correlation, mutual information or squared differences (default: ncc; mi between modalities)",
    )
    add(
        "--start",
        type=str.lower,
        choices=stages.STARTS,
        default="headers",
        help="centres: also accept scans that don't overlap where their headers put them",
    )
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    if (options.labels is None) != (options.warped_labels is None):
        raise InputError("--labels and --warped-labels go together: one is read, and the other written")
    for path in filter(None, (options.output, options.jacobian, options.warped_labels)):
        check_destination(path)
    if options.field:
        result.check_field_name(options.field)
    with runtime(options):
        fixed, moving, *labels = flow.map(imaging.read, filter(None, (options.fixed, options.moving, options.labels)))
        found = imaging.register(fixed, moving, transform=options.transform, metric=options.metric, start=options.start)
        writers = [
            (options.field, found.write_field),
            (options.output, lambda path: imaging.write(found.apply(found.moving), path)),
            (options.warped_labels, lambda path: imaging.write(found.apply_to_labels(labels[0]), path)),
            (options.jacobian, lambda path: imaging.write(found.jacobian, path)),
        ]
        # Two at a time, since each holds a few copies of the volume.
        list(flow.map(lambda write: write(), [partial(write, path) for path, write in writers if path], ahead=2))
    if options.output not in ("-", "/dev/stdout"):
        print(found)
