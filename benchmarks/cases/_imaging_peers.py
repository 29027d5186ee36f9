"""What users of DIPY, scikit-image, SimpleITK and greedy would write. Each function imports only what it needs.

As a script, it runs the function that its first argument names, on the JSON list that is its second.
"""

import io
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray


def command(function: Callable[..., None], *arguments: Any) -> list[str]:
    return [sys.executable, __file__, function.__name__, json.dumps(arguments, default=str)]


# Restoration. The peers are told the noise's model and its sigma.


def dipy_nlmeans(image: Array, sigma: float, threads: int) -> Array:
    from dipy.denoise.nlmeans import nlmeans

    return nlmeans(np.atleast_3d(image), sigma, rician=False, num_threads=threads).reshape(image.shape)


def skimage_nlmeans(image: Array, sigma: float, threads: int) -> Array:
    from skimage.restoration import denoise_nl_means

    patch, distance = (5, 5) if image.ndim == 2 else (3, 2)  # about as many neighbours as biolanes has
    return denoise_nl_means(image, patch, distance, 0.8 * sigma, sigma=sigma)


def skimage_chambolle(image: Array, sigma: float, threads: int) -> Array:
    from skimage.restoration import denoise_tv_chambolle

    return denoise_tv_chambolle(image, 0.6 * sigma)


def skimage_bregman(image: Array, sigma: float, threads: int) -> Array:
    from skimage.restoration import denoise_tv_bregman

    scale = np.float32(0.05 / sigma)  # its tolerance and its splitting suit intensities of about 1
    return denoise_tv_bregman(image * scale, 12) / scale


DENOISERS = {
    "DIPY nlmeans": dipy_nlmeans,
    "scikit-image nl_means": skimage_nlmeans,
    "scikit-image Chambolle": skimage_chambolle,
    "scikit-image Bregman": skimage_bregman,
}
LUCY = "scikit-image Richardson-Lucy"


def restore(image: Array, peer: str, noise: str, sigma: float, threads: int, kernel: Any = None) -> Array:
    image = image.astype(np.float32, copy=False)
    if peer == LUCY:
        from skimage.restoration import richardson_lucy

        return richardson_lucy(np.maximum(image, 0), np.array(kernel, np.float32), 10, clip=False)
    if noise == "poisson":
        gain = np.float32(sigma**2 / image.mean())
        return (DENOISERS[peer](2 * np.sqrt(image / gain + 3 / 8), 1.0, threads) ** 2 / 4 - 1 / 8) * gain
    out = DENOISERS[peer](image, sigma, threads)
    return np.sqrt(np.maximum(out**2 - 2 * sigma**2, 0)) if noise == "rician" else out


def restore_file(source: str, destination: str, *arguments: Any) -> None:
    import nibabel

    scan = nibabel.load(source)
    out = restore(scan.get_fdata(dtype=np.float32), *arguments)
    nibabel.Nifti1Image(out.astype(np.float32), scan.affine).to_filename(destination)


# Registration


def greedy(dimensions: int, threads: int, *commands: str, **images: Any) -> Any:
    """An image that is given as None is a result, which the returned object has as an item."""
    import picsl_greedy

    tool = getattr(picsl_greedy, f"Greedy{dimensions}D")()
    saved = os.dup(1)
    nothing = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nothing, 1)  # it prints from C too
    try:
        for words in commands:
            named = {name: images.pop(name) for name in words.split() if name in images}
            tool.execute(f"-V 0 -float -threads {threads} {words}", out=io.StringIO(), **named)
    finally:
        os.dup2(saved, 1)
        os.close(saved)
        os.close(nothing)
    return tool


def worthwhile(threads: int, image: Any) -> int:
    """On a small SimpleITK image, greedy is several times faster on one thread than on two."""
    return threads if image.GetNumberOfPixels() > 2**19 else 1


