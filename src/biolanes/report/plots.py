"""Matplotlib figures in the reports' style. They use no global figure and need no display."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from biolanes.report import palette
from biolanes.report.page import Picture, data_url

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": palette.AXES,
    "axes.labelcolor": palette.TEXT,
    "axes.prop_cycle": f"cycler(color={list(palette.SERIES)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": palette.GRID,
    "legend.frameon": False,
    "svg.hashsalt": "biolanes",  # the same figure gives the same bytes
    "text.parse_math": False,  # a dollar sign in a user's label is a dollar sign
    "xtick.color": palette.GREY,
    "ytick.color": palette.GREY,
}


class Plot:
    """A `figure` with its `axes`, as `Figure.subplots` gives them."""

    def __init__(self, figure: Any, axes: Any) -> None:
        self.figure = figure
        self.axes = axes

    def picture(self, caption: str, *, pixels: bool = False) -> Picture:
        """The figure as SVG or, with `pixels`, as PNG, which suits images and crowded plots."""
        kind, media = ("png", "image/png") if pixels else ("svg", "image/svg+xml")
        content = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            self.figure.savefig(content, format=kind, dpi=160, metadata={"Date": None})
        return Picture(data_url(media, content.getvalue()), caption)


@contextmanager
def plot(width: float = 5.0, height: float = 3.2, **subplots: Any) -> Iterator[Plot]:
    """A plot of that size in inches. Draw it, and take its `picture`, inside the block."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield Plot(figure, figure.subplots(**subplots))
