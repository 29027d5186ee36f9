"""`rank`: several predictions of one reference, in the order of a score."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from biolanes import InputError, flow
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.pathology.comparison import ROLES, class_warnings, outcome_of
from biolanes.pathology.formats.opening import is_folder, is_path
from biolanes.pathology.formats.source import SeveralImagesError
from biolanes.pathology.loading import load, warn
from biolanes.pathology.options import NEEDS_FOLDERS, CompareOptions, checked_options
from biolanes.pathology.regions import regions_of
from biolanes.pathology.scores import metrics
from biolanes.pathology.scores.formulas import Columns, flat_names
from biolanes.pathology.scores.protocols import PROTOCOLS
from biolanes.pathology.scores.tallies import Scores, Tally, interval
from biolanes.pathology.studies.cohorts import Design
from biolanes.pathology.studies.study import Study, condensed, design_of, run_study

if TYPE_CHECKING:
    import pyarrow

_LOWER_IS_BETTER = ("fp", "fn", "splits", "merges", "mean_hausdorff", "mean_hd95")
_ALIASES = {"f1": "dq", "centroid": "centroid.f1", "centroid_f1": "centroid.f1", "hausdorff": "mean_hausdorff"}
_METRIC_WITH = {
    "centroid": "centroid",
    "hausdorff": "hausdorff",
    "hd95": "hausdorff",
    "splits": "splits",
    "merges": "splits",
    "class_pq": "classes",
    "class_dq": "classes",
    "classes.": "classes",
    "f1.": "f1",
}
"""The optional metric that a score needs, by a part of the score's name."""


class Entry(NamedTuple):
    """What a ranking keeps of one prediction."""

    tally: Tally
    formats: tuple[str, str]
    warnings: list[str]
    pairs: Any
    study: Study | None


def _key_of(by: str, columns: Columns) -> Any:
    """Finds a score by its name, in which dots join the keys of a nested one."""
    names = flat_names(columns)
    for name in (_ALIASES.get(by, by), f"protocol.{by}"):
        if name in names:
            return names[name]
    plain = ", ".join(name for name in names if name.count(".") == name.startswith("protocol."))
    raise InputError(f"predictions can't be ranked by {by!r}. The scores are {plain}, and such as class_dice.NAME")


class Ranking:
    """What `rank` returns.

    Attributes:
        scores: Each prediction's by its name, best first.
        values: Each one's value of the score `by`.
        intervals: In studies, each value's 95% bootstrap interval.
        differences: In studies, each value less the best, with its interval and p-value from the same resamples.
        warnings, failures: Lists of messages.
    """

    def __init__(self, entries: dict[str, Entry], reference: str, by: str, options: CompareOptions) -> None:
        self.reference = reference
        self.by = by
        self.options = options
        key = _key_of(by, {key: column for entry in entries.values() for key, column in entry.tally.overall.items()})
        values = {name: entry.tally.overall.get(key, np.array([np.nan])).item() for name, entry in entries.items()}
        if all(np.isnan(value) for value in values.values()):
            raise InputError(f"predictions can't be ranked by {by}, which is not evaluable for these inputs")
        sign = 1 if (key[-1] if isinstance(key, tuple) else key) in _LOWER_IS_BETTER else -1
        order = sorted(entries, key=lambda name: np.inf if np.isnan(values[name]) else sign * values[name])
        self.entries = {name: entries[name] for name in order}
        self.scores = {name: Scores(entries[name].tally.overall) for name in order}
        self.values = {name: None if np.isnan(values[name]) else values[name] for name in order}
        studies = {name: entry.study for name, entry in self.entries.items() if entry.study is not None}
        self.warnings = condensed(message for entry in entries.values() for message in entry.warnings)
        self.failures = list(dict.fromkeys(message for study in studies.values() for message in study.failures))
        resampled = {
            name: study.tally.resampled[key] for name, study in studies.items() if key in study.tally.resampled
        }
        self.intervals = {name: interval(column.astype(float)) for name, column in resampled.items()}
        self.differences = {}
        if any(list(study.images) != list(studies[order[0]].images) for study in studies.values()):
            self.warnings.append("the predictions were not all scored on the same images, so their ranks may mislead")
        elif order[0] in resampled:
            for name in list(resampled)[1:]:
                self.differences[name] = _difference(
                    values[name] - values[order[0]], resampled[name] - resampled[order[0]], studies[name].tally.units
                )

    @property
    def notes(self) -> list[str]:
        """The failures and the warnings, gathered into a few lines."""
        return condensed(self.failures) + self.warnings

    def pairs(self) -> "pyarrow.Table":
        """The tables of pairs of all the predictions, if `pairs=True` was given."""
        from biolanes.pathology.formats.pair_tables import labelled, stacked

        if any(entry.pairs is None for entry in self.entries.values()):
            raise InputError("the pairs are kept only with pairs=True")
        return stacked([labelled(entry.pairs, "prediction", name) for name, entry in self.entries.items()])

    def table(self) -> "pyarrow.Table":
        """A row for each prediction or, in studies, for each of its images."""
        from biolanes.pathology.formats.pair_tables import labelled, score_table, stacked

        tables = {
            name: score_table({}, entry.tally.overall) if entry.study is None else entry.study.table()
            for name, entry in self.entries.items()
        }
        return stacked([labelled(table, "prediction", name) for name, table in tables.items()])

    def to_dict(self) -> dict[str, Any]:
        """What `biolanes compare --json` writes."""
        rows = [
            {"rank": rank, "name": name, **(self.scores[name] if entry.study is None else entry.study.summary())}
            | {"format": entry.formats[1]}
            | ({"against_best": self.differences[name]} if name in self.differences else {})
            for rank, (name, entry) in enumerate(self.entries.items(), 1)
        ]
        rest = {"failures": self.failures, "warnings": self.warnings}
        return {"reference": self.reference, "ranked_by": self.by, "predictions": rows, **rest}

    def report_page(self) -> bytes:
        """The HTML that `write_report` writes."""
        from biolanes.pathology.reporting.pages import ranking_page

        return ranking_page(self)

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML page."""
        with open_output(path, kinds.PAGE) as stream:
            stream.write(self.report_page())


def _difference(observed: float, resampled: Any, units: int) -> dict[str, Any]:
    """The p-value is twice the share of the resamples on the rarer side of 0.

    It is at least the chance that all the images or patients favour the same one of two equally good predictions.
    """
    known = resampled[~np.isnan(resampled)].astype(float)
    if not len(known) or np.isnan(observed):
        return {"difference": None, "interval": None, "p": None}
    rarer = min(np.count_nonzero(known <= 0), np.count_nonzero(known >= 0))
    p = max(2 * (int(rarer) + 1) / (len(known) + 1), 2 * 0.5**units)
    return {"difference": observed, "interval": interval(known), "p": min(p, 1.0)}


def named(sources: Mapping[str, Any] | Iterable[Any]) -> dict[str, Any]:
    """Gives each source a name: its key in a mapping, its path, or else its number."""
    if isinstance(sources, Mapping):
        return dict(sources)
    found: dict[str, Any] = {}
    for number, source in enumerate(sources, 1):
        name = os.fspath(source) if is_path(source) else f"prediction {number}"
        if name in found:
            raise InputError(f"{name} is given twice")
        found[name] = source
    return found


def _of_one_image(designs: dict[str, Design], options: CompareOptions, pairs: bool) -> tuple[dict[str, Entry], str]:
    """Compares each prediction with a reference that is read once. Also returns that reference's name."""
    inputs = next(iter(designs.values())).inputs
    reference = load(inputs.reference, ROLES[0], options.choices[0])
    regions = regions_of(inputs.within)
    entries = {}
    for name, design in designs.items():
        own = design.inputs._replace(reference=reference, within=regions)
        outcome = outcome_of(own, options, () if pairs else None, (ROLES[0], name))
        warnings = [*outcome.warnings, *class_warnings(outcome.totals, (reference.name, name))]
        entries[name] = Entry(Tally(outcome.totals, options.protocol), outcome.formats, warnings, outcome.pairs, None)
    return entries, reference.name


