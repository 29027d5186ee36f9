"""Renders report.html. The page names no file and no date, since those may identify the patient."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from biolanes import report
from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.measures import axial_axis
from biolanes.imaging.assessment.records import DISCLAIMER, Finding, Lesion, Visit, visit_name
from biolanes.imaging.assessment.views import PIXELS, View, views
from biolanes.imaging.segmentation.morphology import dilated, quantiles
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats
from biolanes.report import svg
from biolanes.report.palette import SERIES
from biolanes.report.svg import Chart, Line, Panel

_NONE = "\N{EN DASH}"


def render(lesions: Sequence[Lesion], visits: Sequence[Visit], notes: Sequence[str]) -> bytes:
    sections = [
        _summary(lesions, visits, notes),
        *(_lesion(lesion) for lesion in lesions),
        _registration(lesions, visits),
        _method(lesions),
    ]
    return report.render("Tumour response", DISCLAIMER, sections)


def _formatted(value: float | None, form: str, unit: str = "") -> str:
    return _NONE if value is None else f"{value:{form}}{unit}".replace("-", "\N{MINUS SIGN}")


def _millilitres(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _nadirs(visits: Sequence[Visit]) -> list[float]:
    """The smallest sum of diameters before each follow-up, of the visits that show every lesion."""
    sums = (np.inf if visit.response == "NE" else visit.sum_of_diameters_mm for visit in visits[:-1])
    return list(itertools.accumulate(sums, min))


def _summary(lesions: Sequence[Lesion], visits: Sequence[Visit], notes: Sequence[str]) -> report.Section:
    first = visits[0]
    last = visits[-1]
    response = last.response or "NE"
    volumes = [sum(lesion.visits[visit].volume_ml for lesion in lesions) for visit in (0, -1)]
    flags = [lesion.visits[-1].within_noise for lesion in lesions]

    def change(before: float, after: float) -> str:
        return _formatted(None if None in flags else 100 * (after / before - 1), "+.0f", "%")

    sums = first.sum_of_diameters_mm, last.sum_of_diameters_mm
    nadirs = _nadirs(visits)
    at_nadir = f", after {nadirs[-1]:.1f} at the nadir" if nadirs[-1] < min(sums) else ""
    noise = ", within the noise" if all(flags) else ""
    scores = [
        report.Score("Target lesions", response, f"{recist.NAMES[response]}, by RECIST 1.1"),
        report.Score("Sum of diameters", change(*sums), f"from {sums[0]:.1f} to {sums[1]:.1f} mm{at_nadir}"),
        report.Score("Volume", change(*volumes), f"from {' to '.join(map(_millilitres, volumes))} mL{noise}"),
        report.Score("Days", _formatted(last.days, ".0f"), "from the baseline to the last visit"),
    ]
    rows = [
        (
            visit_name(number).capitalize(),
            _formatted(visit.days, ".0f"),
            f"{visit.sum_of_diameters_mm:.1f}",
            _formatted(100 * (visit.sum_of_diameters_mm / sums[0] - 1) if number else None, "+.1f", "%"),
            _formatted(100 * (visit.sum_of_diameters_mm / nadir - 1) if nadir else None, "+.1f", "%"),
            recist.NAMES.get(visit.response or "", _NONE),
        )
        for number, (visit, nadir) in enumerate(zip(visits, [0, *nadirs], strict=True))
    ]
    table = report.Table(
        ("Visit", "Day", "Sum of diameters, mm", "From the baseline", "From the nadir", "Response"), rows
    )
    blocks: list[Any] = [report.Scores(scores), report.Notes(notes), report.Pictures([_trend(lesions, visits)]), table]
    return report.Section(
        "Summary", blocks, "The category is that of the target lesions alone. New lesions are not looked for."
    )


def _trend(lesions: Sequence[Lesion], visits: Sequence[Visit]) -> report.Picture:
    """Charts the sum of diameters, and each lesion's volume, over time."""
    times = [visit.days for visit in visits if visit.days is not None]
    sums = [visit.sum_of_diameters_mm for visit in visits]
    if len(set(times)) == len(sums):
        label = "Days from the baseline"
        ticks = svg.round_ticks(times[-1])
    else:
        times = list(range(len(sums)))
        label = ""
        ticks = {time: visit_name(int(time)) for time in times[:: 1 + len(times) // 7]}
    # The limit that a visit is held to is drawn over the time before it.
    limits = [recist.progression_from(nadir) for nadir in _nadirs(visits)]
    diameters = [
        Line(np.repeat(times, 2)[1:-1].tolist(), np.repeat(limits, 2).tolist(), report.ORANGE, "progression", True),
        Line(times, [recist.PARTIAL * sums[0]] * len(sums), report.GREEN, "partial response", True),
        Line(times, sums, report.BLUE),
    ]
    volumes = []
    for lesion, colour in zip(lesions, itertools.cycle(SERIES)):
        sizes = [visit.finding.size for visit in lesion.visits]
        noise = [size.noise_ml for size in sizes]
        volumes.append(Line(times, [size.volume_ml for size in sizes], colour, f"lesion {lesion.label}", errors=noise))
    caption = "The sum of diameters between RECIST's limits, and each lesion's volume with its noise."
    return svg.charts([Chart("Sum of diameters, mm", diameters), Chart("Volume, mL", volumes)], label, ticks, caption)


def _lesion(lesion: Lesion) -> report.Section:
    rows = []
    for number, visit in enumerate(lesion.visits):
        doubling = visit.doubling_time_days
        growth = (
            _NONE if doubling is None else f"{'doubles' if doubling > 0 else 'halves'} in {abs(doubling):,.0f} days"
        )
        sizes = (
            _millilitres(visit.volume_ml),
            f"{visit.longest_diameter_mm:.1f}",
            f"{visit.perpendicular_diameter_mm:.1f}",
        )
        changes = (
            _formatted(change, "+.1f", "%") for change in (visit.volume_change_percent, visit.diameter_change_percent)
        )
        rate = "within the noise" if visit.within_noise else growth
        rows.append((visit_name(number).capitalize(), *sizes, *changes, rate, visit.finding.source))
    columns = (
        "Visit",
        "Volume, mL",
        "Longest, mm",
        "Perpendicular, mm",
        "Volume change",
        "Diameter change",
        "Growth",
        "Mask",
    )
    width = _picture_width(lesion)
    pictures = [
        _overlays(visit.finding, visit_name(number), width)
        for number, visit in enumerate(lesion.visits)
        if visit.finding.source != "none"
    ]
    title = f"Lesion {lesion.label}" + " (lymph node: its short axis counts)" * lesion.node
    flat = 1 in lesion.visits[0].finding.mask.shape
    return report.Section(title, [report.Table(columns, rows), report.Pictures(pictures, 3 if flat else 1)])


def _picture_width(lesion: Lesion) -> float:
    """The width of a lesion's pictures in millimetres. It is the same at every visit, so that growth shows."""
    seen = [visit.finding for visit in lesion.visits if visit.finding.mask.any()]
    extents = [Box.around(one.mask).size[: one.patch.ndim] * one.patch.spacing for one in seen]
    return max(1.7 * float(np.max(extents)), 30.0)


def _views(finding: Finding, width: float) -> list[View]:
    """The planes through the middle of the longest diameter or, if no lesion is left, of the patch."""
    patch = finding.patch
    ends = finding.size.longest_ends
    centre = (patch.affine @ [*(finding.box.size - 1) // 2, 1])[:3] if ends is None else ends.mean(axis=0)
    return views(patch, axial_axis(patch.affine, patch.shape), centre, width)


def _overlays(finding: Finding, name: str, width: float) -> report.Picture:
    """Draws the outline and the diameters on the scan, with a grey window that suits the lesion and its rim."""
    values = np.atleast_3d(finding.patch.data)
    mask = finding.mask
    affine = finding.patch.affine
    low, high = quantiles(values, dilated(mask, 4) if mask.any() else ~mask, 0.08, 0.98)
    margin = 0.2 * (high - low) or 1.0
    ends = [pair for pair in (finding.size.longest_ends, finding.size.perpendicular_ends) if pair is not None]
    panels = [
        Panel(
            f"{view.name}, {name}",
            (view.sample(values, affine) - (low - margin)) / (high - low + 2 * margin),
            view.sample(mask, affine),
            [] if number else list(map(view.project, ends)),
            view.sides,
        )
        for number, view in enumerate(_views(finding, width))
    ]
    caption = f"{name.capitalize()}: the outline in orange and the diameters in blue. A picture is {width:.0f} mm wide."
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
    view = _views(finding, _picture_width(lesion))[0]
    old, new = (
        _normalised(view.sample(values, finding.patch.affine)) for values in (finding.earlier, finding.patch.data)
    )
    panels = Panel("Earlier scan, warped", old), Panel(name.capitalize(), new), Panel("Difference", new - old + 0.5)
    caption = f"Lesion {lesion.label} after the fluid registration to {name}: correlation {finding.correlation:.2f}."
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
