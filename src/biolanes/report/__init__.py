"""The self-contained HTML page and the plot style that every toolkit's report shares.

A report is a list of `Section`s, each holding blocks: `Scores`, `Table`, `Notes` and `Pictures`. Every string is shown
as text, whatever it holds, and the page loads nothing and runs nothing.
"""

from biolanes.report.page import Notes, Picture, Pictures, Score, Scores, Section, Table, render
from biolanes.report.plots import BLUE, GREEN, GREY, ORANGE, Plot, plot

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "ORANGE",
    "Notes",
    "Picture",
    "Pictures",
    "Plot",
    "Score",
    "Scores",
    "Section",
    "Table",
    "plot",
    "render",
]
