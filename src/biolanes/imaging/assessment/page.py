"""Renders report.html. The page names no file and no date, since those may identify the patient."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from biolanes import report
from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.measures import axial_axis
from biolanes.imaging.assessment.records import DISCLAIMER, Finding, Lesion, Visit, doubling_time, visit_name
from biolanes.imaging.assessment.views import PIXELS, View, views
from biolanes.imaging.segmentation.morphology import dilated, quantiles
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats
from biolanes.report import svg
from biolanes.report.palette import SERIES
from biolanes.report.svg import Chart, Line, Panel

_NONE = "\N{EN DASH}"
_VISIT_COLUMNS = "Visit", "Day", "Sum, mm", "From the baseline", "From the nadir", "Targets", "Non-targets", "Overall"
_LESION_COLUMNS = (
    "Visit",
    "Volume, mL",
    "Longest, mm",
    "Across, mm",
    "For RECIST, mm",
    "Volume change",
    "Diameter change",
    "Since the last visit",
    "Mask",
)


def render(
    lesions: Sequence[Lesion], visits: Sequence[Visit], notes: Sequence[str], best: str, confirmed: str
) -> bytes:
    sections = [
        _summary(lesions, visits, notes, best, confirmed),
        *(_lesion(lesion, visits) for lesion in lesions),
        *_new_lesions(visits),
        _registration(lesions, visits),
        _method(lesions),
    ]
    return report.render("Tumour response", DISCLAIMER, sections)


def _formatted(value: float | None, form: str, unit: str = "") -> str:
    return _NONE if value is None else f"{value:{form}}{unit}".replace("-", "\N{MINUS SIGN}")


def _millilitres(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _percent(before: float | None, after: float | None, form: str = "+.1f") -> str:
    return _formatted(100 * (after / before - 1) if before and after is not None else None, form, "%")


def _summary(
    lesions: Sequence[Lesion], visits: Sequence[Visit], notes: Sequence[str], best: str, confirmed: str
) -> report.Section:
    response = visits[-1].response or "NE"
    scores = [
        report.Score("Response", response, f"{recist.NAMES[response]} at the last visit"),
        report.Score("Best response", best, f"{confirmed} if responses need confirming"),
    ]
    blocks: list[Any] = [report.Notes(notes)]
    if targets := [lesion for lesion in lesions if lesion.target]:
        scores += _changes(targets, visits)
        blocks.append(report.Pictures([_trend(targets, visits)]))
    rows = []
    for number, visit in enumerate(visits):
        total = visit.sum_of_diameters_mm if visit.complete and targets else None
        row = [visit_name(number).capitalize(), _formatted(visit.days, ".0f"), _formatted(total, ".1f")]
        if found := visit.categories:
            row += [_percent(visits[0].sum_of_diameters_mm, total), _percent(found.nadir_mm, total)]
            row += [found.target or _NONE, found.non_target or _NONE, recist.NAMES[found.overall]]
        rows.append(row + [_NONE] * (len(_VISIT_COLUMNS) - len(row)))
    text = "Categories are those of RECIST 1.1. New lesions are taken from your masks, and are not looked for."
    return report.Section("Summary", [report.Scores(scores), *blocks, report.Table(_VISIT_COLUMNS, rows)], text)


def _changes(targets: Sequence[Lesion], visits: Sequence[Visit]) -> list[report.Score]:
    """The targets' change from the baseline to the last visit."""
    last = visits[-1]
    if not last.complete or not last.categories:
        return [report.Score(name, _NONE, "not every target was measured") for name in ("Sum of diameters", "Volume")]
    sums = visits[0].sum_of_diameters_mm, last.sum_of_diameters_mm
    nadir = last.categories.nadir_mm
    at_nadir = f", after {nadir:.1f} at the nadir" if nadir < min(sums) else ""
    before, after = (sum(lesion.visits[visit].volume_ml for lesion in targets) for visit in (0, -1))
    noise = ", within the noise" if all(lesion.visits[-1].within_noise for lesion in targets) else ""
    volumes = f"from {_millilitres(before)} to {_millilitres(after)} mL{noise}"
    return [
        report.Score("Sum of diameters", _percent(*sums, "+.0f"), f"from {sums[0]:.1f} to {sums[1]:.1f} mm{at_nadir}"),
        report.Score("Volume", _percent(before, after, "+.0f"), volumes),
    ]


