"""One comparison: from the two sources to their agreement, its totals and its warnings."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from biolanes import InputError, flow
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.pathology import placing
from biolanes.pathology.choices import Choices, ask
from biolanes.pathology.formats.opening import open_source
from biolanes.pathology.formats.source import MaskSource
from biolanes.pathology.geometry import overlaps
from biolanes.pathology.geometry.segmentation import UNCLASSIFIED, Coded, Segmentation, class_key
from biolanes.pathology.geometry.transforms import Transform
from biolanes.pathology.loading import load, name_of, transformed
from biolanes.pathology.options import CompareOptions
from biolanes.pathology.regions import clipped, outside_ignored, regions_of
from biolanes.pathology.scores import classes, formulas, metrics
from biolanes.pathology.scores.agreement import Agreement, Totals
from biolanes.pathology.scores.protocols import PROTOCOLS
from biolanes.pathology.scores.tallies import Scores, Tally

if TYPE_CHECKING:
    import pyarrow

ROLES = ("the reference", "the prediction")


class Inputs(NamedTuple):
    """The sources of one comparison."""

    reference: Any
    prediction: Any
    within: Any = None
    reference_classes: Any = None  # a mask that gives the class of each pixel
    prediction_classes: Any = None

    @classmethod
    def of(cls, reference: Any, prediction: Any, within: Any, class_masks: Any) -> "Inputs":
        if class_masks is not None and not (isinstance(class_masks, tuple | list) and len(class_masks) == 2):
            raise InputError("class_masks needs one for the reference and one for the prediction; either may be empty")
        return cls(reference, prediction, within, *(class_masks or ()))


def _with_class_mask(objects: Segmentation, source: Any, choices: Choices, transform: Transform | None) -> Segmentation:
    """Gives each object the class that most of its pixels have in a mask of classes."""
    from biolanes.pathology.label_images import commonest, read_values

    name = name_of(source, f"the class mask of {objects.name}")
    with open_source(
        name, source, Choices(z_plane=choices.z_plane, axes=choices.axes, spacing=choices.spacing)
    ) as image:
        if not isinstance(image, MaskSource):
            raise InputError(f"{name}: it is not a mask of the same shape as {objects.name}")
        painted = transformed(read_values(name, image, choices.void, "classes"), transform)
    pairs, areas = overlaps.find(*placing.on_one_grid(objects, painted)).between
    values = commonest(pairs[:, 0], painted.ids[pairs[:, 1]], areas, len(objects))
    distinct, codes = np.unique(values, return_inverse=True)
    objects = objects.with_classes(Coded([str(value or UNCLASSIFIED) for value in distinct.tolist()], codes))
    objects.format += f", with classes from {name}"
    if objects.ignored and painted.ignored:
        raise InputError(f"{objects.name} and {name} both have regions to ignore. Keep them in only one of the two")
    objects.ignored = objects.ignored or painted.ignored
    return objects


def _side(inputs: Inputs, side: int, options: CompareOptions, role: str) -> Segmentation:
    """Reads the reference (0) or the prediction (1), and settles its classes."""
    choices = options.choices[side]
    transform = options.transform if side else None
    objects = load(inputs[side], role, choices, transform, options.in_study)
    if (class_mask := (inputs.reference_classes, inputs.prediction_classes)[side]) is not None:
        objects = _with_class_mask(objects, class_mask, choices, transform)
    if options.class_map and (coded := objects.coded_classes):
        objects = objects.with_classes(coded.renamed(lambda name: options.class_map.get(class_key(name), name)))
    return objects


def agreement_of(inputs: Inputs, options: CompareOptions, roles: Sequence[str] = ROLES) -> Agreement:
    """Reads both sides and pairs their objects, in the current runtime. `roles` name the sources that have no path."""
    regions = regions_of(inputs.within)
    reference, prediction = flow.map(lambda side: _side(inputs, side, options, roles[side]), (0, 1), name="read")
    if options.transform is None:
        prediction = placing.placed(reference, prediction)
    # Flat masks that the user has placed, if only by an offset of 0, may differ in size.
    if options.transform is None or any(
        side.mask and side.mask.planes.kind != "image" for side in (reference, prediction)
    ):
        reference, prediction = placing.on_one_grid(reference, prediction)
    if reference.are_points and prediction.are_points and not options.rule.radius:
        raise InputError(f"both sides are points, so say how far apart two may be with {ask('radius', 'R')}")
    regions = regions and placing.in_frame_of(reference, regions)
    sides = placing.as_squares(reference, prediction), placing.as_squares(prediction, reference)
    sides = outside_ignored(*sides, options)
    found = overlaps.find(*(clipped(side, regions) for side in sides))
    is_one_plane = options.choices[0].z_plane == options.choices[1].z_plane
    return Agreement(placing.on_planes(found) if is_one_plane else found, options.rule)


def _totals(agreement: Agreement, options: CompareOptions) -> Totals:
    # In a study, an image that has no classes on one side still counts in the classes' pooled areas.
    have_classes = (side.coded_classes is not None for side in agreement.sides if len(side))
    by_class = any(have_classes) if options.in_study else all(have_classes) and any(map(len, agreement.sides))
    totals = metrics.default_totals(agreement, by_class) | metrics.extra_totals(agreement, options.extras)
    reference, prediction = (side.by_class for side in agreement.sides)
    if options.protocol and PROTOCOLS[options.protocol].by_class and reference and prediction:
        # The benchmarks score each class's channel, or its pixels, alone. So an object may count in two classes.
        apart = classes.class_matches(Agreement(overlaps.find(reference(), prediction()), options.rule))
        totals = {key: values for key, values in totals.items() if key[0] != "class" or key[1].endswith("area")} | apart
    return totals


def class_warnings(totals: Totals, names: Sequence[str]) -> Iterator[str]:
    """Yields a warning if both sides have classes, and none in common."""
    classed = [key[1:] for key in totals if key[0] == "class" and key[2] != UNCLASSIFIED]
    reference, prediction = (
        sorted({name for total, name in classed if total.startswith(side)}) for side in ("reference", "prediction")
    )
    if reference and prediction and not set(reference) & set(prediction):
        yield (
            f"{names[0]} and {names[1]} share no class name, so every class scores 0: the one has "
            f"{', '.join(reference[:8])}, and the other {', '.join(prediction[:8])}. Map them with "
            f"{ask('class_map', 'OLD=NEW,...')}"
        )


def _suspicions(agreement: Agreement, options: CompareOptions) -> Iterator[str]:
    """Yields warnings of an empty side, or of two sides that seem to be in different coordinates."""
    reference, prediction = agreement.sides
    if prediction.ignored and not reference.ignored:
        yield f"{prediction.name}: its regions to ignore count as empty, because only a reference's are ignored"
    if not len(reference) and not len(prediction):
        yield f"{reference.name} and {prediction.name} are both empty, which scores 1"
    elif not len(reference) or not len(prediction):
        yield f"{(prediction if len(reference) else reference).name} has no objects, so every score is 0"
    elif not len(agreement.pairs) and (reference.planes is not None or prediction.planes is not None):
        yield f"no object of {prediction.name} overlaps one of {reference.name} on the same z plane"
    elif advice := placing.advice(agreement, options.transform):
        yield advice
    elif not len(agreement.pairs):
        yield f"no object of {prediction.name} overlaps one of {reference.name}: are they offset?"


def _warnings(agreement: Agreement, options: CompareOptions) -> list[str]:
    reference, prediction = agreement.sides
    are_patches = reference.mask is not None and reference.mask.planes.kind == "patches"
    return [
        *dict.fromkeys(reference.warnings + prediction.warnings),
        *([] if are_patches else _suspicions(agreement, options)),
    ]


class Comparison(Scores):
    """What `compare` returns for one image: the scores, and the pairs behind them.

    Attributes:
        reference, prediction: The `Segmentation`s, as they were scored.
        warnings: What was repaired, left out or suspected.
    """

    def __init__(self, agreement: Agreement, options: CompareOptions, image: Any = None) -> None:
        self.agreement = agreement
        self.reference, self.prediction = agreement.sides
        self.options = options
        self.image = image
        self.totals = _totals(agreement, options)
        super().__init__(self._columns_of(self.totals))
        names = self.reference.name, self.prediction.name
        self.warnings = [*_warnings(agreement, options), *class_warnings(self.totals, names)]
        are_tissues = any(choices.mask == "classes" for choices in options.choices)
        if are_tissues and (by_class := self.get("mean_class_dice")) is not None and by_class < self["dice"] / 2:
            self.warnings.append(f"Dice and PQ ignore classes, which disagree: the mean class Dice is {by_class:.4f}")

    def _columns_of(self, totals: Totals) -> formulas.Columns:
        tally = Tally(totals, self.options.protocol)
        return tally.of_images | tally.of_protocol(np.ones((1, 1)))

    def with_all_metrics(self) -> Scores:
        """Returns the scores, with the optional metrics that were not asked for too."""
        missing = [name for name in metrics.EXTRAS if name not in self.options.extras]
        return Scores(self._columns_of(self.totals | metrics.extra_totals(self.agreement, missing)))

    def to_dict(self) -> dict[str, Any]:
        """What `biolanes compare --json` writes."""
        sides = {"reference": self.reference, "prediction": self.prediction}
        read_as = {side: {"name": objects.name, "format": objects.format} for side, objects in sides.items()}
        meanings = formulas.meanings(self.options.rule, self.agreement.has_points)
        conventions = {key: meaning for key, (_, meaning) in meanings.items()}
        return {**self, **read_as, "warnings": self.warnings, "conventions": conventions}

    def pairs(self) -> "pyarrow.Table":
        """A row for each pair that overlaps and for each object with no match. `.to_pandas()` makes a DataFrame."""
        from biolanes.pathology.formats.pair_tables import pair_table

        return pair_table(self.agreement)

    def table(self) -> "pyarrow.Table":
        """One row, with each score that is one number."""
        from biolanes.pathology.formats.pair_tables import score_table

        return score_table({"prediction": [self.prediction.name]}, self._columns)

    def write_geojson(self, path: FilePath) -> None:
        """The matched, missed and extra objects, for QuPath to open."""
        from biolanes.pathology.formats.geojson_writer import write_verdicts

        with open_output(path, kinds.VERDICTS) as stream:
            write_verdicts(stream, self.agreement)

    def report_page(self) -> bytes:
        """The HTML that `write_report` writes."""
        from biolanes.pathology.reporting.pages import comparison_page

        return comparison_page(self)

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML page."""
        with open_output(path, kinds.PAGE) as stream:
            stream.write(self.report_page())


class Outcome(NamedTuple):
    """What a study or a ranking keeps of each comparison, whose outlines would take too much memory."""

    totals: Totals
    warnings: list[str]
    formats: tuple[str, str]
    signs: tuple[str, str]
    pairs: "pyarrow.Table | None"


def outcome_of(
    inputs: Inputs, options: CompareOptions, images: Sequence[str] | None, roles: Sequence[str] = ROLES
) -> Outcome:
    """Runs one comparison. Its table of pairs is kept unless `images`, which are as for `pair_table`, is None."""
    agreement = agreement_of(inputs, options, roles)
    reference, prediction = agreement.sides
    pairs = None
    if images is not None:
        from biolanes.pathology.formats.pair_tables import pair_table

        pairs = pair_table(agreement, images)
    formats = reference.format, prediction.format
    signs = reference.sign, prediction.sign
    return Outcome(_totals(agreement, options), _warnings(agreement, options), formats, signs, pairs)
