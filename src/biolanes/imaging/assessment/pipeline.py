"""`assess`: from scans to a response.

The scans are read and aligned with the baseline. Then the lesions are measured where the user has marked them, in the
order of the visits, and followed from there to the other visits. Only the surroundings of a lesion are restored and
searched, so the cost barely depends on the scans' size.
"""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.assessment import findings, labels, plan, recist, views
from biolanes.imaging.assessment.alignment import SAME, Alignment, align
from biolanes.imaging.assessment.findings import Scene
from biolanes.imaging.assessment.following import boxes as boxed
from biolanes.imaging.assessment.following import deciding
from biolanes.imaging.assessment.labels import Known, Marked
from biolanes.imaging.assessment.measures import axial_axis
from biolanes.imaging.assessment.plan import Plan
from biolanes.imaging.assessment.records import Finding
from biolanes.imaging.assessment.results import Assessment
from biolanes.imaging.assessment.summary import summarise
from biolanes.imaging.formats.masks import read_mask
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.options import chosen
from biolanes.imaging.raw import read_scan
from biolanes.imaging.registration import stages
from biolanes.imaging.registration.grids import finite
from biolanes.imaging.segmentation.contours import checked_method
from biolanes.imaging.segmentation.hints import Hints
from biolanes.imaging.segmentation.regions import UNITS, as_list
from biolanes.imaging.volume import Volume, spacing_of


