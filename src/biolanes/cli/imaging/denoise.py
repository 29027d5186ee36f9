"""`biolanes denoise`: remove noise and blur from a scan."""

import argparse

from biolanes.cli.imaging.image_options import add_reading_options, check_tables, read_volume_or_series, write_series
from biolanes.cli.options import Parser, add_runtime_options, runtime, whole_number
from biolanes.cli.outputs import of_command, summary_stream
from biolanes.errors import InputError
from biolanes.files import kinds
from biolanes.imaging.formats.volumes import check_destination, read, write
from biolanes.imaging.options import numbers
from biolanes.imaging.restoration.denoising import METHODS, Restoration, default_method, denoise
from biolanes.imaging.restoration.noise import MODELS

_METHOD_NAMES = {"nlm": "non-local means", "tv": "total variation", "mppca": "Marchenko-Pastur PCA"}


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("volume", metavar="VOLUME", help="an image or a 4D series: NIfTI, NRRD, MGZ, Analyze, MetaImage, or DICOM")
    add("-o", "--output", required=True, metavar="OUT", help="the restored image: .nii, .nii.gz or .nrrd")
    add("--noise", type=str.lower, choices=MODELS, help="the noise model (default: by the modality, or the data)")
    add("--method", type=str.lower, choices=METHODS, help="(default: nlm, or mppca for a series)")
    add("--sigma", type=float, metavar="S", help="the noise's standard deviation (default: measured)")
    add("--strength", type=float, default=1.0, metavar="X", help="above 1 smooths more, below 1 less (default: 1)")
    add("--blur", type=numbers, metavar="MM", help="undo a Gaussian blur of this sigma, or of I,J,K, by tv")
    add("--kernel", metavar="FILE", help="undo this blur, an image sampled at the volume's voxels, by tv")
    add("--patch", type=whole_number(3), metavar="N", help="the side of mppca's patches, in voxels (default: 5)")
    add("--noise-map", metavar="FILE", help="write the sigma that mppca finds at each voxel")
    add_reading_options(parser)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    paths = list(filter(None, (options.output, options.noise_map)))
    for path in paths:
        check_destination(path)
    with of_command(options, [options.volume, options.kernel]) as files:
        output = files.add("-o", options.output, kinds.IMAGE)
        noise_map = options.noise_map and files.add("--noise-map", options.noise_map, kinds.IMAGE)
        with runtime(options):
            names = "noise", "method", "sigma", "strength", "blur", "patch"
            choices = {name: getattr(options, name) for name in names}
            kernel = read(options.kernel).real() if options.kernel else None
            image = read_volume_or_series(options.volume, options)
            check_tables(image, output, files)
            deblurs = kernel is not None or any(options.blur or ())
            if noise_map and (options.method or default_method(image, options.noise, deblurs)) != "mppca":
                raise InputError("only the method mppca gives a --noise-map")
            restored = denoise(image, kernel=kernel, **choices)
            if noise_map:
                write(restored.history.noise_map, noise_map)
            write_series(restored, output, files)
    print(_summary(restored.history), file=summary_stream(paths))


def _summary(done: Restoration) -> str:
    method = _METHOD_NAMES[done.method]
    lines = [
        f"method: {done.method} ({method}{', with deblurring' if done.deblurred else ''})",
        f"noise: {done.noise}",
        f"sigma: {done.sigma:.4g} ({'estimated' if done.estimated else 'given'})",
    ]
    if done.convergence:
        lines.append(f"converged: {'yes' if done.convergence.converged else 'no'}, in {done.convergence.steps} steps")
    if done.missing_voxels:
        lines.append(f"NaN voxels: {done.missing_voxels}")
    return "\n".join(lines)
