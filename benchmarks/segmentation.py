"""The accuracy of `imaging.segment` and `imaging.assess`, beside the peers, as Markdown tables.

    python benchmarks/segmentation.py [--data FOLDER] [tumours | peers | shapes | change ...]

tumours  Dice on the real tumours, from their own boxes and from boxes that are off
peers    the same for scikit-image's and SimpleITK's contours, and for an ellipsoid
shapes   the volume error on well-contrasted lesions of awkward shapes
change   real lesions grown or shrunk by a known warp, moved, and given new noise
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from biolanes import InputWarning, imaging

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
from tests.imaging import lesions  # noqa: E402

Segmenter = Callable[[imaging.Volume, np.ndarray], np.ndarray]
DRAWS = 3


def tumours(data: Path) -> Iterator[tuple[str, imaging.Volume, np.ndarray]]:
    """brain1's mask has two separate lesions, of which this takes the larger."""
    for path in sorted((data / "tumours").glob("*_mask.nii.gz")):
        name = path.name.removesuffix("_mask.nii.gz")
        labels = ndimage.label(imaging.read(path).data, np.ones((3, 3, 3)))[0]
        yield name, imaging.read(path.with_name(f"{name}.nii.gz")), labels == np.bincount(labels[labels > 0]).argmax()


def boxes(mask: np.ndarray) -> dict[str, list[np.ndarray]]:
    exact, random = lesions.box_of(mask).reshape(2, 3), np.random.default_rng(7)
    tenth = (exact[1] - exact[0]) / 10
    moves = {
        "Exact": [0],
        "10% larger": [tenth * [[-0.5], [0.5]]],
        "10% smaller": [tenth * [[0.5], [-0.5]]],
        "Each face within 10%": tenth * random.uniform(-1, 1, (DRAWS, 2, 3)),
        "Moved 10%, one axis": tenth * np.eye(3) * random.choice([-1, 1], 3),
        "Moved 10%, all axes": tenth * random.choice([-1, 1], (DRAWS, 3)),
        "Each face 10% out": [tenth * [[-1], [1]]],
    }
    return {name: [np.clip(np.rint(exact + move), 0, mask.shape).astype(int) for move in moves[name]] for name in moves}


def inscribed(shape: tuple[int, ...], box: np.ndarray, scale: float = 1) -> np.ndarray:
    offsets = (np.indices(shape).T + 0.5 - box.mean(axis=0)) / (box[1] - box[0]) * 2
    return scale > np.linalg.norm(offsets, axis=-1).T


