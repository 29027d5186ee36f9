"""Where two segmentations disagree: heat maps of a slide, and pictures of the outlines in its worst places."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from biolanes import report
from biolanes.pathology.geometry.segmentation import class_key
from biolanes.pathology.geometry.shapes import rings_of, take_shapes
from biolanes.pathology.reporting.tissue import Tissue, Window
from biolanes.pathology.scores.agreement import Agreement, radii_of
from biolanes.pathology.scores.classes import shared_classes

WORST_TILES = 6
_OBJECTS_PER_TILE = 40
_MOST_TILES_ACROSS = 160
_PRIOR_OBJECTS = 3
"""A tile counts as having this many more objects of the slide's mean, so that no stray object makes it the darkest."""
_WIDTHS_SHOWN = 24
"""A picture of a tile is at most this many objects wide, so that their outlines can be told apart."""
_MOST_VERTICES_SHOWN = 300_000
_CENTRES_TRIED = 200


class Errors:
    """The objects of both sides, the reference's first, with what is wrong with each and the tile that it lies in.

    An object's disagreement is 1 if it has no match or one of another class, and otherwise 1 less their IoU.
    """

    def __init__(self, agreement: Agreement) -> None:
        self.agreement = agreement
        sides = [side for side in agreement.sides if len(side)]
        self.points = np.concatenate([side.centroids() for side in sides])
        self.is_reference = np.arange(len(self.points)) < len(agreement.reference)
        self.unmatched = np.concatenate([agreement.absent_from(agreement.matches, side) for side in (0, 1)])
        self.classes = shared_classes(agreement) if all(side.coded_classes for side in sides) else None
        matched = agreement.pairs[agreement.matches].astype(np.int64)
        matched[:, 1] += len(agreement.reference)
        self.misclassified = np.zeros(len(self.points), bool)
        if self.classes:
            codes = np.concatenate(self.classes.codes)[matched]
            self.misclassified[matched[codes[:, 0] != codes[:, 1]]] = True
        self.disagreements = np.ones(len(self.points))
        self.disagreements[matched] -= agreement.ious[agreement.matches, None]
        self.disagreements[self.misclassified] = 1

        flat = self.points[:, :2]
        radii = np.concatenate([np.empty(0), *(radii_of(side) for side in sides if not side.are_points)])
        self.width = 2 * float(np.median(radii) if len(radii) else agreement.rule.radius or 0) or 1.0
        self.corner = flat.min(axis=0) - self.width
        extent = np.ptp(flat, axis=0) + 2 * self.width
        self.size = max(
            np.sqrt(extent.prod() * _OBJECTS_PER_TILE / len(flat)), extent.max() / _MOST_TILES_ACROSS, 4 * self.width
        )
        cells = ((flat - self.corner) / self.size).astype(np.int64)
        self.shape = tuple(cells.max(axis=0)[::-1] + 1)
        self.tiles = cells[:, 1] * self.shape[1] + cells[:, 0]

    def means(self, values: NDArray[Any], among: Any = np.s_[:]) -> NDArray[np.float64]:
        """Averages a value over some objects of each tile. A tile with none has NaN."""
        tiles = self.tiles[among]
        counts = np.bincount(tiles, minlength=self.shape[0] * self.shape[1])
        sums = np.bincount(tiles, values[among], len(counts))
        shrunk = (sums + _PRIOR_OBJECTS * sums.sum() / max(len(tiles), 1)) / (counts + _PRIOR_OBJECTS)
        return np.where(counts, shrunk, np.nan).reshape(self.shape)

    def worst_windows(self, count: int) -> list[Window]:
        """Starts with the darkest tile. Each later one is the darkest outside the earlier ones' dark patches."""
        from scipy import ndimage

        means = np.nan_to_num(self.means(self.disagreements))
        is_wrong = np.bincount(self.tiles, self.disagreements, means.size).reshape(self.shape) > 1e-9
        usual = float(self.disagreements.mean())
        left = np.where(is_wrong, means, 0)
        windows: list[Window] = []
        while len(windows) < count and left.any():
            tile = int(left.argmax())
            windows.append(self._window(tile))
            patches, _ = ndimage.label(means >= min((means.flat[tile] + usual) / 2, means.flat[tile]), np.ones((3, 3)))
            left[patches == patches.flat[tile]] = 0
        return windows

    def _window(self, tile: int) -> Window:
        """Returns the tile or, if that is too large to draw, its worst part."""
        points = self.points[self.tiles == tile]
        disagreements = self.disagreements[self.tiles == tile]
        side = min(self.size, _WIDTHS_SHOWN * self.width)
        centres = points[np.argsort(-disagreements, kind="stable")[:_CENTRES_TRIED]]
        centre = centres[np.argmax([disagreements[(abs(points - at) < side / 2).all(axis=1)].sum() for at in centres])]
        corner = centre[:2] - side / 2
        if side == self.size:
            corner = self.corner + self.size * np.array(divmod(tile, self.shape[1]))[::-1]
        left, top = corner - self.width
        return Window(left, top, side + 2 * self.width, *centre[2:])

    def overview(self) -> Window:
        """Returns all of a small image, or the worst place of a large one."""
        side = float(np.ptp(self.points[:, :2], axis=0).max()) + 2 * self.width
        if self.points.shape[1] == 3 or side > 2 * _WIDTHS_SHOWN * self.width:
            return next(iter(self.worst_windows(1)), None) or self._window(self.tiles[0])
        return Window(self.corner[0], self.corner[1], side)