def greedy_options(size: tuple[int, ...], transform: str, metric: str, steps: str = "100x50x10") -> str:
    """Those of its manual, without the levels at which the image would have under four slices, which it refuses."""
    measure = {"ncc": f"NCC {'x'.join('2' * len(size))}", "mi": "NMI", "ssd": "SSD"}[metric]
    stage = {"rigid": "-a -dof 6 -ia-identity", "affine": "-a -dof 12 -ia-identity", "fluid": ""}[transform]
    return f"{stage} -m {measure} -n {'x'.join(steps.split('x')[-(min(size) // 4).bit_length() :])}"


def register_files(dimensions: int, threads: int, *commands: str) -> None:
    greedy(dimensions, threads, *commands)


# Segmentation


def inscribed(shape: tuple[int, ...], box: Array, scale: float = 1) -> Array:
    """The ellipsoid in a box of `[low or high, axis]`."""
    axes = np.ogrid[tuple(map(slice, shape))]
    parts = zip(axes, box.mean(axis=0), box[1] - box[0], strict=True)
    return sum(((axis + 0.5 - middle) / side * 2) ** 2 for axis, middle, side in parts) < scale**2


def skimage_chan_vese(values: Array, start: Array, side: float) -> Array:
    from skimage.segmentation import morphological_chan_vese

    return morphological_chan_vese(values, round(side * 8 / 36), start)


def itk_geodesic(values: Array, start: Array, side: float) -> Array:
    import SimpleITK as sitk

    edges = sitk.GetArrayFromImage(sitk.GradientMagnitudeRecursiveGaussian(sitk.GetImageFromArray(values), 1))
    speed = sitk.GetImageFromArray(1 / (1 + (edges / np.median(edges)) ** 2))
    level = sitk.SignedMaurerDistanceMap(sitk.GetImageFromArray(start.view(np.uint8)), squaredDistance=False)
    found = sitk.GeodesicActiveContourLevelSet(level - 0.5, speed, 0, 1, 0.5, 1, round(side * 60 / 36))
    return sitk.GetArrayFromImage(found) < 0


CONTOURS = {"scikit-image Chan-Vese": skimage_chan_vese, "SimpleITK geodesic": itk_geodesic}


def segment(image: Array, spacing: Any, corners: Any, peer: str, rough: Array | None = None) -> Array:
    """The contours get 1.5 times the box, on cubic voxels, and start from 60% of its ellipsoid, or `rough`.

    They leak if they run on, so they stop after the best number of steps for the real tumours, scaled to the box.
    They shrink a lesion of a few voxels to nothing, so a small box is enlarged to 36 voxels a side.
    """
    from scipy import ndimage

    box = np.reshape(corners, (2, -1))
    margin = (box[1] - box[0] + 3) // 4
    low = np.maximum(box[0] - margin, 0)
    high = np.minimum(box[1] + margin, image.shape)
    part = tuple(map(slice, low, high))
    zoom = np.array(spacing) / np.prod(spacing) ** (1 / image.ndim)
    zoom *= max(36 / np.prod(high - low) ** (1 / image.ndim), 1)
    shape = np.maximum(np.rint((high - low) * zoom), 4)
    grid: dict[str, Any] = {"order": 1, "mode": "nearest", "grid_mode": True}
    values = image[part].astype(np.float32)
    if resampled := (shape != high - low).any():
        values = ndimage.zoom(values, shape / (high - low), **grid)
    darkest, brightest = np.percentile(values, (1, 99)).tolist()
    if rough is None:
        start = inscribed(values.shape, (box - low) * shape / (high - low), 0.6)
    else:
        start = ndimage.zoom(rough[part], shape / (high - low), **grid | {"order": 0})
    values = np.clip((values - darkest) / (brightest - darkest), 0, 1)
    found = CONTOURS[peer](values, start, values.size ** (1 / image.ndim)).astype(np.float32)
    mask = np.zeros(image.shape, np.uint8)
    mask[part] = (ndimage.zoom(found, (high - low) / shape, **grid) if resampled else found) > 0.5
    return mask


