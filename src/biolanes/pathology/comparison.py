"""One reference against one prediction."""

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
from biolanes.pathology.loading import Transform, load, runtime_for, transform_of, warn
from biolanes.pathology.scores import metrics as scoring
from biolanes.pathology.scores import offset as alignment
from biolanes.pathology.segmentation import Segmentation

if TYPE_CHECKING:
    import pyarrow


class Settings(NamedTuple):
    """The options of `compare`, checked."""

    extras: list[str]
    radius: float
    transform: Transform | None
    choices: tuple[Choices, Choices]


def settings_of(
    metrics: str | Iterable[str] = (),
    radius: float = scoring.RADIUS,
    scale: Any = None,
    offset: Any = None,
    **choices: Any,
) -> Settings:
    if not (isinstance(radius, Real) and 0 < float(radius) < math.inf):
        raise InputError(f"radius must be a number above 0, not {radius!r}")
    return Settings(scoring.extras_in(metrics), float(radius), transform_of(scale, offset), for_both_sides(choices))


class Scores(Mapping[str, Any]):
    """Scores by name, as keys and as attributes: `scores["pq"]` is `scores.pq`."""

    def __init__(self, totals: scoring.Totals, radius: float) -> None:
        self.totals = totals
        self._scores = scoring.scores_of(totals, radius)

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
            f"{key}={self[key]:.4g}" if isinstance(self[key], float) else f"{key}={self[key]}"
            for key in scoring.MEANINGS
        )
        return f"<{type(self).__name__} {shown}>"


class Comparison(Scores):
    """What `compare` returns: the scores, and the pairs behind them.

    Attributes:
        reference, prediction: The `Segmentation`s, as they were scored.
        warnings: What was repaired, left out or suspected.
    """

    def __init__(self, found: overlaps.Overlaps, settings: Settings) -> None:
        self.agreement = scoring.Agreement(found, settings.radius)
        self.reference = found.first
        self.prediction = found.second
        self.extras = settings.extras
        totals = scoring.default_totals(self.agreement) | scoring.extra_totals(self.agreement, settings.extras)
        super().__init__(totals, settings.radius)
        self.warnings = [*dict.fromkeys(self.reference.warnings + self.prediction.warnings), *self._doubts(settings)]

    def _doubts(self, settings: Settings) -> Iterator[str]:
        reference = self.reference
        prediction = self.prediction
        if not len(reference) and not len(prediction):
            yield f"{reference.name} and {prediction.name} are both empty, which scores 1"
        elif not len(reference) or not len(prediction):
            yield f"{(prediction if len(reference) else reference).name} has no objects, so every score is 0"
        elif estimate := alignment.misalignment(self.agreement):
            scale, offset = estimate
            given = np.array(settings.transform or Transform())
            scales = given[:2] * scale
            offsets = given[2:] * scale + offset
            option = "" if (scales == 1).all() else f"--scale {','.join(dict.fromkeys(f'{s:.6g}' for s in scales))} "
            digits = max(2, 3 - math.floor(math.log10(abs(offsets).max() + 1e-9)) if abs(offsets).max() > 1e-6 else 2)
            x, y = (f"{value:.12g}" for value in offsets.round(min(digits, 6)) + 0.0)
            yield (
                f"{prediction.name} seems to be {'shifted' if scale == 1 else 'scaled'} against {reference.name}: an "
                f"estimated {option}--offset {x},{y} would bring it into line"
            )
        elif not self["overlapping_pairs"]:
            yield f"no object of {prediction.name} overlaps one of {reference.name}: are they offset?"

    def with_all_metrics(self) -> Scores:
        missing = [name for name in scoring.EXTRAS if name not in self.extras]
        return Scores(self.totals | scoring.extra_totals(self.agreement, missing), self.agreement.radius)

    def to_dict(self) -> dict[str, Any]:
        """What `biolanes compare --json` writes."""
        sides = {"reference": self.reference, "prediction": self.prediction}
        read_as = {side: {"name": objects.name, "format": objects.format} for side, objects in sides.items()}
        conventions = {key: meaning for key, (_, meaning) in scoring.MEANINGS.items()}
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

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML page."""
        from biolanes.pathology.reporting import page

        with open_output(path, kinds.PAGE) as stream:
            stream.write(page(self))


def compare(
    reference: Any,
    prediction: Any,
    *,
    metrics: str | Iterable[str] = (),
    radius: float = scoring.RADIUS,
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
    settings = settings_of(metrics, radius, scale, offset, **choices)
    with runtime_for((reference, prediction, within), threads, device):
        result = run(reference, prediction, within, settings)
    said = {message for side in (reference, prediction) if isinstance(side, Segmentation) for message in side.warnings}
    warn(message for message in result.warnings if message not in said)
    return result


def regions_of(within: Any) -> Segmentation | None:
    """Of a QuPath file with cells too, only the annotations. Every value of a mask is a region."""
    if within is None:
        return None
    regions = load(within, "the regions", Choices(outline="cell", objects="regions", mask="objects", parts="together"))
    if not len(regions):
        raise InputError(f"{regions.name}: it has no regions to score within")
    return regions


def limited(objects: Segmentation, regions: Segmentation | None) -> Segmentation:
    if regions is None:
        return objects
    inside = coverage.share_inside(overlaps.find(objects, regions)) >= 0.5 - 1e-12
    kept = objects.take(np.flatnonzero(inside))
    kept.format += f", {len(kept):,} of {len(objects):,} objects at least half within {regions.name}"
    return kept


def run(reference: Any, prediction: Any, within: Any, settings: Settings) -> Comparison:
    """`compare`, in the current runtime and without issuing warnings."""
    regions = regions_of(within)
    sides = [
        (reference, "the reference", settings.choices[0], None),
        (prediction, "the prediction", settings.choices[1], settings.transform),
    ]
    first, second = flow.map(lambda side: load(*side), sides, name="read")
    if first.mask and second.mask and first.mask.size != second.mask.size and settings.transform is None:
        ours = first.mask.size
        theirs = second.mask.size
        raise InputError(
            f"{first.name} is {ours[1]} by {ours[0]} pixels, but {second.name} is {theirs[1]} by "
            f"{theirs[0]}. Bring them together with --scale or --offset (0,0 if they share their corner)"
        )
    return Comparison(overlaps.find(limited(first, regions), limited(second, regions)), settings)
