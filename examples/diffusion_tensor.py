"""Fits a diffusion tensor to each voxel, and writes the map of fractional anisotropy (FA).

    python examples/diffusion_tensor.py dwi.nii.gz dwi.bval dwi.bvec -o fa.nii.gz      # needs nibabel
    python examples/diffusion_tensor.py                                                # a phantom

It is the weighted least-squares fit that DIPY's `TensorModel` makes by default. A voxel that can't be fitted gets NaN.
"""

import argparse
import re
import sys
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes import InputError, flow, linalg

Array = NDArray[Any]

LEAST_SIGNAL = 1e-4
LEAST_ATTENUATION = 1e-6
"""DIPY's floors: for a signal, and for a diffusivity times the largest b-value."""
VOXELS_IN_STEP = 2048
LONGEST_TABLE = 5_000_000
ENTRIES = np.array([[0, 1, 3], [1, 2, 4], [3, 4, 5]])
"""Which unknown each entry of the tensor is."""


def design_matrix(b_values: Array, directions: Array) -> Array:
    """log(signal) = design @ (Dxx, Dxy, Dyy, Dxz, Dyz, Dzz, log S0)."""
    x, y, z = directions.T
    products = np.column_stack([x * x, 2 * x * y, y * y, 2 * x * z, 2 * y * z, z * z])
    return np.column_stack([-b_values[:, None] * products, np.ones(len(x))])