def grow_region(image: Any, point: list[int]) -> Array:
    """In a SimpleITK image."""
    import SimpleITK as sitk

    return sitk.GetArrayFromImage(sitk.ConfidenceConnected(image, [point], 2, 3.0, 2)).T


def segment_file(source: str, destination: str, corners: list[int], peer: str) -> None:
    import nibabel

    scan = nibabel.load(source)
    mask = segment(np.asanyarray(scan.dataobj), scan.header.get_zooms(), corners, peer)
    nibabel.Nifti1Image(mask, scan.affine).to_filename(destination)


# Assessment. No peer does all of it, so this is the shortest way there with them.


def assess(before: Any, after: Any, corners: list[int], threads: int, scratch: str) -> tuple[list[Any], list[Any]]:
    """Each SimpleITK image's mask, and its volume in mL and its longest diameter.

    The baseline is outlined. The scans are aligned rigidly, and a deformation of the surroundings carries the outline.
    """
    import SimpleITK as sitk

    voxels = sitk.GetArrayViewFromImage(before).T
    axes = before.GetDimension()
    mask = sitk.GetImageFromArray(segment(voxels, before.GetSpacing(), corners, "scikit-image Chan-Vese").T)
    mask.CopyInformation(before)
    box = np.reshape(corners, (2, -1))
    margin = np.maximum(box[1] - box[0], 4)
    part = tuple(map(slice, np.maximum(box[0] - margin, 0).tolist(), (box[1] + margin).tolist()))
    near = after[part]
    rigid = f"{scratch}/rigid.mat"
    carried = greedy(
        axes,
        worthwhile(threads, near),
        f"{greedy_options(after.GetSize(), 'rigid', 'ncc', '100x50x0')} -i after before -o {rigid}",
        f"{greedy_options(near.GetSize(), 'fluid', 'ncc')} -i near before -it {rigid} -o field",
        f"-rf near -ri LINEAR -rm share carried -r field {rigid}",
        before=before,
        after=after,
        near=near,
        share=sitk.Cast(mask, sitk.sitkFloat32),
        field=None,
        carried=None,
    )["carried"]
    masks = [mask, sitk.Resample(carried > 0.5, after, sitk.Transform(), sitk.sitkNearestNeighbor)]
    sizes = []
    for one in masks:
        shapes = sitk.LabelShapeStatisticsImageFilter()
        shapes.ComputeFeretDiameterOn()
        shapes.Execute(one)
        sizes.append((shapes.GetPhysicalSize(1) / 1000, shapes.GetFeretDiameter(1)))
    return masks, sizes


def assess_files(paths: list[str], corners: list[int], threads: int, folder: str) -> None:
    """It also writes the masks, the sizes, and one picture with each scan's outline in three planes."""
    import SimpleITK as sitk
    from matplotlib.figure import Figure

    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    os.makedirs(folder, exist_ok=True)
    scans = [sitk.ReadImage(path, sitk.sitkFloat32) for path in paths]
    masks, sizes = assess(*scans, corners, threads, folder)
    figure = Figure((9, 6))
    for visit, (row, scan, mask) in enumerate(zip(figure.subplots(2, 3), scans, masks, strict=True)):
        sitk.WriteImage(mask, f"{folder}/mask_{visit}.nii.gz")
        values = sitk.GetArrayViewFromImage(scan)
        inside = sitk.GetArrayViewFromImage(mask)
        for axis, (axes, middle) in enumerate(zip(row, np.argwhere(inside).mean(axis=0).astype(int), strict=True)):
            axes.imshow(values.take(middle, axis), cmap="gray")
            axes.contour(inside.take(middle, axis), [0.5])
    figure.savefig(f"{folder}/report.png", dpi=160)
    with open(f"{folder}/report.json", "w") as report:
        json.dump({"lesions": [{"visits": [{"volume_ml": volume} for volume, _ in sizes]}]}, report)


def assess_patients(patients: list[list[Any]]) -> None:
    for arguments in patients:
        assess_files(*arguments)


if __name__ == "__main__":
    globals()[sys.argv[1]](*json.loads(sys.argv[2]))
