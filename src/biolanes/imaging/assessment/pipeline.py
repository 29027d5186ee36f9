"""`assess`: from scans to a response, as one graph.

    read(visit) -> scan -> align(visit) -> transform -> follow(lesion, visit) -> finding
                        -> start(lesion) -> finding at the baseline

Only the surroundings of a lesion are restored and registered as a fluid, so the cost barely depends on the scans' size.
"""

import itertools
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from biolanes import flow
from biolanes.errors import InputError, InputWarning
from biolanes.imaging.assessment import findings, recist, views
from biolanes.imaging.assessment.findings import InitialBox
from biolanes.imaging.assessment.measures import axial_axis
from biolanes.imaging.assessment.records import Finding, Lesion, LesionVisit, Visit, visit_name
from biolanes.imaging.assessment.results import Assessment
from biolanes.imaging.formats.masks import read_mask
from biolanes.imaging.formats.volumes import as_volume
from biolanes.imaging.options import chosen
from biolanes.imaging.raw import read_scan
from biolanes.imaging.registration import initialisation, stages
from biolanes.imaging.registration.grids import Matrix, finite
from biolanes.imaging.segmentation.contours import checked_method
from biolanes.imaging.segmentation.points import locate
from biolanes.imaging.segmentation.regions import Box, checked_box
from biolanes.imaging.volume import Volume, spacing_of

MOST_LESIONS = 100


class Plan(NamedTuple):
    """How the lesions are to be found.

    `masks` are the user's labels for the first visits. Later visits are tracked from the last of those.
    """

    initial_boxes: dict[int, InitialBox]
    masks: Sequence[Volume]
    method: str
    start: str
    restore: bool

    @property
    def reference(self) -> int:
        """The last visit that has a mask, or else the baseline."""
        return max(len(self.masks) - 1, 0)