def fit(signals: Array, b_values: Array, directions: Array) -> tuple[Array, Array]:
    """From signals (..., volumes), each tensor's eigenvalues (..., 3), ascending, and its eigenvectors, in columns."""
    design = design_matrix(b_values, directions)
    if np.linalg.matrix_rank(design) < 7:
        raise InputError("the gradients don't determine a tensor: that takes six directions and two b-values")
    # In an orthonormal basis, the normal equations are only as ill-conditioned as the weights make them.
    basis, triangle = linalg.qr(design)
    to_tensor = linalg.inv(triangle)[ENTRIES.ravel()].T
    outer_products = (basis[:, :, None] * basis[:, None, :]).reshape(len(basis), 49)
    floor = LEAST_ATTENUATION / -design.min()

    def fit_some(voxels: Array) -> tuple[Array, Array]:
        logs = np.maximum(voxels, LEAST_SIGNAL, dtype=np.float64, order="C")
        np.log(logs, out=logs)
        weights = (logs @ basis) @ (2 * basis.T)  # the squared signals that an unweighted fit predicts
        np.exp(weights, out=weights)
        logs *= weights
        normal = (weights @ outer_products).reshape(-1, 7, 7)
        right = (logs @ basis)[..., None]
        unknowns = linalg.solve(normal, right, assume="pos", errors="nan")[..., 0]
        values, vectors = linalg.eigh((unknowns @ to_tensor).reshape(-1, 3, 3), errors="nan")
        return np.maximum(values, floor), vectors

    order: Any = "F" if signals.flags.f_contiguous else "C"  # NIfTI's order, which then needs no copy
    voxels = signals.reshape(-1, len(design), order=order)
    with np.errstate(all="ignore"):
        parts = list(flow.map(fit_some, np.array_split(voxels, max(1, len(voxels) // VOXELS_IN_STEP))))
    values, vectors = (np.concatenate(each) for each in zip(*parts, strict=True))
    return values.reshape(*signals.shape[:-1], 3, order=order), vectors.reshape(*signals.shape[:-1], 3, 3, order=order)


def fractional_anisotropy(values: Array) -> Array:
    a, b, c = np.moveaxis(values, -1, 0)
    return np.sqrt(((a - b) ** 2 + (b - c) ** 2 + (c - a) ** 2) / (2 * (a * a + b * b + c * c)))


def number_in(field: str) -> float | None:
    try:
        return float(field)
    except ValueError:
        return None


def read_table(path: str) -> Array:
    """Rows of numbers, between spaces, commas or semicolons. Lines that are mostly text, above them, are a title."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LONGEST_TABLE + 1)
    if len(text) > LONGEST_TABLE:
        raise InputError(f"{path} has more than {LONGEST_TABLE:,} characters, too many for a table of gradients")
    rows: list[list[float | None]] = []
    for number, line in enumerate(unicodedata.normalize("NFKC", text).replace("\u2212", "-").splitlines(), 1):
        line = line.partition("#")[0]
        fields = [field.strip('"') for field in re.split(r"[\s,;]+", line) if field.strip('"')]
        row = list(map(number_in, fields))
        if not row or (not rows and 2 * row.count(None) >= len(row)):
            continue
        if re.search(r"\d,\d", line) and re.search(r"\d[\s;]+[-\d]", line):
            raise InputError(f"{path}, line {number}: commas stand inside the numbers; write them with points")
        if None in row:
            raise InputError(f"{path}, line {number}: {fields[row.index(None)]!r} is not a number")
        if rows and len(row) != len(rows[0]):
            raise InputError(f"{path}, line {number}: {len(row)} numbers follow rows of {len(rows[0])}")
        rows.append(row)
    if not rows:
        raise InputError(f"{path} has no numbers")
    return np.array(rows)


def read_gradients(bval: str, bvec: str, volumes: int) -> tuple[Array, Array]:
    """FSL's two files, in rows or in columns."""
    b_values = read_table(bval).ravel()
    directions = read_table(bvec)
    directions = directions if directions.shape[1] == 3 else directions.T
    if len(b_values) != volumes or directions.shape != (volumes, 3):
        raise InputError(
            f"there are {volumes} volumes, but {bval} has {len(b_values)} numbers and {bvec} {directions.shape}"
        )
    if not (b_values >= 0).all():
        raise InputError(f"{bval} has a b-value that is negative or not a number")
    directions = np.nan_to_num(directions)  # some converters write NaN for an unweighted volume
    is_unit = np.abs(np.linalg.norm(directions, axis=1) - 1) <= 0.01
    if len(wrong := np.flatnonzero(~is_unit & (b_values > 50))):
        raise InputError(f"{bvec}: the direction of volume {wrong[0] + 1} does not have length 1")
    return b_values * is_unit, directions * is_unit[:, None]


def phantom(size: int = 40) -> tuple[Array, Array, Array, Array]:
    """Signals, b-values and directions for a ring of fibres in free water, with Rician noise; and its true FA."""
    rng = np.random.default_rng(0)
    b_values = np.r_[0, 0, np.full(40, 1000.0)]
    directions = rng.standard_normal((42, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    x, y, z = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j, -1 : 1 : size * 1j]
    in_ring = np.hypot(np.hypot(x, y) - 0.6, z) < 0.25
    along = np.stack([-y, x, 0 * z], -1) / (np.hypot(x, y)[..., None] + 1e-9)
    diffusivity = np.where(in_ring[..., None], 0.3e-3 + 1.4e-3 * (along @ directions.T) ** 2, 1e-3)
    clean = 1000 * np.exp(-b_values * diffusivity)
    signals = np.hypot(*(10 * rng.standard_normal((2, *clean.shape)) + [clean, 0 * clean]))
    return signals, b_values, directions, in_ring * fractional_anisotropy(np.array([0.3, 0.3, 1.7]))


def fit_files(dwi: str, bval: str, bvec: str, output: str) -> None:
    import nibabel

    try:
        image: Any = nibabel.load(dwi)
    except nibabel.filebasedimages.ImageFileError as error:
        raise InputError(str(error)) from None
    if image.ndim != 4:
        raise InputError(f"{dwi} has the shape {image.shape}, and a diffusion series has four dimensions")
    gradients = read_gradients(bval, bvec, image.shape[3])
    fa = fractional_anisotropy(fit(np.asarray(image.dataobj), *gradients)[0])
    nibabel.save(nibabel.Nifti1Image(fa.astype(np.float32), image.affine), output)
    print(
        f"{output}: {fa.size} voxels, of which {np.isnan(fa).sum()} could not be fitted; mean FA {np.nanmean(fa):.3f}"
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", metavar="DWI BVAL BVEC")
    parser.add_argument("-o", "--output", default="fa.nii.gz")
    options = parser.parse_args(arguments)
    if len(options.files) == 3:
        try:
            fit_files(*options.files, output=options.output)
        except (InputError, OSError, EOFError) as error:
            sys.exit(f"error: {error}")
    elif options.files:
        parser.error("give the image, its b-values and its directions, or none of them")
    else:
        *data, truth = phantom()
        fa = fractional_anisotropy(fit(*data)[0])
        print(f"A phantom of {fa.size} voxels. The fibres' FA is {fa[truth > 0].mean():.3f}, truly {truth.max():.3f}.")


if __name__ == "__main__":
    main(sys.argv[1:])
