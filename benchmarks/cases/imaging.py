"""Denoising, registration, segmentation and assessment. An answer agrees if it is about as good as each peer's:

| denoise  | a PSNR at most 0.5 dB lower                                                         |
| register | no fold, and a mean error at most a tenth larger, or by a tenth of the finest voxel |
| segment  | a Dice at most 0.02 lower                                                           |
| assess   | a change in volume that is at most 5 percentage points further from the truth       |
"""

import json
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import _imaging_peers as peers
from cases import _registration as registration
from cases import _restoration as restoration
from cases._tumours import lesions, tumour
from harness import BIOLANES, Case, Growth, Process, Setting, Trial

from biolanes import imaging

BRAIN = "brains/b_t1"
FLAIR = "longitudinal/study1_flair"
SCANS = {
    "24 x 24 x 24": (BRAIN, np.s_[50:74, 50:74, 70:94]),
    "97 x 101 x 83": (BRAIN, np.s_[20:117, 20:121, 40:123]),
    "147 x 165 x 190": (BRAIN, np.s_[:]),
    "64 x 64 slice": (BRAIN, np.s_[40:104, 70, 50:114]),
    "320 x 320 slice": (FLAIR, np.s_[:, :, 20]),
    "320 x 320 x 2": (FLAIR, np.s_[:, :, 17:19]),
    "5 x 165 x 190": (BRAIN, np.s_[60:65]),
    "161 x 163 x 12, 4 mm slices": (FLAIR, np.s_[80:241, 80:243, 12:24]),
}
TINY, ODD, WHOLE, SMALL_SLICE, SLICE, TWO, SLAB, THICK = SCANS
Lesion = Callable[[Setting], tuple[imaging.Volume, np.ndarray]]


def ours(setting: Setting, *words: Any) -> list[Any]:
    return [BIOLANES, *words, "--threads", setting.threads, "--quiet"]


def written(setting: Setting, name: str, volume: Any) -> Path:
    imaging.write(volume, setting.scratch / name)
    return setting.scratch / name


def writing(path: Path, command: list[Any]) -> Process:
    return Process(command, lambda: imaging.read(path).data, removes=[path])


def listed(numbers: Any) -> str:
    return ",".join(map(str, np.ravel(numbers)))


def denoising(setting: Setting, shape: str, method: str, noise: str, interface: str, stored: str = "") -> Trial:

    share = np.random.default_rng(setting.seed).uniform(*((0.04, 0.09) if method in ("nlm", "tv") else (0.015, 0.025)))
    job = restoration.spoil(restoration.part_of(setting, *SCANS[shape]), method, noise, share, setting.seed)
    scan = job.noisy
    rivals = job.peers(setting.threads)
    if stored:  # a volume of a 4D array of integers
        scan = scan.with_data(np.stack([np.rint(scan.data)] * 3, axis=-1).astype(np.int16, order="C")[..., 1])

    def agree(our_image: Any, other: Any) -> bool:
        return job.psnr(our_image) >= job.psnr(other) - 0.5

    if interface == "library":
        others = {name: partial(peers.restore, scan.data, *arguments) for name, arguments in rivals.items()}
        return Trial(partial(imaging.denoise, scan, threads=setting.threads, **job.options), others, agree)
    source = written(setting, "noisy.nii", scan)
    out = setting.scratch / "ours.nii"
    options = [f"--{name}={listed(value)}" for name, value in job.options.items()]
    outputs = {name: setting.scratch / f"{name}.nii" for name in rivals}
    others = {
        name: writing(path, peers.command(peers.restore_file, source, path, *rivals[name]))
        for name, path in outputs.items()
    }
    return Trial(writing(out, ours(setting, "denoise", source, "-o", out, *options)), others, agree)