def assess(
    scans: Sequence[Any],
    *,
    boxes: Sequence[Any] = (),
    points: Sequence[Any] = (),
    masks: Sequence[Any] = (),
    structures: Sequence[str | int] | None = None,
    days: Sequence[float] | None = None,
    nodes: Iterable[int] | bool = (),
    method: str = "chan-vese",
    start: str = "headers",
    restore: bool = True,
    threads: int | None = None,
    device: Any = "auto",
) -> Assessment:
    """Measure how lesions change over two or more visits. This is research software, not a medical device.

    Args:
        scans: The baseline and its follow-ups, in order: Volumes, arrays, or paths of images or raw scans.
        boxes, points: One for each lesion, in the baseline's voxels, as `segment` takes them. They are labelled from 1.
        masks: Instead of those, the user's labels for the baseline and, if there are more, for the next visits.
            They are measured as they are. Each label is one lesion.
        structures: Which structures of RTSTRUCT or SEG masks are the lesions, as `read_mask` takes them.
        days: For each scan, or for each follow-up from the baseline. By default they come from DICOM's dates.
        nodes: The labels of the lesions that are lymph nodes, or True if all are.
        method: The active contour, as in `segment`.
        start: Where registration starts, as in `register`.
        restore: Whether to denoise the surroundings of each lesion first.
    """
    if isinstance(scans, str | os.PathLike | Volume) or len(scans) < 2:
        raise InputError("an assessment needs a list of at least two scans: the baseline and a follow-up")
    boxes = _as_list(boxes)
    points = _as_list(points)
    masks = [masks] if isinstance(masks, str | os.PathLike | Volume | np.ndarray) else list(masks)
    if bool(masks) == bool(boxes or points):
        raise InputError("the lesions must be given either by boxes and points or by masks")
    if len(masks) > len(scans):
        raise InputError(
            f"there are {len(masks)} masks for {len(scans)} scans: give one a visit, with a label for each lesion"
        )
    method = checked_method(method)
    start = chosen("start", start, stages.STARTS)
    with flow.Runtime(threads, device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(no noise was found|did not converge)", InputWarning)  # the notes say it
        volumes = list(flow.map(_load, scans, name="read"))
        _require_one_patient(volumes)
        times = _days(volumes, days)
        given = [read_mask(mask, scan, structure=structures) for mask, scan in zip(masks, volumes, strict=False)]
        plan = Plan(_initial_boxes(volumes[0], boxes, points, given, method), given, method, start, restore)
        nodes = set(plan.initial_boxes if nodes is True else nodes or ())
        if unknown := sorted(nodes - set(plan.initial_boxes)):
            raise InputError(f"there is no lesion {unknown[0]} to be a node; the labels are {list(plan.initial_boxes)}")
        found, overviews = _run_graph(volumes, plan)
    result = _summarise(volumes, found, overviews, times, nodes)
    for note in result.notes:
        warnings.warn(note, InputWarning, stacklevel=2)
    return result


def _as_list(corners: Any) -> list[Any]:
    """Takes a single box or point as a list of one."""
    return [corners] if len(corners) and np.isscalar(corners[0]) else list(corners)


def _load(source: Any) -> Volume:
    return finite(read_scan(source) if isinstance(source, str | os.PathLike) else as_volume(source)).measurable(
        volumes=True
    )


def _require_one_patient(scans: Sequence[Volume]) -> None:
    for (first, one), (second, other) in itertools.combinations(enumerate(scans), 2):
        if one.patient and other.patient and one.patient.contradicts(other.patient):
            raise InputError(f"the {visit_name(first)} and {visit_name(second)} are scans of different patients")


def _days(scans: Sequence[Volume], days: Any) -> list[float | None]:
    """Each visit's days from the baseline, as given or from the scans' dates. They are None where unknown."""
    if days is None:
        first = scans[0].date
        known = [None if first is None or scan.date is None else float((scan.date - first).days) for scan in scans]
        dated = [(day, scan) for day, scan in zip(known, scans, strict=True) if day is not None]
        for (before, earlier), (after, later) in itertools.pairwise(dated):
            if after < before:
                raise InputError(f"{later.name} was scanned before {earlier.name}: give the scans in order, or --days")
        return known
    try:
        days = np.ravel(days).astype(float).tolist()
    except (TypeError, ValueError):
        raise InputError(f"days must be numbers, not {days!r}") from None
    days = [0.0, *days] if len(days) == len(scans) - 1 else days
    if len(days) != len(scans) or not all(map(math.isfinite, days)) or days != sorted(days):
        raise InputError(
            f"days needs a number for each of the {len(scans)} scans, or for each follow-up, in rising order"
        )
    return [day - days[0] for day in days]


def _initial_boxes(
    baseline: Volume, boxes: list[Any], points: list[Any], masks: Sequence[Volume], method: str
) -> dict[int, InitialBox]:
    """The box of each lesion at the baseline, by its label."""
    if not masks:
        boxed = [InitialBox(checked_box(baseline, box)) for box in boxes]
        located = [locate(baseline, point, method) for point in points]
        return dict(enumerate(boxed + [InitialBox(one.box, one.cautions) for one in located], 1))
    labels = [np.unique(flat[flat > 0]).tolist() for flat in (mask.data.ravel("K") for mask in masks)]
    if not 0 < len(labels[0]) <= MOST_LESIONS:
        raise InputError(
            f"{masks[0].name}: has {len(labels[0])} labels, but needs 1 to {MOST_LESIONS}, one for each lesion"
        )
    for mask, later in zip(masks[1:], labels[1:], strict=True):
        # One lesion may be 1 in one file and 255 in the next.
        if (new := sorted(set(later) - set(labels[0]))) and not len(labels[0]) == len(later) == 1:
            raise InputError(
                f"{mask.name}: has the label {new[0]}, which the baseline's mask lacks, so it is no target lesion"
            )
    return {label: InitialBox(Box.around(masks[0].data == label)) for label in labels[0]}


def _run_graph(scans: Sequence[Volume], plan: Plan) -> tuple[dict[int, list[Finding]], list[Any]]:
    """Returns each lesion's finding at every visit, and each visit's overview slice."""
    graph = flow.Graph("assess")
    scan, transform, finding, overview = (graph.items(name) for name in ("scan", "transform", "finding", "overview"))
    first = next(iter(plan.initial_boxes))
    visits = range(len(scans))
    reference = plan.reference

    @graph.step(reads=lambda visit: [scan[0], scan[visit]], writes=lambda visit: transform[visit])
    def align(visit: int, baseline: Volume, later: Volume) -> Matrix:
        if not visit:
            return np.eye(4)
        if any(one.real().min() == one.real().max() for one in (baseline, later)):
            return initialisation.by_headers(baseline, later, plan.start == "headers")
        return stages.register(baseline, later, transform="rigid", start=plan.start).affine

    @graph.step(reads=lambda label, visit: [scan[visit], transform[visit]], writes=lambda *tag: finding[tag])
    def outline(tag: tuple[int, int], volume: Volume, moved: Matrix) -> Finding:
        label, visit = tag
        if not plan.masks:
            return findings.from_box(volume, plan.initial_boxes[label], plan.method, plan.restore)
        labels = np.atleast_3d(plan.masks[visit].data)
        mask = labels == label if len(plan.initial_boxes) > 1 else labels > 0
        return findings.from_mask(volume, mask, plan.initial_boxes[label].box, moved @ scans[0].affine, plan.restore)

    @graph.step(
        reads=lambda label, visit: [finding[label, reference], transform[reference], scan[visit], transform[visit]],
        writes=lambda *tag: finding[tag],
    )
    def follow(
        tag: tuple[int, int], earlier: Finding, to_reference: Matrix, volume: Volume, to_visit: Matrix
    ) -> Finding:
        return findings.from_earlier_visit(
            earlier, scans[reference], volume, to_visit @ np.linalg.inv(to_reference), plan.method, plan.restore
        )

    @graph.step(
        reads=lambda visit: [scan[visit], transform[visit], finding[first, 0]], writes=lambda visit: overview[visit]
    )
    def sample_overview(visit: int, volume: Volume, moved: Matrix, lesion: Finding) -> Any:
        return _overview_view(scans[0], lesion).sample(volume.data, np.linalg.solve(moved, volume.affine))

    pairs = list(itertools.product(plan.initial_boxes, visits))
    values = graph.run(
        items={scan[visit]: scans[visit] for visit in visits},
        tags={
            align: visits,
            outline: [pair for pair in pairs if pair[1] <= reference],
            follow: [pair for pair in pairs if pair[1] > reference],
            sample_overview: visits,
        },
        want=[*(finding[pair] for pair in pairs), *(overview[visit] for visit in visits)],
    )
    found = {label: values[n * len(scans) : (n + 1) * len(scans)] for n, label in enumerate(plan.initial_boxes)}
    return found, values[len(pairs) :]


def _overview_view(baseline: Volume, lesion: Finding) -> views.View:
    """The whole axial slice through a lesion."""
    axis = axial_axis(baseline.affine, baseline.shape)
    size = np.array((*baseline.shape, 1)[:3])
    middle = (size - 1) / 2
    middle[axis] = lesion.box.low[axis] + np.argwhere(lesion.mask)[:, axis].mean().round()
    width = np.delete(size * spacing_of(baseline.affine), axis).max()
    return views.views(baseline, axis, (baseline.affine @ [*middle, 1])[:3], width)[0]


def _summarise(
    scans: Sequence[Volume],
    found: dict[int, list[Finding]],
    overviews: list[Any],
    days: list[float | None],
    nodes: set[int],
) -> Assessment:
    lesions = [
        Lesion(
            label, label in nodes, tuple(LesionVisit.of(one, seen[0], day) for one, day in zip(seen, days, strict=True))
        )
        for label, seen in found.items()
    ]
    targets = [[lesion.target(visit) for lesion in lesions] for visit in range(len(scans))]
    columns = zip(days, targets, [None, *recist.responses(targets)], scans, overviews, strict=True)
    visits = [
        Visit(day, sum(target.diameter_mm for target in row), response, scan.shape, scan.affine, overview)
        for day, row, response, scan, overview in columns
    ]
    return Assessment(lesions, visits, list(_notes(lesions, scans)))


def _notes(lesions: Sequence[Lesion], scans: Sequence[Volume]) -> Iterable[str]:
    """The cautions that the report shows, and that `assess` gives as warnings."""
    if len(lesions) > recist.MOST_TARGETS:
        yield f"RECIST allows {recist.MOST_TARGETS} target lesions, but the sum has all {len(lesions)}."
    if len({scan.modality for scan in scans} - {None}) > 1:
        yield "The scans are of different modalities, in which the same lesion may not have the same size."
    for lesion in lesions:
        least = recist.MEASURABLE_NODE_MM if lesion.node else recist.MEASURABLE_MM
        if (diameter := lesion.target(0).diameter_mm) < least:
            yield f"Lesion {lesion.label} is {diameter:.1f} mm at the baseline; RECIST measures from {least} mm."
        for number, visit in enumerate(lesion.visits):
            yield from (
                f"Lesion {lesion.label}, {visit_name(number)}: {caution}." for caution in visit.finding.cautions
            )
    for number in range(len(scans)):
        for one, other in itertools.combinations(lesions, 2):
            if findings.overlap(one.visits[number].finding, other.visits[number].finding):
                yield f"Lesions {one.label} and {other.label} overlap at {visit_name(number)}: tissue counts twice."