def _draw_map(axes: Any, errors: Errors, means: NDArray[np.float64]) -> Any:
    left, top = errors.corner
    edges = left, left + errors.shape[1] * errors.size, top + errors.shape[0] * errors.size, top
    return axes.imshow(means, "YlOrRd", vmin=0, vmax=1, extent=edges, interpolation="nearest")


def heat_map(errors: Errors, windows: Sequence[Window]) -> report.Picture:
    """Draws the mean disagreement of each tile, with a number beside each window."""
    rows, columns = errors.shape
    with report.plot(9, float(np.clip(7.4 * rows / columns, 2.2, 6.5))) as plot:
        image = _draw_map(plot.axes, errors, errors.means(errors.disagreements))
        plot.figure.colorbar(image, label="Mean disagreement", shrink=0.8)
        plot.figure.set_layout_engine("compressed")  # keeps a narrow slide in the middle
        marker = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.8}
        line = {"arrowstyle": "-", "linewidth": 0.8, "shrinkB": 0}
        for number, (left, top, side, _) in enumerate(windows, 1):
            centre = left + side / 2, top + side / 2
            plot.axes.annotate(number, centre, (9, 9), textcoords="offset points", size=7, bbox=marker, arrowprops=line)
        plot.axes.set(xlabel="x", ylabel="y")
        caption = f"Tiles are {errors.size:,.4g} wide. White ones hold no objects, and the numbers mark the worst."
        return plot.picture(caption, pixels=True)


def maps_by_kind(errors: Errors) -> list[report.Picture]:
    """Draws a small map for each kind of error, on the colour scale of the heat map."""
    kinds = [
        ("Missed: the share of the reference's objects.", errors.unmatched, errors.is_reference),
        ("Extra: the share of the predictions.", errors.unmatched, ~errors.is_reference),
    ]
    if errors.classes:
        kinds.append(("Wrong class: the share of the matches.", errors.misclassified, ~errors.unmatched))
    pictures = []
    for caption, is_wrong, among in kinds:
        with report.plot(3.4, float(np.clip(3.4 * errors.shape[0] / errors.shape[1], 1, 4))) as plot:
            _draw_map(plot.axes, errors, errors.means(is_wrong, among))
            _fill_figure(plot)
            pictures.append(plot.picture(caption, pixels=True))
    return pictures


def _fill_figure(plot: report.Plot) -> None:
    plot.axes.set(xticks=[], yticks=[])
    plot.axes.spines[:].set_visible(True)
    plot.figure.set_layout_engine(None)  # there are no labels to make room for, and it would draw everything twice
    plot.axes.set_position((0.01, 0.01, 0.98, 0.98))


