"""`biolanes register`: align one scan with another."""

import argparse

from biolanes import InputError, flow, imaging
from biolanes.cli.imaging.image_options import add_reading_options, read_image
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.cli.outputs import of_command, summary_stream
from biolanes.files import kinds
from biolanes.imaging.formats.dicom.signature import holds_dicom
from biolanes.imaging.formats.volumes import check_destination
from biolanes.imaging.registration import result, stages
from biolanes.imaging.registration.resampling import INTERPOLATIONS
from biolanes.imaging.volume import Volume


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("fixed", metavar="FIXED", help="the scan that stays: NIfTI, NRRD or a DICOM folder")
    add("moving", metavar="MOVING", help="the scan that is moved onto it")
    add("-o", "--output", required=True, metavar="WARPED", help="the moving scan on the fixed scan's grid")
    add("--field", metavar="FILE", help="write the displacement field, as ITK and 3D Slicer read it (NIfTI)")
    add(
        "--save-transform",
        metavar="FILE",
        help="write the linear stages for ITK (.tfm, .mat), or all as a field (.nii)",
    )
    add("--jacobian", metavar="FILE", help="write each voxel's volume in the moving scan over that in the fixed one")
    add("--labels", metavar="FILE", help="a label image of the moving scan")
    add("--warped-labels", metavar="FILE", help="write those labels on the fixed scan's grid")
    add("--transform", type=str.lower, choices=stages.TRANSFORMS, default="fluid", help="last stage (default: fluid)")
    add(
        "--metric",
        type=str.lower,
        choices=stages.METRICS,
        help="local correlation, directions of edges, mutual information or squared differences "
        "(default: ncc if the scans have the same contrast, and otherwise edges)",
    )
    add("--fixed-mask", metavar="FILE", help="compare only the voxels of the fixed scan that this marks")
    add("--moving-mask", metavar="FILE", help="the same for the moving scan")
    add("--smoothness", type=float, default=1.0, metavar="S", help="of the fluid, from 0.25 to 10 (default: 1)")
    add_resampling_options(parser)
    add_start_option(parser)
    add_reading_options(parser, "fixed", "moving")
    add_runtime_options(parser)


def add_resampling_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--interpolation", type=str.lower, choices=INTERPOLATIONS, default="linear", help="(default: linear)")
    add(
        "--outside", type=float, metavar="VALUE", help="where the scan doesn't reach (default: air for a CT, or else 0)"
    )


def add_start_option(parser: Parser) -> None:
    meaning = "centres: also accept scans that don't overlap where their headers put them (default: headers)"
    parser.add_argument("--start", type=str.lower, choices=stages.STARTS, default="headers", help=meaning)


def run(options: argparse.Namespace) -> None:
    if (options.labels is None) != (options.warped_labels is None):
        raise InputError("--labels and --warped-labels go together: one is read, and the other written")
    images = {"-o": options.output, "--jacobian": options.jacobian, "--warped-labels": options.warped_labels}
    outputs = {option: path for option, path in (images | {"--field": options.field}).items() if path}
    for path in outputs.values():
        check_destination(path)
    if options.field:
        result.check_field_name(options.field)
    inputs = [options.fixed, options.moving, options.labels, options.fixed_mask, options.moving_mask]
    with of_command(options, inputs) as files:
        opened = {option: files.add(option, path, kinds.IMAGE) for option, path in outputs.items()}
        if saved := options.save_transform:
            kind = kinds.TRANSFORM if result.is_linear_name(saved) else kinds.IMAGE
            opened["--save-transform"] = files.add("--save-transform", saved, kind)
        with runtime(options):
            fixed, moving = flow.map(
                lambda name: read_image(getattr(options, name), options, name), ("fixed", "moving"), name="read"
            )
            labels = options.labels and _labels(options.labels, moving)
            found = imaging.register(
                fixed,
                moving,
                transform=options.transform,
                metric=options.metric,
                start=options.start,
                fixed_mask=options.fixed_mask and _labels(options.fixed_mask, fixed),
                moving_mask=options.moving_mask and _labels(options.moving_mask, moving),
                smoothness=options.smoothness,
            )
            writers = {
                "--field": found.write_field,
                "--save-transform": found.save_transform,
                "-o": lambda path: imaging.write(
                    found.apply(found.moving, options.outside, interpolation=options.interpolation), path
                ),
                "--warped-labels": lambda path: imaging.write(found.apply_to_labels(labels), path),
                "--jacobian": lambda path: imaging.write(found.jacobian, path),
            }
            # Two at a time, since each holds a few copies of the volume.
            list(flow.map(lambda option: writers[option](opened[option]), opened, ahead=2, name="write"))
    print(
        f"{found}\nfit {found.fit:.2f}, from {found.start_fit:.2f} at the start",
        file=summary_stream(output.path for output in opened.values()),
    )


def _labels(path: str, scan: Volume) -> Volume:
    """Read labels or a mask. An image keeps its own grid, and DICOM structures are rasterised on that of the scan."""
    return imaging.read_mask(path, scan) if holds_dicom(path) else imaging.read(path)