def assess(
    scans: Sequence[Any],
    *,
    boxes: Sequence[Any] = (),
    points: Sequence[Any] = (),
    masks: Sequence[Any] = (),
    followup_boxes: Mapping[Any, Any] | None = None,
    include: Any = (),
    exclude: Any = (),
    units: str = "voxels",
    structures: Sequence[str | int] | None = None,
    days: Sequence[float] | None = None,
    nodes: Iterable[int] | bool = (),
    non_targets: Iterable[int] | bool = (),
    progression: Mapping[int, bool] | None = None,
    stable_days: float = recist.STABLE_DAYS,
    same_patient: bool = False,
    method: str = "chan-vese",
    start: str = "headers",
    restore: bool = True,
    threads: int | None = None,
    device: Any = "auto",
) -> Assessment:
    """Measure how lesions change over two or more visits. This is research software, not a medical device.

    Args:
        scans: The baseline and its follow-ups, in order: Volumes, arrays, or paths of images or raw scans.
        boxes, points: One for each lesion at the baseline, as `segment` takes them. They are labelled from 1.
        masks: The user's labels, which are measured as they are: for the baseline, instead of boxes and points, and
            then for the next visits. A visit without a mask has None.
        followup_boxes: Boxes on follow-ups, by (visit, label). The first follow-up is visit 1.
        include, exclude, units: As in `segment`. The points are on the baseline.
        structures: Which structures of RTSTRUCT or SEG masks are the lesions, as `read_mask` takes them.
        days: For each scan, or for each follow-up from the baseline. By default they come from DICOM's dates.
        nodes, non_targets: The labels of the lymph nodes, and of the non-target lesions; or True for all.
        progression: By visit, the reader's judgement of whether non-target disease has unequivocally progressed.
        stable_days: The time from the baseline after which stable disease counts as a best response.
        same_patient: Accept DICOM scans whose headers name different patients.
        method: The active contour, as in `segment`.
        start: Where registration starts, as in `register`.
        restore: Whether to denoise the surroundings of each lesion first.
    """
    if isinstance(scans, str | os.PathLike | Volume) or len(scans) < 2:
        raise InputError("an assessment needs a list of at least two scans: the baseline and a follow-up")
    boxes = as_list(boxes)
    points = as_list(points)
    masks = plan.checked_masks(masks, len(scans), bool(boxes or points))
    plan.checked_visits(progression or (), len(scans))
    method = checked_method(method)
    units = chosen("units", units, UNITS)
    start = chosen("start", start, stages.STARTS)
    with flow.Runtime(threads, device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(no noise was found|did not converge)", InputWarning)  # the notes say it
        volumes = list(flow.map(_load, scans, name="read"))
        if not same_patient:
            plan.require_one_patient(volumes)
        times = plan.days_of(volumes, days)
        given = {
            n: read_mask(mask, volumes[n], structure=structures) for n, mask in enumerate(masks) if mask is not None
        }
        hints = Hints.checked(volumes[0], include, exclude, units)
        lesions = plan.drawn_lesions(volumes[0], boxes, points, hints, method, units)
        if 0 in given:
            lesions.update(labels.baseline_lesions(given.pop(0)))
        spare = {label for label, lesion in lesions.items() if isinstance(lesion, Marked) and not lesion.target}
        how = Plan(
            lesions,
            given,
            plan.later_boxes(volumes, followup_boxes or {}, lesions, units),
            plan.checked_labels(nodes, lesions, "a node"),
            plan.checked_labels(non_targets, lesions, "a non-target") | spare,
            method,
            restore,
        )
        alignments = [SAME, *flow.map(lambda later: align(volumes[0], later, start), volumes[1:], name="align")]
        scenes = _find_lesions(volumes, alignments, how)
        view = _overview_view(volumes[0], next(iter(scenes[0].lesions.values())))
        overviews = [
            view.sample(scan.data, np.linalg.solve(alignment.transform, scan.affine))
            for scan, alignment in zip(volumes, alignments, strict=True)
        ]
    result = summarise(volumes, scenes, overviews, times, how, progression or {}, stable_days)
    for note in result.notes:
        warnings.warn(note, InputWarning, stacklevel=2)
    return result


def _load(source: Any) -> Volume:
    scan = read_scan(source) if isinstance(source, str | os.PathLike) else as_volume(source)
    return finite(scan).measurable(volumes=True)


def _find_lesions(scans: Sequence[Volume], alignments: Sequence[Alignment], how: Plan) -> list[Scene]:
    """What each visit shows."""
    scenes = [Scene({}, {}, []) for _ in scans]

    def outline(pair: tuple[int, int]) -> Finding:
        visit, label = pair
        start = how.lesions[label]
        if isinstance(start, Marked):
            return findings.from_voxels(scans[visit], start.voxels, how.restore).flagged(*start.flags)
        return findings.from_box(scans[visit], start, how.method, how.restore)

    def marked_before(visit: int, label: int) -> list[int]:
        """The earlier visits at which the user marked the whole lesion."""
        seen = ((number, scene.lesions.get(label)) for number, scene in enumerate(scenes[:visit]))
        return [number for number, one in seen if one and one.evaluable and one.mask.any()]

    def known(visit: int, label: int) -> Known:
        start = how.lesions[label]
        visits = sorted({0, marked_before(visit, label)[-1]})
        past = [(scenes[n].lesions[label], alignments[visit].since(alignments[n])) for n in visits]
        return Known(start.value if isinstance(start, Marked) else label, how.rank(label), past)

    def follow(pair: tuple[int, int]) -> Finding:
        visit, label = pair
        last = marked_before(visit, label)[-1]
        moved = alignments[visit].since(alignments[last])
        earlier = scenes[last].lesions[label]
        question = deciding.Question(earlier, scans[last], scans[visit], moved, how.method, how.restore, last)
        if drawn := how.boxes.get(pair):
            return boxed.checked(question, drawn.box, findings.from_box(scans[visit], drawn, how.method, how.restore))
        return deciding.follow(question)

    def fill(find: Callable[[tuple[int, int]], Finding], pairs: list[tuple[int, int]]) -> None:
        for (visit, label), finding in zip(pairs, list(flow.map(find, pairs, name=find.__name__)), strict=True):
            scenes[visit].lesions[label] = finding

    fill(outline, [(0, label) for label in how.lesions])
    for visit in range(1, len(scans)):
        fill(follow, [pair for pair in how.boxes if pair[0] == visit])
        if (mask := how.masks.get(visit)) is None:
            continue
        lesions = {label: known(visit, label) for label in how.lesions}
        scene = findings.from_mask(scans[visit], mask, lesions, alignments[visit].trusted, how.restore)
        scenes[visit] = scene._replace(lesions=scene.lesions | scenes[visit].lesions)
    fill(follow, [(n, label) for n, scene in enumerate(scenes) for label in how.lesions if label not in scene.lesions])
    order = sorted(how.lesions, key=lambda label: (how.rank(label), label in how.nodes, label))
    for visit in range(1, len(scans)):
        findings.merge_touching(scans[visit], scenes[visit].lesions, scenes[0].lesions, order, how.restore)
        for label, finding in scenes[visit].lesions.items():
            scenes[visit].lesions[label] = finding._replace(gain=alignments[visit].gain)
    return scenes


def _overview_view(baseline: Volume, lesion: Finding) -> views.View:
    """The whole axial slice through a lesion."""
    axis = axial_axis(baseline.affine, baseline.shape)
    size = np.array((*baseline.shape, 1)[:3])
    middle = (size - 1) / 2
    middle[axis] = lesion.box.low[axis] + np.argwhere(lesion.mask)[:, axis].mean().round()
    width = np.delete(size * spacing_of(baseline.affine), axis).max()
    return views.views(baseline, axis, (baseline.affine @ [*middle, 1])[:3], width)[0]
