"""Registration across contrasts, and the realignment of a series, beside ANTs, greedy and DIPY.

Times are CPU seconds on one thread, of one run. `cases/_ants.py` says how ANTs is found.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from cases import _ants
from cases._imaging_peers import greedy, greedy_options
from cases._registration import Pair, as_field, as_volume, field_of, judge, known_warp, load
from harness import Rows, Setting, checked, cpu_timed, table
from scipy import ndimage
from scipy.spatial.transform import Rotation

from biolanes import imaging

HELD_OUT = [2, 6, 10, 14, 18, 22, 26, 34, 38, 50]  # the sarcoma patients with a CT on whom nothing was chosen
FRAMES = 6
Result = tuple[float, Any]


def as_displacements(transform: sitk.Transform, image: sitk.Image) -> sitk.Image:
    grid = image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    return sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *grid)


def by_ants(fixed: sitk.Image, moving: sitk.Image, folder: Path) -> Result:
    sitk.WriteImage(fixed, folder / "fixed.nii")
    sitk.WriteImage(moving, folder / "moving.nii")
    seconds = _ants.run("register", folder)
    warp = sitk.DisplacementFieldTransform(sitk.ReadImage(folder / "ants1Warp.nii.gz", sitk.sitkVectorFloat64))
    affine = sitk.ReadTransform(str(folder / "ants0GenericAffine.mat"))
    return seconds, as_displacements(sitk.CompositeTransform([affine, warp]), fixed)


def by_greedy(fixed: sitk.Image, moving: sitk.Image, folder: Path) -> Result:
    rigid = f"{greedy_options(fixed.GetSize(), 'rigid', 'mi', '100x50x0')} -i fixed moving -o {folder}/rigid.mat"
    fluid = f"{greedy_options(fixed.GetSize(), 'fluid', 'mi')} -i fixed moving -it {folder}/rigid.mat -o field"
    seconds, tool = cpu_timed(lambda: greedy(3, 1, rigid, fluid, fixed=fixed, moving=moving, field=None))
    fields = field_of(np.loadtxt(folder / "rigid.mat"), fixed), sitk.Cast(tool["field"], sitk.sitkVectorFloat64)
    return seconds, as_displacements(sitk.CompositeTransform(list(map(sitk.DisplacementFieldTransform, fields))), fixed)


def by_biolanes(fixed: sitk.Image, moving: sitk.Image, _: Path, transform: str = "fluid") -> Result:
    volumes = as_volume(fixed), as_volume(moving)
    seconds, displacement = cpu_timed(lambda: imaging.register(*volumes, transform=transform, threads=1).displacement)
    return seconds, as_field(displacement, fixed)


def halved(setting: Setting, name: str) -> tuple[sitk.Image, sitk.Image]:
    """A scan and its brighter voxels, at half the size in the plane unless `--large`, since ANTs takes minutes."""
    image = sitk.BinShrink(load(setting, name, None)[0], (1, 1, 1) if setting.large else (2, 2, 1))
    return image, sitk.OtsuThreshold(image, 0, 1)


def brain_pairs(setting: Setting) -> Iterator[tuple[str, Pair, float]]:
    """The truth is the published transform, after a known warp of the FLAIR if there is one."""
    flair, tissue = halved(setting, "contrasts/flair")
    t1, t1_tissue = halved(setting, "contrasts/t1w")
    published = sitk.ReadTransform(str(setting.data("imaging/contrasts/t1w_to_flair.txt")))
    yield "T1 onto FLAIR", Pair(flair, t1, tissue, t1_tissue, as_displacements(published, flair)), 1.5
    warped = known_warp(flair, tissue, seed=setting.seed + 7, mean=4)
    both = sitk.CompositeTransform([published, sitk.DisplacementFieldTransform(warped.truth)])
    yield (
        "The same, warped by 4 mm",
        Pair(warped.fixed, t1, warped.fixed_labels, t1_tissue, as_displacements(both, flair)),
        2,
    )


@table("Case | Error in mm, rigid alone | ANTs | greedy | biolanes | Seconds, ANTs / greedy / biolanes | Gain on ANTs")
def brains(setting: Setting) -> Rows:
    for name, case, most in brain_pairs(setting):
        rigid = judge(case, by_biolanes(case.fixed, case.moving, setting.scratch, "rigid")[1]).error
        results = [tool(case.fixed, case.moving, setting.scratch) for tool in (by_ants, by_greedy, by_biolanes)]
        *theirs, ours = (judge(case, field).error for _, field in results)
        gain = results[0][0] / results[-1][0]
        yield [
            name,
            *(f"{error:.2f}" for error in (rigid, *theirs)),
            checked(f"{ours:.2f}", ours <= most, f"{most} mm"),
            " / ".join(f"{seconds:.2g}" for seconds, _ in results),
            checked(f"{gain:.0f}x", gain >= 20, "20x"),
        ]


@table("Tool | Patients | Tumour's volume after over before, least to most | Its mean shift in mm | Median seconds")
def tumours(setting: Setting) -> Rows:
    tools = {"ANTs": (by_ants, HELD_OUT[:3]), "greedy": (by_greedy, HELD_OUT[:3]), "biolanes": (by_biolanes, HELD_OUT)}
    for name, (tool, patients) in tools.items():
        measures = []
        for patient in patients:
            ct, _ = load(setting, f"sarcomas/sts{patient:03}_ct", None)
            pet, tumour = load(setting, f"sarcomas/sts{patient:03}_pet", f"sarcomas/sts{patient:03}_pet_mask")
            seconds, field = tool(ct, pet, setting.scratch)
            lengths = np.linalg.norm(sitk.GetArrayFromImage(field), axis=-1)
            transforms = sitk.Transform(), sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))
            before, after = (
                sitk.GetArrayFromImage(sitk.Resample(tumour, ct, each, sitk.sitkNearestNeighbor)) > 0
                for each in transforms
            )
            measures.append((after.sum() / before.sum(), lengths[before].mean(), seconds))
        ratios, shifts, times = np.transpose(measures)
        kept = name != "biolanes" or np.abs(ratios - 1).max() <= 0.15
        spread = checked(f"{ratios.min():.2f} to {ratios.max():.2f}", kept, "within 15%")
        yield [name, len(patients), spread, f"{shifts.mean():.1f}", f"{np.median(times):.2g}"]


def moving_brain(setting: Setting) -> tuple[imaging.Series, np.ndarray]:
    """Frames of 3 mm voxels with 2% noise, each sampled from a 1 mm scan that has moved by about 2 mm and 2 degrees."""
    random = np.random.default_rng(setting.seed)
    brain = imaging.read(setting.data("imaging/brains/b_t1.nii.gz"))
    blurred = ndimage.gaussian_filter(brain.data.astype(np.float32), 1.2)
    centre = (brain.affine @ [*np.divide(brain.shape, 2), 1])[:3]
    shape = (64, 64, 40)
    affine = np.diag([3.0, 3, 3, 1])
    affine[:3, 3] = centre - np.multiply(shape, 1.5)
    motions = np.tile(np.eye(4), (FRAMES, 1, 1))
    for motion in motions[1:]:
        motion[:3, :3] = Rotation.from_rotvec(random.normal(0, 0.02, 3)).as_matrix()
        motion[:3, 3] = centre - motion[:3, :3] @ centre + random.normal(0, 1.2, 3)
    matrices = np.linalg.solve(motions @ brain.affine, affine)
    frames = np.stack([ndimage.affine_transform(blurred, each, output_shape=shape, order=1) for each in matrices], -1)
    real, imaginary = random.normal(0, 0.02 * blurred.max(), (2, *frames.shape))
    return imaging.Series(np.hypot(frames + real, imaginary).astype(np.float32, order="F"), affine), motions


@table("Tool | Seconds a frame | Mean error in mm | Worst frame's")
def realignment(setting: Setting) -> Rows:
    from dipy.align import motion_correction
    from dipy.core.gradients import gradient_table

    series, motions = moving_brain(setting)
    voxels = np.argwhere(series[0].data > series[0].data.mean())
    points = series.affine @ np.vstack([voxels.T, np.ones(len(voxels))])
    imaging.write(series, setting.scratch / "series.nii")
    ants_seconds = _ants.run("realign", setting.scratch)
    of_ants = [imaging.read_transform(setting.scratch / f"frame{frame}.mat").affine for frame in range(FRAMES)]
    weightings = gradient_table(np.append(0, np.full(FRAMES - 1, 1000)), bvecs=np.tile([1.0, 0, 0], (FRAMES, 1)))
    dipy_seconds, (_, of_dipy) = cpu_timed(
        lambda: motion_correction(series.data, weightings, affine=series.affine, pipeline=["rigid"])
    )
    imaging.realign(series, threads=1)
    seconds, found = cpu_timed(lambda: imaging.realign(series, threads=1))
    gain = min(ants_seconds, dipy_seconds) / seconds
    for name, spent, transforms in (
        ("None", 0, np.eye(4)),
        ("ANTs", ants_seconds, of_ants),
        ("DIPY", dipy_seconds, np.moveaxis(of_dipy, -1, 0)),
        ("biolanes", seconds, found.transforms),
    ):
        errors = np.linalg.norm((transforms - motions) @ points, axis=1).mean(axis=1)[1:]
        ours = name == "biolanes"
        speed = f"{spent / FRAMES:.2g}" + checked(f" ({gain:.0f}x)", gain >= 10, "10x") * ours
        yield [
            name,
            speed,
            f"{errors.mean():.2f}",
            checked(f"{errors.max():.2f}", not ours or errors.max() <= 0.2, "0.2 mm"),
        ]
