"""Arrays of patches and label volumes, in the layouts of PanNuke, CoNIC, Cellpose and StarDist."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from scipy import spatial

SIDE = 256
TISSUES = ("Breast", "Colon", "Lung", "Skin")


def _windows(data: Path, count: int, seed: int) -> Any:
    """Yields two algorithms' labels in random windows of a real tile, with made-up classes."""
    random = np.random.default_rng(seed)
    tiles = [tifffile.imread(data / f"pathology/sccg/derived_labels_alg{number}.tif") for number in (1, 2)]
    regions = random.integers(1, 6, (32, 32)).repeat(128, 0).repeat(128, 1)
    classes = []
    for tile in tiles:
        of_label = np.zeros(tile.max() + 1, np.uint8)
        of_label[tile] = regions  # so that the two sides mostly agree
        of_label[0] = 0
        classes.append(of_label[tile])
    for top, left in random.integers(0, len(tiles[0]) - SIDE, (count, 2)):
        window = np.s_[top : top + SIDE, left : left + SIDE]
        yield [(tile[window], own[window]) for tile, own in zip(tiles, classes, strict=True)]


def _as_pannuke(labels: Any, classes: Any) -> Any:
    return np.dstack([*(labels * (classes == number) for number in range(1, 6)), labels == 0])


def _in_sequence(labels: Any, _: Any) -> Any:
    """Cellpose's code needs labels without gaps."""
    return np.cumsum(np.bincount(labels.ravel()) > 0, dtype=np.uint16)[labels] - 1


LAYOUTS: dict[str, Callable[[Any, Any], Any]] = {
    "pannuke": _as_pannuke,
    "conic": lambda labels, classes: np.dstack([labels, classes]),
    "cellpose": _in_sequence,
}


def write_patches(folder: Path, data: Path, protocol: str, count: int, seed: int) -> list[Path]:
    """Writes `true/masks.npy`, `pred/masks.npy` and `true/types.npy`."""
    paths = [folder / side / "masks.npy" for side in ("true", "pred")]
    arrays: list[Any] = []
    for number, sides in enumerate(_windows(data, count, seed)):
        for side, path in enumerate(paths):
            patch = LAYOUTS[protocol](*sides[side])
            if not number:
                path.parent.mkdir(parents=True, exist_ok=True)
                arrays.append(np.lib.format.open_memmap(path, "w+", np.uint16, (count, *patch.shape)))
            arrays[side][number] = patch
    np.save(folder / "true/types.npy", np.resize(TISSUES, count))
    return paths


def write_volumes(folder: Path, side: int, seed: int) -> list[Path]:
    """Writes two volumes of 32-bit labels, in which crowded nuclei about 24 voxels wide are moved and lost."""
    random = np.random.default_rng(seed)
    block = 128
    centres = random.uniform(0, block, (110, 3))
    voxels = np.indices((block,) * 3).reshape(3, -1).T
    paths = [folder / "true.npy", folder / "pred.npy"]
    for path, own in zip(paths, (centres, centres[5:] + random.normal(0, 1.5, (105, 3))), strict=True):
        distances, nearest = spatial.KDTree(own).query(voxels, distance_upper_bound=12)
        labels = np.where(np.isfinite(distances), nearest + 1, 0).reshape((block,) * 3).astype(np.int32)
        volume = np.lib.format.open_memmap(path, "w+", np.int32, (side,) * 3)
        for number, corner in enumerate(np.ndindex((side // block,) * 3)):
            volume[tuple(np.s_[at * block : (at + 1) * block] for at in corner)] = labels + 110 * number * (labels > 0)
    return paths
