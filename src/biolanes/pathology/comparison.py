"""`compare`: the scores of one prediction against one reference."""

import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from biolanes import InputError, flow
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.pathology.choices import Choices, for_both_sides
from biolanes.pathology.geometry import coverage, overlaps
from biolanes.pathology.geometry.segmentation import Segmentation
from biolanes.pathology.loading import Transform, load, runtime_for, transform_of, warn
from biolanes.pathology.scores.metrics import (
    EXTRAS,
    MEANINGS,
    RADIUS,
    Agreement,
    Totals,
    default_totals,
    extra_totals,
    extras_in,
    scores_of,
)
from biolanes.pathology.scores.offset import misalignment

if TYPE_CHECKING:
    import pyarrow


class CompareOptions(NamedTuple):
    """The options of `compare`, once they have been checked."""

    extras: list[str]
    radius: float
    transform: Transform | None
    choices: tuple[Choices, Choices]


def checked_options(
    metrics: str | Iterable[str] = (),
    radius: float = RADIUS,
    scale: Any = None,
    offset: Any = None,
    **choices: Any,
) -> CompareOptions:
    if not (isinstance(radius, Real) and 0 < float(radius) < math.inf):
        raise InputError(f"radius must be a number above 0, not {radius!r}")
    return CompareOptions(extras_in(metrics), float(radius), transform_of(scale, offset), for_both_sides(choices))


class Scores(Mapping[str, Any]):
    """Scores by name, as keys and as attributes: `scores["pq"]` is `scores.pq`."""

    def __init__(self, totals: Totals, radius: float) -> None:
        self.totals = totals
        self._scores = scores_of(totals, radius)

    def __getitem__(self, name: str) -> Any:
        return self._scores[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._scores)

    def __len__(self) -> int:
        return len(self._scores)

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_scores", ()):
            raise AttributeError(f"there is no score {name!r}; those that are not computed by default need metrics=")
        return self._scores[name]

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{key}={self[key]:.4g}" if isinstance(self[key], float) else f"{key}={self[key]}" for key in MEANINGS
        )
        return f"<{type(self).__name__} {shown}>"