def on_cubic_voxels(contour: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Segmenter:
    """The peers take no spacing. They get 1.5 times the box on 36^3 voxels, and start from 60% of its ellipsoid."""

    def run(scan: imaging.Volume, box: np.ndarray) -> np.ndarray:
        extent = 1.5 * (box[1] - box[0])
        steps = np.prod(extent * scan.spacing) ** (1 / 3) / 36 / np.array(scan.spacing)
        shape, corner = tuple(np.ceil(extent / steps).astype(int)), box.mean(axis=0) - extent / 2 - 0.5
        values = ndimage.affine_transform(scan.data.astype(np.float32), steps, corner, shape, order=1, mode="nearest")
        low, high = np.percentile(values, (1, 99))
        found = contour(
            np.clip((values - low) / (high - low), 0, 1), inscribed(shape, np.array([(0, 0, 0), shape]), 0.4)
        )
        return ndimage.affine_transform(found.astype(np.float32), 1 / steps, -corner / steps, scan.shape, order=1) > 0.5

    return run


def peers() -> dict[str, Segmenter]:
    import SimpleITK as sitk
    from skimage.segmentation import morphological_chan_vese

    def geodesic(values: np.ndarray, start: np.ndarray) -> np.ndarray:
        edges = ndimage.gaussian_gradient_magnitude(values, 1)
        speed = sitk.GetImageFromArray(1 / (1 + (edges / np.median(edges)) ** 2).astype(np.float32))
        level = (ndimage.distance_transform_edt(~start) - ndimage.distance_transform_edt(start)).astype(np.float32)
        found = sitk.GeodesicActiveContourLevelSet(sitk.GetImageFromArray(level), speed, 0, 1, 0.5, 1, 60)
        return sitk.GetArrayFromImage(found) < 0

    return {
        "Ellipsoid in the box": lambda scan, box: inscribed(scan.shape, box),
        "scikit-image Chan-Vese, 8 steps": on_cubic_voxels(
            lambda image, start: morphological_chan_vese(image, 8, start)
        ),
        "SimpleITK geodesic, 60 steps": on_cubic_voxels(geodesic),
    }


def ours() -> dict[str, Segmenter]:
    return {
        f"biolanes {method}": lambda scan, box, method=method: imaging.segment(scan, box, method=method).data > 0
        for method in ("chan-vese", "geodesic")
    }


def dice_table(data: Path, segmenters: dict[str, Segmenter]) -> None:
    cases = [(name, scan, mask, boxes(mask)) for name, scan, mask in tumours(data)]
    print("| Mean Dice |", " | ".join(cases[0][3]), "| Seconds each | Exact, by tumour |\n" + "|---" * 10 + "|")
    for title, run in segmenters.items():
        started = time.perf_counter()
        scores = np.array(
            [
                [np.mean([lesions.dice(run(scan, box), mask) for box in kind]) for kind in kinds.values()]
                for _, scan, mask, kinds in cases
            ]
        )
        seconds = (time.perf_counter() - started) / sum(len(kind) for case in cases for kind in case[3].values())
        means, each = (" | ".join(f"{x:.3f}" for x in scores.mean(axis=0)), " ".join(f"{x:.2f}" for x in scores[:, 0]))
        print(f"| {title} | {means} | {seconds:.2f} | {each} |", flush=True)


def shapes_table() -> None:
    settings = {"Sharp": {}, "Dark": {"contrast": -100}, "Blurred": {"blur": 1.2}, "Noisy": {"noise": 25}}
    settings |= {"3 mm slices": {"spacing": (0.8, 0.8, 3)}, "Textured": {"texture": 0.2}}
    print("| Volume error | Share of box |", " | ".join(settings), "| Box twice as wide |\n" + "|---" * 9 + "|")
    for name in lesions.SHAPES:
        errors = []
        for options, widening in [*((options, 0) for options in settings.values()), ({}, 0.5)]:
            scan, mask = lesions.lesion(name, **options)
            found = imaging.segment(scan, lesions.box_of(mask, widening)).data
            errors.append(f"{found.sum() / mask.sum() - 1:+.0%}")
        box = lesions.box_of(mask)
        print(f"| {name} | {mask.sum() / np.prod(box[3:] - box[:3]):.2f} |", " | ".join(errors), "|", flush=True)


def change_table(data: Path) -> None:
    ratios = (0.5, 0.75, 1.0, 1.3, 1.8)
    print("| Error in points, from the box / the mask |", " | ".join(f"{ratio - 1:+.0%}" for ratio in ratios), "|")
    print("|---" * (len(ratios) + 1) + "|")
    for number, (name, scan, mask) in enumerate(tumours(data)):
        cells = []
        for ratio in ratios:
            visits = lesions.grown(scan, mask, ratio, seed=number)
            starts = {"boxes": [lesions.box_of(mask)]}, {"masks": [mask]}
            changes = (imaging.assess(visits, **start).lesions[0].visits[1].volume_change_percent for start in starts)
            cells.append(" / ".join(f"{change - 100 * (ratio - 1):+.1f}" for change in changes))
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["tumours", "peers", "shapes", "change"])
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data" / "imaging")
    options = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    tables = {
        "tumours": lambda: dice_table(options.data, ours()),
        "peers": lambda: dice_table(options.data, peers()),
        "shapes": shapes_table,
        "change": lambda: change_table(options.data),
    }
    for name in options.tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
