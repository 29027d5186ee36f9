"""The options of a HMMER 2 search."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from biolanes.protein import options as hmmer3
from biolanes.protein.hmmer2.records import ModelInfo


class Options(TypedDict, total=False):
    """The keywords of a search. None leaves the default."""

    E: float | None
    T: float | None
    domE: float | None
    domT: float | None
    Z: float | None
    cutoff: Literal["gathering", "noise", "trusted"] | None
    forward: bool
    nonull2: bool
    xnu: bool


class Settings(NamedTuple):
    """Checked `Options`. Unlike HMMER 3, a hit has to meet both its E-value and its score."""

    E: float = 10.0
    T: float = -math.inf
    domE: float = math.inf
    domT: float = -math.inf
    Z: float | None = None
    cutoff: str | None = None
    forward: bool = False
    nonull2: bool = False
    xnu: bool = False

    def least_scores(self, info: ModelInfo) -> tuple[float, float]:
        """The score thresholds, in bits, for a sequence and for a domain."""
        return info.cutoffs[self.cutoff] if self.cutoff else (self.T, self.domT)


def validate(options: Mapping[str, Any], spell: Callable[[str], str] = str) -> Settings:
    """Check `Options` and fill in the defaults. A cutoff replaces all four thresholds.

    `spell` gives an option's name as the user wrote it, for messages.
    """
    hmmer3.refuse_unknown(options, [*Settings._fields, *hmmer3.OF_EVERY_SEARCH])
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & hmmer3.Options.__optional_keys__:
        hmmer3.validate({name: given[name]}, spell)
    if "cutoff" in given:
        given |= {"E": math.inf, "domE": math.inf, "T": -math.inf, "domT": -math.inf}
    return Settings(**given)
