"""The colours of every picture in a report, whether Matplotlib or `svg` draws it."""

# These stay distinct for readers with any common kind of colour blindness.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GREY = "#667085"
SERIES = (BLUE, ORANGE, GREEN, GREY)

# The classes of outlines. The first stand out against the pink and purple of haematoxylin and eosin.
CLASSES = (GREEN, ORANGE, BLUE, "#b8a000", "#000000", "#00b4d8", "#cc79a7", "#7cb518", "#8c510a", "#6a3d9a")

# The parts of a chart.
TEXT = "#344054"
AXES = "#98a2b3"
GRID = "#eaecf0"

# Marks on a greyscale image, which must be lighter than the lines of a chart.
OUTLINE = "#ffb000"
CALIPER = "#56d4ff"
