"""`study`: many images, each with a reference and a prediction."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from biolanes import InputError, flow
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.pathology import multipolygons
from biolanes.pathology.comparison import Inputs, agreement_of, class_warnings
from biolanes.pathology.formats.opening import is_folder
from biolanes.pathology.loading import warn
from biolanes.pathology.options import CompareOptions, checked_options
from biolanes.pathology.regions import regions_of
from biolanes.pathology.scores import metrics
from biolanes.pathology.scores.agreement import Agreement
from biolanes.pathology.scores.tallies import Scores, Tally
from biolanes.pathology.studies import cohorts
from biolanes.pathology.studies.cohorts import Case, Cohort, Design
from biolanes.pathology.studies.manifests import read_manifest
from biolanes.pathology.studies.running import Results, run_cases

if TYPE_CHECKING:
    import pyarrow

_MOST_ALIKE = 3


def condensed(messages: Iterable[str]) -> list[str]:
    """Of many messages that differ only in their paths and numbers, keeps the first and says how many there were."""
    alike: dict[str, list[str]] = {}
    for message in dict.fromkeys(messages):
        alike.setdefault(" ".join("" if re.search(r"[\d/]", word) else word for word in message.split()), []).append(
            message
        )
    return [
        line
        for group in alike.values()
        for line in (group if len(group) <= _MOST_ALIKE else [f"{group[0]} (and {len(group) - 1:,} more like it)"])
    ]


class Study(Scores):
    """What `study` returns. Its own scores are the pooled ones.

    Attributes:
        images: Each image's scores, by name.
        pooled: The scores of all images as one slide, in which every object weighs the same.
        mean: The mean of the images' scores, without the images that have no objects on either side.
        unpaired: The files that had no partner.
        warnings, failures: Lists of messages.
    """

    def __init__(self, design: Design, options: CompareOptions, cohort: Cohort, results: Results) -> None:
        self.design = design
        self.options = options
        self.names = cohort.names
        self.unpaired = cohort.unpaired
        self.formats = results.formats
        self.failures = results.failures
        self._pairs = results.pairs
        groups, patients = cohorts.labels_of(design, [image for case in cohort.cases for image in case.images])
        totals = metrics.joined(results.totals)
        self.group_of = groups or {}
        self.resampled = "patients" if patients else "images"
        self.tally = Tally(
            totals, options.protocol, *(cohorts.coded(labels, results.images) for labels in (groups, patients))
        )
        super().__init__(self.tally.overall)
        self.pooled = Scores(self.tally.overall)
        self.mean: dict[str, Any] = self.pooled["mean_over_images"]
        self.images = {name: Scores(self.tally.of_images, row) for row, name in enumerate(results.images)}
        strays = (f"{path} has no partner of the same name, and was left out" for path in self.unpaired)
        self.warnings = condensed([*strays, *class_warnings(totals, self.names), *results.warnings])
        if options.protocol == "pannuke" and groups is None and len(self.images) > 1:
            self.warnings.append("PanNuke averages over tissues, and none were given. Pass types.npy as the manifest")

    @property
    def groups(self) -> dict[str, Scores]:
        """The scores of each group that the manifest gives."""
        return self.tally.of_groups

    @property
    def intervals(self) -> dict[str, Any]:
        """95% bootstrap intervals, nested as the scores are. Patients are resampled if the manifest gives them."""
        return self.tally.intervals

    def revisit(self, images: Sequence[str]) -> Iterator[tuple[str, Agreement, Any]]:
        """Compares some images again, for the report. Yields those that can still be read, each with its picture."""
        with cohorts.open_cohort(self.design, self.options) as cohort:
            for image in images:
                case = cohort.alone(image)
                with suppress(InputError):
                    yield image, agreement_of(case.opened(), self.options, case.roles), case.picture

    @property
    def notes(self) -> list[str]:
        """The failures and the warnings, gathered into a few lines."""
        return condensed(self.failures) + self.warnings

    def pairs(self) -> "pyarrow.Table":
        """The tables of pairs of all the images, if `pairs=True` was given."""
        from biolanes.pathology.formats.pair_tables import stacked

        if any(table is None for table in self._pairs):
            raise InputError("the pairs are kept only with pairs=True")
        return stacked(self._pairs)

    def table(self) -> "pyarrow.Table":
        """A row for each image, with its group and each score that is one number."""
        from biolanes.pathology.formats.pair_tables import score_table

        labels = {"image": list(self.images)}
        if self.group_of:
            labels["group"] = [self.group_of[image] for image in self.images]
        return score_table(labels, self.tally.of_images)

    def summary(self) -> dict[str, Any]:
        """The pooled scores, their intervals and the groups' scores, as the JSON has them."""
        groups = {"groups": {name: dict(scores) for name, scores in self.groups.items()}} if self.groups else {}
        return {
            **self.pooled,
            "averaging": "pooled",
            "intervals": self.intervals,
            "resampled": self.resampled,
            **groups,
        }

    def to_dict(self) -> dict[str, Any]:
        """What `biolanes compare --json` writes: the pooled scores, and then the rest."""
        images = [
            {"name": name, **scores.nested, "reference_format": formats[0], "prediction_format": formats[1]}
            | ({"group": self.group_of[name]} if self.group_of else {})
            for (name, scores), formats in zip(self.images.items(), self.formats, strict=True)
        ]
        rest = {"unpaired": self.unpaired, "failures": self.failures, "warnings": self.warnings}
        return {**self.summary(), "images": images, **rest}

    def report_page(self) -> bytes:
        """The HTML that `write_report` writes."""
        from biolanes.pathology.reporting.pages import study_page

        return study_page(self)

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML page."""
        with open_output(path, kinds.PAGE) as stream:
            stream.write(self.report_page())


def _settled(options: CompareOptions, results: Results, names: tuple[str, str]) -> tuple[CompareOptions, bool]:
    """Decides once for each side how its masks and multipolygons are read. Also says whether any was misread."""
    choices = list(options.choices)
    misread = False
    for side, name in enumerate(names):
        signs = Counter(signs[side] for signs in results.signs)
        if not signs["objects"] and (signs["doubt"] or 0 < signs["several"] < signs["binary"]):
            from biolanes.pathology.label_images import doubt

            raise doubt(name)
        if signs["objects"] or signs["several"]:
            choices[side] = choices[side]._replace(mask="objects")
            misread |= signs["binary"] > 0
        if signs[multipolygons.CELLS]:
            choices[side] = choices[side]._replace(parts="apart")
            misread |= signs[multipolygons.WHOLE] > 0
    return options._replace(choices=(choices[0], choices[1])), misread


def _without_prediction(case: Case) -> Case:
    return case._replace(inputs=case.inputs._replace(prediction=None, prediction_classes=None))


def run_study(
    design: Design, options: CompareOptions, missing: str, pairs: bool, distributed: bool, in_ranking: bool = False
) -> Study:
    """Does the work of `study` in the current runtime. In a ranking, an unreadable prediction counts as absent."""
    if missing not in ("empty", "skip"):
        raise InputError(f"missing must be empty or skip, not {missing!r}")
    options = options._replace(in_study=True)
    if options.protocol == "pannuke":
        design = cohorts.with_pannuke_files(design)
    if not distributed and not is_folder(design.inputs.within):  # a coarse step reads the file for itself
        design = design._replace(inputs=design.inputs._replace(within=regions_of(design.inputs.within)))
    with cohorts.open_cohort(design, options) as cohort:
        cohorts.labels_of(design, [image for case in cohort.cases for image in case.images])  # to fail before the work
        absent = [case.roles[0] for case in cohort.cases if case.inputs.prediction is None]
        cases = [case for case in cohort.cases if missing == "empty" or case.inputs.prediction is not None]
        if not cases:
            raise InputError(f"none of the predictions of {cohort.names[1]} exists")
        results = run_cases(cases, options, pairs, distributed)
        failures = results.failures
        if not results.images:
            raise InputError(failures[0])
        options, must_repeat = _settled(options, results, cohort.names)
        if in_ranking and failures and missing == "empty":
            scored = set(results.images)
            cases = [case if case.images[0] in scored else _without_prediction(case) for case in cases]
            must_repeat = True
        if must_repeat:
            results = run_cases(cases, options, pairs, distributed)
    if missing == "skip":
        cohort = cohort._replace(unpaired=absent + cohort.unpaired)
    else:
        failures += [
            f"{cohort.names[1]} has no prediction for {path}, so all its objects count as missed. To leave such images "
            "out, use --missing skip (in Python, missing=)"
            for path in absent
        ]
    return Study(design, options, cohort, results._replace(failures=failures))


def design_of(
    reference: Any,
    prediction: Any,
    within: Any = None,
    class_masks: Any = None,
    image: Any = None,
    manifest: Any = None,
    group_by: str | None = None,
) -> Design:
    """Checks the options that name a comparison's other files."""
    inputs = Inputs.of(reference, prediction, within, class_masks)
    return Design(inputs, image, None if manifest is None else read_manifest(manifest, group_by), None, group_by)


def study(
    reference: Any = None,
    prediction: Any = None,
    *,
    within: Any = None,
    class_masks: Any = None,
    image: Any = None,
    manifest: FilePath | None = None,
    group_by: str | None = None,
    missing: str = "empty",
    pairs: bool = False,
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> Study:
    """Compare many images: two folders' files of the same names, two arrays of patches, or the rows of a manifest.

    An image that can't be read is warned of and listed in `failures`, and the rest are scored.

    Args:
        within, class_masks, image: As for `compare`, but each may be a folder, with a file for each image.
        manifest: A table with the columns `reference` and `prediction`, or with the images' groups and patients.
        group_by: The manifest's column of groups. By default it is `group`, `tissue`, `site` or `patient`.
        missing: With "empty", an image with no prediction is a failure whose objects are all missed. Or "skip".
        pairs: Whether the tables of pairs are kept.
        cluster, resume: With either, each image is a coarse step (docs/clusters.md).
        options: Those of `compare`.
    """
    checked = checked_options(**options)
    design = design_of(reference, prediction, within, class_masks, image, manifest, group_by)
    with flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime:
        result = run_study(design, checked, missing, pairs, runtime.is_distributed)
    warn(result.notes)
    return result
