"""`biolanes reconstruct`: turn raw CT projections or MRI k-space into a volume."""

import argparse
import os
from typing import TYPE_CHECKING, Any

from biolanes import InputError
from biolanes.cli.options import Parser, add_coarse_options, add_runtime_options, runtime, whole_number
from biolanes.cli.outputs import of_command, summary_stream
from biolanes.files import kinds
from biolanes.imaging.options import numbers

if TYPE_CHECKING:
    from biolanes.imaging.volume import Volume

_INPUTS = ("geometry", "angles", "flat", "dark", "maps", "trajectory")


class _KindParser(Parser):
    def __init__(self, prog: str, description: str, **_: Any) -> None:
        super().__init__(prog, description)


def configure(parser: Parser) -> None:
    choices = parser.add_subparsers(dest="kind", required=True, metavar="ct|mri", parser_class=_KindParser)
    for kind, summary, raw, add_own in (
        ("ct", "reconstruct CT projections", "Data Exchange HDF5, a TIFF stack or folder, npy or npz", _add_ct),
        (
            "mri",
            "reconstruct k-space, Cartesian or along a trajectory",
            "ISMRMRD, fastMRI HDF5, BART cfl, npy or npz",
            _add_mri,
        ),
    ):
        own = choices.add_parser(kind, help=summary, description=summary)
        add = own.add_argument
        add("--strength", type=float, metavar="X", help="above 1 smooths more, below 1 less (default: 1)")
        add("--iterations", type=whole_number(1), metavar="N", help="(default: by the method and the data)")
        add_own(own)
        own.set_defaults(settings=list(vars(own.parse_args([]))))  # the options so far go to the library by name
        add("raw", metavar="RAW", help=raw)
        add("-o", "--output", required=True, metavar="VOLUME", help=".nii, .nii.gz, .nrrd or .npy")
        add("--preview", metavar="FILE.png", help="also write a picture of the middle slices")
        add_coarse_options(add_runtime_options(own))


def _add_ct(parser: Parser) -> None:
    methods = ("sart-tv", "em-tv", "fbp", "fdk")
    parser.add_argument("--method", type=str.lower, choices=methods, help="fbp of a cone is FDK (default: sart-tv)")
    add = parser.add_argument_group("the scan (these override the geometry file, which overrides RAW)").add_argument
    add("--geometry", metavar="FILE.toml", help="any of the settings below")
    add("--beam", type=str.lower, choices=("parallel", "fan", "cone"), help="(default: parallel)")
    add("--angles", metavar="FILE", help="text or npy, with an angle for each view")
    add("--arc", type=float, metavar="DEGREES", help="instead of --angles: evenly spaced views over this much")
    add("--angle-unit", type=str.lower, choices=("degrees", "radians"), help="(default: degrees)")
    add("--flat", metavar="FILE", help="the open beam: one or more frames")
    add("--dark", metavar="FILE", help="the detector without the beam")
    add("--values", type=str.lower, choices=("counts", "integrals"), help="what RAW holds (default: by the data)")
    add("--order", metavar="AXES", help="RAW's axes (default: view,row,column)")
    add("--axis", type=float, metavar="COLUMN", help="the rotation axis, counted from 0 (default: found)")
    add("--centre-row", type=float, metavar="ROW", help="the row level with a cone's source (default: the middle)")
    add("--pixel-size", type=float, metavar="MM", help="the detector's (without it, attenuation is per pixel)")
    add("--pixel-height", type=float, metavar="MM", help="if the detector's pixels are not square")
    add("--source-distance", type=float, metavar="MM", help="from the source to the axis")
    add("--detector-distance", type=float, metavar="MM", help="from the axis to the detector")
    add("--voxel-size", type=float, metavar="MM", help="(default: a detector pixel, as seen on the axis)")
    add("--size", type=whole_number(1), metavar="N", help="voxels across a slice (default: the detector's width)")
    add("--slices", type=whole_number(1), metavar="N", help="of a cone beam (default: the detector's height)")


def _add_mri(parser: Parser) -> None:
    add = parser.add_argument
    add("--method", type=str.lower, choices=("tv", "wavelet", "iht", "cosamp"), help="(default: tv)")
    add("--sparsity", type=whole_number(1), metavar="N", help="the wavelets that iht and cosamp keep")
    add("--part", type=str.lower, choices=("magnitude", "phase", "complex"), help="what to write (default: magnitude)")
    add("--complex", dest="part", action="store_const", const="complex", help="the same as --part complex")
    add("--maps", metavar="FILE", help="coil sensitivities (default: estimated by ESPIRiT)")
    add("-t", "--trajectory", metavar="FILE", help="non-Cartesian samples' positions: BART cfl, npy, npz or HDF5")
    add("--size", type=numbers, metavar="N", help="the image of a trajectory: N or I,J,K (default: what just holds it)")
    add("--order", metavar="AXES", help="an array's axes, such as coil,x,y or slice,coil,x,y (default: by the data)")
    add("--frame", type=whole_number(0), metavar="N", help="which echo, phase or repetition, counted from 0")
    add("--voxel-size", type=numbers, metavar="MM", help="one number, or I,J,K (default: the file's, or unknown)")


def run(options: argparse.Namespace) -> None:
    import numpy as np

    from biolanes import imaging
    from biolanes.imaging.formats.volumes import check_destination

    as_array = options.output.lower().endswith(".npy")
    if not as_array:
        check_destination(options.output)
    if getattr(options, "part", None) == "complex" and options.output.lower().endswith(".nrrd"):
        raise InputError(f"{options.output}: NRRD can't hold complex voxels; write NIfTI or npy")
    outputs = {"-o": options.output} | ({"--preview": options.preview} if options.preview else {})
    for path in outputs.values():
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise InputError(f"{path}: can't be written: its folder does not exist")
    if options.preview:
        if not options.preview.lower().endswith(".png"):
            raise InputError(f"{options.preview}: the name of a preview must end in .png")
        import matplotlib  # noqa: F401  (if it is missing, that should show before the work)
    given = {key: value for key in options.settings if (value := getattr(options, key)) is not None}
    inputs = [options.raw, *(getattr(options, name, None) for name in _INPUTS)]
    with of_command(options, inputs) as files:
        output = files.add("-o", options.output, kinds.ARRAY if as_array else kinds.IMAGE)
        preview = options.preview and files.add("--preview", options.preview, kinds.PICTURE)
        with runtime(options):
            volume = getattr(imaging, f"reconstruct_{options.kind}")(options.raw, **given)
            if as_array:
                np.lib.format.write_array(output.stream, volume.data)
            else:
                imaging.write(volume, output)
            if preview:
                from biolanes.imaging.preview import write_preview

                write_preview(volume, preview.stream, volume.history.unit)
    print(_summary(volume), file=summary_stream([options.output]))


def _summary(volume: "Volume") -> str:
    done = volume.history
    lines = [f"method: {done.method}", f"size: {' x '.join(map(str, volume.shape))}", f"values: {done.unit}"]
    lines.append(f"coils: {done.coils}" if done.axis is None else f"axis: {done.axis:.2f}")
    if done.weight:
        lines.append(f"weight: {done.weight:.3g}")
    if outcome := done.convergence:
        lines.append(f"converged: {'yes' if outcome.converged else 'no'}, in {outcome.steps} iterations")
    return "\n".join(lines)
