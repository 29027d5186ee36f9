"""The accuracy of `imaging.segment` and `imaging.assess`, beside the peers."""

import warnings
from collections.abc import Callable

import numpy as np
from cases import _imaging_peers as peers
from cases._tumours import lesions, tumour
from harness import Rows, Setting, table

from biolanes import InputWarning, imaging

warnings.simplefilter("ignore", InputWarning)  # that a contour may leak

Segmenter = Callable[[imaging.Volume, np.ndarray], np.ndarray]
DRAWS = 3
RATIOS = (0.5, 0.75, 1.0, 1.3, 1.8)  # of a lesion's volume at two visits
APPEARANCES = {
    "Sharp": {},
    "Dark": {"contrast": -100},
    "Blurred": {"blur": 1.2},
    "Noisy": {"noise": 25},
    "3 mm slices": {"spacing": (0.8, 0.8, 3)},
    "Textured": {"texture": 0.2},
}
TUMOURS = ("brain1_mr", "breast1_mr", "sts019_ct", "sts019_mr_t1", "sts019_pet", "sts025_mr_t1")
TUMOURS += ("sts042_ct", "sts042_mr_t1", "sts042_pet")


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


@table(" | ".join(["Mean Dice, by box", *boxes(np.ones((1, 1, 1), bool))]))
def tumours(setting: Setting) -> Rows:
    """The real tumours, from their own boxes and from boxes that are off."""
    cases = [(scan, mask, boxes(mask)) for scan, mask in (tumour(setting, name) for name in TUMOURS)]
    for title, run in (ours() | others()).items():
        scores = [
            [np.mean([lesions.dice(run(scan, box), mask) for box in kind]) for kind in kinds.values()]
            for scan, mask, kinds in cases
        ]
        yield [title, *(f"{mean:.3f}" for mean in np.mean(scores, axis=0))]


@table(" | ".join(["Volume error", "Share of box", *APPEARANCES, "Box twice as wide"]))
def shapes(setting: Setting) -> Rows:
    """Made lesions of awkward shapes, with good contrast."""
    for name in lesions.SHAPES:
        errors = []
        for options, widening in [*((options, 0) for options in APPEARANCES.values()), ({}, 0.5)]:
            scan, mask = lesions.lesion(name, **options)
            found = imaging.segment(scan, lesions.box_of(mask, widening)).data
            errors.append(f"{found.sum() / mask.sum() - 1:+.0%}")
        box = lesions.box_of(mask)
        yield [name, f"{mask.sum() / np.prod(box[3:] - box[:3]):.2f}", *errors]


@table(" | ".join(["True change", *(f"{ratio - 1:+.0%}" for ratio in RATIOS)]))
def change(setting: Setting) -> Rows:
    """Real lesions that are grown or shrunk by a known warp, moved, and given new noise."""

    def errors(name: str, ratio: float) -> list[float]:
        scan, mask = tumour(setting, name)
        visits = lesions.grown(scan, mask, ratio, seed=setting.seed + TUMOURS.index(name))
        found = (imaging.assess(visits, **start) for start in ({"boxes": [lesions.box_of(mask)]}, {"masks": [mask]}))
        return [one.lesions[0].visits[1].volume_change_percent - 100 * (ratio - 1) for one in found]

    sizes = np.abs([[error for name in TUMOURS for error in errors(name, ratio)] for ratio in RATIOS])
    yield ["Mean error, percentage points", *sizes.mean(axis=1).round(1)]
    yield ["Largest", *sizes.max(axis=1).round(1)]
    yield ["Runs within 5 points", *(sizes <= 5).sum(axis=1)]
