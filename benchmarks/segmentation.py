"""The accuracy of `imaging.segment` and `imaging.assess`, beside the peers, as Markdown tables.

    python benchmarks/segmentation.py [--data FOLDER] [tumours | peers | shapes | change ...]

tumours  Dice on the real tumours, from their own boxes and from boxes that are off
peers    the same for scikit-image's and SimpleITK's contours, and for an ellipsoid
shapes   the volume error on well-contrasted lesions of awkward shapes
change   real lesions grown or shrunk by a known warp, moved, and given new noise
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from cases import _imaging_peers as peers
from harness import DATA, ROOT, Setting, table
from scipy import ndimage

from biolanes import InputWarning, imaging

sys.path.append(str(ROOT))
from tests.imaging import lesions

Segmenter = Callable[[imaging.Volume, np.ndarray], np.ndarray]
DRAWS = 3
TUMOURS = ("brain1_mr", "breast1_mr", "sts019_ct", "sts019_mr_t1", "sts019_pet", "sts025_mr_t1")
TUMOURS += ("sts042_ct", "sts042_mr_t1", "sts042_pet")


def tumour(setting: Setting, name: str) -> tuple[imaging.Volume, np.ndarray]:
    """A scan and its published mask. brain1's has two separate lesions, of which this takes the larger."""
    scan, mask = (setting.data(f"imaging/tumours/{name}{end}.nii.gz") for end in ("", "_mask"))
    labels = ndimage.label(imaging.read(mask).data, np.ones((3, 3, 3)))[0]
    return imaging.read(scan), labels == np.bincount(labels[labels > 0]).argmax()


def boxes(mask: np.ndarray) -> dict[str, list[np.ndarray]]:
    exact = lesions.box_of(mask).reshape(2, 3)
    random = np.random.default_rng(7)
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


def others() -> dict[str, Segmenter]:
    return {"An ellipsoid in the box": lambda scan, box: peers.inscribed(scan.shape, box)} | {
        name: lambda scan, box, name=name: peers.segment(scan.data, scan.spacing, box, name) for name in peers.CONTOURS
    }


def ours() -> dict[str, Segmenter]:
    return {
        f"biolanes {method}": lambda scan, box, method=method: imaging.segment(scan, box, method=method).data
        for method in ("chan-vese", "geodesic")
    }


def dice_table(setting: Setting, segmenters: dict[str, Segmenter]) -> None:
    cases = [(scan, mask, boxes(mask)) for scan, mask in (tumour(setting, name) for name in TUMOURS)]

    def rows() -> Iterator[list[str]]:
        for title, run in segmenters.items():
            scores = np.array(
                [
                    [np.mean([lesions.dice(run(scan, box), mask) for box in kind]) for kind in kinds.values()]
                    for scan, mask, kinds in cases
                ]
            )
            yield [title, *(f"{x:.3f}" for x in scores.mean(axis=0)), " ".join(f"{x:.2f}" for x in scores[:, 0])]

    table("Mean Dice, by box", " | ".join(["Method", *cases[0][2], "Exact, by tumour"]), rows())


def shapes_table() -> None:
    kinds = {"Sharp": {}, "Dark": {"contrast": -100}, "Blurred": {"blur": 1.2}, "Noisy": {"noise": 25}}
    kinds |= {"3 mm slices": {"spacing": (0.8, 0.8, 3)}, "Textured": {"texture": 0.2}}

    def row(name: str) -> list[str]:
        errors = []
        for options, widening in [*((options, 0) for options in kinds.values()), ({}, 0.5)]:
            scan, mask = lesions.lesion(name, **options)
            found = imaging.segment(scan, lesions.box_of(mask, widening)).data
            errors.append(f"{found.sum() / mask.sum() - 1:+.0%}")
        box = lesions.box_of(mask)
        return [name, f"{mask.sum() / np.prod(box[3:] - box[:3]):.2f}", *errors]

    table("Volume error", " | ".join(["Shape", "Share of box", *kinds, "Box twice as wide"]), map(row, lesions.SHAPES))


def change_table(setting: Setting) -> None:
    ratios = (0.5, 0.75, 1.0, 1.3, 1.8)

    def errors(name: str, ratio: float) -> list[float]:
        scan, mask = tumour(setting, name)
        visits = lesions.grown(scan, mask, ratio, seed=setting.seed + TUMOURS.index(name))
        found = (imaging.assess(visits, **start) for start in ({"boxes": [lesions.box_of(mask)]}, {"masks": [mask]}))
        return [one.lesions[0].visits[1].volume_change_percent - 100 * (ratio - 1) for one in found]

    found = np.array([[errors(name, ratio) for ratio in ratios] for name in TUMOURS])
    rows = [[name, *(f"{a:+.1f} / {b:+.1f}" for a, b in row)] for name, row in zip(TUMOURS, found, strict=True)]
    sizes = np.abs(found).swapaxes(0, 1).reshape(len(ratios), -1)
    rows += [["Mean size", *sizes.mean(axis=1).round(1)], ["Largest", *sizes.max(axis=1).round(1)]]
    heading = " | ".join(["True change", *(f"{ratio - 1:+.0%}" for ratio in ratios)])
    table("Error in points, from the box / the mask", heading, [*rows, ["Within 5", *(sizes <= 5).sum(axis=1)]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=["tumours", "peers", "shapes", "change"])
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--seed", type=int, default=0, help="for the motion and the noise of the changed lesions")
    options = parser.parse_args()
    warnings.simplefilter("ignore", InputWarning)
    setting = Setting(Path(), options.data, seed=options.seed)
    tables = {
        "tumours": lambda: dice_table(setting, ours()),
        "peers": lambda: dice_table(setting, others()),
        "shapes": shapes_table,
        "change": lambda: change_table(setting),
    }
    for name in options.tables:
        tables[name]()


if __name__ == "__main__":
    main()
