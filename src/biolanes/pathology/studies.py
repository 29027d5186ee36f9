"""Many comparisons: the images of two folders, or several predictions of one reference."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from biolanes import InputError, flow
from biolanes.files import FilePath, kinds
from biolanes.files.writing import open_output
from biolanes.pathology import comparison
from biolanes.pathology.comparison import CompareOptions, Outcome, Scores, outcome_of
from biolanes.pathology.formats.opening import is_folder, is_path
from biolanes.pathology.loading import load, runtime_for, warn
from biolanes.pathology.scores import metrics

if TYPE_CHECKING:
    import pyarrow

RANKED_BY = ("pq", "dq", "sq", "jaccard", "dice", "mean_pair_iou", "aji", "aji_plus")
LARGE_BYTES = 1 << 25
"""Files above this size keep every core busy by themselves, so they are compared one at a time, which bounds memory."""

_QUICK_SECONDS = 0.004
_SUFFIXES = re.compile(
    r"\.(geojsonl?|ndjson|jsonl?|anot|xml|(geo)?parquet|pq|feather|arrow|csv|tsv|txt|wkt|zip|roi|png|npy|(ome\.)?"
    r"(tiff?|btf|zarr))(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)


class _ComparisonSet(ABC):
    """What studies and rankings have in common. `warnings` and `failures` are lists of messages."""

    def __init__(self, outcomes: dict[str, Outcome], column: str) -> None:
        self.outcomes = outcomes
        self._column = column
        self.warnings = list(dict.fromkeys(message for outcome in outcomes.values() for message in outcome.warnings))
        self.failures: list[str] = []

    def pairs(self) -> "pyarrow.Table":
        """The tables of pairs of all the comparisons, if `pairs=True` was given."""
        from biolanes.pathology.formats.pair_tables import stacked

        if any(outcome.pairs is None for outcome in self.outcomes.values()):
            raise InputError("the pairs are kept only with pairs=True")
        return stacked({name: outcome.pairs for name, outcome in self.outcomes.items()}, self._column)

    @abstractmethod
    def report_page(self) -> bytes:
        """The HTML that `write_report` writes."""

    def write_report(self, path: FilePath) -> None:
        """One self-contained HTML page."""
        with open_output(path, kinds.PAGE) as stream:
            stream.write(self.report_page())


class Study(_ComparisonSet):
    """What `study` returns.

    Attributes:
        images: Each image's scores, by name.
        pooled: The scores of all images as one slide, in which every object weighs the same.
        mean: The mean of the images' scores, in which every image weighs the same.
        unpaired: The files that had no partner.
    """

    def __init__(
        self, outcomes: dict[str, Outcome], names: tuple[str, str], unpaired: list[str], radius: float
    ) -> None:
        super().__init__(outcomes, "image")
        self.names = names
        self.unpaired = unpaired
        self.images = {name: Scores(outcome.totals, radius) for name, outcome in outcomes.items()}
        self.pooled = Scores(metrics.pooled(outcome.totals for outcome in outcomes.values()), radius)
        self.mean = {key: sum(scores[key] for scores in self.images.values()) / len(outcomes) for key in RANKED_BY}
        self.warnings[:0] = [f"{path} has no partner of the same name, and was left out" for path in unpaired]

    def report_page(self) -> bytes:
        """The HTML that `write_report` writes."""
        from biolanes.pathology.reporting import study_page

        return study_page(self)

    def to_dict(self) -> dict[str, Any]:
        """What `biolanes compare --json` writes: the pooled scores, and then the rest."""
        images = [
            {"name": name, **self.images[name], "reference_format": formats[0], "prediction_format": formats[1]}
            for name, (_, _, formats, _) in self.outcomes.items()
        ]
        rest = {"unpaired": self.unpaired, "failures": self.failures, "warnings": self.warnings}
        return {**self.pooled, "averaging": "pooled", "mean_over_images": self.mean, "images": images, **rest}


class Ranking(_ComparisonSet):
    """What `rank` returns. `scores` has each prediction's by its name, best first."""

    def __init__(self, outcomes: dict[str, Outcome], reference: str, by: str, radius: float) -> None:
        super().__init__(outcomes, "prediction")
        self.reference = reference
        self.by = by
        scores = {name: Scores(outcome.totals, radius) for name, outcome in outcomes.items()}
        self.scores = dict(sorted(scores.items(), key=lambda entry: -entry[1][by]))

    def report_page(self) -> bytes:
        """The HTML that `write_report` writes."""
        from biolanes.pathology.reporting import ranking_page

        return ranking_page(self)

    def to_dict(self) -> dict[str, Any]:
        """What `biolanes compare --json` writes."""
        rows = [
            {"rank": rank, "name": name, **scores, "format": self.outcomes[name].formats[1]}
            for rank, (name, scores) in enumerate(self.scores.items(), 1)
        ]
        rest = {"failures": self.failures, "warnings": self.warnings}
        return {"reference": self.reference, "ranked_by": self.by, "predictions": rows, **rest}


class _Entry(NamedTuple):
    """A segmentation in a folder."""

    name: str  # without its suffixes
    path: str


def _listing(folder: FilePath) -> tuple[dict[str, _Entry], list[str]]:
    """Returns a folder's segmentations by their names in lower case, and the paths of its other files."""
    if not is_folder(folder):
        raise InputError(f"{folder} is not a folder: a study needs a folder on each side")
    found: dict[str, _Entry] = {}
    others = []
    for entry in sorted(os.listdir(folder)):
        name = _SUFFIXES.sub("", entry)
        path = os.path.join(folder, entry)
        if entry.startswith(".") or entry.lower() in ("thumbs.db", "desktop.ini"):
            continue
        if name == entry:
            others.append(path)
        elif (earlier := found.setdefault(name.casefold(), _Entry(name, path)).path) != path:
            raise InputError(f"{earlier} and {path} have the same name, so it is not clear which to pair")
    return found, others