class Comparison(Scores):
    """What `compare` returns: the scores, and the pairs behind them.

    Attributes:
        reference, prediction: The `Segmentation`s, as they were scored.
        warnings: What was repaired, left out or suspected.
    """

    def __init__(self, overlapping: overlaps.Overlaps, options: CompareOptions) -> None:
        self.agreement = Agreement(overlapping, options.radius)
        self.reference = overlapping.first
        self.prediction = overlapping.second
        self.extras = options.extras
        totals = default_totals(self.agreement) | extra_totals(self.agreement, options.extras)
        super().__init__(totals, options.radius)
        self.warnings = [*dict.fromkeys(self.reference.warnings + self.prediction.warnings), *self._suspicions(options)]

    def _suspicions(self, options: CompareOptions) -> Iterator[str]:
        """Yields warnings of an empty side, or of two sides that seem to be in different coordinates."""
        reference = self.reference
        prediction = self.prediction
        if not len(reference) and not len(prediction):
            yield f"{reference.name} and {prediction.name} are both empty, which scores 1"
        elif not len(reference) or not len(prediction):
            yield f"{(prediction if len(reference) else reference).name} has no objects, so every score is 0"
        elif estimate := misalignment(self.agreement):
            scale, offset = estimate
            advice = _correcting_options(options.transform or Transform(), scale, offset)
            yield (
                f"{prediction.name} seems to be {'shifted' if scale == 1 else 'scaled'} against {reference.name}: an "
                f"estimated {advice} would bring it into line"
            )
        elif not self["overlapping_pairs"]:
            yield f"no object of {prediction.name} overlaps one of {reference.name}: are they offset?"

    def with_all_metrics(self) -> Scores:
        """Returns the scores, with the optional metrics that were not asked for too."""
        missing = [name for name in EXTRAS if name not in self.extras]
        return Scores(self.totals | extra_totals(self.agreement, missing), self.agreement.radius)

    def to_dict(self) -> dict[str, Any]:
        """What `biolanes compare --json` writes."""
        sides = {"reference": self.reference, "prediction": self.prediction}
        read_as = {side: {"name": objects.name, "format": objects.format} for side, objects in sides.items()}
        conventions = {key: meaning for key, (_, meaning) in MEANINGS.items()}
        return {**self, **read_as, "warnings": self.warnings, "conventions": conventions}

    def pairs(self) -> "pyarrow.Table":
        """A row for each pair that overlaps and for each object with no match. `.to_pandas()` makes a DataFrame."""
        from biolanes.pathology.formats.pair_tables import pair_table

        return pair_table(self.agreement)

    def write_geojson(self, path: FilePath) -> None:
        """The matched, missed and extra objects, for QuPath to open."""
        from biolanes.pathology.formats.geojson_writer import write_verdicts

        with open_output(path, kinds.VERDICTS) as stream:
            write_verdicts(stream, self.agreement)

    def report_page(self) -> bytes:
        """The HTML that `write_report` writes."""
        from biolanes.pathology.reporting import comparison_page

        return comparison_page(self)

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML page."""
        with open_output(path, kinds.PAGE) as stream:
            stream.write(self.report_page())


def _correcting_options(given: Transform, scale: float, offset: Any) -> str:
    """Words the --scale and --offset that apply the given transform and then a correction."""
    scales = np.array([given.scale_x, given.scale_y]) * scale
    offsets = np.array([given.offset_x, given.offset_y]) * scale + offset
    largest = abs(offsets).max()
    decimals = max(2, 3 - math.floor(math.log10(largest + 1e-9))) if largest > 1e-6 else 2
    x, y = (f"{value:.12g}" for value in offsets.round(min(decimals, 6)) + 0.0)  # adding 0.0 turns -0.0 into 0.0
    if (scales == 1).all():
        return f"--offset {x},{y}"
    return f"--scale {','.join(dict.fromkeys(f'{factor:.6g}' for factor in scales))} --offset {x},{y}"


def compare(
    reference: Any,
    prediction: Any,
    *,
    metrics: str | Iterable[str] = (),
    radius: float = RADIUS,
    scale: Any = None,
    offset: Any = None,
    within: Any = None,
    threads: int | None = None,
    device: Any = "auto",
    **choices: Any,
) -> Comparison:
    """Score how well two segmentations of one slide agree.

    >>> truth = np.array([[1, 1, 0, 2], [1, 1, 0, 2]])
    >>> compare(truth, np.array([[5, 5, 5, 0], [5, 5, 0, 7]])).tp
    1

    Args:
        reference, prediction: Anything that `read` takes, or what it returned.
        metrics: Which to add to the default ones: "f1", "centroid", "classes", "splits", "hausdorff" or "all".
        radius: How far apart two centroids may be to match, for "centroid".
        scale, offset: The prediction's coordinates are multiplied by the one, and the other is then added.
        within: Regions, in the reference's coordinates. Only objects that lie at least half inside them are scored.
        choices: As for `read`. Each is one value for both sides, or a pair.
    """
    options = checked_options(metrics, radius, scale, offset, **choices)
    with runtime_for((reference, prediction, within), threads, device, len(options.extras)):
        result = run(reference, prediction, within, options)
    already_issued = {
        message for side in (reference, prediction) if isinstance(side, Segmentation) for message in side.warnings
    }
    warn(message for message in result.warnings if message not in already_issued)
    return result


def regions_of(within: Any) -> Segmentation | None:
    """Reads the regions to score within. These are the annotations of a QuPath file, or every value of a mask."""
    if within is None:
        return None
    regions = load(within, "the regions", Choices(outline="cell", objects="regions", mask="objects", parts="together"))
    if not len(regions):
        raise InputError(f"{regions.name}: it has no regions to score within")
    return regions


def restrict_to_regions(objects: Segmentation, regions: Segmentation | None) -> Segmentation:
    """Keeps the objects that lie at least half inside the regions."""
    if regions is None:
        return objects
    inside = coverage.share_inside(overlaps.find(objects, regions)) >= 0.5 - 1e-12
    kept = objects.take(np.flatnonzero(inside))
    kept.format += f", {len(kept):,} of {len(objects):,} objects at least half within {regions.name}"
    return kept


def run(reference: Any, prediction: Any, within: Any, options: CompareOptions) -> Comparison:
    """Does the work of `compare` in the current runtime. Warnings are collected in the result, and not issued."""
    regions = regions_of(within)
    sides = [
        (reference, "the reference", options.choices[0], None),
        (prediction, "the prediction", options.choices[1], options.transform),
    ]
    truth, predicted = flow.map(lambda side: load(*side), sides, name="read")
    if truth.mask and predicted.mask and truth.mask.size != predicted.mask.size and options.transform is None:
        rows, columns = truth.mask.size
        other_rows, other_columns = predicted.mask.size
        raise InputError(
            f"{truth.name} is {columns} by {rows} pixels, but {predicted.name} is {other_columns} by "
            f"{other_rows}. Bring them together with --scale or --offset (0,0 if they share their corner)"
        )
    return Comparison(
        overlaps.find(restrict_to_regions(truth, regions), restrict_to_regions(predicted, regions)), options
    )


class Outcome(NamedTuple):
    """What a study or a ranking keeps of each comparison, whose outlines would take too much memory."""

    totals: Totals
    warnings: list[str]
    formats: tuple[str, str]
    pairs: "pyarrow.Table | None"


def outcome_of(reference: Any, prediction: Any, within: Any, options: CompareOptions, pairs: bool) -> Outcome:
    """Runs one comparison. With `pairs`, its table of pairs is kept."""
    result = run(reference, prediction, within, options)
    formats = result.reference.format, result.prediction.format
    return Outcome(result.totals, result.warnings, formats, result.pairs() if pairs else None)
