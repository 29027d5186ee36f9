"""Other programs' reconstructions. Projections are `[view, row, column]`, volumes `[x, y, z]`, and a voxel is 1 wide.

As a program, it is a user's whole script: `python _reconstruction_peers.py FUNCTION RAW.npz OUT.npy JSON_OPTIONS`.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

SART_SWEEPS = 20
RTK_SWEEPS = 5
BART_ITERATIONS = {2: 100, 3: 50}


def _by_slices(solve: Callable[[np.ndarray], np.ndarray], integrals: np.ndarray, threads: int) -> np.ndarray:
    with ThreadPoolExecutor(threads) as pool:
        return np.stack(list(pool.map(solve, np.ascontiguousarray(integrals.transpose(1, 0, 2)))), axis=-1)


def _astra_projector(size: int, pixel: float, angles: np.ndarray, *distances: float) -> tuple[Any, Any, int]:
    import astra

    volume = astra.create_vol_geom(size, size, *(sign * size * pixel / 2 for sign in (-1, 1, -1, 1)))
    if distances:
        views = astra.create_proj_geom(
            "fanflat", pixel * sum(distances) / distances[0], size, np.radians(angles), *distances
        )
    else:
        views = astra.create_proj_geom("parallel", pixel, size, np.radians(angles))
    return volume, views, astra.create_projector("line_fanflat" if distances else "linear", views, volume)


def astra_projections(fine: np.ndarray, angles: np.ndarray, *distances: float) -> np.ndarray:
    """Of a volume whose voxels, like the detector's columns, are half as wide."""
    import astra

    projector = _astra_projector(len(fine), 0.5, angles, *distances)[2]
    return np.stack([astra.create_sino(plane[::-1].copy(), projector)[1] for plane in fine.T], axis=1)


def astra_ct(
    integrals: np.ndarray, angles: np.ndarray, distances: Any, threads: int, weight: float | None = None
) -> np.ndarray:
    """FBP, or with a weight, non-negative SART with scikit-image's TV after each sweep."""
    import astra

    volume, views, projector = _astra_projector(integrals.shape[2], 1.0, angles, *distances)

    def solve(sinogram: np.ndarray) -> np.ndarray:
        image = np.zeros((len(sinogram.T),) * 2, np.float32)
        data = astra.data2d.link("-sino", views, sinogram), astra.data2d.link("-vol", volume, image)
        settings = {"ProjectorId": projector, "ProjectionDataId": data[0], "ReconstructionDataId": data[1]}
        if weight is None:
            astra.algorithm.run(algorithm := astra.algorithm.create({"type": "FBP", **settings}))
        else:
            from skimage.restoration import denoise_tv_chambolle

            algorithm = astra.algorithm.create({"type": "SART", "option": {"MinConstraint": 0}, **settings})
            for _ in range(SART_SWEEPS):
                astra.algorithm.run(algorithm, len(angles))
                image[...] = denoise_tv_chambolle(image, weight)
        astra.algorithm.delete(algorithm)
        astra.data2d.delete(list(data))
        return image[::-1].T

    return _by_slices(solve, integrals, threads)


def iradon(integrals: np.ndarray, angles: np.ndarray, distances: Any, threads: int) -> np.ndarray:
    """scikit-image's FBP. It puts the axis on the middle of a pixel, so it suits a detector of odd width."""
    from skimage import transform

    return _by_slices(lambda sinogram: transform.iradon(sinogram.T, angles)[::-1].T, integrals, threads)


def rtk_ct(
    integrals: np.ndarray, angles: np.ndarray, distances: Any, threads: int, weight: float | None = None
) -> np.ndarray:
    """RTK's FDK, or with a weight, its non-negative ordered-subset SART with scikit-image's TV after each sweep."""
    import itk
    from itk import RTK

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(threads)
    (_, rows, size) = integrals.shape
    pixel = sum(distances) / distances[0]
    geometry = RTK.ThreeDCircularProjectionGeometry.New()
    for angle in angles:
        geometry.AddProjection(distances[0], sum(distances), angle)

    def centred(array: np.ndarray, spacing: tuple[float, ...]) -> Any:
        image = itk.image_from_array(array)
        image.SetSpacing(spacing)
        image.SetOrigin([-step * (count - 1) / 2 for step, count in zip(spacing, array.shape[::-1], strict=True)])
        return image

    # It interpolates between rows, and SART needs all that the rays pass through.
    more = 0 if weight is None else rows // 8
    views = centred(np.pad(integrals, ((0, 0), (2, 2), (0, 0)), "edge"), (pixel, pixel, 1.0))
    volume = np.zeros((size, rows + 2 * more, size), np.float32)
    kind = itk.Image[itk.F, 3]
    for _ in range(1 if weight is None else RTK_SWEEPS):
        if weight is None:
            solver = RTK.FDKConeBeamReconstructionFilter[kind].New()
        else:
            solver = RTK.SARTConeBeamReconstructionFilter[kind, kind].New(
                NumberOfIterations=1, Lambda=1.0, EnforcePositivity=True
            )
        solver.SetInput(0, centred(volume, (1.0, 1.0, 1.0)))
        solver.SetInput(1, views)
        solver.SetGeometry(geometry)
        solver.Update()
        volume = itk.array_from_image(solver.GetOutput())
        if weight is not None:
            from skimage.restoration import denoise_tv_chambolle

            volume = denoise_tv_chambolle(volume, weight)
    return volume[::-1, more : more + rows].transpose(2, 0, 1)


