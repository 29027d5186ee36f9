"""The scores of a set of images: of each, pooled, averaged, by group, and with bootstrap intervals."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biolanes.pathology.geometry.segmentation import Coded
from biolanes.pathology.scores import formulas
from biolanes.pathology.scores.agreement import Rule, Totals
from biolanes.pathology.scores.formulas import Column, Columns
from biolanes.pathology.scores.protocols import PROTOCOLS, Weights, weighted_mean

RESAMPLES = 1000
AVERAGED = (
    *("pq", "dq", "sq", "jaccard", "dice", "mean_pair_iou", "aji", "aji_plus", "precision", "recall", "ap", "mean_ap"),
    *("mean_class_dice", "mean_class_iou", "mean_class_pq"),
)
"""The scores that have a mean over images."""

_ROWS_AT_ONCE = 250
"""Bounds the memory of a matrix of weights."""


class Scores(Mapping[str, Any]):
    """Scores by name, as keys and as attributes: `scores["pq"]` is `scores.pq`."""

    def __init__(self, columns: Columns, row: int = 0) -> None:
        self._columns = columns
        self._row = row
        self._nested: dict[str, Any] | None = None

    @property
    def nested(self) -> dict[str, Any]:
        """The scores as the JSON has them."""
        if self._nested is None:
            self._nested = formulas.nested({key: column.item(self._row) for key, column in self._columns.items()})
        return self._nested

    def __getitem__(self, name: str) -> Any:
        return self._columns[name].item(self._row) if self._is_plain(name) else self.nested[name]

    def _is_plain(self, name: str) -> bool:
        """Whether a score is a known number, which a table of thousands of images can show without nesting the rest."""
        return name in self._columns and (value := self._columns[name].item(self._row)) == value

    def __iter__(self) -> Iterator[str]:
        return iter(self.nested)

    def __len__(self) -> int:
        return len(self.nested)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f"there is no score {name!r}; those that are not computed by default need metrics=")
        return self[name]

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{key}={self[key]:.4g}" if isinstance(self[key], float) else f"{key}={self[key]}"
            for key in formulas.meanings(Rule())
        )
        return f"<{type(self).__name__} {shown}>"


def _under(parent: str, columns: Columns) -> Columns:
    return {(parent, *(key if isinstance(key, tuple) else [key])): column for key, column in columns.items()}


def _stacked(parts: Sequence[Columns]) -> Columns:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


class Tally:
    """The totals of some images, and the scores that follow from them.

    Args:
        groups: Each image's group, such as its tissue.
        units: What is resampled with each image, such as its patient. By default each image is resampled alone.
    """

    def __init__(
        self, totals: Totals, protocol: str | None, groups: Coded | None = None, units: Coded | None = None
    ) -> None:
        self.totals = {key: np.array(values) for key, values in totals.items()}
        self.images = len(totals["tp"])
        self.protocol = protocol
        self.groups = groups
        self._units = np.arange(self.images) if units is None else units.codes
        self.units = int(self._units.max(initial=0)) + 1
        self.of_images = formulas.scores_of(self.totals)

    def of_protocol(self, weights: Weights) -> Columns:
        if self.protocol is None:
            return {}
        groups = np.zeros(self.images, int) if self.groups is None else self.groups.codes
        return _under("protocol", PROTOCOLS[self.protocol].scores(self.totals, weights, groups))

    def _weighted(self, weights: Weights) -> Columns:
        """Computes the pooled scores, the means over images and the protocol's scores, for each row of weights."""
        sums = np.array(list(self.totals.values()), float) @ weights.T
        pooled = {key: row.astype(self.totals[key].dtype) for key, row in zip(self.totals, sums, strict=True)}
        # An image with no objects on either side scores 1, and would flatter every model.
        is_empty = self.totals["reference_objects"] + self.totals["prediction_objects"] == 0
        means = {
            key: weighted_mean(np.where(is_empty, np.nan, self.of_images[key]), weights)
            for key in AVERAGED
            if key in self.of_images
        }
        return formulas.scores_of(pooled) | _under("mean_over_images", means) | self.of_protocol(weights)

    @cached_property
    def overall(self) -> Columns:
        return self._weighted(np.ones((1, self.images)))

    @cached_property
    def of_groups(self) -> dict[str, Scores]:
        if self.groups is None:
            return {}
        names, codes = self.groups
        blocks = np.split(np.arange(len(names)), range(_ROWS_AT_ONCE, len(names), _ROWS_AT_ONCE))
        columns = _stacked([self._weighted((block[:, None] == codes).astype(float)) for block in blocks])
        return {name: Scores(columns, names.index(name)) for name in sorted(names)}

    @cached_property
    def resampled(self) -> Columns:
        """The scores of bootstrap resamples, which are the same for any tally of the same images. One unit has none."""
        if (units := self.units) < 2:
            return {}
        random = np.random.default_rng(0)
        parts = []
        for _ in range(RESAMPLES // _ROWS_AT_ONCE):
            counts = [np.bincount(random.integers(units, size=units), minlength=units) for _ in range(_ROWS_AT_ONCE)]
            parts.append(self._weighted(np.array(counts, float).take(self._units, axis=1)))
        return _stacked(parts)

    @cached_property
    def intervals(self) -> dict[str, Any]:
        """The 95% interval of each score that is not a count, nested as the scores are."""
        tree: dict[str, Any] = {}
        for path, column in self.resampled.items():
            *parents, last = path if isinstance(path, tuple) else (path,)
            if column.dtype.kind == "f" and parents[:1] != ["f1"] and not last.endswith(("_area", "radius")):
                branch = tree
                for key in parents:
                    branch = branch.setdefault(key, {})
                branch[last] = interval(column)
        return tree


def interval(values: Column) -> list[float] | None:
    """Returns the 2.5th and 97.5th percentiles of the resamples in which a score is evaluable."""
    known: NDArray[Any] = np.sort(values[~np.isnan(values)])
    tail = len(known) // 40
    return [known.item(tail), known.item(-1 - tail)] if len(known) else None