def _pair(setting: Setting, shape: str, transform: str, metric: str) -> Any:

    scan = restoration.part_of(setting, *SCANS[shape])
    image = registration.as_image(imaging.Volume(scan.data.astype(np.float32), np.diag([*(*scan.spacing, 1)[:3], 1])))
    # The error counts in the tissue, and not near the faces, where it may have left the image.
    inner = np.zeros(scan.shape, np.uint8)
    inner[tuple(slice(size // 6, size - size // 6) for size in scan.shape)] = 1
    labels = registration.like((inner * (scan.data > 0.5 * scan.data.mean())).T, image)
    if transform == "fluid":
        pair = registration.known_warp(image, labels, setting.seed, mean=1.5 if shape == TINY else 2.5)
    else:
        pair = registration.known_motion(image, labels, setting.seed, 0.06 * (transform == "affine"))
    if metric == "mi":  # another modality, in which the middle greys are the brightest
        values = registration.as_volume(pair.moving).data.T
        pair = pair._replace(moving=registration.like(np.sin(values * np.float32(2.4 / values.max())), image))
    return pair


def registering(setting: Setting, shape: str, transform: str, metric: str, interface: str) -> Trial:
    import SimpleITK as sitk

    pair = _pair(setting, shape, transform, metric)
    threads = setting.threads
    scratch = setting.scratch
    volumes = [registration.as_volume(image) for image in pair[:2]]
    axes = pair.fixed.GetDimension()
    options = peers.greedy_options(pair.fixed.GetSize(), transform, metric)
    their_threads = peers.worthwhile(threads, pair.fixed)

    def as_field(answer: Any) -> Any:
        if isinstance(answer, sitk.Image):
            return answer
        return (registration.as_field if answer.ndim > 2 else registration.field_of)(answer, pair.fixed)

    def agree(*answers: Any) -> bool:
        mine, other = (registration.judge(pair, as_field(answer)) for answer in answers)
        return not mine.folds and mine.error <= max(1.1 * other.error, other.error + min(volumes[0].spacing) / 10)

    def linear() -> np.ndarray:
        words = f"{options} -i fixed moving -o {scratch}/linear.mat"
        peers.greedy(axes, their_threads, words, fixed=pair.fixed, moving=pair.moving)
        return np.loadtxt(scratch / "linear.mat")

    if interface == "library" and transform == "fluid":
        mine, other = registration.calls(pair, metric, threads)
        return Trial(mine, {"greedy": other}, agree)
    if interface == "library":
        call = partial(imaging.register, *volumes, transform=transform, metric=metric, threads=threads)
        return Trial(lambda: call().affine, {"greedy": linear}, agree)
    fixed = written(setting, "fixed.nii", volumes[0])
    moving = written(setting, "moving.nii", volumes[1])
    warped, field, their_warped, their_field = (scratch / f"{name}.nii" for name in ("a", "a_field", "b", "b_field"))
    words = (
        f"{options} -i {fixed} {moving} -o {their_field}",
        f"-rf {fixed} -rm {moving} {their_warped} -r {their_field}",
    )
    rival = peers.command(peers.register_files, axes, their_threads, *words)
    command = ours(setting, "register", fixed, moving, "-o", warped, "--field", field)
    return Trial(
        Process(command, partial(sitk.ReadImage, field), removes=[warped, field]),
        {"greedy": Process(rival, partial(sitk.ReadImage, their_field), removes=[their_warped, their_field])},
        agree,
    )


def real(name: str) -> Lesion:
    def read(setting: Setting) -> tuple[imaging.Volume, np.ndarray]:

        return tumour(setting, name)

    return read


def made(name: str, slices: Any = slice(None), **options: Any) -> Lesion:
    def make(setting: Setting) -> tuple[imaging.Volume, np.ndarray]:

        scan, mask = lesions.lesion(name, seed=setting.seed, **options)
        return scan.with_data(scan.data[..., slices]), mask[..., slices]

    return make


LESIONS = {
    "breast MR, 143 voxels": real("breast1_mr"),
    "brain MR, 6.5 mm slices": real("brain1_mr"),
    "sarcoma CT": real("sts042_ct"),
    "sarcoma MR": real("sts042_mr_t1"),
    "sarcoma PET": real("sts042_pet"),
    "2D": made("ball", spacing=(0.4, 0.4), texture=0.2),
    "3 slices": made("ball", slice(9, 12), spacing=(0.5, 0.5, 3)),
    "clear, 55 voxels wide": made("ball", spacing=(0.4, 0.4, 0.4), side=40),
    "faint, 55 voxels wide": made("ball", spacing=(0.4, 0.4, 0.4), side=40, contrast=20),
}


def segmenting(setting: Setting, lesion: str, method: str, interface: str) -> Trial:

    scan, truth = LESIONS[lesion](setting)
    exact = lesions.box_of(truth).reshape(2, -1)
    faces = exact + (exact[1] - exact[0]) * np.random.default_rng(setting.seed).uniform(-0.05, 0.05, exact.shape)
    box = np.clip(np.rint(faces), 0, truth.shape).astype(int).ravel().tolist()

    agree = covering(truth)
    if interface == "library":
        import SimpleITK as sitk

        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(setting.threads)
        others = {name: partial(peers.segment, scan.data, scan.spacing, box, name) for name in peers.CONTOURS}
        return Trial(partial(imaging.segment, scan, box, method=method, threads=setting.threads), others, agree)
    source = written(setting, "scan.nii.gz", scan)
    out = setting.scratch / "mask.nii.gz"
    outputs = {name: setting.scratch / f"{name}.nii.gz" for name in peers.CONTOURS}
    others = {
        name: writing(path, peers.command(peers.segment_file, source, path, box, name))
        for name, path in outputs.items()
    }
    command = ours(setting, "segment", source, "--box", listed(box), "--method", method, "-o", out)
    return Trial(writing(out, command), others, agree)


def segmenting_without_box(setting: Setting, lesion: str, start: str) -> Trial:
    from scipy import ndimage

    (scan, truth) = LESIONS[lesion](setting)
    shift = np.random.default_rng(setting.seed).integers(-2, 3, 2)
    if start == "point":
        given = np.rint(ndimage.center_of_mass(truth)).astype(int).tolist()
        others = {"SimpleITK region growing": partial(peers.grow_region, registration.as_image(scan), given)}
    else:
        given = np.roll(truth, shift, (0, 1))
        arguments = scan.data, scan.spacing, lesions.box_of(given)
        others = {name: partial(peers.segment, *arguments, name, given) for name in peers.CONTOURS}
    return Trial(partial(imaging.segment, scan, threads=setting.threads, **{start: given}), others, covering(truth))


def covering(truth: np.ndarray) -> Callable[[Any, Any], bool]:

    return lambda mask, other: lesions.dice(np.asarray(mask), truth) >= lesions.dice(other, truth) - 0.02


def assessing(setting: Setting, lesion: str, interface: str, patients: int = 0) -> Trial:

    scan, truth = LESIONS[lesion](setting)
    ratio = np.random.default_rng(setting.seed).uniform(0.6, 1.6)
    box = lesions.box_of(truth).tolist()
    visits = lesions.grown(scan, truth, ratio, setting.seed)
    threads = setting.threads

    def agree(*volumes: Any) -> bool:
        mine, other = (abs(after / before - ratio) for before, after in volumes)
        return mine <= other + 0.05  # a lesion that is not evaluable has the volume NaN, so it never agrees

    def call() -> list[float]:
        seen = imaging.assess(visits, boxes=[box], threads=threads).lesions[0].visits
        return [visit.volume_ml if visit.finding.evaluable else np.nan for visit in seen]

    def reporting(folder: Path, command: list[Any]) -> Process:
        def read() -> list[float]:
            report = json.loads((folder / "report.json").read_text())
            seen = report["lesions"][0]["visits"]
            return [visit["volume_ml"] if visit.get("evaluable", True) else np.nan for visit in seen]

        names = "report.json", "report.html", "report.png", "mask_0.nii.gz", "mask_1.nii.gz"
        return Process(command, read, removes=[folder / name for name in names])

    name = "scikit-image, greedy and SimpleITK"
    if interface == "library":
        rival = partial(peers.assess, *map(registration.as_image, visits), box, threads, setting.scratch)
        return Trial(call, {name: lambda: [volume for volume, _ in rival()[1]]}, agree)
    paths = [written(setting, f"visit_{number}.nii.gz", visit) for number, visit in enumerate(visits)]
    mine = setting.scratch / "ours"
    theirs = setting.scratch / "theirs"
    if patients:  # the last one's report is checked
        names = [f"P{number}" for number in range(patients)]
        rows = (f'{patient},{paths[0]},"{listed(box)}"\n{patient},{paths[1]},\n' for patient in names)
        (table := setting.scratch / "study.csv").write_text("".join(["patient,scan,box\n", *rows]))
        rival = peers.command(peers.assess_patients, [[paths, box, threads, theirs / patient] for patient in names])
        command = ours(setting, "assess", "--study", table, "-o", mine)
        return Trial(reporting(mine / names[-1], command), {name: reporting(theirs / names[-1], rival)}, agree)
    return Trial(
        reporting(mine, ours(setting, "assess", *paths, "--box", listed(box), "-o", mine)),
        {name: reporting(theirs, peers.command(peers.assess_files, paths, box, threads, theirs))},
        agree,
    )


def growing(setting: Setting, words: str, times: int) -> Process:
    """The scans have a million voxels each, times `times`, and the lesion grows with them."""
    from scipy import ndimage

    side = round(100 * times ** (1 / 3))
    random = np.random.default_rng(setting.seed)
    paths = []
    tissue = 200 + 25 * lesions.pattern((50, 50, 50), 1, setting.seed)
    for visit in range(1 + ("{1}" in words)):
        steps = np.linspace(0, 1, side) ** (1 + 0.03 * visit) * 49.99
        image = (tissue + 60 * lesions.lesion("ball", side=50, scale=0.7)[1])[np.ix_(*[steps.astype(int)] * 3)]
        image = ndimage.uniform_filter(image.astype(np.float32)) + 8 * random.standard_normal(image.shape, np.float32)
        paths.append(written(setting, f"grown_{visit}.nii", image.T))
    box = listed(np.repeat([0.34 * side, 0.66 * side], 3).astype(int))
    out = setting.scratch / f"out_{times}"
    command = (word.format(*paths, box=box) for word in words.split())
    return Process(ours(setting, *command, "-o", out if "assess" in words else f"{out}.nii"))


def cases(setting: Setting) -> Iterator[Case | Growth]:
    warnings.simplefilter("ignore")  # that a contour may leak
    yield from _denoising_cases(setting)
    yield from _registration_cases(setting)
    for lesion in LESIONS:
        for method in ("chan-vese", "geodesic")[: 1 + (lesion in ("sarcoma MR", "2D"))]:
            prepare = partial(segmenting, setting, lesion, method, "library")
            yield Case(f"segment, {method}", lesion, "library", prepare, lesion == "sarcoma CT")
    for lesion in ("sarcoma CT", "2D"):
        yield Case(
            "segment, chan-vese", lesion, "command", partial(segmenting, setting, lesion, "chan-vese", "command")
        )
    for lesion in ("breast MR, 143 voxels", "sarcoma MR", *["sarcoma CT", "clear, 55 voxels wide"] * setting.large):
        yield Case("assess", lesion, "library", partial(assessing, setting, lesion, "library"))
    for lesion in ("breast MR, 143 voxels", "sarcoma MR"):
        yield Case("assess", lesion, "command", partial(assessing, setting, lesion, "command"))
    yield Case(
        "assess, a study", "4 patients", "command", partial(assessing, setting, "breast MR, 143 voxels", "command", 4)
    )
    for lesion, start in (
        ("2D", "point"),
        ("clear, 55 voxels wide", "point"),
        ("sarcoma MR", "point"),
        ("sarcoma MR", "mask"),
    ):
        yield Case(
            f"segment, from a {start}", lesion, "library", partial(segmenting_without_box, setting, lesion, start)
        )
    commands = {
        "denoise, nlm": "denoise {0}",
        "denoise, tv": "denoise {0} --method tv",
        "denoise, blur": "denoise {0} --blur 1",
        "register": "register {0} {1}",
        "segment": "segment {0} --box {box}",
        "assess": "assess {0} {1} --box {box}",
    }
    for feature, words in commands.items():
        yield Growth(feature, "1 million voxels", partial(growing, setting, words))


def _denoising_cases(setting: Setting) -> Iterator[Case]:
    shapes = [shape for shape in SCANS if shape != WHOLE or setting.large]
    jobs = [(shape, method, "rician", "library") for shape in shapes for method in ("nlm", "tv")]
    jobs += [(shape, "blur", "rician", "library") for shape in shapes if shape not in (TWO, SLAB)]
    for method in ("nlm", "tv", "blur"):
        jobs += [(SLICE, method, "poisson", "library"), (TINY, method, "gaussian", "library")]
        jobs += [(shape, method, "rician", "command") for shape in (SLICE, *[WHOLE] * setting.large)]
    jobs += [(shape, blur, "gaussian", "library") for shape in (SLICE, ODD) for blur in ("a smear", "a measured PSF")]
    jobs += [(ODD, "tv", "poisson", "command")]
    for shape, method, noise, interface in jobs:
        prepare = partial(denoising, setting, shape, method, noise, interface)
        yield Case(f"denoise, {method}", f"{shape}, {noise}", interface, prepare, shape == THICK)
    for method in ("nlm", "tv"):
        prepare = partial(denoising, setting, SLAB, method, "gaussian", "library", "strided")
        yield Case(f"denoise, {method}", f"{SLAB}, strided int16", "library", prepare)


def _registration_cases(setting: Setting) -> Iterator[Case]:
    jobs = [(shape, "fluid", "ncc", "library") for shape in SCANS if shape != WHOLE or setting.large]
    jobs += [(shape, "fluid", metric, "library") for shape in (SLICE, THICK) for metric in ("mi", "ssd")]
    jobs += [(SLICE, "rigid", "ncc", "library"), (THICK, "rigid", "mi", "library"), (THICK, "affine", "ncc", "library")]
    jobs += [(shape, "fluid", "ncc", "command") for shape in (SMALL_SLICE, SLICE, THICK, *[WHOLE] * setting.large)]
    for shape, transform, metric, interface in jobs:
        prepare = partial(registering, setting, shape, transform, metric, interface)
        yield Case(
            f"register, {transform}",
            f"{shape}, {metric}",
            interface,
            prepare,
            (transform, metric, interface) == ("fluid", "ncc", "library") and shape in (SLICE, THICK),
        )
