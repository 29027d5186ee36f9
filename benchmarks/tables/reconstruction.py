"""The accuracy of `biolanes reconstruct` with its defaults, beside ASTRA and BART at the best of several weights."""

from functools import partial

import numpy as np
from cases import _reconstruction_peers as peers
from cases import _scans as scans
from cases._scans import phantoms
from cases.reconstruction import command
from harness import Rows, Setting, measure, race, table

from biolanes import imaging

TV_WEIGHTS = (0.008, 0.015, 0.03, 0.06, 0.1, 0.18, 0.3)  # times the width of a slice
BART_PENALTIES = [(penalty, weight) for penalty in "TW" for weight in (0.0003, 0.0007, 0.002, 0.005, 0.01, 0.02)]


@table("Beam | Adjoint mismatch | Error against exact chords")
def projectors(setting: Setting) -> Rows:
    random = np.random.default_rng(setting.seed)
    for beam in ("parallel", "fan", "cone"):
        distances = {} if beam == "parallel" else {"source_distance": 300, "detector_distance": 0}
        geometry = imaging.Geometry(np.arange(12) * 31.0, 128, 128, beam, **distances)
        projector = imaging.Projector(geometry, threads=setting.threads)
        x = random.normal(size=projector.volume_shape)
        y = random.normal(size=projector.projection_shape)
        mismatch = abs(np.vdot(x, projector.back(y)) / np.vdot(projector.forward(x), y) - 1)
        found = projector.forward(phantoms.truth(geometry, 60))
        exact = phantoms.integrals(geometry, 60, 3)
        yield [beam, f"{mismatch:.0e}", f"{phantoms.relative_error(found, exact):.2%}"]


@table("30 views | RMSE in HU, sart-tv | em-tv | ASTRA | Its weight")
def few_views(setting: Setting) -> Rows:
    for subject in ("ellipsoids", "held-out brain"):
        for size, slices in ((64, 1), (128, 1), (256, 1), (256, 16)):
            scan = scans.ct(setting, subject, "parallel", size, slices, 30)
            ours = partial(imaging.reconstruct_ct, scan.integrals, threads=setting.threads, **scan.settings())
            astra = partial(peers.astra_ct, scan.integrals, scan.geometry.angles, [], setting.threads)
            error, weight = min((scan.error(astra(weight / size)), weight) for weight in TV_WEIGHTS)
            errors = [*(scan.error(ours(method=method).data) for method in ("sart-tv", "em-tv")), error]
            yield [f"{subject}, {size}² x {slices}", *(f"{error:.1f}" for error in errors), weight]


@table("A real tooth, 30 views | Axis found | RMSE against FBP of all 181 views, as a share of its peak | Seconds")
def tooth(setting: Setting) -> Rows:
    scan = np.load(setting.data("imaging/raw_ct/tooth.npz"))
    ours = partial(imaging.reconstruct_ct, flat=scan["flat"], dark=scan["dark"], threads=setting.threads)
    full = ours(scan["counts"], scan["theta_deg"], method="fbp").data
    for method in ("fbp", "sart-tv", "em-tv"):
        ((seconds, few),) = race(
            [partial(ours, scan["counts"][:180:6], scan["theta_deg"][:180:6], method=method)], 0, 2
        )
        error = np.sqrt(np.mean((few.data - full) ** 2)) / full.max()
        yield [method, f"{few.history.axis:.1f}", f"{error:.3f}", f"{seconds:.2f}"]


@table("Cone, 256³ from 180 views | RMSE in HU | Command, s | Peak, GB")
def cone(setting: Setting) -> Rows:
    scan = scans.ct(setting, "ellipsoids", "cone", 256, 256, 180)
    for method in ("fbp", "sart-tv"):
        process = command(setting, "ct", method, projections=scan.integrals, **scan.settings())
        cost = measure(process.command)
        yield [method, f"{scan.error(process.read()):.1f}", f"{cost.seconds:.1f}", f"{cost.megabytes / 1e3:.2f}"]


@table("4x undersampled, 1% noise | PSNR in dB, tv | wavelet | iht | cosamp | BART | Its penalty")
def mri(setting: Setting) -> Rows:
    for shape, coils, axes in (((256, 256), 1, 2), ((256, 256), 8, 2), ((256, 256), 8, 1), ((96, 96, 96), 1, 2)):
        scan = scans.mri(setting, shape, coils, axes, "held-out brain")
        peers.write_cfl(stem := setting.scratch / "k", scan.kspace)
        bart = partial(peers.bart, stem, scan.kspace.shape, threads=setting.threads)
        theirs, penalty = max((scan.psnr(bart(*penalty)), penalty) for penalty in BART_PENALTIES)
        ours = partial(imaging.reconstruct_mri, scan.kspace, threads=setting.threads)
        scores = [*(scan.psnr(ours(method=method).data) for method in ("tv", "wavelet", "iht", "cosamp")), theirs]
        yield [scans.mri_name(shape, coils, axes), *(f"{score:.1f}" for score in scores), "{} {}".format(*penalty)]
