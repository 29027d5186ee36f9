"""report.html. It names no file and no date, since those may identify the patient."""

from typing import Any

import numpy as np

from biolanes import report
from biolanes.imaging.assessment import recist
from biolanes.imaging.assessment.measures import axial_axis
from biolanes.imaging.assessment.results import DISCLAIMER, Assessment, Finding, Lesion, visit_name
from biolanes.imaging.assessment.views import PIXELS, View, views
from biolanes.imaging.segmentation.morphology import dilated
from biolanes.imaging.segmentation.regions import Box
from biolanes.imaging.volume import Floats

OUTLINE, CALIPER = "#ffb000", "#56d4ff"
_NONE = "\N{EN DASH}"


def render(result: Assessment) -> bytes:
    sections = [
        _summary(result),
        *(_lesion(lesion) for lesion in result.lesions),
        _registration(result),
        _method(result),
    ]
    return report.render("Tumour response", DISCLAIMER, sections)


def _number(value: float | None, form: str, unit: str = "") -> str:
    return _NONE if value is None else f"{value:{form}}{unit}".replace("-", "\N{MINUS SIGN}")


def _millilitres(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _summary(result: Assessment) -> report.Section:
    first, last = result.visits[0], result.visits[-1]
    volumes = [sum(lesion.visits[visit].volume_ml for lesion in result.lesions) for visit in (0, -1)]
    flags = [lesion.visits[-1].within_noise for lesion in result.lesions]

    def change(before: float, after: float) -> str:
        return _number(None if None in flags else 100 * (after / before - 1), "+.0f", "%")

    sums = first.sum_of_diameters_mm, last.sum_of_diameters_mm
    noise = ", within the noise" if all(flags) else ""
    scores = [
        report.Score("Target lesions", result.response, f"{recist.NAMES[result.response]}, by RECIST 1.1"),
        report.Score("Sum of diameters", change(*sums), f"from {sums[0]:.1f} to {sums[1]:.1f} mm"),
        report.Score("Volume", change(*volumes), f"from {' to '.join(map(_millilitres, volumes))} mL{noise}"),
        report.Score("Days", _number(last.days, ".0f"), "from the baseline to the last visit"),
    ]
    rows = [
        (
            visit_name(number).capitalize(),
            _number(visit.days, ".0f"),
            f"{visit.sum_of_diameters_mm:.1f}",
            _number(100 * (visit.sum_of_diameters_mm / sums[0] - 1) if number else None, "+.1f", "%"),
            recist.NAMES.get(visit.response or "", _NONE),
        )
        for number, visit in enumerate(result.visits)
    ]
    table = report.Table(("Visit", "Day", "Sum of diameters, mm", "From the baseline", "Response"), rows)
    blocks: list[Any] = [report.Scores(scores), report.Notes(result.notes), report.Pictures([_trend(result)]), table]
    return report.Section(
        "Summary", blocks, "The category is that of the target lesions alone. New lesions are not looked for."
    )


def _trend(result: Assessment) -> report.Picture:
    days = [visit.days for visit in result.visits]
    dated = None not in days and len(set(days)) == len(days)
    times, sums = days if dated else list(range(len(days))), [visit.sum_of_diameters_mm for visit in result.visits]
    with report.plot(10, 3, ncols=2) as plot:
        diameters, volumes = plot.axes
        nadirs = np.minimum.accumulate([sums[0], *sums[:-1]])
        progression = np.maximum(1.2 * nadirs, nadirs + 5)
        diameters.step(times, progression, where="pre", linestyle="--", color=report.ORANGE, label="progression")
        diameters.plot(times, [0.7 * sums[0]] * len(sums), "--", color=report.GREEN, label="partial response")
        diameters.plot(times, sums, "o-", color=report.BLUE, clip_on=False)
        for lesion in result.lesions:
            sizes, noise = zip(
                *((visit.volume_ml, visit.finding.size.noise_ml) for visit in lesion.visits), strict=True
            )
            volumes.errorbar(times, sizes, noise, marker="o", capsize=3, label=f"lesion {lesion.label}")
        for axes, label in ((diameters, "Sum of diameters, mm"), (volumes, "Volume, mL")):
            axes.set(
                ylabel=label, xlabel="Days from the baseline" if dated else None, ylim=(0, 1.1 * axes.get_ylim()[1])
            )
            axes.grid(axis="y")
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, borderaxespad=0)
            if not dated:
                axes.set_xticks(times, map(visit_name, range(len(days))))
        return plot.picture("The sum of diameters between RECIST's limits, and each lesion's volume with its noise.")


