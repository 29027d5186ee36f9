"""`biolanes segment`: outline a lesion."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

from biolanes import imaging
from biolanes.cli.imaging.image_options import add_reading_options, read_image
from biolanes.cli.options import Parser, add_runtime_options, runtime
from biolanes.cli.outputs import of_command, summary_stream
from biolanes.files import kinds
from biolanes.imaging.formats.volumes import check_destination
from biolanes.imaging.options import numbers
from biolanes.imaging.segmentation.contours import METHODS
from biolanes.imaging.segmentation.regions import UNITS
from biolanes.imaging.volume import Volume

BOX = "I0,J0,K0,I1,J1,K1"
POINT = "I,J,K"
BOX_HELP = "a close box around the lesion, in voxel indices, with the ends exclusive"
POINT_HELP = "a voxel of a lesion that stands out from all around it"


def add_contour_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--structure", action="append", metavar="NAME", help="which structure of an RTSTRUCT or SEG mask; repeatable")
    several: dict[str, Any] = {"type": numbers, "action": "append", "default": [], "metavar": POINT}
    add("--include", help="a point that the outline must hold; repeatable", **several)
    add("--exclude", help="a point that the outline must leave out; repeatable", **several)
    units = "of boxes and points: indices (the default), or millimetres in the patient; write --box=-40,... for a minus"
    add("--units", type=str.lower, choices=UNITS, default=UNITS[0], help=units)
    add("--method", type=str.lower, choices=METHODS, default=METHODS[0], help="the active contour (default: chan-vese)")


def check_for_seg(scans: Sequence[Volume]) -> None:
    """Refuses --seg before the work, if a scan is not DICOM."""
    from biolanes.imaging.formats.seg import check_source

    for scan in scans:
        check_source(scan)


def configure(parser: Parser) -> None:
    parser.add_argument("volume", metavar="VOLUME", help="NIfTI, NRRD, MGZ, Analyze, or a DICOM file or folder")
    parser.add_argument("-o", "--output", required=True, metavar="MASK", help="the mask: .nii, .nii.gz or .nrrd")
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--box", type=numbers, metavar=BOX, help=BOX_HELP)
    add("--point", type=numbers, metavar=POINT, help=POINT_HELP)
    add("--mask", metavar="FILE", help="a rough outline to improve")
    parser.add_argument("--seg", metavar="FILE", help="also write the mask as DICOM SEG, which names the patient")
    add_contour_options(parser)
    add_reading_options(parser)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    check_destination(options.output)
    with of_command(options, [options.volume, options.mask]) as files:
        output = files.add("-o", options.output, kinds.IMAGE)
        seg = files.add("--seg", options.seg, kinds.SEGMENTS) if options.seg else None
        with runtime(options):
            volume = read_image(options.volume, options)
            if seg:
                check_for_seg([volume])
            rough = imaging.read_mask(options.mask, volume, structure=options.structure) if options.mask else None
            settings = {name: getattr(options, name) for name in ("point", "include", "exclude", "units", "method")}
            mask = imaging.segment(volume, options.box, mask=rough, **settings)
            imaging.write(mask, output)
            if seg:
                imaging.write_seg(mask, volume, seg)
    voxels = np.count_nonzero(mask.data)
    converged = "yes" if mask.history.converged else "no"
    size = f"{voxels * mask.voxel_ml:.4g} mL" if mask.has_thickness else "not evaluable, as the slice has no thickness"
    lines = (
        f"method: {mask.history}",
        f"converged: {converged}",
        f"confidence: {mask.history.confidence:.2f}",
        f"volume: {size} ({voxels} voxels)",
    )
    print(*lines, sep="\n", file=summary_stream([options.output, options.seg or ""]))