def _of_studies(
    designs: dict[str, Design], options: CompareOptions, missing: str, pairs: bool, distributed: bool
) -> tuple[dict[str, Entry], str]:
    entries = {}
    for name, design in designs.items():
        study = run_study(design, options, missing, pairs, distributed, in_ranking=True)
        entries[name] = Entry(study.tally, study.formats[0], study.warnings, study.pairs() if pairs else None, study)
    return entries, study.names[0]


def rank(
    reference: Any = None,
    predictions: Mapping[str, Any] | Iterable[Any] = (),
    *,
    by: str | None = None,
    within: Any = None,
    class_masks: Any = None,
    manifest: FilePath | None = None,
    group_by: str | None = None,
    missing: str = "empty",
    pairs: bool = False,
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> Ranking:
    """Compare several predictions with one reference, and order them by a score.

    If they hold many images, each prediction is a study. The other options are those of `study`.

    Args:
        predictions: Their sources. Without any, they are the manifest's columns whose names start with `prediction`.
        by: Any score, with dots between the keys of a nested one, as in "class_dice.Tumor" or "mean_over_images.pq".
            By default it is the protocol's main score or else "pq", and against points "dq".
        class_masks: One for the reference, and then one for each prediction.
    """
    checked = checked_options(**options)
    needed = [metric for part, metric in _METRIC_WITH.items() if part in (by or "")]
    checked = checked._replace(extras=metrics.extras_in([*checked.extras, *needed]))
    sources = named(predictions)
    if class_masks is not None and len(class_masks) != len(sources) + 1:
        raise InputError("class_masks needs one for the reference, and then one for each prediction")
    common = design_of(reference, None, within, None, None, manifest, group_by)
    designs = (
        {model: common._replace(model=model) for model in common.manifest.models}
        if common.manifest and not sources
        else {}
    )
    for number, (name, source) in enumerate(sources.items(), 1):
        masks = class_masks and (class_masks[0], class_masks[number])
        designs[name] = design_of(reference, source, within, masks, None, common.manifest, group_by)
    if not designs:
        raise InputError("there are no predictions to rank")
    are_studies = manifest is not None or is_folder(reference)
    if (cluster is not None or resume is not None) and not are_studies:
        raise InputError(NEEDS_FOLDERS)
    with flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime:
        try:
            found = None if are_studies else _of_one_image(designs, checked, pairs)
        except SeveralImagesError:
            found = None
        entries, name = found or _of_studies(designs, checked, missing, pairs, runtime.is_distributed)
    if by is None:
        by = "dq" if any(entry.tally.totals["has_points"].any() for entry in entries.values()) else "pq"
        by = f"protocol.{PROTOCOLS[checked.protocol].main_score}" if checked.protocol else by
    result = Ranking(entries, name, by, checked)
    warn(result.notes)
    return result
