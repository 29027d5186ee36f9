"""Images with overlays, and line charts, drawn directly as SVG.

Importing Matplotlib and drawing with it would take several times as long as a whole tumour assessment.
"""

import io
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from biolanes.report.page import Picture, data_url
from biolanes.report.palette import CALIPER, GREY, GRID, OUTLINE, TEXT

# All lengths are in pixels.
_GAP = 8  # between pictures
_TITLE_HEIGHT = 22
_AXES_WIDTH = 400
_AXES_HEIGHT = 170
_LEFT_MARGIN = 54
_TOP_MARGIN = 14
_BOTTOM_MARGIN = 42
_LEGEND_ENTRY_WIDTH = 100
_LEGEND_ENTRY_HEIGHT = 16


class Panel(NamedTuple):
    """A square greyscale image with its overlays. Arrays are `[row, column]` from the bottom left."""

    title: str
    greys: NDArray[np.float32]  # 0 is black and 1 white; NaN is black
    inside: NDArray[np.float32] | None = None  # outlined where it passes one half
    calipers: Sequence[NDArray[np.float64]] = ()  # the (column, row) of each one's two ends
    sides: Sequence[str] = ()  # the letters at the left and at the top


class Line(NamedTuple):
    """A measurement, with a dot at each point; or, if `dashed`, a limit."""

    x: Sequence[float]
    y: Sequence[float]
    colour: str
    label: str = ""
    dashed: bool = False
    errors: Sequence[float] = ()


class Chart(NamedTuple):
    """Lines that share a pair of axes."""

    y_label: str
    lines: Sequence[Line]


def _add(parent: ElementTree.Element, tag: str, text: str | None = None, **attributes: Any) -> ElementTree.Element:
    """Adds a child element. An underscore in an attribute's name stands for a hyphen."""
    written = {name: f"{value:.1f}" if isinstance(value, float) else str(value) for name, value in attributes.items()}
    element = ElementTree.SubElement(parent, tag, {name.replace("_", "-"): value for name, value in written.items()})
    element.text = text
    return element


def _polyline(parent: ElementTree.Element, points: Any, colour: str, dots: float = 0, **style: Any) -> None:
    """Adds a line through the points, with a dot of radius `dots` on each."""
    _add(
        parent, "polyline", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in points), fill="none", stroke=colour, **style
    )
    for x, y in points if dots else ():
        _add(parent, "circle", cx=x, cy=y, r=dots, fill=colour)


