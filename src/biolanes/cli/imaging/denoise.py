"""`biolanes denoise`: remove noise and blur from a scan."""

import argparse

from biolanes.cli.imaging.image_options import add_reading_options, read_image
from biolanes.cli.options import Parser, add_runtime_options, lengths, runtime
from biolanes.cli.outputs import of_command, summary_stream
from biolanes.files import kinds
from biolanes.imaging.formats.volumes import check_destination, read, write
from biolanes.imaging.restoration.denoising import METHODS, Restoration, denoise
from biolanes.imaging.restoration.noise import MODELS


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add("volume", metavar="VOLUME", help="NIfTI, NRRD, MGZ, Analyze, or a DICOM file or folder")
    add("-o", "--output", required=True, metavar="OUT", help="the restored image: .nii, .nii.gz or .nrrd")
    add("--noise", type=str.lower, choices=MODELS, help="the noise model (default: by the modality, or the data)")
    add("--method", type=str.lower, choices=METHODS, help="non-local means (the default), or total variation")
    add("--sigma", type=float, metavar="S", help="the noise's standard deviation (default: measured)")
    add("--strength", type=float, default=1.0, metavar="X", help="above 1 smooths more, below 1 less (default: 1)")
    add("--blur", type=lengths, metavar="MM", help="undo a Gaussian blur of this sigma, or of I,J,K, by tv")
    add("--kernel", metavar="FILE", help="undo this blur, an image sampled at the volume's voxels, by tv")
    add_reading_options(parser)
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> None:
    check_destination(options.output)
    with of_command(options, [options.volume, options.kernel]) as files:
        output = files.add("-o", options.output, kinds.IMAGE)
        with runtime(options):
            choices = {name: getattr(options, name) for name in ("noise", "method", "sigma", "strength", "blur")}
            kernel = read(options.kernel).real() if options.kernel else None
            restored = denoise(read_image(options.volume, options), kernel=kernel, **choices)
            write(restored, output)
    print(_summary(restored.history), file=summary_stream([options.output]))


def _summary(done: Restoration) -> str:
    method = "non-local means" if done.method == "nlm" else "total variation"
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