def _map_small_images(compare: Callable[[Any], Any], images: Iterator[Any]) -> Iterator[Any]:
    """Compares images one at a time while they are quick, and in parallel once three in a row are not.

    A quick image spends its time in the interpreter, for which threads would only queue.
    """
    slow = 0
    for image in images:
        started = time.process_time()
        with runtime_for(image[:2], None):
            outcome = compare(image)
        slow = slow + 1 if time.process_time() - started > _QUICK_SECONDS else 0
        yield outcome
        if slow == 3:
            break
    yield from flow.map(compare, images)


def _study(
    reference: FilePath, prediction: FilePath, within: Any, options: CompareOptions, pairs: bool, distributed: bool
) -> Study:
    """Does the work of `study` in the current runtime."""
    references, reference_strays = _listing(reference)
    predictions, prediction_strays = _listing(prediction)
    keys = [key for key in references if key in predictions]
    if not keys:
        raise InputError(f"{reference} and {prediction} have no segmentations of the same name, apart from its suffix")
    own_regions = _listing(within)[0] if is_folder(within) else None
    shared_regions: Any = None if own_regions is not None else comparison.regions_of(within)
    if distributed:
        shared_regions = within  # each step reads the file for itself

    def sources(key: str) -> tuple[str, str, Any] | str:
        """Returns an image's reference, prediction and regions, or the reason why it can't be scored."""
        if own_regions is not None and key not in own_regions:
            return f"{within} has no regions for {references[key].name}"
        regions = shared_regions if own_regions is None else own_regions[key].path
        return references[key].path, predictions[key].path, regions

    def compare_image(image: tuple[str, str, Any] | str) -> Outcome | str:
        try:
            return image if isinstance(image, str) else outcome_of(*image, options, pairs)
        except InputError as error:
            return str(error)

    paths = [side[key].path for side in (references, predictions) for key in keys]
    large = any(not os.path.isfile(path) or os.path.getsize(path) > LARGE_BYTES for path in paths)
    outcomes = {}
    failures = []
    with flow.progress("Comparing", total=len(keys)) as bar:
        if distributed:
            from biolanes.pathology.distributed import compare_slides

            results = compare_slides(list(map(sources, keys)), options, pairs)
        else:
            results = (map if large else _map_small_images)(compare_image, map(sources, keys))
        for key, outcome in zip(keys, results, strict=True):
            if isinstance(outcome, str):
                failures.append(outcome)
            else:
                outcomes[references[key].name] = outcome
            bar.advance(1)
    if not outcomes:
        raise InputError(failures[0])
    unpaired = [entry.path for key, entry in references.items() if key not in predictions]
    unpaired += [entry.path for key, entry in predictions.items() if key not in references]
    unpaired += reference_strays + prediction_strays
    result = Study(outcomes, (os.fspath(reference), os.fspath(prediction)), unpaired, options.radius)
    result.failures = failures
    return result


def study(
    reference: FilePath,
    prediction: FilePath,
    *,
    within: Any = None,
    pairs: bool = False,
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> Study:
    """Compare the files of two folders that have the same name, apart from their suffixes.

    An image that can't be read is warned of and listed in `failures`, and the rest are scored. `within` may be a folder
    too. With `pairs`, the tables of pairs are kept. With `cluster` or `resume`, each image is a coarse step
    (docs/clusters.md). The other options are those of `compare`.
    """
    checked = comparison.checked_options(**options)
    with flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime:
        result = _study(reference, prediction, within, checked, pairs, runtime.is_distributed)
    warn(result.warnings + [f"an image was left out: {failure}" for failure in result.failures])
    return result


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


def rank(
    reference: Any,
    predictions: Mapping[str, Any] | Iterable[Any],
    *,
    by: str = "pq",
    within: Any = None,
    pairs: bool = False,
    threads: int | None = None,
    device: Any = "auto",
    cluster: Any = None,
    resume: FilePath | None = None,
    **options: Any,
) -> Ranking:
    """Compare several predictions with one reference, which is read once, and order them by a score.

    If all are folders, each prediction is a study, and its pooled scores count. The options are those of `study`.
    """
    checked = comparison.checked_options(**options)
    outcomes = {}
    failures = []
    if by not in RANKED_BY:
        raise InputError(f"predictions are ranked by one of {', '.join(RANKED_BY)}, not by {by!r}")
    if (cluster is not None or resume is not None) and not is_folder(reference):
        raise InputError("cluster and resume share out the slides of a study, so they need a folder on each side")
    with flow.Runtime(threads, device, cluster=cluster, resume=resume) as runtime:
        if not is_folder(reference):
            reference = load(reference, "the reference", checked.choices[0])
            within = comparison.regions_of(within)
        scored = []
        for name, prediction in named(predictions).items():
            if not is_folder(reference):
                outcomes[name] = outcome_of(reference, prediction, within, checked, pairs)
                continue
            found = _study(reference, prediction, within, checked, pairs, runtime.is_distributed)
            formats = next(iter(found.outcomes.values())).formats
            outcomes[name] = Outcome(found.pooled.totals, found.warnings, formats, found.pairs() if pairs else None)
            failures += found.failures
            scored.append({image.casefold() for image in found.images})
    result = Ranking(outcomes, os.fspath(reference) if scored else reference.name, by, checked.radius)
    result.failures = list(dict.fromkeys(failures))
    if any(images != scored[0] for images in scored):
        result.warnings.append("the predictions were not all scored on the same images, so their ranks may mislead")
    warn(result.warnings + [f"an image was left out: {failure}" for failure in result.failures])
    return result