def _lesion(lesion: Lesion) -> report.Section:
    rows = []
    for number, visit in enumerate(lesion.visits):
        doubling = visit.doubling_time_days
        pace = _NONE if doubling is None else f"{'doubles' if doubling > 0 else 'halves'} in {abs(doubling):,.0f} days"
        sizes = (
            _millilitres(visit.volume_ml),
            f"{visit.longest_diameter_mm:.1f}",
            f"{visit.perpendicular_diameter_mm:.1f}",
        )
        changes = (
            _number(change, "+.1f", "%") for change in (visit.volume_change_percent, visit.diameter_change_percent)
        )
        rate = "within the noise" if visit.within_noise else pace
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
    width = _width(lesion)
    pictures = [
        _overlays(visit.finding, visit_name(number), width)
        for number, visit in enumerate(lesion.visits)
        if visit.finding.source != "none"
    ]
    title = f"Lesion {lesion.label}" + " (lymph node: its short axis counts)" * lesion.node
    flat = 1 in lesion.visits[0].finding.mask.shape
    return report.Section(title, [report.Table(columns, rows), report.Pictures(pictures, 3 if flat else 1)])


def _width(lesion: Lesion) -> float:
    """In millimetres, the same for all the visits, so that growth shows."""
    seen = [visit.finding for visit in lesion.visits if visit.finding.mask.any()]
    extents = [Box.around(one.mask).size[: one.patch.ndim] * one.patch.spacing for one in seen]
    return max(1.7 * float(np.max(extents)), 30.0)