def class_colours(names: Sequence[str]) -> dict[str, str]:
    return {name: report.CLASSES[number % len(report.CLASSES)] for number, name in enumerate(names)}


class _Visible(NamedTuple):
    """The objects of one side that a window shows."""

    objects: NDArray[Any]
    shapes: Any
    scale: tuple[float, float] = (1.0, 1.0)  # from the shapes' x and y to the window's


def _visible(objects: Any, window: Window) -> _Visible:
    if objects.is_volume:
        depth, height, width = objects.mask.planes.spacing or (1.0, 1.0, 1.0)
        plane, members = objects.mask.plane(int(window.z / depth))
        found = _Visible(members, plane.traced(), (width, height))
    else:
        found = _Visible(np.arange(len(objects)), objects.shapes)
    left, top, right, bottom = (found.shapes.boxes * (found.scale * 2)).T
    seen = (
        (left < window.left + window.side)
        & (right > window.left)
        & (top < window.top + window.side)
        & (bottom > window.top)
    )
    return _Visible(found.objects[seen], take_shapes(found.shapes, seen), found.scale)


def _draw_objects(axes: Any, visible: _Visible, chosen: NDArray[np.bool_], are_points: bool, **style: Any) -> None:
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path

    if are_points:
        axes.scatter(*visible.shapes.boxes[chosen, :2].T, 14, **style)
    elif chosen.any():
        rings = rings_of(take_shapes(visible.shapes, chosen))
        codes = np.full(len(rings.x), Path.LINETO)
        codes[rings.ring_starts[:-1]] = Path.MOVETO
        vertices = np.column_stack([rings.x, rings.y]) * visible.scale
        axes.add_artist(PathPatch(Path(vertices[:_MOST_VERTICES_SHOWN], codes[:_MOST_VERTICES_SHOWN]), **style))


def outlines_picture(
    errors: Errors, window: Window, tissue: Tissue, colours: dict[str, str], title: str
) -> report.Picture:
    """Draws both sides in a window, and fills the objects that have no match. `colours` are the classes', if any."""
    left, top, side, z = window
    colour_of = {class_key(name): colour for name, colour in colours.items()}
    counts = {}
    with report.plot(3.4, 3.4) as plot:
        if errors.points.shape[1] == 2 and (backdrop := tissue(window)):
            plot.axes.imshow(backdrop.pixels, extent=backdrop.extent)
        for place, objects in enumerate(errors.agreement.sides):
            visible = _visible(objects, window)
            numbers = visible.objects + place * len(errors.agreement.reference)
            unmatched = errors.unmatched[numbers]
            counts["extra" if place else "missed"] = np.count_nonzero(unmatched)
            own = np.full(len(numbers), report.ORANGE if place else report.BLUE)
            style: dict[str, Any] = {"linewidth": 0.9}
            if colours and errors.classes:
                palette = np.array([colour_of.get(class_key(name), report.GREY) for name in errors.classes.names])
                own = palette[errors.classes.codes[place][visible.objects]]
                style["linestyle"] = (0, (2, 1.2)) if place else "solid"
                counts |= {"of the wrong class": np.count_nonzero(errors.misclassified[numbers])} if place else {}
            for colour in np.unique(own).tolist():
                for chosen, fill in ((unmatched, colour + "66"), (~unmatched, "none")):
                    shown = chosen & (own == colour)
                    _draw_objects(
                        plot.axes, visible, shown, objects.are_points, facecolor=fill, edgecolor=colour, **style
                    )
        plot.axes.set(xlim=(left, left + side), ylim=(top + side, top), aspect="equal")
        _fill_figure(plot)
        decimals = max(0, 2 - int(np.log10(side) // 1))  # a hundredth of the picture
        centre = zip("xyz"[: errors.points.shape[1]], (left + side / 2, top + side / 2, z), strict=False)
        where = ", ".join(f"{axis} = {value:,.{decimals}f}" for axis, value in centre)
        found = ", ".join(f"{count:,} {what}" for what, count in counts.items())
        return plot.picture(f"{title} Around {where}: {found}.", pixels=True)
