"""`biolanes segment`: outline a lesion."""

import argparse

import numpy as np

from biolanes import imaging
from biolanes.cli.imaging.image_options import add_reading_options, read_image
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.cli.outputs import of_command, summary_stream
from biolanes.files import kinds
from biolanes.imaging.formats.volumes import check_destination
from biolanes.imaging.options import numbers
from biolanes.imaging.segmentation.contours import METHODS

BOX = "I0,J0,K0,I1,J1,K1"
POINT = "I,J,K"
BOX_HELP = "a close box around the lesion, in voxel indices, with the ends exclusive"
POINT_HELP = "a voxel of a lesion that stands out from all around it"


def add_contour_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--structure", action="append", metavar="NAME", help="which structure of an RTSTRUCT or SEG mask; repeatable")
    add("--method", type=str.lower, choices=METHODS, default=METHODS[0], help="the active contour (default: chan-vese)")


def configure(parser: Parser) -> None:
    parser.add_argument("volume", metavar="VOLUME", help="NIfTI, NRRD, MGZ, Analyze, or a DICOM file or folder")
    parser.add_argument("-o", "--output", required=True, metavar="MASK", help="the mask: .nii, .nii.gz or .nrrd")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--box", type=numbers, metavar=BOX, help=BOX_HELP)
    add("--point", type=numbers, metavar=POINT, help=POINT_HELP)
    add("--mask", metavar="FILE", help="a rough outline to improve")
    add_contour_options(parser)
    add_reading_options(parser)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    check_destination(options.output)
    with of_command(options, [options.volume, options.mask]) as files:
        output = files.add("-o", options.output, kinds.IMAGE)
        with runtime(options):
            volume = read_image(options.volume, options)
            rough = imaging.read_mask(options.mask, volume, structure=options.structure) if options.mask else None
            mask = imaging.segment(volume, options.box, point=options.point, mask=rough, method=options.method)
            imaging.write(mask, output)
    voxels = np.count_nonzero(mask.data)
    converged = "yes" if mask.history.converged else "no"
    size = f"{voxels * mask.voxel_ml:.4g} mL" if mask.has_thickness else "not evaluable, as the slice has no thickness"
    lines = (
        f"method: {mask.history}",
        f"converged: {converged}",
        f"volume: {size} ({voxels} voxels)",
    )
    print(*lines, sep="\n", file=summary_stream([options.output]))