def _views(finding: Finding, width: float) -> list[View]:
    """Through the middle of the longest diameter or, with no lesion left, of the patch."""
    patch, ends = finding.patch, finding.size.longest_ends
    centre = (patch.affine @ [*(finding.box.size - 1) // 2, 1])[:3] if ends is None else ends.mean(axis=0)
    return views(patch, axial_axis(patch.affine, patch.shape), centre, width)


def _window(finding: Finding) -> tuple[float, float]:
    """Grey levels for the lesion and what is next to it."""
    values = np.atleast_3d(finding.patch.data)
    low, high = np.quantile(values[dilated(finding.mask, 4)] if finding.mask.any() else values, (0.08, 0.98))
    margin = 0.2 * (high - low) or 1.0
    return low - margin, high + margin


def _show(axes: Any, picture: Floats, width: float, window: tuple[float, float], title: str) -> tuple[float, ...]:
    extent = (-width / 2, width / 2) * 2
    axes.imshow(picture, cmap="gray", origin="lower", extent=extent, vmin=window[0], vmax=window[1])
    axes.set(xticks=[], yticks=[], facecolor="black", xlim=extent[:2], ylim=extent[2:])
    axes.set_title(title, fontsize=9)
    return extent


def _draw(axes: Any, finding: Finding, view: View, values: Any, title: str) -> None:
    extent = _show(axes, view.sample(values, finding.patch.affine), view.width, _window(finding), title)
    inside = np.nan_to_num(view.sample(finding.mask, finding.patch.affine))
    if inside.min() < 0.5 < inside.max():
        axes.contour(inside, [0.5], colors=OUTLINE, linewidths=1.1, extent=extent, origin="lower")


def _overlays(finding: Finding, name: str, width: float) -> report.Picture:
    planes, size = _views(finding, width), finding.size
    with report.plot(3 * len(planes), 3.2, ncols=len(planes), squeeze=False) as plot:
        for axes, view in zip(plot.axes[0], planes, strict=True):
            _draw(axes, finding, view, finding.patch.data, f"{view.name}, {name}")
            for letter, place in zip(view.sides, ((0.04, 0.5), (0.5, 0.95)), strict=True):
                axes.text(*place, letter, color=CALIPER, ha="center", va="center", transform=axes.transAxes)
        for ends in (size.longest_ends, size.perpendicular_ends):
            if ends is not None:
                plot.axes[0, 0].plot(*planes[0].project(ends).T, color=CALIPER, linewidth=1, marker=".")
        caption = (
            f"{name.capitalize()}: the outline in orange and the diameters in blue. A picture is {width:.0f} mm wide."
        )
        return plot.picture(caption, pixels=True)


def _scaled(picture: Floats) -> Floats:
    known = picture[np.isfinite(picture)]
    low, high = np.quantile(known, (0.01, 0.99)) if known.size else (0, 1)
    return (picture - np.float32(low)) / np.float32(high - low or 1)


def _registration(result: Assessment) -> report.Section:
    pictures, squares = [], np.indices((PIXELS, PIXELS)) * 8 // PIXELS
    for number, visit in enumerate(result.visits[1:], 1):
        name = visit_name(number)
        carried = [(lesion, lesion.visits[number].finding) for lesion in result.lesions]
        with report.plot(9, 3.2, ncols=3) as plot:
            before, after = _scaled(result.visits[0].overview), _scaled(visit.overview)
            board = np.where(squares.sum(axis=0) % 2, after, before)
            for axes, picture, title in zip(
                plot.axes,
                (before, after, board),
                ("Baseline", f"{name.capitalize()}, aligned", "Both, as a chequerboard"),
                strict=True,
            ):
                _show(axes, picture, 1, (0, 1), title)
            pictures.append(
                plot.picture(
                    f"The rigid alignment of {name}. Edges should run on, except where tissue changed.", pixels=True
                )
            )
        pictures += [_carried(lesion, finding, name) for lesion, finding in carried if finding.earlier is not None]
    return report.Section("Registration check", [report.Pictures(pictures)])


def _carried(lesion: Lesion, finding: Finding, name: str) -> report.Picture:
    assert finding.earlier is not None
    view, later = _views(finding, _width(lesion))[0], np.atleast_3d(finding.patch.data)
    old, new = (view.sample(values, finding.patch.affine) for values in (finding.earlier, later))
    with report.plot(9, 3.2, ncols=3) as plot:
        _show(plot.axes[0], _scaled(old), view.width, (0, 1), "Earlier scan, warped")
        _show(plot.axes[1], _scaled(new), view.width, (0, 1), name.capitalize())
        _show(plot.axes[2], _scaled(new) - _scaled(old), view.width, (-0.5, 0.5), "Difference")
        caption = (
            f"Lesion {lesion.label} after the fluid registration to {name}: correlation {finding.correlation:.2f}."
        )
        return plot.picture(caption + " Nothing is measured on the warped scan.", pixels=True)


def _method(result: Assessment) -> report.Section:
    rows = [
        (
            f"Lesion {lesion.label}, {visit_name(number)}",
            " \N{MULTIPLICATION SIGN} ".join(f"{step:.2f}" for step in visit.finding.patch.spacing),
            str(visit.finding.patch.history or "none"),
            "yes" if visit.finding.converged else "no",
        )
        for lesion in result.lesions
        for number, visit in enumerate(lesion.visits)
    ]
    text = (
        "Each lesion is measured on its scan's own voxels. Diameters run between voxel centres in the axial slice with "
        "the longest one. A change is within the noise if it is under a tenth of the volume, or moving the surface by "
        "half a voxel would explain it. Repeated scans of a patient may differ by more."
    )
    return report.Section("Method", [report.Table(("", "Voxel, mm", "Restoration", "Converged"), rows)], text)