def _trend(lesions: Sequence[Lesion], visits: Sequence[Visit]) -> report.Picture:
    """Charts the sum of diameters, and each lesion's volume, over time. What was not measured has no point."""
    times = [visit.days for visit in visits if visit.days is not None]
    if len(set(times)) == len(visits):
        label = "Days from the baseline"
        ticks = svg.round_ticks(times[-1])
    else:
        times = list(range(len(visits)))
        label = ""
        ticks = {time: visit_name(int(time)) for time in times[:: 1 + len(times) // 7]}
    # The limit that a visit is held to is drawn over the time before it.
    limits = [recist.progression_from(visit.categories.nadir_mm) for visit in visits if visit.categories]
    sums = {time: visit.sum_of_diameters_mm for time, visit in zip(times, visits, strict=True) if visit.complete}
    diameters = [
        Line(np.repeat(times, 2)[1:-1].tolist(), np.repeat(limits, 2).tolist(), report.ORANGE, "progression", True),
        Line(times, [recist.PARTIAL * sums[0]] * len(times), report.GREEN, "partial response", True),
        Line(list(sums), list(sums.values()), report.BLUE),
    ]
    volumes = []
    for lesion, colour in zip(lesions, itertools.cycle(SERIES)):
        seen = zip(times, (visit.finding for visit in lesion.visits), strict=True)
        sizes = {time: finding.size for time, finding in seen if _is_measured(finding)}
        noise = [size.noise_ml for size in sizes.values()]
        millilitres = [size.volume_ml for size in sizes.values()]
        volumes.append(Line(list(sizes), millilitres, colour, f"lesion {lesion.label}", errors=noise))
    caption = "The sum of diameters between RECIST's limits, and each target's volume with its noise."
    return svg.charts([Chart("Sum of diameters, mm", diameters), Chart("Volume, mL", volumes)], label, ticks, caption)


def _is_measured(finding: Finding) -> bool:
    return finding.evaluable and not finding.merged_into


def _growth(lesion: Lesion, visits: Sequence[Visit], number: int) -> str:
    """How fast the volume has changed since it was last measured."""
    if not number:
        return _NONE
    last = max(earlier for earlier in range(number) if _is_measured(lesion.visits[earlier].finding))
    before, after = (lesion.visits[at].finding.size for at in (last, number))
    start, end = (visits[at].days for at in (last, number))
    if not after.volume_ml:
        return "gone"
    if abs(after.volume_ml - before.volume_ml) < max(before.noise_ml, after.noise_ml):
        return "within the noise"
    if doubling := doubling_time(before, after, None if start is None or end is None else end - start):
        return f"{'doubles' if doubling > 0 else 'halves'} in {abs(doubling):,.0f} days"
    return "grows" if after.volume_ml > before.volume_ml else "shrinks"


def _lesion(lesion: Lesion, visits: Sequence[Visit]) -> report.Section:
    rows = []
    for number, visit in enumerate(lesion.visits):
        finding = visit.finding
        name = visit_name(number).capitalize()
        if not _is_measured(finding):
            state = f"part of lesion {finding.merged_into}" if finding.merged_into else "not evaluable"
            rows.append((name, *[_NONE] * 6, state, _NONE))
            continue
        lengths = visit.longest_diameter_mm, visit.perpendicular_diameter_mm, visit.recist_diameter_mm
        changes = visit.volume_change_percent, visit.diameter_change_percent
        sureness = "" if finding.confidence is None else f"; confidence {finding.confidence:.2f}"
        figures = [*(f"{length:.1f}" for length in lengths), *(_formatted(one, "+.1f", "%") for one in changes)]
        growth = _growth(lesion, visits, number)
        rows.append((name, _millilitres(visit.volume_ml), *figures, growth, finding.source + sureness))
    seen = [visit.finding for visit in lesion.visits]
    width = _picture_width(seen)
    window = _window(seen[0])
    pictures = [
        _overlays(finding, visit_name(number), width, window)
        for number, finding in enumerate(seen)
        if finding.in_view or finding.mask.any()
    ]
    title = f"Lesion {lesion.label}" + " (non-target)" * (not lesion.target)
    title += " (lymph node: its short axis counts)" * lesion.node
    blocks = report.Table(_LESION_COLUMNS, rows), report.Pictures(pictures, 3 if 1 in seen[0].mask.shape else 1)
    return report.Section(
        title, blocks, "Changes are from the baseline. All visits share one scale and one grey window."
    )


def _new_lesions(visits: Sequence[Visit]) -> list[report.Section]:
    pictures = [
        _overlays(finding, f"new lesion {label}, {visit_name(number)}", _picture_width([finding]), _window(finding))
        for number, visit in enumerate(visits)
        for label, finding in visit.new_lesions.items()
    ]
    return [report.Section("New lesions", [report.Pictures(pictures)])] if pictures else []


def _picture_width(findings: Sequence[Finding]) -> float:
    """The width of a lesion's pictures in millimetres. It is the same at every visit, so that growth shows."""
    seen = [finding for finding in findings if finding.mask.any()]
    extents = [Box.around(one.mask).size[: one.patch.ndim] * one.patch.spacing for one in seen]
    return max(1.7 * float(np.max(extents)), 30.0)


def _views(finding: Finding, width: float) -> list[View]:
    """The planes through the middle of the longest diameter or, if no lesion is left, of the patch."""
    patch = finding.patch
    centre = (patch.affine @ [*(finding.box.size - 1) // 2, 1])[:3]
    if finding.size.fragments:
        centre = finding.size.fragments[0].longest_ends.mean(axis=0)
    return views(patch, axial_axis(patch.affine, patch.shape), centre, width)


def _window(finding: Finding) -> tuple[float, float]:
    """The intensities that are black and white, to suit a lesion and its rim."""
    low, high = quantiles(np.atleast_3d(finding.patch.data), dilated(finding.mask, 4), 0.08, 0.98)
    margin = 0.2 * (high - low) or 1.0
    return low - margin, high + margin


def _overlays(finding: Finding, name: str, width: float, window: tuple[float, float]) -> report.Picture:
    """Draws the outline and the diameters on the scan."""
    values = np.atleast_3d(finding.patch.data) / np.float32(finding.gain)
    mask = finding.mask
    affine = finding.patch.affine
    black, white = window
    fragments = finding.size.fragments
    # Only the fragments that are measured in the slice shown have their diameters drawn.
    planes = _views(finding, width)
    normal = np.cross(planes[0].right, planes[0].up)
    shown = (one for one in fragments if abs((one.longest_ends[0] - planes[0].centre) @ normal) < 0.1)
    ends = [pair for one in shown for pair in (one.longest_ends, one.perpendicular_ends)]
    panels = [
        Panel(
            f"{view.name}, {name}",
            (view.sample(values, affine) - black) / (white - black),
            view.sample(mask, affine),
            [] if number else list(map(view.project, ends)),
            view.sides,
        )
        for number, view in enumerate(planes)
    ]
    marks = "the outline in orange and the diameters in blue" if fragments else "the place where the lesion was"
    caption = f"{name.capitalize()}: {marks}. A picture is {width:.0f} mm wide."
    if abs(finding.gain - 1) > 0.05:
        caption += f" The scan's values are divided by {finding.gain:.2f}, which gives normal tissue the baseline's."
    return svg.panels(panels, caption)


def _normalised(picture: Floats) -> Floats:
    """Maps the 1st and the 99th percentile to 0 and 1."""
    known = np.isfinite(picture)
    low, high = quantiles(picture.T, known.T, 0.01, 0.99) if known.any() else (0, 1)
    return (picture - np.float32(low)) / np.float32(high - low or 1)


def _registration(lesions: Sequence[Lesion], visits: Sequence[Visit]) -> report.Section:
    pictures = []
    before = _normalised(visits[0].overview)
    black = (np.indices((PIXELS, PIXELS)) * 8 // PIXELS).sum(axis=0) % 2
    for number, visit in enumerate(visits[1:], 1):
        name = visit_name(number)
        after = _normalised(visit.overview)
        panels = [
            Panel("Baseline", before),
            Panel(f"{name.capitalize()}, aligned", after),
            Panel("Both, as a chequerboard", np.where(black, after, before)),
        ]
        caption = f"The rigid alignment of {name}. Edges should run on, except where tissue changed."
        pictures.append(svg.panels(panels, caption))
        for lesion in lesions:
            if (finding := lesion.visits[number].finding).earlier is not None:
                pictures.append(_fluid_check(lesion, finding, name))
    return report.Section("Registration check", [report.Pictures(pictures)])


def _fluid_check(lesion: Lesion, finding: Finding, name: str) -> report.Picture:
    """Shows the warped earlier scan beside the later one, with their difference."""
    assert finding.earlier is not None
    view = _views(finding, _picture_width([visit.finding for visit in lesion.visits]))[0]
    old, new = (
        _normalised(view.sample(values, finding.patch.affine)) for values in (finding.earlier, finding.patch.data)
    )
    panels = Panel("Earlier scan, warped", old), Panel(name.capitalize(), new), Panel("Difference", new - old + 0.5)
    caption = f"Lesion {lesion.label} after its registration to {name}: correlation {finding.correlation:.2f}."
    return svg.panels(panels, f"{caption} Nothing is measured on the warped scan.")


def _method(lesions: Sequence[Lesion]) -> report.Section:
    rows = [
        (
            f"Lesion {lesion.label}, {visit_name(number)}",
            " \N{MULTIPLICATION SIGN} ".join(f"{step:.2f}" for step in visit.finding.patch.spacing),
            str(visit.finding.patch.history or "none"),
            "yes" if visit.finding.converged else "no",
        )
        for lesion in lesions
        for number, visit in enumerate(lesion.visits)
    ]
    text = (
        "Each lesion is measured on its scan's own voxels. Diameters run between voxel centres in the axial slice with "
        "the longest one. A change is within the noise if it is under a tenth of the volume, or moving the surface by "
        "half a voxel would explain it. Repeated scans of a patient may differ by more."
    )
    return report.Section("Method", [report.Table(("", "Voxel, mm", "Restoration", "Converged"), rows)], text)