def _canvas(width: int, height: int) -> ElementTree.Element:
    style = {"font-family": "system-ui, sans-serif", "font-size": "11", "text-anchor": "middle", "fill": TEXT}
    svg = ElementTree.Element("svg", style, xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    _add(svg, "rect", width=width, height=height, fill="white")
    return svg


def panels(row: Sequence[Panel], caption: str) -> Picture:
    """Draws panels of one size side by side."""
    from contourpy import contour_generator
    from PIL import Image

    side = len(row[0].greys)
    svg = _canvas(len(row) * (side + _GAP) - _GAP, side + _TITLE_HEIGHT)
    for number, panel in enumerate(row):
        left = number * (side + _GAP)
        png = io.BytesIO()
        greys = np.fmin(np.fmax(panel.greys[::-1], 0), 1) * 255 + 0.5
        Image.fromarray(greys.astype(np.uint8)).save(png, "png", compress_level=1)
        _add(svg, "text", panel.title, x=left + side // 2, y=_TITLE_HEIGHT - 7)
        square = _add(svg, "svg", x=left, y=_TITLE_HEIGHT, width=side, height=side)
        _add(square, "image", width=side, height=side, href=data_url("image/png", png.getvalue()))
        marks = _add(square, "g", transform=f"translate(0.5 {side - 0.5}) scale(1 -1)")
        if panel.inside is not None:
            for points in contour_generator(z=np.nan_to_num(panel.inside)).lines(0.5):
                _polyline(marks, np.asarray(points).tolist(), OUTLINE, stroke_width=1.3)
        for ends in panel.calipers:
            _polyline(marks, ends.tolist(), CALIPER, 2)
        for letter, (x, y) in zip(panel.sides, ((10, side // 2 + 4), (side // 2, 16)), strict=False):
            _add(square, "text", letter, x=x, y=y, fill=CALIPER)
    return Picture(data_url("image/svg+xml", ElementTree.tostring(svg)), caption)


def round_ticks(highest: float) -> dict[float, str]:
    """Up to seven ticks from 0, with their labels."""
    unit = 10 ** math.floor(math.log10(highest / 6))
    step = next(factor * unit for factor in (1, 2, 5, 10) if highest < 7 * factor * unit)
    return {number * step: f"{number * step:g}" for number in range(int(highest / step) + 1)}


def charts(row: Sequence[Chart], x_label: str, x_ticks: dict[float, str], caption: str) -> Picture:
    """Draws charts side by side. Both axes of each start at 0."""
    keys = max(sum(bool(line.label) for line in chart.lines) for chart in row)
    top = _TOP_MARGIN + _LEGEND_ENTRY_HEIGHT * -(-keys // (_AXES_WIDTH // _LEGEND_ENTRY_WIDTH))
    last = max(max(line.x) for chart in row for line in chart.lines)
    pitch = _LEFT_MARGIN + _AXES_WIDTH + 2 * _GAP
    svg = _canvas(len(row) * pitch, top + _AXES_HEIGHT + _BOTTOM_MARGIN)
    for number, chart in enumerate(row):
        axes = _add(svg, "g", transform=f"translate({number * pitch + _LEFT_MARGIN} {top + _AXES_HEIGHT})")
        _chart(axes, chart, x_ticks, last)
        _add(axes, "text", x_label, x=_AXES_WIDTH // 2, y=_BOTTOM_MARGIN - 6)
        _add(axes, "text", chart.y_label, x=_AXES_HEIGHT // 2, y=14 - _LEFT_MARGIN, transform="rotate(-90)")
        for place, line in enumerate(line for line in chart.lines if line.label):
            down, across = divmod(place * _LEGEND_ENTRY_WIDTH, _AXES_WIDTH)
            y = _TOP_MARGIN - top - _AXES_HEIGHT + down * _LEGEND_ENTRY_HEIGHT
            _stroke(axes, [(across, y - 4), (across + 16, y - 4)], line, 0)
            _add(axes, "text", line.label, x=across + 20, y=y, text_anchor="start")
    return Picture(data_url("image/svg+xml", ElementTree.tostring(svg)), caption)


def _stroke(axes: ElementTree.Element, points: Any, line: Line, dots: float) -> None:
    style = {"stroke_dasharray": "5 3"} if line.dashed else {}
    _polyline(axes, points, line.colour, dots * (not line.dashed), stroke_width=1.7, **style)


def _chart(axes: ElementTree.Element, chart: Chart, x_ticks: dict[float, str], last: float) -> None:
    """Draws the grid, the axes and the lines, with the origin at the lower left corner and x up to `last`."""
    highest = 1.1 * max(
        sum(pair) for line in chart.lines for pair in itertools.zip_longest(line.y, line.errors, fillvalue=0)
    )

    def place(x: float, y: float) -> tuple[float, float]:
        return (0.06 + 0.88 * x / last) * _AXES_WIDTH, -max(y, 0) / highest * _AXES_HEIGHT

    for value, label in round_ticks(highest).items():
        y = place(0, value)[1]
        _polyline(axes, [(0, y), (_AXES_WIDTH, y)], GRID)
        _add(axes, "text", label, x=-6, y=y + 4, text_anchor="end", fill=GREY)
    _polyline(axes, [(0, -_AXES_HEIGHT), (0, 0), (_AXES_WIDTH, 0)], GREY, stroke_width=0.7)
    for value, label in x_ticks.items():
        x = place(value, 0)[0]
        _polyline(axes, [(x, 0), (x, 4)], GREY, stroke_width=0.7)
        _add(axes, "text", label, x=x, y=17, fill=GREY)
    for line in chart.lines:
        for x, y, error in zip(line.x, line.y, line.errors, strict=False):
            _stroke(axes, [place(x, y - error), place(x, y + error)], line, 0)
        _stroke(axes, list(map(place, line.x, line.y)), line, 3.5)
