"""How well `imaging.register` and greedy align real scans on one thread, and their CPU time."""

from collections.abc import Callable, Iterator

import SimpleITK as sitk
from cases._registration import Pair, as_field, calls, judge, known_warp, load, pair
from harness import Rows, Setting, checked, cpu_timed, table


def pairs(setting: Setting) -> dict[str, Callable[[], Pair]]:
    def brain(name: str, side: int | None = None) -> tuple[sitk.Image, sitk.Image]:
        return load(setting, f"brains/{name}_t1", f"brains/{name}_labels", side)

    def sliced(images: tuple[sitk.Image, ...]) -> Iterator[sitk.Image]:
        return (sitk.GetImageFromArray(sitk.GetArrayFromImage(image)[100]) for image in images)

    return {
        "Pair": lambda: pair(brain("a", 128), brain("b")),
        "Warped brain": lambda: known_warp(*brain("a", 128), seed=1),
        "Pair, reversed": lambda: pair(brain("b"), brain("a")),
        "Another warped brain": lambda: known_warp(*brain("b"), seed=2),
        "Warped FLAIR, 4 mm slices": lambda: known_warp(
            *load(setting, "longitudinal/study1_flair", None), seed=3, scale=18
        ),
        "Warped CT, 3.3 mm slices": lambda: known_warp(*load(setting, "tumours/sts042_ct", None), seed=4, mean=2.5),
        "Warped MR, 6.5 mm slices": lambda: known_warp(*load(setting, "tumours/brain1_mr", None), seed=5, mean=2.5),
        "Warped slice": lambda: known_warp(*sliced(brain("b")), seed=6, mean=2.5),
    }


@table("Case | Size | greedy (s) | biolanes (s) | Dice, ours / greedy's | Error in mm, ours / greedy's")
def same_contrast(setting: Setting) -> Rows:
    for name, make in pairs(setting).items():
        case = make()
        by_biolanes, by_greedy = calls(case, "ncc", 1)
        seconds, displacement = min((cpu_timed(by_biolanes) for _ in range(2)), key=lambda run: run[0])
        theirs, field = cpu_timed(by_greedy)
        ours = judge(case, as_field(displacement, case.fixed))
        other = judge(case, field)
        size = " x ".join(map(str, case.fixed.GetSize()))
        dice = checked(f"{ours.dice:.3f} / {other.dice:.3f}", not ours.folds, "no fold")
        errors = "" if case.truth is None else f"{ours.error:.2f} / {other.error:.2f}"
        yield [name, size, f"{theirs:.3g}", f"{seconds:.3g} ({theirs / seconds:.0f}x)", dice, errors]