def write_cfl(stem: Path, kspace: np.ndarray) -> None:
    """From `[coil, ...]`. With one coil it also writes the map, of ones, that BART asks for."""
    shape = (*kspace.shape[1:], 1)[:3] + kspace.shape[:1]
    for name, array in [(stem, kspace), (f"{stem}-maps", np.ones_like(kspace))][: 1 + (len(kspace) == 1)]:
        Path(f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, shape))}\n")
        np.moveaxis(array, 0, -1).T.tofile(f"{name}.cfl")


def bart(stem: Path, shape: tuple[int, ...], penalty: str, weight: float, threads: int) -> np.ndarray:
    """`pics` with the penalty T or W, after `ecalib` if there are several coils. `shape` starts with the coils."""
    axes = len(shape) - 1
    maps = f"{stem}-maps"
    image = f"{stem}-image"
    pics = ["pics", "-S", "-i", BART_ITERATIONS[axes], "-R", f"{penalty}:{2**axes - 1}:0:{weight}", stem, maps, image]
    for words in [["ecalib", "-m1", stem, maps], pics][shape[0] == 1 :]:
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run(["bart", *map(str, words)], check=True, capture_output=True, env=environment)
    found = np.fromfile(f"{image}.cfl", np.complex64).reshape(shape[1:], order="F")
    return np.roll(
        found, [-(size % 2) for size in found.shape], tuple(range(axes))
    )  # its centre of an odd axis is later


def write_radial(stem: Path, samples: np.ndarray, positions: np.ndarray) -> None:
    """From `[coil, spoke, sample]` and `[spoke, sample, 2]`."""
    trajectory = np.pad(positions, [(0, 0), (0, 0), (0, 1)]).astype(np.complex64)
    for name, array in ((stem, samples[..., None]), (f"{stem}-trajectory", trajectory)):
        Path(f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape[::-1]))}\n")
        array.tofile(f"{name}.cfl")


def bart_radial(stem: Path, size: int, penalty: str, weight: float, iterations: int, threads: int) -> np.ndarray:
    """`pics`, with `ecalib`'s maps from the centre of the inverse `nufft`."""
    trajectory = f"{stem}-trajectory"
    low, centre, padded, maps, image = (f"{stem}-{name}" for name in ("low", "centre", "padded", "maps", "image"))
    steps = [
        ["nufft", "-i", "-t", "-d", "24:24:1", f"{stem}-near-trajectory", f"{stem}-near", low],
        ["fft", "-u", 3, low, centre],
        ["resize", "-c", 0, size, 1, size, centre, padded],
        ["ecalib", "-m1", padded, maps],
        ["pics", "-S", "-e", "-i", iterations, "-R", f"{penalty}:3:0:{weight}", "-t", trajectory, stem, maps, image],
    ]
    for words in steps:
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run(["bart", *map(str, words)], check=True, capture_output=True, env=environment)
    return np.fromfile(f"{image}.cfl", np.complex64).reshape(size, size, order="F")


def sigpy(kspace: np.ndarray, weight: float, share: float | None = None) -> np.ndarray:
    """Its L1-wavelet reconstruction, or IHT from its operators, which keeps `share` wavelets for each sample."""
    import sigpy
    from sigpy.mri import app, linop

    maps = np.ones_like(kspace) if len(kspace) == 1 else app.EspiritCalib(kspace, show_pbar=False).run()
    steps = BART_ITERATIONS[kspace.ndim - 1]
    if share is None:
        return app.L1WaveletRecon(kspace, maps, weight, max_iter=steps, show_pbar=False).run()
    sampled = kspace.any(axis=0)
    wavelets = sigpy.linop.Wavelet(kspace.shape[1:])
    encode = linop.Sense(maps, weights=sampled.astype(np.float32))
    kept = round(share * sampled.sum())
    image = encode.H(kspace)
    for _ in range(steps // 2):
        found = wavelets(image - encode.H(encode(image) - kspace))
        image = wavelets.H(sigpy.hard_thresh(np.partition(np.abs(found), -kept, axis=None)[-kept], found))
    return image


if __name__ == "__main__":
    function, raw, out, options = sys.argv[1:]
    with np.load(raw) as arrays:
        np.save(out, globals()[function](arrays["projections"], arrays["angles"], **json.loads(options)))
